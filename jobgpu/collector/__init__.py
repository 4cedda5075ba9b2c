"""The database's only writer, and the way to it from other machines."""
