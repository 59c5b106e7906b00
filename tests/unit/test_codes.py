"""Every diagnostic code in the source has a meaning in launcher/codes.yaml, and a case that triggers it.

To add a code, add its meaning, run `make reference`, and add one entry to CASES. A mistake in `test_checks.MISTAKES`
counts too. If only a cluster or a server can trigger the code, name the test that does so in TESTED_ELSEWHERE.
"""

import json
import re
from dataclasses import dataclass, field

import pytest

from launcher import cli
from launcher.submit.fetch.binaries import RELEASES, SUMS
from scripts.reference.markdown import CODES, meanings
from tests.results.outputs import result
from tests.support.codes import codes_in
from tests.support.dumps import write_dump
from tests.support.recipes import BARE, MOCKER, REPO, SGLANG, changed, write
from tests.unit.test_checks import MISTAKES, V8, in_schema_1, job


@dataclass
class Case:
    """Commands that run in this process, in an empty folder. The last one must print the code."""

    commands: list[str]
    #: Each file's text or YAML, or a function that writes it.
    files: dict = field(default_factory=dict)
    #: The only programs on PATH, as shell scripts.
    programs: dict = field(default_factory=dict)


def run(command, recipe=SGLANG, files=None, programs=None):
    """Return a case of one command, with `recipe` in r.yaml."""
    return Case([command], {"r.yaml": recipe} | (files or {}), programs or {})


def check(recipe, options=""):
    return run(f"check r.yaml {options}", recipe)


def check_with(**change):
    return check(changed(SGLANG, change))


SLURM = {"sbatch": "echo Submitted batch job 7", "srun": "", "scontrol": "", "scancel": "", "sacct": "", "squeue": ""}


def on_pending_job(command):
    # With a silent squeue the job would have ended, unless another test had asked Slurm in the last few seconds.
    return Case(["launch -f r.yaml", command], {"r.yaml": BARE}, SLURM | {"squeue": "exit 1"})


def replay(dump, files=None):
    recipe = changed(MOCKER, benchmark={"type": "replay", "dump": dump, "rollouts": 2})
    return run("preflight -f r.yaml", recipe, files, SLURM)


RESULT = "7/logs/sa-bench_isl_1_osl_1/results_concurrency_1_gpus_1.json"
ARCHIVE = RELEASES[0].archive("aarch64")
#: In schema 1, a swept worker of 6 GPUs is rounded up to whole nodes. Schema 2 has no way to say that.
UNMIGRATABLE = in_schema_1(job(engine="trtllm", prefill={"nodes": 4, "gpus": "{n}"})) | {"sweep": {"n": [6, 10]}}

CASES = {
    # Topology
    "no-workers": check_with(roles={"decode": {"workers": None}}),
    "pipeline-speculation": check(job(d={"tp-size": 2, "pp-size": 2, "speculative-algorithm": "EAGLE"})),
    "placement": check_with(roles={"prefill": {"nodes": "colocate"}}),
    "roles": check_with(roles={"decode": None}),
    "workers-do-not-fit": check_with(roles={"prefill": {"nodes": 1, "workers": 3}}),
    "gpus-per-node": check_with(resources={"gpus_per_node": 8}),
    "gpu-memory": check(SGLANG),
    # Engines
    "conflicting-flags": check(job({"disable-cuda-graph-padding": True, "enable-torch-compile": True})),
    "buffer-too-small": check(job(d={"moe-a2a-backend": "deepep", "cuda-graph-max-bs": 1024})),
    "graph-too-small": check(changed(job(d={"cuda-graph-max-bs": 8}), benchmark={"concurrencies": [64]})),
    "sidecar": check_with(roles={"decode": {"sidecar": True}}),
    "srun-option": check_with(srun_options={"exclusive": ""}),
    "connector": check(job({"connector": "nixel"}, engine="vllm")),
    "deprecated-flag": check(job({"prefill-round-robin-balance": True}, image=V8)),
    "dynamo-source": check_with(dynamo={"install": True, "source": {"git": "https://example.invalid/dynamo"}}),
    "engine": check_with(engine="sglan"),
    "engine-version": check(SGLANG),
    "flag-record": run("record-flags --python absent"),
    "frontend": check_with(frontend={"type": "dinamo"}),
    "overruled": check(job({"nccl-port": 20000})),
    "profiling": check_with(profiling={"type": "nsys-time"}),
    # Services, the store and benchmarks
    "bad-dump": replay("absent.pt"),
    "bad-reference": check(job(env={"MOONCAKE_DEVICE": "@fabric.rdma-device"})),
    "benchmark": check_with(benchmark={"type": "sa-bench"}),
    "dump-fallback": replay("{rollout_id}.pt", {"0.pt": write_dump}),
    "implausible-value": check(job({"mem-fraction-static": 0.05})),
    "leak-probe": check_with(health_check={"slot_leak_probe": True}),
    "output-store": check(job({"output-store-backend": "mooncake"})),
    "service": check_with(services=[{"name": "no-command"}]),
    "trainer": check_with(services=[{"name": "t", "type": "trainer", "command": ["a"], "options": {"framework": "x"}}]),
    # The file
    "bad-ignore": check("# pdctl: ignore\nname: a\n"),
    "bad-key": check_with(environment={"A=1": ""}),
    "bad-value": check_with(resources={"gpus_per_node": "four"}),
    "duplicate-key": check("name: a\nname: b\n"),
    "edit": check(SGLANG, "--set name"),
    "missing-key": check("name: a\n"),
    "not-a-recipe": check("- a list\n"),
    "not-implemented": check_with(services=[{"name": "dcgm", "type": "dcgm-exporter"}]),
    "schema": check_with(schema=3),
    "schema-mix": check_with(schema=None),
    "selector": run("check r.yaml:override_absent", {"base": SGLANG}),
    "settings-for-absent-role": check_with(roles={"agg": {"workers": 0, "args": {"tp-size": 4}}}),
    "sweep": check_with(sweep={"tp": 4}),
    "too-deep": check("a: " + "[" * 50 + "]" * 50),
    "too-large": check_with(roles={"decode": {"workers": 4096}}),
    "too-many-variants": check_with(sweep={name: list(range(50)) for name in "ab"}),
    "variant-has-no-effect": check({"base": SGLANG, "overide_a": {}}),
    "yaml": check("a:\n\tb: 1\n"),
    "zip": check({"base": SGLANG, "zip_override_a": {}}),
    # Launching
    "allocation": run("launch -f r.yaml --jobid 7", BARE, programs=SLURM),
    "bad-mount": check_with(extra_mount=["/data:relative"]),
    "local-container": run("dry-run -f r.yaml --local"),
    "missing-path": run("preflight -f r.yaml"),
    "no-recipes": Case(["check ."]),
    "no-slurm": run("launch -f r.yaml --no-preflight"),
    "output": run("launch -f r.yaml -o r.yaml/outputs", BARE, programs=SLURM),
    "program": run("preflight -f r.yaml --local", changed(BARE, services=[{"name": "a", "command": ["absent"]}])),
    "redacted": check_with(roles={"decode": {"args": {"api-key": "REDACTED"}}}),
    "sbatch": run("launch -f r.yaml", BARE, programs=SLURM | {"sbatch": "exit 1"}),
    "secret": run("render -f r.yaml --to job", changed(BARE, environment={"HF_TOKEN": "hf_not_a_real_one"})),
    "slurm": run("launch -f r.yaml", BARE, programs=SLURM | {"scontrol": "exit 1"}),
    "unreadable": run("check absent.yaml"),
    # Other commands
    "changelog": run("export inferencex --changelog r.yaml"),
    "checksum": run("setup --arch aarch64 --from .", files={ARCHIVE: "changed", SUMS: f"{'0' * 64}  {ARCHIVE}\n"}),
    "doctor": run("doctor --sysfs absent"),
    "download": run("setup --arch aarch64 --from file://{folder}/absent"),
    "exists": run("doctor --write r.yaml"),
    "inferencex": run("export inferencex -f r.yaml", BARE),
    "inferencex-mismatch": run("export inferencex -f r.yaml --check master.yaml", job(), {"master.yaml": {"a": {}}}),
    "migrate": run("migrate r.yaml", UNMIGRATABLE),
    "no-plan": run(
        "logs outputs/7 --all", files={"outputs/7/plan.json": "cut short", "outputs/7/7.json": '{"job_id": "7"}'}
    ),
    "no-results": run("report ."),
    "no-such-example": run("init --example absent"),
    "no-such-job": run("status 7"),
    "no-such-process": on_pending_job("logs 7 absent"),
    "not-serving": on_pending_job("endpoints 7"),
    "retry": on_pending_job("retry 7"),
    "drift": run("preflight -f r.yaml", BARE | {"lock": {"version": 1, "pdctl": "0.0.1"}}),
    "identity": run(
        "preflight -f r.yaml", changed(SGLANG, model={"path": "hf:a/b"}, identity={"model": {"repo": "c/d"}})
    ),
    "resume": run("tune --resume ."),
    "telemetry": check_with(telemetry={"enabled": True}, resources={"gpu_type": "mi355x"}),
    "tune": run("tune -f r.yaml"),
    "setup": run("setup --arch aarch64 --from ."),
    "skipped-result": run("report .", files={RESULT: "{"}),
    "unwritable": run("report . --csv r.yaml/r.csv", files={RESULT: json.dumps(result(1))}),
}

#: In a whole run, pdctl must emit the code during that test.
TESTED_ELSEWHERE = {
    **dict.fromkeys(
        ("more-nodes", "new-secret"),
        "tests/local/test_live.py::test_a_request_that_cannot_be_met_changes_nothing_and_secrets_reach_no_file",
    ),
    **dict.fromkeys(
        ("not-kept", "older-job"),
        "tests/local/test_live.py::test_a_job_that_ends_with_its_benchmark_or_is_an_older_pdctls_takes_no_request",
    ),
    "vary": "tests/tune/test_vary.py::test_a_mistake_is_refused_before_anything_restarts",
    "kv-capacity": "tests/unit/test_capacity.py::test_a_point_that_cannot_fit_is_named",
    "like": "tests/local/test_size.py::test_a_model_of_other_pools_gets_them_and_its_speed_from_a_job",
    "bad-trace": "tests/unit/test_session_recipes.py::test_a_bad_trace_is_found_by_check_or_if_large_before_a_launch",
    "lost-prefixes": "tests/unit/test_session_recipes.py::test_a_router_that_scatters_sessions_is_named",
    "refused": "tests/local/test_live.py::test_requests_take_turns_outlive_their_commands_and_go_stale",
    "model-changed": "tests/local/test_live.py::test_an_update_does_not_mix_two_checkpoints",
    "rehearsal": "tests/local/test_runs.py::test_a_rehearsals_directory_is_not_launched_for_real",
    "not-owner": "tests/cluster/test_live.py::test_only_the_owner_can_send_a_request",
    "nats-payload": "tests/local/test_limits.py::test_nats_has_room_for_the_longest_prompt",
    "api-key": "tests/unit/test_keeping_apart.py::test_a_key_that_cannot_work",
    "shared-namespace": "tests/unit/test_keeping_apart.py::test_a_fixed_namespace_on_a_shared_etcd_is_warned_of",
    "missing-image": "tests/unit/test_registry.py::test_a_deleted_tag_stops_the_launch",
    "fetch": "tests/local/test_fetch.py::test_one_bad_image_does_not_stop_the_others",
    "engine-fault": "tests/unit/test_faults.py::test_a_row_holds_from_its_first_release_to_its_last",
    "image-refuses": "tests/cluster/test_asking_images.py::test_an_answer_counts_until_something_changes",
    "not-fetched": "tests/local/test_fetch.py::test_an_image_is_imported_once_and_again_when_its_tag_moves",
    "moved-tag": "tests/local/test_fetch.py::test_an_image_is_imported_once_and_again_when_its_tag_moves",
    "old-dynamo": "tests/unit/test_fetched.py::test_the_default_dynamo_beside_a_recent_engine",
}


@pytest.fixture(scope="module")
def codes():
    return codes_in({str(path): path.read_text() for path in (REPO / "launcher").rglob("*.py")})


def test_every_code_has_one_meaning_and_every_meaning_a_code(codes):
    explained = [code for subject in meanings(CODES).values() for code, meaning in subject.items() if meaning]
    assert sorted(explained) == sorted(codes)


def test_every_code_has_a_case_and_every_case_a_code(codes):
    assert {*CASES, *TESTED_ELSEWHERE, *(wanted.split()[1] for wanted, _, _ in MISTAKES)} == codes


@pytest.mark.parametrize("code", CASES)
def test_a_case_triggers_its_code(code, tmp_path, monkeypatch, capfd):
    case, programs = CASES[code], tmp_path / ".bin"
    scripts = {programs / name: f"#!/bin/sh\n{text}\n" for name, text in case.programs.items()}
    for name, content in (case.files | scripts).items():
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        content(path) if callable(content) else write(path, content)
        path.chmod(0o755)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(programs))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / ".state"))
    monkeypatch.delenv("SRTSLURM_CONFIG", raising=False)
    for command in case.commands:
        capfd.readouterr()
        cli.main([word.replace("{folder}", str(tmp_path)) for word in command.split()])
    assert re.search(rf"(error|warning|note)\[{code}\]: \S", "".join(capfd.readouterr()))


@pytest.mark.parametrize("code", TESTED_ELSEWHERE)
def test_a_test_that_is_named_triggers_its_code(code, must_be_emitted):
    file, _, name = TESTED_ELSEWHERE[code].partition("::")
    assert f"\ndef {name}(" in (REPO / file).read_text()
    must_be_emitted(f"code {code}", by=TESTED_ELSEWHERE[code])


MAKERS = """
class Source:
    def error(self, code, message, fix): return Diagnostic("error", code, message)
    def note(self, code, message, fix): ...
class Diagnostic:
    severity: str
    code: str
    message: str
def save(path, code="default"): ...
"""


@pytest.mark.parametrize(
    ("source", "found"),
    [
        ("source.error('a', message, fix)", {"a"}),
        ("Diagnostic('note', 'a' if x else 'b', message)", {"a", "b"}),
        ("_CODE = 'a'\nsource.error(_CODE, *texts)", {"a"}),
        ("def rule():\n  report = s.error if x else s.note\n  report('a', message, fix)", {"a"}),
        ("(s.error if x else s.note)('a', message, fix)", {"a"}),
        ("report = partial(s.error, 'a')", {"a"}),
        ("save(path,  code='a')", {"a"}),
        ("parser.error('usage')", set()),
    ],
)
def test_the_collector_finds_a_code_however_it_is_passed(source, found):
    assert codes_in({"makers.py": MAKERS, "a.py": source}) == found | {"default"}


@pytest.mark.parametrize("call", ["s.error(f'bad-{x}', message, fix)", "s.error(code, message, fix)", "s.error(*x)"])
def test_the_collector_refuses_a_code_that_it_cannot_read(call):
    with pytest.raises(ValueError, match=r"a\.py:2"):
        codes_in({"makers.py": MAKERS, "a.py": f"def rule(x):\n    {call}"})
