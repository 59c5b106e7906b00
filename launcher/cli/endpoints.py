"""Print the addresses of a running deployment: its router, its workers and its store.

examples:
  pdctl endpoints 4711 --wait --json
  eval "$(pdctl endpoints 4711 --env)"
  python3 train.py $(pdctl endpoints 4711 --for slime) ...
"""

from __future__ import annotations

import argparse
import json
import shlex
from typing import Any

from launcher.cli import options
from launcher.cli.attempts import follow_attempts, last_attempt
from launcher.cli.output import Output, warn
from launcher.diagnostics import Diagnostic, Refusal, refusal
from launcher.results.live import live_state
from launcher.sizes import format_size
from launcher.submit.job import Job
from launcher.submit.jobs import find_job, poll


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("job", metavar="JOB", help="a job id or an output directory")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--for", dest="trainer", choices=("slime", "miles"), help="print that trainer's flags")
    form.add_argument("--env", action="store_true", help="print variables for a shell to evaluate")
    parser.add_argument("--wait", action="store_true", help="wait until the deployment is ready")
    options.add_site(parser)


def run(args: argparse.Namespace, out: Output) -> int:
    job = last_attempt(find_job(args.job, options.site_of(args).output_root))
    if args.wait:
        (job,) = follow_attempts([job], Output(as_json=True), until_ready=True)
    found = _addresses(job)
    trainers, variables = found.pop("trainers"), found.pop("variables")
    if args.trainer:
        if refusals := trainers[args.trainer]["refusals"]:
            raise Refusal(*(Diagnostic("error", "trainer", None, None, r["message"], r["fix"]) for r in refusals))
        words = trainers[args.trainer]["flags"]
        out.object({"flags": words}) if out.as_json else out.say(shlex.join(words))
    elif out.as_json:
        out.object(variables if args.env else {"job_id": job.run.job_id, **found})
    elif args.env:
        out.say("\n".join(f"export {name}={shlex.quote(value)}" for name, value in variables.items()))
    else:
        _show(found, out)
    return 0


def _addresses(job: Job) -> dict[str, Any]:
    poll([job])
    status = job.status()
    state = status.state
    if status.cause and not status.has_ended:
        message = (
            f"job {job.run.job_id} is not serving: {status.detail.partition(';')[0]}, as {status.cause['message']}"
        )
        raise refusal("not-serving", message, f"mend it with pdctl update {job.run.job_id}")
    if state not in ("ready", "benchmarking"):
        fix = (
            f"run pdctl endpoints {job.run.job_id} --wait"
            if state in ("pending", "starting")
            else "start a new job with pdctl launch"
        )
        raise refusal("not-serving", f"job {job.run.job_id} is not serving: its state is {state}", fix)
    try:
        found: dict[str, Any] = json.loads((job.run.path / "endpoints.json").read_bytes())
    except (OSError, ValueError) as error:
        message = f"cannot read the job's addresses: {error}"
        raise refusal("unreadable", message, f"run pdctl status {job.run.job_id}") from None
    for holder, key in ((found["router"] or {}, "port"), *((w, "bootstrap_port") for w in found["workers"])):
        if holder.get(key):
            holder[key] = int(holder[key])
    states = live_state(job.events()).workers
    for worker in found["workers"]:
        worker["state"] = states.get(worker["name"], "ready")
    if status.down:
        warn(f"In job {job.run.job_id}, {status.detail}.")
    return found


def _show(found: dict[str, Any], out: Output) -> None:
    rows = [
        ("router", router["url"], f"{router['type']}, serving {found['model']}")
        for router in [found["router"]]
        if router
    ]
    rows += [
        (worker["name"], worker["url"] or "-", f"{worker['gpus']} GPUs, {worker['api']} API" + _note(worker["state"]))
        for worker in found["workers"]
    ]
    if store := found["store"]:
        over = f"{format_size(store['capacity_bytes'])} over {store['protocol']} {store['devices']}"
        rows.append(("store", store["master"], over))
    out.table(("what", "address", ""), rows)


def _note(state: str) -> str:
    return "" if state == "ready" else f", {state.upper()}"
