"""Loaded by the Pythons that the tests start: a quicker start, a job's fake clock, and a slow sentinel."""

import gc
import os
import sys
import time

WORDS = getattr(sys, "orig_argv", [])
# Most of them do little but import, which makes many objects and few cycles.
gc.set_threshold(50_000)


def spare_the_mocker_transformers():
    """Importing it is three quarters of a mocker's start, and only serves to read four numbers from config.json."""
    import json
    from types import SimpleNamespace

    def from_pretrained(model, **options):
        with open(os.path.join(model, "config.json")) as file:
            return SimpleNamespace(**json.load(file))

    sys.modules["transformers"] = SimpleNamespace(AutoConfig=SimpleNamespace(from_pretrained=from_pretrained))


def obey_the_clock(file):
    """Move `time.monotonic` on by the seconds in `file`, and then remove it. See tests/support/clock.py.

    The supervisor's loop sleeps in `select`. It makes a whole round before the jump, and another before the removal.
    """
    import select

    monotonic, sleep, ahead = time.monotonic, select.select, 0.0

    def rounds():
        nonlocal ahead
        while True:
            yield
            if os.path.exists(file):
                yield
                with open(file) as seconds:
                    ahead += float(seconds.read())
                yield
                os.remove(file)

    def sleep_and_look(*args):
        ready = sleep(*args)
        next(each)
        return ready

    each = rounds()
    time.monotonic, select.select = lambda: monotonic() + ahead, sleep_and_look


if WORDS[1:3] == ["-m", "dynamo.mocker"]:
    spare_the_mocker_transformers()
elif "sentinel" in WORDS and "PDCTL_TEST_HOLD" in os.environ:
    while os.path.exists(os.environ["PDCTL_TEST_HOLD"]):
        time.sleep(0.05)
elif "PDCTL_TEST_CLOCK" in os.environ:
    if "supervise" in WORDS:
        obey_the_clock(os.environ["PDCTL_TEST_CLOCK"])
    elif "traffic" in WORDS:
        # It looks ten times in the time for which a job is kept.
        time.sleep = lambda seconds, sleep=time.sleep: sleep(min(seconds, 0.2))
