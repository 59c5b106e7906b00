"""Installing Dynamo and staging a model while others race, and `pdctl setup`. Real pip and git, on made-up packages."""

import functools
import hashlib
import http.server
import io
import os
import platform
import shutil
import subprocess
import sys
import tarfile
import threading
import venv
import zipfile
from pathlib import Path

import pip
import pytest

from launcher.programs.setup import stage
from launcher.submit.bundle import bundle
from launcher.submit.fetch.binaries import ARCHITECTURES, RELEASES
from tests.support.recipes import SGLANG

#: A build backend that needs no network. The wheel's module holds Cargo.toml, and each build leaves a line.
BACKEND = """
import os, zipfile

def wheel(folder, name, version, text, tag="py3-none-any"):
    file, info = f"{name}-{version}-{tag}.whl", f"{name}-{version}.dist-info"
    with zipfile.ZipFile(os.path.join(folder, file), "w") as archive:
        archive.writestr(f"{name}.py", f"print({text!r})")
        archive.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\\nName: {name}\\nVersion: {version}\\n")
        archive.writestr(f"{info}/WHEEL", f"Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: {tag}\\n")
        archive.writestr(f"{info}/RECORD", "")
    return file

def build_wheel(folder, config_settings=None, metadata_directory=None):
    name = "ai_dynamo_runtime" if os.getcwd().endswith("python") else "ai_dynamo"
    with open(os.environ["BUILDS"], "a") as builds:
        print(name, file=builds)
    return wheel(folder, name, "9.0", open("Cargo.toml").read())
"""
PROJECT = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'


def wheel(*args):
    exec(BACKEND, scope := {})
    return scope["wheel"](*args)


class Containers:
    """Environments that stand for containers. They share a cache, and have no index, no apt and no Rust."""

    def __init__(self, top):
        self.top, self.cache = top, top / "cache"
        (top / "runtime.pyz").write_bytes(bundle())
        for folder in ("tools", "pip", "staged"):
            (top / folder).mkdir()
        for tool in ("apt-get", "cargo", "protoc"):
            (top / "tools" / tool).symlink_to(shutil.which("true"))
        for path in Path(pip.__file__).parents[1].glob("pip*"):
            (top / "pip" / path.name).symlink_to(path)
        self.env = {
            "PATH": f"{top}/tools:{os.environ['PATH']}",
            "PYTHONPATH": str(top / "pip"),
            "PIP_NO_INDEX": "1",
            "PIP_NO_CACHE_DIR": "1",
            "PIP_CONFIG_FILE": os.devnull,
            "BUILDS": str(top / "builds"),
        }

    def install(self, names, *args):
        """Install in each named container at once. A name that repeats is another rank in the same one."""
        for name in set(names):
            venv.create(self.top / name, symlinks=True)
        places = [f"--{key}={self.top / key}" for key in ("cache", "staged", "pin")]
        commands = [
            [self.top / name / "bin/python", self.top / "runtime.pyz", "install", *places, *args] for name in names
        ]
        steps = [
            subprocess.Popen(c, env=self.env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
            for c in commands
        ]
        output = "".join(step.communicate(timeout=200)[0] for step in steps)
        return [step.returncode for step in steps], output

    def has(self, name):
        return subprocess.check_output(
            [self.top / name / "bin/python", "-c", "import ai_dynamo_runtime, ai_dynamo"], text=True
        )


@pytest.fixture
def containers(tmp_path):
    return Containers(tmp_path)


def git(folder, *args):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    return subprocess.check_output(["git", "-C", folder, *identity, *args], text=True).strip()


def source_tree(top):
    for folder in (top, top / "lib/bindings/python"):
        folder.mkdir(parents=True)
        for name, text in (
            ("backend.py", BACKEND),
            ("pyproject.toml", PROJECT),
            ("Cargo.toml", 'toks = "1"\ntoks-x = "1"'),
        ):
            (folder / name).write_text(text)
    return top


def test_racing_steps_fetch_a_release_once_and_install_it_once_in_each_container(containers):
    for name in ("ai_dynamo", "ai_dynamo_runtime"):
        wheel(containers.top / "staged", name, "1.2.0.dev1", "nightly")
    statuses, output = containers.install("aaab", "--wheel=1.2.0.dev1")
    assert statuses == [0] * 4, output
    assert (output.count("Successfully downloaded"), output.count("Successfully installed")) == (1, 2)
    assert containers.has("a") == containers.has("b") == "nightly\nnightly\n"
    assert "the image has Dynamo 1.2.0.dev1" in containers.install("a", "--no-default")[1]
    statuses, output = containers.install("c", "--no-default")
    assert (statuses, "name a version in the recipe's dynamo.source.pypi" in output) == ([1], True)

    statuses, output = containers.install("a", "--version=7.7")
    assert (statuses, "could not be installed" in output) == ([1], True)
    assert len([path for path in containers.cache.iterdir() if path.is_dir()]) == 1


def test_racing_steps_build_a_patched_commit_once(containers):
    repository = source_tree(containers.top / "repository")
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "one"], ["tag", "-am", "v1", "v1"]):
        git(repository, *command)
    statuses, output = containers.install("ab", f"--git={repository}", "--rev=v1", '--patch=toks = { git = "\\1&" }')
    assert statuses == [0, 0], output
    assert sorted((containers.top / "builds").read_text().split()) == ["ai_dynamo", "ai_dynamo_runtime"]
    assert containers.has("a") == containers.has("b") == 'toks = { git = "\\1&" }\ntoks-x = "1"\n' * 2
    commit = git(repository, "rev-parse", "HEAD")
    assert commit in output

    statuses, output = containers.install("a", f"--git={repository}", f"--rev={commit[:9]}", "--patch=absent = 1")
    assert (statuses, "no Cargo.toml declares absent" in output) == ([1], True)


def test_a_commit_that_srtctl_has_built_is_not_built_again(containers):
    folder = containers.cache / ("ab" * 20)
    folder.mkdir(parents=True)
    wheel(folder, "ai_dynamo_runtime", "9.0", "cached", f"py3-none-linux_{platform.machine()}")
    with tarfile.open(folder / "dynamo-src.tar.gz", "w:gz") as archive:
        archive.add(source_tree(containers.top / "source"), "dynamo")
    (folder / ".complete").touch()
    statuses, output = containers.install("a", "--git=/nowhere", f"--rev={folder.name}")
    assert statuses == [0], output
    assert containers.has("a").startswith("cached\n")


def test_staging_follows_links_copies_only_changes_and_deletes_nothing(tmp_path, capsys):
    source, target = tmp_path / "model", tmp_path / "local/model"
    (source / "sub").mkdir(parents=True)
    (tmp_path / "blob").write_text("weights")
    (source / "sub/w.bin").symlink_to("../../blob")
    (source / "config.json").write_text("{}")
    (tmp_path / "runtime.pyz").write_bytes(bundle())
    racers = [subprocess.Popen([sys.executable, tmp_path / "runtime.pyz", "stage", source, target]) for _ in range(3)]
    assert [racer.wait(60) for racer in racers] == [0, 0, 0]
    assert ((target / "sub/w.bin").read_text(), (target / "sub/w.bin").is_symlink()) == ("weights", False)

    kept = (target / "sub/w.bin").stat().st_ino
    (source / "config.json").write_text('{"new": 1}')
    assert stage.main([str(source), str(target)]) == 0
    assert ((target / "config.json").read_text(), (target / "sub/w.bin").stat().st_ino) == ('{"new": 1}', kept)

    (target / "other.bin").write_text("someone's")
    assert stage.main([str(source), str(target)]) == 1
    assert "other.bin" in capsys.readouterr().err
    assert (target / "other.bin").exists()


def elf(arch):
    return b"\x7fELF" + bytes(14) + ARCHITECTURES[arch][1].to_bytes(2, "little")


def releases(top, built_for="aarch64"):
    """Lay out both releases as GitHub does."""
    for release in RELEASES:
        path = Path(release.url(release.archive("aarch64"), str(top)))
        path.parent.mkdir(parents=True)
        with tarfile.open(path, "w:gz") as archive:
            for name, data in (("README.md", b"text"), (release.program, elf(built_for))):
                member = tarfile.TarInfo(f"{path.name.removesuffix('.tar.gz')}/{name}")
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))
        digest = hashlib.sha256(path.read_bytes()).hexdigest()
        path.with_name("SHA256SUMS").write_text(f"{'0' * 64}  other.zip\n{digest}  {path.name}\n")
    return top


def test_setup_from_a_mirror_puts_the_servers_where_jobs_use_them(pdctl):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=releases(pdctl.cwd / "mirror"))
    pdctl.env["no_proxy"] = "127.0.0.1"
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        mirror = f"http://127.0.0.1:{server.server_port}"
        assert "--from" in pdctl("setup", "--arch", "x86_64", "--from", mirror, status=1).err
        pdctl("setup", "--arch", "aarch64", "--from", mirror)
        server.shutdown()
    assert sorted(os.listdir(pdctl.cwd / "configs")) == ["etcd", "nats-server"]
    assert os.access(pdctl.cwd / "configs/etcd", os.X_OK)
    processes = pdctl("dry-run", "-f", pdctl.write("r.yaml", SGLANG), "--json").objects[0]["processes"]
    assert next(p for p in processes if p["name"] == "etcd")["argv"][0] == "/configs/etcd"


def test_setup_from_a_folder_installs_nothing_that_is_damaged_or_for_another_machine(pdctl):
    wrong = releases(pdctl.cwd / "wrong", "x86_64")
    assert "is not for aarch64" in pdctl("setup", "--arch", "aarch64", "--from", wrong, status=1).err
    folder = releases(pdctl.cwd / "files")
    archive = next(folder.rglob("nats-server-*.tar.gz"))
    archive.write_bytes((whole := archive.read_bytes())[:-1])
    assert "SHA-256" in pdctl("setup", "--arch", "aarch64", "--from", folder, status=1).err
    assert not (pdctl.cwd / "configs").exists()

    archive.write_bytes(whole)
    wheel(folder, "ai_dynamo", "1.2.0", "")
    for arch in ARCHITECTURES:
        wheel(folder, "ai_dynamo_runtime", "1.2.0", "", f"cp310-abi3-manylinux_2_28_{arch}")
    pdctl("setup", "--arch", "aarch64", "--from", folder, "--dynamo", "1.2.0")
    assert (pdctl.cwd / "configs/nats-server").read_bytes() == elf("aarch64")
    staged = sorted((pdctl.cwd / "wheelhouse/dynamo").iterdir())
    assert [path.name.rpartition("-")[2] for path in staged] == ["any.whl", "manylinux_2_28_aarch64.whl"]
    assert all(map(zipfile.is_zipfile, staged))
