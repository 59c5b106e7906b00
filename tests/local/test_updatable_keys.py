"""Each key that `update` accepts changes the running job, so that it runs what a launch of the new recipe would."""

import json

import pytest
from msgspec import inspect

from launcher.diagnostics import Refusal
from launcher.jobs.job import job_of
from launcher.recipe.edits import parse_edits
from launcher.recipe.load import load
from launcher.recipe.schema import Recipe
from launcher.runtime.rundir import RunDir
from launcher.submit.live import prepare_update
from launcher.values import replace
from tests.local.test_live import service, start
from tests.support.command import eventually
from tests.support.gpus import fake_nvml
from tests.support.recipes import MOCKER, changed
from tests.unit.test_every_key import keys

pytestmark = pytest.mark.stack

RECIPE = changed(
    MOCKER,
    services=[service("side")],
    telemetry={"enabled": True},
    roles={"prefill": {"gpus": 2}, "decode": {"gpus": 2}},
)
TELEMETRY = {
    "enabled": False,
    "required": True,
    "collect_interval_ms": 200,
    "default_frequency": 2,
    "storage_subdir": "p",
}
#: An update stores these for the benchmarks that follow, and for its record.
RECORDED = ("benchmark", "post_eval", "name", "identity", "model.precision")


def settings():
    for path, values in keys(inspect.type_info(Recipe)):
        name = ".".join(map(str, path)).replace(".0.", "[0].")
        yield from (f"{name}={json.dumps(value)}" for value in values if not name.startswith(RECORDED))
    yield from (f"telemetry.{key}={json.dumps(value)}" for key, value in TELEMETRY.items())


def fixed_at_start(step):
    """The supervisor reads the rest from the latest Plan, such as a step's deadlines and its policy for restarts."""
    return step.argv, step.env, step.unset, step.shell, step.container, step.nodes


def test_an_update_is_refused_or_leaves_nothing_running_as_it_was_before(pdctl):
    pdctl.env |= fake_nvml(pdctl.cwd)
    launcher, run = start(pdctl, RECIPE)
    job = job_of(RunDir(run.path, run.id))
    current, accepted, refused = job.plan(), set(), set()
    lasting = {step.name: step for step in current.at("start") if step.serves or step.owner == "job"}
    for setting in settings():
        try:
            prepared = prepare_update(job, None, parse_edits([setting]))
        except Refusal:
            refused.add(setting)
            continue
        wanted, changes = prepared.request.plan, prepared.changes
        kept = {name: fixed_at_start(step) for name, step in lasting.items() if name not in changes.stop}
        steps = {step.name: fixed_at_start(step) for step in wanted.at("start")}
        assert kept == {name: steps.get(name) for name in kept}, setting
        assert wanted.env == current.env or not changes.keep, setting
        records = {name: getattr(current, name) for name in ("origin", "provenance", "job")}
        if replace(wanted, **records) != current:
            accepted.add(setting)
        else:
            assert has_the_same_recipe(job, setting), f"{setting} is accepted, and changes nothing"
    assert len(accepted) > 20
    assert len(refused) > 20

    def intervals():
        commands = [process.cmdline() for process in run.processes()]
        return [word for words in commands if "gpus" in words for word in words if word.startswith("--interval")]

    eventually(lambda: intervals() == ["--interval=1.0"])
    assert pdctl.update(run, "telemetry.collect_interval_ms=200")["start"] == ["pdctl-gpus-0"]
    eventually(lambda: intervals() == ["--interval=0.2"])
    pdctl.update(run, "telemetry.enabled=false")
    assert intervals() == []

    pdctl("cancel", run.id)
    launcher.wait()
    # The sampler, the sentinel and the like are in the Plan too.
    assert {event["process"] for event in run.events("started")} <= {step.name for step in current.steps}


def has_the_same_recipe(job, setting):
    """Whether a key was set to the value that it had."""
    (before,), (after,) = (load(str(job.run.lock_file), edits) for edits in ((), parse_edits([setting])))
    return before.recipe == after.recipe
