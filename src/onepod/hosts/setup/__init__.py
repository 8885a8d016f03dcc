"""Brings every host to what [setup] says."""
