"""What the login node knows of a job's provenance, and what it can tell has drifted before anything is submitted."""

import contextlib
import json
import os
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import msgspec

from launcher.compiler.setup.containers import fetched_images
from launcher.compiler.setup.model import fetched_commits, hub_models
from launcher.compiler.setup.preambles import setup_script_paths
from launcher.diagnostics import Diagnostic
from launcher.pipeline import Topology
from launcher.plan import Plan
from launcher.recipe.source import unsilenced
from launcher.runtime.provenance import PROVENANCE_VERSION, Record, drift
from launcher.runtime.provenance.fingerprints import identify_file, identify_model
from launcher.runtime.provenance.identity import mismatches
from launcher.secrets import hide
from launcher.steps import DYNAMO_INSTALL, Step
from launcher.submit import registry
from launcher.submit.origin import redacted
from launcher.version import __version__

#: The roles whose images can change a result, beside the workers'.
_OTHER_ROLES = ("frontend", "nginx", "mooncake-master", "mooncake-store", "benchmark", "eval", "trainer")


def surprises(topology: Topology) -> list[Diagnostic]:
    """Return a warning for all that is not as the lock file or the recipe's `identity` says."""
    loaded, source = topology.loaded, topology.loaded.source
    if not (loaded.lock or source.has(("identity",))):
        return []
    record, line = record_of(topology), source.text.partition("\nlock:")[0].count("\n") + 2
    fix = "restore it to repeat the earlier job; otherwise expect other results"
    found = [source.warning("drift", line, message, fix) for message in drift(loaded.lock, record)]
    for mismatch in mismatches(record):
        where = ("identity", *mismatch.key.split(".", 1))
        found.append(source.warning("identity", where, str(mismatch), "correct identity, or what the job runs"))
    return [diagnostic for diagnostic in unsilenced(source, found) if diagnostic in found]


def record_of(topology: Topology) -> Record:
    """Return a job's record without what only its nodes know. It has no secret."""
    plan, site, recipe = topology.plan, topology.site, topology.build.recipe
    assert plan is not None
    secrets = (*topology.loaded.source.secrets, *site.secrets)
    scripts = setup_script_paths(recipe.setup_script, site.configs) if recipe.setup_script else ()
    script = None if plan.rehearsal else next(filter(os.path.isfile, scripts), None)
    cluster = site.source and {"file": site.absolute(site.source.file), "settings": _flat(site.source.document)}
    record = {
        "version": PROVENANCE_VERSION,
        "pdctl": __version__,
        "rehearsal": plan.rehearsal,
        "images": {role: _image(topology, process) for role, process in _by_role(plan).items()},
        "models": _models(topology, plan),
        **_dynamo(topology, plan),
        "setup_script": script and {"file": script, "fingerprint": _file(script)["fingerprint"]},
        "cluster": cluster,
        "identity": _flat(msgspec.to_builtins(recipe.identity)),
    }

    def shown(value: Any) -> Any:
        if isinstance(value, dict):
            return {shown(key): shown(item) for key, item in value.items()}
        return redacted(hide(value, secrets)) if isinstance(value, str) else value

    return dict(shown(record))


def _flat(value: Any, key: str = "") -> dict[str, str]:
    """Return the values of a document as text, by their dotted keys."""
    if isinstance(value, dict):
        return {k: v for name, item in value.items() for k, v in _flat(item, f"{key}.{name}".lstrip(".")).items()}
    return {} if value is None else {key: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}


def _by_role(plan: Plan) -> dict[str, Step]:
    """Return a process for each role. Each service of the user's own counts as a role."""
    firsts: dict[str, Step] = {}
    for process in plan.steps:
        if process.worker or process.role in _OTHER_ROLES:
            firsts.setdefault(process.role, process)
        elif process.role == "service":
            firsts.setdefault("service " + re.sub(r"-[0-9]+$", "", process.name), process)
    return firsts


def _image(topology: Topology, process: Step) -> Record | None:
    if not process.container:
        return None
    site, image = topology.site, str(process.container.image)
    if not image.startswith(("/", ".")):
        reference = registry.parse_reference(image) if site.cluster.preflight else None
        return {"name": image, "file": None, "digest": (reference and registry.digest_of(reference, site)) or None}
    assert topology.plan is not None
    for fetched in fetched_images(topology.plan, topology.build.recipe, site):
        if site.fetched.file_of(fetched) == image:
            return {"name": fetched.name, "file": image, "digest": fetched.tag_digest or fetched.digest, **_file(image)}
    return {"name": image, "file": image, "digest": None, **_file(image)}


def _models(topology: Topology, plan: Plan) -> dict[str, Record]:
    build, site = topology.build, topology.site
    if plan.rehearsal:
        return {}
    models: dict[str, Record] = {role: {"name": site.model(build.recipe.model.path)} for role in build.roles}
    for role, model in hub_models(build).items():
        # The workers get pdctl's own cache only once a fetch has finished.
        is_used = model.fetched or model.hub != site.fetched.hub
        models[role] |= {"ref": model.revision, "cache": model.hub if is_used else None}
    for role, commit in fetched_commits(build).items():
        models[role]["held_to"] = commit
    return {role: _model(json.dumps(model), _stamp(model["name"])) for role, model in models.items()}


def _dynamo(topology: Topology, plan: Plan) -> Record:
    """Builds from different commits have one version number."""
    ref = topology.build.recipe.dynamo.ref
    if not (ref and any(step.name == DYNAMO_INSTALL for process in plan.steps for step in process.shell)):
        return {}
    return {"dynamo_ref": ref, "dynamo_commit": ref if re.fullmatch("[0-9a-f]{7,40}", ref) else None}


def _file(path: str) -> Record:
    return _file_as_of(path, _stamp(path))


def _stamp(path: str) -> object:
    """Return what changes with a file, or with a folder's files. The jobs of a sweep need not each read them."""
    with contextlib.suppress(OSError, ValueError):
        return tuple((info.st_ino, info.st_size, info.st_ctime_ns) for info in _stats(path))
    return object()


def _stats(path: str) -> Iterator[os.stat_result]:
    yield os.stat(path)
    if os.path.isdir(path):
        with os.scandir(path) as entries:
            yield from (entry.stat() for entry in entries)


@lru_cache(maxsize=64)
def _file_as_of(path: str, stamp: object) -> Record:
    return identify_file(path)


@lru_cache(maxsize=64)
def _model(model: str, stamp: object) -> Record:
    return identify_model(json.loads(model))
