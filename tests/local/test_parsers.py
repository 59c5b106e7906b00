"""The commands that pdctl plans, given to the real parsers of an old and the newest release of each engine."""

import re
from functools import cache

import pytest
from msgspec import structs

from launcher.checks.flags.catalogue import release_of, shipped
from launcher.checks.flags.dynamo import shipped_worker, without_server
from launcher.compiler.build import Mode
from launcher.engines.base import find_engine
from launcher.pipeline import plan_one
from launcher.recipe import yamlfile
from launcher.recipe.load import load, load_yaml, recipe_files
from launcher.recipe.schema import DynamoSource, Identity
from launcher.values import replace
from scripts.parsers import TESTED, ask, folder_of, pins
from tests.support import sglang
from tests.support.recipes import MASTER, REPO, SGLANG, changed, site, text_of

pytestmark = pytest.mark.sglang

IMAGES = {"sglang": "lmsysorg/sglang:v{}", "vllm": "vllm/vllm-openai:v{}"}
ABOUT_FLAGS = {"unknown-flag", "removed-flag", "bad-flag-value", "unknown-choice"}
HOLES = {r"<node\d+\.ip>": "127.0.0.1", r"<node\d+\.\w+>": "node", r"<port[^>]*>": "23456"}
SITE = site({"TOTAL_CPU_DRAM_GB": "100"})
STEPS = {"start_step": 1, "stop_step": 2}


def layouts(engine, version):
    """Yield a recipe for each way in which pdctl lays out a worker, with each frontend."""
    tp, dp = "tensor-parallel-size", "data-parallel-size"
    if engine == "sglang":
        attention = {dp: 8, "enable-dp-attention": True} if version.startswith("0.") else {"attn-dp-size": 8}
        shapes = [
            (2, {tp: 2}),
            (8, {tp: 8}),
            (8, {tp: 8} | attention),
            (2, {tp: 2} | sglang.HICACHE | sglang.STORE_FLAGS),
        ]
        router = "sglang-router"
    else:
        store = {"kv-transfer-config": {"kv_connector": "MooncakeStoreConnector", "kv_role": "kv_both"}}
        shapes = [(2, {tp: 2}), (8, {tp: 8}), (8, {dp: 8}), (4, {dp: 4}), (16, {tp: 8, dp: 2}), (2, {tp: 2} | store)]
        router = "vllm-router"
    changes = [{}, {"frontend": {"type": router}}, {"frontend": {"type": engine}}, {"dynamo": {"sidecar": True}}]
    changes += [{"resources": {"shared_nodes": True}, "dynamo": {"request_plane": plane}} for plane in ("nats", "http")]
    changes += [{"engine": {"dp_launch_mode": "per_gpu", "connector": "lmcache"}}] * (engine == "vllm")
    for gpus, args in shapes:
        role = {"workers": 1, "gpus": gpus, "kv_events": True, "args": args}
        for roles in ({"agg": role}, {"prefill": role, "decode": role}):
            base = SGLANG | {"engine": {"type": engine}, "roles": roles, "services": [MASTER]}
            profiled = {"type": "torch"} | {"aggregated" if name == "agg" else name: STEPS for name in roles}
            for change in (*changes, {"profiling": profiled}):
                yield from load_yaml(yamlfile.parse(text_of(changed(base, change)), "layout.yaml"))


def planned(loaded):
    return plan_one(loaded, SITE, Mode(only_checks=True))


def engines_of(loaded):
    return (
        {(role.engine or loaded.recipe.engine).type for role in loaded.recipe.roles.values()} if loaded.recipe else {}
    )


@cache
def first_of_each(folder, engine):
    """Return the first topology of each of the engine's recipes in a folder."""
    files = (yamlfile.read(name) for name in recipe_files(str(folder)))
    texts = (file for file in files if "trtllm" not in file.text and (engine == "sglang" or engine in file.text))
    firsts = (next(iter(load(file.name))) for file in texts)
    return [loaded for loaded in firsts if engines_of(loaded) == {engine}]


def public(shared, engine, version):
    """Yield each recipe whose image is this release, and of the others one for each set of flags that pdctl adds.

    With each comes whether it was written for this release.
    """
    seen = set()
    for folder in ("public", "schema2", "current", "agentic"):
        for loaded in first_of_each(shared / "cases" / folder, engine):
            if (topology := planned(loaded)).plan:
                role = next(iter(topology.build.roles.values()))
                added = frozenset(frozenset(w for w in own_part(*one) if w[:2] == "--") for one in commands(topology))
                is_release = release_of(role, role.engine.flag_source, None).version == version.split(".post")[0]
                if is_release or added not in seen:
                    yield loaded, is_release
                seen.add(added)


def on_release(loaded, engine, version, dynamo):
    recipe = loaded.recipe
    recipe = structs.replace(
        recipe,
        model=structs.replace(recipe.model, container=IMAGES[engine].format(version)),
        roles={name: structs.replace(role, container=None) for name, role in recipe.roles.items()},
        dynamo=structs.replace(recipe.dynamo, install=True, top_of_tree=False, source=DynamoSource(pypi=dynamo)),
        identity=Identity(),
        setup_script=None,
    )
    return planned(replace(loaded, recipe=recipe))


def commands(topology):
    """Yield the role and the command of each process of each role's first worker, from its module on."""
    for role in topology.build.roles.values():
        for step in topology.plan.steps:
            words = [str(word) for word in step.argv] if step.worker == role.worker.name else []
            starts = [
                at for at, word in enumerate(words) if re.fullmatch(r"dynamo\.\w+|sglang\.launch_server|serve", word)
            ]
            # The Rust program cannot be asked.
            if starts and "vllm-rs" not in words:
                for hole, value in HOLES.items():
                    words = [re.sub(hole, value, word) for word in words]
                yield role, (*["vllm"] * (words[starts[0]] == "serve"), *words[starts[0] :])


def without(words, names):
    kept, is_kept = [], True
    for word in words:
        is_kept = word[2:] not in names if word.startswith("--") else is_kept
        kept += [word] * is_kept
    return tuple(kept)


def own_part(role, words):
    return without(words, set(map(role.long_name, role.passed)) - {"model", "model-path"})


def expectations(topology, is_whole):
    """Yield each command, or pdctl's part of it, and whether the checks foretell a refusal. Then yield it mended."""
    said = [d for d in topology.diagnostics if d.code in ABOUT_FLAGS]
    ours = {name for d in said for name in re.findall(r"give the workers --([\w-]+)", d.message)}
    for role, words in commands(topology):
        words = words if is_whole else own_part(role, words)
        blamed = {name for name, flag in role.passed.items() for d in said if f"{flag.key} in {role.name}" in d.message}
        mended = without(words, ours | {role.long_name(name) for name in blamed})
        yield words, words != mended
        yield mended, False


@pytest.mark.parametrize(("engine", "version", "dynamo"), TESTED)
def test_a_release_refuses_only_the_commands_that_the_checks_do(shared, engine, version, dynamo):
    own = [loaded for folder in ("recipes", "tests/golden/recipes") for loaded in first_of_each(REPO / folder, engine)]
    cases = {}
    for loaded, is_whole in (
        *((one, True) for one in (*layouts(engine, version), *own)),
        *public(shared, engine, version),
    ):
        topology = on_release(loaded, engine, version, dynamo)
        for words, is_refused in expectations(topology, is_whole) if topology.plan else ():
            # No parser tells one number from another.
            cases.setdefault(re.sub("[0-9]+", "1", " ".join(words)), (words, is_refused, loaded.source.file))
    modules = {words[0]: words for words, is_refused, _ in cases.values() if not is_refused}
    worker, catalogue = modules[f"dynamo.{engine}"], shipped(find_engine(engine).flag_source)
    bit = catalogue.bit_of(version.split(".post")[0])
    server_only = set(catalogue.names(bit)) - set(without_server(catalogue).names(bit))
    dynamos = shipped_worker(catalogue.source)
    server_only -= set(dynamos.names(dynamos.bit_of(dynamo)))
    # Each parser must also refuse something. vLLM has --device-ids from 0.24 on.
    wrong = "--device-ids" if version == "0.23.0" else "--no-such-flag"
    controls = [(*words, wrong, "0") for words in modules.values()]
    lacked = (*worker, *(f"--{name}" for name in sorted(server_only)))

    folders = [folder_of(sglang.RELEASES, pin) for pin in pins(engine, version, dynamo)]
    asked = [lacked, *controls, *(words for words, _, _ in cases.values())]
    of_lacked, *refusals = ask(sglang.PYTHON, folders, "refusals", engine, asked)

    misses = [
        f"{file}: {refusal or 'it parses'}: {' '.join(words)}"
        for (words, is_refused, file), refusal in zip(cases.values(), refusals[2:], strict=True)
        if refusal is None or bool(refusal) != is_refused
    ]
    assert not misses, "\n".join(misses[:10])
    assert [refusal.split()[-2:] for refusal in refusals[:2]] == [[wrong, "0"]] * len(controls)
    assert {word[2:] for word in of_lacked.split()[2:]} == server_only
    assert len(cases) > 50
