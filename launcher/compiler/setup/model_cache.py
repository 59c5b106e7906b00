"""Which Hugging Face cache a job reads its `hf:` model from. `pdctl fetch` downloads into that same cache."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from launcher.compiler.build import Build
from launcher.compiler.setup.containers import SPECIAL_SOURCES
from launcher.plan import Plan
from launcher.recipe.fetched import FetchedModel
from launcher.steps import Container, Mount, Step

#: The variables that name a cache, strongest first, and the cache's place under each one's folder.
CACHE_VARIABLES = {"HF_HUB_CACHE": "", "HUGGINGFACE_HUB_CACHE": "", "HF_HOME": "/hub"}
#: Where containers see pdctl's own cache, and where recipes often mount the user's.
OUR_CACHE = "/pdctl-models"
_USUAL_CACHE = "/root/.cache/huggingface/hub"


class HubModel(NamedTuple):
    """The model as one role loads it."""

    name: str
    revision: str
    #: The cache as the role's workers name it.
    seen: str
    #: The same folder on the host, or None if it is not one that all nodes share.
    hub: str | None
    #: Whether the workers are told not to download.
    offline: bool
    fetched: FetchedModel | None


def hub_models(build: Build) -> dict[str, HubModel]:
    """Return the `hf:` model of each role that loads its weights."""
    source, models = str(build.model_source), {}
    for role in build.roles.values() if source.startswith("hf:") else ():
        if not role.engine.is_simulated:
            written = role.spec.env | build.recipe.environment
            name, revision = source.removeprefix("hf:"), str(role.get("revision") or "main")
            seen, hub = _cache(build, written, build.container(role.spec.container))
            offline = written.get("HF_HUB_OFFLINE", "").lower() in ("1", "true", "yes", "on")
            models[role.name] = HubModel(
                name, revision, seen, hub, offline, build.site.fetched.model(name, revision, hub)
            )
    return models


def frontend_variables(build: Build) -> dict[str, str]:
    """Return the first role's Hugging Face variables. Dynamo's frontend loads the tokenizer, and needs them too."""
    if not (models := hub_models(build)):
        return {}
    role, model = next(iter(models.items()))
    names = ["HF_TOKEN", "HF_ENDPOINT"]
    if not any(name in build.recipe.frontend.env for name in CACHE_VARIABLES):
        # A cache on each node's own disk may be empty on the frontend's node.
        names += [*CACHE_VARIABLES, *(["HF_HUB_OFFLINE"] if model.hub else [])]
    env = build.roles[role].spec.env
    return {name: env[name] for name in names if name in env}


def with_fetched_model(build: Build, plan: Plan) -> Plan:
    """Point the workers, frontends and benchmark at the cache that the model was fetched into."""
    models = {role: m for role, m in hub_models(build).items() if m.fetched} if build.site.fetched.models else {}
    if not models:
        return plan
    first_role, first = next(iter(models.items()))
    seen_in_container = build.container(build.roles[first_role].spec.container) is not None
    is_ours = any(model.seen == OUR_CACHE for model in models.values())
    mounts = (Mount(build.site.fetched.hub, OUR_CACHE),) if is_ours else ()

    def cache_for(process: Step) -> str | None:
        if process.worker:
            return models[process.role].seen if process.role in models else None
        is_client = process.role in ("frontend", "benchmark", "benchmark-check")
        if not is_client or any(name in process.env for name in CACHE_VARIABLES):
            return None
        if process.container:
            return first.seen if seen_in_container else None
        return first.hub

    def pointed(process: Step) -> Step:
        cache, container = cache_for(process), process.container
        return replace(
            process,
            env={"HF_HUB_CACHE": cache, **process.env} if cache else process.env,
            container=container and replace(container, mounts=(*container.mounts, *mounts)),
        )

    return replace(plan, processes=tuple(map(pointed, plan.processes)))


def _cache(build: Build, written: Mapping[str, str], container: Container | None) -> tuple[str, str | None]:
    """Return the cache as a process names it, and as the host does."""
    site = build.site
    if named := _named_in(written):
        return named, _on_host(build, named, container)
    exported = _named_in(site.environ)
    if container is None:
        usual = os.path.join(site.environ.get("XDG_CACHE_HOME") or "~/.cache", "huggingface", "hub")
        seen = site.absolute(exported or usual)
        return seen, _on_host(build, seen, None)
    for seen in filter(None, (exported, _USUAL_CACHE)):
        if hub := _on_host(build, seen, container):
            return seen, hub
    return OUR_CACHE, site.fetched.hub


def _named_in(env: Mapping[str, str]) -> str | None:
    return next((env[name] + below for name, below in CACHE_VARIABLES.items() if env.get(name)), None)


def _on_host(build: Build, seen: str, container: Container | None) -> str | None:
    site = build.site
    path = os.path.normpath(site.expand(seen)) if container else site.absolute(seen)
    if container:
        around = [mount for mount in container.mounts if _is_under(path, str(mount.target))]
        mount = max(around, key=lambda mount: len(str(mount.target)), default=None)
        if mount is None or not isinstance(mount.source, str) or mount.source in SPECIAL_SOURCES:
            return None
        path = os.path.normpath(os.path.join(mount.source, os.path.relpath(path, str(mount.target))))
    is_node_local = any(_is_under(path, site.absolute(top)) for top in site.cluster.node_local_paths)
    return None if is_node_local or "{node" in path or "$" in path or "\0" in path else path


def _is_under(path: str, top: str) -> bool:
    return f"{path}/".startswith(top.rstrip("/") + "/")
