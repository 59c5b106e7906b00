"""Print the addresses of a running deployment: its router, its workers and its store.

examples:
  pdctl endpoints 4711 --wait --json
  eval "$(pdctl endpoints 4711 --env)"
  python3 train.py $(pdctl endpoints 4711 --for slime) ...
"""

import argparse
import json
import shlex
from typing import Any

from launcher.cli import options
from launcher.cli.follow import follow
from launcher.cli.output import Output, warn
from launcher.diagnostics import Diagnostic, Refusal, refusal
from launcher.files import look_again
from launcher.jobs.job import Job
from launcher.sizes import format_size


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_job(parser)
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--for", dest="trainer", choices=("slime", "miles"), help="print that trainer's flags")
    form.add_argument("--env", action="store_true", help="print variables for a shell to evaluate")
    parser.add_argument("--wait", action="store_true", help="wait until the deployment is ready")


def run(args: argparse.Namespace, out: Output) -> int:
    job = options.job_named(args)
    if args.wait:
        (job,) = follow([job], Output(as_json=True), until_ready=True)
    found = _addresses(job)
    trainers, variables = found.pop("trainers"), found.pop("variables")
    if args.trainer:
        if refusals := trainers[args.trainer]["refusals"]:
            raise Refusal(*(Diagnostic("error", "trainer", None, None, r["message"], r["fix"]) for r in refusals))
        words = trainers[args.trainer]["flags"]
        out.either({"flags": words}, shlex.join(words))
    elif args.env:
        out.either(variables, "\n".join(f"export {name}={shlex.quote(value)}" for name, value in variables.items()))
    elif out.as_json:
        out.object({"job_id": job.id, **found})
    else:
        _show(found, out)
    return 0


def _addresses(job: Job) -> dict[str, Any]:
    status = job.status()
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
    states = job.history().workers
    for worker in found["workers"]:
        worker["state"] = states.get(worker["name"], "ready")
    if status.down:
        warn(f"In job {job.id}, {status.detail}.")
    return found


def _show(found: dict[str, Any], out: Output) -> None:
    router = found["router"]
    rows = [("router", router["url"], f"{router['type']}, serving {found['model']}")] if router else []
    for worker in found["workers"]:
        state = "" if worker["state"] == "ready" else f", {worker['state'].upper()}"
        rows.append((worker["name"], worker["url"] or "-", f"{worker['gpus']} GPUs, {worker['api']} API{state}"))
    if store := found["store"]:
        over = f"{format_size(store['capacity_bytes'])} over {store['protocol']} {store['devices']}"
        rows.append(("store", store["master"], over))
    out.table(("what", "address", ""), rows)
