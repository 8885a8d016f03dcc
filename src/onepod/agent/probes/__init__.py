"""Looks at a host for top and doctor. No probe opens a device or loads libtpu."""
