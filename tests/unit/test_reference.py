"""docs/reference/ is what `make reference` writes, and every name in the code has a meaning, and no other name has.

scripts/reference/__init__.py says where each meaning is written. The diagnostic codes are in test_codes.py.
"""

import inspect
import json
import re
from typing import get_args

import msgspec
import pytest

from launcher import cli
from launcher.checks import ignored_keys
from launcher.compiler import routers, services, values
from launcher.compiler.services import generic
from launcher.compiler.telemetry import TelemetrySettings
from launcher.engines.base import built_in_engines
from launcher.measure import auto
from launcher.measure.agentic import AGENTX_FAILURE_RATE, Exchange, agentic_figures
from launcher.measure.failed_requests import failure_keys
from launcher.measure.limits import LIMIT_KEYS, LIMIT_STATISTIC
from launcher.measure.marks import KINDS, MARKS, SPOILERS
from launcher.measure.point import ENDED_EARLY, SEARCHED
from launcher.plan import Watch
from launcher.plugins import WORKLOADS
from launcher.programs import ProgramError
from launcher.programs.gpus.samples import GpuSample
from launcher.programs.store.watch import StoreWatch
from launcher.recipe import cluster, schema, yamlfile
from launcher.recipe.json_schema import cluster_schema, recipe_schema
from launcher.recipe.load import MAX_BENCHMARKS
from launcher.recipe.meanings import meanings_of
from launcher.results import bottleneck
from launcher.runtime.diagnose import Cause
from launcher.runtime.live.changes import Changes
from launcher.runtime.live.healing import Healer
from launcher.runtime.supervise.blame import SUSPICIONS
from launcher.tune.block import MOST_LIMITS, MOST_SHAPES
from launcher.workloads import aiperf, sglang_bench
from scripts.reference import FOLDER, PAGES, text_of
from scripts.reference.markdown import CAUSES, CHOICES, CODES, EVENTS, FIELDS, meanings
from scripts.reference.records import titled
from tests.results.outputs import pdctl_job, put, result
from tests.support.event_collector import events_in, kinds_in
from tests.support.gpus import put_samples
from tests.support.recipes import MASTER, REPO, SGLANG, STORE, changed, plan_of, topologies

BLOCKS = [block for block in schema.Block.__subclasses__() if block.__module__ in (schema.__name__, cluster.__name__)]


def named(*sections):
    """Return the names that have a meaning, in order, so that one with two meanings shows."""
    return sorted(
        name for section in sections for key, meaning in section.items() if meaning for name in key.split(", ")
    )


def source(path):
    return (REPO / "launcher" / path).read_text()


@pytest.fixture(scope="module")
def of_jobs():
    """The source of what writes a job's events and causes. Images are imported by `pdctl fetch`, which is no job."""
    top = REPO / "launcher"
    paths = (path for folder in ("runtime", "programs", "jobs", "schedulers") for path in (top / folder).rglob("*.py"))
    return {str(path.relative_to(top)): path.read_text() for path in paths if path.name != "import_images.py"}


@pytest.mark.parametrize("page", PAGES)
def test_a_page_is_current(page):
    assert (FOLDER / page).read_text(encoding="utf-8") == text_of(page), "run `make reference`"


def test_the_commands_do_not_depend_on_the_terminal(monkeypatch):
    pages = []
    for columns in ("30", "300"):
        monkeypatch.setenv("COLUMNS", columns)
        pages.append(text_of("commands.md"))
    assert pages[0] == pages[1]
    assert sorted(re.findall(r"^### pdctl (\S+)$", pages[0], re.MULTILINE)) == sorted(cli.COMMANDS)


@pytest.mark.parametrize("file", [CHOICES, CODES, CAUSES, FIELDS, EVENTS])
def test_no_meaning_hides_another(file):
    assert not yamlfile.read(str(REPO / "launcher" / file)).duplicates


def test_every_key_has_a_meaning_on_its_page():
    pages = "".join((FOLDER / page).read_text(encoding="utf-8") for page in ("recipe-keys.md", "cluster-keys.md"))
    rows = set(re.findall(r"^\| `(?:[\w.]+\.)?(\w+)` \|.*\| (.+) \|$", pages.replace("\\", ""), re.MULTILINE))
    for block in BLOCKS:
        assert tuple(meanings_of(block)) == block.__struct_fields__, f"write `#:` above each key of {block.__name__}"
        assert set(meanings_of(block).items()) <= rows


def test_editors_get_the_same_meanings():
    first, second = (recipe_schema()["definitions"][f"schema{n}"]["properties"] for n in (1, 2))
    assert second["roles"]["additionalProperties"]["properties"]["gpus"]["description"].startswith("The GPUs of each")
    assert cluster_schema()["properties"]["python"]["description"] == meanings_of(cluster.Cluster)["python"]
    # It has the type of a role's `workers`.
    assert "description" not in first["infra"]["properties"]["nats_max_payload_mb"]


def test_the_keys_that_are_called_not_implemented_are_those_that_the_checks_name():
    def unimplemented(block, above=""):
        for field in msgspec.structs.fields(block):
            if meanings_of(block)[field.name].startswith("Not implemented"):
                yield above + field.name
            # The shapes of a tuning are checked once they are roles.
            for inner in {field.type, *get_args(field.type)}.intersection(BLOCKS) - {schema.Tune}:
                yield from unimplemented(inner, f"{above}{field.name}.")

    checked = ((*ignored_keys.RECIPE_KEYS, *ignored_keys.MEASURED_KEYS), ignored_keys.CLUSTER_KEYS)
    for block, keys in zip((schema.Recipe, cluster.Cluster), checked, strict=True):
        assert set(unimplemented(block)) == {key.replace(".*", "") for key in keys}


def test_a_default_or_limit_that_is_not_in_the_schema_is_the_codes():
    search = auto.Search
    for block, key, figure in (
        (schema.HealthCheck, "stall_seconds", Watch().stall_seconds),
        *((schema.Auto, key, getattr(search, key)) for key in ("first", "most", "points", "screens", "full_points")),
        (schema.BenchmarkBlock, "max_failure_rate", AGENTX_FAILURE_RATE),
        (schema.BenchmarkBlock, "num_requests", sglang_bench._REQUESTS),
        (schema.BenchmarkBlock, "prefix_ratios", ", ".join(map(str, aiperf._PREFIX_RATIOS))),
        *(
            (schema.BenchmarkBlock, "duration", WORKLOADS.find(name).default_duration)
            for name in ("sessions", "agentx")
        ),
        (schema.LimitsBlock, "tpot", MOST_LIMITS),
        *((schema.Tune, key, MOST_SHAPES) for key in ("prefill", "frontend")),
        (schema.Recipe, "benchmark", MAX_BENCHMARKS),
    ):
        assert re.search(rf"\b{figure if isinstance(figure, str) else f'{figure:g}'}\b", meanings_of(block)[key]), key


def test_every_choice_of_a_recipe_has_a_meaning():
    alone = [engine.name for engine in built_in_engines() if engine.serves_alone]
    options = {option for own in ignored_keys._OPTIONS.values() for option in own}
    options |= set(re.findall(r"options(?:\.get\(|\[)['\"](\w+)", source("compiler/services/generic.py")))
    beside_the_schema = recipe_schema()["definitions"]["schema2"]["properties"].keys() - meanings_of(schema.Recipe)
    dram = topologies(SGLANG)[0].build.dram_references
    for section, known in {
        "variants": ["base", *(f"{prefix}<name>" for prefix in ("override_", "zip_override_")), *beside_the_schema],
        "benchmarks": WORKLOADS.built_in,
        "frontends": [*routers.ROUTERS, *alone],
        "services": services.TYPES,
        "service options": options,
        "telemetry": TelemetrySettings.__struct_fields__,
        "references": [*values.FABRIC, *dram],
    }.items():
        assert named(meanings(CHOICES)[section]) == sorted(known)


def test_every_placeholder_and_variable_of_a_users_command_has_a_meaning(monkeypatch):
    placeholders, step = set(), generic.step

    def watched(build, entry, instance, **more):
        placeholders.update(instance.values)
        return step(build, entry, instance, **more)

    monkeypatch.setattr(generic, "step", watched)
    own = {"name": "own", "command": ["a", "{port}"], "placement": {"per": "worker"}}
    trainer = {"name": "trainer", "type": "trainer", "command": ["a"], "options": {"framework": "slime"}}
    change = {"frontend": {"type": "sglang-router"}, "benchmark": {"type": "custom", "command": "a"}}
    plan = plan_of(changed(SGLANG, change, services=[MASTER, STORE, own, trainer]))
    assert named(meanings(CHOICES)["placeholders"]) == sorted(placeholders)
    given = " ".join(name for step in plan.steps if step.name in ("benchmark", "trainer") for name in step.env)
    given = re.sub("SRT_(PREFILL|DECODE)_", "SRT_<ROLE>_", given)
    given = re.sub("SERVICE_(MOONCAKE_MASTER|STORE|OWN|TRAINER)_", "SERVICE_<NAME>_", given)
    assert named(meanings(CHOICES)["variables"]) == sorted(set(re.findall(r"\b(?:SRT|PDCTL|AIPERF)_\S+", given)))


def test_every_kind_of_cause_or_warning_has_a_meaning(of_jobs):
    known = {
        ("runtime/supervise/supervisor.py", "kind"): (),  # `_cause` is given it.
        ("programs/health/__init__.py", "kind"): SUSPICIONS,
        ("programs/health/leak_probe.py", "kind"): re.findall(
            r'return "(\w+)", ', source("programs/health/leak_probe.py")
        ),
        ("runtime/provenance/recorder.py", "kind"): ("drift", "identity"),
        ("runtime/supervise/reports.py", "*words"): (),
        # In a job, a failed download is only a warning. Its kinds are for `pdctl fetch`.
        ("programs/setup/download.py", "'no_library'"): (),
        ("programs/setup/download.py", "type(error).__name__"): (),
    }
    kinds = kinds_in(of_jobs, known) | {ProgramError("", "").fields["kind"]}
    causes = meanings(CAUSES)
    # `unknown` has its words among the signatures.
    assert named(*causes.values(), {"unknown": "."}) == sorted(kinds)
    with_no_fix = [
        kind for name in causes.keys() - {"warnings"} for kind, one in causes[name].items() if "fix" not in one
    ]
    assert sorted(with_no_fix) == sorted(SUSPICIONS)


def test_every_event_and_each_of_its_fields_has_a_meaning(of_jobs):
    known = {
        ("runtime/live/lifecycle.py", "change._asdict()"): Changes._fields,
        ("runtime/live/healing.py", "own"): re.findall(r'"(\w+)": ', inspect.getsource(Healer._rebind)),
        ("programs/store/watch.py", "use"): (*StoreWatch("", ()).use, "planned_bytes"),
    }
    events = {name: one for section in titled(EVENTS).values() for name, one in section.items()}
    found = {name: sorted(fields) for name, fields in events_in(of_jobs, known).items()}
    assert {name: named(one["fields"]) for name, one in events.items() if one["means"]} == found
    assert named(meanings(EVENTS)["cause"]) == sorted([*Cause("", "", "").to_json(), "last_success"])
    assert named(meanings(EVENTS)["reason"]) == sorted(get_args(auto.Reason))


def test_every_field_of_a_result_has_a_meaning(tmp_path, capsys):
    sessions = agentic_figures([Exchange(200, 220, 1000, 100, 1, 2, 0.01, 0.01)])
    sessions |= {"benchmark_start_time_unix": 200, "benchmark_end_time_unix": 220}
    sessions |= {"submission_valid": False, "submission_invalid_reasons": "too short"}
    logs = pdctl_job(tmp_path, 1, "a", [result(16) | sessions]) / "logs"
    put(logs / "accuracy/scores_a.json", {"scores": {"gsm8k": 0.9}})
    for node in range(2):
        put_samples(logs, node, (GpuSample(time, gpu, 500) for time in range(195, 225) for gpu in range(4)))
    assert cli.main(["report", str(tmp_path), "--json"]) == 0
    found = {field for line in capsys.readouterr().out.splitlines() for field in json.loads(line)}
    found = {re.sub(r"^(mean|median|std|p\d+)_(?!\w+_spread)", "<stat>_", field) for field in found}
    assert named(*titled(FIELDS).values()) == sorted(found - set(MARKS))


def test_the_keys_that_are_named_of_a_result_file_are_still_written(of_jobs):
    clients = "".join(text for file, text in of_jobs.items() if file.startswith("programs/bench/"))
    written = set(re.findall(r'"([\w{}]+)":', clients))
    written |= {*LIMIT_KEYS.values(), LIMIT_STATISTIC, SEARCHED, ENDED_EARLY, *failure_keys([("lost", 1)])}
    assert {re.sub(r"^p\d+", "p{share}", key) for key in named(meanings(FIELDS)["result files"])} <= written


def test_every_mark_and_bottleneck_has_a_meaning():
    fields = meanings(FIELDS)
    assert {*KINDS, *SPOILERS, *named(fields["marks"])} == set(MARKS)
    assert named(fields["bottlenecks"]) == sorted(bottleneck._WORDS)
    assert named(fields["lost prefixes"]) == sorted(re.findall(r'Loss\(\s*"(\w+)"', source("results/lost_prefixes.py")))


@pytest.mark.parametrize(
    ("collect", "call"),
    [
        (kinds_in, "Cause(f'bad_{x}', message, fix)"),
        (kinds_in, "fail(message, kind=x)"),
        (events_in, "self.record.add(x)"),
        (events_in, "report('progress', message, **x)"),
    ],
)
def test_the_collectors_refuse_what_they_cannot_read(collect, call):
    with pytest.raises(ValueError, match=r"a\.py:2"):
        collect({"a.py": f"def work(x):\n    {call}"}, {})
