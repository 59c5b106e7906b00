"""A limit on the work of a regular expression, whose steps cannot be counted."""

import contextlib
import functools
import re
import signal
import time


class TooMuchWork(Exception):
    pass


@functools.lru_cache(maxsize=1)
def _cost_of_a_search(second):
    start = time.thread_time()
    re.search("(?:a|bc)d", "a" * (1 << 17))
    return time.thread_time() - start


@contextlib.contextmanager
def at_most(searches, what):
    """Allow the CPU time of so many linear searches of 128 kB. One is timed each second, so it follows the load."""

    def give_up(number, frame):
        raise TooMuchWork(what)

    earlier = signal.signal(signal.SIGPROF, give_up)
    signal.setitimer(signal.ITIMER_PROF, searches * _cost_of_a_search(int(time.monotonic())))
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, earlier)
