"""The readiness gate: ends once every router lists every planned worker, and every worker has served a request.

Neither test is enough alone. A router calls itself healthy with no workers, lists them before it can route to them, and
answers as soon as it has one of each role. One token is not enough either: prefill alone produces that.
Where the weights are real, the answers must also make some sense.
"""

from __future__ import annotations

import argparse
import contextlib
import math
import re
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from launcher.measure.metrics import read_metrics
from launcher.programs import ProgramError
from launcher.programs.health import tally
from launcher.programs.health.answers import (
    PROMPTS,
    TOKENS,
    Completion,
    KeyRefused,
    Question,
    RepeatedAnswers,
    ask_router,
    ask_workers,
    varied,
)
from launcher.programs.health.workers import (
    GARBLED,
    REGISTRIES,
    SIGNALS,
    Listing,
    WorkerAddress,
    add_workers,
    workers_of,
)
from launcher.step_io import fail, has_rdma, is_absent, report
from launcher.web import UNREACHABLE, authorization, fetch

#: A router that has all its workers and still refuses requests after this long is not going to stop.
_REFUSAL_SECONDS = 60
_BURSTS, _MOST_AT_ONCE = 6, 256
#: The most tokens of the answer to a recipe's own prompt.
_OWN_TOKENS = 128

#: One way to put a question to the deployment.
Route = Callable[[Question], Completion]
# Older releases do not say why they listen on TCP. On Grace, finding no device leads to NVLink instead.
_FALLBACK = re.compile(rb"Using TCP transport \(no HCA detected\)|Found 0 HCAs\.\n(?:.*\n){0,8}.*TcpTransport: listen")
#: The transfer engine starts early, and a log may be very long.
_LOG_BYTES = 64 << 20


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="canary")
    parser.add_argument("--model", required=True)
    parser.add_argument("--url", required=True, help="the address that clients use")
    parser.add_argument("--router", action="append", default=[], help="the address of each router behind it")
    parser.add_argument("--registry", choices=[*REGISTRIES, "none"], default="none")
    parser.add_argument("--prefill", type=int, default=0)
    parser.add_argument("--decode", type=int, default=0)
    parser.add_argument("--exact", action="store_true", help="the router may still list workers that were stopped")
    parser.add_argument("--direct", action="store_true", help="the workers take SGLang's own requests")
    parser.add_argument("--check-answers", action="store_true", help="the weights are real")
    parser.add_argument("--prompt")
    parser.add_argument("--answer-contains")
    parser.add_argument("--tally", type=Path, help="a file for the workers' counts of requests at the end")
    add_workers(parser)
    add_options(parser)
    args = parser.parse_args(argv)
    _leave_out_the_absent(args)
    try:
        # Otherwise the registration of a worker that was killed could stand in for one that is still loading.
        for worker in workers_of(args) if args.exact and args.registry == "dynamo" else ():
            _until(_not_serving, worker)
        if args.registry in REGISTRIES:
            for router in args.router:
                _until(_missing_workers, REGISTRIES[args.registry], router, args.prefill, args.decode, args.exact)
            report("progress", f"all {args.prefill + args.decode} workers have registered")
        if not transport_is_acceptable(args):
            return 1
        _try_out(args)
        # A worker can be healthy just before it registers. Now that each has answered, one too many is a dead one.
        for router in args.router if args.exact and args.registry == "dynamo" else ():
            _until(_missing_workers, REGISTRIES[args.registry], router, args.prefill, args.decode, args.exact)
    except KeyRefused as refusal:
        sent = "refuses the recipe's API key" if authorization() else "asks for an API key, and the recipe names none"
        fix = "write the same api-key in each role's args, and in frontend.args if the job has a router"
        return fail(f"a server {sent}: {refusal}", kind="not_serving", fix=fix)
    except ProgramError as failure:
        return fail(str(failure), **failure.fields)
    report("progress", f"requests come back with {TOKENS} tokens")
    if args.tally:
        tally.write(args.tally, workers_of(args))
    return 0


def _leave_out_the_absent(args: argparse.Namespace) -> None:
    """A worker may register several times, but all of one role do so equally often."""
    args.router = [router for router in args.router if not is_absent(router)]
    for role, count in (("prefill", args.prefill), ("decode", args.decode)):
        names = [name for name, *_ in args.worker if name.startswith("prefill") == (role == "prefill")]
        setattr(args, role, count - count * sum(map(is_absent, names)) // max(len(names), 1))


def _try_out(args: argparse.Namespace) -> None:
    workers, repeats = workers_of(args), RepeatedAnswers()
    front = partial(ask_router, args.url, args.model)
    is_single = args.prefill + args.decode <= 1 + bool(args.prefill)
    # Requests that are sent side by side, which every routing policy spreads.
    burst: list[Route] = [front] * min(2 * max(len(workers), args.prefill, args.decode, 2), _MOST_AT_ONCE)
    everyone: list[Route] = [front] if is_single else _pairs(workers) if args.direct else burst

    def fault_in(routes: Sequence[Route], prompt: str = PROMPTS[0]) -> str | None:
        answers = _side_by_side(routes, lambda: varied(prompt))
        for answer in answers:
            repeats.add(prompt, answer)
        return next((answer.fault for answer in answers if answer.fault), None)

    for url in dict.fromkeys([*args.router, args.url]):
        _insist(fault_in, [partial(ask_router, url, args.model)])
    if not is_single:
        _insist(partial(fault_in, everyone) if args.direct else partial(_a_burst_fails, fault_in, burst, workers))
    if args.check_answers and repeats:
        for prompt in PROMPTS[1:]:
            _insist(fault_in, everyone, prompt)
        if proof := repeats.proof():
            what = "only one token, over and over" if proof[0][1].text else "no text"
            evidence = [f"{prompt!r} was answered with {answer.text!r}" for prompt, answer in proof]
            raise _nonsense(f"{proof[0][1].request} was answered with {what}", evidence)
    if args.prompt:
        _insist(_own_prompt_fails, everyone, args.prompt, args.answer_contains)


def _nonsense(message: str, evidence: Sequence[str]) -> ProgramError:
    fix = "check the KV cache's type and transfer, the attention backend and the quantization; if the weights or the"
    fix += " answers are made up on purpose, set health_check.check_answers: false"
    return ProgramError(message, fix, evidence, "wrong_answers")


def _own_prompt_fails(routes: Sequence[Route], prompt: str, wanted: str) -> str | None:
    for answer in _side_by_side(routes, lambda: Question(prompt, _OWN_TOKENS, is_exact=False)):
        if answer.fault:
            return answer.fault
        if wanted not in (answer.text or ""):
            message = f"the answer to health_check.prompt does not contain {wanted!r}"
            raise _nonsense(message, [f"{answer.request} was answered with {(answer.text or '')[:300]!r}"])
    return None


def _side_by_side(routes: Sequence[Route], question: Callable[[], Question]) -> list[Completion]:
    with ThreadPoolExecutor(min(len(routes), _MOST_AT_ONCE)) as pool:
        return list(pool.map(lambda route: route(question()), routes))


def _insist(obstacle: Callable[..., str | None], *args: Any) -> None:
    if met := _until(obstacle, *args, seconds=_REFUSAL_SECONDS):
        # A router soon stops using workers that fail, and then no longer says why they did.
        earlier = [f"before that, {one}" for one in dict.fromkeys(met) if one != met[-1]][:3]
        fix = "read the logs of the router and the workers"
        raise ProgramError(f"the workers have started, but {met[-1]}", fix, earlier, "not_serving")


def _until(obstacle: Callable[..., str | None], *args: Any, seconds: float = math.inf) -> list[str]:
    """Try until nothing is in the way, and report each new obstacle. Return them all if the time runs out."""
    met: list[str] = []
    pause, deadline = 0.05, math.inf
    while time.monotonic() < deadline:
        try:
            now = obstacle(*args)
        except (*UNREACHABLE, *GARBLED) as error:
            now = f"there is no usable answer: {error}"
        if now is None:
            return []
        deadline = min(deadline, time.monotonic() + seconds)
        if [now] != met[-1:]:
            met.append(now)
            report("progress", now)
        time.sleep(pause := min(pause * 1.03, 2))
    return met


def _not_serving(worker: WorkerAddress) -> str | None:
    """Whether its health is 200 depends on Dynamo's settings, so a count of its requests will do too."""
    with contextlib.suppress(*UNREACHABLE):
        if _requests_served(worker) is not None or fetch(worker.url + "/health")[0] == 200:
            return None
    return f"{worker.name} does not serve yet"


def _missing_workers(listing: Callable[[str], Listing], url: str, prefill: int, decode: int, exact: bool) -> str | None:
    listed = listing(url)
    has_prefill = sum(is_prefill for is_prefill, _ in listed)
    has_decode = len(listed) - has_prefill
    if has_prefill >= prefill and has_decode >= decode:
        is_stale = exact and len(listed) > prefill + decode
        return "the router still lists a worker that was stopped" if is_stale else None
    if not prefill:
        return f"{has_decode} of {decode} workers have registered"
    return f"{has_prefill} of {prefill} prefill and {has_decode} of {decode} decode workers have registered"


def _a_burst_fails(
    fault_in: Callable[[Sequence[Route]], str | None], burst: list[Route], workers: Sequence[WorkerAddress]
) -> str | None:
    """Send ever larger bursts until each worker has counted a request."""
    idle = list(workers)
    for number in range(1, _BURSTS + 1):
        if fault := fault_in((burst * number)[:_MOST_AT_ONCE]):
            return fault
        with ThreadPoolExecutor(32) as pool:
            idle = [worker for worker, count in zip(idle, pool.map(_requests_served, idle)) if count == 0]
        if not idle:
            return None
    names = ", ".join(worker.name for worker in idle)
    report("warning", f"the router sent no request to {names}, so it is not known that they work")
    return None


def _requests_served(worker: WorkerAddress) -> float | None:
    """Return None if it does not count them. Raises ConnectionError if it does not answer."""
    try:
        reading = read_metrics(worker.url + "/metrics", SIGNALS)
    except UNREACHABLE as error:
        raise ConnectionError(f"{worker.name} cannot be reached ({error})") from None
    return reading.requests_served if reading else None


def _pairs(workers: Sequence[WorkerAddress]) -> list[Route]:
    """Return a route through each of SGLang's own servers."""
    prefill = [worker for worker in workers if worker.role == "prefill"]
    others = [worker for worker in workers if worker.role != "prefill"]
    return [
        partial(ask_workers, prefill[turn % len(prefill)] if prefill else None, others[turn % len(others)])
        for turn in range(max(len(prefill), len(others)))
    ]


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--over-rdma", nargs=2, action="append", default=[], metavar=("PROCESS", "LOG"))
    parser.add_argument("--require-rdma", action="store_true", help="fail if one of those has fallen back to TCP")
    parser.add_argument("--require-rdma-if-present", action="store_true")


def transport_is_acceptable(args: argparse.Namespace) -> bool:
    """Report the processes that were to use RDMA and do not, as the job's cause or as a warning."""
    slow = [name for name, log in args.over_rdma if _has_fallen_back(Path(log))]
    if not slow:
        return True
    message = f"Mooncake found no RDMA device in {', '.join(slow)}, and sends the KV cache over TCP"
    fix = "run pdctl doctor --nodes 2 --container IMAGE to see why; to measure TCP, set MC_FORCE_TCP=1 in both roles"
    if args.require_rdma or (args.require_rdma_if_present and has_rdma()):
        report("cause", message, kind="tcp_fallback", fix=fix, culprit=slow[0])
        return False
    report("warning", f"{message}, so the results are marked tcp_fallback; {fix}", kind="tcp_fallback")
    return True


def _has_fallen_back(log: Path) -> bool:
    with contextlib.suppress(OSError), open(log, "rb") as stream:
        return bool(_FALLBACK.search(stream.read(_LOG_BYTES)))
    return False
