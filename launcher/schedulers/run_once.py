"""Runs one program on some nodes, perhaps in an image, in a Slurm job that lasts only as long as it does."""

import contextlib
import math
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import NamedTuple

from launcher.recipe.cluster import Site
from launcher.recipe.flags import flag_name, slurm_options
from launcher.runtime.slurm import is_unanswered, run_slurm
from launcher.runtime.submission import PATIENCE_SECONDS, Deferral, signals_deferred
from launcher.runtime.supervise.spawners import container_options
from launcher.schedulers import POLL_SECONDS
from launcher.steps import Container

#: What a site may demand of any job. It means the same to srun, which does not read sbatch's variables.
SITE_OPTIONS = ("account", "partition", "qos", "constraint", "reservation", "exclude", "nodelist", "comment")
_NOT_ALLOCATED = re.compile(r"Unable to allocate resources|Job submit/allocate failed")


class Ran(NamedTuple):
    done: subprocess.CompletedProcess[str]
    #: Why Slurm would not run it, if it would not.
    refused: str | None


def site_options(site: Site) -> dict[str, str]:
    """Return what the cluster file asks of a job with no recipe, for nodes with all of their GPUs."""
    cluster, environ = site.cluster, site.environ
    gpus = cluster.gpus_per_node if cluster.use_gpus_per_node_directive else None
    asked = {"account": cluster.default_account or environ.get("SLURM_ACCOUNT"), "gpus-per-node": gpus}
    asked["partition"] = cluster.default_partition or environ.get("SLURM_PARTITION")
    directives = {flag_name(key): value for key, value in cluster.default_sbatch_directives.items()}
    shared = {key: value for key, value in directives.items() if key in (*SITE_OPTIONS, "gres")}
    return {key: str(value) for key, value in asked.items() if value} | shared


def run_once(
    site: Site,
    purpose: str,
    options: Mapping[str, str],
    argv: Sequence[str],
    container: Container | None,
    say: Callable[[str], None],
    env: Mapping[str, str] | None = None,
) -> Ran:
    """`options` are srun's. `say` is told where the job stands. It has no time limit of ours, since it is queued."""
    environ = {**os.environ, **(env or {})}
    if preamble := site.cluster.default_bash_preamble:
        # It may set a proxy. It may also hold a secret, and Slurm stores a job's command line.
        environ["PDCTL_PREAMBLE"] = preamble
        argv = ["bash", "-c", 'eval "$PDCTL_PREAMBLE"; exec "$@"', "pdctl", *argv]
    words = [*slurm_options({"ntasks-per-node": "1", "export": "ALL"}, options), *container_options(container), *argv]
    name, last, too_small = f"pdctl-{purpose}-{os.urandom(3).hex()}", "", None
    # In a thread, srun outlives Ctrl-C. If it were killed, so would enroot be, before it had cleaned the node's disk.
    with ThreadPoolExecutor(1) as pool, signals_deferred() as deferral:
        running = pool.submit(run_slurm, "srun", f"--job-name={name}", *words, env=environ, seconds=math.inf)
        try:
            while not (too_small or _ends_soon(running, deferral)):
                row = run_slurm("squeue", "-h", f"--name={name}", "-o", "%i|%T|%r|%N", seconds=20).stdout.strip()
                if row == last or row.count("|") != 3:
                    continue
                last, (job_id, state, reason, node) = row, row.split("|")
                # A QOS without DenyOnLimit accepts a job below its minimum, and never starts it.
                if state == "PENDING" and reason.startswith("QOSMin"):
                    too_small = reason
                elif state in ("PENDING", "RUNNING"):
                    where = f"runs on {node}" if node else f"waits in the queue ({reason})"
                    say(f"{purpose.capitalize()} job {job_id} {where}.")
        finally:
            # An srun that was killed, or lost the controller, may have left its job in the queue.
            if deferral.number or not running.done() or is_unanswered(running.result()):
                _cancel(name, running, deferral)
    done = running.result()
    is_refused = done.returncode and _NOT_ALLOCATED.search(done.stderr)
    return Ran(done, too_small or (" ".join(done.stderr.replace("srun: error:", "").split()) if is_refused else None))


def _ends_soon(running: Future[subprocess.CompletedProcess[str]], deferral: Deferral) -> bool:
    """Wait until it is time to ask Slurm again. Return at once if srun ends or a signal comes."""
    deadline = time.monotonic() + POLL_SECONDS
    while not (deferral.number or running.done()) and time.monotonic() < deadline:
        wait([running], min(POLL_SECONDS, 0.2))
    return bool(deferral.number) or running.done()


def _cancel(name: str, running: Future[subprocess.CompletedProcess[str]], deferral: Deferral) -> None:
    """Cancel the job and wait for its srun. If Slurm does not answer, say what to type."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        done = run_slurm("scancel", f"--name={name}", seconds=20)
        if not is_unanswered(done) and wait([running], POLL_SECONDS).done:
            return
        if deferral.is_urgent or (is_unanswered(done) and time.monotonic() > deadline):
            with contextlib.suppress(OSError):
                print(f"The job may still be queued. When Slurm answers, run: scancel --name={name}", file=sys.stderr)
            return
        time.sleep(min(POLL_SECONDS, 1))
