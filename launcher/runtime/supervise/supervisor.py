"""The supervisor: starts each process of a Plan when what it needs is ready, and stops them all in reverse.

One loop owns all state. Signal handlers and probe threads only wake it. It knows no engine: the job fails when a
service exits with any status, a task exits with another than 0, a worker logs a fatal line, start-up makes no more
progress past its deadline, or a watcher's suspicion of a process outlasts `stall_seconds`. A step that an outage kept
from starting is tried again.
"""

from __future__ import annotations

import contextlib
import math
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence

from launcher.files import OUTAGE_SECONDS
from launcher.holes import T, map_holes
from launcher.plan import Plan, Watch
from launcher.runtime.containers.images import Images, entry_of
from launcher.runtime.containers.keepers import Keepers
from launcher.runtime.diagnose import Cause, Failure
from launcher.runtime.events import EventLog
from launcher.runtime.live.absence import absent_steps
from launcher.runtime.rundir import RunDir
from launcher.runtime.supervise import blame, probes, restarts
from launcher.runtime.supervise.blame import Suspects
from launcher.runtime.supervise.child import Child, SlowPattern, log_of, stop_group, wait_for
from launcher.runtime.supervise.directory import HeldDirectory
from launcher.runtime.supervise.reports import Reports
from launcher.runtime.supervise.restarts import Restarts
from launcher.runtime.supervise.roll_call import RollCall, cause_of, may_be_effect
from launcher.runtime.supervise.spawners import Spawner
from launcher.runtime.supervise.wakeup import Wakeup
from launcher.step_io import ABSENT, STEP_MARK
from launcher.steps import CANARY, UNPACK, Step
from launcher.tail import publish, size_of
from launcher.values import replace

_TICK = 0.25
#: On Lustre, asking for free space asks every server.
_DISK_SECONDS = 5
#: How long a failed task waits for the service that may have caused it to be seen dead.
_BLAME_SECONDS = 1.0
#: How long a worker has to finish the traceback that its fatal line starts.
_TRACEBACK_SECONDS = 0.3
#: A log that has been growing fast is read to its end once it has been calm for this long.
_CALM_SECONDS = 1.0


class Interrupted(Exception):
    """The job was told to end."""


class Supervisor:
    def __init__(self, run: RunDir, record: EventLog, spawner: Spawner, wakeup: Wakeup) -> None:
        self.run = run
        self.folder = HeldDirectory(run.path)
        self.record = record
        self.spawner = spawner
        self.wakeup = wakeup
        self.env: Mapping[str, str] = os.environ
        #: Every process that a step starts inherits this, which is how the sentinels know ours from others'.
        self.mark = os.urandom(8).hex()
        #: The values of the holes that no survey is needed for.
        self.values = {"job_id": run.job_id, "output_dir": str(run.path), "logs": str(run.logs), "mark": self.mark}
        self.values |= {"run_id": f"{run.job_id}_{self.mark[:8]}", "benchmark_number": "0"}
        self.values |= {
            "python": sys.executable,
            "supervisor_pid": str(os.getpid()),
            "supervisor_host": spawner.own_host,
        }
        self.children: dict[str, Child] = {}
        self.keepers = Keepers(run, record, spawner, wakeup)
        #: The survey sets this, in a job that has containers.
        self.images: Images | None = None
        self.roll = RollCall(spawner, wakeup, lambda: self.env)
        #: The steps that the job does without, which nothing waits for; and the addresses of its lost hosts.
        self.absent: set[str] = set()
        self.lost_addresses: Sequence[str] = ()
        #: A job that can outlive a node has these. `excuse` is given a step that has ended, and why it failed.
        self.excuse: Callable[[Child, Cause | None], Cause | None] | None = None
        self.rebound: Callable[[Sequence[Step]], Sequence[Step]] = lambda steps: steps
        #: Called in every round of the loop. It may raise, to end what the loop is waiting for.
        self.on_tick: Callable[[], None] = lambda: None
        #: Returns the deployment's address, if a spare has changed that since its Plan was bound.
        self.url: Callable[[], str] = str
        self._stages: list[str] = []
        self._watch, self._settings = Watch(), ""
        self.is_serving = self.has_served = self.is_healing = False
        self._progressed = self._next_disk_check = -math.inf
        self.suspects = Suspects()
        self._reports = Reports(record, self.children, self.suspects)
        self._waiting: list[Step] = []
        self._not_before: dict[str, float] = {}
        self._suspension: blame.Suspension | None = None
        self._restarts = Restarts()
        #: For each step that could not start, since when that has been so.
        self._setbacks: dict[str, float] = {}
        self._is_surveyed = self._only_serves = self._is_undisturbed = False
        self._work_began = self._work_ended = math.inf

    def filled(self, value: T) -> T:
        """Return any part of a Plan with those holes filled."""
        return map_holes(value, lambda hole: self.values.get(hole.kind, hole))

    def needed(self, plan: Plan, role: str) -> list[Step]:
        """Return steps that the Plan has for whenever they are needed."""
        return list(filter(None, map(self.spawner.binding.narrowed, map(self.filled, plan.at("needed", role)))))

    @property
    def lacking(self) -> list[str]:
        """What pdctl's own programs are to leave out."""
        return [*sorted(self.absent), *self.lost_addresses]

    def deploy(self, plan: Plan, starting: Sequence[Step]) -> None:
        """Start processes of a bound Plan, and return once its deployment is ready, or its work is done before that.

        Like all that watches processes, this raises Failure or Interrupted. `stop` must follow in any case.
        """
        self._stages = list(dict.fromkeys(process.stage for process in plan.at("start")))
        self._watch, self._is_surveyed, self._only_serves = plan.watch, True, not plan.benchmark.until
        self._settings = plan.settings
        self.is_serving, self._work_ended = False, math.inf
        self.absent = absent_steps(plan, self.spawner.binding.lost_nodes)
        for process in self.rebound(plan.at("start")):
            if process.name in self.children:
                self.children[process.name].process = process
        until = plan.benchmark.until
        self.run_until(starting, lambda: self.are_ready(plan.ready_after) or bool(until and self.are_ready(until)))
        if self.are_ready(plan.ready_after):
            self.is_serving = self.has_served = True
            self.record.add("serving", url=self.url() or str(plan.url))

    def work(self, starting: Sequence[Step], until: Sequence[str], closing: Sequence[Step]) -> None:
        """Start processes, and return once `until` have ended and the deployment has been seen to outlive them."""
        self._work_began = time.monotonic()
        try:
            self.run_until(starting, lambda: self.are_ready(until))
            self._settle(closing)
        finally:
            self._work_ended = math.inf

    def tick(self) -> None:
        """Look at every process once, and sleep until there may be more to see."""
        self._observe()
        if not self.start_what_can():
            self.wakeup.sleep(_TICK)

    @contextlib.contextmanager
    def undisturbed(self) -> Iterator[None]:
        """Look at no process meanwhile. Writing a file runs the loop, which would see a change that is half made."""
        before, self._is_undisturbed = self._is_undisturbed, True
        try:
            yield
        finally:
            self._is_undisturbed = before

    def give_up_serving(self) -> None:
        """Start nothing more, until the next `deploy`."""
        self.is_serving, self._waiting = False, []

    def drop(self, names: Collection[str], seconds: float = math.inf) -> None:
        """Stop some processes as `stop` would, and forget that they ever ran or were to run."""
        self._waiting = [process for process in self._waiting if process.name not in names]
        for child in self.children.values():
            if child.name in names and not child.gone and child.handle.poll() is not None:
                self.record.add("exited", process=child.name, status=child.handle.poll())
        self.stop(seconds, only=names)
        for name in names:
            self._not_before.pop(name, None)
            if name in self.children:
                self._restarts.start_afresh(self.children.pop(name).process.worker or name)
            if self.images:
                self.images.forget(name)

    def drop_surveys(self) -> None:
        """Forget a survey that has failed, and the unpacking that it may have begun."""
        steps = (*self._waiting, *(child.process for child in self.children.values()))
        unpacked = {name for name, child in self.children.items() if child.ready}
        self.drop({p.name for p in steps if p.stage == "survey" or (p.stage == UNPACK and p.name not in unpacked)}, 0)

    def run_tasks(self, tasks: Sequence[Step]) -> None:
        """Run tasks side by side, and return when all have ended."""
        self.run_until(tasks, lambda: self.are_ready(task.name for task in tasks))

    def start_soon(self, processes: Sequence[Step]) -> None:
        """Have the loop start processes, each once what it waits for is ready."""
        for process in processes:
            # A task that ran before under this name must not pass for this one.
            self.children.pop(process.name, None)
        names = {process.name for process in processes}
        self._waiting = [*(step for step in self._waiting if step.name not in names), *self._placed(processes)]

    def rebind_waiting(self) -> None:
        self._waiting = self._placed(self._waiting)

    def _placed(self, steps: Sequence[Step]) -> list[Step]:
        """Return steps as they can run on the hosts that the job has now. One that cannot fails when it is due."""
        placed = []
        for step in self.rebound(steps):
            if (narrowed := self.spawner.binding.narrowed(step)) or (step.critical and step.owner == "benchmark"):
                placed += [] if step.name in self.absent else [narrowed or step]
            else:
                self.absent.add(step.name)
        return placed

    def as_it_can_wait(self, step: Step) -> Step:
        """Return a step that is to start again, less what it waited for and the job has since forgotten."""
        known = {CANARY, *self.children, *(other.name for other in self._waiting)}
        return replace(step, after=tuple(name for name in step.after if name in known))

    def run_until(self, processes: Sequence[Step], condition: Callable[[], bool], tick: float = _TICK) -> None:
        """Start processes, and watch all that run until `condition` holds."""
        self.start_soon(processes)
        while True:
            self._observe()
            if condition():
                return
            if not self.start_what_can():
                self.wakeup.sleep(tick)

    def await_folder(self) -> None:
        """Return once the output directory can be reached."""
        self.run_until((), lambda: self._has_folder("the supervisor"))

    def _settle(self, closing: Sequence[Step]) -> None:
        """The work is done, but the verdict waits for the closing tasks, every suspicion, and the ends of the logs."""
        self._work_ended = time.monotonic()
        self.run_tasks(closing)
        self.await_folder()
        sizes = {child.name: size_of(child.log) for child in self.children.values()}

        def is_read(child: Child) -> bool:
            now = time.monotonic()
            # A worker that never stops printing must not keep the job from ending.
            has_had_time = now - self._work_ended > self._watch.settle_seconds
            is_calm = now - child.flooded > _CALM_SECONDS
            return child.gone or is_calm or (has_had_time and child.bytes_read >= sizes.get(child.name, 0))

        self.run_until((), lambda: not self.suspects and all(map(is_read, self.children.values())))

    def stop(self, seconds: float = math.inf, in_order: bool = True, only: Collection[str] | None = None) -> None:
        """Stop everything or `only` some, the last stage first, giving each stage at most `seconds`.

        Each request to end after the first one skips the waiting.
        """
        patience = max(self.wakeup.requests, 1)
        # A stopped process cannot act on SIGTERM, and others would wait for it while they stop.
        frozen = {suspect.culprit for suspect in self.suspects if suspect.kind == "frozen"}
        children = [child for child in self.children.values() if only is None or child.name in only]
        self._stop([child for child in children if child.name in frozen], 0, patience)
        stages = list(dict.fromkeys([*self._stages, *(child.process.stage for child in children)]))
        for wave in [[stage] for stage in reversed(stages)] if in_order else [stages]:
            self._stop([child for child in children if child.process.stage in wave], seconds, patience)

    def tear_down(self, tasks: Sequence[Step]) -> None:
        """Run tasks one after another once the job's verdict stands. Their failure is only reported."""
        for task in filter(None, map(self.spawner.binding.narrowed, tasks)):
            with contextlib.suppress(Failure, OSError):
                child = self._spawn(task)
                wait_for([child], self.wakeup, time.monotonic() + task.timeout)
                if child.handle.poll() != 0:
                    self.record.add("warning", message=f"{task.name} did not succeed; see {task.log}")
                self.stop()

    def _stop(self, group: Sequence[Child], seconds: float, patience: int) -> None:
        running = [child for child in group if child.handle.poll() is None]
        # What follows in the log of a step that is gone is another step's.
        unread = [child for child in group if not child.gone]
        stop_group(group, self.spawner, self.wakeup, seconds, patience)
        for child in unread:
            self._reports.read(child)
        for child in running:
            self.record.add("stopped", process=child.name, status=child.handle.poll())
        self.suspects.forget({child.name for child in group})

    def are_ready(self, names: Iterable[str]) -> bool:
        return all(name in self.absent or (name in self.children and self.children[name].ready) for name in names)

    def start_what_can(self) -> bool:
        now = time.monotonic()
        startable = [p for p in self._waiting if self.are_ready(p.after) and self._not_before.get(p.name, 0) <= now]
        started = False
        # A benchmark's own copy of its image is unpacked while the model loads.
        for process in (step for step in self._waiting if step.installs and self.folder.is_reachable):
            if any(child.process.worker for child in self.children.values()):
                self._has_image(process)
        for process in startable:
            # Starting a rack's processes takes a while, and a signal must not wait for the last.
            if self.wakeup.requests:
                raise Interrupted
            if self._has_folder(process.name) and self._has_image(process):
                self._waiting.remove(process)
                self._start(process)
                started = True
        return started

    def _has_folder(self, name: str) -> bool:
        """Whether the output directory is within reach. `name` waits for it, but not for ever."""
        if self.folder.is_reachable:
            self._setbacks.pop(f"the folder for {name}", None)
        elif not self._is_worth_waiting(f"the folder for {name}"):
            raise Failure(self.folder.cause())
        return self.folder.is_reachable

    def _is_worth_waiting(self, name: str) -> bool:
        return time.monotonic() - self._setbacks.setdefault(name, time.monotonic()) < OUTAGE_SECONDS

    def _has_image(self, process: Step) -> bool:
        """Whether a process's image is unpacked on its nodes. If nothing is unpacking it yet, this starts that."""
        if not (self.images and process.container):
            return True
        step, awaited = self.images.unpacking(process)
        if step:
            self._start(step)
        return self.are_ready(awaited)

    def _start(self, process: Step) -> None:
        if not self.spawner.binding.narrowed(process):
            node = self.spawner.hosts[process.node]
            message, fix = f"{process.name} cannot start, since the job has lost {node}", "launch the job again"
            raise Failure(Cause("node_lost", message, fix, process.name, node))
        try:
            self._spawn(process)
        except (OSError, ValueError) as error:
            if blame.is_full(self.folder.path):
                raise Failure(blame.disk_full(self.folder.path)) from error
            node, message = self.spawner.hosts[process.node], f"{process.name} could not be started: {error}"
            cause = Cause("start_failed", message, "check the output directory's disk", process.name, node)
            is_about_log = str(getattr(error, "filename", "")).startswith(str(self.folder.path))
            if not (is_about_log and isinstance(error, OSError) and self.folder.explains(error)):
                raise Failure(cause) from error
            self._try_later(process, cause)

    def _try_later(self, process: Step, outage: Cause) -> None:
        if process.name not in self._setbacks:
            self.record.add("warning", message=f"{process.name} waits to start: {outage.message}")
        if not self._is_worth_waiting(process.name):
            raise Failure(replace(outage, process=process.name))
        self._waiting.append(process)
        self._not_before[process.name] = time.monotonic() + restarts.PAUSE_SECONDS

    def _spawn(self, process: Step) -> Child:
        log, node = log_of(process, self.folder.path / "logs"), self.spawner.hosts[process.node]
        offset = size_of(log)
        settings = self._reports.link_settings.of(node)
        lacking = {ABSENT: " ".join(self.lacking)} if self.lacking and not process.worker else {}
        marked = replace(process, env={**lacking, **process.env, **settings, STEP_MARK: f"{self.mark}/{process.name}"})
        marked, shell = self.images.entering(marked) if self.images and process.container else (marked, "bash")
        command = self.spawner.command(self.folder.renamed_in(marked), shell)
        with open(log, "ab") as stream:
            handle = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=stream, stderr=stream, env=self.env, start_new_session=True
            )
        prober = probes.Prober(process.probes, log, offset, self.wakeup.wake) if process.probes else None
        hosts = tuple(self.spawner.hosts[own] for own in process.nodes)
        child = Child(process, node, handle, log, offset, prober, hosts, ready=not process.is_task and not prober)
        self.children[process.name] = child
        # `pdctl exec` enters the container in the same way, and with the same settings.
        entry: dict[str, object] = {"entry": entry_of(process, marked, shell)} if process.container else {}
        entry |= {"settings": settings} if settings else {}
        place = {"node": node, "log": str(process.log), "pid": handle.pid}
        self.record.add("started", process=process.name, role=process.role, owner=process.owner, **place, **entry)
        if prober:
            prober.start()
        return child

    def _observe(self) -> None:
        if self.wakeup.requests:
            raise Interrupted
        self._forgive_suspension()
        self._check_folder()
        self._check_disk()
        if self._is_undisturbed:
            return
        self.on_tick()
        # Services first: when one dies, the tasks that use it fail too.
        for child in sorted(self.children.values(), key=lambda child: child.process.is_task):
            if child.gone:
                continue
            status = child.handle.poll()
            self._reports.read(child)
            if status is not None:
                self._exited(child, status)
            elif self._engine_is_well(child) and not child.ready:
                self._check_progress(child)
            if child.is_behind:
                self.wakeup.wake()
        self._reports.link_settings.check()
        for worker in self._restarts.returned(self.children):
            self.record.add("worker_back", worker=worker)
        if suspect := self.suspects.to_blame(self._watch, self._work_ended):
            child = self.children[suspect.culprit]
            # A worker that is found stuck only after the work may have been so during any of it.
            since = self._work_began if suspect.since > self._work_ended else suspect.since
            self._fail(child, suspect.cause(child), time.monotonic() - since)

    def _forgive_suspension(self) -> None:
        """Time in which the whole job was stopped counts against no process."""
        if seconds := self.wakeup.take_suspension():
            self.record.add("suspended", seconds=round(seconds, 3))
            self._progressed += seconds
            self.suspects.start_again()
            self._suspension = blame.Suspension(time.monotonic(), seconds)
            for child in self.children.values():
                child.started += seconds

    def follow_folder(self) -> bool:
        """Go on writing and reading in the output directory, whatever it is called. Return whether all is recorded."""
        self.folder.look()
        if self.folder.for_us != self.record.path.parent:
            self.record.path = self.folder.for_us / self.run.events.name
            for child in self.children.values():
                child.follow(self.folder.for_us / "logs")
        return self.record.flush()

    def _check_folder(self) -> None:
        self.follow_folder()
        # A deployment that only serves has no results to lose, and may have users.
        if self.folder.is_deleted and not (self._only_serves and self.is_serving):
            raise Failure(self.folder.cause())

    def _check_disk(self) -> None:
        due = time.monotonic() >= self._next_disk_check
        if due:
            self._next_disk_check = time.monotonic() + _DISK_SECONDS
            publish([self.run.job_log, *(child.log for child in self.children.values() if not child.gone)])
        if self.record.is_full or (due and self.folder.is_reachable and blame.is_full(self.folder.path)):
            raise Failure(blame.disk_full(self.folder.path))

    @property
    def _is_loading(self) -> bool:
        return self.is_healing or not self.is_serving

    def _engine_is_well(self, child: Child) -> bool:
        phase = child.phase
        try:
            fatal = child.read_engine_log(self._watch, self._is_loading, self._work_ended < math.inf)
        except SlowPattern as slow:
            pattern = slow.args[0]
            message = f"the pattern {pattern!r} takes too long on the log of {child.name}, and is no longer looked for"
            self.record.add("warning", message=f"{message}; simplify it in health_check.extra_fatal_log_patterns")
            self._watch, fatal = replace(self._watch, fatal=tuple(p for p in self._watch.fatal if p != pattern)), None
        if child.phase != phase:
            self._progressed = time.monotonic()
            self.record.add("phase", process=child.name, message=child.phase)
        if fatal:
            time.sleep(_TRACEBACK_SECONDS)
            self._fail(child, self._cause(child, "fatal_log_line", f"{child.name} logged: {fatal}"))
        return not fatal

    def _check_progress(self, child: Child) -> None:
        process, now = child.process, time.monotonic()
        pending = child.prober.pending if child.prober else None
        if not process.is_task and not pending:
            child.ready = True
            publish([child.log])
            self.record.add("ready", process=process.name)
        elif process.timeout and now - child.started > process.timeout:
            if self._is_loading and now - self._progressed < self._watch.stall_seconds:
                return  # The deadline does not end a job whose model is still making progress.
            late = f"is not ready: {probes.describe(pending)}" if pending else "has not finished"
            message = f"after {now - child.started:.0f} s, {process.name} {late}"
            fix = "if it is only slow, raise health_check.max_attempts"
            cause = self._cause(child, "startup_timeout", message, fix)
            phases = [f"{c.name}: {c.phase or 'no phase logged'}" for c in self.children.values() if c.process.worker]
            self._fail(child, replace(cause, evidence=(*cause.evidence[-3:], *phases[:20])) if phases else cause)

    def _exited(self, child: Child, status: int) -> None:
        process = child.process
        child.retire()
        self.spawner.send({process.name: child.handle}, signal.SIGKILL)
        if status and (outage := restarts.outage_in("\n".join(child.last_lines()), process, self._is_surveyed)):
            child.ready = False
            self._try_later(process, outage)
            return
        self._setbacks.pop(process.name, None)
        self.record.add("exited", process=process.name, status=status)
        if self.excuse and status == 0 and (process.is_task or process.may_finish):
            self.excuse(child, None)
            if self.children.get(process.name) is not child:
                return
        if self.images and process.stage == UNPACK:
            log = child.output()
            if self.images.learn(process, log):
                # pyxis's errors about the missing shell are dealt with, and must not pass for a later failure's cause.
                child.log.unlink(missing_ok=True)
                self._start(process)
                return
            child.reported = self.images.full_disk(process, log)
        if process.is_task and status == 0:
            child.ready = True
            return
        if process.may_finish and status == 0 and not (child.prober and child.prober.pending):
            child.ready = True
            return
        deadline = time.monotonic() + (_BLAME_SECONDS if process.is_task and process.critical else 0)
        while time.monotonic() < deadline:
            self.wakeup.sleep(min(_TICK, deadline - time.monotonic()))
            self._observe()
        how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
        self._fail(child, self._cause(child, "process_exited", f"{process.name} {how}"))

    def _cause(self, child: Child, kind: str, message: str, fix: str = "") -> Cause:
        log = os.path.normpath(f"logs/{child.process.log}")
        return Cause(kind, message, fix or f"read {log}", child.name, child.node, child.last_lines())

    def _fail(self, child: Child, seen: Cause, stuck_seconds: float = 0) -> None:
        """A worker fails as a unit: all its processes are restarted, or given up, or the job fails."""
        process = child.process
        worker, cause = process.worker, None
        if self.excuse and self.children.get(child.name) is child:
            cause = self.excuse(child, self._root_cause(seen, child))
        if self.children.get(child.name) is not child:
            return  # It went with a lost node, or starts again because of one.
        unit = [c for c in self.children.values() if c is child or (worker and c.process.worker == worker)]
        followers: list[Child] = []
        again = self._restarts.is_due(child)
        if not again and (process.critical or self._cannot_do_without(process)):
            cause = cause or self._root_cause(seen, child)
            if not self.excuse and may_be_effect(cause) and (losses := self.roll.call()):
                cause = cause_of(losses, cause)
            raise Failure(self._restarts.explain(child, cause), child.name)
        message = seen.message if again else self._restarts.explain(child, seen).message
        if process.worker:
            self._restarts.forget(process.worker)
            lost = {
                "worker": process.worker,
                "process": process.name,
                "seconds": round(stuck_seconds, 3),
                "returns": again,
            }
            self.record.add("worker_lost", message=message, **lost)
        for leader, *others in self._restarts.follow(child, self.children.values()) if again else ():
            lost = {"worker": leader.process.worker, "process": leader.name, "seconds": 0, "returns": True}
            why = f"{leader.process.worker} restarts with {worker}, whose old ports it would go on using"
            self.record.add("worker_lost", message=why, **lost)
            followers += [leader, *others]
        self._stop([*unit, *followers], 0, self.wakeup.requests)
        if again:
            pause, words = self._restarts.begin(child, unit)
            self._waiting += [member.process for member in (*unit, *followers)]
            self._not_before.update({member.name: time.monotonic() + pause for member in (*unit, *followers)})
        else:
            child.ready, words = True, "it is not critical"
            self.absent.update(member.name for member in unit if process.serves)
        is_missed = not again and (process.worker or process.is_load or process.role == "service")
        self.record.add("warning", message=f"{message}; {words}", **({"kind": "not_critical"} if is_missed else {}))

    def _root_cause(self, seen: Cause, child: Child) -> Cause:
        if self._suspension and self._suspension.explains(child):
            return self._suspension.cause(seen)
        return blame.root_cause(seen, child, self.children, self.suspects, self.folder.for_us, self._settings)

    def _cannot_do_without(self, process: Step) -> bool:
        """Whether losing an optional worker fails the job: before the job is ready, or if it is its role's last."""
        alive = [child.process for child in self.children.values() if not child.gone] + self._waiting
        peers = [other for other in alive if other.role == process.role and other.worker != process.worker]
        return bool(process.worker) and not (self.is_serving and peers)
