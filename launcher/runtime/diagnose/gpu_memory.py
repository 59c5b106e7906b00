"""Reads from an out-of-memory error who holds the GPU's memory, since each holder calls for another fix."""

from __future__ import annotations

import re

from launcher.runtime.diagnose.records import Record

_SIZE = r"(\d{1,9}(?:\.\d{1,4})?) (bytes|[KMG]iB)"
_GIB = {"bytes": 2**-30, "KiB": 2**-20, "MiB": 2**-10, "GiB": 1.0}
#: Other ranks' contexts take a little of each GPU even in a healthy job.
_OTHERS_SHARE = 0.1
_LOADING = ("load_model", "load_weights", "create_weights", "_initialize_model")
_CAPTURING = ("capture", "capture_model", "capture_one_batch_size", "capture_one_shape")

OCCUPIED_FIX = (
    "find that process with nvidia-smi on the node and end it, or exclude the node; "
    "if two workers share the GPU on purpose, their memory fractions must add up to less than 1"
)


def read_exhaustion(record: Record) -> tuple[str, str] | None:
    """Return a message and a fix for torch's error, or None if the engine's own caches have filled the GPU."""
    total = sum(_sizes(f"total capa[a-z]{{3,4}} of {_SIZE}", record.text)[:1])
    if total and (others := _held_by_others(record.text, total)) > total * _OTHERS_SHARE:
        return f"another process holds {others:.0f} GiB of the GPU's {total:.0f} GiB", OCCUPIED_FIX
    functions = {frame.rpartition(":")[2] for frame in record.frames}
    if functions.intersection(_LOADING):
        fix = "give each worker more GPUs, or use quantized weights; no memory fraction changes this"
        return "the weights do not fit in the GPU's memory", fix
    if functions.intersection(_CAPTURING):
        fix = "lower the CUDA graph batch size (cuda-graph-max-bs), or lower mem-fraction-static"
        return "a GPU ran out of memory while capturing CUDA graphs", fix
    return None


def read_shortfall(record: Record) -> tuple[str, str] | None:
    """Return a message and a fix with the fraction that SGLang asks for, if it names one."""
    if not (least := re.search(r"--mem-fraction-static above (\d\.\d{1,6})", record.text)):
        return None
    if float(least[1]) >= 1:
        return "the weights leave no room for the KV cache", "give each worker more GPUs, or use quantized weights"
    fix = (
        f"raise mem-fraction-static well above {least[1]}, which the weights alone take, or give each worker more GPUs"
    )
    return "mem-fraction-static leaves no room for the KV cache", fix


def _held_by_others(text: str, total: float) -> float:
    own = _sizes(f"this process has {_SIZE}", text)
    if not own:
        # In a container torch cannot find its own pid, and lists itself among the others.
        allocated = sum(_sizes(f"allocated memory {_SIZE}", text))
        own = sorted(size for size in _sizes(rf"Process \d{{1,9}} has {_SIZE}", text) if size >= allocated)
    free = _sizes(f"of which {_SIZE}", text)
    return total - free[0] - own[0] if own and free else 0.0


def _sizes(pattern: str, text: str) -> list[float]:
    return [float(number) * _GIB[unit] for number, unit in re.findall(pattern, text)]
