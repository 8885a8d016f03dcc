"""Pods from Compute Engine: an instance for a slice of one host, and a group for a larger one."""

from onepod.providers.gce.provider import Gce

__all__ = ["Gce"]
