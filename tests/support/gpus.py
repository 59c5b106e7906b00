"""A stand-in for NVML, and samples of GPUs as a job leaves them."""

import json
import subprocess
from dataclasses import asdict
from pathlib import Path

from launcher.programs.gpus.samples import HEADER, SampledNode, file_of


def fake_nvml(folder, faults=""):
    """Build the stand-in (see tests/lab/fake-nvml.c), and return the variables under which it is found."""
    source = Path(__file__).parents[1] / "lab" / "fake-nvml.c"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", folder / "libnvidia-ml.so.1", source], check=True)
    return {"LD_LIBRARY_PATH": str(folder), "FAKE_NVML": faults}


def put_samples(logs, node, found, gpus=4, **more):
    devices = [{"index": n, "uuid": f"GPU-{node}-{n}", "name": "NVIDIA GB200"} for n in range(gpus)]
    about = SampledNode(f"tray{node}", "nvml", devices=devices, **{"clock_ahead_seconds": 0, **more})
    (logs / "gpus").mkdir(parents=True, exist_ok=True)
    (logs / file_of(node, "json")).write_text(json.dumps(asdict(about)))
    with open(logs / file_of(node, "csv"), "w") as stream:
        stream.write(HEADER)
        stream.writelines(reading.as_line() for reading in found)
