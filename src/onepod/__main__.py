"""python -m onepod"""

import sys

from onepod.cli import run

sys.exit(run())
