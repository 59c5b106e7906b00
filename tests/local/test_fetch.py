"""`pdctl fetch` on this machine, with stand-ins for enroot, the registry and the Hub, and the real huggingface_hub."""

import json
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from launcher.programs.setup import download, import_images
from tests.support import hubs
from tests.support.command import eventually, printed
from tests.support.recipes import SGLANG, changed

FETCH = ("fetch", "-f", "recipe.yaml", "--local", "--arch", "aarch64", "--json")


class Shop:
    """The servers, and a recipe that names their image."""

    def __init__(self, pdctl, port):
        self.pdctl, self.served, self.enroot = pdctl, pdctl.cwd / "served", pdctl.cwd / "enroot"
        self.image = f"127.0.0.1:{port}/org/engine:v1"
        pdctl.env |= hubs.install_enroot(self.enroot)
        pdctl.env |= {"PDCTL_OFFLINE": "", "HF_ENDPOINT": f"http://127.0.0.1:{port}", "HF_HOME": str(pdctl.cwd / "hf")}
        pdctl.env["PATH"] = f"{self.enroot}:{pdctl.environment()['PATH']}"
        hubs.push(self.served, "v1", "first")
        self.write(model={"container": self.image, "path": str(pdctl.cwd)})

    def write(self, **change):
        self.pdctl.write("recipe.yaml", changed(SGLANG, change))

    def imports(self):
        return (self.enroot / "imports").read_text().splitlines()

    def planned(self, name="decode-0"):
        (topology,) = self.pdctl("dry-run", "-f", "recipe.yaml", "--json").objects
        return next(process for process in topology["processes"] if process["name"] == name)

    def warnings(self):
        (topology,) = self.pdctl("preflight", "-f", "recipe.yaml", "--json").objects
        return [d["code"] for d in topology["diagnostics"] if d["severity"] == "warning"]


@pytest.fixture
def shop(pdctl):
    with hubs.server(pdctl.cwd / "served") as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield Shop(pdctl, server.server_port)
        (pdctl.cwd / "enroot/hold").unlink(missing_ok=True)
        server.shutdown()


def test_an_image_is_imported_once_and_again_when_its_tag_moves(pdctl, shop):
    assert shop.warnings() == ["not-fetched"]
    (first,) = pdctl(*FETCH).objects
    assert "BUILD=first-arm64" in Path(first["path"]).read_text()
    assert pdctl(*FETCH).objects == [first | {"status": "cached"}]
    assert (shop.planned()["container"], len(shop.imports())) == (first["path"], 1)

    hubs.push(shop.served, "v1", "second")
    assert shop.warnings() == ["moved-tag"]
    (second,) = pdctl(*FETCH).objects
    assert "BUILD=second" in Path(shop.planned()["container"]).read_text()
    # A queued job may still name the older file.
    assert second["status"] == "fetched" and Path(first["path"]).exists()

    (shop.served / "v2/org/engine/manifests/v1").unlink()
    assert shop.warnings() == []


def test_two_fetches_at_once_import_once(pdctl, shop):
    (shop.enroot / "hold").touch()
    both = [pdctl.start(*FETCH), pdctl.start(*FETCH)]
    assert all("Importing" in process.stdout.readline() for process in both)
    eventually(shop.imports)
    (shop.enroot / "hold").unlink()
    printed = "".join(process.communicate()[0] for process in both)
    assert [process.returncode for process in both] == [0, 0], printed
    assert len(shop.imports()) == 1


def test_a_killed_fetch_leaves_nothing_that_a_launch_would_use(pdctl, shop):
    (shop.enroot / "hold").touch()
    with pdctl.start(*FETCH) as killed:
        eventually(shop.imports)
        os.killpg(killed.pid, signal.SIGKILL)
    (draft,) = pdctl.cwd.glob("fetched/v1/images/aarch64/.*.draft")
    assert shop.planned()["container"] == shop.image

    (shop.enroot / "hold").unlink()
    assert "BUILD=first" in Path(pdctl(*FETCH).objects[0]["path"]).read_text()
    assert not draft.exists()


@pytest.mark.parametrize(("offline", "start"), [("", "sha256:"), ("1", "file:")])
def test_an_enroot_with_no_digest_command_will_do(pdctl, shop, offline, start):
    (shop.enroot / "old").touch()
    pdctl.env["PDCTL_OFFLINE"] = offline
    (image,) = pdctl(*FETCH).objects
    assert image["digest"].startswith(start) and "BUILD=first-arm64" in Path(image["path"]).read_text()


def test_one_bad_image_does_not_stop_the_others(pdctl, shop):
    hubs.push(shop.served, "x86", "first", arches=["amd64"])
    roles = {"prefill": {"container": shop.image[:-2] + "x86"}, "decode": {"container": shop.image[:-2] + "gone"}}
    private = {"container_image": shop.image.replace("engine", "private")}
    shop.write(model={"container": shop.image}, roles=roles, frontend=private)
    *images, end = pdctl(*FETCH, status=1).objects
    assert [image["status"] for image in images] == ["failed", "fetched", "failed", "failed"]
    gone, foreign, refused = end["diagnostics"]
    assert ".credentials" in refused["fix"]
    assert (gone["code"], gone["fix"]) == ("fetch", "use a tag that the registry has")
    assert "built for amd64, and the nodes are arm64" in foreign["message"]
    assert len(list(pdctl.cwd.glob("fetched/v1/images/*/*.sqsh"))) == 1


def test_a_model_is_downloaded_at_its_revision_even_where_images_cannot_be_imported(pdctl, shop):
    hubs.publish(shop.served, "main", {"config.json": "{}"})
    commit = hubs.publish(shop.served, "stable", {"config.json": '{"a": 1}'})
    role = {"args": {"revision": "stable"}}
    shop.write(model={"path": "hf:org/model", "container": shop.image}, roles={"prefill": role, "decode": role})
    alone = ("fetch", "-f", "recipe.yaml", "--local", "--json")
    image, model = pdctl(*alone).objects
    assert (image["status"], model["status"], model["commit"]) == ("skipped", "fetched", commit)
    assert Path(model["path"], "config.json").read_text() == '{"a": 1}'
    assert shop.planned("frontend-0")["env"]["HF_HUB_CACHE"] == "/pdctl-models"
    assert "Downloading" not in pdctl(*alone).err

    moved = hubs.publish(shop.served, "stable", {"config.json": '{"a": 2}'})
    assert pdctl(*alone).objects[1]["commit"] == moved


def test_a_token_reaches_the_hub_and_no_file_or_screen(pdctl, shop):
    token = "hf_not_a_real_token"
    shop.write(model={"path": "hf:org/private", "container": "none"}, environment={"HF_TOKEN": token})
    done = pdctl(*FETCH, status=1)
    assert "Bearer REDACTED may not read this" in done.err and token not in done.out + done.err
    holders = [path.name for path in pdctl.cwd.rglob("*") if path.is_file() and token.encode() in path.read_bytes()]
    assert holders == ["recipe.yaml"]


def test_a_cache_that_cannot_be_written_is_an_error(pdctl, shop):
    pdctl.write("srtslurm.yaml", {"cache_dir": "recipe.yaml/cache"})
    assert "set cache_dir" in pdctl(*FETCH, status=1).err


@pytest.mark.parametrize(
    ("said", "kind"),
    [
        ("[ERROR] URL https://r/v2/a/manifests/1 returned error code: 404 Not Found", "missing"),
        ("[ERROR] URL https://r/v2/a/manifests/1 returned error code: 401 Unauthorized", "login"),
        ("[INFO] Authenticating with user: me", "login"),
        ("[INFO] Extracting\ntar: No space left on device", "other"),
    ],
)
def test_why_enroot_failed(said, kind):
    assert import_images._failure(subprocess.CompletedProcess([], 1, "", said)).kind == kind


def test_a_python_without_the_hubs_library_says_so(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    monkeypatch.setattr(os, "environ", dict(os.environ))
    assert download.main(["--model", "a/b", "--cache", str(tmp_path)]) == 1
    printed.append(out := capsys.readouterr().out)
    assert json.loads(out.partition(" ")[2])["kind"] == "no_library"
