"""`pdctl tune` in this process: its block, the recipes that it makes, its answer, and bad input. Jobs are imagined."""

import json
import os
from dataclasses import replace
from pathlib import Path

import pytest
import yaml

import launcher
from launcher import cli
from launcher.jobs.history import History
from launcher.jobs.status import Status
from launcher.pipeline import plan_all
from launcher.plan_file import dumps
from launcher.recipe.cluster import load_site
from launcher.tune import command, jobs
from launcher.tune.jobs import result_of, seconds_held
from launcher.tune.journal import held, read_journal
from launcher.tune.trials import TrialFailure
from tests.results.outputs import put
from tests.support.command import Done
from tests.support.recipes import SGLANG, changed, plan_of, write
from tests.tune.test_driver import Cluster

SECRET = "hf_abcdefghijklmnop1234"
RECIPE = changed(
    SGLANG,
    environment={"HF_TOKEN": SECRET},
    roles={"decode": {"args": {"mem-fraction-static": 0.8, "disaggregation-transfer-backend": "mooncake"}}},
    benchmark={
        "type": "sa-bench",
        "isl": 1000,
        "osl": 100,
        "concurrencies": "auto",
        "limits": {"ttft": "2s", "tpot": "20ms", "statistic": "p90"},
    },
    tune={
        "gpus": 8,
        "max_gpu_hours": 500,
        "prefill": {"tp2": {"gpus": 2, "args": {"tp-size": 2}}},
        "decode": {"tp2": {"gpus": 2, "args": {"tp-size": 2}}, "tp4": None},
    },
)


@pytest.fixture
def here(tmp_path, monkeypatch, capfd):
    """Run a command. Each trial is planned for real, and its job is imagined."""
    monkeypatch.chdir(tmp_path)
    for name in ("SRTSLURM_CONFIG", "HF_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    cluster = Cluster()

    class Imagined(jobs.TrialJobs):
        adopt, pause, seconds, result = cluster.adopt, cluster.pause, cluster.seconds, cluster.result

        def start(self, entry, excluded, while_waiting):
            super().start(entry, excluded | {"node09"}, while_waiting)
            cluster.start(entry, excluded, while_waiting)

        def _follow(self, entry, job):
            run.submitted.append(job)

    def run(command, recipe=None, status=0):
        if recipe:
            write(tmp_path / "r.yaml", recipe)
        capfd.readouterr()
        done = Done(cli.main(command.split()), *capfd.readouterr())
        assert done.status == status, done.out + done.err
        return done

    monkeypatch.setattr(command, "TrialJobs", Imagined)
    monkeypatch.setattr(command, "_refuse_surroundings", lambda *_, **__: None)
    monkeypatch.setattr(jobs, "start", lambda topologies, *_, **__: topologies)
    monkeypatch.setattr(jobs, "try_all", lambda topologies: [])
    run.cluster, run.submitted = cluster, []
    return run


TUNE = "tune -f r.yaml --no-preflight --json"


def test_the_answer_is_an_ordinary_recipe_with_the_users_settings_and_no_secret(here, monkeypatch):
    last = here(TUNE, RECIPE).objects[-1]
    assert {"status", "recipe", "prefill", "decode", "concurrency", "tput_per_gpu", "gpu_hours", "dropped"} <= set(last)
    assert last["gpu_hours"] == pytest.approx(here.cluster.gpu_hours, abs=0.001)
    assert not any(SECRET in path.read_text() for path in Path("outputs/tune-1").iterdir())
    assert "Predicted / measured" in Path(last["report"]).read_text()
    monkeypatch.setenv("HF_TOKEN", SECRET)
    (best,) = launcher.load(last["recipe"])
    assert (best.tune, best.benchmark.concurrencies) == (None, [last["concurrency"]])
    assert best.benchmark.limits == launcher.load("r.yaml")[0].benchmark.limits
    assert best.roles["decode"].args["mem-fraction-static"] == 0.8
    assert [best.roles[role].workers for role in ("prefill", "decode")] == [
        last[role]["workers"] for role in ("prefill", "decode")
    ]
    assert [d for d in launcher.check(last["recipe"]) if d.severity != "note"] == []


def test_a_trial_is_an_ordinary_recipe_whose_time_the_budget_caps(here):
    directives = {"time": "100:00:00", "exclude": "node01"}
    here(TUNE, changed(RECIPE, sbatch_directives=directives, tune={"max_gpu_hours": 40}))
    for topology in here.submitted:
        assert [d for d in topology.diagnostics if d.severity != "note"] == []
        options = dict(str(option).partition("=")[::2] for option in topology.plan.job.components[0].options)
        assert options["--exclude"] == "node01,node09"
        assert int(options["--time"][:2]) * 4 * topology.plan.nodes < 40
        assert topology.plan.nodes <= 2
        assert "tune" not in yaml.safe_load(topology.loaded.source.text)
        assert SECRET not in topology.loaded.source.text + dumps(topology.plan)


@pytest.mark.parametrize("limits", [{"tpot": ["20ms", "35ms", "1ms"]}, {"tpot": None, "intvty": [50, 28.5, 1000]}])
def test_several_limits_give_variants_that_export_takes(here, limits):
    last = here(TUNE, changed(RECIPE, environment=None, benchmark={"limits": limits})).objects[-1]
    assert [answer["status"] for answer in last["front"]] == ["tuned", "tuned", "unmet"]
    (exported,) = here(f"export inferencex -f {last['recipe']} --json").objects
    (block,) = exported["entry"]["scenarios"]["fixed-seq-len"]
    wanted = [[answer["concurrency"]] for answer in last["front"][:2]]
    assert sorted(row["conc-list"] for row in block["search-space"]) == sorted(wanted)
    assert {best.benchmark.limits.statistic for best in launcher.load(last["recipe"])} == {"p90"}


def test_if_nothing_meets_the_limits_it_says_how_near_it_came(here):
    done = here(TUNE, changed(RECIPE, benchmark={"limits": {"tpot": "4ms"}}), status=1)
    last = done.objects[-1]
    assert (last["status"], last["recipe"], last["concurrency"]) == ("unmet", None, None)
    assert last["nearest"]["tpot_ms"] > 8
    assert "The nearest was" in done.err
    assert not Path("outputs/tune-1/best.yaml").exists()


def test_the_recipes_ceiling_on_concurrency_reaches_the_search(here):
    assert here(TUNE, changed(RECIPE, benchmark={"auto": {"most": 8}})).objects[-1]["concurrency"] == 8
    assert max(one.concurrency for job in here.cluster.jobs.values() for one in job.trial.predicted) == 8


def test_an_answer_from_a_job_that_failed_later_says_so(here, monkeypatch):
    def result(self, entry):
        failure = TrialFailure(
            "gpu_memory_exhausted", "decode", concurrency=900, benchmark=len(entry.trial.benchmarks) - 1
        )
        return (ended := here.cluster.result(entry)) and replace(ended, state="failed", failure=failure)

    monkeypatch.setattr(command.TrialJobs, "result", result)
    done = here(TUNE, RECIPE)
    last, words = done.objects[-1], "its job failed later at concurrency 900, with gpu_memory_exhausted"
    assert (last["status"], last["dropped"], last["job_failure"]["concurrency"]) == ("tuned", [], 900)
    assert words in done.err
    assert words in Path(last["report"]).read_text()


def test_a_dry_run_says_what_cannot_start_and_writes_nothing(here):
    shapes = {"ranks": {"gpus": 2, "args": {"tp-size": 4}}, "huge": {"gpus": 16, "args": {"tp-size": 16}}}
    (plan,) = here(f"{TUNE} --dry-run", changed(RECIPE, tune={"decode": shapes})).objects
    assert [(d["shape"], d["kind"]) for d in plan["dropped"]] == [("ranks", "ranks-exceed-gpus"), ("huge", "tune")]
    assert {"p3xtp2-d1xtp2", "p2xtp2-d1xtp4"} <= set(plan["candidates"])
    assert len(plan["first_jobs"]) == 2
    assert os.listdir() == ["r.yaml"]
    assert launcher.tune_recipe("r.yaml", dry_run=True) == plan
    (warning,) = (d for d in launcher.check("r.yaml") if d.code == "ranks-exceed-gpus")
    assert (warning.severity, "shape ranks" in warning.message) == ("warning", True)
    assert warning.line > Path("r.yaml").read_text().split("\n").index("    ranks:")


def test_an_agg_shape_takes_decodes_settings_but_for_disaggregation(here):
    here(TUNE, changed(RECIPE, tune={"prefill": None, "decode": None, "agg": {"tp4": {}}}))
    (role,) = here.submitted[0].loaded.recipe.roles.values()
    assert role.args == {"tp-size": 4, "mem-fraction-static": 0.8}


def test_a_role_with_no_shapes_is_its_own(here):
    (plan,) = here(f"{TUNE} --dry-run", changed(RECIPE, tune={"prefill": None})).objects
    assert "p1xbase-d1xtp4" in plan["candidates"]


def test_in_an_allocation_only_splits_that_fit_it_are_candidates(here, monkeypatch):
    monkeypatch.setattr(command, "hosts_of", lambda allocation: ["node01", "node02"])
    done = here(f"{TUNE} --dry-run --jobid 41", changed(RECIPE, tune={"gpus": 12}))
    assert "p2xtp2-d1xtp4" in done.objects[0]["candidates"]
    assert "p2xtp2-d2xtp4" not in done.objects[0]["candidates"]
    assert "the job needs 3 nodes, and the allocation has 2" in done.err


def test_launch_runs_the_recipe_as_written_and_check_knows_what_only_tune_can_run(here, monkeypatch):
    monkeypatch.setenv("PATH", "")
    write(Path("r.yaml"), RECIPE)
    (topology,) = plan_all(["r.yaml"], load_site())
    assert len(topology.plan.workers) == 2
    assert "pdctl tune" in here("launch -f r.yaml --no-preflight", status=1).err
    only_for_tune = changed(RECIPE, roles={"decode": {"workers": None}}, benchmark={"limits": {"tpot": ["1s", "2s"]}})
    assert "pdctl launch cannot" in here("check r.yaml --strict", only_for_tune).out


@pytest.mark.parametrize(
    ("change", "words", "excerpt"),
    [
        ({"tune": None}, "has no tune block", ""),
        ({"tune": {"gpus": None}}, "tune.gpus is missing", "tune:"),
        ({"tune": {"gpus": 3}}, "does not fit in the 3", "tp2:"),
        ({"tune": {"gpus": 4096}}, "pdctl's limit", "gpus: 4096"),
        ({"tune": {"max_gpu_hours": 0.5}}, "do not pay for one job", "max_gpu_hours: 0.5"),
        ({"tune": {"max_gpu_hours": -1}}, "must be a number above 0", "max_gpu_hours: -1"),
        ({"tune": {"decode": ["tp4"]}}, "must be a mapping", "decode:"),
        ({"tune": {"decode": {"a/b": {}}}}, "not a short name", "a/b: {}"),
        ({"tune": {"decode": {"tp2": {"workers": 3}}}}, "tune chooses", "workers: 3"),
        ({"tune": {"decode": {"tp2": {"arg": {}}}}}, "unknown key", "arg: {}"),
        ({"roles": None}, "how many GPUs", "tp4: null"),
        ({"benchmark": {"type": "gsm8k"}}, "measures with sa-bench", "type: gsm8k"),
        ({"benchmark": {"osl": None}}, "needs benchmark.isl", "benchmark:"),
        ({"benchmark": {"osl": 1}}, "no decoding", "osl: 1"),
        ({"benchmark": {"limits": {"tpot": []}}}, "lists 0 limits", "tpot: []"),
        ({"benchmark": {"limits": {"intvty": 5}}}, "both tpot and intvty", "intvty: 5"),
        ({"benchmark": [RECIPE["benchmark"], {"type": "gsm8k"}]}, "is a list", "- type: sa-bench"),
        ({"sweep": {"n": [1, 2]}}, "has several", ""),
    ],
)
def test_a_mistake_has_its_line_and_fix_and_leaves_nothing(here, change, words, excerpt):
    (error,) = here(TUNE, changed(RECIPE, change), status=1).objects
    first = error["diagnostics"][0]
    assert words in first["message"]
    assert first["fix"]
    assert excerpt in Path(first["file"]).read_text().split("\n")[first["line"] - 1]
    assert os.listdir() == ["r.yaml"]


def test_resuming_takes_a_raised_budget_and_no_other_change(here, monkeypatch):
    here.cluster.length = 1800
    assert here(TUNE, changed(RECIPE, tune={"max_gpu_hours": 7})).objects[-1]["out_of_budget"]
    resume = "tune --resume outputs/tune-1 --no-preflight --json"
    assert "error[redacted]" in here(resume, status=1).err
    assert "benchmark.isl differs" in here(f"{resume} -f r.yaml --set benchmark.isl=9", status=1).err
    assert "is lower than" in here(f"{resume} -f r.yaml --set tune.max_gpu_hours=3", status=1).err
    assert "leave out --local" in here(f"{resume} -f r.yaml --local", status=1).err
    with held(Path("outputs/tune-1")):
        assert "error[resume]: another pdctl tune" in here(resume, status=1).err
    last = here(f"{resume} -f r.yaml", RECIPE).objects[-1]
    assert not last["out_of_budget"]
    count = len(here.submitted)
    monkeypatch.setenv("HF_TOKEN", SECRET)
    assert launcher.tune_recipe(resume="outputs/tune-1", preflight=False) == last
    assert len(here.submitted) == count == len(set(here.cluster.keys))


def test_a_tuning_is_not_resumed_on_another_checkpoint(here):
    weights = put(Path("final/model.safetensors"), "step 100")
    here(TUNE, changed(RECIPE, environment=None, model={"path": str(weights.parent.absolute())}))
    here("tune --resume outputs/tune-1 --no-preflight")
    weights.write_text("step 2000")
    assert "the model fingerprint has changed" in here("tune --resume outputs/tune-1 --no-preflight", status=1).err


def test_one_crash_or_a_mark_that_the_other_trials_lack_only_has_a_trial_run_again(here):
    here(TUNE, RECIPE)
    journal = read_journal(Path("outputs/tune-1"))
    entry = next(entry for entry in journal.entries if any(entry.result.readings))

    def failures(*changes):
        journal.entries = [replace(entry, result=replace(entry.result, **change)) for change in changes]
        return [outcome.failure and outcome.failure.is_transient for outcome in journal.history]

    crash, full = ({"failure": TrialFailure(kind, concurrency=8)} for kind in ("unknown", "gpu_memory_exhausted"))
    assert (failures(crash, crash), failures(full)) == ([True, False], [False])
    assert failures({}, {"marks": ("tcp_fallback",)}) == [None, True]


@pytest.mark.parametrize("text", [None, "", "[]", '{"version": 3}', '{"version": 1, "entries": 3}'])
def test_a_journal_that_cannot_be_read_is_refused(here, text):
    if text is not None:
        Path("journal.json").write_text(text)
    assert "error[resume]" in here("tune --resume .", status=1).err


@pytest.mark.parametrize(
    ("kind", "process", "events", "failure"),
    [
        ("gpu_memory_exhausted", "decode-0", [], TrialFailure("gpu_memory_exhausted", "decode")),
        ("engine_arguments", "prefill-0", [], TrialFailure("engine_arguments", "prefill")),
        ("kv_transfer_failed", "decode-0", [], TrialFailure("kv_transfer_failed")),
        ("invalid_benchmark", "benchmark", [], TrialFailure("invalid_benchmark")),
        ("preempted", None, [], TrialFailure("preempted", is_transient=True)),
        ("gpu_fault", "decode-0", [], TrialFailure("gpu_fault", is_transient=True)),
        ("memlock_limit", "survey", [{"event": "blamed", "nodes": ["n1"]}], TrialFailure("memlock_limit", None, True)),
    ],
)
def test_whose_fault_a_failure_is(tmp_path, kind, process, events, failure):
    (tmp_path / "plan.json").write_text(dumps(plan_of(SGLANG)))
    cause = {"kind": kind, "message": "why", "process": process}
    status = Status("7", "a", "failed", None, str(tmp_path), cause, False, "")
    assert result_of(status, History().extend(events), 1, "median").failure == failure
    assert result_of(replace(status, state="succeeded"), History(), 1, "median").failure == TrialFailure("no_result")


@pytest.mark.parametrize(
    ("kind", "valid", "lost_at", "kept", "failed_at"),
    [
        ("invalid_benchmark", [True, True, False, True], None, [8, 16], 32),
        ("gpu_memory_exhausted", [True, True], None, [8, 16], 32),
        ("gpu_memory_exhausted", [True, True], 25, [8], 16),
        ("time_limit", [True, True], None, [8, 16], None),
        ("node_lost", [True, True], None, [], None),
    ],
)
def test_a_failed_job_keeps_its_points_from_before_the_failure(tmp_path, kind, valid, lost_at, kept, failed_at):
    (folder := tmp_path / "logs/sa-bench").mkdir(parents=True)
    events = [{"event": "serving", "time": 1}]
    for index, level in enumerate([8, 16, 32, 12][: len(valid) + 1]):
        start = 10 * (index + 1)
        events.append({"event": "progress", "time": start, "begins": level})
        if index < len(valid):
            point = dict.fromkeys(("request_throughput", "output_throughput", "total_token_throughput"), 5)
            point |= {"max_concurrency": level, "valid": valid[index], "started_at": start, "ended_at": start + 9}
            (folder / f"results_concurrency_{level}_a.json").write_text(json.dumps(point))
    events += [{"event": "worker_lost", "time": lost_at, "worker": "decode-0"}] if lost_at else []
    (tmp_path / "events.jsonl").write_text("".join(json.dumps(event) + "\n" for event in events))
    result = result_of(
        Status("7", "a", "failed", None, str(tmp_path), {"kind": kind}, False, ""),
        History().extend(events),
        1,
        "median",
    )
    assert [reading.concurrency for group in result.readings for reading in group] == kept
    assert (result.state, result.failure.concurrency) == ("failed", failed_at)


def test_a_job_is_charged_for_each_attempt_and_until_its_last_log_line(tmp_path):
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs/a.out").write_text("a line")
    os.utime(tmp_path / "logs/a.out", (1300, 1300))
    times = [("job_started", 100), ("ended", 150), ("job_started", 1000), ("started", 1010)]
    history = History().extend({"event": name, "time": at} for name, at in times)
    assert seconds_held(tmp_path, history, is_over=True) == 350
