"""Puts the file that `pdctl fetch` imported in the place of a registry's image."""

from __future__ import annotations

from launcher.plan import Plan
from launcher.recipe.cluster import Site
from launcher.recipe.document import Path
from launcher.recipe.fetched import FetchedImage
from launcher.recipe.flags import flag_name
from launcher.recipe.schema import Recipe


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
    files = {process.container.image for process in plan.processes if process.container}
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
