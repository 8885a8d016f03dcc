"""Pods from the Cloud TPU API: one queued resource, with one node for each slice."""

from onepod.providers.tpu_api.provider import TpuApi

__all__ = ["TpuApi"]
