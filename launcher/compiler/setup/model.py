"""How the model gets to the workers: a copy on each node's own disk, a download, or the files of `builtin:tiny`."""

from __future__ import annotations

import json
from dataclasses import replace
from functools import cache

from launcher.compiler.build import Build
from launcher.compiler.setup.model_cache import CACHE_VARIABLES, hub_models
from launcher.compiler.setup.preambles import site_preamble
from launcher.compiler.values import resolve_env
from launcher.holes import cat, host
from launcher.plan import File, Plan
from launcher.steps import Step, program

# The mocker emits ids in the thousands. One that decodes to nothing is not streamed, so each must be a word.
VOCABULARY = 4096
_END = "<|end|>"


def fetch_model(build: Build) -> list[Step]:
    """Return the tasks that stage or download the model. Workers wait for them."""
    return _stage(build, build.staged_model) if build.staged_model else _download(build)


def with_staged_model(build: Build, plan: Plan) -> Plan:
    """Make each worker's `/model` its node's copy. The survey runs before the copy exists, so plan that first."""

    def staged(process: Step) -> Step:
        if not (process.worker and process.container and build.staged_model):
            return process
        mounts = [
            replace(m, source=build.staged_model) if m.target == "/model" else m for m in process.container.mounts
        ]
        return replace(process, container=replace(process.container, mounts=tuple(mounts)))

    return replace(plan, processes=tuple(map(staged, plan.processes)))


def _stage(build: Build, staged: str) -> list[Step]:
    if f"{staged}/".startswith(f"{build.model_source}/") or any(letter in staged for letter in ",:"):
        fix = "name a folder outside the model, on the nodes' own disks, with no comma or colon in its path"
        build.diagnostics.error("bad-value", ("model", "stage_dir"), f"the model cannot be staged as {staged}", fix)
    argv = (*program("stage"), build.model_source, staged)
    nodes = build.layout.nodes_of("prefill", "decode", "agg")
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
        tasks[cache] = Step(
            name=f"download-{len(tasks)}",
            role="model",
            stage="model",
            node=node,
            argv=(*argv, *([f"--revision={revision}"] if revision else [])),
            log="model_download.out",
            kind="task",
            env=env | resolve_env(build, build.recipe.environment, ("environment",), node),
            shell=site_preamble(build),
            container=image,
            # The workers can still fetch it themselves.
            critical=False,
            reports=True,
        )
    return list(tasks.values())


@cache
def tiny_model_files() -> tuple[File, ...]:
    # Byte-level BPE writes each byte as one printable character.
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    alphabet = [chr(code) for code in (*printable, *range(256, 256 + 256 - len(printable)))]
    tokens = [_END, *alphabet]
    tokens += [f"\u0120w{number}" for number in range(len(tokens), VOCABULARY)]
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
    switches = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    tokenizer = {
        "version": "1.0",
        "added_tokens": [{"id": 0, "content": _END, "special": True, **switches}],
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "model": {
            "type": "BPE",
            "vocab": {token: n for n, token in enumerate(tokens)},
            "merges": [],
            "ignore_merges": True,
        },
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
