"""`pdctl retry`: chooses jobs, and plans each again from its own lock file, whatever has become of its recipe."""

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from launcher.compiler.build import Mode
from launcher.diagnostics import refusal
from launcher.jobs.find import Filter, all_jobs, find_job
from launcher.jobs.job import Job, poll
from launcher.jobs.metadata import age_of, key_of, latest_runs, replaced_by, tags_in
from launcher.pipeline import Retry, Topology, plan_one
from launcher.plan import Origin, Plan
from launcher.plan_file import read_plan
from launcher.recipe import yamlfile
from launcher.recipe.cluster import Site, load_site
from launcher.recipe.document import Map
from launcher.recipe.document import Path as Key
from launcher.recipe.edits import Edit
from launcher.recipe.load import load_file, load_yaml
from launcher.recipe.source import Source, ignore_comment
from launcher.runtime.provenance import part, recipe_in
from launcher.secrets import HIDDEN, hide, hide_in_file
from launcher.submit.origin import site_of
from launcher.values import replace

Tell = Callable[[str], None]


def jobs_to_retry(names: Sequence[str], root: str, wanted: Filter, tell: Tell) -> list[Job]:
    """Return the jobs that are named, or else those in `root`, that are `wanted`. Raises Refusal.

    A job that cannot be retried is an error if it was asked for by its name alone, and is otherwise passed over.
    """
    named = [find_job(name, root, attempt=1) for name in names]
    folders = dict.fromkeys(str(job.run.path.parent) for job in named) or [root]
    around = [job for folder in folders for job in all_jobs(folder) if "pdctl" in job.metadata]
    poll(named)
    jobs = {key_of(job.metadata): job for job in (*around, *named)}
    latest = latest_runs({key: job.metadata for key, job in jobs.items()})
    chosen: dict[str, Job] = {}
    for job in named or around:
        if not wanted.admits_job(job.status()):
            continue
        last = jobs[latest.get(key_of(job.metadata), key_of(job.metadata))]
        obstacle = _obstacle(job, last) or (None if named else _launched_anew(last, around))
        if not obstacle:
            chosen[key_of(last.metadata)] = last
        elif named and not wanted:
            raise refusal("retry", *obstacle)
        else:
            tell(f"Skipping: {obstacle[0]}; {obstacle[1]}.")
    return list(chosen.values())


def _obstacle(job: Job, last: Job) -> tuple[str, str] | None:
    """Return why a job, whose last run is `last`, is not to be submitted again, and what to do."""
    own, status = f"job {job.id}", last.status()
    is_retried = key_of(last.metadata) != key_of(job.metadata)
    subject = f"{own} was retried as job {status.job_id}, which" if is_retried else own
    if "pdctl" not in last.metadata:
        return f"{own} has no output directory that pdctl wrote", "launch its recipe with pdctl launch -f"
    if last.can_be_cancelled():
        state = "still in the queue" if status.has_ended else status.state
        return f"{subject} is {state}", f"wait for it, or run pdctl cancel {status.job_id} first"
    if is_retried and status.state == "succeeded":
        return f"{subject} succeeded", f"to run it once more, run pdctl retry {status.job_id}"
    return None


def _launched_anew(job: Job, around: Sequence[Job]) -> tuple[str, str] | None:
    """A later launch of the same topology, or of the same file once it was mended, stands for a job too."""

    def traits(one: Job) -> tuple[object, ...]:
        return one.metadata.get("job_name"), one.metadata.get("rehearsal"), tags_in(one.metadata)

    def is_mended(one: Job) -> bool:
        files = {str(part(own.metadata, "pdctl").get("file")) for own in (job, one)}
        return len(files) == 1 and _text(job.run.config) != _text(one.run.config)

    for other in reversed(around):
        if traits(other) == traits(job) and age_of(other.metadata) > age_of(job.metadata):
            is_same = recipe_in(_text(other.run.lock_file)) == recipe_in(_text(job.run.lock_file))
            if (is_same or is_mended(other)) and other.status().state != "cancelled":
                message = f"job {job.id} was launched again as job {other.run.job_id} ({other.status().state})"
                return message, f"to retry it all the same, run pdctl retry {job.id}"
    return None


def limit_of(jobs: Sequence[Job]) -> int:
    """Return the lowest `--max-running` that any of the jobs was launched with, or 0."""
    plans = (read_plan(job.run.path) for job in jobs)
    return min((plan.job.max_running for plan in plans if plan and plan.job.max_running), default=0)


def planned_again(job: Job, edits: Sequence[Edit], cluster: str | None, tell: Tell) -> Topology:
    """Return a job's topology with every check run again. Raises Refusal if its files cannot be read."""
    run, own, plan = job.run, part(job.metadata, "pdctl"), job.plan(1)
    site = _site(job, plan.with_job(output_root=str(run.path.parent)), cluster, tell)
    file, config = yamlfile.read(str(run.lock_file)), _text(run.config)
    # Earlier releases left these comments out of the lock file.
    file = yamlfile.parse(file.text + ignore_comment(Source("", config, Map())), file.name)
    name, variant = str(own.get("file")), own.get("variant")
    original = os.path.join(site.cwd, name)
    secrets: list[Edit] = []
    # It may have been standard input or a pipe.
    for now in load_file(original, variant and str(variant)) if os.path.isfile(original) else ():
        secrets += _secrets(file.root, now.written, (), now.source.secrets)
        if hide_in_file(now.source.text, now.source.secrets) != config:
            tell(f"{name} has changed since; jobs are retried as they were. For the new file, run pdctl launch.")
    loaded = next(load_yaml(file, None, (*secrets, *edits)))
    loaded = replace(loaded, source=replace(loaded.source, variant=variant and str(variant)))
    mode = Mode(plan.local, plan.rehearsal, serve_only=not plan.benchmark.until, keep_seconds=plan.job.keep_seconds)
    replaces = (*replaced_by(job.metadata), key_of(job.metadata))
    retries = plan.job.retries + len(plan.job.attempts)
    retry = Retry(run.job_id, replaces, name, config, tags_in(job.metadata), retries)
    return replace(plan_one(loaded, site, mode), retry=retry)


def _site(job: Job, plan: Plan, cluster: str | None, tell: Tell) -> Site:
    launch = part(job.metadata, "pdctl", "launch")
    if all(isinstance(launch.get(key), str) for key in ("cwd", "root", "cluster_file")):
        environ = {name: str(value) for name, value in part(launch, "environ").items()}
        return site_of(Origin("", launch["cwd"], launch["root"], launch["cluster_file"], environ), plan, cluster)
    tell("An earlier pdctl did not record where it was run, so this folder and its cluster file are used.")
    return load_site(cluster, plan.job.output_root)


def _secrets(stored: Any, written: Any, key: Key, secrets: Sequence[str]) -> Iterator[Edit]:
    """Yield what puts each secret back, if the recipe's file still has one in the same place and the same text."""
    if isinstance(stored, dict) and isinstance(written, dict):
        for name in stored:
            yield from _secrets(stored[name], written.get(name), (*key, name), secrets)
    elif isinstance(stored, list) and isinstance(written, list):
        for index, pair in enumerate(zip(stored, written, strict=False)):
            yield from _secrets(*pair, (*key, index), secrets)
    elif isinstance(stored, str) and HIDDEN in stored and written != stored == hide(str(written), secrets):
        yield Edit(key, str(written), str(written))


def _text(path: Path) -> str:
    with contextlib.suppress(OSError):
        return path.read_text(encoding="utf-8", errors="surrogateescape")
    return ""
