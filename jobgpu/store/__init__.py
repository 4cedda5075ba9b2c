"""The database. The only place with SQL."""
