"""`python -m launcher` is `pdctl`."""

import sys

from launcher.cli import main

sys.exit(main())
