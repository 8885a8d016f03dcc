"""Watching and diagnosing a pod: what top and doctor are made of."""
