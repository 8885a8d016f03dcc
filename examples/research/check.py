"""Says whether this host is ready, and where its copy of the library comes from.

onepod run -- python check.py flax
"""

import importlib
import os
import sys

import onepod.cluster

me = onepod.cluster.resolve()
library = importlib.import_module(sys.argv[1])
origin = os.path.relpath(library.__file__, os.path.expanduser("~"))

assert os.environ["CLOUD_TPU_TASK_ID"] == str(me.worker)
print(f"{me.num_workers} hosts as {os.environ['TPU_HOST_BOUNDS']}")
print(f"{library.__name__} {library.__version__} from ~/{origin}")
