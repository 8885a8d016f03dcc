"""Use a Cloud TPU pod like one machine."""

__version__ = "0.1.0"
