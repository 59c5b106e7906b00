"""What pdctl adds to an engine's command, by the releases of the engine and of Dynamo that will parse it."""

import json
import os
from dataclasses import replace

import pytest

from launcher.checks.flags.records import record_path
from launcher.runtime.live.changes import changes
from tests.support.recipes import SGLANG, argv, changed, env, flag, plan_of, process, site, text_of, topologies

VLLM = "vllm/vllm-openai:v{}".format
STEPS = {"start_step": 1, "stop_step": 2}


def job(image, args=None, engine="vllm", gpus=2, workers=2, **more):
    role = {"workers": workers, "gpus": gpus, "args": {"tensor-parallel-size": gpus} | (args or {})}
    base = SGLANG | {"engine": {"type": engine}, "roles": {"prefill": role, "decode": role}}
    return changed(changed(json.loads(json.dumps(base)), model={"container": image}), more)


def dynamo(version, **more):
    return {"install": True, "source": {"pypi": version}, **more}


def said(recipe, **options):
    (topology,) = topologies(recipe, **options)
    return [d for d in topology.diagnostics if d.severity != "note" and d.code != "engine-fault"]


def line_of(recipe, diagnostic):
    return text_of(recipe).splitlines()[diagnostic.line - 1].strip()


@pytest.mark.parametrize(
    ("image", "names_them"),
    [
        (VLLM("0.23.0"), False),
        (VLLM("0.23.1"), False),
        (VLLM("0.24.0"), True),
        (VLLM("0.25.1"), True),
        ("/images/vllm.sqsh", False),
    ],
)
def test_vllm_gets_a_mask_unless_its_release_is_known_to_have_device_ids(image, names_them):
    plan = plan_of(job(image))
    assert ("--device-ids" in argv(plan, "prefill-1")) == names_them
    assert env(plan, "prefill-1").get("CUDA_VISIBLE_DEVICES") == (None if names_them else "2,3")


def test_a_recipes_own_device_ids_are_not_made_places_in_a_mask():
    plan = plan_of(job("/images/vllm.sqsh", {"device-ids": "2,3"}, workers=1))
    assert (flag(plan, "prefill-0", "--device-ids"), env(plan, "prefill-0").get("CUDA_VISIBLE_DEVICES")) == (
        "2,3",
        None,
    )


def test_a_record_that_lacks_what_the_tag_promises_is_believed(tmp_path):
    at, recipe = replace(site(), root=str(tmp_path)), job(VLLM("0.27.1"))
    words = {word[2:] for name in ("prefill-0", "decode-0") for word in argv(plan_of(recipe), name) if word[:2] == "--"}
    flags = [{"names": [name], "values": "*"} for name in words - {"device-ids"}]
    path = record_path(at, "vllm", VLLM("0.27.1"))
    os.makedirs(os.path.dirname(path))
    with open(path, "w") as file:
        json.dump({"releases": ["0.23.0"], "flags": flags}, file)

    (error,) = said(recipe, at=at)
    assert (error.severity, "--device-ids" in error.message) == ("error", True)
    assert error.fix.startswith("set engine.set_visible_devices: true")
    assert said(changed(recipe, engine={"set_visible_devices": True}), at=at) == []


@pytest.mark.parametrize(
    ("recipe", "severity", "words", "line"),
    [
        (
            job("lmsysorg/sglang:v0.5.12", engine="sglang", dynamo={"sidecar": True}),
            "error",
            "--grpc-port",
            "container",
        ),
        (job("me/sglang:v0.5.12", engine="sglang", dynamo={"sidecar": True}), "warning", "--grpc-port", "container"),
        (job("/i.sqsh", engine="sglang", dynamo=dynamo("0.7.1")), "error", "--request-plane", "pypi"),
        (job("/i.sqsh", gpus=8, dynamo=dynamo("0.9.1")), "error", "--headless", "pypi"),
        (job("nvcr.io/nvidia/ai-dynamo/vllm-runtime:0.9.1", gpus=8), "warning", "--headless", "container"),
        (job("/i.sqsh", dynamo=dynamo("1.4.2", request_plane="http")), "error", "http", "request_plane"),
    ],
)
def test_a_flag_that_pdctl_cannot_do_without_is_reported_at_the_release_that_lacks_it(recipe, severity, words, line):
    (found,) = said(recipe)
    assert (found.severity, words in found.message, line_of(recipe, found).split(":")[0]) == (severity, True, line)


def test_dynamo_before_1_0_gets_its_own_words_for_a_role_and_a_connector():
    recipe = job(VLLM("0.12.0"), dynamo=dynamo("0.8.0"))
    assert said(recipe) == []
    words = set(argv(plan_of(recipe), "prefill-0"))
    assert words & {"--is-prefill-worker", "--disaggregation-mode", "--kv-transfer-config"} == {"--is-prefill-worker"}
    other = plan_of(changed(recipe, engine={"connector": "lmcache"}))
    assert flag(other, "decode-0", "--connector") == "none"
    assert "LMCache" in flag(other, "decode-0", "--kv-transfer-config")


def test_the_default_dynamo_is_refused_for_vllm_by_check_or_else_by_the_installer():
    recipe = job(VLLM("0.12.0"), dynamo={"install": True})
    (error,) = said(recipe)
    assert (error.severity, error.code, "dynamo.source.pypi" in error.fix) == ("error", "old-dynamo", True)

    def stops(recipe):
        return any("--no-default" in str(shell.text) for shell in process(plan_of(recipe), "frontend-0").shell)

    # These may have a Dynamo of their own.
    assert stops(changed(recipe, model={"container": "/images/vllm.sqsh"}))
    assert stops(changed(recipe, setup_script="install.sh"))
    assert not stops(job("lmsysorg/sglang:v0.5.6", engine="sglang", dynamo={"install": True}))
    alone = {"prefill": None, "decode": None, "agg": {"workers": 1, "gpus": 1}}
    assert not stops(changed(recipe, roles=alone, engine={"connector": "none"}))


@pytest.mark.parametrize("image", [VLLM("0.23.0"), "/images/vllm.sqsh"])
@pytest.mark.parametrize(
    ("args", "fix"),
    [
        ({"tool-call-parser": "hermes"}, "use dyn-tool-call-parser"),
        ({"tool_call_pars": "hermes"}, "use dyn-tool-call-parser"),
        ({"api-server-count": 2}, "remove api-server-count"),
        ({"default-chat-template-kwargs.thinking": "true"}, "remove default-chat-template-kwargs.thinking"),
        # Dynamo has the first too. The second is ambiguous only beside the server's flags.
        ({"exclude-tools-when-tool-choice-none": True}, None),
        ({"enable-prompt": True}, None),
        ({"reasoning-parser": "qwen3"}, None),
        ({"config": "/configs/engine.yaml"}, None),
    ],
)
def test_flags_that_only_vllm_serve_has_are_refused_under_dynamo(image, args, fix):
    found = said(job(image, args))
    assert [(d.severity, d.fix.split(",")[0]) for d in found] == [("error", fix)] * (2 if fix else 0)
    if fix:
        assert said(job(image, args, frontend={"type": "vllm-router"}, engine="vllm")) == []
        assert said(job(image, args, dynamo={"sidecar": True})) == []


def test_a_flag_of_dynamos_worker_is_held_to_dynamos_release():
    def severities(version):
        return {d.severity for d in said(job("/i.sqsh", {"router-mode": "kv"}, "sglang", dynamo=dynamo(version)))}

    assert [severities(v) for v in ("1.2.1", "1.2.0.dev20260426", "1.6.1", "9.0.0")] == [
        {"error"},
        {"warning"},
        set(),
        set(),
    ]


def mooncake(prefill=None, **more):
    config = {"kv_connector": "MooncakeConnector"}
    roles = {
        "prefill": {"args": {"kv-transfer-config": config | {"kv_role": "kv_producer"} | (prefill or {})}},
        "decode": {"args": {"kv-transfer-config": config | {"kv_role": "kv_consumer"}}},
    }
    return changed(job(VLLM("0.27.1"), **more), roles=roles)


def bootstrap_ports(plan):
    return [(step.node, step.env.get("VLLM_MOONCAKE_BOOTSTRAP_PORT")) for step in plan.steps if step.role == "prefill"]


def test_each_mooncake_prefill_has_a_bootstrap_port_and_the_router_is_told():
    plan = plan_of(mooncake(frontend={"type": "vllm-router"}))
    assert bootstrap_ports(plan) == [(0, "8998"), (0, "8999")]
    words = argv(plan, "router-0")
    assert [words[at + 2] for at, word in enumerate(words) if word == "--prefill"] == ["8998", "8999"]
    assert "VLLM_MOONCAKE_BOOTSTRAP_PORT" not in env(plan, "decode-0")
    assert "--kv-connector mooncake" in " ".join(map(str, next(s for s in plan.steps if s.name == "router-0").argv))


def test_a_headless_node_has_its_leaders_bootstrap_port_and_a_replica_its_own():
    spanning = plan_of(mooncake(gpus=8, workers=1, resources={"shared_nodes": True}))
    assert len({port for _, port in bootstrap_ports(spanning)} - {None}) == 1
    replicas = mooncake(args={"tensor-parallel-size": 1, "data-parallel-size": 2})
    plan = plan_of(changed(replicas, engine={"dp_launch_mode": "per_gpu"}))
    assert bootstrap_ports(plan) == [(0, str(port)) for port in range(8998, 9002)]


def test_a_recipes_own_bootstrap_port_stays_and_may_clash():
    own = {"prefill": {"env": {"VLLM_MOONCAKE_BOOTSTRAP_PORT": "9100"}}}
    assert bootstrap_ports(plan_of(changed(mooncake(workers=1), roles=own))) == [(0, "9100")]
    assert [d.code for d in said(changed(mooncake(), roles=own))] == ["port-clash"]


@pytest.mark.parametrize(("config", "restarted"), [({}, []), ({"engine_id": "p"}, ["decode-0"])])
def test_decode_restarts_with_a_prefill_whose_engine_id_is_fixed(config, restarted):
    recipe = mooncake(config, workers=1)
    before, after = plan_of(recipe), plan_of(changed(recipe, roles={"prefill": {"args": {"max-num-seqs": 8}}}))
    stopped = changes(before, {step.name for step in before.steps}, after).stop
    assert sorted(name for name in stopped if process(before, name).worker) == [*restarted, "prefill-0"]


@pytest.mark.parametrize(
    ("release", "keys", "is_refused"),
    [
        ("0.5.23", {}, False),
        ("0.5.23", {"admin-api-key": "a"}, True),
        ("1.0.1", {}, True),
        ("1.0.1", {"admin-api-key": "a", "api-key": "b"}, True),
        ("1.0.1", {"admin-api-key": "a", "api-key": "a"}, False),
    ],
)
def test_sglangs_own_server_may_want_its_administrators_key_for_the_profiler(release, keys, is_refused):
    profiling = {"type": "torch", "prefill": STEPS, "decode": STEPS}
    recipe = job(f"lmsysorg/sglang:v{release}", keys, "sglang", profiling=profiling, frontend={"type": "sglang-router"})
    assert [d.code for d in said(recipe) if d.severity == "error"] == ["api-key"] * is_refused
