"""The slot-leak probe: a request for no tokens, overlapped with normal ones, after which all must finish.

A faulty scheduler marks a batch of such requests as needing no decode, and keeps the mark when normal requests join
it. From then on each request takes a slot for ever, while one-token health checks pass. The probe wedges such an
engine, which is why a recipe has to ask for it.
"""

from __future__ import annotations

import argparse
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from launcher.programs.health.drain import drain
from launcher.programs.health.workers import WorkerAddress, add_workers, workers_of
from launcher.step_io import fail, report
from launcher.web import UNREACHABLE, fetch

_ROUNDS = 20
_FIX = "use SGLang 0.5.10 or newer, copy its fix of merge_batch into your fork, or set disable-overlap-schedule: true"


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="leak_probe")
    parser.add_argument("--prompt-tokens", type=int, required=True, help="below the chunked prefill size")
    parser.add_argument("--seconds", type=float, required=True, help="how long a short request may take")
    add_workers(parser)
    args = parser.parse_args(argv)
    workers = workers_of(args)
    with ThreadPoolExecutor(len(workers)) as pool:
        findings = list(pool.map(lambda worker: _probe(worker, args.prompt_tokens, args.seconds), workers))
    for worker, finding in zip(workers, findings):
        if finding:
            kind, message = finding
            fix = _FIX if kind == "slot_leak" else f"read the log of {worker.name}"
            return fail(message, kind=kind, fix=fix, culprit=worker.name)
    report("progress", f"no worker leaks request slots in {_ROUNDS} rounds")
    return 0


def _probe(worker: WorkerAddress, prompt_tokens: int, seconds: float) -> tuple[str, str] | None:
    outcomes: list[tuple[int, str]] = []

    def generate(length: int, tokens: int) -> None:
        ids = [random.randrange(100, 1000) for _ in range(length)]
        body = {"input_ids": ids, "sampling_params": {"max_new_tokens": tokens, "ignore_eos": True}}
        try:
            outcomes.append(fetch(worker.url + "/generate", body, seconds))
        except UNREACHABLE as error:
            outcomes.append((0 if "timed out" in str(error) else -1, str(error)))

    for turn in range(_ROUNDS):
        # The normal request has to land in the batch right after the other's, so the gap goes from 1 to 50 ms.
        prefill_only = threading.Thread(target=generate, args=(prompt_tokens, 0))
        prefill_only.start()
        time.sleep(0.001 * 50 ** (turn / (_ROUNDS - 1)))
        generate(8, 8)
        prefill_only.join()
        if any(status == 0 for status, _ in outcomes):
            sign = "a request that was sent after a request for zero tokens never ended"
            return "slot_leak", f"{worker.name} leaks request slots: {sign}"
        if refused := next((outcome for outcome in outcomes if outcome[0] != 200), None):
            return "not_serving", f"{worker.name} refused the slot-leak probe: {refused[1][:200]}"
    if count := drain({worker.name: worker.url}, seconds)[worker.name]:
        return "slot_leak", f"{worker.name} leaks request slots: it holds {count} after all requests have ended"
    return None
