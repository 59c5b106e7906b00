"""Runs Slurm's commands, on the login node and inside a job, and reads squeue's list of jobs."""

from __future__ import annotations

import contextlib
import os
import re
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from typing import Any, NamedTuple

from launcher.plan import Plan
from launcher.secrets import CARRIER

#: Variables such as SQUEUE_STATES are the user's own defaults, and would filter Slurm's answers to us.
_PREFERENCES = ("SQUEUE_", "SCANCEL_", "SACCT_", "SINFO_")
#: Variables beat a script's directives. These would change the job's log or name, or make it an array.
_CONFLICTING = ("SBATCH_OUTPUT", "SBATCH_JOB_NAME", "SBATCH_WAIT", "SBATCH_ARRAY_INX")
#: What a command prints if slurmctld is away or overloaded. Its request may still have been carried out.
_NO_ANSWER = re.compile(
    r"Unable to contact|timed out|Zero Bytes|Connection re(fused|set)|Communication \w+ failure|standby mode"
    r"|Transport endpoint|Message receive failure|Unexpected (missing socket|message received)|temporarily",
    re.IGNORECASE,
)
#: Those that locate Slurm must stay.
_OF_A_JOB = re.compile(r"(SLURM_(?!CONF|JWT|CLUSTERS$)|SLURMD_).*|(CUDA|ROCR)_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL")
_OF_A_TASK = re.compile(r"(SLURM|SRUN)_(CPUS|TRES)_PER_TASK(_HET_GROUP_[0-9]+)?")
#: Paths may hold any printable character.
_SEPARATOR = "\x1f"
_COLUMNS = "JobID,State,Reason,PriorityLong,UserId,SubmitTime,RestartCnt,Command,StdOut,Name"
#: Times as seconds since 1970, whatever the user's zone and format.
PLAIN_TIMES = {"SLURM_TIME_FORMAT": "%s"}


class SlurmError(Exception):
    """A command of Slurm failed. The text is what it printed."""

    def __init__(self, done: subprocess.CompletedProcess[str]) -> None:
        self.program = str(done.args[0])
        self.is_unanswered = is_unanswered(done)
        lines = dict.fromkeys((done.stderr or done.stdout).splitlines())
        super().__init__(" ".join(" ".join(lines).split()) or f"{self.program} failed and printed nothing")


class Listing(NamedTuple):
    """What Slurm says of the job that has an id now. What it did not say has the default."""

    job_id: str
    state: str
    reason: str = ""
    is_held: bool = False
    user: int | None = None
    #: A requeue sets this anew.
    submitted: float = 0.0
    is_requeued: bool = False
    #: The path of the script that sbatch was given.
    command: str = ""
    #: The value of `--output`.
    log: str = ""
    name: str = ""

    @property
    def mark(self) -> str | None:
        """The random word that pdctl gave this one submission, in the name of its script."""
        found = re.search(r"(?:^|/)pdctl-([0-9a-f]{16})-[^/]*\.sbatch$", self.command)
        return found[1] if found else None


def run_slurm(
    *command: str,
    env: Mapping[str, str] | None = None,
    seconds: float = 300,
    is_abandoned: Callable[[], bool] | None = None,
) -> subprocess.CompletedProcess[str]:
    """Run a Slurm command. One that is missing, takes longer than `seconds` or is abandoned has failed like any other.

    With `is_abandoned` it gets a session of its own, so that Ctrl-C or a closed terminal does not cost us its answer.
    """
    deadline, given = time.monotonic() + seconds, os.environ if env is None else env
    own = {name: value for name, value in given.items() if not (name.startswith(_PREFERENCES) or name in _CONFLICTING)}
    if "--help" in command:
        own.pop("COLUMNS", None)  # With a small one, Slurm garbles its plugins' options or crashes.
    streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    try:
        process = subprocess.Popen(command, errors="replace", env=own, start_new_session=bool(is_abandoned), **streams)
    except OSError as error:
        return subprocess.CompletedProcess(command, 1, "", str(error))
    with process:
        try:
            while time.monotonic() < deadline:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    printed, errors = process.communicate(timeout=1)
                    return subprocess.CompletedProcess(command, process.returncode, printed, errors)
                if is_abandoned and is_abandoned():
                    break
            return subprocess.CompletedProcess(command, 1, "", f"{command[0]} timed out")
        finally:
            if process.returncode is None:
                with contextlib.suppress(OSError):
                    (os.killpg if is_abandoned else os.kill)(process.pid, signal.SIGKILL)


def is_unanswered(done: subprocess.CompletedProcess[str]) -> bool:
    """Whether a command failed without a yes or a no from Slurm."""
    return done.returncode < 0 or bool(done.returncode and _NO_ANSWER.search(done.stderr + done.stdout))


def list_jobs(selection: str, run: Callable[..., subprocess.CompletedProcess[str]] = run_slurm) -> dict[str, Listing]:
    """Return the jobs that an option of squeue selects, ended ones too, by id. Raises SlurmError.

    Each component of a heterogeneous job has an id of its own, and the first has the job's.
    """
    columns = ",".join(f"{column}:{_SEPARATOR}" for column in _COLUMNS.split(","))
    done = run("squeue", "-h", "--all", "--states=all", selection, "-O", columns, env={**os.environ, **PLAIN_TIMES})
    # With one job asked for, an id that has left the queue is an error.
    if done.returncode and "Invalid job id" not in done.stderr:
        raise SlurmError(done)
    found = {}
    for row in (line.split(_SEPARATOR) for line in done.stdout.split("\n")):
        if len(row) >= 10:
            job_id, state, reason, priority, user, submitted, restarts, command, log, name = row[:10]
            is_held = state == "PENDING" and priority == "0"
            found[job_id] = Listing(
                job_id, state, reason, is_held, number(user), number(submitted), restarts != "0", command, log, name
            )
    return found


def job_times(job_id: str) -> tuple[float, float] | None:
    """Return when a running job started and when its time limit ends it, if it has one and Slurm answers."""
    command = ("squeue", "-h", "--all", "-j", job_id, "-o", "%S %e %l")
    words = run_slurm(*command, env={**os.environ, **PLAIN_TIMES}, seconds=20).stdout.split()
    has_limit = len(words) >= 3 and all(word[:1].isdecimal() for word in words[:3])
    return (number(words[0]), number(words[1])) if has_limit else None


def has_lost_node(job_id: str, host: str) -> bool:
    """Whether a job runs on without one of its nodes, as it may with --no-kill. The steps there stay listed."""

    def is_running(*options: str) -> bool | None:
        answer = run_slurm("squeue", "-h", "--all", "-j", job_id, "-t", "RUNNING", "-o", "%A", *options, seconds=60)
        return None if answer.returncode else bool(answer.stdout.strip())

    # Three questions, so that a job which is suspended or resumed between two of them is not taken for it.
    return is_running("-w", host) is False and is_running() is True and is_running("-w", host) is False


def outside_any_job(environ: Mapping[str, str]) -> dict[str, str]:
    """Return variables less those of a job or step, which sbatch and srun would take as requests for the next."""
    return {name: value for name, value in environ.items() if not _OF_A_JOB.fullmatch(name)}


def share_all_cpus(environ: MutableMapping[str, str]) -> None:
    """Let every step of a job with several tasks on a node use all of the job's CPUs there.

    From Slurm 23.11 srun inherits the CPUs of one task, which implies --exact, and overlapping steps get the same ones.
    """
    for name in filter(_OF_A_TASK.fullmatch, list(environ)):
        others = [tres for tres in environ.pop(name).split(",") if not re.match("cpu[:=]", tres)]
        if "TRES" in name and others:
            environ[name] = ",".join(others)
    # A site's default binding would now hold each task to one core.
    environ.setdefault("SLURM_CPU_BIND", "none")


def number(text: str) -> int:
    """Read a column of Slurm's, where a word such as `Unknown` may stand for a number."""
    return int(text) if text.isdecimal() else -1


def own_jobs() -> str:
    """Return squeue's option for the jobs of this user."""
    return f"--user={os.getuid()}"


def new_mark() -> str:
    return os.urandom(8).hex()


def script_prefix(mark: str) -> str:
    return f"pdctl-{mark}-"


@contextlib.contextmanager
def sbatch_arguments(script: str, env: Mapping[str, str], mark: str) -> Iterator[list[str]]:
    """Yield the arguments that submit a script. Raises OSError if its file cannot be written.

    Slurm keeps the file's path as the job's `Command`, through a requeue too, and no one can change it. So the mark
    in its name tells this job from any other with the same id, and the user keeps `--comment` and `--job-name`.
    """
    with tempfile.NamedTemporaryFile("wb", buffering=0, prefix=script_prefix(mark), suffix=".sbatch") as file:
        try:
            with open(file.name, "w", encoding="utf-8", errors="surrogateescape") as stream:
                stream.write(script)
        except OSError as error:
            raise OSError(error.errno, error.strerror, file.name) from None
        yield [*_exporting_secrets(script, env), file.name]


def run_sbatch(script: str, env: Mapping[str, str], *options: str) -> subprocess.CompletedProcess[str]:
    with sbatch_arguments(script, env, new_mark()) as arguments:
        return run_slurm("sbatch", *options, *arguments, env=env)


def _exporting_secrets(script: str, env: Mapping[str, str]) -> list[str]:
    """A recipe's secrets reach its job in variables. Where sbatch is told to export few or none, name these too."""
    directives = re.findall(r'^#SBATCH --export="?([^"\n]*)', script, re.MULTILINE)
    exported = (env.get("SBATCH_EXPORT") or (directives[-1] if directives else "ALL")).split(",")
    carriers = [name for name in env if name.startswith(CARRIER)]
    if not carriers or "ALL" in map(str.upper, exported):
        return []
    return ["--export=" + ",".join([*(name for name in exported if name.upper() not in ("NONE", "NIL")), *carriers])]


def ahead_of_next(submitted: Sequence[str], max_running: int) -> Sequence[str]:
    """Return the ids that the next job of a launch must wait for. 0 is no limit.

    With `--max-running`, jobs are dealt into N lanes, and each waits for the end of every job ahead of it in its
    lane. To wait only for the one before would not do: if that were cancelled in the queue, the next would start
    beside the one that runs.
    """
    return submitted[len(submitted) % max_running :: max_running] if max_running else ()


def dependency_on(job_ids: Sequence[str], also: str = "") -> str:
    """Return sbatch's option to wait for jobs, however they end. It replaces the script's own, so that is `also`."""
    return "--dependency=" + ",".join(filter(None, (also, ":".join(("afterany", *job_ids)))))


def own_dependency(plan: Plan) -> str:
    return plan.job.components[0].values.get("dependency", "")


def take_place(new: str, old: str) -> None:
    """Make the jobs that wait for one job, which has not ended yet, wait for another too. Raises SlurmError."""
    done = run_slurm("squeue", "-h", "--all", own_jobs(), "--states=PENDING", "-o", "%A %E")
    if done.returncode:
        raise SlurmError(done)
    for job_id, _, listed in (line.partition(" ") for line in done.stdout.splitlines()):
        awaited = re.sub(r"\(\w+\)", "", listed.strip())
        if job_id != new and f"afterany:{old}" in awaited.split(","):
            done = run_slurm("scontrol", "update", f"JobId={job_id}", f"Dependency={awaited},afterany:{new}")
            # It may have been cancelled meanwhile.
            if done.returncode and not re.search("already finished|no longer pending|Invalid job id", done.stderr):
                raise SlurmError(done)
