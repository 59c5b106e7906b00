"""The image and the mounts of a step."""

from __future__ import annotations

import os

from launcher.compiler.build import BUNDLE, BUNDLE_IN_CONTAINER, NO_CONTAINER, Build
from launcher.compiler.values import fill
from launcher.plan import JOB_ID, OUTPUT_DIR, Container, Mount, Text, cat, ip
from launcher.recipe.cluster import Site
from launcher.recipe.document import Path

#: Sources that pyxis reads as words, not paths.
SPECIAL_SOURCES = ("tmpfs", "umount")


def container(b: Build, image: str | None = None) -> Container | None:
    """Return the container for `image`, by default the model's. None runs on the host."""
    name = b.alias(image or b.recipe.model.container)
    if name.lower() == NO_CONTAINER or b.mode.local or b.mode.rehearse:
        return None
    if name.startswith(("./", "../")):
        name = b.site.absolute(name)
    if name not in b.containers:
        mounts = next(iter(b.containers.values())).mounts if b.containers else _mounts(b)
        b.containers[name] = Container(name, mounts)
    return b.containers[name]


def wheelhouse(site: Site) -> str:
    """Return the folder of Dynamo's wheels that were fetched beforehand."""
    return os.path.join(site.root, "wheelhouse", "dynamo")


def needs_wheelhouse(b: Build) -> bool:
    dynamo = b.recipe.dynamo
    released = not (dynamo.top_of_tree or dynamo.source.rev or dynamo.source.sha)
    return bool(dynamo.source.wheel) or (dynamo.install and released and b.recipe.frontend.type == "dynamo")


def _mounts(b: Build) -> tuple[Mount, ...]:
    site, recipe = b.site, b.recipe
    logs = cat(OUTPUT_DIR, "/logs")
    by_target: dict[str, Mount] = {}

    def add(source: Text, target: Text, where: Path, flags: str = "") -> None:
        for path in (source, target, site.output_root if source == logs else ""):
            if any(letter in str(path) for letter in ",:\0"):
                message = f"{str(path)!r} cannot be mounted: pyxis splits mounts at commas and colons"
                b.error("bad-mount", where, message, "use a path without them, or a link to it")
        if not str(target).startswith("/"):
            b.error("bad-mount", where, f"the mount point {str(target)!r} is not absolute", "start it with /")
        by_target[os.path.normpath(str(target))] = Mount(source, target, flags)

    def add_written(source: str, rest: str, where: Path, values: dict[str, Text]) -> None:
        target, _, flags = rest.partition(":")
        source = site.expand(source)
        if source not in SPECIAL_SOURCES and not source.startswith(("/", "{", "$")):
            source = os.path.normpath(os.path.join(site.root, source))
        add(fill(source, values), fill(site.expand(target), values), where, flags)

    add(logs, "/logs", ())
    if not str(b.model_source).startswith("hf:"):
        add(b.model_source, "/model", ("model", "path"))
    add(site.configs, "/configs", ())
    add(cat(OUTPUT_DIR, f"/{BUNDLE}"), BUNDLE_IN_CONTAINER, (), "ro")
    if needs_wheelhouse(b):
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
        "head_node_ip": ip(b.layout.head),
        "log_dir": logs,
        "model_path": b.model_source,
        "container_image": b.alias(recipe.model.container),
        "gpus_per_node": str(b.layout.gpus_per_node),
    }
    for source, target in recipe.container_mounts.items():
        add_written(source, target, ("container_mounts", source), values)
    return tuple(by_target.values())
