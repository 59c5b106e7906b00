"""The lab of emulated guests with Soft-RoCE (see tests/lab/vm-lab), as the tests use it."""

import os
import re
import subprocess
import tempfile
from pathlib import Path

from tests.support.command import Pdctl, eventually

SCRIPT = Path(__file__).parents[1] / "lab" / "vm-lab"
#: Emulation is slow, and slower on a busy machine. This only ends a hang.
HANG_SECONDS = 1200


class Guests:
    def __init__(self, count=2, rails=1, memory=1024, cpus=1):
        self.count, self.directory = count, Path(tempfile.mkdtemp(prefix="pdctl-vm-"))
        sizes = {"VM_LAB_RAILS": rails, "VM_LAB_MEMORY": memory, "VM_LAB_CPUS": cpus}
        self.env = {"VM_LAB_DIR": str(self.directory), **{name: str(size) for name, size in sizes.items()}}
        self.directory.chmod(0o755)

    def __enter__(self):
        try:
            self("up", str(self.count))
        except BaseException:
            self("down")
            raise
        return self

    def __exit__(self, *error):
        self("down")

    def __call__(self, *args):
        environ = Pdctl(self.directory, env=self.env).environment()
        done = subprocess.run([SCRIPT, *args], env=environ, capture_output=True, text=True, timeout=HANG_SECONDS)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def on(self, node, command):
        """Run a line of shell in a guest."""
        return self("on", node, "bash", "-ec", command)

    def login(self, **cluster):
        """Return the command on the login node, in a new folder that all nodes share, with this cluster file."""
        folder = Path(tempfile.mkdtemp(dir=self.directory / "shared"))
        pdctl = Pdctl(folder, [str(SCRIPT), "run"], dict(self.env), HANG_SECONDS)
        pdctl.write("srtslurm.yaml", {"gpus_per_node": 4, **cluster})
        os.chmod(folder, 0o755)
        return pdctl

    def packets(self, node, device="mlx5_bond_0"):
        """Return how many RDMA packets a device has sent, and how many it has received."""
        counters = self.on(node, f"rdma statistic show link {device}/1")
        return tuple(int(re.search(rf"\b{name} (\d+)", counters)[1]) for name in ("sent_pkts", "rcvd_pkts"))

    def gid_index(self, node, address):
        listed = self.on(node, "ibv_devinfo -v -d mlx5_bond_0")
        return int(re.search(rf"GID\[ *(\d+)\]:\s+::ffff:{re.escape(address)},", listed)[1])

    def clear(self):
        self("run", "scancel", "--partition=batch")
        eventually(lambda: not self("run", "squeue", "-h"), HANG_SECONDS, "an empty queue")
