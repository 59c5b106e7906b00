"""Which release an image's flags are held to: by its tag, by its date, or by what a job has seen in it."""

import json
import os
from dataclasses import replace

import pytest

from launcher.checks.flags.records import record_path, stamp_of
from launcher.plan_file import dumps
from tests.support.recipes import MOCKER, changed, plan_of, site, topologies
from tests.unit.test_checks import job

NIGHTLY = "lmsysorg/sglang:nightly-dev-cu13-{}-314bce7c"
#: In releases up to 0.5.19, from 0.5.14 on, and in none.
OLD, NEW, NONE = "enable-breakable-cuda-graph", "disable-decode-cuda-graph", "go-faster"
_OURS = (
    "model-path served-model-name port nccl-port host enable-metrics disaggregation-mode disaggregation-bootstrap-port"
)
FEW_FLAGS = [{"names": [name], "values": 1} for name in ("tp-size", *_OURS.split())]


def said(recipe, **options):
    (topology,) = topologies(recipe, **options)
    return [f"{d.severity} {d.code}" for d in topology.diagnostics if d.severity != "note"]


@pytest.mark.parametrize(
    ("image", "flag", "what"),
    [
        (NIGHTLY.format(20261111), OLD, "error removed-flag"),
        (NIGHTLY.format(20270301), OLD, "error removed-flag"),
        ("/images/lmsysorg_sglang_nightly-dev-20261111-314bce7c.sqsh", OLD, "error removed-flag"),
        (NIGHTLY.format(20260908), OLD, None),
        (NIGHTLY.format(20260910), OLD, "warning engine-fault"),
        ("lmsysorg/sglang:dev-cu13-20261111", OLD, "error removed-flag"),
        ("lmsysorg/sglang:some-model-20261111", OLD, None),
        (NIGHTLY.format(20260520), NEW, "warning unknown-flag"),
        # 0.5.13 came out two days later, from a branch that may have been cut by then.
        (NIGHTLY.format(20260609), NEW, None),
        (NIGHTLY.format(20261111), NONE, "warning unknown-flag"),
        (NIGHTLY.format(20261399), OLD, None),
        (NIGHTLY.format(20240101), NEW, None),
        ("me/fork:nightly-20261111", OLD, None),
        ("lmsysorg/sglang:v0.5.16-cu130", NONE, "error unknown-flag"),
        ("lmsysorg/sglang:v0.5.12", NEW, "error unknown-flag"),
        ("lmsysorg/sglang:v0.5.16-my-fork", NONE, "warning unknown-flag"),
    ],
)
def test_a_tag_says_which_flags_an_image_has(image, flag, what):
    assert said(job({flag: True}, image=image)) == ([what] if what else [])


@pytest.mark.parametrize(
    ("version", "what"),
    [
        ("nightly-dev-cu13-20261111-314bce7c", ["error removed-flag"]),
        ("0.5.24.dev20261111+g314bce7c", ["error removed-flag"]),
        ("0.0.0.dev1+g314bce7c.d20261111", ["error removed-flag"]),
        ("0.0.0.dev1+g314bce7c.d20260801", []),
        ("0.0.0.dev1+g20261111", []),
    ],
)
def test_a_date_in_identity_says_so_too(version, what):
    assert said(job({OLD: True}, identity={"frameworks": {"sglang": version}})) == what


def test_a_release_with_no_catalogue_lies_between_two_that_have_one():
    assert said(job({"swap-space": 4}, engine="vllm", image="vllm/vllm-openai:v0.25.1")) == ["error removed-flag"]
    assert said(job({"swap-space": 4}, engine="vllm", image="vllm/vllm-openai:v0.19.0")) == []


@pytest.mark.parametrize(
    "change",
    [
        {"setup_script": "patch.sh"},
        {"environment": {"PYTHONPATH": "/src"}},
        {"dynamo": {"install": True, "source": {"rev": "main"}}},
    ],
)
def test_what_may_add_flags_to_a_release_makes_an_unknown_one_a_warning(change):
    assert said(job({NONE: True}, image="lmsysorg/sglang:v0.5.16", **change)) == ["warning unknown-flag"]


@pytest.fixture
def at(tmp_path):
    (tmp_path / "image.sqsh").write_text("first")
    return replace(site(), cwd=str(tmp_path), root=str(tmp_path))


def probes(recipe, at, **mode):
    (topology,) = topologies(recipe, at=at, **mode)
    return [process for process in topology.plan.steps if process.name.startswith("flag-probe")]


def remember(recipe, at, **more):
    """Write what the recipe's probe would, in an image whose engine has only tp-size and pdctl's own flags."""
    (probe,) = probes(recipe, at)
    options = dict(word[2:].split("=", 1) for word in probe.argv if word.startswith("--"))
    record = {"releases": ["9"], "flags": FEW_FLAGS, "folders": ["/opt/code"]}
    path = at.root + options["file"]
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "w") as file:
        json.dump(record | {"stamp": options["stamp"]} | more, file)


def test_a_job_asks_only_while_the_answer_is_not_certain(at):
    recipe = job({NEW: True, "router-mode": "kv"}, image=f"{at.root}/image.sqsh")
    assert said(recipe, at=at) == []
    (probe,) = probes(recipe, at)
    plan = topologies(recipe, at=at)[0].plan_to_launch()
    assert not probe.critical
    assert probe.name not in {*plan.ready_after, *plan.benchmark.until, *(name for p in plan.steps for name in p.after)}
    assert probe.name in {step.name for step in plan.settled(has_moved=True).steps}

    remember(recipe, at)
    assert (said(recipe, at=at), probes(recipe, at)) == (["error unknown-flag"], [])
    with_data = changed(recipe, extra_mount=["/data:/opt/data"])
    assert (said(with_data, at=at), probes(with_data, at)) == (["error unknown-flag"], [])
    for change in (
        {"extra_mount": ["/src:/opt/code/engine"]},
        {"extra_mount": ["/src:/opt"]},
        {"setup_script": "patch.sh"},
        {"environment": {"PYTHONPATH": "/src"}},
        {"dynamo": {"install": True, "source": {"pypi": "1.6.1"}}},
    ):
        assert (said(changed(recipe, change), at=at), len(probes(changed(recipe, change), at))) == ([], 1)

    with open(f"{at.root}/image.sqsh", "w") as file:
        file.write("second")
    assert (said(recipe, at=at), len(probes(recipe, at))) == ([], 1)


@pytest.mark.parametrize(("tag", "severity"), [("dev", "warning"), ("nightly-20261111-314bce7c", "error")])
def test_a_tag_that_can_move_is_never_certain(at, tag, severity):
    recipe = job({NEW: True}, image=f"lmsysorg/sglang:{tag}")
    remember(recipe, at)
    assert (said(recipe, at=at), bool(probes(recipe, at))) == ([f"{severity} unknown-flag"], severity == "warning")


@pytest.mark.parametrize("damage", [{"flags": 7}, {"format": 99}, {"releases": []}])
def test_a_damaged_answer_is_asked_for_again(at, damage):
    recipe = job({NEW: True}, image=f"{at.root}/image.sqsh")
    remember(recipe, at, **damage)
    assert (said(recipe, at=at), len(probes(recipe, at))) == ([], 1)


def test_a_record_made_by_hand_ends_with_its_images_file(at):
    image = f"{at.root}/image.sqsh"
    recipe, path = job({NEW: True}, image=image), record_path(at, "sglang", image)
    os.makedirs(os.path.dirname(path))
    with open(path, "w") as file:
        json.dump({"releases": ["9"], "flags": FEW_FLAGS, "stamp": stamp_of(image)}, file)
    assert (said(recipe, at=at), probes(recipe, at)) == (["error unknown-flag"], [])
    assert said(changed(recipe, setup_script="patch.sh"), at=at) == ["warning unknown-flag"]
    os.utime(image, (1, 1))
    assert said(recipe, at=at) == []


def test_no_job_without_an_engines_image_asks(at):
    image = f"{at.root}/image.sqsh"
    assert probes(changed(MOCKER, model={"container": image}), at) == []
    assert probes(job(image="none"), at) == []
    assert probes(job(image=image), at, rehearse=True) == []
    assert len(probes(job(image=image, decode={"container": "me/other:1"}), at)) == 2
    assert plan_of(job(engine="trtllm", image=image), at=at).steps[-1].name != "flag-probe-0"


def test_a_secret_in_an_images_name_reaches_no_file(at):
    recipe = job(image="docker://me:hunter2hunter2@registry.example#sglang:v1")
    assert len(probes(recipe, at)) == 1
    assert "hunter2" not in dumps(plan_of(recipe, at=at))
