"""Warns, before a launch, that the default release of Dynamo would be installed beside an engine too new for it."""

from __future__ import annotations

import re
from collections.abc import Iterator

from launcher.checks.flags.catalogue import image_of
from launcher.diagnostics import Diagnostic
from launcher.pipeline import Topology
from launcher.programs.setup.install import DEFAULT_ENGINES, DEFAULT_VERSION, is_newer


def old_dynamo(topology: Topology) -> Iterator[Diagnostic]:
    """Only an engine's own images are known to have no Dynamo. In any other, the install itself warns."""
    plan, build = topology.plan, topology.build
    dynamo = build.recipe.dynamo
    is_named = dynamo.ref or dynamo.source.pypi or dynamo.source.wheel
    if plan is None or plan.rehearsal or is_named or not (dynamo.install and build.under_dynamo):
        return
    for role in build.roles.values():
        engine, image = role.engine.flag_source, build.site.image(image_of(role)) or ""
        if not (engine and engine.official_image and engine.name in DEFAULT_ENGINES):
            continue
        found = re.search(rf"(?:^|[/#+]){engine.official_image}(?:[:+_-]v?(\d+\.\d+\.\d+))?", image)
        # A tag with no version, such as `latest`, is recent.
        if found and (not found[1] or is_newer(found[1], DEFAULT_ENGINES[engine.name])):
            message = (
                f"the recipe names no version of Dynamo, so the job will install {DEFAULT_VERSION}, which was made "
                f"for {engine.title} {DEFAULT_ENGINES[engine.name]}; the image {image} is newer"
            )
            key = build.source.spell(("dynamo", "source", "pypi"))
            fix = f"set {key} to a release of Dynamo that supports the image's {engine.title}"
            yield build.source.warning("old-dynamo", ("model", "container"), message, fix)
            return
