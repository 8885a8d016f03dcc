"""A stand-in for Google Cloud that runs on this machine."""
