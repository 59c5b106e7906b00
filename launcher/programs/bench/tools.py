"""Finding, installing and running third-party benchmark tools, and failing with a cause when one cannot be used."""

from __future__ import annotations

import codecs
import contextlib
import importlib.util
import json
import os
import resource
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from launcher.files import patiently
from launcher.programs import ProgramError
from launcher.programs.bench import keys
from launcher.programs.bench.folder import patient_output
from launcher.secrets import find_secrets, hide
from launcher.step_io import NOTE, fail, report


def no_result(tool: str, what: str, output: Sequence[str]) -> ProgramError:
    fix = f"read the output of {tool.partition(',')[0]} in the step's log"
    return ProgramError(f"{tool} {what}", fix, output[-8:], "invalid_benchmark")


def guarded(work: Callable[[], int], url: str = "") -> int:
    """Run a client's `work`, and return its exit status. `url` is the server's, if another tool sends the requests."""
    # Each stream is a socket.
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with patient_output():
        try:
            return work()
        except ProgramError as error:
            fix = keys.advice_from(url) if url and error.fields["kind"] == "invalid_benchmark" else None
            return fail(str(error), **(error.fields | ({"fix": fix} if fix else {})))


def waiter(*paths: str | Path | None) -> Callable[[], None]:
    """Return what waits until those of `paths` that exist now can be seen again. Call it before each run of a tool."""
    present = [path for path in paths if path and os.path.exists(path)]

    def wait() -> None:
        try:
            patiently(lambda: list(map(os.stat, present)))
        except OSError as error:
            message = f"{error.filename} cannot be read any more: {error.strerror}"
            fix = "leave it in place until the job has ended, and check its file system"
            raise ProgramError(message, fix) from error

    return wait


def split(argv: list[str]) -> tuple[list[str], list[str]]:
    """Return the client's own arguments, and those after `--`, which are its tool's."""
    end = argv.index("--") if "--" in argv else len(argv)
    return argv[:end], argv[end + 1 :]


def run(
    command: Sequence[Any],
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    on_line: Callable[[str], bool | None] = lambda line: None,
    until: Sequence[str] = (),
) -> list[str]:
    """Run a tool with its output shown, and return the last lines of it. Raises ProgramError if it fails.

    If `on_line` returns True, the tool is interrupted as by Ctrl-C. With `until`, it is killed with all of its
    processes once it has printed one of those, and fails if it ends without.
    """
    words = list(map(str, command))
    name = words[2] if words[1:2] == ["-m"] else os.path.basename(words[0])
    shown = shlex.join(words)
    print(NOTE, "running", hide(shown, find_secrets(shown)), flush=True)
    last: deque[str] = deque(maxlen=200)
    merged = {**os.environ, "PYTHONUNBUFFERED": "1", **(env or {}), **keys.as_variable()}
    try:
        with _started(words, cwd, merged, is_apart=bool(until)) as tool:
            for line in tool.stdout or ():
                sys.stdout.buffer.write(line.rstrip(b"\n") + b"\n")
                sys.stdout.buffer.flush()
                if text := keys.without_key(line).decode("utf-8", "replace").strip().rpartition("\r")[2]:
                    last.append(text[:500])
                    if on_line(text):
                        tool.send_signal(signal.SIGINT)
                    if any(sign in text for sign in until):
                        return list(last)
    except OSError as error:
        fix = f"set benchmark.container_image to an image that has {name}"
        raise ProgramError(f"{name} cannot be started: {error.strerror}", fix) from error
    if tool.returncode or until:
        raise no_result(name, f"exited with status {tool.returncode}", list(last))
    return list(last)


@contextlib.contextmanager
def _started(
    words: list[str], cwd: Path | None, env: Mapping[str, str], is_apart: bool
) -> Iterator[subprocess.Popen[bytes]]:
    """Run a tool. SIGTERM is passed on, and we exit once the tool has, so that its files on this node are saved.

    One that `is_apart` has a group of processes of its own, which is killed when the block ends.
    """
    stops: list[int] = []
    running: list[subprocess.Popen[bytes]] = []

    def stop(number: int, frame: object) -> None:
        stops.append(number)
        for tool in running:
            tool.terminate()

    before = signal.signal(signal.SIGTERM, stop)
    try:
        pipes: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with subprocess.Popen(words, cwd=cwd, env=env, start_new_session=is_apart, **pipes) as tool:
            running.append(tool)
            if stops:
                tool.terminate()
            try:
                yield tool
            finally:
                if is_apart:
                    with contextlib.suppress(ProcessLookupError):
                        os.killpg(tool.pid, signal.SIGKILL)
    finally:
        signal.signal(signal.SIGTERM, before)
    if stops:
        sys.exit(128 + signal.SIGTERM)


@contextlib.contextmanager
def program(name: str, package: str, may_install: bool, pinned: bool = False) -> Iterator[str]:
    """Yield the path of a program. If it is absent or `pinned`, `package` goes into an environment of its own."""
    found = shutil.which(name, path=os.pathsep.join([os.environ.get("PATH", ""), os.path.dirname(sys.executable)]))
    if found and not pinned:
        yield found
        return
    fix = f"install {package} where the benchmark runs, or set benchmark.container_image to an image that has it"
    if not may_install:
        raise ProgramError(f"{name} is not on PATH", fix)
    with tempfile.TemporaryDirectory(prefix="pdctl-tool-") as folder:
        report("progress", f"installing {package}")
        try:
            # Use the image's own pip or uv, since many images lack what `venv` needs to install pip.
            run([sys.executable, "-m", "venv", "--system-site-packages", "--without-pip", folder])
            install = installer(f"{folder}/bin/python")
            run([*install, package])
            # No program is written for a package that the image has already.
            if not os.path.exists(f"{folder}/bin/{name}"):
                run([*install, "--force-reinstall", "--no-deps", package])
        except ProgramError as error:
            raise ProgramError(f"{package} could not be installed", fix, error.fields["evidence"]) from error
        yield f"{folder}/bin/{name}"


def installer(python: str, is_isolated: bool = False) -> list[str]:
    """Return the command that installs into an environment which has no pip, and may not see the system's packages."""
    if shutil.which("uv") and (is_isolated or not importlib.util.find_spec("pip")):
        return ["uv", "pip", "install", "--quiet", *["--compile-bytecode"] * is_isolated, "--python", python]
    # A new environment sees the system's packages, but not those of the environment that made it.
    has_pip = sys.prefix == sys.base_prefix and not is_isolated
    pip = [python, "-m", "pip"] if has_pip else [sys.executable, "-m", "pip", "--python", python]
    return [*pip, "install", "--quiet", "--disable-pip-version-check"]


def module_source(name: str) -> str | None:
    """Return the text of a module without importing its package: SGLang takes many seconds to import."""
    package, *parts = name.split(".")
    spec = importlib.util.find_spec(package)
    for folder in (spec and spec.submodule_search_locations) or ():
        stem = Path(folder, *parts)
        for path in (stem.with_suffix(".py"), stem / "__main__.py"):
            if path.is_file():
                return path.read_text(encoding="utf-8", errors="replace")
    return None


def need_file(path: Path, key: str) -> None:
    if not path.exists():
        fix = f"correct benchmark.{key}, or mount the file at that path in the container with extra_mount"
        raise ProgramError(f"{path} does not exist where the benchmark runs", fix)


def read_result(path: Path | None, tool: str, output: Sequence[str]) -> dict[str, Any]:
    """Return the JSON object that a tool should have left."""
    with contextlib.suppress(OSError, ValueError):
        if path and isinstance(result := json.loads(path.read_bytes()), dict):
            return result
    raise no_result(tool, "exited with status 0 and left no result", output)


def lines_of(data: Path) -> Iterator[bytes]:
    """Yield the lines of a file or of a folder's files that are not empty, however they end."""
    for path in sorted(filter(Path.is_file, (data, *data.rglob("*")))):
        with open(path, "rb") as stream:
            yield from (line + b"\n" for raw in stream if (line := raw.removeprefix(codecs.BOM_UTF8).strip()))
