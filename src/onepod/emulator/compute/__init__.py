"""Compute Engine: its resources, as JSON in the API's shapes, and the hosts behind its VMs."""
