"""Keeps a job going when it loses a node: what ran there moves to a spare, or the deployment does without it.

It acts inside whatever the supervisor is waiting for, be that a start, an update or a benchmark. The Plan stays, and so
do its steps' names. A step that must start again is only not ready for a while, and all that waits for it waits longer.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence

from launcher.plan import Plan
from launcher.runtime.allocation import Allocation
from launcher.runtime.binding import swapping
from launcher.runtime.diagnose import Cause, Failure
from launcher.runtime.live import spares
from launcher.runtime.live.absence import absent_steps, indispensable
from launcher.runtime.live.redeploy import vacating
from launcher.runtime.live.repairs import Repairs, repairs_for
from launcher.runtime.live.rerouting import divert, tell_routers, until_ready, was_told
from launcher.runtime.supervise.child import Child
from launcher.runtime.supervise.roll_call import LostHost, cause_of, may_be_effect
from launcher.runtime.survey.run import BadNodes
from launcher.step_io import INTERRUPTED_AT
from launcher.steps import CANARY, Step
from launcher.values import replace

#: A node is replaced once it has had no RDMA port for so long. That is sooner than a job would be failed for it.
_PORT_SECONDS = 15
#: A failure within so long of a loss may be its effect.
_EFFECT_SECONDS = 60
_WATCHER_STOP_SECONDS = 3


class _StartAgain(Exception):
    """A host has died before the job had surveyed it."""


class Healer:
    def __init__(self, allocation: Allocation, plan: Callable[[], Plan], is_down: Callable[[], bool]) -> None:
        """`plan` returns the deployment's Plan with the steps of the benchmark that runs, and its holes."""
        self._allocation, self._supervisor = allocation, allocation.supervisor
        self._plan, self._is_down = plan, is_down
        self._mending: Iterator[None] | None = None
        self._is_diverted = False
        self._unsurveyed: list[LostHost] = []
        #: The steps that are on their way back, and the routers that still have a lost node's address.
        self._returning: set[str] = set()
        self.stale: set[str] = set()
        #: The last losses, and when they were dealt with; and the dead hosts on which steps may still run.
        self._latest: tuple[Sequence[LostHost], float] = (), 0.0
        self._uncleared: set[str] = set()
        self._supervisor.excuse, self._supervisor.rebound = self._excuse, self._rebound
        self._supervisor.url = lambda: str(allocation.bound(plan()).url) if self._latest[0] else ""

    @property
    def is_healing(self) -> bool:
        return self._mending is not None

    def open(self, plan: Plan) -> Plan:
        """Do what `Allocation.open` does, even if hosts die meanwhile, as long as there are spares for them."""
        while True:
            try:
                return self._allocation.open(plan)
            except _StartAgain:
                self._supervisor.give_up_serving()
                self._supervisor.drop(list(self._supervisor.children), 0)
                self._supervisor.keepers.abandon()
                self._supervisor.roll.stop()

    def replace_the_dead(self) -> None:
        """Give spares the places of the hosts that died during `open`."""
        if losses := [loss._replace(is_dead=False) for loss in self._unsurveyed]:
            with self._supervisor.undisturbed():
                self._lose(losses)

    def look(self) -> None:
        """Call this in every round of the supervisor's loop. Raises Failure for a loss that cannot be borne."""
        with self._supervisor.undisturbed():
            self._is_diverted = False
            if losses := self._supervisor.roll.news(self._before_asking) or self._cut_off():
                self._lose(losses)
            if self._is_diverted and not self._mending:
                self._mending = tell_routers(self._allocation, self._plan(), away=())
            if self._mending and next(self._mending, True):
                self._mending = None
            for host in list(filter(self._supervisor.roll.is_back, self._uncleared)):
                self._uncleared.remove(host)
                self._supervisor.spawner.clear(host)

    def stop(self) -> None:
        """Leave the rest to an update, which starts whatever does not run."""
        self._mending, self._supervisor.is_healing = None, False
        self._supervisor.drop(self.stale)
        self._returning, self.stale = set(), set()

    def replace_blamed(self, cause: Cause) -> bool:
        """Give the places of the nodes that a check blames to spares. Return whether there were enough."""
        if not (cause.blamed and self._can_replace(cause.blamed)):
            return False
        with self._supervisor.undisturbed():
            self._lose(spares.blamed_by(cause))
        return True

    def _excuse(self, child: Child, cause: Cause | None) -> Cause | None:
        """Deal with any loss behind a step's end. Return the cause to give if it has failed all the same."""
        roll = self._supervisor.roll
        roll.take_word(child.last_lines())
        with self._supervisor.undisturbed():
            losses = roll.call() if cause or child.process.is_load else roll.news(lambda hosts: False)
            if losses := losses or (self._unfit(child, cause) if cause else []):
                self._lose(losses, child, cause)
        latest, when = self._latest
        is_recent = latest and time.monotonic() - when < _EFFECT_SECONDS and child.started < when
        return cause_of(latest, cause) if cause and is_recent and may_be_effect(cause) else cause

    def _unfit(self, child: Child, cause: Cause) -> list[LostHost]:
        """Return the nodes that are alive, are to blame for a failure, and can be replaced."""
        plan, binding = self._plan(), self._supervisor.spawner.binding
        found = spares.blamed_by(cause) or self._cut_off(0)
        if not found and child.process.worker and set(plan.spares) - binding.lost_nodes:
            nodes = [slot.node for one in plan.workers if one.name == child.process.worker for slot in one.slots]
            found = list(spares.without_gpus(self._allocation, plan, nodes))
        return found if found and self._can_replace([loss.host for loss in found]) else []

    def _cut_off(self, seconds: float = _PORT_SECONDS) -> list[LostHost]:
        for suspect in self._supervisor.suspects:
            if suspect.kind == "rdma_port_down" and suspect.seconds >= seconds and self._can_replace([suspect.node]):
                return [LostHost(suspect.node, "has no RDMA port left", suspect.seconds, is_dead=False)]
        return []

    def _fixed(self, is_dead: bool) -> set[int]:
        """Until the deployment has served, no one has its address, and its services hold nothing."""
        plan, supervisor = self._plan(), self._supervisor
        assert plan.recovery
        fixed = set(plan.recovery.fixed if is_dead or supervisor.has_served else ())
        working = (c.process for c in supervisor.children.values() if c.process.is_load and not c.ready)
        return fixed.union(*(step.nodes for step in working if not step.resumes))

    def _can_replace(self, hosts: Sequence[str]) -> bool:
        plan, binding = self._plan(), self._supervisor.spawner.binding
        if not (self._allocation.surveys and set(hosts) <= set(binding.hosts) - set(binding.lost)):
            return False
        nodes = set(map(binding.hosts.index, hosts)).difference(plan.spares)
        return not nodes & self._fixed(False) and nodes <= spares.spares_for(self._allocation, plan, hosts).keys()

    def _before_asking(self, silent: Sequence[str]) -> bool:
        """Return whether to ask hosts that have fallen silent. Their requests go elsewhere meanwhile."""
        if not self._can_bear(silent):
            return False
        self._is_diverted = not self._mending and divert(self._allocation, self._plan(), silent)
        return True

    def _can_bear(self, hosts: Sequence[str]) -> bool:
        """A job is not ended on its own word that a node is dead, unless something has failed."""
        plan, binding = self._plan(), self._supervisor.spawner.binding
        nodes = set(map(binding.hosts.index, hosts))
        if not self._allocation.surveys:
            return len(self._unsurveyed) + len(hosts) <= len(plan.spares)
        if nodes & self._fixed(True):
            return False
        moved = spares.spares_for(self._allocation, plan, hosts)
        return not self._needed_among(plan, absent_steps(plan, nodes.difference(moved)))

    def _needed_among(self, plan: Plan, absent: set[str]) -> Step | None:
        """A deployment that has never served must have all of its workers."""
        supervisor = self._supervisor
        workers = (step for step in plan.steps if step.worker and step.name in absent and not supervisor.has_served)
        return indispensable(plan, absent | supervisor.absent) or next(workers, None)

    def _lose(self, losses: Sequence[LostHost], failed: Child | None = None, seen: Cause | None = None) -> None:
        allocation, supervisor, plan = self._allocation, self._supervisor, self._plan()
        spawner, hosts = supervisor.spawner, [loss.host for loss in losses]
        if not allocation.surveys and len(self._unsurveyed) + len(losses) <= len(plan.spares):
            for loss in losses:
                spawner.binding = spawner.binding.without(loss.host, is_dead=True)
            self._unsurveyed += losses
            self._uncleared.update(hosts)
            raise _StartAgain
        fixed = self._fixed(losses[0].is_dead).intersection(map(spawner.hosts.index, hosts))
        is_hopeless = bool(fixed) or not allocation.surveys
        moves = {} if is_hopeless else spares.spares_for(allocation, plan, hosts)
        news = [self._rebind(plan, loss, moves) for loss in losses]
        self._latest = losses, time.monotonic()
        absent = absent_steps(plan, spawner.binding.lost_nodes)
        needed = None if is_hopeless or self._is_down() else self._needed_among(plan, absent)
        supervisor.absent |= absent
        repairs = repairs_for(plan, supervisor, hosts, set(moves), failed)
        goes_on = not (is_hopeless or needed or self._is_down())
        returning = {*self._returning, *(step.name for step in repairs.again if step.serves)} - supervisor.absent
        self._returning, self.stale = returning if goes_on else set(), self.stale | repairs.stale
        is_gated = goes_on and bool(self._returning or self.stale)
        for own in news:
            supervisor.record.add("node_lost", **own, nodes=spawner.hosts, heals=is_gated)
        self._record_workers(losses, repairs)
        if is_hopeless or needed:
            supervisor.drop(repairs.hit, 0)
            cause = cause_of(losses, seen)
            if needed:
                raise Failure(_cannot_do_without(cause, needed, bool(plan.spares)))
            raise BadNodes(replace(cause, message=cause.message + ", and what runs there cannot move" * bool(fixed)))
        self._repair(plan, repairs, time.time() - max(loss.seconds for loss in losses), is_gated)

    def _rebind(self, plan: Plan, loss: LostHost, moves: dict[int, int]) -> dict[str, object]:
        """Return what the record is to say of the loss."""
        allocation, spawner = self._allocation, self._supervisor.spawner
        node = spawner.hosts.index(loss.host)
        lost = sorted(step.name for step in plan.steps if step.serves and not step.is_task and node in step.nodes)
        spare = spawner.hosts[moves[node]] if node in moves else None
        spawner.binding = spawner.binding.without(loss.host, loss.is_dead)
        self._uncleared.update([loss.host] * loss.is_dead)
        if spare:
            allocation.reorder(swapping(plan.nodes, node, moves[node]))
        allocation.note_binding(plan)
        message = f"{loss.host} {loss.why}" + (f"; the spare {spare} takes its place" if spare else "")
        seconds = round(loss.seconds, 3)
        return {"message": message, "node": loss.host, "spare": spare, "processes": lost, "seconds": seconds}

    def _record_workers(self, losses: Sequence[LostHost], repairs: Repairs) -> None:
        names = repairs.hit.union(step.name for step in repairs.again)
        steps = (self._supervisor.children[name].process for name in sorted(names))
        seconds, message = round(max(loss.seconds for loss in losses), 3), cause_of(losses).message
        for name in (step.name for step in steps if step.name == step.worker):
            lost = {"worker": name, "process": name, "seconds": seconds, "returns": name in self._returning}
            self._supervisor.record.add("worker_lost", message=message, **lost)

    def _repair(self, plan: Plan, repairs: Repairs, began: float, is_gated: bool) -> None:
        supervisor = self._supervisor
        again = [step for step in repairs.again if not (step.serves and self._is_down())]
        watchers = [step for step in again if step.kind == "watcher"]
        others = [replace(s, env={**s.env, INTERRUPTED_AT: str(began)}) if s.resumes else s for s in again]
        others = [step for step in others if step.kind != "watcher"]
        going = {*repairs.hit, *(step.name for step in repairs.again), *[CANARY] * is_gated}
        supervisor.drop(going.difference(step.name for step in watchers), 0)
        supervisor.rebind_waiting()
        staying = [step for step in others if step.worker and step.name not in repairs.on_lost_hosts]
        vacate = vacating(self._allocation, self._allocation.bound(plan), staying) if staying else []
        others = [step.waiting_for(task.name for task in vacate) if step in staying else step for step in others]
        supervisor.start_soon([*vacate, *(step for step in others if not (is_gated and step.name == CANARY))])
        # A model starts to load before anything is waited for.
        supervisor.start_what_can()
        supervisor.drop([step.name for step in watchers], _WATCHER_STOP_SECONDS)
        supervisor.start_soon(watchers)
        if self._is_down():
            self.stop()
        elif repairs.has_changed_deployment or self._mending:
            supervisor.is_healing, self._mending = is_gated, self._mend(is_gated)

    def _mend(self, is_gated: bool) -> Iterator[None]:
        allocation, supervisor = self._allocation, self._supervisor
        yield from tell_routers(allocation, self._plan(), away=self._returning)
        if not is_gated:
            return
        yield from until_ready(allocation, list(self._returning))
        yield from tell_routers(allocation, self._plan(), away=())
        if self.stale and not was_told(allocation):
            routers = [replace(supervisor.children[name].process, after=()) for name in self.stale]
            supervisor.drop(self.stale, _WATCHER_STOP_SECONDS)
            supervisor.start_soon(routers)
        self.stale = set()
        yield from self._prove()
        workers = {step.worker for step in self._plan().steps if step.name in self._returning - supervisor.absent}
        self._returning, supervisor.is_healing = set(), False
        for worker in sorted(workers - {""}):
            supervisor.record.add("worker_back", worker=worker)
        supervisor.record.add("healed")

    def _prove(self) -> Iterator[None]:
        """Put the deployment through its readiness gate, and again if a worker is given up meanwhile."""
        supervisor, absent = self._supervisor, None
        gates = [step for step in self._plan().at("start") if step.name == CANARY]
        while gates and not (absent == supervisor.absent and supervisor.are_ready([CANARY])):
            if absent != supervisor.absent:
                absent = set(supervisor.absent)
                supervisor.drop([CANARY], 0)
                supervisor.start_soon([supervisor.as_it_can_wait(step) for step in gates])
            yield

    def _rebound(self, steps: Sequence[Step]) -> Sequence[Step]:
        """Return steps with the addresses of today's Binding. What the supervisor has added to them stays."""
        if not (self._supervisor.spawner.binding.lost and steps and self._allocation.surveys):
            return steps
        try:
            now = {(step.name, step.when): step for step in self._allocation.bound(self._plan()).steps}
        except Failure:
            return steps  # The survey has not ended, and its own steps name no address.

        def rebound(step: Step) -> Step:
            if not (step.follows_plan and (fresh := now.get((step.name, step.when)))):
                return step
            added = {name: value for name, value in step.env.items() if name == INTERRUPTED_AT}
            return replace(fresh, after=step.after, env={**fresh.env, **added})

        return list(map(rebound, steps))


def _cannot_do_without(cause: Cause, step: Step, has_spares: bool) -> Cause:
    name = step.worker or step.name
    lack = "no spare is left that can take its place" if has_spares else "it has no spare"
    optional = f"; or give {step.role} another worker and critical: false" if step.worker else ""
    fix = f"tell the site which node it was; to outlive such a loss, raise resources.spare_nodes{optional}"
    return replace(
        cause, message=f"{cause.message}; the job cannot do without {name}, and {lack}", fix=fix, process=name
    )
