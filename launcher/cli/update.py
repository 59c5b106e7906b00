"""Change a running job's deployment, and restart only what the change touches. A failed update keeps the allocation.

examples:
  pdctl update 4711 --set roles.decode.args.max-running-requests=256
  pdctl update 4711 -f recipe.yaml --dry-run
  pdctl update 4711 --restart decode
"""

import argparse

from launcher.cli import options
from launcher.cli.bench import add_request, going_on, settled_job
from launcher.cli.job_table import show_cause
from launcher.cli.live_line import listening
from launcher.cli.output import Output
from launcher.jobs.requests import ask
from launcher.runtime.live.changes import Changes
from launcher.submit.live import prepare_update
from launcher.tune.vary.command import is_varied, refuse_while_varied


def configure(parser: argparse.ArgumentParser) -> None:
    add_request(parser, "the whole new recipe, as FILE or FILE:SELECTOR (default: the job's last good one)")
    options.add_repeated(parser, "--restart", "NAME", "restart this process, worker or role in any case")
    parser.add_argument("--now", action="store_true", help="end a benchmark or a start that is under way, and go first")
    parser.add_argument("--dry-run", action="store_true", help="only show what would be kept, stopped and started")


def run(args: argparse.Namespace, out: Output) -> int:
    edits = options.edits_of(args)
    job = settled_job(args, out, "update", waits=not (args.now or args.dry_run))
    if is_varied(job) and not args.dry_run:
        refuse_while_varied(job)
    prepared = prepare_update(job, args.file, edits, args.cluster, args.restart, args.now)
    request, changes = prepared.request, prepared.changes
    assert changes is not None
    out.diagnostics(prepared.warnings)
    for verb, names in changes._asdict().items():
        out.paragraph(f"{verb:5}  {', '.join(names) or 'nothing'}")
    if args.dry_run:
        out.object(changes._asdict())
        return 0
    if not (prepared.is_needed or args.now):
        out.say(f"Job {job.id} runs this recipe already, as revision {request.revision}.")
        out.object({**changes._asdict(), "revision": request.revision, "state": "ready", "cause": None})
        return 0
    with going_on(job, out, f"pdctl status {job.id} shows how it ends"), listening(out) as listener:
        cause = ask(job, request, listener)
    # A worker may have been lost since the lists above were made.
    done = job.history().updates.get(request.id)
    changes = Changes(*(done[key] for key in Changes._fields)) if done else Changes((), (), ())
    revision = done["revision"] if done else request.revision
    out.object({**changes._asdict(), "revision": revision, "state": "failed" if cause else "ready", "cause": cause})
    show_cause(cause, out)
    if cause:
        out.say(f"The update failed, and the allocation is kept. Mend it with another pdctl update {job.id}.")
    else:
        out.say(f"Revision {revision} is ready.")
    return 1 if cause else 0
