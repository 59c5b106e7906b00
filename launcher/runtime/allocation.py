"""What outlasts any one Plan of a job: its ports, its hosts' places, their surveys and their containers."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Collection, Sequence
from dataclasses import asdict
from functools import partial

from launcher.files import patiently, write_whole
from launcher.plan import File, Plan
from launcher.runtime.bind import bind, revealed
from launcher.runtime.containers.images import Images, find_pyxis
from launcher.runtime.diagnose import Failure
from launcher.runtime.ports import HeldPorts, fixed_numbers
from launcher.runtime.provenance import Record
from launcher.runtime.provenance.recorder import Recorder
from launcher.runtime.supervise.supervisor import Interrupted, Supervisor
from launcher.runtime.survey.facts import FACTS_VERSION, Facts, facts_from
from launcher.runtime.survey.problems import Problem
from launcher.runtime.survey.run import early_survey, judge, questions, survey_containers, survey_hosts
from launcher.runtime.survey.seating import seat
from launcher.step_io import SETUP_ROUND
from launcher.steps import DEPUTY, HEARTBEAT, Step
from launcher.values import replace

#: A process that the hosts' setup has killed holds its GPU, memory and ports for a while.
_RELEASE_SECONDS = 30


class Allocation:
    def __init__(self, supervisor: Supervisor, scratch: str) -> None:
        self.supervisor = supervisor
        self.ports = HeldPorts(supervisor)
        self.provenance = Recorder(supervisor, lambda: self.surveys)
        #: The tasks that undo what the job's Plans have done to its nodes.
        self.teardown: tuple[Step, ...] = ()
        supervisor.values["scratch"] = scratch
        #: The first surveys, which saw the nodes before anything ran on them.
        self._idle: list[Record] = []
        self.surveys: list[Record] = []
        self._answered: object = None
        self._own_ports: set[str] = set()
        self._reported: set[Problem] = set()
        self._revision = 0

    def open(self, plan: Plan) -> Plan:
        """Hold the ports and give each node its host. Return the Plan that the job runs. Raises Failure."""
        supervisor = self.supervisor
        # Enroot's hooks read the job's variables, and a container may mount the job's files, so both come first.
        self.adopt(plan)
        supervisor.roll.pings = [step.on([node]) for step in plan.at("needed", "ping") for node in step.nodes]
        # The user's allocation is never cancelled. There, the script that started the supervisor ends its steps.
        deputies = () if plan.job.allocation else supervisor.needed(plan, DEPUTY)
        supervisor.roll.listen((*plan.at("needed", HEARTBEAT), *deputies))
        self._start_keepers(plan)
        early = early_survey(self.asking(plan.settled()), supervisor.run)
        plan = self.ports.choose(plan, early)
        if plan.port_window:
            supervisor.values["first_port"] = str(self.ports.window.start)
        self._write_known_files(plan)
        asking = self.asking(plan)
        self._idle = self.surveys = surveys = survey_hosts(asking, supervisor, early)
        self.reorder(range(plan.nodes) if plan.local else seat(asking, surveys, supervisor.spawner.own_host))
        return plan

    def reorder(self, order: Sequence[int]) -> None:
        """Give each node the host, and with it the surveys, that the node `order` names had."""
        spawner = self.supervisor.spawner
        spawner.binding = spawner.binding.in_order(order)
        self._idle, self.surveys = ([surveys[node] for node in order] for surveys in (self._idle, self.surveys))

    def note_binding(self, plan: Plan) -> None:
        """Bring up to date what names the job's hosts, once it has lost one."""
        if self.surveys:
            facts = self._facts(plan, ())
            self.supervisor.lost_addresses = [node["ip"] for node in facts.nodes if "lost" in node and "ip" in node]
            if self._revision:
                self.write_facts(facts, self._revision)

    def addresses(self, plan: Plan, steps: Collection[str]) -> set[str]:
        """Return those of the routers among some steps."""
        nodes = self._facts(plan, ()).nodes
        return {nodes[step.node]["ip"] for step in plan.at("start", "frontend") if step.name in steps}

    def problems_if(self, plan: Plan, order: Sequence[int]) -> Sequence[Problem]:
        return self._facts(plan, (), [self.surveys[node] for node in order]).problems

    def adopt(self, plan: Plan, setup_round: int = 1) -> None:
        """Give the steps that start from now on a Plan's variables and containers."""
        own = {name: revealed(self.supervisor.filled(value)) for name, value in plan.env.items()}
        own |= {SETUP_ROUND: f"/setup-{setup_round}"} if setup_round > 1 else {}
        self.supervisor.env = {**os.environ, **own, **plan.signals.as_variable()}
        if self.supervisor.images:
            self.supervisor.images.adopt(plan)

    def check_first(self, plan: Plan) -> Facts:
        """Finish the survey of the Plan that `open` returned. Raises Failure if it cannot run on these nodes."""
        if not self._revision:
            self._set_up_if_needed(plan)
        facts = self._facts(plan, self._look_inside(plan, self.surveys))
        self.write_facts(facts, 1)
        news = [problem for problem in facts.problems if problem.fatal or problem not in self._reported]
        self._reported.update(news)
        # What was missing may be there by the next update, so that asks again.
        answered, self._answered = self._answered, None
        judge(self.supervisor, news)
        self._answered = answered
        self.supervisor.record.add("surveyed", nodes=self.supervisor.spawner.hosts)
        self._own_ports.update(map(str, fixed_numbers(plan)))
        return facts

    def check_next(self, plan: Plan) -> Facts:
        """Survey for another Plan, beside whatever runs now. Raises Failure if it cannot run on these nodes."""
        self.ports.hold_more(plan)
        before, problems = (self.surveys, self._answered), []
        try:
            if questions(self.asking(plan)) != self._answered:
                self._write_known_files(plan)
                fresh = survey_hosts(self.asking(plan), self.supervisor)
                self.surveys = [{**found, "memory": idle["memory"]} for found, idle in zip(fresh, self._idle)]
                problems = self._look_inside(plan, self.surveys)
            facts = self._facts(plan, problems)
            # The job's own workers hold its GPUs. Whether they let go is seen once they have been stopped.
            news = [p for p in facts.problems if p.kind != "gpu_busy" and (p.fatal or p not in self._reported)]
            news = [replace(p, fatal=False) if p.kind in plan.survey.until_setup else p for p in news]
            judge(self.supervisor, [replace(problem, blamed=False) for problem in news])
        except Failure:
            self.surveys, self._answered = before
            raise
        self._reported.update(news)
        self._own_ports.update(map(str, fixed_numbers(plan)))
        return facts

    def bound(self, plan: Plan, facts: Facts | None = None, away: Collection[str] = ()) -> Plan:
        """Return a Plan with its holes filled, by default from the last survey. Raises Failure.

        No proxy is given a router on a lost host, or one of those that are `away`.
        """
        bound = self.provenance.listing_packages(bind(replace(plan, origin=None), facts or self._facts(plan, ())))
        if not (shunned := [*self.supervisor.lost_addresses, *(self.addresses(plan, away) if away else ())]):
            return bound
        lists = {step.upstreams for step in plan.steps}

        def without_them(file: File) -> File:
            lines = str(file.text).splitlines(keepends=True)
            return File(file.path, "".join(line for line in lines if not any(f" {ip}:" in line for ip in shunned)))

        return replace(bound, files=tuple(without_them(file) if file.path in lists else file for file in bound.files))

    def bound_steps(self, plan: Plan, steps: Sequence[Step]) -> tuple[Step, ...]:
        """Return some of a Plan's steps with their holes filled, even if the others' cannot be. Raises Failure."""
        return bind(replace(plan, origin=None, files=(), steps=tuple(steps)), self._facts(plan, ())).steps

    def will_undo(self, bound: Plan) -> None:
        """Note what must be undone at the end, once a Plan starts. The latest Plan's changes are undone first."""
        spawner, tasks = self.supervisor.spawner, bound.at("teardown")
        tasks += bound.at("needed", "clear") if spawner.hosts[0] != spawner.own_host else []
        self.teardown = (*tasks, *(task for task in self.teardown if task not in tasks))

    def open_containers(self, plan: Plan) -> None:
        """Get ready to unpack the images of a Plan, if it has any."""
        supervisor = self.supervisor
        if not supervisor.images and self._start_keepers(plan):
            storage = supervisor.keepers.storage()
            if supervisor.wakeup.requests:
                raise Interrupted
            supervisor.images = Images(supervisor.spawner, storage, find_pyxis(), self._prefix, supervisor.run.path)
        if supervisor.images:
            supervisor.images.adopt(plan)

    def write(self, files: Sequence[File]) -> None:
        """Write files into the output directory. One that is right already is left alone, as it may be in use."""
        supervisor = self.supervisor

        def write(file: File) -> None:
            supervisor.await_folder()
            path, data = supervisor.folder.path / str(file.path), str(file.text).encode("utf-8", "surrogateescape")
            path.parent.mkdir(parents=True, exist_ok=True)
            if not (path.is_file() and path.read_bytes() == data):
                write_whole(path, data, makes_folder=False)

        for file in files:
            patiently(partial(write, file), sleep=supervisor.wakeup.sleep, is_passing=supervisor.folder.explains)

    def write_facts(self, facts: Facts, revision: int) -> None:
        run, self._revision = self.supervisor.run, revision
        path = str(run.revision(revision).facts.relative_to(run.path))
        self.write([File(path, json.dumps({"version": FACTS_VERSION, **asdict(facts)}, indent=1) + "\n")])

    @property
    def _prefix(self) -> str:
        """Sites' epilogs look for the Slurm job's id at the start of a container's name."""
        return f"{self.supervisor.run.job_id.partition('-')[0]}_pdctl_{self.supervisor.mark[:8]}"

    def _start_keepers(self, plan: Plan) -> bool:
        """Return whether the Plan has containers."""
        steps = self.supervisor.needed(plan, "keeper")
        options = (f"--prefix={self._prefix}", *(["--named-only"] if plan.job.allocation else []))
        keepers = [replace(step, argv=(*step.argv, *options)) for step in steps]
        self.supervisor.keepers.start(keepers, self.supervisor.env)
        return bool(steps)

    def _set_up_if_needed(self, plan: Plan) -> None:
        """If the hosts have problems that the recipe's host setup may be there to mend, run it now, and look again."""

        def obstacles() -> set[str]:
            return {p.kind for p in self._facts(plan, ()).problems if p.fatal}.intersection(plan.survey.until_setup)

        if not (plan.survey.until_setup and obstacles()):
            return
        supervisor = self.supervisor
        self.will_undo(replace(plan, steps=self.bound_steps(plan, plan.at("teardown", "host-setup"))))
        supervisor.run_tasks(self.bound_steps(plan, plan.at("start", "host-setup")))
        deadline = time.monotonic() + _RELEASE_SECONDS
        while True:
            self._idle = survey_hosts(self.asking(plan), supervisor)
            self.surveys = list(self._idle)
            if not obstacles() - {"path_missing"} or time.monotonic() >= deadline:
                return
            supervisor.wakeup.sleep(_RELEASE_SECONDS / 10)

    def _look_inside(self, plan: Plan, surveys: list[Record]) -> list[Problem]:
        self.open_containers(plan)
        asking, images = self.asking(plan), self.supervisor.images
        problems = survey_containers(asking, self.supervisor, images, surveys) if images else []
        self._answered = questions(asking)
        return problems

    def _facts(self, plan: Plan, more: Sequence[Problem], surveys: Sequence[Record] = ()) -> Facts:
        def with_ports(found: Record) -> Record:
            busy = {port: holder for port, holder in found["busy_ports"].items() if port not in self._own_ports}
            taken = map(str, self.ports.taken.get(found["node"], ()))
            return {**found, "busy_ports": {**busy, **dict.fromkeys(taken, "another pdctl job")}}

        facts = facts_from(self.asking(plan), list(map(with_ports, surveys or self.surveys)))
        lost = self.supervisor.spawner.binding.lost
        nodes = [{**node, "lost": "true"} if node["host"] in lost else node for node in facts.nodes]
        return Facts(nodes, self.supervisor.values, [p for p in (*facts.problems, *more) if p.node not in lost])

    def asking(self, plan: Plan) -> Plan:
        return replace(plan, survey=self.supervisor.filled(plan.survey))

    def _write_known_files(self, plan: Plan) -> None:
        path = self.supervisor.folder.path
        self.write([file for file in plan.files if isinstance(file.text, str) and not os.path.exists(path / file.path)])
