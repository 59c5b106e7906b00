"""Imports the registries' images that topologies use, once for each kind of node."""

import json
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from launcher.compiler.setup.containers import nodes_of
from launcher.files import look_again
from launcher.pipeline import Topology
from launcher.recipe.fetched import Fetched, FetchedImage
from launcher.submit import registry
from launcher.submit.fetch import ENDED_EARLY, FetchOutcome, FetchSettings, keep, run_program

_FIXES = {
    "no_enroot": "fetch on nodes that have enroot, or set model.container to a .sqsh file",
    "architecture": "use a tag that is built for the nodes",
    "login": "check the name; for a private image, put your login in ~/.config/enroot/.credentials",
    "missing": "use a tag that the registry has",
    "files": "set cache_dir in the cluster file to a folder with room, which all nodes can write to",
}
_OTHER_FIX = "run pdctl fetch again; if the nodes cannot reach the registry, add --local --arch ARCH to import it here"


def fetch_images(topologies: Sequence[Topology], settings: FetchSettings) -> Iterator[FetchOutcome]:
    """The topologies must have been planned as if nothing had been fetched, so that they name their images."""
    wanted: dict[str, dict[str, Topology]] = {}
    for topology in topologies:
        for name in registry.images_of(topology):
            wanted.setdefault(nodes_of(topology.build.recipe, topology.site), {}).setdefault(name, topology)
    for nodes, users in wanted.items():
        missing: dict[str, Topology] = {}
        for name, topology in users.items():
            if outcome := _without_import(name, nodes, topology, settings):
                yield outcome
            else:
                missing[name] = topology
        if missing:
            yield from _import(missing, nodes, settings)


def _without_import(name: str, nodes: str, topology: Topology, settings: FetchSettings) -> FetchOutcome | None:
    """Return the outcome of an image that needs no import, or cannot have one."""
    cache, reference = settings.cache, registry.parse_reference(name)
    if reference is None:
        fix = f"write its tag, as in {name}:latest, or add {name} to containers in the cluster file"
        if not re.fullmatch(r"[\w.-]+", name):
            fix = "write it as REGISTRY#NAME:TAG, and keep any password in ~/.config/enroot/.credentials"
        return _skipped(name, topology, "pdctl cannot tell its registry and tag", fix)
    record = cache.image(name, nodes)
    digest = registry.digest_of(reference, topology.site)
    if record and settings.arch in (None, record.arch) and digest and digest == record.tag_digest:
        return _outcome(cache, record, is_new=False)
    if settings.here and not (settings.arch and shutil.which("enroot")):
        fix = "run pdctl fetch on a login node, or on a machine with enroot add --local --arch ARCH"
        reason = "this machine has no enroot" if settings.arch else "the compute nodes' architecture is not known here"
        return _skipped(name, topology, reason, fix)
    return None


def _import(missing: Mapping[str, Topology], nodes: str, settings: FetchSettings) -> Iterator[FetchOutcome]:
    cache, first = settings.cache, next(iter(missing.values()))
    requests, digests = [], {}
    for name, topology in missing.items():
        reference = registry.parse_reference(name)
        assert reference is not None
        digests[name] = registry.digest_of(reference, topology.site)
        repository = f"{registry.user_of(name)}{reference.host}#{reference.repository}"
        requests.append([name, repository, reference.version, digests[name]])
    settings.say(f"Importing {', '.join(missing)} {settings.place}.")
    words = ["import_images", f"--into={cache.image_folder}", *([f"--arch={settings.arch}"] if settings.arch else [])]
    answer = run_program(first, settings, [*words, json.dumps(requests)], first.site.cluster.python)
    reports: dict[str, dict[str, Any]] = {report.get("name", ""): report for report in answer.reports}
    for name, topology in missing.items():
        report = reports.get(name) or {"message": f"the job ended early: {answer.printed}"}
        if "digest" in report:
            record = FetchedImage(name, nodes, report["arch"], report["digest"], digests[name])
            if look_again(Path(cache.file_of(record))).is_file():
                keep(cache, record)
                yield _outcome(cache, record, report["is_new"])
                continue
            report = {"message": f"this machine does not see {cache.file_of(record)}", "kind": "files"}
        fix = _FIXES.get(report.get("kind", ""), _OTHER_FIX if name in reports else ENDED_EARLY)
        message = f"the image {name} was not imported: {report['message']}"
        error = topology.loaded.source.error("fetch", registry.key_of(topology, name), message, fix)
        yield FetchOutcome("image", name, "failed", diagnostic=error)


def _outcome(cache: Fetched, record: FetchedImage, is_new: bool) -> FetchOutcome:
    details = {"arch": record.arch, "digest": record.digest}
    return FetchOutcome("image", record.name, "fetched" if is_new else "cached", cache.file_of(record), details)


def _skipped(name: str, topology: Topology, reason: str, fix: str) -> FetchOutcome:
    message = f"the image {name} was not imported: {reason}"
    warning = topology.loaded.source.warning("not-fetched", registry.key_of(topology, name), message, fix)
    return FetchOutcome("image", name, "skipped", diagnostic=warning)
