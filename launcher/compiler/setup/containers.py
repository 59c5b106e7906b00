"""A job's containers: the file or name of each image, and the mounts that all of them get."""

import os

from launcher.compiler.layout import Layout
from launcher.holes import JOB_ID, LOGS, OUTPUT_DIR, Text, cat, fill, ip
from launcher.plan import Plan
from launcher.recipe.cluster import NO_CONTAINER, Site
from launcher.recipe.document import Path
from launcher.recipe.fetched import FetchedImage
from launcher.recipe.flags import flag_name
from launcher.recipe.schema import Recipe
from launcher.recipe.source import Findings
from launcher.steps import BUNDLE, BUNDLE_IN_CONTAINER, Mount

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
    by_target: dict[str, Mount] = {}

    def add(source: Text, target: Text, where: Path, flags: str = "") -> None:
        for path in (source, target, site.output_root if source == LOGS else ""):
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

    add(LOGS, "/logs", ())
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
        "log_dir": LOGS,
        "model_path": model,
        "container_image": site.image(recipe.model.container) or NO_CONTAINER,
        "gpus_per_node": str(layout.gpus_per_node),
    }
    for source, target in recipe.container_mounts.items():
        add_written(source, target, ("container_mounts", source), values)
    return tuple(by_target.values())


def nodes_of(recipe: Recipe, site: Site) -> str:
    """Return what decides which kind of node a job gets. It stands for their architecture, which only they know."""
    cluster, environ = site.cluster, site.environ
    directives = {flag_name(k): v for k, v in (cluster.default_sbatch_directives | recipe.sbatch_directives).items()}
    partition = recipe.slurm.partition or cluster.default_partition or environ.get("SLURM_PARTITION")
    choices = {
        "cluster": cluster.cluster,
        # sbatch lets these variables beat a script's directives.
        "partition": environ.get("SBATCH_PARTITION") or directives.get("partition") or partition,
        "constraint": environ.get("SBATCH_CONSTRAINT") or directives.get("constraint"),
    }
    return " ".join(f"{key}={value}" for key, value in choices.items() if value)


def file_or_name(name: str, recipe: Recipe, site: Site) -> str:
    """Return what pyxis is given for an image."""
    found = site.fetched.image(name, nodes_of(recipe, site)) if site.fetched.images else None
    return site.fetched.file_of(found) if found else name


def fetched_images(plan: Plan, recipe: Recipe, site: Site) -> list[FetchedImage]:
    """Return the records of the fetched images that a Plan uses."""
    files = {process.container.image for process in plan.steps if process.container}
    used = [image for image in site.fetched.images if site.fetched.file_of(image) in files]
    # Several tags may share one file, and only those that the recipe names count.
    names = {site.image(name) for name in images_named(recipe).values()}
    return [image for image in used if image.name in names and image.nodes == nodes_of(recipe, site)]


def images_named(recipe: Recipe) -> dict[Path, str]:
    """Return each key of a recipe that names an image, and its value."""
    written: dict[Path, str | None] = {
        ("model", "container"): recipe.model.container,
        **{("roles", name, "container"): role.container for name, role in recipe.roles.items()},
        **{("services", n, "container"): service.container for n, service in enumerate(recipe.services)},
        ("frontend", "container_image"): recipe.frontend.container_image,
        ("frontend", "nginx_container"): recipe.frontend.nginx_container,
        ("benchmark", "container_image"): recipe.benchmark.container_image,
    }
    return {path: name for path, name in written.items() if name}
