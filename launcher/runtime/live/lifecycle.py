"""A job's life between its survey and its verdict: it deploys, runs its benchmarks, and then takes requests.

An ordinary job is the shortest case: one Plan, one benchmark, and any failure ends it. A kept job stays when its
deployment fails, with what still works left running, until an update mends it or it has been idle for too long.
"""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable
from functools import partial

from launcher.files import close, look_again
from launcher.plan import Plan
from launcher.runtime.allocation import Allocation
from launcher.runtime.diagnose import Cause, Failure
from launcher.runtime.events import Event
from launcher.runtime.incidents import MODEL_CHANGED
from launcher.runtime.live.absence import absent_steps, indispensable
from launcher.runtime.live.benchmarks import Benchmarks, record_files
from launcher.runtime.live.changes import of_one_model
from launcher.runtime.live.clock import KEEP_AFTER_FAILURE, Clock
from launcher.runtime.live.healing import Healer
from launcher.runtime.live.redeploy import alive, redeploy, without_work
from launcher.runtime.live.requests import Inbox, Request
from launcher.runtime.rundir import RunDir
from launcher.runtime.supervise.answers import await_answers
from launcher.runtime.survey.facts import Facts
from launcher.runtime.survey.run import BadNodes, give_up_nodes, is_only_of_blamed
from launcher.steps import SENTINEL

#: No update can mend these.
_FINAL_KINDS = ("output_deleted", "output_unreachable", "disk_full")
_STOP_SECONDS_AFTER_FAILURE = 10
#: The loop runs without a pause while a log floods, and the folder is on a shared file system.
_LOOK_SECONDS = 0.2
_AGAIN = "run the command again"


class Lifecycle:
    def __init__(self, allocation: Allocation, plan: Plan) -> None:
        self._allocation, self._supervisor = allocation, allocation.supervisor
        self._record = self._supervisor.record
        self._plan, self._revision, self._setup_round = plan, 1, 1
        self._keep_seconds = plan.job.keep_seconds
        self._benchmarks = Benchmarks(allocation)
        self._clock = Clock(self._record, self._supervisor.spawner)
        self._inbox: Inbox | None = None
        #: The launch's Plan once it is bound, for as long as its first benchmark is waiting to run.
        self._first: Plan | None = None
        #: The recipe's benchmarks that have not begun, and how many have.
        self._owed = _benchmarks_of(plan)
        self._begun = 0
        #: Why the deployment is down, and why the first of the recipe's benchmarks to fail did.
        self._down: Cause | None = None
        self._own_failure: Cause | None = None
        self._is_starting = self._is_counting_traffic = False
        self._used_at = self._next_look = 0.0
        #: The requests to stop the benchmark, which are answered once it has ended.
        self._stops: list[Request] = []
        self._healer = Healer(allocation, self._running_plan, lambda: bool(self._down)) if plan.recovery else None
        self._record.listeners.append(self._hear)

    def run(self) -> None:
        """Return if the job has succeeded. Raises Failure or Interrupted."""
        if self._plan.origin:
            self._inbox = Inbox(lambda: self._directory, partial(self._refuse, fix=_AGAIN))
        self._supervisor.on_tick = self._look_around
        self._plan = (self._healer or self._allocation).open(self._plan)
        self._owed = _benchmarks_of(self._plan)
        self._guard(self._start)
        while self._do_next():
            pass
        if cause := self._down or self._own_failure:
            raise Failure(cause)

    def record_what_never_ran(self) -> None:
        if not self._begun:
            self._benchmarks.pass_over_first()
        for plan in self._owed[0 if self._begun else 1 :]:
            self._benchmarks.skip(plan)

    def mark_results(self) -> None:
        """Call this once everything has stopped."""
        self._benchmarks.marker.finish()

    @property
    def _directory(self) -> RunDir:
        return RunDir(self._supervisor.folder.for_us, self._supervisor.run.job_id)

    def _running_plan(self) -> Plan:
        """Return the deployment with the steps of the benchmark that runs, or ran last."""
        work = (step for step in (self._benchmarks.plan or self._plan.with_only(0)).steps if step.owner == "benchmark")
        return self._plan.with_steps((step for step in self._plan.steps if step.owner != "benchmark"), *work)

    def _do_next(self) -> bool:
        """Return whether the job goes on."""
        idle_limit = self._keep_seconds or (KEEP_AFTER_FAILURE if self._down else 0)
        urgent = self._urgent_update()
        if self._healer and self._healer.is_healing and not (urgent or self._first):
            self._guard(self._supervisor.tick)
        elif self._owed and not (self._down or urgent):
            self._guard(self._run_own_benchmark)
        elif self._inbox and self._inbox.waiting:
            request = urgent or self._inbox.waiting[0]
            self._inbox.waiting.remove(request)
            self._guard(partial(self._serve, request), request)
        elif self._begun and not self._inbox:
            return False
        elif idle_limit and self._clock.has_run_out(idle_limit):
            self._supervisor.on_tick = self._healer.look if self._healer else lambda: None
            if not self._down:
                self._supervisor.work((), (), self._allocation.bound(self._plan).at("parting"))
            return False
        else:
            self._guard(partial(self._idle, may_end=bool(idle_limit)), is_use=False)
        return True

    def _idle(self, may_end: bool) -> None:
        """What is left of a deployment that is down may still be answering, so its traffic counts too."""
        if may_end and not self._is_counting_traffic:
            self._is_counting_traffic, steps = True, self._plan.at("needed", "traffic")
            with contextlib.suppress(Failure):
                self._supervisor.start_soon(self._allocation.bound_steps(self._plan, steps))
        self._supervisor.tick()

    def _hear(self, event: Event) -> None:
        if event["event"] == "benchmark_ended":
            while self._stops:
                self._end(self._stops.pop(), None)
        elif event["event"] == "worker_back" and (change := self._allocation.provenance.model_change()):
            message = f"{event['worker']} has started again with another model than the job's: {change}"
            self._record.add("warning", message=message, kind=MODEL_CHANGED)

    def _guard(self, action: Callable[[], None], request: Request | None = None, is_use: bool = True) -> None:
        """Do something. If the deployment fails meanwhile, end the job or keep it."""
        try:
            action()
        except Failure as failure:
            is_kept = self._keep_seconds or request or self._down or failure.cause.kind == "stopped"
            if _is_final(failure) or not (self._inbox and is_kept) or self._supervisor.spawner.ending():
                raise
            is_use |= not self._down
            self._go_down(failure, is_news=bool(request) or not self._down)
            if request:
                self._end(request, failure.cause)
        finally:
            self._is_starting = False
        if is_use:
            self._clock.use()

    def _start(self) -> None:
        self._is_starting = True
        with self._allocation.provenance.deploying(self._plan, 1):
            try:
                self._deploy_first()
            except Failure as failure:
                if failure.cause.blamed:
                    raise give_up_nodes(self._plan, self._supervisor, failure.cause) from None
                raise

    def _deploy_first(self) -> None:
        allocation = self._allocation
        self._first = bound = allocation.bound(self._plan.with_only(0), self._survey())
        allocation.write(bound.files)
        allocation.will_undo(bound)
        # The survey may have had to run the hosts' setup already.
        done = {child.name for child in self._supervisor.children.values() if child.process.role == "host-setup"}
        # A sentinel that a cancellation finds still starting would not clear up after the others.
        sentinels = bound.at("start", SENTINEL)
        await_answers(self._supervisor, sentinels)
        done.update(step.name for step in sentinels)
        self._supervisor.deploy(bound, [step for step in bound.at("start") if step.name not in done])

    def _survey(self) -> Facts:
        if self._healer:
            self._healer.replace_the_dead()
        while True:
            try:
                return self._allocation.check_first(self._plan)
            except Failure as failure:
                if not (self._healer and failure.cause.blamed and is_only_of_blamed(failure.cause)):
                    raise
                self._supervisor.drop_surveys()
                if not self._healer.replace_blamed(failure.cause):
                    raise

    def _run_own_benchmark(self) -> None:
        plan, first, self._first = self._owed.pop(0), self._first, None
        self._begun += 1
        try:
            if first:
                cause = self._benchmarks.finish_first(first, is_followed=bool(self._owed or self._inbox))
            else:
                cause = self._benchmarks.run(plan, is_own=True)
        except Failure as failure:
            self._own_failure = self._own_failure or failure.cause
            raise
        self._own_failure = self._own_failure or cause
        if self._keep_seconds and not self._owed:
            self._record.add("kept", seconds=self._keep_seconds)

    def _go_down(self, failure: Failure, is_news: bool) -> None:
        """Stop what has failed, and all that waits for the deployment or watches it. The rest runs on."""
        supervisor, self._first, self._is_counting_traffic = self._supervisor, None, False
        supervisor.give_up_serving()
        if self._healer:
            self._healer.stop()
        children, living = list(supervisor.children.values()), alive(supervisor)
        broken = [child for child in children if child.name == failure.seen or child.name not in living]
        workers = {child.process.worker for child in broken} - {""}
        steps = (child.process for child in children)
        names = {s.name for s in steps if s.worker in workers or not (s.serves or s.owner == "job")}
        supervisor.drop_surveys()
        supervisor.drop(names | {child.name for child in broken}, _STOP_SECONDS_AFTER_FAILURE)
        if failure.cause.kind == "setup_failed":
            self._setup_round += 1
        if is_news:
            self._down, seconds = failure.cause, self._keep_seconds or KEEP_AFTER_FAILURE
            self._record.add("deployment_failed", revision=self._revision, cause=self._down.to_json(), seconds=seconds)
        else:
            self._record.add("warning", message=failure.cause.message)

    def _look_around(self) -> None:
        """Take in losses, requests, and signs of use. Raises Failure to make way for one."""
        if self._healer:
            self._healer.look()
        self._clock.follow_time_limit()
        if not self._inbox or time.monotonic() < self._next_look:
            return
        self._next_look = time.monotonic() + _LOOK_SECONDS
        self._clock.warn_of_time_limit()
        for request in self._inbox.collect():
            self._record.add("request_queued", request=request.id, kind=request.kind)
        traffic, used_at = self._supervisor.children.get("traffic"), self._used_at
        with contextlib.suppress(OSError):
            self._used_at = look_again(self._directory.in_use).stat().st_mtime
        if self._used_at != used_at or (traffic and traffic.answers):
            self._clock.use()
        if traffic:
            traffic.answers.clear()
        if stops := [one for one in self._inbox.waiting if one.kind == "stop" and one.revision == self._revision]:
            if self._benchmarks.is_running:
                self._inbox.waiting[:] = [one for one in self._inbox.waiting if one not in stops]
                self._stops += stops
                raise _stopped_by("pdctl bench --stop")
            for request in stops:
                self._inbox.waiting.remove(request)
                self._end(request, None)
        if self._urgent_update():
            if self._benchmarks.is_running:
                raise _stopped_by("pdctl update --now")
            if self._is_starting:
                message = "the start was overtaken by pdctl update --now"
                raise Failure(Cause("stopped", message, "see how that update ends"))

    def _urgent_update(self) -> Request | None:
        waiting = self._inbox.waiting if self._inbox else ()
        return next((r for r in waiting if r.kind == "update" and r.is_urgent and r.revision == self._revision), None)

    def _serve(self, request: Request) -> None:
        with contextlib.suppress(OSError):
            close(self._directory.path, request.plan.closed_to if request.plan else 0)
        if request.revision != self._revision:
            message = f"another update came first: the job is at revision {self._revision}, not {request.revision}"
            self._refuse(request.id, message, _AGAIN)
        elif not request.plan:
            self._end(request, None)
        elif request.kind == "update":
            self._update(request, request.plan)
        elif self._down:
            self._refuse(request.id, f"the deployment is down: {self._down.message}", "mend it with pdctl update")
        else:
            self._bench(request, request.plan)

    def _bench(self, request: Request, plan: Plan) -> None:
        causes = []
        for own in _benchmarks_of(plan):
            if cause := self._benchmarks.run(own, is_own=False, request=request.id):
                causes.append(cause)
            if self._urgent_update():
                break
        self._end(request, causes[0] if causes else None)

    def _update(self, request: Request, plan: Plan) -> None:
        allocation, supervisor, revision = self._allocation, self._supervisor, self._revision + 1
        setup_round = self._setup_round + (plan.stamps.get("setup") != self._plan.stamps.get("setup"))
        try:
            allocation.adopt(plan, setup_round)
            facts = allocation.check_next(plan)
            bound = allocation.bound(without_work(plan), facts)
            model_change = allocation.provenance.model_change()
            lost, stale = supervisor.spawner.binding.lost_nodes, self._healer.stale if self._healer else set()
            change = of_one_model(self._plan, alive(supervisor) - stale, plan, request.restart, model_change, lost)
            if needed := indispensable(plan, absent_steps(plan, lost)):
                message = f"the job has lost the node of {needed.name} since the update was planned"
                raise Failure(Cause("node_lost", message, _AGAIN))
        except Failure as failure:
            allocation.adopt(self._plan, self._setup_round)
            if _is_final(failure) or failure.seen in {p.name for p in self._plan.at("start")}:
                raise
            supervisor.drop_surveys()
            self._refuse(request.id, failure.cause.message, failure.cause.fix, failure.cause)
            return
        allocation.write(record_files(allocation, supervisor.run.revision(revision), plan))
        allocation.write_facts(facts, revision)
        allocation.will_undo(bound)
        if self._healer:
            self._healer.stop()
        old, self._plan, self._setup_round, self._down = self._plan, plan, setup_round, None
        self._revision = self._benchmarks.revision = revision
        self._owed = _benchmarks_of(plan)[self._begun :] if self._owed else []
        # A host that a spare has replaced still has that spare's checks in the Plan, and nothing lacks them.
        services = {step.name for step in plan.steps if step.serves and not step.is_task}
        absent = sorted(services & absent_steps(plan, lost))
        self._record.add("update_started", request=request.id, revision=revision, absent=absent, **change._asdict())
        self._is_starting, self._is_counting_traffic = True, False
        with allocation.provenance.deploying(plan, revision, change.start):
            redeploy(allocation, old, bound, change, revision)
        self._end(request, None)

    def _end(self, request: Request, cause: Cause | None) -> None:
        state = "failed" if cause else "succeeded"
        self._record.add("request_ended", request=request.id, state=state, cause=cause and cause.to_json())

    def _refuse(self, request_id: str, message: str, fix: str, cause: Cause | None = None) -> None:
        refusal = {"message": message, "fix": fix, "cause": cause and cause.to_json()}
        self._record.add("request_ended", request=request_id, state="refused", **refusal)


def _is_final(failure: Failure) -> bool:
    return failure.cause.kind in _FINAL_KINDS or isinstance(failure, BadNodes)


def _stopped_by(command: str) -> Failure:
    return Failure(Cause("stopped", f"the benchmark was stopped by {command}", "run it again"), "benchmark")


def _benchmarks_of(plan: Plan) -> list[Plan]:
    return list(map(plan.with_only, range(len(plan.benchmarks)))) if plan.benchmark.until else []
