"""Runs a command on the CPUs that are nearest to this MPI rank's GPU. With `--memory`, in their memory too."""

import os
import subprocess
import sys
from pathlib import Path

from launcher.step_io import NOTE


def main(argv: list[str], devices: Path = Path("/sys/bus/pci/devices")) -> int:
    try:
        rank = int(os.environ.get("SLURM_LOCALID", "0"))
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        gpu = visible.split(",")[rank] if visible else str(rank)
        query = ["nvidia-smi", "--query-gpu=pci.bus_id", "--format=csv,noheader", "-i", gpu]
        bus = subprocess.run(query, capture_output=True, text=True, check=True, timeout=120).stdout.strip()
        # nvidia-smi writes the PCI domain with eight digits, and sysfs with four.
        device = devices / bus[-12:].lower()
        # Bound before it starts, the command passes this on to every thread.
        os.sched_setaffinity(0, cpus_in((device / "local_cpulist").read_text()))
        if argv[0] == "--memory":
            argv = ["numactl", f"--membind={(device / 'numa_node').read_text().strip()}", *argv[1:]]
    except (OSError, ValueError, IndexError, subprocess.SubprocessError) as error:
        print(NOTE, f"numa_cpu_bind found no CPUs for this rank's GPU: {error}", file=sys.stderr)
    else:
        os.execvp(argv[0], argv)
    return 1


def cpus_in(text: str) -> set[int]:
    """Read a kernel's list of CPUs, such as `0-3,8`."""
    spans = [part.split("-") for part in text.strip().split(",")]
    return {cpu for span in spans for cpu in range(int(span[0]), int(span[-1]) + 1)}
