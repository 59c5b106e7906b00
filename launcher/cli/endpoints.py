"""Print the addresses of a running deployment: its router, its workers and its store.

examples:
  pdctl endpoints 4711 --wait --json
  eval "$(pdctl endpoints 4711 --env)"
  python3 train.py $(pdctl endpoints 4711 --for slime) ...
"""

import argparse
import shlex
from typing import Any

from launcher.cli import options
from launcher.cli.follow import follow
from launcher.cli.output import Output, warn
from launcher.diagnostics import Diagnostic, Refusal
from launcher.durations import spoken
from launcher.jobs.addresses import addresses_of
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
    found = addresses_of(job)
    if not found["whole"]:
        warn(f"In job {job.id}, {job.status().detail}.")
    trainers, variables = found.pop("trainers"), found.pop("variables")
    if args.trainer:
        if refusals := trainers[args.trainer]["refusals"]:
            raise Refusal(*(Diagnostic("error", "trainer", None, None, r["message"], r["fix"]) for r in refusals))
        words = trainers[args.trainer]["flags"]
        out.either({"flags": words}, shlex.join(words))
    elif args.env:
        out.either(variables, "\n".join(f"export {name}={shlex.quote(value)}" for name, value in variables.items()))
    elif out.as_json:
        out.object(found)
    else:
        _show(found, out)
    return 0


def _show(found: dict[str, Any], out: Output) -> None:
    router = found["router"]
    rows = [("router", router["url"], f"{router['type']}, serving {found['model']}")] if router else []
    for worker in found["workers"]:
        state = "" if worker["state"] == "ready" else f", {worker['state'].upper()}"
        about = f"{worker['gpus']} GPUs on {worker['node'] or 'no node'}, {worker['api']} API{state}"
        rows.append((worker["name"], worker["url"] or "-", about))
    if store := found["store"]:
        over = f"{format_size(store['capacity_bytes'])} over {store['protocol']} {store['devices']}"
        rows.append(("store", store["master"], over))
    out.table(("what", "address", ""), rows)
    if found["seconds_left"] is not None:
        out.say(f"The job has {spoken(found['seconds_left'])} left.")
