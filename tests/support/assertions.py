"""Makes from a row of an engine's table of assertions the least settings that break it, and some that do not."""

from launcher.checks.assertions import terms_of

#: What stands for a term that has no value of its own to offer.
EXAMPLES = {
    "speculative-algorithm": "EAGLE",
    "speculative-num-draft-tokens": 4,
    "speculative-num-steps": 3,
    "speculative-eagle-topk": 1,
    "speculative-draft-model-path": "/draft",
    "hicache-storage-backend": "file",
    "moe-a2a-backend": "deepep",
    "cp-strategy": "zigzag",
    "export-metrics-to-file-dir": "metrics",
    "tool-call-parser": "hermes",
    "cuda-graph-max-bs": 64,
    "cuda-graph-bs": [8, 64],
    "piecewise-cuda-graph-compiler": "eager",
    "piecewise-cuda-graph-max-tokens": 4096,
    "piecewise-cuda-graph-tokens": [4096],
    "mamba-scheduler-strategy": "no_buffer",
    "nsa-decode-backend": "trtllm",
    "nsa-prefill-backend": "trtllm",
}
#: What a row with these words also needs, so that SGLang does not refuse it for another reason first.
_CONTEXT = {
    "topk>1": {"speculative-num-steps": 3, "speculative-num-draft-tokens": 4},
    "enable-pdmux": {"chunked-prefill-size": -1},
    "write_back": {"hicache-storage-backend": "file"},
    "host_pool disaggregation-decode-enable-offload": {"hicache-storage-backend": "file"},
    "flashinfer_cutedsl": {"quantization": "modelopt_fp4"},
    "dcp-comm-backend": {"tensor-parallel-size": 4},
    "dwdp-size": {"tensor-parallel-size": 2},
    "a2a-backend=flashinfer": {"tensor-parallel-size": 2, "data-parallel-size": 2},
}
_OTHERS = {
    "@role": ("prefill", "decode", "agg"),
    "disaggregation-transfer-backend": ("ascend",),
    "attention-backend": ("torch_native",),
    "schedule-policy": ("lpm",),
    "moe-a2a-backend": ("mori",),
    "@frontend": ("vllm",),
}


def breaking(assertion):
    """Return the names and values. Those of `@role`, `@gpu`, `@frontend` and `@connector` are left to the caller."""
    return meeting_all(assertion.when)


def meeting_all(terms):
    settings = {}
    for term in terms_of(terms):
        settings |= _meeting(term, settings)
    context = (more for words, more in _CONTEXT.items() if words in terms)
    return settings | {name: value for more in context for name, value in more.items()}


def mended(assertion):
    """Return the same with what it needs, or else with its first term made false."""
    settings, needs = breaking(assertion), terms_of(assertion.unless)
    first = terms_of(assertion.when)[0]
    if needs:
        return settings | _meeting(needs[0], settings)
    return settings | {first.name: 1} if first.operator == ">" else dict(list(settings.items())[1:])


def _meeting(term, earlier):
    name, operator, operand = term
    name = {"@decode-attention": "attention-backend"}.get(name, name)
    if name == "@dp-attention":
        return {"enable-dp-attention": True, "data-parallel-size": 2, "tensor-parallel-size": 2}
    if operator == ">" and operand.isdecimal():
        return {name: int(operand) + 1}
    if operator == ">":
        return {name: 2 * earlier.get(operand, 64), operand: earlier.get(operand, 64)}
    if operator == "!=":
        return {name: next(other for other in _OTHERS.get(name, ("OTHER",)) if other not in operand.split("|"))}
    return {name: operand.split("|")[0] or EXAMPLES.get(name, True)}
