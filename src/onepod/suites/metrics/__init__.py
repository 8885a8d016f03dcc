"""Fetches and reads what a test measured."""
