"""The REST services: what a client of Google Cloud sees."""
