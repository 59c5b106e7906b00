"""The rules that span settings, each on a mistake and on its look-alike. The cases are model-labelled."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from launcher.checks.assertions import releases_with, terms_of
from launcher.checks.flags.catalogue import shipped
from launcher.engines.base import built_in_engines
from tests.support.assertions import breaking, mended
from tests.support.recipes import SGLANG, changed, text_of, topologies
from tests.unit.test_checks import DPA, NVLINK, job

ROWS = [(engine, row) for engine in built_in_engines() for row in engine.assertions]
IMAGES = {"sglang": "lmsysorg/sglang:v{}", "vllm": "vllm/vllm-openai:v{}"}
DISPATCH = "SGLANG_DEEPEP_NUM_MAX_DISPATCH_TOKENS_PER_RANK"
DEEPEP = DPA | {"moe-a2a-backend": "deepep"}
DRAFTS = {"speculative-algorithm": "EAGLE", "speculative-num-steps": 3, "speculative-num-draft-tokens": 4}
DFLASH = {"speculative-algorithm": "DFLASH", "speculative-draft-model-path": "/draft"}
RADIX = {"disaggregation-decode-enable-radix-cache": True, "speculative-algorithm": "EAGLE"}
EXPANDABLE = {"PYTORCH_CUDA_ALLOC_CONF": "max_split_size_mb:64,expandable_segments:True"}
STAGING = {"SGLANG_DISAGG_STAGING_BUFFER": "1"}
TWO_NODES = {"nodes": 2}
VLLM = IMAGES["vllm"]
NO_MANAGER = {"disable-hybrid-kv-cache-manager": True}
MTP = {"speculative-config": {"method": "mtp", "num_speculative_tokens": 1}}
BOTH = [{"kv_connector": name, "kv_role": "kv_both"} for name in ("NixlConnector", "LMCacheConnectorV1")]
LMCACHE = {
    "kv-transfer-config": {
        "kv_connector": "MultiConnector",
        "kv_role": "kv_both",
        "kv_connector_extra_config": {"connectors": BOTH},
    }
}


def found(recipe):
    return [d for topology in topologies(recipe) for d in topology.diagnostics if d.severity != "note"]


def decoding(args, **env):
    return job(d=args, decode={"env": env})


def under_load(recipe, concurrency, **more):
    return changed(recipe, benchmark={"concurrencies": [1, concurrency], **more})


def trtllm(p=None, d=None, **more):
    return job(p, d, "trtllm", **more)


def buffer(tokens, **more):
    return {"cache_transceiver_config": {"max_tokens_in_buffer": tokens, **more}}


def recipe_of(engine, settings, image):
    args = {}
    for name, value in settings.items():
        outer, dot, inner = name.partition(".")
        outer = outer.replace("-", "_") if engine.name == "trtllm" else outer
        if name[0].islower():
            args[outer] = args.get(outer, {}) | {inner: value} if dot else value
    env = {name: str(value) for name, value in settings.items() if name.isupper()}
    name, role = settings.get("@role", "agg"), {"workers": 1, "gpus": 4}
    roles = ({} if name == "agg" else {"prefill": role, "decode": role}) | {name: role | {"args": args, "env": env}}
    recipe = changed(SGLANG | {"roles": roles}, engine=engine.name, model={"container": image})
    recipe = changed(recipe, resources={"gpu_type": settings.get("@gpu", "gb200")})
    return changed(recipe, frontend={"type": settings.get("@frontend", "dynamo")})


@pytest.mark.parametrize(("engine", "row"), ROWS, ids=[row.when for _, row in ROWS])
def test_a_row_is_an_error_in_the_releases_that_have_it_and_is_silent_in_the_others(engine, row):
    first = terms_of(row.when)[0].name.replace("@decode-attention", "attention-backend").replace("_", "-")

    def said(settings, version):
        recipe = recipe_of(engine, settings(row), IMAGES.get(engine.name, "image{}").format(version))
        conflicts = [d for d in found(recipe) if d.code == "conflicting-flags"]
        return {d.severity for d in conflicts if first in d.message.replace("_", "-")}

    if row.by:
        assert (said(breaking, "0.5.21"), said(mended, "0.5.21")) == ({row.severity}, set())
        return
    catalogue = shipped(engine.flag_source)
    assert releases_with(row, catalogue), "run scripts/flag-catalogues"
    assert all(catalogue.bit_of(version) for version in (row.since, row.until) if version)
    last = catalogue.versions(releases_with(row, catalogue))[-1]
    assert (said(breaking, last), said(mended, last)) == ({"error"}, set())
    for version in catalogue.versions(~catalogue.stored.assertions[row.quote])[:1]:
        assert said(breaking, version) == set()
    names = {term.name.partition(".")[0] for term in terms_of(f"{row.when} {row.unless}") if term.name[0].islower()}
    assert names <= catalogue.by_name.keys()


@pytest.mark.parametrize(
    ("image", "more", "severity"),
    [
        ("lmsysorg/sglang:v0.5.16-cu130", {}, "error"),
        ("lmsysorg/sglang:v0.5.16", {"setup_script": "patch.sh"}, "warning"),
        ("lmsysorg/sglang:v0.5.16", {"extra_mount": ["/src:/sgl-workspace/sglang"]}, "warning"),
        ("lmsysorg/sglang:nightly-dev-20260801-0123abcd", {}, "warning"),
        ("/images/any.sqsh", {}, "warning"),
        ("lmsysorg/sglang:v0.5.23", {}, None),
        ("lmsysorg/sglang:nightly-dev-20261111-0123abcd", {}, None),
    ],
)
def test_an_assertion_of_some_releases_is_an_error_only_where_the_image_has_it(image, more, severity):
    assert [d.severity for d in found(job(d=RADIX, image=image, **more))] == ([severity] if severity else [])


#: What is said, a word on the line that it points at, and the recipe.
MISTAKES = [
    ("warning buffer-too-small", DISPATCH, decoding(DEEPEP | {"cuda-graph-max-bs": 512}, **{DISPATCH: "256"})),
    ("warning buffer-too-small", "cuda-graph-bs", decoding(DEEPEP | {"cuda-graph-bs": [8, 256]})),
    ("warning buffer-too-small", "max-running", decoding(DEEPEP | DRAFTS | {"max-running-requests": 256})),
    ("warning buffer-too-small", DISPATCH, job(DEEPEP | {"deepep-mode": "low_latency"}, env={DISPATCH: "1024"})),
    ("warning buffer-too-small", "chunked", job(DPA | {"moe-a2a-backend": "megamoe", "chunked-prefill-size": 65536})),
    ("warning buffer-too-small", "QP_DEPTH", decoding(DEEPEP, NVSHMEM_QP_DEPTH="1024", **{DISPATCH: "512"})),
    ("error prefill-decode-mismatch", "pp-size", job(d={"tp-size": 2, "pp-size": 2})),
    ("warning prefill-decode-mismatch", "STAGING", job(d=DPA, env=STAGING)),
    ("warning prefill-decode-mismatch", "AFFINITY", decoding({}, MC_ENABLE_DEST_DEVICE_AFFINITY="1")),
    ("warning prefill-decode-mismatch", "MNNVL", job(env=NVLINK)),
    ("warning prefill-decode-mismatch", "QP_PER_EP", job(env={"MC_NUM_QP_PER_EP": "4"})),
    ("warning prefill-decode-mismatch", "NAMESPACE", job(env={"DYN_NAMESPACE": "mine"})),
    ("warning bad-variable", "POOL", job(environment=NVLINK | {"SGLANG_MOONCAKE_CUSTOM_MEM_POOL": "1"})),
    ("warning no-effect", "POOL", job(environment={"SGLANG_MOONCAKE_CUSTOM_MEM_POOL": "NVLINK"})),
    ("warning nvlink-domain", "MNNVL", job(environment=NVLINK, resources={"gpu_type": "h200"})),
    ("warning bad-variable", "NCCL", job(d={"tp-size": 8}, decode=TWO_NODES | {"env": {"NCCL_SOCKET_IFNAME": "lo"}})),
    ("warning bad-variable", "GLOO", job(env={"GLOO_SOCKET_IFNAME": "^lo,docker"})),
    ("warning bad-variable", "HOST_IP", job(env={"SGLANG_HOST_IP": "127.0.0.1"})),
    ("warning bad-variable", "UCX_TLS", job(engine="vllm", env={"UCX_TLS": "rc,tcp"})),
    ("warning bad-variable", "UCX_TLS", trtllm(env={"UCX_TLS": "cuda_copy,cuda_ipc,sm,self"})),
    (
        "warning no-effect",
        "CUMEM",
        job(d={"tp-size": 8}, decode=TWO_NODES, environment={"NCCL_MNNVL_ENABLE": "1", "NCCL_CUMEM_ENABLE": "0"}),
    ),
    ("warning conflicting-flags", "ALLOC_CONF", job(engine="vllm", env=EXPANDABLE)),
    ("warning connector", "connector", job({"connector": "none"}, engine="vllm")),
    (
        "warning conflicting-flags",
        "max-cudagraph",
        job({"cudagraph-capture-sizes": [1, 8], "max-cudagraph-capture-size": 16}, engine="vllm"),
    ),
    (
        "warning prefill-decode-mismatch",
        "attention-backend",
        job({"attention-backend": "FLASHINFER"}, {"attention-backend": "FLASH_ATTN"}, "vllm"),
    ),
    (
        "warning prefill-decode-mismatch",
        "hybrid",
        job({"disable-hybrid-kv-cache-manager": True}, {"no-disable-hybrid-kv-cache-manager": True}, "vllm"),
    ),
    ("warning prefill-decode-mismatch", "hybrid", job(NO_MANAGER, engine="vllm", image=VLLM.format("0.27.1"))),
    ("warning prefill-decode-mismatch", "kv-transfer", job(d=LMCACHE, engine="vllm", image=VLLM.format("0.35.0"))),
    ("warning prefill-decode-mismatch", "speculative", job(d=MTP, engine="vllm")),
    ("warning graph-too-small", "cuda-graph-bs", under_load(job(d={"cuda-graph-bs": [8, 16]}), 32)),
    ("warning graph-too-small", "cuda-graph-max", under_load(job(d=DPA | {"cuda-graph-max-bs": 16}), 128)),
    ("warning graph-too-small", "batch_sizes", under_load(trtllm(d={"cuda_graph_config": {"batch_sizes": [8]}}), 64)),
    ("error context-too-short", "max_num", trtllm({"max_num_tokens": 4096, "enable_chunked_prefill": False})),
    ("warning context-too-short", "max_num", trtllm({"max_num_tokens": 4096})),
    ("error prefill-decode-mismatch", "transceiver", trtllm({"cache_transceiver_config": {"backend": None}})),
    ("warning conflicting-flags", "in_buffer", trtllm(buffer(8200))),
    ("warning buffer-too-small", "in_buffer", trtllm(d=buffer(4096))),
    ("warning bad-flag-value", "per_block", trtllm({"kv_cache_config": {"tokens_per_block": 48}})),
    ("warning context-too-short", "max_tokens", trtllm(d={"kv_cache_config": {"max_tokens": 8192}})),
    (
        "warning conflicting-flags",
        "max_batch_size",
        trtllm({"cuda_graph_config": {"batch_sizes": [1, 8], "max_batch_size": 16}}),
    ),
    (
        "warning buffer-too-small",
        "max_num_tokens",
        trtllm(d={"max_batch_size": 128, "max_num_tokens": 256, "speculative_config": {"max_draft_len": 3}}),
    ),
    ("warning unknown-flag", "in_buffer", trtllm({"max_tokens_in_buffer": 8192})),
    ("warning unknown-flag", "per_block", trtllm({"cache_transceiver_config": {"tokens_per_block": 64}})),
    ("warning unknown-flag", "attention_dp", trtllm({"moe_config": {"enable_attention_dp": True}})),
    ("warning unknown-flag", "use_cuda_graph", trtllm({"use_cuda_graph": True})),
    ("warning srun-option", "export", job(decode={"srun_options": {"export": "NONE"}})),
    ("warning srun-option", "export", job(srun_options={"export": "ALL,A=1"}, dynamo={"install": True})),
    ("error srun-option", "mount-home", job(srun_options={"container-mount-home": ""})),
    ("error srun-option", "per-cpu", job(srun_options={"mem": "0"}, decode={"srun_options": {"mem-per-cpu": "1G"}})),
    ("warning srun-option", "ntasks", job(srun_options={"ntasks": "4"})),
    ("warning srun-option", "mpi", trtllm(srun_options={"mpi": "none"})),
    ("warning srun-option", "cpu-bnd", job(srun_options={"cpu-bnd": "none"})),
]
LOOK_ALIKES = [
    decoding(DEEPEP | {"cuda-graph-max-bs": 512}, **{DISPATCH: "0"}),
    decoding(DEEPEP | {"cuda-graph-max-bs": 512, "max-running-requests": 512}),
    decoding(DEEPEP | {"cuda-graph-max-bs": 512, "deepep-mode": "normal"}),
    decoding(DEEPEP | DRAFTS | {"cuda-graph-max-bs": 512}),
    decoding({"moe-a2a-backend": "deepep", "cuda-graph-max-bs": 512}),
    job(DEEPEP | {"chunked-prefill-size": 65536}),
    job({"tp-size": 2, "pp-size": 2}),
    job(d={"enable-hisparse": True}),
    job(env=STAGING),
    job(d=DFLASH | {"attn-dp-size": 2, "enable-dp-lm-head": True}),
    job(DFLASH | {"tp-size": 2, "pp-size": 2}, identity={"frameworks": {"sglang": "0.0.0.dev1+g0a1b2c3.d20261104"}}),
    job(d={"speculative-algorithm": "DFLASH", "speculative-draft-model": "draft"}),
    job(environment=NVLINK | {"MC_ENABLE_DEST_DEVICE_AFFINITY": "1", "GLOO_SOCKET_IFNAME": "lo"}),
    job(*[{"disaggregation-transfer-backend": "nixl"}] * 2, env={"MC_FORCE_MNNVL": "1"}),
    job({"enable-sleep-mode": True}, engine="vllm", env=EXPANDABLE | {"UCX_TLS": "^gdr_copy"}),
    job(engine="vllm", env=EXPANDABLE, image="vllm/vllm-openai:v0.17.1"),
    job(NO_MANAGER, engine="vllm", image=VLLM.format("0.21.0")),
    job(LMCACHE, engine="vllm"),
    job(LMCACHE, NO_MANAGER, engine="vllm", image=VLLM.format("0.35.0")),
    job(MTP, MTP, engine="vllm"),
    job(d={"speculative-config": {"method": "ngram", "num_speculative_tokens": 3}}, engine="vllm"),
    under_load(job(d={"cuda-graph-max-bs": 16}), 31),
    under_load(job({"cuda-graph-max-bs": 1}), 64),
    under_load(job(d=DPA | {"cuda-graph-max-bs": 16}), 64),
    under_load(job(d={"cuda-graph-max-bs": 16, "max-running-requests": 16}), 64),
    under_load(job(d={"cuda-graph-max-bs": 16}), 64, req_rate=1),
    under_load(job(d={"cuda-graph-max-bs": 256}), 1024),
    trtllm(buffer(8192), buffer(8448) | {"moe_config": {"max_num_tokens": 64}}),
    trtllm(*[buffer(100, transceiver_runtime="PYTHON")] * 2),
    job(srun_options={"export": "ALL,A=1", "exclusive": "false", "cpu-b": "none", "mem": "0", "a-plugins": "1"}),
]


@pytest.mark.parametrize(("what", "word", "recipe"), MISTAKES, ids=[f"{what} {word}" for what, word, _ in MISTAKES])
def test_a_mistake_is_reported_at_its_line(what, word, recipe):
    said = found(recipe)
    assert {f"{d.severity} {d.code}" for d in said} == {what}, said
    assert word in text_of(recipe).split("\n")[said[0].line - 1]
    assert said[0].fix


@pytest.mark.parametrize("recipe", LOOK_ALIKES)
def test_what_only_looks_wrong_passes(recipe):
    assert found(recipe) == []


ODD = st.sampled_from([0, -1, 1.5, "", "x", "²", "9" * 30, True, [], ["x"], {}, {"a": 1}, 4096])


@given(st.sampled_from([recipe for _, _, recipe in MISTAKES]), st.data())
def test_no_value_crashes_a_rule(recipe, data):
    def spoilt(block):
        own = {key: spoilt(value) if isinstance(value, dict) else value for key, value in block.items()}
        return {key: data.draw(st.one_of(st.just(value), ODD)) for key, value in own.items()}

    roles = {name: role | {"args": spoilt(role["args"])} for name, role in recipe["roles"].items()}
    assert all(d.fix for d in found(recipe | {"roles": roles}))
