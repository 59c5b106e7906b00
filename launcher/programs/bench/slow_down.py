"""`benchmark.slow_down_*`: holds SGLang's decode workers back at the start of a point, while prefill fills them."""

from __future__ import annotations

import argparse
import contextlib
import threading
from collections.abc import Callable, Iterator

from launcher.programs.bench.keys import advice
from launcher.programs.bench.unusable import Unusable
from launcher.web import UNREACHABLE, fetch


@contextlib.contextmanager
def slowed(args: argparse.Namespace) -> Iterator[Callable[[], None]]:
    """Yield what makes SGLang's decode workers sleep between steps for a while. They are always released."""
    sleep, wait = args.slow_down or (None, 0)

    def tell(seconds: float | None) -> None:
        for url in args.slow_down_worker:
            try:
                status, text = fetch(f"{url}/slow_down", {"forward_sleep_time": seconds}, timeout=60 + (sleep or 0))
            except UNREACHABLE as error:
                status, text = 0, str(error)
            if status != 200:
                answer = f"HTTP {status}: {text[:200]}" if status else text
                raise Unusable(f"{url}/slow_down failed: {answer}", advice(answer) or "remove benchmark.slow_down_*")

    def release() -> None:
        # It is tried again when the point ends, and fails the job then.
        with contextlib.suppress(Unusable):
            tell(None)

    timer = threading.Timer(wait, release)

    def begin() -> None:
        if args.slow_down:
            tell(sleep)
            timer.start()

    try:
        yield begin
    finally:
        timer.cancel()
        tell(None)
