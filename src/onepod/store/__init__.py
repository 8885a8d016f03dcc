"""The local database and its migrations."""
