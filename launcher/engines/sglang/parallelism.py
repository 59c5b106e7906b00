"""Checks of SGLang's parallel sizes: which must divide one another, and which do nothing alone."""

from collections.abc import Iterator

from launcher.checks.memory import has_known_shape
from launcher.checks.parallelism import must_divide_tp, ranks_fill_nodes
from launcher.diagnostics import Diagnostic
from launcher.engines.base import DP, EP, PP, TP
from launcher.engines.sglang.config import ATTENTION_CP, ATTENTION_DP, MOE_DP, SglangConfig
from launcher.recipe.model_files import Model


def ranks_over_nodes(role: SglangConfig) -> Iterator[Diagnostic]:
    if role.has_replicas and role.ranks_are_known and role.nodes > 1 and role.ranks <= role.gpus:
        message = f"{role.name} has {role.show(DP)} on {role.nodes} nodes, which SGLang allows only with DP attention"
        fix = f"add enable-dp-attention: true and set {role.key(TP)} to {role.gpus // role.pp}, "
        fix += "or run several smaller workers"
        yield role.source.error("parallelism", role.path(DP), message, fix)
    else:
        yield from ranks_fill_nodes(role)


def attention_groups(role: SglangConfig) -> Iterator[Diagnostic]:
    if not role.ranks_are_known:
        return
    context = role.integer(ATTENTION_CP)
    if role.tp % role.attention_dp:
        yield from must_divide_tp(role, role.attention_dp_flag, "with DP attention (enable-dp-attention), ")
    elif context > 1 and role.tp % (context * role.attention_dp):
        # Up to 0.5.21 plain replicas counted too.
        sizes = " x ".join(map(role.show, [role.attention_dp_flag] * (role.attention_dp > 1) + [ATTENTION_CP]))
        message = f"in {role.name}, {sizes} must divide {role.key(TP)} {role.tp}"
        yield role.source.error("parallelism", role.path(ATTENTION_CP), message, f"lower {role.key(ATTENTION_CP)}")
    if role.integer(ATTENTION_DP) > 1 and role.integer(DP) > 1:
        message = f"{role.name} sets both {role.show('attn-dp-size')} and {role.show(DP)}, which SGLang refuses"
        yield role.source.error("parallelism", role.path(DP), message, f"remove {role.key(DP)}")


def dp_attention_switches(role: SglangConfig) -> Iterator[Diagnostic]:
    if not role.ranks_are_known:
        return
    if role.on("enable-dp-attention") and DP not in role and ATTENTION_DP not in role and role.tp > 1:
        message = f"{role.key('enable-dp-attention')} does nothing in {role.name}: data-parallel-size (dp-size) is 1"
        fix = f"add data-parallel-size: {role.tp}, or remove {role.key('enable-dp-attention')}"
        yield role.source.warning("no-effect", role.path("enable-dp-attention"), message, fix)
    if role.on("enable-dp-lm-head") and role.integer(DP) > 1 and role.attention_dp == 1:
        message = f"{role.key('enable-dp-lm-head')} needs DP attention, but {role.name} does not use it"
        yield role.source.error("parallelism", role.path("enable-dp-lm-head"), message, "add enable-dp-attention: true")


def experts(role: SglangConfig) -> Iterator[Diagnostic]:
    if not role.ranks_are_known:
        return
    if not role.ep_follows_tp:
        yield from must_divide_tp(role, EP)
    if role.integer("moe-dense-tp-size") not in (1, role.tp):
        setting = role.show("moe-dense-tp-size")
        message = f"{role.name} has {setting}, but SGLang allows only 1 or {role.key(TP)} ({role.tp})"
        fix = f"set {role.key('moe-dense-tp-size')} to 1, or remove it"
        yield role.source.error("parallelism", role.path("moe-dense-tp-size"), message, fix)
    replicas, ep = role.integer(MOE_DP), role.ep
    if replicas == 1:
        return
    needs = {
        f"{role.key(MOE_DP)} must divide {role.key(TP)} {role.tp}": role.tp % replicas == 0,
        f"{role.key(PP)} must be 1": role.pp == 1,
        f"{role.key(EP)} ({ep}) times {replicas} must equal {role.key(TP)} ({role.tp})": ep == 1
        or ep * replicas == role.tp,
        f"{role.key(ATTENTION_CP)} must be {replicas} too": role.integer(ATTENTION_CP) == replicas,
    }
    if unmet := [need for need, met in needs.items() if not met]:
        message = f"{role.name} has {role.show(MOE_DP)}, so {', and '.join(unmet)}"
        fix = f"change those sizes, or remove {role.key(MOE_DP)}"
        yield role.source.error("parallelism", role.path(MOE_DP), message, fix)


def pipeline_with_speculation(role: SglangConfig) -> Iterator[Diagnostic]:
    """A warning, since which combinations work changes from release to release."""
    if role.pp == 1 or "speculative-algorithm" not in role:
        return
    if role.name != "prefill" and "SGLANG_ENABLE_PP_SPEC" not in role.env:
        algorithm = role.key("speculative-algorithm")
        message = f"SGLang refuses {role.key(PP)} above 1 with {algorithm}, except on prefill workers"
        fix = f"remove {role.key(PP)} or {role.key('speculative-algorithm')} from {role.name}"
        yield role.source.warning("pipeline-speculation", role.path(PP), message, fix)


def prefill_chunks(role: SglangConfig) -> Iterator[Diagnostic]:
    chunk, page = role.integer("chunked-prefill-size", 0), role.integer("page-size")
    if role.name == "decode" or (chunk // role.attention_dp) % page == 0:
        return
    split = f", split over {role.attention_dp} DP attention ranks," if role.attention_dp > 1 else ""
    chunk_size = role.show("chunked-prefill-size")
    message = f"in {role.name}, {chunk_size}{split} is not a multiple of {role.show('page-size')}"
    step = page * role.attention_dp
    fix = f"set {role.key('chunked-prefill-size')} to {max(chunk // step, 1) * step}"
    yield role.source.error("parallelism", role.path("chunked-prefill-size"), message, fix)


def requests_per_rank(role: SglangConfig) -> Iterator[Diagnostic]:
    name = "max-running-requests"
    if 0 < role.integer(name, 0) < role.attention_dp:
        message = f"{role.show(name)} in {role.name} is split over {role.attention_dp} DP attention ranks, "
        message += "which leaves each rank less than one request"
        fix = f"raise {role.key(name)} to {role.attention_dp} or more"
        yield role.source.warning("implausible-value", role.path(name), message, fix)


def model_experts(role: SglangConfig, model: Model | None) -> Iterator[Diagnostic]:
    if model is None or not has_known_shape(role):
        return
    counts = (model.config.get(key) for key in ("n_routed_experts", "num_experts", "num_local_experts"))
    experts = next((count for count in counts if isinstance(count, int)), 0)
    ep = role.ep
    if experts and (total := experts + role.integer("ep-num-redundant-experts", 0)) % ep:
        message = (
            f"the model's {total} experts, with the redundant ones, cannot be split over {ep} ranks in {role.name}"
        )
        fix = f"change {role.key(EP)}, or set ep-num-redundant-experts to {-experts % ep}"
        yield role.source.error("parallelism", role.path(EP, TP), message, fix)
