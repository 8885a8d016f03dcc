"""A pod in the cloud: finding, creating, connecting and deleting it."""
