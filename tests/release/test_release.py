"""The output directories of release 532a3ad still open, and nothing that it offered is gone."""

import json
import subprocess
import sys
import threading
from subprocess import PIPE, STDOUT

import pytest

from tests.release import record
from tests.results import clients

SURFACE, PRINTED = (json.loads((record.HERE / f"{name}.json").read_text()) for name in ("surface", "printed"))
#: Sentences that pdctl makes up as it prints. They may be reworded, and must still be there.
PROSE = ("reason", "bottleneck_evidence", "error", "diagnostics.message", "diagnostics.fix")


def losses(then, now, path=""):
    """Return what is gone or has changed. A mapping may have gained keys."""
    if isinstance(then, dict) and isinstance(now, dict):
        gone = [f"{path}.{key} is gone" for key in then if key not in now]
        return gone + [loss for key in then if key in now for loss in losses(then[key], now[key], f"{path}.{key}")]
    if isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        return [loss for pair in zip(then, now, strict=True) for loss in losses(*pair, path)]
    is_reworded = path.endswith(tuple(f".{key}" for key in PROSE)) and then and now
    return [] if then == now or is_reworded else [f"{path} was {then!r}, and is {now!r}"]


def test_an_addition_is_no_loss_and_a_removal_or_a_change_is():
    then = {"a": {"b": 1}, "rows": [{"reason": "it failed"}]}
    assert losses(then, {"a": {"b": 1, "c": 2}, "rows": [{"reason": "the job failed"}]}) == []
    assert len(losses(then, {"a": {"b": 2}, "rows": [{"reason": None}]})) == 2
    assert len(losses(then, {"a": {}, "rows": []})) == 2


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    record.copy_outputs(path := tmp_path_factory.mktemp("released"))
    return path


@pytest.mark.parametrize("command", record.COMMANDS)
def test_a_command_prints_what_the_release_printed(folder, command):
    assert losses(PRINTED[command], record.printed(folder, command)) == []


def test_the_points_that_the_failed_job_never_reached_have_its_cause(folder):
    rows = record.printed(folder, "report outputs/2")["objects"]
    cause = PRINTED["explain 2"]["objects"][0]["message"]
    assert [(row["concurrency"], row["valid"], cause in (row["reason"] or "")) for row in rows] == [
        (1, True, False),
        (4, False, True),
        (8, False, True),
    ]


@pytest.mark.parametrize("job", record.JOBS)
def test_a_plan_loads_as_it_did(job):
    assert record.plan_summary(job) == PRINTED["plans"][job]


def test_the_python_api_stays(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    then, now = SURFACE["api"], record.api(tmp_path)
    assert losses(then, now) == []
    for group in ("functions", "methods of Job"):
        assert [name for name in then[group] if newly_required(then[group][name], now[group][name])] == []


def newly_required(then, now):
    return [name for name, value in now.items() if name not in then and "required" in value]


def test_the_plans_classes_fields_and_defaults_stay():
    then, now = SURFACE["plan"], record.plan_classes()
    assert losses(then, now) == []
    assert [name for name in then if newly_required(then[name], now[name])] == []


def test_the_commands_and_their_flags_stay():
    # A correction: the release's default gave rows that the validator of some checkouts refuses.
    (corrected,) = losses(SURFACE["commands"], record.commands())
    assert ".export.--link." in corrected and "default=None" in corrected


def subcommand(folder, name, *args):
    command = clients.command(folder, name, *args, python=(sys.executable, "-I", "-S"))
    return subprocess.Popen(command, cwd=folder, env={"PATH": ""}, stdout=PIPE, stderr=STDOUT, text=True)


# The other three have no --help.
@pytest.mark.parametrize("name", sorted(set(SURFACE["subcommands"]) - {"echo", "near_gpu", "survey"}))
def test_a_subcommand_of_the_bundle_starts_with_nothing_installed(tmp_path, name):
    started = subcommand(tmp_path, name, "--help")
    out = started.communicate(timeout=120)[0]
    assert (started.returncode, out[:6]) == (0, "usage:"), out


def test_echo_starts_with_nothing_installed(tmp_path):
    (tmp_path / "log").write_text("a line\n")
    with subcommand(tmp_path, "echo", "log") as started:
        limit = threading.Timer(120, started.kill)
        limit.start()
        line = started.stdout.readline()
        limit.cancel()
        started.kill()
    assert "a line" in line


def test_near_gpu_starts_with_nothing_installed(tmp_path):
    out = subcommand(tmp_path, "near_gpu", "true").communicate(timeout=120)[0]
    assert out.startswith("pdctl: ") and "nvidia-smi" in out


def test_survey_starts_with_nothing_installed(tmp_path):
    started = subcommand(tmp_path, "survey", tmp_path, "host", '{"resolve": false, "gpus": false}')
    out = started.communicate(timeout=120)[0]
    assert (started.returncode, len(list(tmp_path.glob("*.host.json")))) == (0, 1), out
