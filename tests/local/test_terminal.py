"""What real runs show on a terminal, and `cancel --tag` and `clean` among runs that go on."""

import contextlib
import os
import pty
import re
import termios

import pytest

from tests.results.outputs import put, result
from tests.support.command import Run
from tests.support.faulty import faulty_recipe
from tests.support.recipes import BARE, changed

WIDTH = 70


@pytest.fixture
def pdctl(pdctl):
    """Slurm's queue is empty."""
    put(pdctl.cwd / "bin/squeue", "#!/bin/sh\n").chmod(0o755)
    pdctl.env |= {"PATH": f"{pdctl.cwd}/bin:{pdctl.environment()['PATH']}", "TERM": "xterm", "COLUMNS": ""}
    return pdctl


def on_terminal(pdctl, *words):
    """Return the lines that stay on the screen."""
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(ours, (40, WIDTH))
    command, written = pdctl.start(*words, stdin=theirs, stdout=theirs, stderr=theirs), b""
    os.close(theirs)
    with contextlib.suppress(OSError), open(ours, "rb", buffering=0) as screen:
        while data := screen.read(65536):
            written += data
    assert command.wait() == 0, written
    lines, row = [""], 0
    for part in re.split(r"(\n|\x1b\[[0-9;?]*[A-Za-z])", written.decode().replace("\r", "")):
        if part == "\n":
            row += 1
            lines += [""] * (row == len(lines))
        elif part.startswith("\x1b"):
            row -= part.endswith("A")
            lines[row] = "" if part.endswith("K") else lines[row]
        else:
            lines[row] += part
    return lines


def test_loading_is_redrawn_and_leaves_no_line(pdctl):
    recipe = pdctl.write("r.yaml", faulty_recipe("slow-load", health_check={"fatal_log_markers": False}))
    pdctl.start("launch", "-f", recipe, "--local", "--serve-only")
    run = Run(pdctl.cwd / "outputs/local-1")
    run.await_event("job_started")
    for words in (["wait", run.id, "--ready"], ["update", run.id, "--restart", "agg"]):
        lines = on_terminal(pdctl, *words)
        assert [line for line in lines if "loading weights" in line or len(line) > WIDTH] == []
        assert any("the deployment is ready" in line for line in lines)
    pdctl("cancel", run.id)


def test_cancel_by_tag_and_clean_leave_other_runs_alone(pdctl):
    recipe = pdctl.write("r.yaml", changed(BARE, benchmark={"command": "sleep 999"}))
    runs = [Run(pdctl.cwd / path) for path in ("outputs/local-1", "outputs/local-2", "other/local-1")]
    launchers = []
    for run, tag in zip(runs, "aba", strict=True):
        launchers.append(pdctl.start("launch", "-f", recipe, "--local", "--tags", tag, "-o", run.path.parent))
        run.await_event("benchmarking")
    (pdctl.cwd / "outputs/linked").symlink_to(runs[2].path)
    assert pdctl("cancel", "--tag", "a").out == "local-1: cancelled\n"
    launchers[0].communicate()
    assert "Freed" in pdctl("clean", "--yes").out
    assert [((run.path / "runtime.pyz").exists(), not run.events("verdict")) for run in runs] == [
        (False, False),
        (True, True),
        (True, True),
    ]


def test_commands_say_the_same_after_clean(pdctl):
    put(pdctl.cwd / "point.json", result(4))
    command = 'mkdir "$PDCTL_LOGS/w"; cp point.json "$PDCTL_LOGS/w/results_concurrency_4_gpus_1.json"; exit 3'
    (run,) = pdctl.launch(changed(BARE, benchmark={"command": command}), "--local", status=1)
    commands = ("report --json", "report --html r.html", "explain local-1", "status local-1", "logs local-1 --all")

    def said():
        printed = [pdctl(*words.split()).out for words in (*commands, "retry local-1 --dry-run --json")]
        return printed, (pdctl.cwd / "r.html").stat().st_size

    before = said()
    assert pdctl("clean", "--logs", "--yes", "--json").objects[0]["bytes"] > 10**6
    assert said() == before
    pdctl("retry", run.id, status=1)
    assert Run(run.path.with_name("local-2")).results() == run.results() != {}
