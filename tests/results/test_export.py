"""`pdctl export inferencex`: the master config's entries, and the changelog against a real git repository."""

import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from launcher.cli import main
from launcher.export.changelog import PULLS
from tests.support.recipes import MASTER, SGLANG, STORE, changed, write

FIXED = changed(
    SGLANG,
    model={"path": "hf:deepseek-ai/DeepSeek-R1-0528", "container": "lmsysorg/sglang:v0.5.21"},
    benchmark={"type": "sa-bench", "isl": 8192, "osl": 1024, "concurrencies": "4x8x16"},
    roles={
        "decode": {
            "workers": 2,
            "gpus": 8,
            "args": {"tp-size": 8, "dp-size": 8, "ep-size": 8, "enable-dp-attention": True},
        }
    },
)
AGENTIC = changed(FIXED, roles={"prefill": {"args": {"enable-hierarchical-cache": True, "hicache-size": 180}}})
AGENTIC["benchmark"] = {"type": "custom", "command": "true", "env": {"CONC_LIST": "32 64"}}
RECIPE = "srt-slurm-recipes/dsr1/gb200/a.yaml"


@pytest.fixture
def export(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GITHUB_REF", raising=False)
    Path(RECIPE).parent.mkdir(parents=True)

    def run(recipe, *args, status=0):
        words = ["-f", str(write(Path(RECIPE), recipe))] if recipe else []
        returned = main(["export", "inferencex", *words, *map(str, args)])
        out, err = capsys.readouterr()
        assert returned == status, out + err
        return SimpleNamespace(out=out, err=err)

    return run


def only_block(text):
    (entry,) = yaml.safe_load(text).values()
    ((block,),) = entry["scenarios"].values()
    return block


def test_the_entry_of_a_recipe(export):
    row = {
        "conc-list": [4, 8, 16],
        "srt-recipe": "a.yaml",
        "prefill": {"num-worker": 1, "tp": 4, "ep": 1, "dp-attn": False},
        "decode": {"num-worker": 2, "tp": 8, "ep": 8, "dp-attn": True},
    }
    assert yaml.safe_load(export(FIXED).out) == {
        "dsr1-fp8-gb200-dynamo-sglang": {
            "image": "lmsysorg/sglang:v0.5.21",
            "model": "deepseek-ai/DeepSeek-R1-0528",
            "model-prefix": "dsr1",
            "runner": "gb200",
            "precision": "fp8",
            "framework": "dynamo-sglang",
            "multinode": True,
            "disagg": True,
            "kv-p2p-transfer": "mooncake",
            "srt-recipe-dir": "dsr1/gb200",
            "scenarios": {"fixed-seq-len": [{"isl": 8192, "osl": 1024, "search-space": [row]}]},
        }
    }


@pytest.mark.parametrize(
    ("engine", "args", "pool"),
    [
        ("sglang", {"tp": 8, "attn-cp-size": 8}, {"tp": 1, "ep": 1, "dp-attn": False, "pcp-size": 8}),
        ("sglang", {"tp": 4, "pp-size": 2}, {"tp": 4, "ep": 1, "dp-attn": False, "pp": 2}),
        ("vllm", {"data-parallel-size": 8, "enable-expert-parallel": True}, {"tp": 8, "ep": 8, "dp-attn": True}),
        ("trtllm", {"tensor_parallel_size": 8, "moe_expert_parallel_size": 4}, {"tp": 8, "ep": 4, "dp-attn": False}),
    ],
)
def test_each_engines_parallelism_accounts_for_its_gpus(export, engine, args, pool):
    recipe = changed(FIXED, engine=engine) | {"roles": {"agg": {"workers": 1, "gpus": 8, "args": args}}}
    assert only_block(export(recipe).out)["search-space"][0]["worker"] == {"num-worker": 1, **pool}


def test_variants_are_rows_of_one_entry(export):
    recipe = {"schema": 2, "base": FIXED, "override_a": {}, "override_b": {"roles": {"prefill": {"workers": 3}}}}
    rows = only_block(export(recipe).out)["search-space"]
    assert [(row["srt-recipe"], row["prefill"]["num-worker"]) for row in rows] == [
        ("a.yaml:override_a", 1),
        ("a.yaml:override_b", 3),
    ]


def test_dram_utilization_is_derived_and_a_typed_one_is_caught(export):
    text = export(AGENTIC).out
    assert "- dram-utilization: 0.80\n" in text and "(721 GB)" in text and "runner: cluster:gb200-nv" in text
    assert only_block(text)["search-space"][0]["kv-offload-backend"] == {"name": "hicache"}
    Path("master.yaml").write_text(text.replace("- dram-utilization: 0.80", "- dram-utilization: 1.0"))
    said = export(AGENTIC, "--check", "master.yaml", status=1).err
    assert "1.0 declares 901 GB, but a.yaml has 720 GB pinned" in said
    assert "write dram-utilization: 0.80 (721 GB)" in said
    write(Path("runners.yaml"), {"clusters": {"gb200-nv": {"available-cpu-dram-mib": 2 * 860160}}})
    assert only_block(export(AGENTIC, "--runners", "runners.yaml").out)["dram-utilization"] == 0.4


def test_a_store_has_its_own_key_and_name_and_decodes_memory_does_not_count(export):
    lent = {"MOONCAKE_GLOBAL_SEGMENT_SIZE": "800gb"}
    services = [MASTER, STORE | {"placement": {"node": "decode"}, "env": STORE["env"] | lent}]
    prefill = {"args": {"hicache-storage-backend": "mooncake"}, "env": {"MOONCAKE_GLOBAL_SEGMENT_SIZE": "0"}}
    stored = changed(AGENTIC, services=services, roles={"prefill": prefill})
    baseline, text = export(AGENTIC).out, export(stored).out
    assert [*yaml.safe_load(text)] == [f"{key}-mooncake" for key in yaml.safe_load(baseline)]
    block = only_block(text)
    assert (block["dram-utilization"], block["search-space"][0]["kv-offload-backend"]) == (0.8, {"name": "mooncake"})
    for master, words in ((baseline, "kv-offload-backend.name is hicache"), (text + text, "reads only the last")):
        Path("master.yaml").write_text(master)
        assert words in export(stored, "--check", "master.yaml", status=1).err


@pytest.mark.parametrize("link", ["srt-recipe", "config-file"])
@pytest.mark.parametrize(
    ("right", "wrong", "words"),
    [
        ("num-worker: 2", "num-worker: 3", "decode.num-worker is 3, but a.yaml has 2"),
        ("dp-attn: true", "dp-attn: false", "decode.dp-attn is false"),
        ("conc-list: [4, 8, 16]", "conc-list: [4, 8]", "runs [4, 8, 16]"),
        ("isl: 8192", "isl: 1024", "isl is 1024"),
        ("v0.5.21", "v0.5.20", "image is lmsysorg/sglang:v0.5.20"),
    ],
)
def test_check_names_the_line_that_differs(export, link, right, wrong, words):
    text = "other: {scenarios: {fixed-seq-len: [7, {search-space: [{tp: 1}]}]}}\n" + export(FIXED, "--link", link).out
    Path("master.yaml").write_text(text)
    assert "1 row checked, 0 errors" in export(FIXED, "--check", "master.yaml").out
    Path("master.yaml").write_text(text.replace(right, wrong))
    said, line = export(FIXED, "--check", "master.yaml", status=1).err, text[: text.index(right)].count("\n") + 1
    assert f"master.yaml:{line}: error" in said and words in said


def test_check_fails_when_it_had_nothing_to_compare(export):
    Path("master.yaml").write_text(export(FIXED).out.replace("a.yaml", "b.yaml"))
    assert "no row names" in export(FIXED, "--check", "master.yaml", status=1).err


def entry(key, link):
    return f'- config-keys:\n    - {key}\n  description:\n    - "Words"\n  pr-link: {link}\n'


FIRST, SECOND = entry("first", PULLS + "10"), entry("second", PULLS + "11")
BASE = f"{FIRST}\n{SECOND}"


@pytest.fixture
def log(export, tmp_path):
    path = tmp_path / "perf-changelog.yaml"
    path.write_text(BASE)
    for words in ("init -qb main", f"add {path.name}", "-c user.name=a -c user.email=a@example.com commit -qm base"):
        subprocess.run(["git", *words.split()], check=True)
    return path


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        (f"{FIRST}\n{entry('new', 'XXX')}\n{SECOND}", 7, "not at the end"),
        (f"{BASE}\n{entry('new', PULLS + '13')}", 17, "names pull request 13, but this pull request is 12"),
        (f"{BASE}\n{entry('new', PULLS + 'XXXX')}", 17, "has XXXX"),
        (f"{BASE}{entry('new', 'XXX')}", 12, "one empty line"),
        (f"{BASE}\n\n{entry('new', 'XXX')}", 14, "one empty line"),
        (f"{BASE}\n{entry('new', 'XXX')}\n", 17, "one newline"),
        (f"{BASE}\n{entry('new', 'XXX')}".replace("XXX\n", "XXX\r\n"), 17, "carriage return"),
        (f"{BASE}\n{entry('new', 'XXX')}  pr-link: XXX\n", 18, "written twice"),
        (f"{BASE}\n- config-keys: []\n  description: [a]\n  pr-link: XXX\n", 13, "not empty"),
        (BASE.replace("second", "changed"), 7, "changed or removed"),
        (BASE.replace('"Words"', "Words"), 4, "byte for byte"),
        (f"{BASE.replace('/10', '/9')}\n{entry('new', 'XXX')}", 5, "and appends a new entry"),
    ],
)
def test_each_changelog_rule(export, log, text, line, words):
    log.write_bytes(text.encode())
    done = export(None, "--changelog", log.name, "--pr", 12, status=1)
    assert f"{log.name}:{line}: error" in done.err and words in done.err and done.out.endswith(", 1 error\n")


def test_what_the_changelog_rules_allow(export, log):
    for text in (BASE, BASE.replace("/10", "/9"), *(f"{BASE}\n{entry('n', link)}" for link in ("XXX", PULLS + "12"))):
        log.write_text(text)
        export(None, "--changelog", log, "--pr", 12)
    log.write_text(f"{BASE}\n{entry('new', PULLS + '11')}")
    assert "an older entry already uses" in export(None, "--changelog", log, status=1).err
    log.write_text(f"{BASE}\n{entry('new', 'XXX')}")
    assert "on main" in export(None, "--changelog", log, "--on-main", status=1).err
    assert "no base" in export(None, "--changelog", log, "--base=--absent", status=1).err


def test_appending_keeps_every_byte_and_happens_once(export, log):
    description = 'Add: "1P2D" # é\tfast'
    for _ in range(2):
        export(FIXED, "--changelog", log, "--append", description, "--pr", 12)
    assert log.read_text().startswith(BASE)
    added = {"config-keys": ["dsr1-fp8-gb200-dynamo-sglang"], "description": [description], "pr-link": PULLS + "12"}
    assert yaml.safe_load(log.read_text())[2:] == [added]
    log.write_text(FIRST)
    assert "nothing was appended" in export(FIXED, "--changelog", log, "--append", "More", status=1).out
    assert log.read_text() == FIRST


def test_auto_needs_its_concurrencies_named(export):
    recipe = changed(FIXED, benchmark={"concurrencies": "auto"})
    assert "error[inferencex]: benchmark.concurrencies is auto" in export(recipe, status=1).err
    assert "conc-list: [4, 96]" in export(recipe, "--concurrencies", "4,96").out
