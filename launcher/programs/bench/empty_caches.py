"""Empties the workers' prefix caches: once, or whenever a client asks for that between two points.

It is a step of its own since Dynamo's workers take the request only from Dynamo's client, which a benchmark's image may
lack. A cache that cannot be emptied fails nothing, and the results that it may have answered are marked `warm_cache`.
"""

from __future__ import annotations

import argparse
import asyncio
import contextlib
import json
import multiprocessing
import os
import socketserver
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any

from launcher.files import replacing
from launcher.programs import ProgramError
from launcher.programs.bench import EMPTIER_LISTENS
from launcher.programs.bench.folder import ResultsFolder
from launcher.programs.health.workers import GARBLED, WorkerAddress, add_workers, workers_of
from launcher.step_io import report
from launcher.web import UNREACHABLE, fetch

_ENDPOINT = "clear_kv_blocks"
_ANSWER_SECONDS, _ALL_SECONDS = 120, 600
#: An engine refuses while it still holds requests, as it may just after a benchmark was stopped.
_BUSY_SECONDS = 30


class Busy(Exception):
    """The worker can empty its cache, but did not."""


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="empty_caches")
    parser.add_argument("--role", nargs="+", action="append", default=[], help="a role, and the paths to ask it on")
    parser.add_argument("--shared-storage", action="append", default=[], help="a role whose storage is not the job's")
    parser.add_argument("--dynamo", metavar="URL", help="the frontend, if the workers are Dynamo's")
    parser.add_argument("--serve", nargs=2, metavar=("HOST", "FILE"), help="listen there, and put the URL in FILE")
    add_workers(parser)
    args = parser.parse_args(argv)
    if args.serve:
        _serve(args, *args.serve)
    for problem in (problems := _empty(args)):
        report("warning", f"{problem}; pdctl update --restart starts a role afresh", kind="warm_cache")
    if not problems:
        report("progress", "the prefix caches are empty")
    return 0


def ask_to_empty(file: Path) -> str | None:
    """The client's side. Return why a cache may still hold earlier prompts, if one may."""
    try:
        url = ResultsFolder(file.parent).read_from(file.name, 0, is_patient=False).decode()
        return "; ".join(json.loads(fetch(url, {}, _ALL_SECONDS)[1])) or None
    except (ProgramError, ValueError, *UNREACHABLE) as error:
        return f"the prefix caches were not emptied, since the step for that did not answer ({error})"


def _serve(args: argparse.Namespace, host: str, file: str) -> None:
    """Only who can read the file knows the path, so no one else can empty a cache."""
    path = "/" + os.urandom(16).hex()

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_POST(self) -> None:
            self.rfile.read(min(int(self.headers.get("Content-Length", 0)), 100))
            if self.path != path:
                self.send_error(404)
                return
            # A process can start Dynamo's runtime only once.
            with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
                answer = json.dumps(pool.submit(_empty, args).result()).encode()
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + answer)

    with socketserver.TCPServer((host, 0), Handler) as server:
        with replacing(Path(file), mode=0o600) as draft:
            draft.write_text(f"http://{host}:{server.server_address[1]}{path}")
        print(EMPTIER_LISTENS, flush=True)
        server.serve_forever()


def _empty(args: argparse.Namespace) -> list[str]:
    """Return a sentence for each role whose cache could not be emptied."""
    problems = []
    for role, *paths in args.role:
        shared = "its storage backend is not the job's own, and is left alone" if role in args.shared_storage else None
        if args.dynamo:
            # Dynamo would empty the storage too.
            why = shared or _insisting(partial(_through_dynamo, args.dynamo, role))
        else:
            workers = [worker for worker in workers_of(args) if worker.role == role]
            why = _insisting(partial(_directly, workers, paths)) or shared
        problems += [f"the prefix cache of {role} was not emptied: {why}"] if why else []
    return problems


def _insisting(attempt: Callable[[], str | None]) -> str | None:
    """Return why a cache could not be emptied, or None."""
    deadline = time.monotonic() + _BUSY_SECONDS
    while True:
        try:
            return attempt()
        except Busy as busy:
            if time.monotonic() > deadline:
                return str(busy)
            time.sleep(1)
        except UNREACHABLE as error:
            return f"there was no answer ({error})"


def _directly(workers: Sequence[WorkerAddress], paths: Sequence[str]) -> str | None:
    def ask(worker: WorkerAddress) -> str | None:
        for path in paths:
            status, text = fetch(worker.url + path, {}, _ANSWER_SECONDS)
            answer = f"{worker.name} answered {path} with {status} {text[:120]}".strip()
            if status == 400 or (status == 200 and _says_no(text)):
                raise Busy(answer)
            if status != 200:
                return answer
        return None

    if not (workers and paths):
        return "its engine has no request for that"
    with ThreadPoolExecutor(32) as pool:
        return next(filter(None, list(pool.map(ask, workers))), None)


def _says_no(text: str) -> bool:
    """vLLM refuses with the status 200, and says so only in the body."""
    with contextlib.suppress(*GARBLED):
        return _is_refusal(json.loads(text))
    return False


def _is_refusal(answer: dict[str, Any]) -> bool:
    return answer.get("success") is False or answer.get("status") == "error"


def _through_dynamo(frontend: str, role: str) -> str | None:
    namespace = os.environ.get("DYN_NAMESPACE", "")
    try:
        instances = [
            entry
            for entry in json.loads(fetch(frontend + "/health")[1])["instances"]
            if entry["endpoint"] == _ENDPOINT
            and (entry["component"] == "prefill") == (role == "prefill")
            and entry["namespace"].startswith(namespace)
        ]
        if not instances:
            return f"its workers have no {_ENDPOINT} endpoint"
        answers = asyncio.run(asyncio.wait_for(_ask_dynamo(instances), _ANSWER_SECONDS))
    except Exception as error:  # Dynamo's client raises bare Exceptions, and its API changes between releases.
        return f"Dynamo's client failed ({type(error).__name__}: {error})"
    if refusal := next(filter(_is_refusal, answers), None):
        raise Busy(f"a worker answered: {refusal.get('message', refusal)}")
    return None


async def _ask_dynamo(instances: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    from dynamo.runtime import DistributedRuntime

    planes = os.environ.get("DYN_DISCOVERY_BACKEND", "etcd"), os.environ.get("DYN_REQUEST_PLANE", "tcp")
    runtime, answers = DistributedRuntime(asyncio.get_running_loop(), *planes), []
    try:
        for entry in instances:
            client = await runtime.endpoint(f"{entry['namespace']}.{entry['component']}.{_ENDPOINT}").client()
            while entry["instance_id"] not in client.instance_ids():
                await asyncio.sleep(0.05)
            answers += [answer.data() async for answer in await client.direct({}, entry["instance_id"])]
    finally:
        runtime.shutdown()
    return answers
