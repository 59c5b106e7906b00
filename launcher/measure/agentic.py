"""InferenceX's figures for a point of sessions, from pdctl's own client or from the files of AgentX's."""

from __future__ import annotations

import glob
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from launcher.measure.summary import summary

#: True in a result that has these figures. All of its rates are then divided by all GPUs, and its front is at P90.
AGENTIC = "agentic"
#: The share of a point's requests that InferenceX lets fail.
AGENTX_FAILURE_RATE = 0.1
#: Beside the client's summary, the file with a line for each request.
REQUESTS_FILE = "profile_export.jsonl"
#: Each time for one token, and the name of its inverse. So an interactivity's P90 is that of the slow requests.
INTERACTIVITIES = {"tpot": "intvty", "full_response_itl": "full_response_intvty", "e2e_norm_tpot": "e2e_norm_intvty"}
_PERCENTILES = {"p50": 0.5, "median": 0.5, "p75": 0.75, "p90": 0.9, "p95": 0.95, "p99": 0.99}


class Exchange(NamedTuple):
    """A request that was answered. Times are in seconds, and 0 where they were not measured."""

    start: float
    end: float
    input_tokens: int
    output_tokens: int
    ttft: float
    e2el: float
    #: The time for each token after the first: until the last one, and until the end of the reply.
    tpot: float
    full_response_itl: float


def agentic_figures(exchanges: Sequence[Exchange], seconds: float | None = None) -> dict[str, Any]:
    """Return them under the keys of a result. By default it lasts from its first request's start to its last's end."""
    if seconds is None:
        seconds = max((one.end for one in exchanges), default=0) - min((one.start for one in exchanges), default=0)
    if seconds <= 0:
        return {AGENTIC: True}
    inputs, outputs = sum(one.input_tokens for one in exchanges), sum(one.output_tokens for one in exchanges)
    result: dict[str, Any] = {
        AGENTIC: True,
        "duration": seconds,
        "total_input_tokens": inputs,
        "total_output_tokens": outputs,
        "request_throughput": len(exchanges) / seconds,
        "output_throughput": outputs / seconds,
        "total_token_throughput": (inputs + outputs) / seconds,
    }
    latencies = {name: [getattr(one, name) for one in exchanges] for name in Exchange._fields[4:]}
    latencies["itl"] = latencies["tpot"]
    latencies["e2e_norm_tpot"] = [one.e2el / one.output_tokens for one in exchanges if one.output_tokens > 0]
    for name, values in latencies.items():
        counts = Counter(value for value in values if value > 0)
        result |= {f"{statistic}_{name}_ms": 1000 * value for statistic, value in summary(counts, _PERCENTILES).items()}
        if counts and name in INTERACTIVITIES:
            result[f"std_{INTERACTIVITIES[name]}"] = summary({1 / v: n for v, n in counts.items()}, {})["std"]
    return result


def corpus_in(hub: str, data_set: str) -> str:
    """Return the file of a corpus's traces in a cache of Hugging Face's, or nothing."""
    folder = f"{glob.escape(hub)}/datasets--{data_set.replace('/', '--')}"
    return next(iter(glob.glob(f"{folder}/snapshots/*/traces.jsonl")), "")


def is_of_agentx(export: Mapping[str, Any]) -> bool:
    """Whether aiperf's `profile_export_aiperf.json` is of one of AgentX's scenarios."""
    metadata = export.get("metadata")
    return isinstance(metadata, dict) and "agentx" in str(metadata.get("scenario"))


def from_agentx(export: Mapping[str, Any], requests: Iterable[bytes]) -> dict[str, Any]:
    """Return what AgentX's files add to aiperf's. Raises ValueError, LookupError, TypeError or AttributeError."""
    metadata, exchanges = export["metadata"], list(exchanges_in(requests))
    result = agentic_figures(exchanges)
    if exchanges:
        result["benchmark_start_time_unix"] = min(one.start for one in exchanges)
        result["benchmark_end_time_unix"] = max(one.end for one in exchanges)
    if metadata.get("submission_valid") is False:
        reasons = ", ".join(map(str, metadata.get("submission_invalid_reasons") or ()))
        result |= {"not_for_submission": True, "submission_invalid_reasons": reasons}
    if export.get("was_cancelled"):
        failed, completed = (
            round((export.get(f"{kind}_count") or {}).get("avg", 0)) for kind in ("error_request", "request")
        )
        why = f", as {failed:,} of {failed + completed:,} requests failed" if failed else ""
        result |= {"valid": False, "invalid_reason": f"the client stopped before its time was up{why}"}
    corpus = re.search(r"semianalysis_cc_traces_weka_(\w+)", json.dumps(export.get("input_config")))
    result |= {"traffic": f"corpus={corpus[1]}"} if corpus else {}
    return result | {"submission_valid": metadata.get("submission_valid")}


def exchanges_in(lines: Iterable[bytes | str]) -> Iterator[Exchange]:
    for record in (json.loads(line) for line in lines if line.strip()):
        about, metrics = record["metadata"], record.get("metrics") or {}
        if record.get("error") or about.get("benchmark_phase") not in (None, "profiling"):
            continue
        counts = (round(_value(metrics, f"{side}_sequence_length")) for side in ("input", "output"))
        names = ("time_to_first_token", "request_latency", "inter_token_latency", "full_response_inter_token_latency")
        times = (_value(metrics, name) / 1000 for name in names)
        yield Exchange._make((about["request_start_ns"] / 1e9, about["request_end_ns"] / 1e9, *counts, *times))


def _value(metrics: Mapping[str, Any], name: str) -> float:
    entry = metrics.get(name)
    return float((entry.get("value") if isinstance(entry, dict) else entry) or 0)
