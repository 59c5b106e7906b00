"""Submits jobs together with their output directories: all of them, or none.

A directory is named after its job's id, so each job is submitted held. When all are held and their directories are
written, all are released. An error or a signal before that cancels them all.

If sbatch's reply is lost, the job is found by the mark in its script's name. If this process is killed, Slurm's own
list is the record: it has each job's mark and output folder, and `status` and `cancel` read them there.
"""

from __future__ import annotations

import contextlib
import re
import shlex
import shutil
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from launcher.runtime import slurm
from launcher.runtime.rundir import RunDir
from launcher.runtime.slurm import Listing, SlurmError

#: How long to wait for a controller that went away. Someone is waiting for the command, or a job holds its nodes.
PATIENCE_SECONDS = 60.0
#: sbatch itself tries again for two minutes while the queue is full.
_SBATCH_SECONDS = 300
_PAUSE_SECONDS = 2.0
#: How many job ids to give up because an earlier run has their directory.
_MAX_TAKEN_IDS = 500
_IDS_IN_A_COMMAND = 100
#: How often to repeat a command that gets no answer although squeue does.
_MAX_REPEATS = 5
_ENDING = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)
#: Signals often come in a burst. Only one that comes this long after the first says that the user will not wait.
_BURST_SECONDS = 3.0


class NoFreeId(Exception):
    """The output folder already has a directory for every id that Slurm gave."""


class Stopped(Exception):
    """A signal came, and the handler that it belongs to did not end the program."""


@dataclass
class _Entry:
    """One call of sbatch that has, or may have, made a job."""

    mark: str
    root: Path
    job_id: str = ""
    #: Its directory, once that is complete.
    run: RunDir | None = None
    is_to_be_released: bool = True


@contextlib.contextmanager
def submitting(warn: Callable[[str], None]) -> Iterator[Submission]:
    """Yield a Submission, whose jobs are cancelled unless the block releases them. Signals take effect after that.

    `warn` is given whole sentences for the user. It must not raise.
    """
    with signals_deferred() as deferral:
        submission = Submission(deferral, warn)
        try:
            yield submission
        finally:
            submission.close()


class Submission:
    def __init__(self, deferral: Deferral, warn: Callable[[str], None]) -> None:
        self._deferral = deferral
        self._warn = warn
        self._entries: list[_Entry] = []
        self._may_have_started = False
        self._is_released = False
        self._silent_since: float | None = None
        #: A controller that comes back may have lost its last jobs, and given their ids to others.
        self._ids_are_in_doubt = False

    def hold(
        self,
        script: str,
        root: Path,
        fill: Callable[[RunDir, str], None],
        env: Mapping[str, str],
        release: bool = True,
        options: Sequence[str] = (),
    ) -> tuple[RunDir, str]:
        """Submit a script held, and have `fill` write its directory. Both `fill` and the caller get the job's mark.

        Without `release`, the job stays held at the end. Raises SlurmError, NoFreeId, Stopped, or what `fill` raises.
        """
        for _ in range(_MAX_TAKEN_IDS):
            self._stop_if_signalled()
            entry = _Entry(slurm.new_mark(), root, is_to_be_released=release)
            self._sbatch(entry, script, env, options)
            run = RunDir(root / entry.job_id, entry.job_id)
            try:
                with new_directory(run.path):
                    fill(run, entry.mark)
            except FileExistsError:
                # Ids repeat across clusters and reinstalls. Harnesses look in `<root>/<id>`, so we ask for another id.
                self._cancel([entry])
                self._entries.remove(entry)
            else:
                entry.run = run
                self._stop_if_signalled()
                return run, entry.mark
        raise NoFreeId(f"{root} already has a directory for each of the {_MAX_TAKEN_IDS} ids that Slurm gave")

    def release(self) -> None:
        """Let all the jobs go. From here on, a signal no longer cancels them. Raises SlurmError."""
        if self._ids_are_in_doubt and len(self._list()) < len(self._entries):
            message = "Slurm has lost a job that it had accepted"
            raise SlurmError(subprocess.CompletedProcess(["sbatch"], 1, "", message))
        self._may_have_started = True
        entries = [entry for entry in self._entries if entry.is_to_be_released]
        self._command(entries, lambda ids: ("scontrol", "release", ",".join(ids)), lambda job: not job or job.is_held)
        self._is_released = True

    def close(self) -> None:
        """Cancel the jobs unless they were released, and tell the user what became of them."""
        if self._is_released:
            if self._deferral.number and self._entries:
                self._warn(f"The signal came after the launch was complete. These jobs go on: {_ids(self._entries)}.")
            return
        try:
            self._cancel(self._entries)
        except SlurmError as error:
            self._leave(error)
            return
        for entry in self._entries:
            if entry.run and not self._may_have_started:
                shutil.rmtree(entry.run.path, ignore_errors=True)
        if ids := _ids(self._entries):
            self._warn(f"The launch did not complete, so its jobs were cancelled: {ids}.")
        self._warn_of_unknown_ids()

    def _leave(self, error: SlurmError) -> None:
        """Keep the directories of jobs that cannot be cancelled now, and say what to type."""
        for entry in self._entries:
            if entry.run:
                with contextlib.suppress(OSError):
                    entry.run.cancel_request.touch()
        for root in dict.fromkeys(entry.root for entry in self._entries):
            if ids := _ids([entry for entry in self._entries if entry.root == root]):
                self._warn(
                    f"The launch did not complete, and its jobs could not be cancelled: {error}\n"
                    f"When Slurm answers again, run: pdctl cancel {ids} -o {shlex.quote(str(root))}"
                )
        self._warn_of_unknown_ids()

    def _warn_of_unknown_ids(self) -> None:
        for root in dict.fromkeys(entry.root for entry in self._entries if not entry.job_id):
            self._warn(
                "Slurm may have made a held job without telling its id. When it answers again, "
                f"run pdctl status -o {shlex.quote(str(root))}, and pdctl cancel for a job whose directory is missing."
            )

    def _stop_if_signalled(self) -> None:
        if self._deferral.number:
            raise Stopped(f"the launch was stopped by {signal.Signals(self._deferral.number).name}")

    def _sbatch(self, entry: _Entry, script: str, env: Mapping[str, str], options: Sequence[str]) -> None:
        """Give the entry its id, and record it. Raises SlurmError."""
        with slurm.sbatch_arguments(script, env, entry.mark) as arguments:
            self._entries.append(entry)
            done = self._run("sbatch", "--hold", *options, *arguments, env=env, seconds=_SBATCH_SECONDS)
        # A site's wrapper may print lines of its own.
        ids = re.findall(r"batch job ([0-9]+)", done.stdout) or re.findall(r"job ([0-9]+)", done.stdout)
        if ids and not done.returncode:
            entry.job_id = ids[-1]
            return
        error = SlurmError(done)
        if "(connect failure)" in done.stderr:
            # The request was never sent.
            self._entries.remove(entry)
            raise error
        if named := re.findall(r"Submitted batch job ([0-9]+)", done.stdout):
            entry.job_id = named[-1]
            raise error
        try:
            self._list()
            if error.is_unanswered and not entry.job_id:
                # A controller that was stalled may answer our question before it reads sbatch's request.
                time.sleep(_PAUSE_SECONDS)
                self._list()
        except SlurmError:
            if error.is_unanswered:
                raise error from None
        if not entry.job_id:
            if not error.is_unanswered:
                self._entries.remove(entry)
            raise error

    def _cancel(self, entries: Sequence[_Entry]) -> None:
        """Raises SlurmError."""
        if entries and self._ids_are_in_doubt:
            listed = self._list()
            entries = [entry for entry in entries if entry.mark in listed]
        live = ("PENDING", "RUNNING")
        self._command(entries, lambda ids: ("scancel", *ids), lambda job: bool(job and job.state in live))

    def _command(
        self,
        entries: Sequence[_Entry],
        words: Callable[[list[str]], tuple[str, ...]],
        is_undone: Callable[[Listing | None], bool],
    ) -> None:
        """Run a command on jobs. If it fails, ask Slurm for which of them it did. Raises SlurmError."""
        for start in range(0, len(entries), _IDS_IN_A_COMMAND):
            left = [entry for entry in entries[start : start + _IDS_IN_A_COMMAND] if entry.job_id]
            repeats = 0
            while left and (done := self._run(*words([entry.job_id for entry in left]))).returncode:
                listed = self._list()
                left = [entry for entry in left if is_undone(listed.get(entry.mark))]
                repeats += 1
                may_pass = slurm.is_unanswered(done) and all(entry.mark in listed for entry in left)
                if left and not (may_pass and repeats <= _MAX_REPEATS):
                    raise SlurmError(done)

    def _list(self) -> dict[str, Listing]:
        """Wait for Slurm, learn ids that sbatch did not tell, and return our jobs by their marks. Raises SlurmError."""
        while True:
            asked_at = time.monotonic()
            try:
                jobs = slurm.list_jobs(slurm.own_jobs(), self._run)
                break
            except SlurmError as error:
                if not error.is_unanswered or self._deferral.is_urgent:
                    raise
                if self._silent_since is None:
                    self._silent_since = asked_at
                    self._warn(f"Slurm does not answer. Waiting up to {PATIENCE_SECONDS:.0f} s, to leave no job held.")
                if time.monotonic() - self._silent_since >= PATIENCE_SECONDS:
                    raise
            time.sleep(_PAUSE_SECONDS)
        self._silent_since = None
        # The components of a heterogeneous job share its mark, and the first has the lowest id.
        marked = {job.mark: job for job in sorted(jobs.values(), key=lambda job: -slurm.number(job.job_id))}
        found = {}
        for entry in self._entries:
            job = marked.get(entry.mark) or jobs.get(entry.job_id)
            # A site's wrapper may submit a copy of the script, which has no mark.
            if job and (job.mark == entry.mark or (not job.mark and root_of_log(job) == str(entry.root))):
                entry.job_id, found[entry.mark] = job.job_id, job
        return found

    def _run(
        self, *command: str, env: Mapping[str, str] | None = None, seconds: float = 60
    ) -> subprocess.CompletedProcess[str]:
        done = slurm.run_slurm(*command, env=env, seconds=seconds, is_abandoned=lambda: self._deferral.is_urgent)
        self._ids_are_in_doubt |= slurm.is_unanswered(done)
        return done


def _ids(entries: Sequence[_Entry]) -> str:
    return " ".join(entry.job_id for entry in entries if entry.job_id)


def root_of_log(job: Listing) -> str | None:
    """Return the output folder that a job's log is under, if the log is named as pdctl and srtctl name it."""
    for word in ("%j", job.job_id):
        if job.log.endswith(ending := f"/{word}/logs/sweep_{word}.log"):
            root = job.log[: -len(ending)]
            return root.replace("%%", "%") if word == "%j" else root
    return None


@contextlib.contextmanager
def new_directory(path: Path) -> Iterator[None]:
    """Make a directory, which must not exist yet, and remove it again if the block fails."""
    path.mkdir()
    try:
        yield
    except BaseException:
        shutil.rmtree(path, ignore_errors=True)
        raise


class Deferral:
    def __init__(self) -> None:
        #: The first signal that came.
        self.number: int | None = None
        #: Whether the user has asked again.
        self.is_urgent = False
        self._since = 0.0

    def note(self, number: int, frame: object) -> None:
        if self.number is None:
            self.number, self._since = number, time.monotonic()
        elif number != signal.SIGHUP and time.monotonic() - self._since > _BURST_SECONDS:
            self.is_urgent = True


@contextlib.contextmanager
def signals_deferred() -> Iterator[Deferral]:
    """Note signals during the block, and let the first have its usual effect afterwards.

    One that is ignored, as under nohup, stays so. Only the main thread can do this; in another, nothing is deferred.
    """
    deferral = Deferral()
    numbers = _ENDING if threading.current_thread() is threading.main_thread() else ()
    earlier = {n: signal.signal(n, deferral.note) for n in numbers if signal.getsignal(n) not in (signal.SIG_IGN, None)}
    try:
        yield deferral
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
        if deferral.number is not None:
            signal.raise_signal(deferral.number)
