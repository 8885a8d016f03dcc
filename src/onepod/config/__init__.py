"""Reads onepod.toml, flags and keywords into the model."""
