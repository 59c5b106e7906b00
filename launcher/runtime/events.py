"""The job's one record, `events.jsonl`: the supervisor appends to it, and status and progress are read from it.

Each line is an object with `time` (seconds since 1970) and `event`. `events.yaml` describes each event.
A reader skips events and fields that it does not know.
"""

from __future__ import annotations

import contextlib
import errno
import json
import os
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from launcher.durations import spoken
from launcher.secrets import hide

EVENTS_VERSION = 1
_RESERVE = ".reserve"
_RESERVE_BYTES = 64 << 10

Event = dict[str, Any]


class EventLog:
    """Appends events, and says each in the job's log. A full disk must not keep the job from stopping."""

    def __init__(self, path: Path, secrets: Iterable[str] = ()) -> None:
        self.path = path
        self.secrets = tuple(form for secret in secrets for form in (secret, json.dumps(secret)[1:-1]))

        #: Whether an event could not be written for want of space.
        self.is_full = False
        #: Each is given every event, once that is recorded.
        self.listeners: list[Callable[[Event], None]] = []
        self._unwritten: list[str] = []
        self._may_be_cut = False
        # Room that is given back when the disk fills, so that the verdict can still be written.
        with contextlib.suppress(OSError):
            path.with_name(_RESERVE).write_bytes(os.urandom(_RESERVE_BYTES))

    def add(self, event: str, **fields: Any) -> None:
        line = hide(json.dumps({"time": round(time.time(), 3), "event": event, **fields}), self.secrets)
        if event in ("verdict", "ended"):
            with contextlib.suppress(OSError):
                self.path.with_name(_RESERVE).unlink()
        self._unwritten.append(line)
        self.flush()
        for recorded in parse_events([line]):
            with contextlib.suppress(OSError, ValueError):
                if text := describe(recorded):
                    print(time.strftime("%Y-%m-%d %H:%M:%S"), text, flush=True)
            for listener in self.listeners:
                listener(recorded)

    def flush(self) -> bool:
        """Write the events that the file system has not taken yet. Return whether all are written."""
        if not self._unwritten:
            return True
        try:
            with open(self.path, "a", encoding="utf-8") as stream:
                # A write that failed may have left half a line.
                start, self._may_be_cut = "\n" * self._may_be_cut, True
                stream.write(start + "".join(line + "\n" for line in self._unwritten))
        except OSError as error:
            self.is_full |= error.errno in (errno.ENOSPC, errno.EDQUOT)
            return False
        self._unwritten, self._may_be_cut = [], False
        return True


def parse_events(lines: Iterable[str]) -> list[Event]:
    """Return the events among `lines`. A job that was killed may have left half a line."""
    events = []
    for line in lines:
        with contextlib.suppress(ValueError):
            event = json.loads(line)
            if isinstance(event, dict) and isinstance(event.get("event"), str):
                events.append(event)
    return events


def read_events(path: Path) -> list[Event]:
    try:
        return parse_events(path.read_text(encoding="utf-8", errors="replace").split("\n"))
    except FileNotFoundError:
        return []


_SENTENCES = {
    "started": "{process} started on {node}",
    "ready": "{process} is ready",
    "exited": "{process} exited with status {status}",
    **dict.fromkeys(("progress", "phase", "result"), "{process}: {message}"),
    **dict.fromkeys(("warning", "link_down", "node_lost"), "warning: {message}"),
    "link_up": "{message}",
    "healed": "the deployment has healed",
    "worker_back": "{worker} serves again",
    "suspended": "warning: the job was suspended for {seconds:.0f} s",
    "benchmarking": "the benchmark starts",
    "benchmark_started": "benchmark {number} ({type}) runs on revision {revision}",
}


def describe(event: Event) -> str:
    """Return an event in words, or nothing if it is not worth a line."""
    with contextlib.suppress(KeyError, TypeError):
        return _words(event["event"], event, (event.get("cause") or {}).get("message"))
    return ""


def _words(kind: str, event: Event, cause: str | None) -> str:
    if kind == "job_started":
        hosts = ", ".join(dict.fromkeys(event["nodes"]))
        return f"{'rehearsal' if event.get('rehearsal') else 'job'} started on {hosts}"
    if kind == "verdict":
        return f"stopping: {cause or 'the job ' + _PAST[event['state']]}"
    if kind == "ended":
        return "\n".join([f"the job {_PAST[event['state']]}", *describe_cause(event.get("cause"))])
    if kind == "serving":
        return "the deployment is ready" + (f" at {event['url']}" if event.get("url") else "")
    if kind == "update_started":
        parts = [f"{verb}s {', '.join(event[verb])}" for verb in ("stop", "start") if event[verb]]
        return f"revision {event['revision']} {' and '.join(parts) or 'restarts nothing'}"
    if kind in ("kept", "deployment_failed"):
        kept = f"the job is kept until it has been idle for {spoken(event['seconds'])}"
        return f"the deployment is down: {cause}; {kept}" if cause else kept
    if kind == "benchmark_ended":
        return f"benchmark {event['number']} {event['state']}" + (f": {cause}" if cause else "")
    if kind == "request_ended" and event["state"] == "refused":
        return f"a request was refused: {event['message']}"
    return _SENTENCES.get(kind, "").format_map(event)


_PAST = {"succeeded": "succeeded", "failed": "failed", "cancelled": "was cancelled", "requeued": "was requeued"}
_PHASES = {
    "starting": "before it began to load",
    "loading": "while loading",
    "first_request": "at its first request",
    "serving": "after it had served requests",
}
_MOST_CHANGES = 12


def describe_cause(cause: dict[str, Any] | None) -> list[str]:
    if not cause:
        return []
    place = " on ".join(str(cause[key]) for key in ("process", "node") if cause.get(key))
    frame = cause.get("raised_in") and f"at {cause['raised_in']}"
    place = ", ".join(filter(None, (place, _PHASES.get(str(cause.get("phase"))), frame)))
    lines = [f"cause[{cause['kind']}]: {cause['message']}", *([f"   in: {place}"] if place else [])]
    lines += [f"   | {line}" for line in cause.get("evidence") or ()]
    lines += [f"   fix: {cause['fix']}"] if cause.get("fix") else []
    return lines + [f"   {line}" for line in describe_settings(cause)]


def describe_settings(cause: dict[str, Any]) -> list[str]:
    """Return the recipe's lines that a cause names, and what has changed since the job last succeeded."""
    lines = []
    for one in cause.get("recipe") or ():
        where = f"{one['file']}:{one['line']}" if one["line"] else "the command line"
        lines.append(f"{where}: {one['key']} is {one['value']}")
    if earlier := cause.get("last_success"):
        changes = earlier["changes"]
        lines.append(f"job {earlier['job_id']} succeeded under this name, and since then:")
        lines += [f"  {c['what']}: {c['before']} -> {c['after']}" for c in changes[:_MOST_CHANGES]]
        lines += [f"  and {len(changes) - _MOST_CHANGES} more, which --json lists"] * (len(changes) > _MOST_CHANGES)
        lines += ["  nothing that is recorded has changed"] * (not changes)
    return lines
