"""Runs `pdctl` as a user does, here or on the lab's login node, and reads what its jobs leave."""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from tests.support.recipes import write

BIN = Path(sys.executable).parent


def eventually(condition, seconds=60, what="the condition"):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"{what} did not come about in {seconds} s"
        time.sleep(0.05)
    return value


@dataclass
class Done:
    status: int
    out: str
    err: str

    @property
    def objects(self):
        return [json.loads(line) for line in self.out.splitlines()]


@dataclass
class Run:
    """A job's output directory."""

    path: Path

    @property
    def id(self):
        return self.path.name

    def events(self, kind=None):
        path = self.path / "events.jsonl"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [event for event in map(json.loads, lines) if kind in (None, event["event"])]

    def await_event(self, kind, seconds=120, **fields):
        def found():
            ended = self.events("ended")
            matches = [event for event in self.events(kind) if fields.items() <= event.items()]
            assert matches or not ended, f"the job ended before {kind}:\n{self.story()}"
            return matches

        return eventually(found, seconds, f"{kind} in {self.path}")[0]

    def log(self, pattern):
        return "".join(path.read_text(errors="replace") for path in sorted((self.path / "logs").glob(pattern)))

    def story(self):
        return self.log("sweep_*.log")[-6000:]

    def results(self):
        return {path.name: json.loads(path.read_text()) for path in self.path.glob("logs/*/results_*.json")}

    def processes(self):
        """Return the live processes that this job started, on any node."""
        found = []
        for process in psutil.process_iter():
            try:
                if process.environ().get("SRTCTL_OUTPUT_DIR") == str(self.path) or str(self.path) in process.cmdline():
                    found.append(process)
            except psutil.Error:
                continue
        return found

    def assert_nothing_left(self):
        eventually(lambda: not self.processes(), 15, f"the end of {[p.name() for p in self.processes()]}")


@dataclass
class Pdctl:
    """`pdctl`, run in a folder of its own. `prefix` takes it to another machine."""

    cwd: Path
    prefix: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)

    def environment(self):
        own = {name: value for name, value in os.environ.items() if name not in ("SRTSLURM_CONFIG", "RUNNER_NAME")}
        path = f"{BIN}:{os.environ['PATH']}:/usr/sbin"
        return own | {"PATH": path, "XDG_STATE_HOME": str(self.cwd / ".state")} | self.env

    def shell(self, *command, timeout=240, stdin=""):
        done = subprocess.run(
            [*self.prefix, *map(str, command)],
            cwd=self.cwd,
            env=self.environment(),
            input=stdin,
            capture_output=True,
            text=True,
            timeout=timeout,
        )
        return Done(done.returncode, done.stdout, done.stderr)

    def __call__(self, *args, status=0, **options):
        done = self.shell(BIN / "pdctl", *args, **options)
        assert "Traceback" not in done.err or "   | " in done.err, done.err
        assert status is None or done.status == status, done.out[-4000:] + done.err[-4000:]
        return done

    def start(self, *args, **options):
        command = [*self.prefix, str(BIN / "pdctl"), *map(str, args)]
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True} | options
        return subprocess.Popen(command, cwd=self.cwd, env=self.environment(), start_new_session=True, **options)

    def write(self, name, content):
        return write(self.cwd / name, content)

    def launch(self, recipe, *args, **options):
        """Launch a recipe, or a file, and return its runs."""
        file = recipe if isinstance(recipe, Path) else self.write("recipe.yaml", recipe)
        done = self("launch", "-f", file, "--json", *args, **options)
        return [Run(Path(line["output_dir"])) for line in done.objects if line["status"] == "submitted"]

    def status(self, run):
        return self("status", run.path, "--json").objects[0]
