"""What `pdctl doctor` asks of Slurm's nodes, and the first cluster file that it writes from their surveys."""

import json
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from launcher.diagnostics import refusal, writing
from launcher.files import look_again
from launcher.plan import Rails
from launcher.recipe.cluster import Site
from launcher.runtime.links.network import RECORD_FILE
from launcher.runtime.survey.node import interface_of
from launcher.runtime.survey.problems import Problem
from launcher.runtime.survey.rdma import Node, choose
from launcher.runtime.survey.run import merged
from launcher.runtime.survey.sysfs import natural
from launcher.schedulers.run_once import run_once, site_options
from launcher.schedulers.script import python_command
from launcher.secrets import hide
from launcher.sizes import GIB, MIB
from launcher.step_io import NOTE
from launcher.steps import Container, Mount
from launcher.submit.bundle import bundle

#: The part of a node's memory that is left to jobs.
_USABLE = 0.9
#: The names in pdctl's example cluster files. A user's copy may still have them as values.
_PLACEHOLDERS = {"default_account": "my-account", "default_partition": "my-partition"}


class Surveyed(NamedTuple):
    surveys: list[dict[str, Any]]
    #: What the link test moved, and what it found wrong.
    transfers: Sequence[Mapping[str, Any]] = ()
    problems: Sequence[Problem] = ()


def survey_partition(
    site: Site, options: Mapping[str, str], image: str | None, tests_links: bool, say: Callable[[str], None]
) -> Surveyed:
    """Survey the nodes that srun gives for `options`, as `image` sees them. Raises Refusal."""
    if not shutil.which("srun"):
        fix = "run this on a login node, or run pdctl doctor with no options to survey this machine"
        raise refusal("no-slurm", "this machine has no srun, so it cannot survey other nodes", fix)
    with writing(site.output_root, "choose another folder with -o"):
        os.makedirs(site.output_root, exist_ok=True)
        # Jobs need this folder on every node too, so surveying through it tests that as well.
        with tempfile.TemporaryDirectory(prefix=".doctor-", dir=site.output_root, ignore_cleanup_errors=True) as folder:
            Path(folder, "runtime.pyz").write_bytes(bundle())
            surveys = _run(site, options, folder, None, tests_links and not image, say)
            if image:
                same = {"nodelist": ",".join(surveys), "nodes": str(len(surveys))}
                inside = _run(site, {**options, **same}, folder, image, tests_links, say)
                surveys = {node: merged(surveys[node], seen) for node, seen in inside.items()}
            links = json.loads(look_again(Path(folder, RECORD_FILE)).read_bytes()) if tests_links else {}
    problems = [Problem(**problem) for problem in links.get("problems", ())]
    return Surveyed([surveys[node] for node in sorted(surveys, key=natural)], links.get("transfers", ()), problems)


def _run(
    site: Site,
    options: Mapping[str, str],
    folder: str,
    image: str | None,
    tests_links: bool,
    say: Callable[[str], None],
) -> dict[str, dict[str, Any]]:
    cluster, view = site.cluster, "container" if image else "host"
    python = "python3" if image else cluster.python
    place, container = ("/pdctl", Container(image, (Mount(folder, "/pdctl"),))) if image else (folder, None)
    argv = [*([python] if image else python_command(python)), f"{place}/runtime.pyz"]
    request: dict[str, Any] = {"mask_variable": cluster.visible_devices_env}
    asked = {**site_options(site), "time": "30" if image else "5", **options}
    if tests_links:
        rails = cluster.fabric.rails if cluster.fabric else Rails()
        request |= {"rails": vars(rails), "interface": cluster.network_interface, "mark": os.urandom(8).hex()}
        # The others would wait for a node that has failed.
        asked["kill-on-bad-exit"] = "1"
    argv += ["link_doctor" if tests_links else "survey", place, view, json.dumps(request)]
    done = run_once(site, "doctor", asked, argv, container, say).done
    surveys = [json.loads(path.read_bytes()) for path in Path(folder).glob(f"*.{view}.json")]
    lines = [line for line in hide(done.stderr, site.secrets).splitlines() if not line.startswith(NOTE)]
    # srun exits with 0 even if Slurm could not launch a task.
    errors = [line for line in lines if "launch failed" in line or (line.startswith("srun: error") and not surveys)]
    if done.returncode or errors:
        said = " ".join(" ".join(lines).split())[-600:]
        fix = f"name a partition and account that you can use; its nodes must see {site.output_root} and have {python}"
        fix = fix if done.returncode else "ask the site to read slurmd's log on those nodes"
        raise refusal("doctor", f"srun could not survey the nodes: {said}", fix)
    if not surveys:
        message = f"the nodes ran their surveys, but the results did not appear in {site.output_root}"
        raise refusal("doctor", message, "name a folder that all nodes share, with -o DIR")
    return {survey["node"]: survey for survey in surveys}


def cluster_file(surveys: Sequence[Node], rails: Rails, partition: str | None, account: str | None) -> str:
    """Return the file's text. A survey of a copy of sysfs has no GPUs, addresses or memory, so those are left out.

    What the nodes do not agree on is left out too.
    """
    gpus = [(survey.get("gpus") or {}).get("devices", []) for survey in surveys]
    models = [re.search(r"\b([A-Z]{1,2}[0-9]{2,3})\b", device["name"]) for devices in gpus for device in devices]
    memory = min((survey.get("memory") or {}).get("total") or 0 for survey in surveys)
    lines = [f"# Written by pdctl doctor from a survey of {len(surveys)} node{'s' * (len(surveys) > 1)}."]
    for key, name in {"default_account": account, "default_partition": partition}.items():
        is_known = name and name != _PLACEHOLDERS[key]
        lines.append(f"{key}: {json.dumps(name)}" if is_known else f"# {key}: {_PLACEHOLDERS[key]}")
    for key, value in {
        "default_gpu_type": _shared(model[1].lower() for model in models if model),
        "gpus_per_node": _shared(map(len, gpus)),
        "network_interface": _shared(interface_of(survey, "") for survey in surveys if "addresses" in survey),
        "host_memory": f"{int(memory * _USABLE) // MIB}MiB" if memory * _USABLE > 2 * GIB else None,
    }.items():
        lines += [f"{key}: {json.dumps(value)}"] if value else []
    choices = [choose(survey, rails) for survey in surveys]
    if any(choice.links for choice in choices):
        devices = _shared(tuple(choice.devices) for choice in choices)
        lines += [
            "# With `fabric`, every worker is told its node's devices, GID index and address.",
            "# The GID index is left to each job's survey, since it can differ between nodes and containers.",
        ]
        if devices and not any(problem.fatal for choice in choices for problem in choice.problems):
            lines += ["fabric:", "  # Remove those that are not for traffic between GPUs."]
            lines.append(f"  devices: {json.dumps(list(devices))}")
        else:
            lines += [
                "# The nodes differ, or have ports that are down, so each job's survey chooses the devices too.",
                "fabric: {}",
            ]
    lines += ["# Short names for recipes to use, as `name: /path`.", "model_paths: {}", "containers: {}"]
    return "\n".join(lines) + "\n"


def _shared(values: Iterable[Any]) -> Any:
    distinct = set(values)
    return distinct.pop() if len(distinct) == 1 else None
