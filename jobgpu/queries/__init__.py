"""The questions that a person can ask of the database, locally or through the collector."""
