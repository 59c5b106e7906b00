"""Records of the flags that an image's own engine takes: reading them, and the step of a job that writes one."""

import contextlib
import os
import re
import zlib
from typing import Any

import msgspec

from launcher.checks.flags.catalogue import Catalogue, FlagRecord, Stored, image_of, shipped
from launcher.compiler.build import Build
from launcher.compiler.setup.preambles import (
    FLAG_PROBE,
    behind_workers,
    dynamo_origin,
    installs_dynamo,
    setup_script_paths,
)
from launcher.diagnostics import refusal
from launcher.engines.base import FlagSource, RoleConfig
from launcher.plan import Plan
from launcher.programs.setup import FORMAT, covers
from launcher.recipe.cluster import NO_CONTAINER, Site
from launcher.secrets import hide
from launcher.steps import Step, program
from launcher.values import Value, replace

_MAX_BYTES = 100 << 20
_SEEN = "flags/seen"
#: The variables that decide which code Python finds.
_CODE_VARIABLES = ("PATH", "PYTHONPATH", "PYTHONHOME", "SGLANG_PLUGINS", "VLLM_PLUGINS")
#: An image's name that its registry will not give to another build: it has a digest, a release or a commit.
_PINNED = r"@sha256:|:[^/:#]*(?:[0-9]+\.[0-9]+\.[0-9]+|[0-9a-f]{7})[^/:#]*$"
#: How long a job that is ending waits for the answer.
_STOP_SECONDS = 20


class RecordPlace(Value):
    """Where a job leaves the flags of one image and setup, under `configs/`."""

    file: str
    #: The file to use instead if the engine's code turns out to come from one of `mounts`.
    mounted_file: str
    mounts: tuple[str, ...]
    stamp: str
    #: Whether the next job with this image and setup is sure to get the same code.
    is_fixed: bool


def record_path(site: Site, engine: str, image: str) -> str:
    """Return where `record-flags` keeps the flags of an image. An alias and its image share one record."""
    return os.path.join(site.configs, "flags", f"{_stem(engine, site.image(image) or NO_CONTAINER)}.json")


def _stem(engine: str, image: str) -> str:
    readable = re.sub(r"[^A-Za-z0-9.]+", "-", image)[-60:].strip("-.")
    return f"{engine}-{readable}-{zlib.crc32(image.encode(errors='replace')):08x}"


def stamp_of(image: str | None) -> str:
    """Return what changes when an image's file is replaced. It is empty if there is no such file."""
    with contextlib.suppress(OSError, ValueError):
        if image and image.startswith("/"):
            info = os.stat(image)
            return f"{info.st_size} {info.st_mtime_ns}"
    return ""


class FlagRecords:
    """Reads each file once, however many topologies ask."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._files: dict[str, Catalogue | None] = {}
        self._stamps: dict[str | None, str] = {}
        self._has_seen = os.path.isdir(os.path.join(site.configs, _SEEN))
        self._scripts: dict[str | None, str] = {None: ""}

    def get(self, build: Build, role: RoleConfig, source: FlagSource) -> FlagRecord | None:
        """Return the best record of what a role's workers will run. Raises Refusal if the user's own is damaged."""
        by_hand = self._read(record_path(self._site, source.name, image_of(role)), source, is_users=True)
        if by_hand and by_hand.stored.stamp not in ("", self._stamp(self._site.image(image_of(role)))):
            by_hand = None
        if by_hand and not role.may_be_patched:
            return FlagRecord(by_hand, is_certain=True)
        return self.seen(build, role, source) or (FlagRecord(by_hand, is_certain=False) if by_hand else None)

    def seen(self, build: Build, role: RoleConfig, source: FlagSource) -> FlagRecord | None:
        """Return what an earlier job with the same image and setup saw."""
        place = self.place(build, role, source) if self._has_seen else None
        if not place:
            return None
        for name in (place.mounted_file, place.file):
            found = self._read(os.path.join(self._site.configs, name), source, is_users=False)
            if not (found and found.stored.stamp == place.stamp):
                continue
            is_mounted = covers(place.mounts, found.stored.folders)
            if name == place.mounted_file or not is_mounted:
                return FlagRecord(found, is_certain=place.is_fixed and not is_mounted)
        return None

    def place(self, build: Build, role: RoleConfig, source: FlagSource) -> RecordPlace | None:
        """Return None if the role has no image, or its file is missing."""
        container = role.facts.container
        if container is None:
            return None
        image, stamp = container.image, self._stamp(container.image)
        if image.startswith("/") and not stamp:
            return None
        dynamo, script = build.recipe.dynamo, build.recipe.setup_script
        installs = installs_dynamo(build)
        variables = [(name, role.env[name].value) for name in _CODE_VARIABLES if name in role.env]
        which_dynamo = dynamo_origin(build) if installs else build.under_dynamo
        setup = (self._script(script), which_dynamo, build.site.cluster.default_bash_preamble)
        mounts = sorted((str(mount.target), str(mount.source)) for mount in container.mounts)
        secrets = (*build.source.secrets, *build.site.secrets)
        stem = f"{_SEEN}/{_stem(source.name, hide(image, secrets))}"
        revision = dynamo.source.sha or dynamo.source.rev or ""
        follows_branch = dynamo.top_of_tree or not re.fullmatch(r"([0-9a-f]{7,40})?", revision)
        is_fixed = bool(stamp or re.search(_PINNED, image)) and not script and not (installs and follows_branch)
        plain, mounted = f"{stem}-{digest(setup, variables)}.json", f"{stem}-{digest(setup, variables, mounts)}.json"
        return RecordPlace(plain, mounted, tuple(hide(target, secrets) for target, _ in mounts), stamp, is_fixed)

    def _stamp(self, image: str | None) -> str:
        if image not in self._stamps:
            self._stamps[image] = stamp_of(image)
        return self._stamps[image]

    def _script(self, name: str | None) -> str:
        if name not in self._scripts:
            self._scripts[name] = stamp_of_script(name, self._site.configs)
        return self._scripts[name]

    def _read(self, path: str, source: FlagSource, is_users: bool) -> Catalogue | None:
        if path not in self._files:
            try:
                self._files[path] = _catalogue(path, source) if os.path.isfile(path) else None
            except (OSError, ValueError, msgspec.MsgspecError) as error:
                if is_users:
                    message = f"this record of flags cannot be read: {error}"
                    fix = "run pdctl record-flags on the image again, or delete this file"
                    raise refusal("flag-record", message, fix, path, 1) from None
                self._files[path] = None  # The next job writes it anew.
        return self._files[path]


def stamp_of_script(name: str | None, configs: str) -> str:
    """Return what changes when a recipe's setup script does."""
    texts = []
    for path in setup_script_paths(name, configs) if name else ():
        with contextlib.suppress(OSError, ValueError):
            texts.append(_contents(path))
    return digest(name, *texts)


def digest(*parts: object) -> str:
    return f"{zlib.crc32(repr(parts).encode(errors='replace')):08x}"


def _contents(path: str) -> bytes:
    if not os.path.isfile(path):
        return b""
    with open(path, "rb") as file:
        return file.read(_MAX_BYTES)


def _catalogue(path: str, source: FlagSource) -> Catalogue:
    stored = msgspec.json.decode(_contents(path), type=Stored)
    if stored.format > FORMAT:
        raise ValueError("a newer pdctl wrote it")
    if len(stored.releases) != 1:
        raise ValueError("it must name one release")
    # The image may get its Dynamo only in the job.
    return Catalogue(source, stored, () if stored.dynamo else shipped(source).stored.dynamo)


def with_flag_probes(build: Build, plan: Plan, records: FlagRecords) -> Plan:
    if build.mode.is_later:
        return plan
    probes: dict[str, Step] = {}
    for role in build.roles.values():
        source = role.engine.flag_source
        place = records.place(build, role, source) if source and source.can_be_probed else None
        if not (source and place) or place.mounted_file in probes:
            continue
        known = records.get(build, role, source)
        if not (known and known.is_certain):
            worker, options = first_step(plan, role), probe_options(role, source, place)
            probes[place.mounted_file] = _probe(f"{FLAG_PROBE}-{len(probes)}", worker, options)
    return replace(plan, steps=(*plan.steps, *probes.values())) if probes else plan


def first_step(plan: Plan, role: RoleConfig) -> Step:
    return next(process for process in plan.steps if process.worker == role.worker.name)


def probe_options(role: RoleConfig, source: FlagSource, place: RecordPlace) -> list[str]:
    """Return the options of the program `remember_flags`."""
    options = [f"--engine={source.name}", *([] if role.facts.under_dynamo else ["--without-dynamo"])]
    options += [f"--file=/configs/{place.file}", f"--mounted-file=/configs/{place.mounted_file}"]
    return [*options, f"--stamp={place.stamp}", *(f"--mount={target}" for target in place.mounts)]


def _probe(name: str, worker: Step, options: list[str]) -> Step:
    """Nothing waits for it."""
    argv = [*program("remember_flags", worker.container), *options]
    probe = Step(name, FLAG_PROBE, worker.stage, worker.node, tuple(argv), f"{name}.out", "check", critical=False)
    as_worker: dict[str, Any] = {key: getattr(worker, key) for key in ("env", "container", "after", "srun")}
    return replace(probe, shell=behind_workers(worker.shell), stop_seconds=_STOP_SECONDS, **as_worker)
