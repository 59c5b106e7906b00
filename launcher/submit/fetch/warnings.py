"""Warns, before a launch, of what the job would fetch while its GPUs wait, and of a fetched tag that has moved."""

from __future__ import annotations

import shlex
from collections.abc import Iterator

from launcher.checks.model_files import read_cached_model
from launcher.compiler.setup.containers import fetched_images
from launcher.compiler.setup.model_cache import HubModel, hub_models
from launcher.diagnostics import Diagnostic
from launcher.pipeline import Topology
from launcher.recipe.cluster import Site
from launcher.submit import registry


def not_fetched(topology: Topology) -> Iterator[Diagnostic]:
    plan, source, site = topology.plan, topology.loaded.source, topology.site
    if plan is None or plan.local or plan.rehearsal:
        return
    fix = f"run pdctl fetch -f {shlex.quote(source.file)} first"
    for name in registry.images_of(topology):
        if registry.parse_reference(name):
            message = f"the image {name} has not been fetched, so the job will import it while its GPUs wait"
            yield source.warning("not-fetched", registry.key_of(topology, name), message, fix)
    for model in dict.fromkeys(hub_models(topology.build).values()):
        if model.hub and not _is_there(model, model.hub, site):
            outcome = "the job will download it while its GPUs wait"
            if model.offline:
                outcome = "the workers, which have HF_HUB_OFFLINE set, may not find it"
            message = f"the model hf:{model.name} has not been fetched, so {outcome}"
            yield source.warning("not-fetched", ("model", "path"), message, fix)
        elif not (model.hub or model.offline):
            message = f"the cache {model.seen} is not shared, so each node may download hf:{model.name} while GPUs wait"
            shared = f"mount a shared folder there, or remove HF_HOME and HF_HUB_CACHE, and {fix}"
            yield source.warning("not-fetched", ("model", "path"), message, shared)


def _is_there(model: HubModel, hub: str, site: Site) -> bool:
    """The workers get pdctl's own cache only once a fetch has finished. The user may have filled any other."""
    return bool(model.fetched or (hub != site.fetched.hub and read_cached_model(hub, model.name, model.revision)))


def moved_tags(topology: Topology) -> Iterator[Diagnostic]:
    source, site = topology.loaded.source, topology.site
    for record in fetched_images(topology.plan, topology.build.recipe, site) if topology.plan else ():
        reference = registry.parse_reference(record.name)
        if reference and record.tag_digest and registry.digest_of(reference, site) not in ("", record.tag_digest):
            message = f"the tag of {record.name} has moved since it was fetched, and the job will run the older image"
            fix = f"for the new one, run pdctl fetch -f {shlex.quote(source.file)}"
            yield source.warning("moved-tag", registry.key_of(topology, record.name), message, fix)
