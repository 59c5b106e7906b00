"""The mounts that every container of a job gets."""

from __future__ import annotations

import os

from launcher.compiler.findings import Findings
from launcher.compiler.layout.placement import Layout
from launcher.compiler.paths import BUNDLE, BUNDLE_IN_CONTAINER
from launcher.compiler.placeholders import fill
from launcher.plan import JOB_ID, OUTPUT_DIR, Mount, Text, cat, ip
from launcher.recipe.cluster import NO_CONTAINER, Site
from launcher.recipe.document import Path
from launcher.recipe.schema import Recipe

#: Sources that pyxis reads as words, not paths.
SPECIAL_SOURCES = ("tmpfs", "umount")


def wheelhouse(site: Site) -> str:
    """Return the folder of Dynamo's wheels that were fetched beforehand."""
    return os.path.join(site.root, "wheelhouse", "dynamo")


def needs_wheelhouse(recipe: Recipe) -> bool:
    dynamo = recipe.dynamo
    released = not dynamo.ref
    return bool(dynamo.source.wheel) or (dynamo.install and released and recipe.frontend.type == "dynamo")


def mounts_of(recipe: Recipe, site: Site, layout: Layout, model: Text, diagnostics: Findings) -> tuple[Mount, ...]:
    logs = cat(OUTPUT_DIR, "/logs")
    by_target: dict[str, Mount] = {}

    def add(source: Text, target: Text, where: Path, flags: str = "") -> None:
        for path in (source, target, site.output_root if source == logs else ""):
            if any(letter in str(path) for letter in ",:\0"):
                message = f"{str(path)!r} cannot be mounted: pyxis splits mounts at commas and colons"
                diagnostics.error("bad-mount", where, message, "use a path without them, or a link to it")
        if not str(target).startswith("/"):
            diagnostics.error("bad-mount", where, f"the mount point {str(target)!r} is not absolute", "start it with /")
        by_target[os.path.normpath(str(target))] = Mount(source, target, flags)

    def add_written(source: str, rest: str, where: Path, values: dict[str, Text]) -> None:
        target, _, flags = rest.partition(":")
        source = site.expand(source)
        if source not in SPECIAL_SOURCES and not source.startswith(("/", "{", "$")):
            source = os.path.normpath(os.path.join(site.root, source))
        add(fill(source, values), fill(site.expand(target), values), where, flags)

    add(logs, "/logs", ())
    if not str(model).startswith("hf:"):
        add(model, "/model", ("model", "path"))
    add(site.configs, "/configs", ())
    add(cat(OUTPUT_DIR, f"/{BUNDLE}"), BUNDLE_IN_CONTAINER, (), "ro")
    if needs_wheelhouse(recipe):
        add(wheelhouse(site), "/srtctl-wheels", ())
    if workspace := site.environ.get("INFMAX_WORKSPACE"):
        add(site.absolute(workspace), "/infmax-workspace", ())
    for source, target in site.cluster.default_mounts.items():
        add_written(source, target, (), {})
    for index, entry in enumerate(recipe.extra_mount):
        source, _, rest = entry.partition(":")
        add_written(source, rest or source, ("extra_mount", index), {})
    values: dict[str, Text] = {
        "job_id": JOB_ID,
        "run_name": cat(recipe.name, "_", JOB_ID),
        "head_node_ip": ip(layout.head),
        "log_dir": logs,
        "model_path": model,
        "container_image": site.image(recipe.model.container) or NO_CONTAINER,
        "gpus_per_node": str(layout.gpus_per_node),
    }
    for source, target in recipe.container_mounts.items():
        add_written(source, target, ("container_mounts", source), values)
    return tuple(by_target.values())
