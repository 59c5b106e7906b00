"""Show what jobs that have ended no longer need, and with --yes delete it.

That is runtime.pyz, the copy of pdctl's code in each job's directory, and
inputs.json, aiperf's copy of the prompts that it made. Results, samples,
profiles, recipes and the job's own log always stay, so report, status, explain,
export and retry work as before. Images and models are not touched.

--logs adds the logs of frontends and workers, which pdctl logs can then no
longer show. It keeps that of each role's first worker, and all logs of a job
that had a failure or a warning.

It leaves alone a job that has not ended, whose state Slurm cannot confirm,
whose retry has not ended, or whose tuning is running. It follows no symbolic
link, and keeps files that have hard links or are another user's. The exit
status is 1 if a file could not be deleted.

examples:
  pdctl clean
  pdctl clean --older-than 7d --yes
  pdctl clean --tag nightly --logs --yes
"""

import argparse
import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from launcher.cli import options
from launcher.cli.output import Output
from launcher.diagnostics import plural, refusal
from launcher.jobs.cleaning import KINDS, Cleaning, SpareFile, delete, plan_cleaning
from launcher.jobs.find import all_jobs, find_job
from launcher.jobs.ids import id_ranges
from launcher.jobs.job import Job, poll
from launcher.sizes import format_size
from launcher.values import replace


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_jobs(parser, "*")
    options.add_filter(parser)
    about = "only jobs that ended at least this long ago, such as 12h or 7d"
    age = options.argument(_age, "no length of time with its unit, such as 12h or 7d")
    parser.add_argument("--older-than", type=age, default=0, metavar="TIME", help=about)
    parser.add_argument("--logs", action="store_true", help="also the logs of frontends and workers, if all went well")
    parser.add_argument("-y", "--yes", action="store_true", help="delete the files; without it they are only shown")


def _age(text: str) -> float | None:
    """Elsewhere a bare number is minutes, and here one would take it for days."""
    return options.length_of_time(text) if text[-1:].isalpha() else None


def run(args: argparse.Namespace, out: Output) -> int:
    wanted, root = options.filter_of(args), options.site_of(args).output_root
    by_folder: dict[str, dict[Path, Job]] = defaultdict(dict)
    for name in args.jobs:
        for job in find_job(name, root, attempt=1).attempts():
            # A link's target lies in another folder, and is left alone for that.
            place = next((path for path in (Path(name), Path(root, name)) if os.path.islink(path)), job.run.path)
            by_folder[str(place.parent)][job.run.path] = job
    planned = []
    for folder in list(by_folder) or [root]:
        around = all_jobs(folder)
        poll(jobs := list((by_folder[folder] or {job.run.path: job for job in around}).values()))
        planned += plan_cleaning(
            [job for job in jobs if wanted.admits_job(job.status())], around, folder, args.older_than
        )
    chosen = [replace(one, files=tuple(f for f in one.files if args.logs or f.kind != "logs")) for one in planned]
    if planned:
        _show(chosen, out, args.yes)
    else:
        out.paragraph(f"No job has {wanted}." if wanted else f"There are no jobs in {root}.")
    freed, errors = 0, list[tuple[Path, OSError]]()
    for one in chosen:
        files = [file for file in one.files if not args.yes or _deleted(one.job, file, errors)]
        freed += _size(files)
        listed = [{"kind": file.kind, "path": str(file.path), "bytes": file.size} for file in files]
        which = {"job_id": one.job.id, "output_dir": str(one.job.run.path)}
        outcome = {"deleted": args.yes and bool(files), "bytes": _size(files), "files": listed}
        out.object({**which, **outcome, "skipped": one.obstacle and f"it {one.obstacle}"})
    if args.yes and (freed or errors):
        out.say(f"Freed {format_size(freed)}.")
    elif freed:
        out.say("Nothing was deleted. Add --yes to delete these files.")
    if not args.logs and (more := _size([file for one in planned for file in one.files if file.kind == "logs"])):
        out.paragraph(f"--logs would free {format_size(more)}{' more' * bool(freed)}: the {KINDS['logs']}.")
    if errors:
        (path, error), *others = errors
        message = f"cannot delete {path}" + f" and {plural(len(others), 'other file')}" * bool(others)
        raise refusal("output", f"{message}: {error.strerror}", "check the folder's permissions, and run it again")
    return 0


def _deleted(job: Job, file: SpareFile, errors: list[tuple[Path, OSError]]) -> bool:
    try:
        delete(job, file)
    except FileNotFoundError:
        return False
    except OSError as error:
        errors.append((job.run.path / file.path, error))
        return False
    return True


def _size(files: Sequence[SpareFile]) -> int:
    return sum(file.size for file in files)


def _show(cleanings: Sequence[Cleaning], out: Output, deletes: bool) -> None:
    if spare := [one for one in cleanings if one.files]:
        size = format_size(_size([file for one in spare for file in one.files]))
        out.paragraph(f"{'Freeing' if deletes else 'Would free'} {size} in {plural(len(spare), 'job')}:")
        rows = []
        for kind, meaning in KINDS.items():
            if files := [(one.job.id, file) for one in spare for file in one.files if file.kind == kind]:
                jobs = id_ranges(list(dict(files)))
                rows.append((format_size(_size([file for _, file in files])), f"{len(files):,}", meaning, jobs))
        out.table(("size>", "files>", "what", "jobs"), rows, indent="  ")
    else:
        out.say("There is nothing to free.")
    left: dict[str, list[str]] = defaultdict(list)
    for one in cleanings:
        if one.obstacle:
            left[one.obstacle].append(one.job.id)
    for obstacle, ids in left.items():
        subject = f"job {ids[0]}: it" if len(ids) == 1 else f"{len(ids):,} jobs ({id_ranges(ids)}): each"
        out.paragraph(f"Skipping {subject} {obstacle}.")
