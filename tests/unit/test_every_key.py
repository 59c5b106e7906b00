"""Every key of a recipe or cluster file changes the Plan, or a diagnostic names it."""

import copy
import re
from dataclasses import replace

import pytest
from msgspec import inspect

from launcher.plugins import WORKLOADS
from launcher.recipe.cluster import Cluster, load_cluster
from launcher.recipe.schema import BenchmarkBlock, Recipe
from tests.support.recipes import MASTER, SGLANG, argv, changed, flag, plan_of, said, site, topologies, write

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
    **dict.fromkeys(
        ("identity.model.repo", "identity.model.revision", "identity.container.image", "identity.frameworks"),
        "held against the job's provenance",
    ),
    "cluster": "a label in the job's metadata",
    "srtctl_root": "the site's folders",
    "output_dir": "the site's folders",
    "cache_dir": "the site's folders",
    "preflight": "launch",
    "node_local_paths": "preflight",
}
#: `benchmark` is walked below, once for each type. The others have tests beside the features that they set.
BLOCKS = (
    "benchmark",
    "tune",
    "post_eval",
    "health_check",
    "roles.decode.restart",
    "roles.decode.engine",
    "fabric",
    "default_h",
)
VALUES = {
    "max_failure_rate": 0.5,
    "min_score": 0.5,
    "survey_tolerates": ["gpu_busy"],
    "default_gpu_type": "gb300",
    "nginx_keepalive_timeout": "7s",
    "gpu_indices": [3, 2, 1, 0],
    "host_memory": "500GiB",
    "extra_mount": ["/a:/b"],
    "gpu_type": "gb300",
    "concurrencies": [3],
    "ttft": "2s",
    "tpot": "20ms",
    "duration": "17m",
    "think": "3s",
    "screen": "2m",
    "prefix_ratios": [0.25],
    "random_range_ratio": 0.5,
}
LENGTHS = {"isl": 100, "osl": 10, "concurrencies": [4]}
#: Each type of benchmark, in each of the ways in which it can run.
BENCHMARKS = {
    **{kind: {"type": kind} for kind in WORKLOADS.built_in},
    "sa-bench": {"type": "sa-bench", **LENGTHS},
    "sessions that searches": {"type": "sessions", "concurrencies": "auto"},
    "sa-bench that searches": {"type": "sa-bench", **LENGTHS, "concurrencies": "auto", "limits": {"ttft": "1s"}},
    "sa-bench on a data set": {
        "type": "sa-bench",
        "concurrencies": [4],
        "dataset_name": "custom",
        "dataset_path": "/d",
    },
    "sglang-bench": {"type": "sglang-bench", **LENGTHS},
    "custom": {"type": "custom", "command": "true"},
    "sessions": {"type": "sessions", "concurrencies": [4]},
    "sessions of a trace": {"type": "sessions", "concurrencies": [4], "trace_file": "/t"},
    "agentx": {"type": "agentx", "concurrencies": [4], "corpus": "062126", "duration": "15m"},
    "replay": {"type": "replay", "dump": "/d.pt"},
    "router at one concurrency": {"type": "router", "concurrency": 4},
    "router with aiperf's own flags": {"type": "router", "aiperf_args": {"request-count": 5, "output-tokens-mean": 5}},
    "mooncake-router on a file": {"type": "mooncake-router", "trace_file": "/t"},
    "trace-replay": {"type": "trace-replay", "trace_file": "/t", "concurrencies": [4]},
    "agentperf": {"type": "agentperf", "trace_file": "/t", "concurrencies": [4]},
    "agentperf on a data set": {"type": "agentperf", "aiperf_args": {"public-dataset": "d"}, "concurrency": 4},
    "agentperf by its own client": {
        "type": "agentperf",
        "concurrencies": [4],
        "agentperf_client_dir": "/c",
        "agentperf_config": "/c.yaml",
    },
}
#: `pdctl export` and harnesses read these from the recipe of a custom benchmark.
READ_BY_HARNESSES = ["concurrencies", "concurrency"]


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


def silent_benchmark_keys(recipe, **options):
    """Return the keys of `benchmark` that can be set to something new with no change of plan and no diagnostic."""
    # Where the client runs matters only if it and the frontend both ask for a node of their own.
    apart = {"placement": {"node": "dedicated"}}
    spread = changed(recipe, frontend=apart, benchmark=apart)
    silent = []
    for path, values in keys(inspect.type_info(BenchmarkBlock), ("benchmark",)):
        base = spread if path[1] == "colocate_with_frontend" else recipe
        plan, messages = outcome(base, **options)
        assert plan
        for value in values:
            after = outcome(with_key(base, path, value), **options)
            if after and (after[0] != plan or re.search(rf"\b{path[1]}\b", " ".join(after[1] - messages))):
                break
        else:
            silent.append(path[1])
    return [key for key in silent if key != "type"]


@pytest.mark.parametrize("name", BENCHMARKS)
def test_no_benchmark_key_is_ignored_in_silence(name):
    silent = silent_benchmark_keys(changed(SGLANG, benchmark=BENCHMARKS[name]))
    assert silent == (READ_BY_HARNESSES if name == "custom" else [])


def test_no_benchmark_key_is_ignored_in_silence_when_the_evaluation_is_the_users_own():
    recipe = changed(SGLANG, benchmark={"type": "lm-eval"}, post_eval={"command": ["true"]})
    assert silent_benchmark_keys(recipe) == []


def test_inferencexs_evaluation_does_not_take_the_recipes_settings():
    recipe = changed(SGLANG, benchmark={"type": "lm-eval", "num_shots": 3})
    assert said(recipe, "warning") == []
    assert [d.code for d in said(recipe, "warning", at=site({"INFMAX_WORKSPACE": "/ix"}))] == ["no-effect"]


def test_agentperf_gives_aiperf_its_rate_and_count_and_names_the_lengths():
    recipe = changed(SGLANG, benchmark=BENCHMARKS["agentperf"] | {"req_rate": 2.5, "num_requests": 70, "isl": 9})
    plan = plan_of(recipe)
    assert [flag(plan, "benchmark", name) for name in ("--request-rate", "--request-count")] == ["2.5", "70"]
    assert [(d.code, d.excerpt.strip()) for d in said(recipe, "warning")] == [("no-effect", "isl: 9")]


@pytest.mark.parametrize(
    ("name", "value", "turned_off", "severities"),
    [
        ("router", None, False, []),
        ("router", False, True, []),
        ("router", True, False, ["note"]),
        ("custom", True, False, ["note"]),
        ("custom", False, False, ["warning"]),
    ],
)
def test_aiperf_reads_the_workers_metrics_unless_told_not_to(name, value, turned_off, severities):
    (topology,) = topologies(changed(SGLANG, benchmark=changed(BENCHMARKS[name], aiperf_server_metrics=value)))
    assert ("--no-server-metrics" in argv(topology.plan, "benchmark")) == turned_off
    assert [d.severity for d in topology.diagnostics if d.code == "no-effect"] == severities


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


def test_required_telemetry_of_cpus_stops_a_launch_and_nothing_else(pdctl):
    telemetry = {"cpu_power": {"enabled": True, "required": "true"}}
    file = pdctl.write("r.yaml", changed(SGLANG, telemetry={"enabled": True, **telemetry}))
    assert [d["severity"] for d in pdctl("check", file, "--json").objects if "telemetry" in d["message"]] == ["warning"]
    assert pdctl("dry-run", "-f", file, "--json").objects[0]["status"] == "ok"
    assert "telemetry.cpu_power is marked required" in pdctl("launch", "-f", file, "--no-preflight", status=1).err
    assert not (pdctl.cwd / "outputs").exists()
    assert said(changed(SGLANG, telemetry={"enabled": False, **telemetry}), "warning") == []
