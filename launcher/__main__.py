"""The process that is `pdctl`, or `python -m launcher`."""

import gc
import os
import sys


def run() -> None:
    # Importing and planning make many objects and almost no cycles, so the collector's rounds are mostly wasted.
    gc.set_threshold(200_000)
    from launcher.cli import main

    status = main()
    if sys.argv[1:2] in (["dry-run"], ["check"]):
        # They leave nothing to clear up, and taking the interpreter apart would add a tenth to a dry run.
        os._exit(status)
    gc.freeze()
    sys.exit(status)


if __name__ == "__main__":
    run()
