"""`python -m berth` is the `berth` command."""

import sys

from .tools.cli import main

sys.exit(main())
