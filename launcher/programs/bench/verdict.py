"""Whether a point is valid and what it is marked with: the state of the deployment before it, and after it."""

from __future__ import annotations

import argparse
import contextlib
import math
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from launcher.measure.conditions import CONDITIONS_FILE, Conditions, marking_keys, stated_span
from launcher.measure.failed_requests import spoken_reasons
from launcher.measure.point import failure_rate, point_of, why_invalid
from launcher.programs import ProgramError
from launcher.programs.bench import keys
from launcher.programs.bench.cache_meter import CacheMeter
from launcher.programs.bench.folder import ResultsFolder
from launcher.programs.health.drain import drain
from launcher.programs.health.workers import reading_at
from launcher.step_io import is_absent, report

#: Health checks and pdctl's own probes may add so many requests, beside one for each worker, and this share.
_STRAY_REQUESTS, _STRAY_SHARE = 3, 0.03
#: How long a worker has to let go of earlier requests, before they are taken for another client's.
_LETTING_GO_SECONDS = 5.0


class Referee:
    """Call `empty_caches` and `begin` before each point, `measure` after any warm-up, and `judge` after it."""

    def __init__(self, args: argparse.Namespace, logs: ResultsFolder) -> None:
        self._args, self._logs = args, logs
        self._workers: dict[str, str] = dict(word.split("=", 1) for word in args.worker)
        self._workers = {name: url for name, url in self._workers.items() if not is_absent(name)}
        self._has_sent = self._has_cancelled = self._is_warm = False
        self._served: dict[str, float] = {}
        self._held_before = 0
        self._meter: CacheMeter | None = None

    def empty_caches(self, is_repeated: bool) -> bool:
        """`is_repeated` if this client has sent some of the next prompts. Return whether the caches are empty."""
        from launcher.programs.bench.empty_caches import ask_to_empty

        args = self._args
        why = ask_to_empty(args.emptier) if args.emptier and (self._has_sent or args.may_be_warm) else None
        self._is_warm = bool(why) and (is_repeated or args.may_be_warm)
        if self._is_warm:
            report("warning", f"the next point is marked warm_cache, and is not ranked, because {why}")
        return not why

    def begin(self) -> None:
        self._has_sent, self._served = True, self._count_served()
        # Where no worker counts its requests, those that are under way are the only sign of another client.
        held = {} if self._served else drain(self._workers, min(_LETTING_GO_SECONDS, self._args.drain_seconds))
        # What an earlier point left may be requests that it cancelled, which some engines go on counting.
        self._held_before = 0 if self._has_cancelled else sum(filter(None, held.values()))

    def measure(self, is_idle: bool = True) -> None:
        """Count the caches' hits from now on. `is_idle` if no request of this client is under way."""
        # Prefill may count a request only after decode has answered it.
        prefill = {name: url for name, url in self._workers.items() if is_idle and name.startswith("prefill")}
        drain(prefill, _LETTING_GO_SECONDS)
        self._meter = CacheMeter(self._args.cache_metrics)

    def served(self) -> int | None:
        """Return the requests that the workers have served since `begin`, if they count them."""
        now = self._count_served() if self._served else {}
        return round(sum(now[name] - self._served[name] for name in now.keys() & self._served.keys())) if now else None

    def judge(
        self,
        label: str,
        folder: str,
        result: Mapping[str, Any],
        problems: Sequence[str | None] = (),
        has_cancelled: bool = False,
        also_sent: int | None = 0,
    ) -> dict[str, Any]:
        """Return a result with its verdict and its marks. `problems` are the reasons for which its client fails it.

        `has_cancelled` if the client cut requests off on purpose. `also_sent` are its requests since `begin` that the
        result does not count, or None if their number is not known.
        """
        self._has_cancelled = has_cancelled
        args, limit, error = self._args, self._args.max_failure_rate, spoken_reasons(result)
        first = f" ({error if 'API key' in error else keys.with_advice(error)})" if error else ""
        reasons = [reason + first] if (reason := why_invalid(result, limit)) else []
        if (failed := round(result.get("failed", 0))) and not reasons:
            failures = f"{failed:,} of {round(result.get('completed', 0)) + failed:,} requests failed"
            report("warning", f"at {label}, {failures}, which max_failure_rate: {limit:g} allows{first}")
        reasons += [problem for problem in problems if problem and problem not in "".join(reasons)]
        sent = math.inf if also_sent is None else result.get("num_prompts", 0) + result.get("cancelled", 0) + also_sent
        # What another client keeps the workers busy with is no leak, and is not waited for.
        drained, held = (None, "") if self._other_load(sent) else self._drained(label, has_cancelled)
        if others := self._other_load(sent):
            drained = None
        elif drained is False:
            reasons.append(f"requests were still held {args.drain_seconds:g} s after the last reply ({held})")
        verdict = {"valid": not reasons, "invalid_reason": "; ".join(reasons) or None, "drained": drained}
        result = {**result, "failure_rate": failure_rate(result) or 0.0, "max_failure_rate": limit, **verdict}
        if self._meter:
            result, self._meter = result | self._meter.figures(result), None
        own = {"warm_cache": self._is_warm, "drain_unchecked": drained is None and not others}
        known, span = self._conditions(), stated_span(result)
        marks = (*known.marks, *(mark for mark in own if own[mark]))
        incidents = [*(one.sentence for one in known.incidents if span and one.span.overlaps(span)), *others]
        incidents += [f"the workers held {self._held_before:,} requests when it began"] if self._held_before else []
        if incidents:
            report("warning", f"{label} is disturbed, and is not ranked, because {' and '.join(incidents)}")
        return result | marking_keys(point_of(result, folder), known.model, marks, incidents)

    def _conditions(self) -> Conditions:
        with contextlib.suppress(ProgramError, ValueError):
            return Conditions.loads(self._logs.read_from(CONDITIONS_FILE, 0, is_patient=False))
        return Conditions()

    def _count_served(self) -> dict[str, float]:
        """Each request ends on exactly one worker that is not prefill's."""
        urls = {name: url for name, url in self._workers.items() if not name.startswith("prefill")}
        with ThreadPoolExecutor(32) as pool:
            counts = pool.map(lambda url: reading_at(url + "/metrics").figure("agg", "request_count"), urls.values())
        return {name: count for name, count in zip(urls, counts) if count is not None}

    def _other_load(self, sent: float) -> list[str]:
        """Say so if the workers have served more than the requests that this client has sent since `begin`."""
        extra = (self.served() or 0) - sent
        is_telling = extra > _STRAY_REQUESTS + len(self._workers) + _STRAY_SHARE * sent
        return [f"the workers served {extra:,.0f} requests of another client"] if is_telling else []

    def _drained(self, label: str, has_cancelled: bool) -> tuple[bool | None, str]:
        """Return whether the workers became idle, or None if that cannot be known, and who holds what."""
        counts, before = drain(self._workers, self._args.drain_seconds), math.inf
        # An engine may run cancelled requests to their end. The next point should not share it with them.
        while has_cancelled and 0 < (total := sum(filter(None, counts.values()))) < before:
            counts, before = drain(self._workers, self._args.drain_seconds), total
        held = ", ".join(f"{name} holds {count:,}" for name, count in counts.items() if count)
        if held and has_cancelled:
            # vLLM's gauges keep their last value if its last requests are aborted.
            message = f"after {label}, {held} by its own count; these may be the requests that the run cancelled"
            report("warning", f"{message}, so they are not taken for a leak")
            return None, held
        return (not held if any(count is not None for count in counts.values()) else None), held
