"""The checks that only vLLM needs."""

from collections.abc import Collection, Iterator

from launcher.checks.benchmark import must_hold
from launcher.checks.flags.catalogue import release_of
from launcher.checks.flags.dynamo import gets_default
from launcher.checks.parallelism import ranks_fill_nodes
from launcher.checks.transfer import KV_DTYPE, QUANTIZATION, SERVED_NAME, Agreement, segment_size, settings_agree
from launcher.diagnostics import Diagnostic
from launcher.engines.base import DP, PP, Assertion, Ways, following
from launcher.engines.vllm.config import PREFILL_CP, TRANSFER_CONFIG, VllmConfig

#: vLLM turns these on unless it gets their `no-` form.
_ON_BY_DEFAULT = ("enable-prefix-caching", "enable-chunked-prefill")
_OFF, _ON = "disable-hybrid-kv-cache-manager", "no-disable-hybrid-kv-cache-manager"
#: From this release on, the manager is on unless a connector lacks support for it. Before, any connector turned it off.
_HANDSHAKE_SINCE = "0.23.0"
#: The last two are Dynamo's KVBM.
_WITHOUT_MANAGER = {"LMCacheConnectorV1", "FlexKVConnectorV1", "HF3FSKVConnector", "DynamoConnector", "PdConnector"}
_WITH_MANAGER = {"NixlConnector", "OffloadingConnector", "SimpleCPUOffloadConnector", "MooncakeStoreConnector"}
_METHOD = "speculative-config.method"
_SIZES, _LARGEST = "cudagraph_capture_sizes", "max_cudagraph_capture_size"

ASSERTIONS = (
    Assertion(
        "PYTORCH_CUDA_ALLOC_CONF~expandable_segments:True @connector",
        "enable-cumem-allocator enable-sleep-mode",
        "incompatible with PYTORCH_CUDA_ALLOC_CONF=expandable_segments",
        why="PyTorch may move memory that the connector has registered",
    ),
    Assertion("enable-eplb", "enable-expert-parallel", "enable_expert_parallel must be True to use EPLB"),
    Assertion("eplb-config.num_redundant_experts", "enable-eplb", "but EPLB is not enabled"),
    Assertion("enable-elastic-ep", "enable-eplb", "Elastic EP is only supported with enable_eplb"),
    Assertion(f"enable-elastic-ep {PP}>1", quote="Elastic EP is not supported with pipeline"),
    Assertion(
        "enable-dbo",
        "all2all-backend=deepep_low_latency|deepep_high_throughput|nixl_ep VLLM_ALL2ALL_BACKEND",
        "Microbatching currently only supports",
        until="0.27.1",
        fix="set all2all-backend to deepep_low_latency or deepep_high_throughput, or remove enable-dbo",
    ),
    Assertion(f"{PREFILL_CP}>1 {DP}>1", quote="PCP does not support data parallelism"),
    Assertion("dcp-comm-backend=a2a", "decode-context-parallel-size>1", "dcp_comm_backend='a2a' requires"),
    Assertion(
        "max-num-seqs>max-num-batched-tokens",
        quote="must be greater than or equal to max_num_seqs",
        fix="raise max-num-batched-tokens to max-num-seqs or more",
    ),
    Assertion(
        "long-prefill-token-threshold>max-model-len", quote="cannot be greater than the max_model_len", since="0.27.1"
    ),
    Assertion(
        "async-scheduling speculative-config.method=ngram|medusa|suffix|mlp_speculator",
        quote="async scheduling is only supported with EAGLE",
    ),
    Assertion(
        "async-scheduling speculative-config.disable_padded_drafter_batch", quote="with disable_padded_drafter_batch"
    ),
    Assertion(f"enable-return-routed-experts {PP}>1", quote="routed-experts is incompatible with pipeline"),
    Assertion("enable-return-routed-experts @connector", quote="routed-experts is incompatible with KV connectors"),
    Assertion("mamba-block-size no-enable-prefix-caching", quote="--mamba-block-size can only be set with"),
    Assertion("attention-backend attention-config.backend", quote="attention_config.backend are mutually"),
    Assertion(f"cudagraph-capture-sizes compilation-config.{_SIZES}", quote=f"{_SIZES} are mutually"),
    Assertion(f"max-cudagraph-capture-size compilation-config.{_LARGEST}", quote=f"{_LARGEST} are mutually"),
    Assertion("enable-auto-tool-choice @frontend!=dynamo", "tool-call-parser", "--enable-auto-tool-choice requires"),
)


def false_is_not_off(role: VllmConfig) -> Iterator[Diagnostic]:
    for key, value, path in role.written:
        name = key.replace("_", "-")
        if value is False and name in _ON_BY_DEFAULT and f"no-{name}" not in role:
            message = f"{key}: false in {role.name} only leaves the flag out, and vLLM has it on by default"
            yield role.source.warning("no-effect", path, message, f"write no-{name}: true")


def ranks_over_nodes(role: VllmConfig) -> Iterator[Diagnostic]:
    return ranks_fill_nodes(role, needs_every_gpu=role.integer(DP) > 1)


def token_budget(role: VllmConfig) -> Iterator[Diagnostic]:
    """A prompt that is not split must fit in one batch."""
    if role.on("no-enable-chunked-prefill"):
        isl = role.facts.traffic.isl
        what = role.context_flag if role.context_flag in role else f"a request (isl {isl})"
        fix = "remove no-enable-chunked-prefill"
        yield from must_hold(role, "max-num-batched-tokens", role.context_length or isl, what, fix)


def offload_without_reuse(role: VllmConfig) -> Iterator[Diagnostic]:
    size = "kv-offloading-size"
    if role.number(size) and role.on("no-enable-prefix-caching"):
        key = role.key(size)
        message = f"{role.name} sets {key} with no-enable-prefix-caching, so the offloaded blocks are never reused"
        fix = f"remove no-enable-prefix-caching or {role.key(size)}"
        yield role.source.warning("cache-tier-off", role.path(size), message, fix)


def store_segment(role: VllmConfig) -> Iterator[Diagnostic]:
    return segment_size(role, role.store_setting("global_segment_size"), r"[0-9.]+ *([kmg]?b)?", "bytes, KB, MB or GB")


def graph_follows(role: VllmConfig, changed: Collection[str]) -> Ways:
    """Its graphs count tokens, which are requests unless it speculates. A list of sizes has its own largest."""
    is_listed = role.first("cudagraph-capture-sizes", f"compilation-config.{_SIZES}")
    if "max-num-seqs" not in changed or role.name == "prefill" or role.speculates or is_listed:
        return []
    names = "max-cudagraph-capture-size", f"compilation-config.{_LARGEST}"
    return [way for name in names for way in following(role, name, role.integer("max-num-seqs", 0))]


def graph_sizes(role: VllmConfig) -> Iterator[Diagnostic]:
    sizes = role.first("cudagraph-capture-sizes", "compilation-config.cudagraph_capture_sizes")
    largest = role.first("max-cudagraph-capture-size", "compilation-config.max_cudagraph_capture_size")
    if not (sizes and largest and isinstance(sizes.value, list)) or role.on("enforce-eager"):
        return
    most = role.integer("max-num-batched-tokens", 1 << 60)
    listed = max((size for size in sizes.value if isinstance(size, int) and size <= most), default=0)
    if listed and isinstance(largest.value, int) and min(largest.value, most) != listed != largest.value:
        message = (
            f"{largest.key} is {largest.value} in {role.name}, but vLLM wants the largest of {sizes.key}, {listed}"
        )
        yield role.source.warning("conflicting-flags", largest.path, message, f"remove {largest.key}")


def has_connector(role: VllmConfig) -> Iterator[Diagnostic]:
    if role.name != "agg" and role.facts.under_dynamo and not (role.has_connector or role.has_settings_file):
        message = f"{role.name} has no KV connector, so no KV cache can move from prefill to decode"
        where = role.path("connector") if "connector" in role else ("engine", "connector")
        yield role.source.warning("connector", where, message, "set connector: nixl, or write kv-transfer-config")


def default_dynamo(role: VllmConfig) -> Iterator[Diagnostic]:
    assert role.engine.flag_source
    if not role.fits_default_dynamo and gets_default(role, role.engine.flag_source):
        # Few recipes come this far, and the installer's imports would slow every dry run.
        from launcher.programs.setup.install import DEFAULT_VERSION

        message = f"the recipe names no version of Dynamo, so the job would install {DEFAULT_VERSION}, "
        message += "which refuses the flags that pdctl gives vLLM's workers"
        key = role.source.spell(("dynamo", "source", "pypi"))
        fix = f"set {key} to a release of Dynamo that supports the image's vLLM"
        yield role.source.error("old-dynamo", ("model", "container"), message, fix)


def same_settings(prefill: VllmConfig, decode: VllmConfig) -> Iterator[Diagnostic]:
    return settings_agree(prefill, decode, Agreement("block-size", "block size"), KV_DTYPE, SERVED_NAME, QUANTIZATION)


def same_connector(prefill: VllmConfig, decode: VllmConfig) -> Iterator[Diagnostic]:
    names = [role.connector_names for role in (prefill, decode)]
    if all(names) and not names[0] & names[1]:
        sends, takes = (" + ".join(sorted(side)) for side in names)
        message = f"kv-transfer-config names the connector {sends} in prefill and {takes} in decode"
        written = decode if decode.first(TRANSFER_CONFIG, "connector") else prefill
        where = written.path(TRANSFER_CONFIG, "connector")
        yield decode.source.error("prefill-decode-mismatch", where, message, "use the same kv_connector in both roles")


def connector_role(role: VllmConfig) -> Iterator[Diagnostic]:
    if TRANSFER_CONFIG not in role:
        return
    config = next(iter(role.connectors), {})
    written, right = config.get("kv_role"), {"prefill": "kv_producer", "decode": "kv_consumer"}.get(role.name)
    if config.get("kv_connector") and written not in (
        "kv_both",
        *([right] if right else ["kv_producer", "kv_consumer"]),
    ):
        message = f"{role.key('kv-transfer-config')} gives the {role.name} workers the kv_role {written or 'none'}, "
        message += "which they cannot work with"
        fix = f"set kv_role to {right + ' or ' if right else ''}kv_both"
        yield role.source.error("wrong-role-flag", role.path(TRANSFER_CONFIG), message, fix)


def handshake(prefill: VllmConfig, decode: VllmConfig) -> Iterator[Diagnostic]:
    """What NixlConnector compares when decode first meets prefill. If they differ, every request fails."""
    for role in (prefill, decode):
        if "NixlConnector" not in role.connector_names or "enforce_handshake_compat" in str(role.connector):
            return
    keys = ("attention-backend", "attention-config.backend")
    backends = [Agreement(key, "attention backend", "warning") for key in keys]
    yield from settings_agree(prefill, decode, *backends, Agreement("dtype", "dtype", "warning"))
    if not (prefill.has_settings_file or decode.has_settings_file):
        for role, other in ((prefill, decode), (decode, prefill)):
            yield from _hybrid_manager(role, other)
            yield from _drafter(role, other)


def _hybrid_manager(role: VllmConfig, other: VllmConfig) -> Iterator[Diagnostic]:
    """Report it if `role` has the hybrid KV cache manager off, and `other` has it on."""
    lacking = sorted(role.connector_names & _WITHOUT_MANAGER)
    is_default = not other.on(_OFF) and other.connector_names <= _WITH_MANAGER and _is_on_by_default(other)
    if (role.on(_OFF) or lacking) and (other.on(_ON) or is_default):
        reason, flag = (role.key(_OFF), _OFF) if role.on(_OFF) else (lacking[0], TRANSFER_CONFIG)
        message = f"{reason} turns the hybrid KV cache manager off in {role.name}, while {other.name} has it on, "
        message += "and NixlConnector refuses such a peer"
        yield role.source.warning("prefill-decode-mismatch", role.path(flag), message, f"set {_OFF}: true in both")


def _is_on_by_default(role: VllmConfig) -> bool:
    """False unless every release that the image may be has it so."""
    assert role.engine.flag_source
    release = release_of(role, role.engine.flag_source, None)
    return not release.bits % release.catalogue.bit_of(_HANDSHAKE_SINCE)


def _drafter(role: VllmConfig, other: VllmConfig) -> Iterator[Diagnostic]:
    """A drafter that reads the model's hidden states has layers of its own in the KV cache."""
    method = str(role.get(_METHOD))
    if method.endswith(("eagle", "eagle3", "mtp", "dflash")) and not other.speculates:
        message = f"{role.name} speculates with {method} and {other.name} does not, "
        message += "so their KV caches have different layers, which NixlConnector cannot move"
        fix = f"give {other.name} a speculative-config with the same method and model"
        yield role.source.warning("prefill-decode-mismatch", role.path("speculative-config"), message, fix)
