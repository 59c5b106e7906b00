"""What outlasts any one Plan of a job: its ports, its hosts' places, their surveys and their containers."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial

from launcher.files import patiently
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
from launcher.steps import Step
from launcher.values import replace

#: A process that the hosts' setup has killed holds its GPU, memory and ports for a while.
_RELEASE_SECONDS = 30


class Allocation:
    def __init__(self, supervisor: Supervisor, scratch: str) -> None:
        self.supervisor = supervisor
        self.ports = HeldPorts(supervisor)
        self.provenance = Recorder(supervisor, lambda: self._surveys)
        #: The tasks that undo what the job's Plans have done to its nodes.
        self.teardown: tuple[Step, ...] = ()
        supervisor.values["scratch"] = scratch
        #: The first surveys, which saw the nodes before anything ran on them.
        self._idle: list[Record] = []
        self._surveys: list[Record] = []
        self._answered: object = None
        self._own_ports: set[str] = set()
        self._reported: set[Problem] = set()

    def open(self, plan: Plan) -> Plan:
        """Hold the ports and give each node its host. Return the Plan that the job runs. Raises Failure."""
        supervisor = self.supervisor
        # Enroot's hooks read the job's variables, and a container may mount the job's files, so both come first.
        self.adopt(plan)
        self._start_keepers(plan)
        early = early_survey(self._asking(plan.settled()), supervisor.run)
        plan = self.ports.choose(plan, early)
        if plan.port_window:
            supervisor.values["first_port"] = str(self.ports.window.start)
        self._write_known_files(plan)
        asking = self._asking(plan)
        surveys, hosts = survey_hosts(asking, supervisor, early), supervisor.spawner.hosts
        order = range(plan.nodes) if plan.local else seat(asking, surveys)
        self._idle, hosts[:] = [surveys[host] for host in order], [hosts[host] for host in order]
        self._surveys = list(self._idle)
        supervisor.pings = [step.on([node]) for step in plan.at("needed", "ping") for node in step.nodes]
        return plan

    def adopt(self, plan: Plan, setup_round: int = 1) -> None:
        """Give the steps that start from now on a Plan's variables and containers."""
        own = {name: revealed(self.supervisor.filled(value)) for name, value in plan.env.items()}
        own |= {SETUP_ROUND: f"/setup-{setup_round}"} if setup_round > 1 else {}
        self.supervisor.env = {**os.environ, **own, **plan.signals.as_variable()}
        if self.supervisor.images:
            self.supervisor.images.adopt(plan)

    def check_first(self, plan: Plan) -> Facts:
        """Finish the survey of the Plan that `open` returned. Raises Failure if it cannot run on these nodes."""
        self._set_up_if_needed(plan)
        facts = self._facts(plan, self._look_inside(plan, self._surveys))
        self.write_facts(facts, 1)
        self._reported.update(facts.problems)
        # What was missing may be there by the next update, so that asks again.
        answered, self._answered = self._answered, None
        judge(plan, self.supervisor, facts.problems)
        self._answered = answered
        self.supervisor.record.add("surveyed", nodes=self.supervisor.spawner.hosts)
        self._own_ports.update(map(str, fixed_numbers(plan)))
        return facts

    def check_next(self, plan: Plan) -> Facts:
        """Survey for another Plan, beside whatever runs now. Raises Failure if it cannot run on these nodes."""
        self.ports.hold_more(plan)
        before, problems = (self._surveys, self._answered), []
        try:
            if questions(self._asking(plan)) != self._answered:
                self._write_known_files(plan)
                fresh = survey_hosts(self._asking(plan), self.supervisor)
                self._surveys = [{**found, "memory": idle["memory"]} for found, idle in zip(fresh, self._idle)]
                problems = self._look_inside(plan, self._surveys)
            facts = self._facts(plan, problems)
            # The job's own workers hold its GPUs. Whether they let go is seen once they have been stopped.
            news = [p for p in facts.problems if p.kind != "gpu_busy" and (p.fatal or p not in self._reported)]
            news = [replace(p, fatal=False) if p.kind in plan.survey.until_setup else p for p in news]
            judge(plan, self.supervisor, [replace(problem, blamed=False) for problem in news])
        except Failure:
            self._surveys, self._answered = before
            raise
        self._reported.update(news)
        self._own_ports.update(map(str, fixed_numbers(plan)))
        return facts

    def bound(self, plan: Plan, facts: Facts | None = None) -> Plan:
        """Return a Plan with its holes filled, by default from the last survey. Raises Failure."""
        return self.provenance.listing_packages(bind(replace(plan, origin=None), facts or self._facts(plan, ())))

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
            hosts, storage = supervisor.spawner.hosts, supervisor.keepers.storage()
            if supervisor.wakeup.requests:
                raise Interrupted
            supervisor.images = Images(hosts, storage, find_pyxis(), self._prefix, supervisor.run.path)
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
                path.write_bytes(data)

        for file in files:
            patiently(partial(write, file), sleep=supervisor.wakeup.sleep, is_passing=supervisor.folder.explains)

    def write_facts(self, facts: Facts, revision: int) -> None:
        run = self.supervisor.run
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
            self._idle = survey_hosts(self._asking(plan), supervisor)
            self._surveys = list(self._idle)
            if not obstacles() - {"path_missing"} or time.monotonic() >= deadline:
                return
            supervisor.wakeup.sleep(_RELEASE_SECONDS / 10)

    def _look_inside(self, plan: Plan, surveys: list[Record]) -> list[Problem]:
        self.open_containers(plan)
        asking, images = self._asking(plan), self.supervisor.images
        problems = survey_containers(asking, self.supervisor, images, surveys) if images else []
        self._answered = questions(asking)
        return problems

    def _facts(self, plan: Plan, more: Sequence[Problem]) -> Facts:
        def with_ports(found: Record) -> Record:
            busy = {port: holder for port, holder in found["busy_ports"].items() if port not in self._own_ports}
            taken = map(str, self.ports.taken.get(found["node"], ()))
            return {**found, "busy_ports": {**busy, **dict.fromkeys(taken, "another pdctl job")}}

        facts = facts_from(self._asking(plan), list(map(with_ports, self._surveys)))
        return replace(facts, job=self.supervisor.values, problems=[*facts.problems, *more])

    def _asking(self, plan: Plan) -> Plan:
        return replace(plan, survey=self.supervisor.filled(plan.survey))

    def _write_known_files(self, plan: Plan) -> None:
        path = self.supervisor.folder.path
        self.write([file for file in plan.files if isinstance(file.text, str) and not os.path.exists(path / file.path)])
