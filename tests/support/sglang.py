"""Real SGLang on a CPU, in the environment that scripts/sglang-env builds."""

import os
import shutil
from pathlib import Path

from tests.support.lab import fake_image
from tests.support.recipes import changed

ENV = Path(os.environ.get("PDCTL_TEST_ENV") or Path.home() / ".cache" / "pdctl-test")
PYTHON = ENV / "sglang" / "bin" / "python3"
MODEL = ENV / "gpt2"
#: The release that it has. No release of Dynamo runs beside a newer one.
RELEASE = "0.5.23"
#: Other releases of the engines and of Dynamo, each unpacked in a folder to put before the environment's own.
RELEASES = ENV / "releases"
NEWEST = "1.0.1"
SHIM = Path(__file__).parents[1] / "lab" / "cpu-shim"

VARIABLES = {
    "PYTHONPATH": str(SHIM),
    "SGLANG_USE_CPU_ENGINE": "1",
    "OMP_NUM_THREADS": "1",
    "HF_HUB_OFFLINE": "1",
    "TRITON_INTERPRET": "1",
    # With several ranks, torch.compile would spend half a minute in the C++ compiler.
    "TORCHDYNAMO_DISABLE": "1",
    "SGLANG_PYSPY_DUMP_BEFORE_CRASH": "0",
    "SGLANG_CUDA_COREDUMP_BEFORE_CRASH": "0",
}
FLAGS = {
    "served-model-name": "gpt2",
    "device": "cpu",
    # A CPU without AMX is many times slower in 16 bits.
    "dtype": "float32",
    "attention-backend": "torch_native",
    "sampling-backend": "pytorch",
    "grammar-backend": "none",
    "max-total-tokens": 4096,
    "context-length": 1024,
    "disable-overlap-schedule": True,
    "enable-metrics": True,
    # Otherwise each idle scheduler takes a whole core.
    "sleep-on-idle": True,
}
HICACHE = {
    "enable-hierarchical-cache": True,
    "hicache-ratio": 2,
    "hicache-io-backend": "direct",
    "hicache-mem-layout": "page_first_direct",
}
STORE_FLAGS = {
    "hicache-storage-backend": "mooncake",
    "hicache-storage-prefetch-policy": "wait_complete",
    "hicache-storage-backend-extra-config": {"prefetch_threshold": 16},
}
STORE_ENV = {"MOONCAKE_PROTOCOL": "tcp", "MC_FORCE_TCP": "1", "MOONCAKE_GLOBAL_SEGMENT_SIZE": str(256 << 20)}
TRANSFER = {"disaggregation-transfer-backend": "mooncake_tcp"}
#: The name comes after the first token, so decode can give it only from the KV cache that prefill sent.
#: The model is sure of its next six tokens; after those, rounding could change its answer.
QUESTION = "The cat is called Marmalade Jones. " * 2 + "The cat is"
ANSWER = "Marmalade Jones"


def cpu_recipe(folder, probe_flags=False, newest=False):
    """Return a recipe with one prefill and one decode worker, each on its own node, in a stand-in container."""
    # The stand-in drops writes, so the image gets a mounted cache for compiled extensions.
    cache = ENV / "cache"
    cache.mkdir(exist_ok=True)
    caches = {"TORCH_EXTENSIONS_DIR": "/cache/extensions"}
    own = variables() | caches
    own |= {} if probe_flags else {"PDCTL_TEST_NO_FLAG_PROBE": "1"}
    own |= {"PYTHONPATH": f"{RELEASES / f'sglang-{NEWEST}'}:{SHIM}"} if newest else {}
    image = fake_image(folder / "sglang.sqsh", PATH=f"{PYTHON.parent}:/usr/sbin:/usr/bin:/bin", **own)
    # The lab has no default route for the programs to guess their addresses from.
    env = {
        "SGLANG_HOST_IP": "{node_ip}",
        "MC_TCP_BIND_ADDRESS": "{node_ip}",
        "GLOO_SOCKET_IFNAME": "@fabric.socket-ifname",
    }
    decode = {"disaggregation-decode-retraction-backup": "cpu_tensor"}
    return {
        "schema": 2,
        "name": "gpt2",
        "model": {"path": str(MODEL), "container": image},
        "resources": {"gpus_per_node": 1},
        "extra_mount": [f"{cache}:/cache"],
        "dynamo": {"install": False},
        "frontend": {"enable_multiple_frontends": False},
        "health_check": {"max_attempts": 40},
        "roles": {
            "prefill": {"workers": 1, "env": env, "args": FLAGS | TRANSFER},
            "decode": {"workers": 1, "env": env, "args": FLAGS | TRANSFER | decode},
        },
    }


def variables():
    """Each worker would spend seconds on importing the models that no test uses."""
    homes = (ENV / "sglang/lib/python3.11/site-packages", RELEASES / f"sglang-{NEWEST}")
    modules = (module for home in homes for module in home.glob("sglang/srt/models/*.py"))
    unused = sorted({module.stem for module in modules} - {"gpt2", "qwen3"})
    return VARIABLES | {"SGLANG_DISABLED_MODEL_ARCHS": ",".join(unused)}


def with_tiny_model(recipe, folder):
    """Swap in a made-up model with random weights. It is far quicker."""
    model = folder / "model"
    shutil.copytree(MODEL, model, ignore=shutil.ignore_patterns("*.safetensors", ".cache"))
    shutil.copy(SHIM / "tiny-qwen3-config.json", model / "config.json")
    roles = {role: {"args": {"load-format": "dummy"}} for role in recipe["roles"]}
    return changed(recipe, model={"path": str(model)}, roles=roles)
