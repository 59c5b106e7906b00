"""Runs a Python program for SECONDS of simulated time, which passes only while all of its threads sleep.

usage: simulated_time.py SECONDS PROGRAM [ARGUMENT...]
"""

import os
import runpy
import sys
import threading
import time

now, alarms, turn = time.monotonic(), {}, threading.Condition()
end = now + float(sys.argv[1])


def sleep(seconds):
    global now
    me = threading.get_ident()
    with turn:
        alarms[me] = now + seconds
        while now < alarms[me]:
            if len(alarms) == threading.active_count() and now < min(alarms.values()):
                now = min(alarms.values())
                if now > end:
                    os._exit(0)
                turn.notify_all()
            else:
                # A thread that ends tells no one.
                turn.wait(0.05)
        del alarms[me]


time.monotonic, time.sleep = lambda: now, sleep
del sys.argv[:2]
runpy.run_path(sys.argv[0], run_name="__main__")
