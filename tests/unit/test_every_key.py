"""Every key of a recipe or cluster file changes the Plan, or a diagnostic names it."""

import copy
from dataclasses import replace

import pytest
from msgspec import inspect

from launcher.recipe.cluster import Cluster, load_cluster
from launcher.recipe.schema import Recipe
from tests.support.recipes import MASTER, SGLANG, changed, said, site, topologies, write

VLLM = {"workers": 1, "gpus": 2, "args": {"data-parallel-size": 2}}
STEPS = {"start_step": 2, "stop_step": 90}
SERVICE = {"name": "side", "command": ["serve"], "placement": {"node": "workers"}}
PROBES = {"tcp": {"port": 9}, "http": {"port": 9}, "log": {"pattern": "up"}, "file": {"path": "up"}}
PROFILED = {
    "type": "nsys",
    "prefill": STEPS | {"capture_scope": "selected"},
    "decode": STEPS | {"capture_scope": "selected"},
}
#: Recipes among which each key finds one that it applies to.
SETTINGS = [
    changed(SGLANG, dynamo={"install": True}, services=[SERVICE], benchmark={"type": "custom", "command": "true"}),
    changed(SGLANG, frontend={"enable_multiple_frontends": True, "nginx_session_affinity": True}),
    changed(SGLANG, frontend={"enable_multiple_frontends": True}, roles={"decode": {"workers": 3}}),
    changed(SGLANG, host_setup={"commands": ["true"]}, frontend={"placement": {"node": "dedicated"}}),
    changed(SGLANG, profiling=PROFILED, resources={"gpus_per_node": 8}),
    changed(SGLANG, profiling={"type": "nsys-time", "delay_secs": 1, "duration_secs": 1}),
    changed(SGLANG, resources={"gpu_type": None, "gpus_per_node": None}, model={"path": "x", "container": "x"}),
    changed(SGLANG, engine="vllm", roles={"prefill": VLLM, "decode": VLLM | {"workers": 2}}, services=[MASTER]),
    changed(
        SGLANG,
        roles={"prefill": None, "decode": None, "agg": {"workers": 1}},
        profiling={"type": "torch", "aggregated": STEPS | {"capture_scope": "selected"}},
    ),
    changed(SGLANG, services=[SERVICE | {"source": {"git": "/r", "rev": "v1"}}]),
    *(changed(SGLANG, services=[SERVICE | {"readiness": {kind: probe}}]) for kind, probe in PROBES.items()),
]
#: Keys that act elsewhere than on the Plan, each with tests of its own.
ELSEWHERE = {
    "schema": "chooses the loader",
    "model.precision": "a label in the job's metadata",
    "cluster": "a label in the job's metadata",
    "srtctl_root": "the site's folders",
    "output_dir": "the site's folders",
    "cache_dir": "the site's folders",
    "preflight": "launch",
    "node_local_paths": "preflight",
}
#: These have tests beside the workloads and the supervisor's features, or are a block that is walked elsewhere.
BLOCKS = (
    "benchmark",
    "post_eval",
    "health_check",
    "roles.decode.restart",
    "roles.decode.engine",
    "fabric",
    "default_h",
)
VALUES = {
    "survey_tolerates": ["gpu_busy"],
    "default_gpu_type": "gb300",
    "nginx_keepalive_timeout": "7s",
    "gpu_indices": [3, 2, 1, 0],
    "host_memory": "500GiB",
    "extra_mount": ["/a:/b"],
    "gpu_type": "gb300",
}


def keys(kind, path=()):
    """Yield each key's path, and values to try."""
    kinds = getattr(kind, "types", [kind])
    kinds = [getattr(one, "type", one) for one in kinds]
    first = kinds[0]
    inner = getattr(first, "value_type", None) or getattr(first, "item_type", None)
    if isinstance(first, inspect.StructType):
        for field in first.fields:
            yield from keys(field.type, (*path, field.name))
    elif isinstance(inner, inspect.StructType):
        yield from keys(inner, (*path, "decode" if path == ("roles",) else 0))
    elif path[-1] in VALUES:
        yield path, [VALUES[path[-1]]]
    else:
        samples = {
            inspect.BoolType: [True, False],
            inspect.IntType: [2, 1, 8, 204],
            inspect.FloatType: [7],
            inspect.ListType: [["x"]],
            inspect.DictType: [{"x": "/y"}],
            inspect.AnyType: [{"x": 1}],
        }
        yield path, list(getattr(first, "values", ())) or samples.get(type(first), ["x"])


def with_key(recipe, path, value):
    recipe = block = copy.deepcopy(recipe)
    for step in path[:-1]:
        if step == "engine" and isinstance(block.get(step), str):
            block[step] = {"type": block[step]}
        block = (
            block[step]
            if isinstance(step, int)
            else block.setdefault(step, [dict(SERVICE)] if step == "services" else {})
        )
    block[path[-1]] = value
    return recipe


def outcome(recipe, **options):
    (topology,) = topologies(recipe, **options)
    # A value that does not load proves nothing.
    return topology.loaded.recipe and (topology.plan, {d.message for d in topology.diagnostics})


def is_noticed(path, before, after):
    names = [step for step in path if isinstance(step, str)]
    return after and (after[0] != before[0] or any(name in text for text in after[1] - before[1] for name in names))


def wanted(kind):
    found = [(".".join(map(str, path)), path, values) for path, values in keys(inspect.type_info(kind))]
    return [entry for entry in found if entry[0] not in ELSEWHERE and not entry[0].startswith(BLOCKS)]


def test_no_recipe_key_is_ignored_in_silence():
    settings = [(recipe, outcome(recipe)) for recipe in SETTINGS]
    assert all(before[0] for _, before in settings)
    silent = [
        name
        for name, path, values in wanted(Recipe)
        if not any(
            is_noticed(path, before, outcome(with_key(recipe, path, value)))
            for recipe, before in settings
            for value in values
        )
    ]
    assert silent == []


def test_no_cluster_key_is_ignored_in_silence(tmp_path):
    def at(cluster):
        cluster, source = load_cluster(str(write(tmp_path / "srtslurm.yaml", cluster)))
        return replace(site(), cluster=cluster, source=source)

    settings = [(recipe, outcome(recipe)) for recipe in SETTINGS]
    blocks = [("default_host_setup", {"commands": ["true"]}), ("default_health_check", {"max_attempts": 3})]
    silent = [
        name
        for name, path, values in [*wanted(Cluster), *((key, (key,), [value]) for key, value in blocks)]
        if not any(
            is_noticed(path, before, outcome(recipe, at=at({name: value})))
            for value in values
            for recipe, before in settings
        )
    ]
    assert silent == []


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"engine": {"type": "sglang", "connector": "kvbm"}}, "engine.connector has no effect: the engine is sglang"),
        ({"frontend": {"ctx_router": {"type": "kv"}}}, "frontend.ctx_router has no effect"),
        ({"roles": {"decode": {"extra_args": ["--x"]}}}, "roles.decode.extra_args has no effect"),
        ({"reporting": {"s3": {"bucket": "b"}}}, "does not implement reporting.s3"),
        ({"observability": {"tachometer": {"enabled": True}}}, "does not implement observability.tachometer"),
        ({"services": [{"name": "gpu", "type": "dcgm-exporter"}]}, "no image for the dcgm-exporter service"),
    ],
)
def test_one_warning_names_the_key(change, words):
    (warning,) = said(changed(SGLANG, change), "warning")
    assert words in warning.message
    assert not warning.stops_launch


@pytest.mark.parametrize("telemetry", [{"required": True}, {"cpu_power": {"enabled": True, "required": "true"}}])
def test_required_telemetry_stops_a_launch_and_nothing_else(pdctl, telemetry):
    file = pdctl.write("r.yaml", changed(SGLANG, telemetry={"enabled": True, **telemetry}))
    assert [d["severity"] for d in pdctl("check", file, "--json").objects if "telemetry" in d["message"]] == ["warning"]
    assert pdctl("dry-run", "-f", file, "--json").objects[0]["status"] == "ok"
    assert "telemetry is marked required" in pdctl("launch", "-f", file, "--no-preflight", status=1).err
    assert not (pdctl.cwd / "outputs").exists()
    assert said(changed(SGLANG, telemetry={"enabled": False, **telemetry}), "warning") == []
