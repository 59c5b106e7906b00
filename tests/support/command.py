"""Runs `pdctl` as a user does, here or on the lab's login node, and reads what its jobs leave."""

import contextlib
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import time
from collections import deque
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from tests.support.recipes import write

BIN = Path(sys.executable).parent
#: What pdctl has printed or recorded in the current test, for tests/support/emitted.py.
printed = deque(maxlen=10_000)


def eventually(condition, seconds=120, what="the condition"):
    """Return the condition's first true value. `seconds` only ends a hang, and is no measure of speed."""
    asked = time.monotonic()
    deadline = asked + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"{what} did not come about in {seconds} s"
        # A condition that runs a command or reads all processes must leave the CPU to what it waits for.
        time.sleep(min(max(0.05, 8 * (time.monotonic() - asked)), 1))
        asked = time.monotonic()
    return value


def has_crashed(stderr):
    """What pdctl quotes from a job's log never starts a line, and a traceback of its own does."""
    return bool(re.search(r"^(?: *\+ Exception Group )?Traceback", stderr, re.MULTILINE))


def mark_of(folder):
    """Return the number that marks every process started from this folder: a limit on file size, of over a petabyte.

    A process can overwrite its environment and its title, and leave its session and its parent. It still has the
    limits that it inherited, and Slurm passes them on to the nodes.
    """
    return (1 << 50) + int.from_bytes(hashlib.sha256(os.fsencode(os.path.realpath(folder))).digest()[:6], "big")


def started_from(*folders):
    """Return the live processes that descend from a command that `Pdctl` ran in one of these folders."""
    marks, found = set(map(mark_of, folders)), []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            if process.rlimit(psutil.RLIMIT_FSIZE)[0] in marks and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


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

    def await_event(self, kind, /, seconds=300, **fields):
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

    def pid(self, name):
        """Return the id of the process here that stands for a step: its srun, or in a local run the step itself."""
        return [event["pid"] for event in self.events("started") if event["process"] == name][-1]

    def processes(self):
        """Return the live processes, on any node, whose environment or command line names this job."""
        found = []
        for process in psutil.process_iter():
            try:
                if process.environ().get("SRTCTL_OUTPUT_DIR") == str(self.path) or str(self.path) in process.cmdline():
                    found.append(process)
            except psutil.Error:
                continue
        return found

    def leftovers(self):
        """Return those processes, and any from the same test that no longer say which job they belong to."""
        found = self.processes()
        for process in started_from(*self.path.parents):
            with contextlib.suppress(psutil.Error):
                is_the_tests_own = process.ppid() == os.getpid()
                is_another_jobs = "SRTCTL_OUTPUT_DIR" in process.environ() or "supervise" in process.cmdline()
                if not (is_the_tests_own or is_another_jobs or process in found):
                    found.append(process)
        return found

    def assert_nothing_left(self, seconds=60):
        deadline = time.monotonic() + seconds
        while left := self.leftovers():
            assert time.monotonic() < deadline, f"job {self.id} left these processes: {left}"
            time.sleep(0.25)


@dataclass
class Pdctl:
    """`pdctl`, run in a folder of its own. `prefix` takes it to another machine."""

    cwd: Path
    prefix: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    #: After this long, a command is taken to hang.
    seconds: float = 240

    def environment(self):
        own = {name: value for name, value in os.environ.items() if name not in ("SRTSLURM_CONFIG", "RUNNER_NAME")}
        path = f"{BIN}:{os.environ['PATH']}:/usr/sbin"
        return own | {"PATH": path, "XDG_STATE_HOME": str(self.cwd / ".state")} | self.env

    def _marked(self, *command):
        # Tests that a script runs in the background ignore Ctrl-C, and the command would inherit that.
        start = [shutil.which("prlimit"), f"--fsize={mark_of(self.cwd)}:", shutil.which("env"), "--default-signal=INT"]
        return [*start, *self.prefix, *map(str, command)]

    def shell(self, *command, timeout=None, stdin=""):
        done = subprocess.run(
            self._marked(*command),
            cwd=self.cwd,
            env=self.environment(),
            input=stdin,
            capture_output=True,
            text=True,
            timeout=timeout or self.seconds,
        )
        printed.append(done.stdout + done.stderr)
        return Done(done.returncode, done.stdout, done.stderr)

    def __call__(self, *args, status=0, **options):
        done = self.shell(BIN / "pdctl", *args, **options)
        assert not has_crashed(done.err), done.err
        assert status is None or done.status == status, done.out[-4000:] + done.err[-4000:]
        return done

    def start(self, *args, **options):
        command = self._marked(BIN / "pdctl", *args)
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True} | options
        return subprocess.Popen(command, cwd=self.cwd, env=self.environment(), start_new_session=True, **options)

    def write(self, name, content):
        return write(self.cwd / name, content)

    def launch(self, recipe, *args, **options):
        """Launch a recipe, or a file, and return its runs."""
        file = recipe if isinstance(recipe, Path) else self.write("recipe.yaml", recipe)
        done = self("launch", "-f", file, "--json", *args, **options)
        return [Run(Path(line["output_dir"])) for line in done.objects if line["status"] == "submitted"]

    def update(self, run, *sets, options=(), status=0):
        """Return the last object of `update`, given a `--set` for each of `sets`."""
        words = [word for text in sets for word in ("--set", text)]
        return self("update", run.path, *words, *options, "--json", status=status).objects[-1]

    def refusal(self, *args):
        """Return the first diagnostic of a command that is refused."""
        return self(*args, "--json", status=1).objects[-1]["diagnostics"][0]

    def status(self, run):
        return self("status", run.path, "--json").objects[0]
