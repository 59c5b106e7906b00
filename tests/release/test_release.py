"""What each release stored still opens, and nothing that it offered is gone."""

import json

import pytest

from launcher.plan_file import read_plan
from tests.release import record
from tests.support.command import Pdctl

RELEASES = list(record.COMMANDS)
SURFACE, PRINTED = (
    {release: json.loads((record.HERE / release / f"{name}.json").read_text()) for release in RELEASES}
    for name in ("surface", "printed")
)
#: Sentences that pdctl makes up as it prints. They may be reworded, and must still be there.
PROSE = ("reason", "bottleneck_evidence", "error", "diagnostics.message", "diagnostics.fix")
#: Results that a release got wrong. The two jobs of 532a3ad differ in `num_prompts_mult`, and were ranked and compared
#: as if they did not. Points of b1d6b65 that tie had one winner.
_OF_RANKS = ("best", "pareto", "at_edge", "warnings")
CORRECTED = {
    **{(r, "report outputs"): tuple(f".{p}.{k} was" for p in ("objects", "csv") for k in _OF_RANKS) for r in RELEASES},
    ("532a3ad", "report outputs/1 outputs/2"): (".objects was",),
}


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
def folders(tmp_path_factory):
    made = {release: tmp_path_factory.mktemp(release) for release in RELEASES}
    for release, folder in made.items():
        record.copy_stored(release, folder)
    return made


def plan_summary(job):
    plan = read_plan(record.HERE / "532a3ad/outputs" / job)
    return {
        "job": [plan.name, plan.nodes, str(plan.url), plan.local, list(plan.ready_after), list(plan.benchmark.until)],
        "workers": {worker.name: [worker.role, worker.gpu_count, worker.leader] for worker in plan.workers},
        "commands": {process.name: " ".join(map(str, process.argv)) for process in plan.steps},
    }


@pytest.mark.parametrize(
    ("release", "command"), [(release, command) for release in RELEASES for command in record.COMMANDS[release]]
)
def test_a_command_prints_what_the_release_printed(folders, release, command):
    corrected = CORRECTED.get((release, command.partition(" --")[0]), ())
    lost = losses(PRINTED[release][command], record.printed(folders[release], command))
    assert [loss for loss in lost if not loss.startswith(corrected)] == []


def test_jobs_of_unlike_traffic_are_still_compared_when_that_is_asked_for(folders):
    command = "report outputs/1 outputs/2 --compare"
    now = record.printed(folders["532a3ad"], f"{command} --together")
    assert losses(PRINTED["532a3ad"][command], now) == []


def test_the_points_that_the_failed_job_never_reached_have_its_cause(folders):
    rows = record.printed(folders["532a3ad"], "report outputs/2")["objects"]
    cause = PRINTED["532a3ad"]["explain 2"]["objects"][0]["message"]
    assert [(row["concurrency"], row["valid"], cause in (row["reason"] or "")) for row in rows] == [
        (1, True, False),
        (4, False, True),
        (8, False, True),
    ]


@pytest.mark.parametrize("job", record.JOBS)
def test_a_plan_loads_as_it_did(job):
    assert plan_summary(job) == PRINTED["532a3ad"]["plans"][job]


def test_the_plans_that_a_plan_held_become_steps_of_its_benchmarks():
    plan = read_plan(record.HERE / "b1d6b65/outputs/2")
    assert [(own.folder, own.concurrencies) for own in plan.benchmarks] == [
        ("sa-bench_isl_64_osl_150", (2,)),
        ("sa-bench_isl_32_osl_16", (1, 4)),
    ]
    assert [step.benchmark for step in plan.steps if step.role == "benchmark"] == [0, 1]
    assert [step.name for step in plan.steps if step.serves] == ["etcd", "prefill-0", "decode-0", "frontend-0"]


def test_a_plan_uses_what_the_release_fetched(folders):
    folder = folders["b1d6b65"]
    shown = Pdctl(folder)("dry-run", "-f", "fetching.yaml", "--commands").out
    (image,), (model,) = folder.glob("fetched/v1/images/*/*.sqsh"), folder.glob("fetched/huggingface/*/snapshots/*")
    assert f"--container-image={image} " in shown
    assert f"fetched hf:org/model: {model}" in shown


@pytest.mark.parametrize("release", RELEASES)
def test_the_python_api_stays(release, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    then, now = SURFACE[release]["api"], record.api(tmp_path)
    assert losses(then, now) == []
    for group in ("functions", "methods of Job"):
        assert [name for name in then[group] if newly_required(then[group][name], now[group][name])] == []


def newly_required(then, now):
    return [name for name, value in now.items() if name not in then and "required" in value]


@pytest.mark.parametrize("release", RELEASES)
def test_the_commands_and_their_flags_stay(release):
    # The default of --link gave rows that some validators refuse. That of --statistic means the same as before.
    corrected = (".export.--link.", ".report.--statistic.")
    # A filter may now stand in for the ids.
    corrected += (".wait.argument 0.takes", ".cancel.argument 0.takes")
    lost = losses(SURFACE[release]["commands"], record.commands())
    assert [loss for loss in lost if not any(flag in loss and "default=None" in loss for flag in corrected)] == []
