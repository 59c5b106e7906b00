"""GPUs: their memory, their faults, and NVLink between nodes."""

from __future__ import annotations

import re

from launcher.runtime.diagnose.records import LogRecord
from launcher.runtime.diagnose.signature import Signature
from launcher.runtime.diagnose.signatures.effects import NCCL_FAILED, TRANSFER_FAILED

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


def read_exhaustion(record: LogRecord) -> tuple[str, str] | None:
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


def read_shortfall(record: LogRecord) -> tuple[str, str] | None:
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


SIGNATURES = (
    # NCCL calls this `out of memory`, but it is the switches' multicast groups that have run out.
    Signature(
        "nvls_unavailable",
        "NCCL could not set up NVLink SHARP",
        "set NCCL_NVLS_ENABLE=0; or have the site look at the Fabric Manager",
        (r"nvls\.cc:\d+ .*NCCL WARN (?:Cuda failure|Failed)", r"Failed to bind NVLink SHARP"),
    ),
    Signature(
        "gpu_memory_exhausted",
        "a GPU ran out of memory",
        "lower mem-fraction-static (in vLLM gpu-memory-utilization, in TensorRT-LLM free_gpu_memory_fraction), "
        "or the number of tokens in a batch",
        (
            r"(?:CUDA|HIP) (?:error: )?out of memory",
            r"OutOfMemoryError",
            r"Cuda failure (?:2 )?'out of memory'",
            r"CUDA_ERROR_OUT_OF_MEMORY",
            r"CUDA runtime error(?! in :?:?cuda(?:Host|MallocHost)).*out of memory",
            r"Failed: CUDA error .*'out of memory'",
            r"Triton Error \[CUDA\]: out of memory",
            r"non-zero status: 2 cuMem(?:Create|Alloc) failed",
            r"CUBLAS_STATUS_ALLOC_FAILED",
        ),
        reading=read_exhaustion,
    ),
    Signature(
        "gpu_memory_exhausted",
        "another process holds part of the GPU's memory",
        OCCUPIED_FIX,
        (r"memory capacity is unbalanced", r"Free memory on device .*is less than desired"),
    ),
    Signature(
        "gpu_memory_exhausted",
        "the engine's share of the GPU's memory leaves too little for the KV cache",
        "raise mem-fraction-static (in vLLM gpu-memory-utilization), shorten the context, "
        "or give each worker more GPUs",
        (
            r"Error: .*(?:increase|raise) --mem-fraction-static",
            r"Not enough memory\. Please try to increase",
            r"weights leave no GPU memory",
            r"Not enough GPU memory for hybrid",
            r"No available memory for the cache blocks",
            r"larger than the available KV cache memory",
            r"larger than the maximum number of tokens that can be stored in KV cache",
        ),
        reading=read_shortfall,
    ),
    Signature(
        "gpu_memory_exhausted",
        "the engine took on more requests than its KV cache holds",
        "lower max-running-requests or chunked-prefill-size, or raise mem-fraction-static to enlarge the cache",
        (
            r"Out of memory\. Try to lower your batch size",
            r"alloc_req_slots runs out of memory",
            r"is full! (?:There is a )?bug in memory estimation",
        ),
    ),
    Signature(
        "imex_not_working",
        "multi-node NVLink memory cannot be shared: the job has no working IMEX channel",
        "check that nvidia-imex runs on each node, and that the container gets /dev/nvidia-caps-imex-channels",
        (
            r"MNNVL .*is available but not (?:working|supported)",
            r"cuMemImportFromShareableHandle.*(?:fail|error)",
            r"cuMemExportToShareableHandle.*(?:fail|error)",
            r"cuMemCreate.*(?:fail|error).*(?:\b800\b|not.permitted)",
            r"non-zero status: 800 cuMemCreate failed",
            r"multi-node NVLINK support is requested but not supported",
            r"IMEX.*(?:not (?:running|configured|found|ready)|failed|denied)",
            r"nvidia-caps-imex-channels.*(?:No such file|Permission denied)",
        ),
        symptoms=(*TRANSFER_FAILED, *NCCL_FAILED),
    ),
    Signature(
        "gpu_fault",
        "a GPU reported a fault",
        "exclude this node with sbatch_directives.exclude, submit again, and tell the site",
        (r"uncorrectable (?:ECC|NVLink) error", r"has fallen off the bus", r"NVRM: Xid", r"GPU is lost"),
    ),
    Signature(
        "gpu_fault",
        "a GPU kernel crashed",
        "this is more often the engine's bug than the node's: try another image, or another attention or MoE backend; "
        "CUDA_LAUNCH_BLOCKING=1 shows which kernel it is",
        (
            r"an illegal (?:memory access|instruction) was encountered",
            r"CUDA error: (?:an illegal|misaligned|device-side assert)",
            r"Assertion `[^`]+` failed",
            r"unspecified launch failure",
            r"CUDA_ERROR_(?:ILLEGAL_ADDRESS|LAUNCH_FAILED)",
        ),
        depends_on_part=True,
        # DeepEP's kernels crash on purpose when a peer does not answer.
        general=True,
    ),
    Signature(
        "image_mismatch",
        "the image was not built for this node's GPU or driver",
        "use an image that is built for this GPU, with a CUDA version that the driver supports (nvidia-smi shows it)",
        (
            r"no kernel image is available for execution",
            r"CUDA driver version is insufficient",
            r"NVIDIA driver on your system is too old",
            r"PTX was compiled with an unsupported toolchain",
            r"unsupported display driver / cuda driver combination",
            r"Unsupported gpu architecture",
            r"is not defined for option 'gpu-name'",
        ),
    ),
)
