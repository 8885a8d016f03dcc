"""Machines that the user can already reach by SSH. onepod neither makes nor deletes them."""
