"""Small recipes, and ways to plan them in this process."""

import copy
from pathlib import Path

import yaml

from launcher.compiler.build import Mode
from launcher.pipeline import plan_one
from launcher.recipe import yamlfile
from launcher.recipe.cluster import Cluster, Site
from launcher.recipe.load import load_yaml

REPO = Path(__file__).parents[2]

SGLANG = {
    "schema": 2,
    "name": "test",
    "model": {"path": "/models/m", "container": "/images/sglang.sqsh", "precision": "fp8"},
    "resources": {"gpu_type": "gb200", "gpus_per_node": 4},
    "dynamo": {"install": False},
    "frontend": {"enable_multiple_frontends": False},
    "roles": {
        "prefill": {"workers": 1, "gpus": 4, "args": {"tp-size": 4}},
        "decode": {"workers": 1, "gpus": 4, "args": {"tp-size": 4}},
    },
}
MOCKER = {
    "schema": 2,
    "name": "test",
    "model": {"path": "builtin:tiny", "container": "none"},
    "engine": {"type": "mocker", "engine_type": "sglang"},
    "dynamo": {"install": False},
    "frontend": {"enable_multiple_frontends": False},
    "roles": {"prefill": {"workers": 1, "gpus": 4}, "decode": {"workers": 1, "gpus": 4}},
    "health_check": {"max_attempts": 30},
}
#: A job with no engine, which starts in a fraction of a second.
BARE = {
    "schema": 2,
    "name": "test",
    "model": {"path": "hf:example/unused", "container": "none"},
    "frontend": {"type": "none"},
    "benchmark": {"type": "custom", "command": "true"},
}
SHORT_BENCHMARK = {"type": "sa-bench", "isl": 64, "osl": 8, "concurrencies": [2], "num_prompts_mult": 3}
MASTER = {"name": "mooncake-master", "type": "mooncake-master"}
STORE = {
    "name": "store",
    "type": "mooncake-store",
    "env": {"MOONCAKE_PROTOCOL": "tcp", "MOONCAKE_GLOBAL_SEGMENT_SIZE": "64mb", "MOONCAKE_LOCAL_BUFFER_SIZE": "16mb"},
}


def changed(base, change=None, **more):
    """Return `base` with `change` laid over it: mappings merge, and None deletes."""
    result = copy.deepcopy(base)
    for key, value in {**(change or {}), **more}.items():
        if value is None:
            result.pop(key, None)
        elif isinstance(value, dict) and isinstance(result.get(key), dict):
            result[key] = changed(result[key], value)
        else:
            result[key] = copy.deepcopy(value)
    return result


def text_of(recipe):
    return recipe if isinstance(recipe, str) else yaml.safe_dump(recipe, sort_keys=False, width=10**6)


def write(path, recipe):
    path.write_text(text_of(recipe))
    return path


def site(environ=None, **cluster):
    return Site(Cluster(**cluster), None, environ or {}, "/work", "/work", "/work/outputs")


def topologies(recipe, selector=None, at=None, edits=(), **mode):
    loaded = load_yaml(yamlfile.parse(text_of(recipe), "r.yaml"), selector, edits)
    return [plan_one(entry, at or site(), Mode(**mode)) for entry in loaded]


def plan_of(recipe, **options):
    (topology,) = topologies(recipe, **options)
    assert topology.status == "ok", "\n".join(map(str, topology.diagnostics))
    return topology.plan


def said(recipe, severity="error", **options):
    return [d for topology in topologies(recipe, **options) for d in topology.diagnostics if d.severity == severity]


def process(plan, name):
    return next(p for p in plan.steps if p.name == name)


def argv(plan, name):
    return [str(word) for word in process(plan, name).argv]


def env(plan, name):
    return {key: str(value) for key, value in process(plan, name).env.items()}


def flag(plan, name, option):
    words = argv(plan, name)
    assert words.count(option) == 1, words
    return words[words.index(option) + 1]
