"""What outlasts any one Plan of a job: its ports, its hosts' places, their surveys and their containers."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial

from launcher.files import patiently
from launcher.holes import SCRATCH, Text, cat, map_texts, parts_of, refs_in
from launcher.plan import File, Plan
from launcher.runtime.bind import bind, revealed
from launcher.runtime.containers.images import Images
from launcher.runtime.containers.pyxis import find_pyxis
from launcher.runtime.diagnose import Failure
from launcher.runtime.ports import HeldPorts, fixed_numbers
from launcher.runtime.provenance.recorder import Recorder
from launcher.runtime.supervise.supervisor import Interrupted, Supervisor
from launcher.runtime.survey.facts import FACTS_VERSION, Facts, facts_from, needs_of
from launcher.runtime.survey.problems import Problem
from launcher.runtime.survey.run import Record, judge, questions, survey_containers, survey_hosts
from launcher.runtime.survey.seating import seat
from launcher.steps import SETUP_ROUND, Step


class Allocation:
    def __init__(self, supervisor: Supervisor, scratch: str) -> None:
        run = supervisor.run
        self.supervisor, self.scratch = supervisor, scratch
        self.ports = HeldPorts(supervisor)
        self.provenance = Recorder(supervisor, lambda: self._surveys)
        #: The tasks that undo what the job's Plans have done to its nodes.
        self.teardown: tuple[Step, ...] = ()
        self._job = {"job_id": run.job_id, "output_dir": str(run.path), "scratch": scratch, "python": sys.executable}
        self._job["run_id"] = f"{run.job_id}_{supervisor.mark[:8]}"
        #: The first surveys, which saw the nodes before anything ran on them.
        self._idle: list[Record] = []
        self._surveys: list[Record] = []
        self._answered: object = None
        self._own_ports: set[str] = set()
        self._reported: set[Problem] = set()
        self._has_keepers = False

    def open(self, plan: Plan) -> Plan:
        """Hold the ports and give each node its host. Return the Plan that the job runs. Raises Failure."""
        supervisor = self.supervisor
        # Enroot's hooks read the job's variables, and a container may mount the job's files, so both come first.
        self.adopt(plan)
        plan = self.ports.choose(plan)
        if plan.port_window:
            self._job["first_port"] = str(self.ports.window.start)
        self._write_known_files(plan)
        self._start_keepers(plan)
        asking = self._asking(plan)
        surveys, hosts = survey_hosts(asking, supervisor), supervisor.spawner.hosts
        order = range(plan.nodes) if plan.local else seat(asking, surveys)
        self._idle, hosts[:] = [surveys[host] for host in order], [hosts[host] for host in order]
        self._surveys = list(self._idle)
        return plan

    def adopt(self, plan: Plan, setup_round: int = 1) -> None:
        """Give the steps that start from now on a Plan's variables and containers."""
        own = {name: revealed(self.with_job(value)) for name, value in plan.env.items()}
        own |= {SETUP_ROUND: f"/setup-{setup_round}"} if setup_round > 1 else {}
        self.supervisor.env = {**os.environ, **own, **plan.signals.as_variable()}
        if self.supervisor.images:
            self.supervisor.images.stamps = plan.stamps

    def check_first(self, plan: Plan) -> Facts:
        """Finish the survey of the Plan that `open` returned. Raises Failure if it cannot run on these nodes."""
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
            judge(plan, self.supervisor, [replace(problem, blamed=False) for problem in news])
        except Failure:
            self._surveys, self._answered = before
            raise
        self._reported.update(news)
        self._own_ports.update(map(str, fixed_numbers(plan)))
        return facts

    def bound(self, plan: Plan, facts: Facts | None = None, benchmark_number: int = 0) -> Plan:
        """Return a Plan with its holes filled, by default from the last survey. Raises Failure."""
        facts = facts or self._facts(plan, ())
        facts = replace(facts, job={**facts.job, "benchmark_number": str(benchmark_number)})
        return self.provenance.listing_packages(bind(replace(plan, later=(), origin=None), facts))

    def will_undo(self, plan: Plan, bound: Plan) -> None:
        """Note what must be undone at the end, once a Plan starts. The latest Plan's changes are undone first."""
        tasks = list(bound.teardown)
        on_host = [process for process in plan.processes if process.node == 0 and not process.container]
        is_elsewhere = self.supervisor.spawner.hosts[0] != self.supervisor.spawner.own_host
        # The supervisor clears only its own node's scratch.
        if is_elsewhere and any(SCRATCH in refs_in(process.argv) for process in on_host):
            clear = Step("clear-0", "teardown", "teardown", 0, ("rm", "-rf", self.scratch), "teardown.out", "task")
            tasks.append(replace(clear, timeout=20))
        self.teardown = (*tasks, *(task for task in self.teardown if task not in tasks))

    def open_containers(self, plan: Plan) -> None:
        """Get ready to unpack images, if this is the first Plan that has any."""
        supervisor = self.supervisor
        if supervisor.images or not self._start_keepers(plan):
            return
        storage = supervisor.keepers.storage()
        if supervisor.wakeup.requests:
            raise Interrupted
        supervisor.images = Images(supervisor.spawner.hosts, storage, find_pyxis(), self._prefix, supervisor.run.path)
        supervisor.images.stamps = plan.stamps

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
        if not (any(p.container for p in plan.processes) or any(needs.container for needs in needs_of(plan))):
            return False
        if not self._has_keepers:
            self.supervisor.keepers.start(plan, self._prefix, self.supervisor.mark, self.supervisor.env)
        self._has_keepers = True
        return True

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
        return replace(facts, job=self._job, problems=[*facts.problems, *more])

    def _asking(self, plan: Plan) -> Plan:
        return replace(plan, survey=map_texts(plan.survey, self.with_job))

    def with_job(self, text: Text) -> Text:
        return cat(*(part if isinstance(part, str) else self._job.get(part.kind, part) for part in parts_of(text)))

    def _write_known_files(self, plan: Plan) -> None:
        path = self.supervisor.folder.path
        self.write([file for file in plan.files if isinstance(file.text, str) and not os.path.exists(path / file.path)])
