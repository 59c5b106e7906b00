"""The addresses of a running deployment, with its workers as they are now."""

import json
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlsplit

from launcher.diagnostics import refusal
from launcher.files import look_again
from launcher.jobs.job import Job

_ENGINES, _GPUS = "PDCTL_ENGINE_ADDRS", "--rollout-num-gpus"


def addresses_of(job: Job) -> dict[str, Any]:
    """Return the job's `endpoints.json`, with its state. No trainer is given a worker that is down. Raises Refusal."""
    status, history = job.status(), job.history()
    state = status.state
    if status.cause and not status.has_ended:
        message = f"job {job.id} is not serving: {status.detail.partition(';')[0]}, as {status.cause['message']}"
        raise refusal("not-serving", message, f"mend it with pdctl update {job.id}")
    if state not in ("ready", "benchmarking"):
        will_serve = state in ("pending", "starting")
        fix = f"run pdctl endpoints {job.id} --wait" if will_serve else "start a new job with pdctl launch"
        raise refusal("not-serving", f"job {job.id} is not serving: its state is {state}", fix)
    try:
        found: dict[str, Any] = json.loads(look_again(job.run.path / "endpoints.json").read_bytes())
    except (OSError, ValueError) as error:
        message = f"cannot read the job's addresses: {error}"
        raise refusal("unreadable", message, f"run pdctl status {job.id}") from None
    for holder, key in ((found["router"] or {}, "port"), *((w, "bootstrap_port") for w in found["workers"])):
        if holder.get(key):
            holder[key] = int(holder[key])
    for worker in found["workers"]:
        worker["state"] = history.workers.get(worker["name"], "ready")
        worker["node"] = history.started.get(worker["name"], {}).get("node")
    _leave_out(found, [worker for worker in found["workers"] if worker["state"] == "down"])
    return {"job_id": job.id, **found, "whole": status.whole, "seconds_left": status.seconds_left}


def _leave_out(found: dict[str, Any], down: Sequence[dict[str, Any]]) -> None:
    gone = {urlsplit(worker["url"] or "").netloc for worker in down}
    if _ENGINES in found["variables"]:
        found["variables"][_ENGINES] = " ".join(one for one in found["variables"][_ENGINES].split() if one not in gone)
    for trainer in found["trainers"].values():
        trainer["flags"] = flags = [word for word in trainer["flags"] if word not in gone]
        if _GPUS in flags:
            flags[flags.index(_GPUS) + 1] = str(sum(w["gpus"] for w in found["workers"] if w not in down))
