"""Writes a first onepod.toml from what a folder holds."""
