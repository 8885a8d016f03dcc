"""Pods on Google Kubernetes Engine, where each job is a JobSet."""

from onepod.providers.gke.provider import Gke

__all__ = ["Gke"]
