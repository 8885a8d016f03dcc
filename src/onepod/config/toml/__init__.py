"""Reads TOML files that people write, so that every error can give its line."""

from onepod.config.toml.reader import Table, Value, read_document

__all__ = ["Table", "Value", "read_document"]
