"""The output directories of release 532a3ad still open, and nothing that it offered is gone."""

import json

import pytest

from tests.release import record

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


def test_the_commands_and_their_flags_stay():
    # A correction: the release's default gave rows that the validator of some checkouts refuses.
    (corrected,) = losses(SURFACE["commands"], record.commands())
    assert ".export.--link." in corrected and "default=None" in corrected
