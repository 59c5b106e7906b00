"""Images, models and packages as they are identified, `identity`, and what a lock file pins."""

import json
import os
import random
import shutil
import subprocess
import sys
from importlib import metadata

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from launcher.recipe import yamlfile
from launcher.recipe.cluster import Site
from launcher.recipe.document import plain
from launcher.recipe.edits import parse_edits
from launcher.recipe.fetched import Fetched, FetchedImage, FetchedModel
from launcher.runtime.provenance import changes, recipe_in, with_lock
from launcher.runtime.provenance import fingerprints as images
from launcher.runtime.provenance.fingerprints import identify_file, identify_model
from launcher.runtime.provenance.identity import is_other_image, is_other_version, mismatches
from launcher.runtime.survey import gpus, packages
from launcher.submit import registry
from launcher.submit.provenance import record_of, surprises
from tests.results.outputs import put
from tests.support.recipes import SGLANG, changed, flag, process, text_of, topologies

OLD, NEW = "a1" * 20, "b2" * 20
DIGEST, LATER_DIGEST = "sha256:" + "c3" * 32, "sha256:" + "d4" * 32


@pytest.mark.skipif(not shutil.which("mksquashfs"), reason="it needs squashfs-tools")
def test_a_real_image_keeps_its_fingerprint_as_a_copy_and_loses_it_when_rebuilt(tmp_path):
    (root := tmp_path / "root").mkdir()
    for name in ("a-library", "z-library"):
        (root / name).write_bytes(random.Random(name).randbytes(10 << 20))

    def build(name, text, when=1_700_000_000, written=1000):
        os.utime(put(root / "module.py", text), (written, written))
        # Without compression, the size does not give a change away.
        options = ["-noD", "-noF", "-noI", "-mkfs-time", str(when), "-quiet", "-no-progress"]
        subprocess.run(["mksquashfs", root, tmp_path / name, *options], check=True)
        return identify_file(str(tmp_path / name))

    first = build("first", "x = 1")
    os.utime(shutil.copy(tmp_path / "first", tmp_path / "copy"), (5, 5))
    rebuilt, edited = build("rebuilt", "x = 1", when=1_700_000_001), build("edited", "x = 2", written=2000)

    assert identify_file(str(tmp_path / "copy")) == first
    assert first["built"] == "2023-11-14 22:13:20 UTC"
    assert first["bytes"] == rebuilt["bytes"] == edited["bytes"]
    assert len({image["fingerprint"] for image in (first, rebuilt, edited)}) == 3


def test_little_of_a_huge_image_is_read_and_all_of_its_tables(tmp_path, monkeypatch):
    size, tables = 30 << 30, 8 << 20
    with open(path := tmp_path / "huge.sqsh", "wb") as stream:
        stream.write(images._SUPERBLOCK.pack(b"hsqs", 1, size, size - tables))
        stream.truncate(size)
    read, real = [], images.fingerprint
    monkeypatch.setattr(images, "fingerprint", lambda *args: read.extend(args[2]) or real(*args))
    before = identify_file(str(path))
    assert sum(length for _, length in read) == tables + (4 << 20)

    with open(path, "r+b") as stream:
        stream.seek(size - tables // 2)
        stream.write(b"x")
    assert identify_file(str(path))["fingerprint"] != before["fingerprint"]


def test_what_is_no_file_has_no_fingerprint(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path in (tmp_path, tmp_path / "pipe", tmp_path / "absent", "a\0b"):
        assert identify_file(str(path)) == {"fingerprint": None, "bytes": None, "built": None}


@given(st.binary(max_size=120))
def test_any_superblock_gives_a_fingerprint(tmp_path_factory, data):
    (path := tmp_path_factory.getbasetemp() / "odd.sqsh").write_bytes(b"hsqs" + data)
    assert len(identify_file(str(path))["fingerprint"]) == 16


def model_in(folder):
    put(folder / "config.json", {"layers": 2})
    (folder / "model.safetensors").write_bytes(bytes(3 << 20))
    return folder


def identified(name, **more):
    found = identify_model({"name": str(name), **more})
    return found["repo"], found["revision"], found["fingerprint"]


def test_a_model_has_the_revision_of_its_snapshot_its_download_or_its_checkout(tmp_path):
    snapshot = model_in(tmp_path / f"hub/models--org--m/snapshots/{OLD}")
    put(tmp_path / "hub/models--org--m/refs/main", OLD)
    (tmp_path / "link").symlink_to(snapshot)
    downloaded, cloned = model_in(tmp_path / "downloaded"), model_in(tmp_path / "cloned")
    put(downloaded / ".cache/huggingface/download/config.json.metadata", f"{NEW}\netag\n20.5\n")
    put(downloaded / ".cache/huggingface/download/dropped.json.metadata", f"{OLD}\netag\n10.5\n")
    put(downloaded / ".cache/huggingface/download/cut.metadata", OLD)
    git = ["git", "-C", cloned, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for words in (["init", "-q"], ["commit", "-q", "--allow-empty", "-m", "first"]):
        subprocess.run([*git, *words], check=True)
    head = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    *unknown, files = identified(model_in(tmp_path / "plain"))

    assert unknown == [None, None]
    assert identified(tmp_path / "link") == identified("hf:org/m", cache=str(tmp_path / "hub")) == ("org/m", OLD, files)
    assert identified(downloaded) == (None, NEW, files)
    assert identified(cloned) == (None, head, files)
    subprocess.run([*git, "pack-refs", "--all"], check=True)
    assert identified(cloned)[1] == head
    assert identified("hf:org/m", ref=NEW) == ("org/m", NEW, None)
    assert identified("hf:org/m", ref="v2", cache=str(tmp_path / "hub")) == ("org/m", None, None)
    assert identified(tmp_path / "absent") == (None, None, None)


def test_a_models_fingerprint_follows_its_config_and_weights_and_not_its_readme(tmp_path):
    seen = [identified(model_in(tmp_path))[2]]
    put(tmp_path / "README.md", "words")
    assert identified(tmp_path)[2] == seen[0]
    put(tmp_path / "config.json", {"layers": 3})
    seen.append(identified(tmp_path)[2])
    (tmp_path / "model.safetensors").write_bytes(bytes(1 << 20) + b"\1" * (1 << 20) + bytes(1 << 20))
    assert len({*seen, identified(tmp_path)[2]}) == 3


def test_packages_are_those_that_importlib_finds():
    found = packages.installed(sys.path, {})
    names = {packages.canonical(own.metadata["Name"]) for own in metadata.distributions()}
    assert {name: found[name] for name in names} == {name: metadata.version(name) for name in names}


@pytest.mark.parametrize(
    ("line", "environ", "toolkit"),
    [
        ("cuda: Optional[str] = '13.0'\nhip: Optional[str] = None", {"CUDA_VERSION": "12.1"}, {"cuda": "13.0"}),
        ("cuda = '12.4'", {}, {"cuda": "12.4"}),
        ("cuda: Optional[str] = None", {"CUDA_VERSION": "12.9.1"}, {"cuda": "12.9.1"}),
        ("cuda: Optional[str] = None\nhip: Optional[str] = '7.0.5'", {}, {"cuda": None, "rocm": "7.0.5"}),
    ],
)
def test_the_first_folder_and_the_newest_metadata_count_and_cuda_is_torchs(tmp_path, line, environ, toolkit):
    put(tmp_path / "b/torch/version.py", f"__all__ = ['cuda', 'hip']\n{line}\n")
    put(tmp_path / "b/sglang-0.4.dist-info/METADATA", "Name: sglang\nVersion: 0.4\n")
    os.utime(put(tmp_path / "a/sglang-0.9.dist-info/METADATA", "Name: sglang\nVersion: 0.9\n"), (1, 1))
    put(tmp_path / "a/sglang-0.5.dist-info/METADATA", "Metadata-Version: 2\nName: sglang\nVersion: 0.5\n\nVersion: 7")
    put(tmp_path / "a/Old_One.egg-info", "Name: Old_One\nVersion: 1\n")
    (tmp_path / "a/empty-1.dist-info").mkdir()
    path = [str(tmp_path / name) for name in ("absent", "a", "b")]
    assert packages.installed(path, environ) == {"sglang": "0.5", "old-one": "1", **toolkit}


@pytest.mark.parametrize(("printed", "version"), [("580.178.04\n580.178.04", "580.178.04"), ("Failed: 580.1", None)])
def test_the_driver_is_nvidia_smis_if_sysfs_has_none(tmp_path, monkeypatch, printed, version):
    put(tmp_path / "nvidia-smi", f"#!/bin/sh\necho '{printed}'\n").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(gpus, "read", lambda path: "")
    assert (gpus.driver(may_ask=True), gpus.driver(may_ask=False)) == (version, None)


@pytest.mark.parametrize(
    ("stated", "found", "differs"),
    [
        ("0.19.0", "0.19.0+cu130", False),
        ("v0.5", "0.5.21", False),
        ("1.3.0", "1.3", False),
        ("1.3.0-rc.9", "1.3.0rc9", False),
        ("1.3.0.dev1", "1.3.0.dev20260601", False),
        ("0.7.0.post2", "0.7.0", False),
        ("0.5.17", "0.0.0.dev1+g1234567", False),
        ("nightly", "0.21.0", False),
        ("post-1.3.0rc11", "1.3.0rc12", False),
        ("1234567", "1.3.0", False),
        ("0.5.2", "0.5.21", True),
        ("1.3.0rc18", "1.3.0rc24", True),
        ("1.3.0rc18", "1.3.0", True),
        ("0.5.8.post1", "0.5.8.post2", True),
        ("1.2.0.dev20260426", "1.2.0.dev20260526", True),
        ("0.19.0+cu130", "0.19.0+cu129", True),
    ],
)
def test_only_another_version_contradicts_identity(stated, found, differs):
    assert is_other_version(stated, found) == differs


@given(st.text("0123456789.vrcdevpost+-", max_size=20), st.text(max_size=12))
def test_no_text_contradicts_itself_or_breaks_the_comparison(version, text):
    assert not (is_other_version(version, version) or is_other_image(text, text))
    assert {is_other_version(text, version), is_other_image(version, text)} <= {True, False}


@pytest.mark.parametrize(
    ("found", "differs"),
    [
        ("nvcr.io#team/engine:1.0", False),
        ("mirror.example.invalid:5000/cache/engine:1.0", False),
        (f"nvcr.io/team/engine:{DIGEST}", False),
        ("/images/other.sqsh", False),
        ("an-alias", False),
        ("nvcr.io/team/engine:1.1", True),
        ("nvcr.io/team/other:1.0", True),
    ],
)
def test_only_another_name_or_tag_contradicts_identitys_image(found, differs):
    assert is_other_image("nvcr.io/team/engine:1.0", found) == differs


def test_identity_is_content_with_one_role_that_agrees_and_with_what_is_unknown():
    record = {
        "versions": {"prefill": {"sglang": "0.5.1", "ai-dynamo": "1.0"}, "decode": {"sglang": "0.5.2"}},
        "models": {"prefill": {"repo": None, "revision": OLD}},
        "dynamo_commit": OLD,
    }
    agreeing = {"frameworks.sglang": "0.5.2", "frameworks.vllm": "9", "frameworks.dynamo": OLD[:8]}
    agreeing |= {"model.repo": "any/thing", "model.revision": OLD[:7]}
    wrong = {"frameworks.sglang": "0.5.3", "frameworks.dynamo": NEW, "model.revision": NEW}

    assert list(mismatches(record | {"identity": agreeing})) == []
    assert [one.key for one in mismatches(record | {"identity": wrong})] == list(wrong)
    assert list(mismatches(record | {"identity": wrong, "rehearsal": True})) == []


def test_the_public_recipes_identity_contradicts_nothing_that_they_name(shared):
    stating = [path for path in sorted((shared / "cases/public").rglob("*.yaml")) if "\nidentity:" in path.read_text()]
    offline = Site(environ={registry.OFFLINE: "1"})
    planned = [t for path in stating[::8] for t in topologies(path.read_text(), at=offline) if t.status == "ok"]
    assert len(planned) > 10
    assert [d.message for topology in planned for d in surprises(topology)] == []


def test_what_is_unknown_is_no_difference_and_a_package_that_is_gone_is_one():
    known = {"versions": {"agg": {"sglang": "1", "nixl": "2", "driver": "580"}}, "images": {"agg": {"digest": DIGEST}}}
    unknown = {"versions": {"agg": {"driver": None}}, "images": {"agg": {"digest": None}}, "models": 7}
    assert changes(known, unknown) == changes(unknown, known) == []
    assert changes(known, {"versions": {"decode": {"sglang": "1", "driver": None}}}) == [("nixl", "2", "none")]


@given(st.dictionaries(st.text(max_size=8), st.text(max_size=20) | st.none(), min_size=1, max_size=4))
def test_any_text_survives_in_the_lock_block(values):
    values.pop("<<", None)
    text = with_lock(with_lock("name: x\n", {"version": 0}), {"versions": {"agg": values}})
    assert recipe_in(text) == "name: x\n"
    assert yaml.safe_load(text) == plain(yamlfile.parse(text, "lock").root)
    assert yaml.safe_load(text)["lock"] == {"versions": {"agg": values}}


MOVING = changed(
    SGLANG,
    model={"path": "hf:org/m", "container": "registry.example.invalid:5000#team/engine:nightly"},
    dynamo={"install": True, "top_of_tree": True},
)
IN_SCHEMA_1 = {
    **{key: MOVING[key] for key in ("name", "model", "dynamo", "frontend")},
    "resources": {"gpus_per_node": 4, "prefill_nodes": 1, "prefill_workers": 1, "decode_nodes": 1, "decode_workers": 1},
    "backend": {"sglang_config": {"prefill": {"tp-size": 4}, "decode": {"tp-size": 4}}},
}


def lock_file(recipe, site):
    """Return the lock file of a job that found the first commits."""
    record = record_of(topologies(recipe, at=site)[0]) | {"dynamo_commit": OLD}
    record["models"] = {role: model | {"revision": OLD} for role, model in record["models"].items()}
    return with_lock(text_of(recipe), record)


@pytest.mark.parametrize("recipe", [MOVING, IN_SCHEMA_1])
def test_a_lock_file_pins_a_tag_a_branch_and_a_model_unless_it_is_unset(monkeypatch, recipe):
    monkeypatch.setattr(registry, "ask", lambda reference: registry.ManifestReply(200, DIGEST))
    text = lock_file(recipe, Site())
    monkeypatch.setattr(registry, "ask", lambda reference: registry.ManifestReply(200, LATER_DIGEST))

    (pinned,), (free,) = topologies(text), topologies(text, edits=parse_edits(unsets=["lock"]))

    worker = process(pinned.plan, "decode-0")
    assert worker.container.image == f"registry.example.invalid:5000#team/engine:{DIGEST}"
    assert registry.parse_reference(worker.container.image) == ("registry.example.invalid:5000", "team/engine", DIGEST)
    assert flag(pinned.plan, "decode-0", "--revision") == OLD
    assert f"--rev={OLD}" in str(worker.shell[-1].text)
    assert [d.severity for d in pinned.diagnostics if d.code == "drift"] == ["note"] * 4
    assert (pinned.status, surprises(pinned)) == ("ok", [])
    assert free.plan == topologies(recipe)[0].plan
    assert (
        topologies(text, edits=parse_edits(["model.container=other:1"]))[0].loaded.recipe.model.container == "other:1"
    )


def test_a_fetched_image_is_known_by_its_digest_and_pinned_to_its_file_only_once_the_tag_has_moved(tmp_path):
    def site(digest, commit):
        image = FetchedImage(MOVING["model"]["container"], "", "x86_64", digest)
        model = FetchedModel("org/m", "main", str(tmp_path / "huggingface"), commit)
        fetched = Fetched(str(tmp_path), (image,), (model,))
        return Site(fetched=fetched), str(put(tmp_path / fetched.file_of(image), digest))

    (then, file), (now, _) = site(DIGEST, OLD), site(LATER_DIGEST, NEW)
    text = lock_file(recipe := changed(MOVING, dynamo={"install": False, "top_of_tree": None}), then)

    assert json.dumps(DIGEST) in text
    assert topologies(text, at=then)[0].plan == topologies(recipe, at=then)[0].plan
    (pinned,) = topologies(text, at=now)
    assert (process(pinned.plan, "decode-0").container.image, surprises(pinned)) == (file, [])
    assert flag(pinned.plan, "decode-0", "--revision") == OLD
