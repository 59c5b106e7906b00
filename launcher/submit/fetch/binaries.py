"""Fetches the official releases of etcd and NATS, and of Dynamo, for the compute nodes' architecture."""

import hashlib
import http.client
import io
import os
import subprocess
import sys
import tarfile
import urllib.request
import zlib
from pathlib import Path

from launcher.diagnostics import refusal
from launcher.programs.setup.install import NIGHTLY_INDEX, PACKAGES
from launcher.values import Value

#: Each architecture, its name in Go's releases, and its number in an ELF header.
ARCHITECTURES = {"aarch64": ("arm64", 183), "x86_64": ("amd64", 62)}
SUMS = "SHA256SUMS"


class ServerRelease(Value):
    program: str
    repository: str
    version: str

    def archive(self, arch: str) -> str:
        return f"{self.program}-{self.version}-linux-{ARCHITECTURES[arch][0]}.tar.gz"

    def url(self, name: str, host: str = "https://github.com") -> str:
        return f"{host.rstrip('/')}/{self.repository}/releases/download/{self.version}/{name}"


RELEASES = (
    ServerRelease("etcd", "etcd-io/etcd", "v3.5.21"),
    ServerRelease("nats-server", "nats-io/nats-server", "v2.10.28"),
)


def program_of(release: ServerRelease, arch: str, origin: str | None) -> bytes:
    """Return the program, from GitHub, a mirror of it or a folder, if its archive has the published sum."""
    name = release.archive(arch)
    if origin is None or "://" in origin:
        urls = [release.url(file, origin) if origin else release.url(file) for file in (SUMS, name)]
        sums, data = map(_download, urls)
    else:
        sums, data = _from_folder(Path(origin), release, name)
    listed = [line.split() for line in sums.decode("utf-8", "replace").splitlines()]
    wanted = {words[0].lower() for words in listed if len(words) == 2 and words[1].lstrip("*./") == name}
    if not wanted:
        raise refusal("checksum", f"no list of sums has {name}", f"fetch {release.url(SUMS)} too")
    if (found := hashlib.sha256(data).hexdigest()) not in wanted:
        message = f"{name} has the SHA-256 sum {found}, and its release lists {min(wanted)}"
        raise refusal("checksum", message, "fetch it again; nothing was installed")
    try:
        with tarfile.open(fileobj=io.BytesIO(data)) as archive:
            member = next(m for m in archive if m.isfile() and m.name.rpartition("/")[2] == release.program)
            program = (archive.extractfile(member) or io.BytesIO()).read()
    except (tarfile.TarError, OSError, EOFError, zlib.error, StopIteration):
        raise refusal("setup", f"{name} holds no {release.program}", f"fetch {release.url(name)}") from None
    if architecture_of(program) != arch:
        raise refusal("setup", f"the {release.program} in {name} is not for {arch}", f"fetch {release.url(name)}")
    return program


def architecture_of(program: bytes) -> str | None:
    machine = int.from_bytes(program[18:20], "little") if program.startswith(b"\x7fELF") else None
    return next((arch for arch, (_, number) in ARCHITECTURES.items() if number == machine), None)


def stage_dynamo(version: str, arch: str, origin: str | None, folder: str) -> None:
    """Put a release's two wheels where a job finds them with no network."""
    command = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--only-binary=:all:", "--dest", folder]
    command += [f"--platform=manylinux_2_{minor}_{arch}" for minor in range(17, 40)]
    if origin and "://" not in origin:
        command += ["--no-index", "--find-links", origin]
    elif "PIP_EXTRA_INDEX_URL" not in os.environ:
        command += ["--extra-index-url", NIGHTLY_INDEX]
    done = subprocess.run([*command, *(f"{name}=={version}" for name in PACKAGES)], capture_output=True, text=True)
    if done.returncode:
        said = (done.stderr.strip().splitlines() or ["pip failed"])[-1]
        raise refusal("setup", f"Dynamo {version} for {arch} could not be fetched: {said}", "check the version")


def _download(url: str) -> bytes:
    try:
        with urllib.request.urlopen(url, timeout=60) as answer:
            return bytes(answer.read())
    except (OSError, ValueError, http.client.HTTPException) as error:
        fix = "on a closed site, bring the files that --list names, and give their folder with --from"
        raise refusal("download", f"cannot fetch {url.rpartition('@')[2]}: {error}", fix) from None


def _from_folder(folder: Path, release: ServerRelease, name: str) -> tuple[bytes, bytes]:
    """Both releases call their sums the same, so any file in the folder or below it with that in its name counts."""
    try:
        archive = next(folder.rglob(name), None)
        if archive is None:
            raise refusal("setup", f"{folder} has no {name}", f"put {release.url(name)} and its {SUMS} there")
        lists = [path.read_bytes() for path in sorted(folder.rglob(f"*{SUMS}*")) if path.is_file()]
        return b"\n".join(lists), archive.read_bytes()
    except OSError as error:
        message = f"cannot read {error.filename}: {error.strerror}"
        raise refusal("unreadable", message, "check its permissions") from None
