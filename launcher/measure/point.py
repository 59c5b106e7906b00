"""A measured point: the one reader of result files, whoever wrote them, and the one rule for whether a point counts.

Reading leaves every figure a finite number and every count an integer, so nothing that uses a result has to ask.
"""

from __future__ import annotations

import io
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from launcher.measure.agentic import (
    AGENTIC,
    AGENTX_FAILURE_RATE,
    INTERACTIVITIES,
    REQUESTS_FILE,
    from_agentx,
    is_of_agentx,
)
from launcher.measure.cache_use import CACHE_FIGURES
from launcher.measure.convert import from_aiperf, from_lm_eval
from launcher.measure.marks import KINDS, MARKS, SPOILERS
from launcher.values import Value, replace

RESULT_FILES = "*results_concurrency_*.json"
ROLLOUT_FILES = "replay/rollout_*.json"
#: True in a result whose concurrency `concurrencies: auto` chose.
SEARCHED = "concurrency_searched"
#: In the result of a point that a search cut short: why it did.
ENDED_EARLY = "ended_early"
#: True in a result that a lost node spoilt, and that another takes the place of. Its figures may be anything.
MEASURED_AGAIN = "measured_again"
AIPERF_FILE = "profile_export_aiperf.json"
_REQUIRED = ("output_throughput", "total_token_throughput")
_REQUEST_COUNTS = ("num_prompts", "completed", "failed")
_COUNTS = frozenset((*_REQUEST_COUNTS, "max_concurrency", "rollout_id", "total_input_tokens", "total_output_tokens"))
_FIGURE_ENDINGS = ("duration", "_ms", "_throughput", "_goodput", "failure_rate", "_time_unix", "_at", "_token_seconds")
#: A figure outside these is no measurement, and dividing by it or drawing it would overflow.
_SMALLEST, LARGEST = 1e-12, 1e18
_LATENCY = re.compile(r"((?:mean|median|std|p[0-9][0-9.]*)_(?:ttft|tpot|itl|e2el|full_response_itl|e2e_norm_tpot))_ms")
#: The figures that a point takes from its result as they are.
_COPIED = (*CACHE_FIGURES, *(f"std_{name}" for name in INTERACTIVITIES.values()))
_GPUS = re.compile(r"gpus_([0-9]{1,9})(?:_ctx_([0-9]{1,9})_gen_([0-9]{1,9}))?")
#: The key that tells a result's weights from others of the same name.
MODEL = "model_identity"
#: How the `invalid_reason` of a disturbed point begins. Its own figures are sound, so it fails no job.
DISTURBED = "disturbed: "


class Unreadable(Exception):
    """A file has the name of a result, and cannot be read as one."""


class WorkloadKey(NamedTuple):
    """What was sent, and to which weights. srtctl's and older results state only the name."""

    #: As it is shown: the name of the result's folder.
    name: str
    #: The settings that define what was sent and the digest of its data, each as one word.
    traffic: str = ""
    model: str = ""

    def __str__(self) -> str:
        return " ".join(filter(None, (self.name, self.traffic, self.model and f"model={self.model}")))


@dataclass(frozen=True, eq=False)
class Point:
    """One result, or one that a failed job should have had. It is valid unless it has a `reason`."""

    key: WorkloadKey
    concurrency: int | None
    reason: str | None
    file: Path | None = None
    result: Mapping[str, Any] = field(default_factory=dict)
    #: Times in seconds, tokens a second for one user, and where its job is known, rates per GPU and power.
    metrics: Mapping[str, float] = field(default_factory=dict)
    #: Only a replayed rollout has this.
    rollout: int | None = None
    marks: tuple[str, ...] = ()
    #: What happened to the job while it was measured, in sentences.
    incidents: tuple[str, ...] = ()

    @property
    def workload(self) -> str:
        return self.key.name

    @property
    def label(self) -> str:
        return f"concurrency {self.concurrency}" if self.rollout is None else f"rollout {self.rollout}"

    @property
    def kinds(self) -> tuple[str, ...]:
        """The marks that keep it from being compared with a point that does not have them."""
        return tuple(mark for mark in self.marks if mark in KINDS)

    @property
    def spoilt_by(self) -> str | None:
        """Why it does not measure the deployment, however sound its figures are."""
        others = (SPOILERS[m] for m in self.marks if m in SPOILERS and not (m == "disturbed" and self.incidents))
        return " and ".join((*self.incidents, *others)) or None

    @property
    def counts(self) -> bool:
        """Whether it may be ranked, or pass a gate."""
        return not (self.reason or self.spoilt_by)

    @property
    def is_screen(self) -> bool:
        return "screen" in self.marks

    @property
    def steers(self) -> bool:
        """Whether a search may go by it. A screen is for that alone, and one that it ended may have lost requests."""
        marks = tuple(mark for mark in self.marks if mark != "screen")
        return replace(self, marks=marks, reason=None if ENDED_EARLY in self.result else self.reason).counts

    @property
    def is_measured_again(self) -> bool:
        return self.result.get(MEASURED_AGAIN) is True

    @property
    def has_figures(self) -> bool:
        """A point that a lost node cut short has only zeros in their place."""
        return not self.is_measured_again or bool(self.result.get("duration"))

    @property
    def is_searched(self) -> bool:
        return self.result.get(SEARCHED) is True

    @property
    def is_agentic(self) -> bool:
        return self.result.get(AGENTIC) is True

    @property
    def speed_key(self) -> str:
        """The figure of one user's tokens a second that InferenceX's front has for such a point."""
        if not self.is_agentic:
            return "median_intvty"
        return "p90_full_response_intvty" if "p90_full_response_intvty" in self.metrics else "p90_intvty"

    @property
    def speed(self) -> float:
        """That figure, or 0 if it was not measured."""
        return self.metrics.get(self.speed_key, 0)


def point_of(result: Mapping[str, Any], name: str = "", max_failure_rate: float = 0) -> Point:
    """Its figures get InferenceX's names. It carries some marks itself, and keeps them wherever it is copied."""
    metrics = {match[1]: value / 1000 for key, value in result.items() if (match := _LATENCY.fullmatch(key))}
    for latency in [latency for latency, seconds in metrics.items() if seconds]:
        statistic, _, timed = latency.partition("_")
        if timed in INTERACTIVITIES:
            metrics[f"{statistic}_{INTERACTIVITIES[timed]}"] = 1000 / result[f"{latency}_ms"]
    metrics |= {name: figure for name in _COPIED if (figure := number(result.get(name))) is not None}
    key = WorkloadKey(name, str(result.get("traffic") or ""), str(result.get(MODEL) or ""))
    reason = None if result.get(MEASURED_AGAIN) is True else why_invalid(result, max_failure_rate)
    point = Point(key, result.get("max_concurrency", 0), reason, None, result, metrics)
    marks = tuple(mark for mark in MARKS if result.get(mark) is True)
    return replace(point, marks=marks, incidents=tuple(result.get("incidents", ())))


def find_results(logs: Path) -> list[Path]:
    results = sorted([*logs.glob(f"*/{RESULT_FILES}"), *logs.glob(ROLLOUT_FILES)])
    if results:
        return results
    # pdctl converts what aiperf leaves. srtctl, and a recipe's own command, do not.
    exports = (path for depth in (1, 2, 3) for path in logs.glob("*/" * depth + AIPERF_FILE))
    return sorted(path for path in exports if "warmup" not in path.parent.name)


def find_scores(logs: Path) -> list[Path]:
    return sorted(logs.glob("accuracy/scores_*.json")) or sorted(logs.glob("eval_results/results*.json"))


def holds_scores(path: Path) -> bool:
    return path.parent.name in ("accuracy", "eval_results")


def read_point(path: Path, max_failure_rate: float = 0) -> Point:
    """Raises Unreadable."""
    data, workload, rollout = read_json(path), path.parent.name, None
    if path.name == AIPERF_FILE:
        data = from_aiperf_files(data, path.parent) if "request_count" in data or "error_request_count" in data else {}
        # srtctl puts the concurrency and the time in the folder's name.
        workload = "aiperf " + re.sub(r"(_(c|conc_?)[0-9]+)?(_[0-9]{8}_[0-9]{6})?$", "", workload)
        if data.get(AGENTIC):
            workload, data["max_failure_rate"] = "agentx", max_failure_rate or AGENTX_FAILURE_RATE
    if named := re.fullmatch(r"rollout_([0-9]{1,9})\.json", path.name):
        rollout = (result := _as_result(data, "duration")).get("rollout_id", int(named[1]))
    else:
        result = _as_result(data, "max_concurrency")
    return replace(point_of(result, workload, max_failure_rate), file=path, rollout=rollout)


def from_aiperf_files(export: Mapping[str, Any], folder: Path, concurrency: int | None = None) -> dict[str, Any]:
    """Convert aiperf's summary, and for AgentX the requests that `folder` has beside it. Raises Unreadable."""
    try:
        result = from_aiperf(export, concurrency)
        if not is_of_agentx(export):
            return result
        with open(folder / REQUESTS_FILE, "rb") if (folder / REQUESTS_FILE).exists() else io.BytesIO() as requests:
            return result | from_agentx(export, requests)
    except OSError as error:
        raise Unreadable(f"{REQUESTS_FILE} cannot be read: {error.strerror}") from error
    except (AttributeError, LookupError, TypeError, ValueError, OverflowError, RecursionError):
        raise Unreadable("it is not in aiperf's format, or the list of requests beside it is cut short") from None


class Scores(Value):
    """One evaluation: its tool, each score by its name, and for those that say so, the answers that it rests on."""

    tool: str
    values: Mapping[str, float]
    counts: Mapping[str, int]


def read_scores(path: Path) -> Scores:
    """Raises Unreadable."""
    data = read_json(path)
    try:
        scores, counts = (data["scores"], data.get("counts") or {}) if "scores" in data else from_lm_eval(data)
        known = {_text(metric): value for metric, value in scores.items() if number(value) is not None}
        counts = {_text(metric): round(count) for metric, count in counts.items() if number(count)}
    except (KeyError, AttributeError, TypeError, OverflowError):
        raise Unreadable("it has no scores") from None
    return Scores(_text(str(data.get("tool", "lm-eval"))), known, counts)


def is_more_better(score: str) -> bool:
    return not re.search("perplexity|bits_per_byte", score)


def read_json(path: Path) -> dict[str, Any]:
    """Return a file's object, in which 40.0 is 40. Raises Unreadable."""
    try:
        if not path.is_file():
            raise Unreadable("it is not a file")
        value = json.loads(path.read_bytes(), object_hook=_with_integers)
    except OSError as error:
        raise Unreadable(str(error.strerror)) from error
    except json.JSONDecodeError as error:
        raise Unreadable(f"it is cut short, or not JSON (line {error.lineno}: {error.msg})") from None
    except (ValueError, RecursionError):
        raise Unreadable("it is not JSON") from None
    if not isinstance(value, dict):
        raise Unreadable("it is not a JSON object")
    return value


def number(value: Any) -> float | None:
    """Return a figure, or None for anything that cannot be one."""
    is_figure = isinstance(value, (int, float)) and not isinstance(value, bool) and 0 <= value < LARGEST
    return value if is_figure else None


def failure_rate(result: Mapping[str, Any]) -> float | None:
    """Return the share of a result's requests that failed, or None if it does not say."""
    failed, sent = _failures(result)
    rates = (failed / sent if sent else None, result.get("failure_rate"))
    return max((rate for rate in rates if rate is not None), default=None)


def why_invalid(result: Mapping[str, Any], max_failure_rate: float = 0) -> str | None:
    """Return why a result is not valid, or None. Other clients than ours do not say, so its counts are checked too.

    The result's own `max_failure_rate` beats the one that is given.
    """
    if result.get("valid") is False and not str(result.get("invalid_reason")).startswith(DISTURBED):
        return str(result.get("invalid_reason") or result.get("reason") or "its client marked it invalid")
    (failed, sent), rate = _failures(result), failure_rate(result)
    limit = result.get("max_failure_rate", max_failure_rate)
    if failed and rate is None:
        return f"{failed:,} requests failed"
    if rate and (rate > limit or rate >= 1):
        share = f"{failed:,} of {sent:,} requests" if failed and sent else f"{rate * 100:.3g}% of the requests"
        return f"{share} failed" + (f", and at most {limit * 100:.3g}% may" if 0 < limit < 1 else "")
    if not result.get("output_throughput") or result.get("total_output_tokens") == 0:
        return "no tokens came back"
    return "no request completed" if result.get("completed") == 0 else None


def _failures(result: Mapping[str, Any]) -> tuple[int, int]:
    """Return how many requests failed, and how many were sent. The second is 0 if it is not known."""
    sent, completed, failed = result.get("num_prompts", 0), result.get("completed"), result.get("failed", 0)
    if completed is None:
        return failed, sent and max(sent, failed)
    return max(failed, sent - completed), max(sent, completed + failed)


def _as_result(data: Mapping[str, Any], also: str) -> dict[str, Any]:
    """Return a result without its lists of samples. Raises Unreadable if it lacks a figure that results have."""
    result: dict[str, Any] = {}
    for key, value in data.items():
        if _is_figure(key):
            if (figure := number(_unquoted(value))) is not None:
                result[key] = round(figure) if key in _COUNTS else figure if figure >= _SMALLEST else 0
        elif key == "incidents":
            result[key] = [_text(str(sentence)) for sentence in value] if isinstance(value, list) else []
        elif isinstance(value, str):
            result[key] = _text(value)
        elif isinstance(value, bool) or number(value) is not None:
            result[key] = value
    if missing := [key for key in (also, *_REQUIRED) if key not in result]:
        raise Unreadable(f"it is not a benchmark result: it has no figure for {', '.join(missing)}")
    # pandas and shell scripts have their own ways to write false.
    if "valid" in result:
        result["valid"] = str(result["valid"]).lower() not in ("false", "0")
    for key in _REQUEST_COUNTS:
        # NaN is how pandas writes a count that it does not have.
        if key not in result and type(value := _unquoted(data.get(key))) in (int, float) and value == value:
            result |= {"valid": False, "invalid_reason": f"its {key} is {str(value)[:24]}, which is not a count"}
    return result


@lru_cache(maxsize=1024)
def _is_figure(key: str) -> bool:
    return key in _COUNTS or key.endswith(_FIGURE_ENDINGS)


def _unquoted(value: Any) -> Any:
    """A shell script may write a number as text."""
    try:
        return _whole(float(value)) if isinstance(value, str) else value
    except ValueError:
        return value


def _with_integers(mapping: dict[str, Any]) -> dict[str, Any]:
    return {key: _whole(value) for key, value in mapping.items()}


def _whole(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < LARGEST else value


def _text(value: str) -> str:
    """JSON can hold half of a character, which no file or terminal can."""
    return value.encode("utf-8", "replace").decode()


class Gpus(Value):
    """The GPUs of a job's workers. Aggregated workers both prefill and decode, so all three are equal for them."""

    total: int
    prefill: int
    decode: int

    @staticmethod
    def of(prefill: int, decode: int, agg: int) -> Gpus | None:
        total = prefill + decode + agg
        return Gpus(total, prefill + agg or total, decode + agg or total) if total else None

    def rates(self, result: Mapping[str, Any]) -> dict[str, float]:
        """Return a result's tokens a second for each GPU, under InferenceX's names."""
        total, output = result["total_token_throughput"], result["output_throughput"]
        readers, writers = (self.total, self.total) if result.get(AGENTIC) is True else (self.prefill, self.decode)
        rates = {"tput_per_gpu": total / self.total, "output_tput_per_gpu": output / writers}
        return rates | {"input_tput_per_gpu": (total - output) / readers}


def gpus_in(name: str) -> tuple[int, int, int] | None:
    """Return all, prefill and decode GPUs, from the name of a result file. The last two are 0 if aggregated."""
    match = _GPUS.search(name)
    return (int(match[1]), int(match[2] or 0), int(match[3] or 0)) if match else None
