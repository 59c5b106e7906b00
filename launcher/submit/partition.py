"""Surveys nodes of a partition from the login node, in an allocation that lasts only as long as the survey."""

from __future__ import annotations

import json
import os
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from launcher.diagnostics import refusal
from launcher.recipe.cluster import Site
from launcher.recipe.flags import slurm_options
from launcher.runtime.slurm import run_slurm
from launcher.runtime.survey.problems import natural
from launcher.runtime.survey.run import merged
from launcher.submit.bundle import bundle
from launcher.submit.script import python_command

#: The cluster file's directives that a site may demand of any job, and that mean the same to srun.
_SHARED = ("account", "partition", "qos", "constraint", "reservation", "exclude", "gres", "comment")


def survey_partition(site: Site, options: Sequence[str], image: str | None) -> list[dict[str, Any]]:
    """Return the surveys of the nodes that srun gives for `options`, as `image` sees them. Raises Refusal."""
    if not shutil.which("srun"):
        fix = "run this on a login node, or run pdctl doctor with no options to survey this machine"
        raise refusal("no-slurm", "this machine has no srun, so it cannot survey other nodes", fix)
    try:
        os.makedirs(site.output_root, exist_ok=True)
        # Jobs need this folder on every node too, so surveying through it tests that as well.
        with tempfile.TemporaryDirectory(prefix=".doctor-", dir=site.output_root, ignore_cleanup_errors=True) as folder:
            Path(folder, "runtime.pyz").write_bytes(bundle())
            surveys = _run(site, options, folder, None)
            if image:
                same = [f"--nodelist={','.join(surveys)}", f"--nodes={len(surveys)}"]
                inside = _run(site, [*options, *same], folder, image)
                surveys = {node: merged(surveys[node], seen) for node, seen in inside.items()}
    except OSError as error:
        message = f"pdctl cannot write {error.filename or site.output_root}: {error.strerror}"
        raise refusal("output", message, "choose another folder with -o") from None
    return [surveys[node] for node in sorted(surveys, key=natural)]


def _run(site: Site, options: Sequence[str], folder: str, image: str | None) -> dict[str, dict[str, Any]]:
    cluster, view = site.cluster, "container" if image else "host"
    asked = {
        "account": cluster.default_account,
        "partition": cluster.default_partition,
        "gpus-per-node": cluster.gpus_per_node if cluster.use_gpus_per_node_directive else None,
    }
    directives = {key: value for key, value in cluster.default_sbatch_directives.items() if key in _SHARED}
    command = ["srun", "--job-name=pdctl-doctor", "--ntasks-per-node=1", f"--time={30 if image else 5}"]
    command += [*slurm_options({key: str(value) for key, value in asked.items() if value}, directives), *options]
    python, place = cluster.python, folder
    interpreter = python_command(python)
    if image:
        python, interpreter, place = "python3", ("python3",), "/pdctl"
        command += [f"--container-image={image}", f"--container-mounts={folder}:{place}", "--no-container-entrypoint"]
    request = json.dumps({"mask_variable": cluster.visible_devices_env})
    command += [*interpreter, f"{place}/runtime.pyz", "survey", place, view, request]
    # It has no time limit of ours, since it waits in the queue. Ctrl-C reaches srun, which gives up its place.
    done = run_slurm(*command, seconds=None)
    if done.returncode:
        said = " ".join(done.stderr.split())[-600:]
        fix = f"name a partition and account that you can use; its nodes must see {site.output_root} and have {python}"
        raise refusal("doctor", f"srun could not survey the nodes: {said}", fix)
    surveys = [json.loads(path.read_bytes()) for path in Path(folder).glob(f"*.{view}.json")]
    if not surveys:
        message = f"the nodes ran their surveys, but the results did not appear in {site.output_root}"
        raise refusal("doctor", message, "name a folder that all nodes share, with -o DIR")
    return {survey["node"]: survey for survey in surveys}
