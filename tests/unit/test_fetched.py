"""Plans and warnings, with and without what `pdctl fetch` has fetched."""

import contextlib
import subprocess
import threading
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

import pytest

from launcher.compiler.setup.model import hub_models
from launcher.programs.setup import import_images, install
from launcher.recipe.fetched import Fetched, FetchedImage, FetchedModel, read_fetched
from launcher.schedulers import run_once
from launcher.steps import Mount
from launcher.submit import fetch as job
from launcher.submit.fetch import keep
from launcher.submit.preflight import not_fetched, old_dynamo
from tests.results.outputs import put
from tests.support.recipes import SGLANG, SHORT_BENCHMARK, changed, env, plan_of, process, said, site, topologies

NAME = "lmsysorg/sglang:v0.5.9"
HUB = changed(SGLANG, model={"path": "hf:org/model", "container": NAME}, benchmark=SHORT_BENCHMARK)
IMAGE = FetchedImage(NAME, "partition=arm", "aarch64", "sha256:abc")
MODEL = FetchedModel("org/model", "main", "/cache/huggingface", "c0ffee")


def holding(*models, environ=None):
    return replace(site(environ, default_partition="arm"), fetched=Fetched("/cache", (IMAGE,), models))


@pytest.fixture(autouse=True)
def the_made_up_model_is_whole(monkeypatch):
    is_whole = FetchedModel.is_whole
    monkeypatch.setattr(FetchedModel, "is_whole", lambda model: model == MODEL or is_whole(model))


@pytest.mark.parametrize("lost", ["blobs/1", "snapshots/c0ffee/weights"])
def test_a_model_that_has_lost_a_file_is_not_fetched(tmp_path, lost):
    model = FetchedModel("org/model", "main", str(tmp_path), "c0ffee", ("config.json", "weights"))
    top = tmp_path / "models--org--model"
    put(top / "snapshots/c0ffee/config.json", "{}")
    (top / "snapshots/c0ffee/weights").symlink_to(put(top / "blobs/1", "x"))
    assert Fetched(models=(model,)).model("org/model", "main", str(tmp_path)) == model
    (top / lost).unlink()
    assert Fetched(models=(model,)).model("org/model", "main", str(tmp_path)) is None


@pytest.mark.parametrize("args", [{}, {"revision": "main"}])
def test_the_workers_load_the_commit_that_was_fetched(args):
    words = process(plan_of(changed(HUB, roles={"decode": {"args": args}}), at=holding(MODEL)), "decode-0").argv
    assert [words[n + 1] for n, word in enumerate(words) if word == "--revision"] == ["c0ffee"]


def test_a_plan_uses_the_file_only_on_the_nodes_that_it_was_imported_for():
    def image(recipe, **options):
        return process(plan_of(recipe, at=holding(**options)), "decode-0").container.image

    assert image(HUB) == "/cache/v1/images/aarch64/sha256-abc.sqsh"
    assert image(changed(HUB, slurm={"partition": "x86"})) == NAME
    assert image(HUB, environ={"SBATCH_PARTITION": "x86"}) == NAME


def test_the_checks_still_read_the_images_tag():
    recipe = changed(HUB, roles={"decode": {"args": {"speculative-dspark-block-size": 7}}})
    found = [d for severity in ("error", "warning") for d in said(recipe, severity, at=holding())]
    assert any("SGLang 0.5.9" in d.message for d in found)


def test_workers_frontend_and_benchmark_share_the_fetched_model():
    plan = plan_of(HUB, at=holding(MODEL))
    for name in ("prefill-0", "decode-0", "frontend-0", "benchmark"):
        assert env(plan, name)["HF_HUB_CACHE"] == "/pdctl-models"
        assert Mount("/cache/huggingface", "/pdctl-models") in process(plan, name).container.mounts
    other = plan_of(changed(HUB, roles={"decode": {"args": {"revision": "v2"}}}), at=holding(MODEL))
    assert "HF_HUB_CACHE" not in env(other, "decode-0")


@pytest.mark.parametrize(
    ("change", "environ", "hub"),
    [
        ({"environment": {"HF_HOME": "/hf"}, "extra_mount": ["/lustre/hf:/hf"]}, {}, "/lustre/hf/hub"),
        ({"environment": {"HF_HUB_CACHE": "/a/b/c"}, "extra_mount": ["/y:/a/b", "/x:/a"]}, {}, "/y/c"),
        ({"environment": {"HF_HOME": "/hf"}, "extra_mount": ["/lustre:/h"]}, {}, None),
        ({"environment": {"HF_HOME": "/hf/{node}"}, "extra_mount": ["/lustre:/hf"]}, {}, None),
        ({"extra_mount": ["/lustre"]}, {"HF_HOME": "/lustre/me"}, "/lustre/me/hub"),
        ({}, {"HF_HOME": "/lustre/me"}, "/cache/huggingface"),
        ({"model": {"container": "none"}}, {"HOME": "/home/me"}, "/home/me/.cache/huggingface/hub"),
    ],
)
def test_the_model_goes_where_the_workers_will_look(change, environ, hub):
    (topology,) = topologies(changed(HUB, change), at=holding(environ=environ))
    assert hub_models(topology.build)["decode"].hub == hub


def test_the_frontend_gets_the_workers_cache_unless_it_names_its_own():
    role = {"env": {"HF_HOME": "/hf", "HF_HUB_OFFLINE": "1"}}
    recipe = changed(HUB, roles={"prefill": role, "decode": role}, extra_mount=["/lustre/hf:/hf"])
    assert role["env"].items() <= env(plan_of(recipe), "frontend-0").items()
    own = env(plan_of(changed(recipe, frontend={"env": {"HF_HUB_CACHE": "/own"}})), "frontend-0")
    assert not own.keys() & role["env"].keys()


def test_only_a_launch_warns_of_what_is_not_fetched():
    def warnings(at, **mode):
        (topology,) = topologies(HUB, at=at, **mode)
        assert "not-fetched" not in [d.code for d in topology.diagnostics]
        return [d.message.partition(" has not")[0] for d in not_fetched(topology)]

    assert warnings(site()) == [f"the image {NAME}", "the model hf:org/model"]
    assert warnings(holding(MODEL)) == warnings(site(), rehearse=True) == []


def test_a_damaged_record_and_one_whose_file_is_gone_are_left_out(tmp_path):
    cache = Fetched(str(tmp_path))
    keep(cache, IMAGE)
    Path(cache.records, "damaged.json").write_text('{"type": "image", "name": 3')
    assert read_fetched(cache.folder).images == ()
    Path(cache.file_of(IMAGE)).parent.mkdir(parents=True)
    Path(cache.file_of(IMAGE)).touch()
    assert read_fetched(cache.folder).images == (IMAGE,)


@pytest.mark.parametrize(
    ("image", "dynamo", "warns"),
    [
        (NAME, {}, True),
        ("lmsysorg/sglang:latest", {}, True),
        ("lmsysorg/sglang:v0.5.6.post2", {}, False),
        ("nvcr.io/nvidia/ai-dynamo/sglang-runtime:1.2.0", {}, False),
        (NAME, {"source": {"pypi": "1.4.2"}}, False),
        (NAME, {"install": False}, False),
    ],
)
def test_the_default_dynamo_beside_a_recent_engine(image, dynamo, warns):
    (topology,) = topologies(changed(HUB, model={"container": image}, dynamo={"install": True} | dynamo))
    assert [d.code for d in old_dynamo(topology)] == ["old-dynamo"] * warns


def test_a_job_that_waits_below_a_qos_minimum_is_replaced(monkeypatch, tmp_path):
    cancelled, asked = threading.Event(), []

    def slurm(program, *words, **_):
        status, printed = 0, ""
        if program == "srun":
            asked.append("--gres=gpu:1" in words)
            status = int(not asked[-1] and cancelled.wait(60))
            cancelled.clear()
        elif program == "squeue" and asked and not asked[-1]:
            printed = "7|PENDING|QOSMinGRES|"
        elif program == "scancel":
            cancelled.set()
        return subprocess.CompletedProcess([program], status, printed, "")

    monkeypatch.setattr(run_once, "run_slurm", slurm)
    monkeypatch.setattr(run_once, "POLL_SECONDS", 0.01)
    (topology,) = topologies(HUB)
    job.run_program(
        topology, job.FetchSettings(Fetched(str(tmp_path)), print, False, None, {}), ["download"], "python3"
    )
    assert asked == [False, False, True]


@pytest.mark.parametrize(("sglang", "warns"), [("0.5.10", True), ("0.5.6.post2", False)])
def test_the_install_warns_of_the_engine_that_it_finds(monkeypatch, capsys, tmp_path, sglang, warns):
    monkeypatch.setattr(install, "_installed", {"sglang": sglang}.get)
    monkeypatch.setattr(install, "_pip", lambda *_, **__: True)
    install._release(Namespace(version=None, wheel=None, no_default=False, staged=tmp_path, cache=tmp_path))
    assert (f"beside {sglang}" in capsys.readouterr().out) == warns


def test_with_no_locks_the_slower_of_two_imports_leaves_the_others_file(monkeypatch, tmp_path):
    drafts = []

    def overtaken(uri, draft):
        drafts.append(draft)
        draft.write_text(f"import {len(drafts)}")
        if len(drafts) == 1:
            import_images._fetch("host#image", "v1", "", tmp_path)

    monkeypatch.setattr(import_images.shutil, "which", str)
    monkeypatch.setattr(import_images, "locked", contextlib.nullcontext)
    monkeypatch.setattr(import_images, "_digest_of", lambda *_: "sha256:abc")
    monkeypatch.setattr(import_images, "_import", overtaken)
    import_images._fetch("host#image", "v1", "", tmp_path)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"sha256-abc.sqsh": "import 2"}
