"""Each rule on a mistake and on its look-alike, in both schemas. The cases are model-labelled."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from launcher.checks.flags.catalogue import shipped
from launcher.checks.slurm import slurm_seconds
from launcher.engines.base import built_in_engines
from launcher.recipe.edits import parse_edits
from tests.support.recipes import MASTER, SGLANG, changed, plan_of, said, site, text_of, topologies, write

LOAD = {"type": "sa-bench", "isl": 8192, "osl": 1024, "concurrencies": [4]}
HICACHE = {"enable-hierarchical-cache": True}
STORED = HICACHE | {"hicache-storage-backend": "mooncake"}
DPA = {"dp-size": 4, "enable-dp-attention": True}
SEGMENT = "MOONCAKE_GLOBAL_SEGMENT_SIZE"
NVLINK = {"MC_FORCE_MNNVL": "1", "SGLANG_MOONCAKE_CUSTOM_MEM_POOL": "True"}
TP_KEYS = {"sglang": "tp-size", "vllm": "tensor-parallel-size", "trtllm": "tensor_parallel_size"}
TRANSCEIVER = {"cache_transceiver_config": {"backend": "DEFAULT"}}


def job(p=None, d=None, engine="sglang", env=None, prefill=None, decode=None, image=None, **more):
    """Return a recipe whose prefill and decode have the flags `p` and `d`, and whose prefill has `env`."""
    needed = TRANSCEIVER if engine == "trtllm" else {}
    roles = {
        name: {"nodes": 1, "workers": 1, "args": changed({TP_KEYS[engine]: 4} | needed, args)} | (own or {})
        for name, args, own in (("prefill", p, prefill), ("decode", d, decode))
    }
    roles["prefill"] |= {"env": env} if env else {}
    recipe = changed(changed(SGLANG, roles=None), roles=roles, engine=engine, benchmark=LOAD)
    return changed(recipe, {"model": {"container": image}} if image else {}, **more)


def in_schema_1(recipe):
    old = changed(recipe, schema=None, roles=None, engine=None, services=None)
    backend = old["backend"] = {"type": recipe["engine"], f"{recipe['engine']}_config": {}}
    for name, role in recipe["roles"].items():
        old["resources"] |= {f"{name}_{key}": role[key] for key in ("nodes", "workers")}
        old["resources"] |= {f"gpus_per_{name}": role["gpus"]} if "gpus" in role else {}
        backend[f"{recipe['engine']}_config"][name] = role["args"]
        backend |= {f"{name}_environment": role["env"]} if "env" in role else {}
    backend |= {"mooncake_kv_store": {}} if recipe.get("services") else {}
    return old


def findings(recipe, **options):
    return [d for t in topologies(recipe, **options) for d in t.diagnostics if d.severity != "note"]


def transfer(connector="NixlConnector", role="kv_both"):
    return {"kv-transfer-config": json.dumps({"kv_connector": connector, "kv_role": role})}


V8, V21 = "lmsysorg/sglang:v0.5.8-cu130", "lmsysorg/sglang:v0.5.21"
PAIR = {"workers": 2}
#: The diagnostic, the key on its line, and the recipe.
MISTAKES = [
    ("error ranks-exceed-gpus", "tensor_parallel", job(d={"tp-size": None, "tensor_parallel": 8})),
    ("error ranks-exceed-gpus", "dp", job(d={"dp": 4})),
    ("error ranks-exceed-gpus", "tensor-parallel-size", job(d={"data-parallel-size": 2}, engine="vllm")),
    ("error ranks-exceed-gpus", "tensor_parallel_size", job({"pipeline_parallel_size": 2}, engine="trtllm")),
    ("error ranks-exceed-gpus", "CUDA_VISIBLE_DEVICES", job(env={"CUDA_VISIBLE_DEVICES": "0,1"})),
    ("warning idle-gpus", "tp-size", job({"tp-size": 2})),
    ("error parallelism", "dp-size", job(d=DPA | {"dp-size": 3})),
    ("error parallelism", "dp-size", job(d={"dp-size": 2}, decode={"nodes": 2})),
    ("error parallelism", "ep-size", job(d={"ep-size": 8})),
    ("error parallelism", "moe_expert_parallel_size", job({"moe_expert_parallel_size": 3}, engine="trtllm")),
    ("warning idle-nodes", "nodes", job({"tp-size": 2}, prefill={"nodes": 2, "workers": 2, "gpus": 2})),
    ("error gpu-overlap", "base-gpu-id", job({"base-gpu-id": 2})),
    ("error launcher-flag", "nnodes", job({"nnodes": 2})),
    ("error port-clash", "DYN_SYSTEM_PORT", job({"tp-size": 2}, env={"DYN_SYSTEM_PORT": "9090"}, prefill=PAIR)),
    ("error segment", "segment", job(sbatch_directives={"segment": "3"})),
    ("error nvlink-domain", "MNNVL", job(environment=NVLINK, prefill={"nodes": 18, "workers": 18})),
    ("error host-memory", "hicache-size", job(HICACHE | {"hicache-size": 230})),
    ("error host-memory", SEGMENT, job(STORED | DPA, env={SEGMENT: "300gb"}, services=[MASTER])),
    ("error host-memory", "cpu-offload-gb", job({"cpu-offload-gb": 300}, engine="vllm")),
    ("error host-memory", "host_cache_size", job({"kv_cache_config": {"host_cache_size": 10**12}}, engine="trtllm")),
    ("error prefill-decode-mismatch", "page_size", job({"page-size": 64}, {"page_size": 32})),
    ("error prefill-decode-mismatch", "backend", job({"disaggregation-transfer-backend": "nixl"})),
    ("error prefill-decode-mismatch", "block-size", job({"block-size": 64}, {"block-size": 32}, "vllm")),
    ("error prefill-decode-mismatch", "kv-transfer", job(None, transfer("MooncakeConnector"), "vllm")),
    ("warning prefill-decode-mismatch", "kv-cache-dtype", job({"kv-cache-dtype": "fp8_e4m3"})),
    ("warning prefill-decode-mismatch", "served", job({"served-model-name": "a"}, {"served-model-name": "b"})),
    ("error wrong-role-flag", "disaggregation-mode", job({"disaggregation-mode": "decode"})),
    ("error wrong-role-flag", "kv-transfer-config", job(transfer(role="kv_consumer"), engine="vllm")),
    ("error cache-tier-off", "disable-radix-cache", job(HICACHE | {"disable-radix-cache": True})),
    ("error cache-tier-off", "enable-hierarchical-cache", job(d=HICACHE)),
    ("warning cache-tier-off", "hicache-size", job({"hicache-size": 100})),
    ("warning store-unused", "mooncake", job(services=[MASTER])),
    ("error store-without-master", "hicache-storage-backend", job(STORED)),
    ("error bad-size", SEGMENT, job(STORED, env={SEGMENT: "512mb"}, services=[MASTER])),
    ("error bad-device-list", "ib-device", job({"disaggregation-ib-device": "mlx5_0:1,mlx5_1:1"})),
    ("error bad-device-list", "ib-device", job({"disaggregation-ib-device": '{"0": "mlx5_0"}'})),
    ("warning switch-is-on", "MC_FORCE_TCP", job(environment={"MC_FORCE_TCP": "0"})),
    ("warning bad-variable", "MC_MAX_MR_SIZE", job(env={"MC_MAX_MR_SIZE": "4GB"})),
    ("warning unknown-variable", "NCCL_MNVL_ENABLE", job(env={"NCCL_MNVL_ENABLE": "1"})),
    ("warning no-effect", "NCCL_DEBUG: INFO", job(env={"NCCL_DEBUG": "INFO"}, environment={"NCCL_DEBUG": "WARN"})),
    ("error removed-flag", "cuda-graph-max-bs", job(d={"cuda-graph-max-bs": 8}, image=V21)),
    ("error removed-flag", "enable-dp-attention", job(d=DPA, identity={"frameworks": {"sglang": "1.0.1"}})),
    ("warning unknown-flag", "max-model-len", job({"max-model-len": 16384})),
    ("warning unknown-flag", "max-num-seq-s", job({"max-num-seq-s": 8}, engine="vllm")),
    ("warning unknown-flag", "max_bach_size", job({"max_bach_size": 8}, engine="trtllm")),
    ("warning unknown-flag", "router-mdoe", job(frontend={"args": {"router-mdoe": "kv"}})),
    ("error unknown-key", "slurm", job({"slurm": {"time_limit": "01:00:00"}})),
    ("warning unknown-choice", "rl-on-policy-target", job({"rl-on-policy-target": "xorl"})),
    ("error bad-flag-value", "attention-backend", job({"attention-backend": "flashinfr"}, image=V8)),
    ("error bad-flag-value", "enforce-eager", job({"enforce-eager": "false"}, engine="vllm")),
    ("error bad-flag-value", "cuda-graph-bs", job(d={"cuda-graph-bs": "1,2,4"}, image=V8)),
    ("error bad-flag-value", "speculative-config", job({"speculative-config": "{'method': 'mtp'}"}, engine="vllm")),
    ("error bad-flag-value", "mem-fraction-static", job({"mem-fraction-static": 85})),
    ("error bad-flag-value", "tp-size", job({"tp-size": "{tp}"})),
    ("warning duplicate-flag", "tensor-parallel-size", job({"tensor-parallel-size": 2})),
    ("error context-too-short", "max-model-len", job(d={"max-model-len": "8k"}, engine="vllm")),
    ("error context-too-short", "max_seq_len", job({"max_seq_len": 4096}, engine="trtllm")),
    ("warning no-effect", "num_shots", job(benchmark={"num_shots": 5})),
    ("warning time-limit", "time_limit", job(slurm={"time_limit": "4"})),
    ("error time-limit", "time_limit", job(slurm={"time_limit": "4h"})),
    ("warning stale-label", "name", job(name="kimi-3p1d")),
    ("warning stale-label", "name", job(name="kimi-1k1k")),
]
LOOK_ALIKES = [
    job(DPA, DPA | {"ep-size": 8, "moe-a2a-backend": "deepep"}),
    job({"page-size": 64, "context-length": 9216}, {"speculative-algo": "EAGLE", "context-length": 16384}),
    job({"max_seq_len": 8192}, {"max_seq_len": 9216, "enable_attention_dp": True}, "trtllm"),
    job({"kv-cache-dtype": "fp8"}, {"kv-cache-dtype": "fp8_e4m3"} | transfer(role="kv_consumer"), "vllm"),
    job(STORED | {"hicache-size": 20}, env={SEGMENT: "700gb", "OMPI_MCA_btl": "self"}, services=[MASTER]),
    job(d={"cuda-graph-max-bs": 8, "tp-size": "8"}, decode={"nodes": 2}, image=V8, name="a-1p2d-8k1k"),
    job({"router-mode": "kv"}, frontend={"args": {"router-mode": "kv"}}, slurm={"time_limit": "90"}),
    job(frontend={"args": {"active-decode-blocks-threshold": "None"}}),
]


@pytest.mark.parametrize("schema", [1, 2])
@pytest.mark.parametrize(("wanted", "key", "recipe"), MISTAKES, ids=[f"{m[0]} {m[1]}" for m in MISTAKES])
def test_a_mistake_is_reported_at_its_line(wanted, key, recipe, schema):
    found = findings(in_schema_1(recipe) if schema == 1 else recipe)
    assert {f"{d.severity} {d.code}" for d in found} == {wanted}, found
    assert key in found[0].excerpt
    assert found[0].fix


@pytest.mark.parametrize("recipe", LOOK_ALIKES)
def test_what_only_looks_wrong_passes(recipe):
    assert findings(recipe) == findings(in_schema_1(recipe)) == []


def test_host_memory_adds_up_and_the_advice_fits():
    plan = plan_of(job(HICACHE | {"hicache-size": 180}))
    assert [(pin.node, pin.bytes) for pin in plan.host_memory] == [(0, 720 * 10**9)]
    (error,) = said(job(HICACHE | {"hicache-size": 400}))
    assert findings(job(HICACHE | {"hicache-size": int(re.search(r"\d+", error.fix)[0])})) == []
    assert said(job(HICACHE | {"hicache-size": 400}), at=site(host_memory="2tb")) == []


def test_a_removed_flag_names_its_replacement():
    assert said(job(d={"cuda-graph-max-bs": 8}, image=V21))[0].fix == "use cuda-graph-max-bs-decode"


def test_a_refused_job_still_has_its_flags_checked():
    recipe = job({"mem-fraction-static": 85}, prefill={"workers": 3, "gpus": 4})
    assert {d.code for d in said(recipe)} == {"workers-do-not-fit", "bad-flag-value"}


def test_a_value_from_set_is_checked():
    assert [d.code for d in said(job(), edits=parse_edits(["roles.decode.args.tp-size=8"], []))] == [
        "ranks-exceed-gpus"
    ]


def test_a_comment_that_contradicts_the_job_is_found_unless_another_is_right():
    wrong = "# 7 prefill + 1 decode, 9 nodes total\n"
    assert [(d.code, d.line) for d in findings(wrong + text_of(job()))] == [("stale-label", 1)]
    assert findings(f"{wrong}# Here: 1P+1D = 2 nodes\n{text_of(job())}") == []


def test_a_code_is_silenced_on_its_line_or_in_the_file():
    text = text_of(job({"tp-size": 2}, {"tp-size": 1}))
    assert len(findings(text)) == 2
    assert len(findings(text.replace("tp-size: 2", "tp-size: 2  # pdctl: ignore[idle-gpus]"))) == 1
    assert findings("# pdctl: ignore[segment, idle-gpus]\n" + text) == []
    unplaceable = "# pdctl: ignore[workers-do-not-fit]\n" + text_of(job(prefill={"workers": 3, "gpus": 4}))
    assert [d.code for d in said(unplaceable)] == ["workers-do-not-fit"]


def test_variants_that_change_nothing_or_repeat(pdctl, tmp_path):
    short = {"benchmark": {"osl": 8}}
    variants = {"override_a": short, "override_b": changed(short), "override_c": {"benchmark": {"osl": 1024}}}
    write(tmp_path / "r.yaml", {"base": job(), **variants})
    warnings = [d["message"] for d in pdctl("check", "r.yaml", "--json").objects if d["severity"] == "warning"]
    assert [message.split()[:3] for message in warnings] == [
        ["override_b", "is", "the"],
        ["override_c", "changes", "nothing:"],
    ]


def test_a_folder_groups_repeats_and_annotates(pdctl, tmp_path):
    for name in ("a,1", "b"):
        write(tmp_path / f"{name}.yaml", job({"tp-size": 2}))
    out = pdctl("check", ".").out
    assert out.count("warning[idle-gpus]") == 1
    assert re.search(r"^warning +idle-gpus +2 +2$", out, re.M)
    assert re.match(
        r"::warning file=a%2C1.yaml,line=\d+,title=pdctl idle-gpus::each", pdctl("check", ".", "--github").out
    )


@pytest.mark.parametrize("files", ["headers", "index"])
def test_weights_against_the_gpus(tmp_path, files):
    sizes = {"model.layers.0.self_attn.q.weight": 60 * 10**9, "model.layers.0.mlp.experts.0.w": 500 * 10**9}
    header = json.dumps({name: {"data_offsets": [0, size]} for name, size in sizes.items()}).encode()
    if files == "headers":
        (tmp_path / "model.safetensors").write_bytes(len(header).to_bytes(8, "little") + header)
    else:
        index = {"metadata": {"total_size": sum(sizes.values())}, "weight_map": {"a": "absent.safetensors"}}
        (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))

    def codes(flags):
        return [d.code for d in said(job(flags, model={"path": str(tmp_path)}))]

    assert codes({"mem-fraction-static": 0.8}) == []
    assert codes({"mem-fraction-static": 0.6}) == ["gpu-memory"]
    # Only the headers say how much is attention, which every DP rank holds whole.
    assert codes({"mem-fraction-static": 0.8} | DPA) == (["gpu-memory"] if files == "headers" else [])
    assert "gpu-memory" in [d.code for d in said(job(), "note")]


@pytest.mark.parametrize(
    "engine", [engine for engine in built_in_engines() if engine.flag_source], ids=lambda engine: engine.name
)
def test_no_real_flag_is_taken_for_another(engine):
    for flag in shipped(engine.flag_source).stored.flags:
        usual = {engine.config.usual_name(name) for name in flag.names if not name.startswith("no-")} & set(
            engine.config.spellings
        )
        assert usual <= set(flag.names), flag


@given(st.integers(0, 30), st.integers(0, 23), st.integers(0, 59), st.integers(0, 59))
def test_every_form_of_a_time_limit(d, h, m, s):
    assert slurm_seconds(f"{d}-{h}:{m}:{s}") == slurm_seconds(f"{d}-{h}") + slurm_seconds(f"{m}:{s}")
    assert slurm_seconds(f"{h}:{m}:{s}") == h * 3600 + slurm_seconds(str(m)) + s


_READ = sorted({key for _, _, recipe in MISTAKES for key in recipe["roles"]["prefill"]["args"]} | {"hicache-ratio"})
_SCALARS = st.one_of(st.booleans(), st.integers(), st.floats(), st.text("0189.,:-{}\"'kgb@²é ", max_size=8))
_VALUES = _SCALARS | st.lists(_SCALARS, max_size=2) | st.dictionaries(st.sampled_from(["0", "dtype"]), _SCALARS)


@given(st.sampled_from(list(TP_KEYS)), st.dictionaries(st.sampled_from(_READ), _VALUES, max_size=12))
def test_any_value_of_a_flag_gives_diagnostics_with_a_line_and_a_fix(engine, flags):
    assert all(d.line and d.fix for d in findings(job(STORED | flags, flags, engine, services=[MASTER])))


@pytest.mark.parametrize(
    "sized",
    [
        {"command": ["mooncake_client"], "args": ["--global_segment_size=400GB"]},
        {"command": ["bash", "-c", "exec mooncake_client -global_segment_size 400gb --threads=8"]},
        {"args": ["-D", f"global_segment_size={400 << 30}"]},
    ],
)
def test_a_store_that_is_sized_in_its_arguments_counts_against_the_nodes_memory(sized):
    def errors(count):
        stores = [{"name": f"s{n}", "type": "mooncake-store", **sized} for n in range(count)]
        return [d.code for d in said(changed(SGLANG, services=[MASTER, *stores]))]

    assert (errors(2), errors(4)) == ([], ["host-memory"])


def test_the_sum_of_host_memory_says_what_it_lacks(pdctl):
    recipe = pdctl.write("r.yaml", changed(SGLANG, roles={"prefill": {"args": HICACHE | {"hicache-ratio": 2}}}))
    assert "HiCache (not counted) of 902 GB" in pdctl("dry-run", "-f", recipe).out
    assert [node["uncounted"] for node in pdctl("dry-run", "-f", recipe, "--json").objects[0]["host_memory"]] == [
        ["HiCache"],
        [],
    ]


@pytest.mark.parametrize(("model", "key"), [("DeepSeek-V4-Pro", "hicache-ratio"), ("DeepSeek-R1", "hicache-size")])
def test_a_cache_that_is_too_large_gets_a_fix_that_the_model_takes(model, key):
    recipe = changed(
        SGLANG, model={"path": f"/models/{model}"}, roles={"prefill": {"args": HICACHE | {"hicache-ratio": 40}}}
    )
    (fix,) = (d.fix for d in said(recipe, "warning") if d.code == "host-memory")
    assert fix.split()[1].rstrip(",") == key
