"""The Slurm lab (see tests/lab/slurm-lab), as the tests use it."""

import os
import re
import subprocess
from collections import Counter
from pathlib import Path

from tests.support.command import eventually

SCRIPT = Path(__file__).parents[1] / "lab" / "slurm-lab"


class Lab:
    def __init__(self, directory, nodes=10, conf=""):
        self.env = {"SLURM_LAB_DIR": str(directory), "SLURM_LAB_CONF": conf}
        self.directory = Path(directory)
        self.nodes = nodes
        self._mounts, self._killed, self._hung = [], set(), set()

    def __enter__(self):
        self("up", str(self.nodes))
        return self

    def __exit__(self, *error):
        self("down")

    def __call__(self, *args):
        done = subprocess.run([SCRIPT, *args], env=os.environ | self.env, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def slurm(self, *command):
        return self("run", *command)

    def queue(self):
        """Return the jobs that have not ended."""
        return self.slurm("squeue", "-h", "-o", "%A").split()

    def field(self, run, name):
        return re.search(rf"\b{name}=(.*?)(?= \w+=|$)", self.slurm("scontrol", "show", "job", run.id), re.MULTILINE)[1]

    def final_state(self, run, seconds=120):
        eventually(lambda: run.id not in self.queue(), seconds, f"the end of job {run.id}")
        return self.field(run, "JobState")

    def mount(self, node, folder, path):
        """Let the jobs of one node see `folder` at `path`, until the lab is cleared."""
        self("mount", node, str(folder), str(path))
        self._mounts.append((node, str(path)))

    def kill(self, node):
        self._killed.add(node)
        self("kill-node", node)

    def freeze(self, node):
        """Only for a minute: the nodes share their processes, so the others' sentinels find these stopped."""
        self._hung.add(node)
        self("hang-node", node)

    def hang(self, node):
        """Let it fall silent for good. No peer sees a socket close."""
        self.freeze(node)
        self.kill(node)

    def give_up(self, node):
        """Do what Slurm does after SlurmdTimeout. A short timeout would also lose nodes that are only slow."""
        self._killed.add(node)
        self.slurm("scontrol", "update", f"NodeName={node}", "State=DOWN", "Reason=Not responding")

    def revive(self):
        """Bring back the nodes that were killed or hung."""
        while self._hung:
            self("wake-node", self._hung.pop())
        if self._killed:
            # Slurm would otherwise take a minute or more to find that their jobs have ended.
            for state in ("DOWN", "RESUME"):
                self.slurm("scontrol", "update", f"NodeName={','.join(self._killed)}", f"State={state}", "Reason=Lab")
            self._killed.clear()
            self("up")

    def unpacked(self):
        """Return how often the stand-in has unpacked each (node, image's last part) since the lab was cleared."""
        log = self.directory / "log" / "unpacked.log"
        lines = log.read_text().splitlines() if log.exists() else []
        return Counter((node, image.rpartition("/")[2]) for node, image in (line.split(" ", 1) for line in lines))

    def containers(self):
        """Return all that is in the nodes' folders of containers."""
        return sorted(f"{path.parent.name}/{path.name}" for path in self.directory.glob("containers/*/*"))

    def clear(self):
        (self.directory / "remove.hold").unlink(missing_ok=True)
        self.revive()
        while self._mounts:
            self("unmount", *self._mounts.pop())
        if jobs := self.queue():
            self.slurm("scancel", *jobs)
            eventually(lambda: not self.queue(), 90, "an empty queue")
        self("pyxis")
        for log in ("unpacked.log", "removed.log"):
            (self.directory / "log" / log).unlink(missing_ok=True)
        # A test may have killed a node or a job that had containers. Their mounts go with their folders.
        for path in self.directory.glob("containers/*/*"):
            path.rmdir() if path.is_dir() else path.unlink()


def fake_image(path, without=(), **variables):
    """Write an image for the pyxis stand-in: the host's files but for those `without`, and these variables."""
    lines = ["#fake-image", *(f"-{file}" for file in without), *(f"{k}={v}" for k, v in variables.items())]
    path.write_text("\n".join(lines) + "\n")
    return str(path)
