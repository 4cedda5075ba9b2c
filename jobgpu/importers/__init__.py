"""Other tools' files, turned into runs and records."""
