"""Who am I, and who are my peers? Standard library only, Python 3.8 and later.

Programs import this at their start, so nothing here loads typing, re, json or socket before a
server has to be asked.
"""

from onepod.cluster.legacy import legacy_env
from onepod.cluster.model import Cluster, ClusterError
from onepod.cluster.resolver import TPUClusterResolver
from onepod.cluster.sources import resolve

__all__ = ["Cluster", "ClusterError", "TPUClusterResolver", "legacy_env", "resolve"]
