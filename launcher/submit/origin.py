"""Stores in a Plan what it was made from, and reads that back, so that a running job's recipe can be changed.

No stored text has a secret. Each is replaced by a stand-in that names the job's variable with the real value.
"""

import contextlib
import hashlib
import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import Any

from launcher.checks.flags.records import stamp_of, stamp_of_script
from launcher.diagnostics import refusal
from launcher.pipeline import Topology
from launcher.plan import Origin, Plan
from launcher.plan_file import dumps
from launcher.recipe.cluster import Site, earlier_site
from launcher.recipe.document import Map, Mark, Seq, rewritten
from launcher.recipe.source import Source, ignore_comment
from launcher.recipe.writer import write
from launcher.runtime.live.changes import deployment_of, file_stamp_key
from launcher.runtime.live.requests import digest
from launcher.runtime.provenance.fingerprints import identify_file
from launcher.runtime.rundir import RunDir
from launcher.secrets import CARRIER, HIDDEN, around, find_secrets, hide, is_secret_name, is_short
from launcher.steps import DYNAMO_INSTALL, Step
from launcher.values import replace

#: Each secret, and the variable that carries it.
Carriers = Sequence[tuple[str, str]]

#: It has the form of a secret wherever one can stand.
_STAND_IN = "Job0Secret{}Stand1In"
_STAND_INS = re.compile(_STAND_IN.format("([0-9]{1,6})"))
_SETTINGS_FILE = re.compile(
    r"(?<![\w./-])/[\w./+@-]{1,999}\.(?:json|ya?ml|toml|jinja2?|j2|py|sh|conf|cfg|ini)(?![\w./-])"
)
#: The variables that the compiler reads by name, beside those that the recipe and the cluster file refer to.
_READ_BY_COMPILER = (
    *("HOME", "XDG_CACHE_HOME", "HF_HOME", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_HUB_OFFLINE"),
    *("TOTAL_CPU_DRAM_GB", "INFMAX_WORKSPACE", "SLURM_PARTITION", "SBATCH_PARTITION", "SBATCH_CONSTRAINT"),
    *("RUN_EVAL", "EVAL_ONLY"),
)


def origin_of(topology: Topology, plan: Plan, carriers: Carriers) -> Origin:
    source, site = topology.loaded.source, topology.site
    text = write(
        _with_stand_ins(topology.loaded.written or Map(), [pair for pair in carriers if not is_short(pair[0])])
    )
    for secret, carrier in (pair for pair in carriers if is_short(pair[0])):
        text = _stand_in(carrier).join(around(text, secret))
    text = hide(text, _real(source.secrets)) + ignore_comment(source)
    return Origin(text, site.cwd, site.root, _cluster_file(site), _variables(text, site, plan))


def surroundings_of(topology: Topology, plan: Plan) -> dict[str, Any]:
    """Return what `retry` needs to plan a job again from any folder and shell: an Origin's fields, less the recipe."""
    site, environ = topology.site, _variables(topology.loaded.source.text, topology.site, plan)
    return {"cwd": site.cwd, "root": site.root, "cluster_file": _cluster_file(site), "environ": environ}


def _cluster_file(site: Site) -> str:
    return site.absolute(site.source.file) if site.source else ""


def _variables(recipe: str, site: Site, plan: Plan) -> dict[str, str]:
    named = re.findall(r"\$\{?(\w+)", recipe + (site.source.text if site.source else ""))
    found = {
        name: value
        for name in (*_READ_BY_COMPILER, *named)
        if (value := site.environ.get(name)) is not None and not (is_secret_name(name) or find_secrets({name: value}))
    }
    # A variable that only the job's own shell expands may be a secret under any name. The others are in the Plan.
    stored = dumps(replace(plan, origin=None)) if found.keys() - _READ_BY_COMPILER else ""
    return {k: v for k, v in found.items() if k in _READ_BY_COMPILER or json.dumps(v.rstrip("/"))[1:-1] in stored}


def stamps_of(topology: Topology, plan: Plan) -> dict[str, str]:
    """Return what shows that an image, the setup script or a file of settings has changed, and the recipe has not."""
    images = {str(process.container.image) for process in plan.steps if process.container}
    stamps = {image: stamp for image in images if (stamp := stamp_of(image))}
    steps = {str(step.text) for p in plan.steps for step in p.shell if step.name == DYNAMO_INSTALL}
    setup = (stamp_of_script(topology.build.recipe.setup_script, topology.site.configs), sorted(steps))
    identify = cache(identify_file)
    for step in deployment_of(plan):
        for path in _files_named(step):
            with contextlib.suppress(OSError, ValueError):
                if os.path.isfile(path):
                    stamps[file_stamp_key(step.name, path)] = identify(path)["fingerprint"]
    return {**stamps, "setup": hashlib.sha256(repr(setup).encode()).hexdigest()[:16]}


def _files_named(step: Step) -> Iterator[str]:
    """Yield the host's name for each file of settings or code that a step's command or variables name."""
    texts = (text for text in (*step.argv, *step.env.values()) if isinstance(text, str))
    for path in {path for text in texts for path in _SETTINGS_FILE.findall(text)}:
        if on_host := step.container.on_host(path) if step.container else path:
            yield str(on_host)


def site_of(origin: Origin, plan: Plan, cluster_file: str | None) -> Site:
    """Return the surroundings of the launch, with the cluster file as it is now. Raises Refusal."""
    environ = {name: value for name, value in os.environ.items() if name not in _READ_BY_COMPILER}
    name = os.path.abspath(cluster_file) if cluster_file else origin.cluster_file
    return earlier_site(name, {**environ, **origin.environ}, origin.cwd, origin.root, plan.job.output_root)


def carriers_of(run: RunDir, source: Source, site: Site, stored: str) -> Carriers:
    """Return the job's variable for each secret of a changed recipe, and for each stand-in in the `stored` one.

    Raises Refusal if the recipe has a secret that the job does not.
    """
    carriers = stand_ins_in(stored)
    if secrets := _real({*source.secrets, *site.secrets}):
        try:
            jobs = json.loads(run.secret_digests.read_bytes())
            known = {secret: jobs["digests"].get(digest(secret, jobs["salt"])) for secret in secrets}
        except (OSError, ValueError, LookupError) as error:
            raise refusal("unreadable", f"{run.secret_digests} cannot be read: {error}", "start a new job") from None
        if new := next((secret for secret, carrier in known.items() if not carrier), None):
            lines = (number for number, line in enumerate(source.text.split("\n"), 1) if new in line)
            message = "the recipe has a secret that the job was not launched with, and pdctl writes none into a file"
            fix = "keep the secrets of the launch, or start a new job with pdctl launch"
            raise source.refused("new-secret", next(lines, ()), message, fix)
        carriers |= known
    return sorted(carriers.items(), key=lambda pair: (-len(pair[0]), pair[0]))


def stand_ins_in(text: str) -> dict[str, str]:
    """Return each stand-in, and the job's variable that has its secret."""
    return {found[0]: f"{CARRIER}{found[1]}" for found in _STAND_INS.finditer(text)}


def redacted(text: str) -> str:
    return _STAND_INS.sub(HIDDEN, text)


def _stand_in(carrier: str) -> str:
    return _STAND_IN.format(carrier.removeprefix(CARRIER))


def _real(secrets: Iterable[str]) -> list[str]:
    return [secret for secret in secrets if not _STAND_INS.search(secret)]


def _with_stand_ins(document: Map, carriers: Carriers) -> Any:
    def replaced(value: Any, mark: Mark) -> tuple[Any, Mark]:
        text = written = "" if isinstance(value, Map | Seq) else str(value)
        for secret, carrier in carriers:
            text = text.replace(secret, _stand_in(carrier))
        return (value, mark) if text == written else (text, mark._replace(raw=None))

    return rewritten(document, replaced)
