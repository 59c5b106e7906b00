"""Asks each image about the workers that will run in it, after their own setup and with no GPU."""

import json
import os
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import field
from pathlib import Path

from launcher.checks.answers import command_of
from launcher.checks.flags.catalogue import FlagRecord, image_of, images_line
from launcher.checks.flags.records import FlagRecords, RecordPlace, first_step, probe_options
from launcher.compiler.assemble import secrets_of
from launcher.compiler.setup.preambles import REMAP_ROOT
from launcher.engines.base import FlagSource, RoleConfig
from launcher.files import look_again
from launcher.holes import SCRATCH, Ref, map_holes, refs_in
from launcher.pipeline import Topology
from launcher.secrets import hide
from launcher.steps import SETUP_STEPS, Mount, Step
from launcher.submit.fetch import OTHER_NODES, FetchOutcome, FetchSettings, outside_of_jobs, run_program
from launcher.values import Value, replace

_COMMANDS = "/pdctl-commands.json"
#: What the parser gets in place of the values that only a job knows. It connects to nothing.
_STAND_INS = {"ip": "127.0.0.1", "host": "localhost", "port": "20000", "if_moved": ""}


class _Question(Value):
    """All that is to be asked of one image with one setup. The first role that has them stands for the others."""

    topology: Topology
    role: RoleConfig
    source: FlagSource
    place: RecordPlace
    commands: dict[str, list[str]] = field(default_factory=dict)

    def answer(self) -> FlagRecord | None:
        return FlagRecords(self.topology.site).seen(self.topology.build, self.role, self.source)


def ask_images(topologies: Sequence[Topology], settings: FetchSettings) -> Iterator[FetchOutcome]:
    """The topologies must have been planned with the images that have been fetched."""
    questions: dict[str, _Question] = {}
    for topology in (topology for topology in topologies if topology.plan):
        assert topology.plan is not None
        records = FlagRecords(topology.site)
        for role in topology.build.roles.values():
            source = role.engine.flag_source
            if source and source.can_be_probed and (place := records.place(topology.build, role, source)):
                question = questions.setdefault(place.mounted_file, _Question(topology, role, source, place))
                if command := command_of(topology.plan, role):
                    question.commands[command.key] = [str(word) for word in map_holes(command.words, _stand_in)]
    if questions and settings.here:
        settings.say("No image is asked about the recipe, since that must be done inside it, in a Slurm job.")
    elif questions:
        yield from (_ask(question, settings) for question in questions.values())


def _stand_in(hole: Ref) -> str:
    return hole.usual or _STAND_INS.get(hole.kind, "1")


def _ask(question: _Question, settings: FetchSettings) -> FetchOutcome:
    topology, role = question.topology, question.role
    assert topology.plan is not None
    known, name = question.answer(), hide(image_of(role), role.source.secrets)
    if known and known.is_certain and question.commands.keys() <= known.catalogue.stored.parsed.keys():
        return _outcome(question, name, known, is_new=False)
    dynamo, worker = topology.build.recipe.dynamo, first_step(topology.plan, role)
    if dynamo.install and dynamo.ref and role.facts.under_dynamo and settings.slurm.keys() & OTHER_NODES:
        reason = "Dynamo would be built for this job's CPU, and later jobs on other nodes would reuse that build"
        return _unanswered(question, name, reason, "fetch on the recipe's own nodes")
    settings.say(f"Asking {name} about the recipe {settings.place}.")
    assert worker.container is not None
    os.makedirs(settings.cache.folder, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=settings.cache.folder, prefix=".commands-") as file:
        json.dump(question.commands, file)
        file.flush()
        container = outside_of_jobs(
            worker.container, topology, topology.site.fetched, Mount(file.name, _COMMANDS, "ro")
        )
        # The model may be on the compute nodes alone, and a parser does not read it.
        mounts = tuple(m for m in container.mounts if m.target != "/model" or os.path.exists(str(m.source)))
        env = secrets_of(topology.loaded.source, topology.site)
        env |= {"ENROOT_REMAP_ROOT": "yes"} if {REMAP_ROOT, "--container-remap-root"} & set(worker.srun) else {}
        words = ["remember_flags", *probe_options(role, question.source, question.place), f"--commands={_COMMANDS}"]
        output = run_program(
            topology, settings, words, "python3", env, replace(container, mounts=mounts), _setup_of(worker)
        )
    for path in _files(question):
        look_again(path)
    last = output.reports[-1] if output.reports else {"message": f"the job ended early: {output.printed}"}
    if last.get("event") == "result" and (known := question.answer()):
        return _outcome(question, name, known, is_new=True)
    fix = "if that is for want of a GPU, add --slurm gres=gpu:1; the first job asks in any case"
    return _unanswered(question, name, last["message"], fix)


def _setup_of(worker: Step) -> Step:
    """Return a worker's step with what decides its code, and without what belongs to a job."""
    env = {name: value for name, value in worker.env.items() if all(ref.kind == "secret" for ref in refs_in([value]))}
    shell = tuple(step for step in worker.shell if step.name in SETUP_STEPS)
    return replace(worker, env=env, shell=map_holes(shell, lambda ref: "/tmp" if ref == SCRATCH else ref))


def _files(question: _Question) -> list[Path]:
    return [Path(question.topology.site.configs, name) for name in (question.place.mounted_file, question.place.file)]


def _outcome(question: _Question, name: str, record: FlagRecord, is_new: bool) -> FetchOutcome:
    stored = record.catalogue.stored
    versions = {question.source.name: stored.releases[0], "dynamo": stored.dynamo_version, "cuda": stored.cuda}
    path = next(str(path) for path in _files(question) if path.is_file())
    details = {key: value for key, value in versions.items() if value}
    return FetchOutcome("answer", name, "fetched" if is_new else "cached", path, details)


def _unanswered(question: _Question, name: str, reason: str, fix: str) -> FetchOutcome:
    """An image that cannot answer here may still serve on the recipe's nodes."""
    message = f"the image {name} could not be asked: {reason}"
    warning = question.role.source.warning("not-fetched", images_line(question.role), message, fix)
    return FetchOutcome("answer", name, "skipped", diagnostic=warning)
