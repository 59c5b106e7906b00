"""Where the workers find the model: fetched, in a cache, staged on their nodes, or made up for a rehearsal."""

import json
import os
from collections.abc import Mapping
from functools import cache
from typing import Any

from launcher.compiler.build import Build
from launcher.compiler.setup.containers import SPECIAL_SOURCES
from launcher.compiler.setup.preambles import site_preamble
from launcher.compiler.values import resolve_env
from launcher.holes import Text, cat, host
from launcher.plan import File, Plan
from launcher.recipe.fetched import FetchedModel
from launcher.steps import Container, Mount, Step, own_step, program
from launcher.values import Value, replace

# The mocker emits ids in the thousands. One that decodes to nothing is not streamed, so each must be a word.
VOCABULARY = 4096
_OF_THE_MODEL: dict[str, Any] = {"role": "model", "stage": "model"}
_END = "<|end|>"
#: The variables that name a cache, strongest first, and the cache's place under each one's folder.
CACHE_VARIABLES = {"HF_HUB_CACHE": "", "HUGGINGFACE_HUB_CACHE": "", "HF_HOME": "/hub"}
#: Where containers see pdctl's own cache, and where recipes often mount the user's.
OUR_CACHE = "/pdctl-models"
_USUAL_CACHE = "/root/.cache/huggingface/hub"


def fetch_model(build: Build) -> list[Step]:
    """Return the tasks that stage or download the model. Workers wait for them."""
    return _stage(build, build.staged_model) if build.staged_model else _download(build)


def with_staged_model(build: Build, plan: Plan) -> Plan:
    """Make each worker's `/model` its node's copy. The survey runs before the copy exists, so plan that first."""

    def staged(process: Step) -> Step:
        if not (process.worker and process.container and build.staged_model):
            return process
        before = process.container.mounts
        mounts = [replace(m, source=build.staged_model) if m.target == "/model" else m for m in before]
        return replace(process, container=replace(process.container, mounts=tuple(mounts)))

    return replace(plan, steps=tuple(map(staged, plan.steps)))


def _stage(build: Build, staged: str) -> list[Step]:
    if f"{staged}/".startswith(f"{build.model_source}/") or any(letter in staged for letter in ",:"):
        fix = "name a folder outside the model, on the nodes' own disks, with no comma or colon in its path"
        build.diagnostics.error("bad-value", ("model", "stage_dir"), f"the model cannot be staged as {staged}", fix)
    argv = (*program("stage"), build.model_source, staged)
    nodes = [*build.layout.nodes_of("prefill", "decode", "agg"), *build.layout.spares]
    return [
        Step(f"stage-{node}", "model", "model", node, argv, cat(host(node), "_stage_model.out"), "task", reports=True)
        for node in (nodes[:1] if build.mode.local else nodes)
    ]


def _download(build: Build) -> list[Step]:
    """Return a download for each cache that the recipe names, unless `pdctl fetch` has filled it."""
    tasks: dict[str, Step] = {}
    for name, model in hub_models(build).items():
        role, node = build.roles[name].spec, build.layout.of(name)[0].leader
        written = role.env | build.recipe.environment
        cache = next((written[key] for key in CACHE_VARIABLES if written.get(key)), None)
        if not cache or cache in tasks or model.offline or model.fetched or "{node" in cache:
            continue
        image = build.container(role.container)
        revision = build.roles[name].get("revision")
        argv = [*program("download", image, build.python), cat("--model=", build.model(image))]
        env = resolve_env(build, role.env, ("roles", name, "env"), node)
        env |= resolve_env(build, build.recipe.environment, ("environment",), node)
        argv += [f"--revision={revision}"] if revision else []
        task = own_step(f"download-{len(tasks)}", "task", node, argv, **_OF_THE_MODEL, log="model_download.out")
        # If it fails, the workers can still fetch the model themselves.
        tasks[cache] = replace(task, shell=site_preamble(build), env=env, container=image, critical=False)
    return list(tasks.values())


@cache
def tiny_model_files() -> tuple[File, ...]:
    # Byte-level BPE writes each byte as one printable character.
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    alphabet = [chr(code) for code in (*printable, *range(256, 256 + 256 - len(printable)))]
    tokens = [_END, *alphabet]
    tokens += [f"\u0120w{number}" for number in range(len(tokens), VOCABULARY)]
    vocabulary = {token: number for number, token in enumerate(tokens)}
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
    switches = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    tokenizer = {
        "version": "1.0",
        "added_tokens": [{"id": 0, "content": _END, "special": True, **switches}],
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": vocabulary, "merges": [], "ignore_merges": True},
    }
    length = 1 << 20
    config = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "vocab_size": VOCABULARY,
        "hidden_size": 64,
        "intermediate_size": 128,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "num_key_value_heads": 2,
        "max_position_embeddings": length,
        "bos_token_id": 0,
        "eos_token_id": 0,
    }
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "eos_token": _END,
        "model_max_length": length,
        "chat_template": "{% for message in messages %}{{ message['content'] }}\n{% endfor %}",
    }
    contents = {"tokenizer": tokenizer, "config": config, "tokenizer_config": settings}
    return tuple(File(f"model/{name}.json", json.dumps(content)) for name, content in contents.items())


class HubModel(Value):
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
            fetched = build.site.fetched.model(name, revision, hub)
            models[role.name] = HubModel(name, revision, seen, hub, offline, fetched)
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

    commits = fetched_commits(build)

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
        env = {"HF_HUB_CACHE": cache, **process.env} if cache else process.env
        container = container and replace(container, mounts=(*container.mounts, *mounts))
        argv = _at_commit(process.argv, commits.get(process.role)) if process.worker else process.argv
        return replace(process, argv=argv, env=env, container=container)

    return replace(plan, steps=tuple(map(pointed, plan.steps)))


def fetched_commits(build: Build) -> dict[str, str]:
    """Return the commit that each role is held to. A branch may move after the fetch, and the workers would follow."""
    models = hub_models(build).items()
    return {role: model.fetched.commit for role, model in models if model.fetched and build.roles[role].takes_revision}


def _at_commit(argv: tuple[Text, ...], commit: str | None) -> tuple[Text, ...]:
    at = argv.index("--revision") if "--revision" in argv else len(argv)
    return (*argv[:at], "--revision", commit, *argv[at + 2 :]) if commit else argv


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
        mounted = container.on_host(path)
        if not isinstance(mounted, str) or mounted.partition("/")[0] in SPECIAL_SOURCES:
            return None
        path = os.path.normpath(mounted)
    is_node_local = any(_is_under(path, site.absolute(top)) for top in site.cluster.node_local_paths)
    return None if is_node_local or "{node" in path or "$" in path or "\0" in path else path


def _is_under(path: str, top: str) -> bool:
    return f"{path}/".startswith(top.rstrip("/") + "/")
