"""python -m onepod"""

import sys

from onepod.cli import main

sys.exit(main())
