"""Requests to a running job. They are files in its `control/` folder, since only the shared file system is certain.

The login node compiles and checks a request, and renames it into the folder. The job answers in its record.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import stat
import time
from collections.abc import Callable, Mapping
from dataclasses import field
from pathlib import Path

from launcher.files import replacing
from launcher.plan import Plan
from launcher.plan_file import dumps, loads
from launcher.runtime.rundir import RunDir
from launcher.secrets import CARRIER
from launcher.values import Value

REQUEST_VERSION = 1
#: What a job that takes requests says in `job_started` that it can do.
KINDS = ("bench", "update", "stop")
_ENDING = ".request"
_DIGEST_ROUNDS = 20_000


class Request(Value):
    kind: str
    #: The revision that it was made for. If the job has gone on to another, the request is stale.
    revision: int
    plan: Plan | None = None
    #: Processes, workers or roles that restart even if they have not changed.
    restart: tuple[str, ...] = ()
    #: Whether it ends the benchmark or the start that is under way, and does not wait for it.
    is_urgent: bool = False
    id: str = field(default_factory=lambda: os.urandom(8).hex())


def send(run: RunDir, request: Request) -> None:
    """Raises OSError."""
    stored = {**vars(request), "version": REQUEST_VERSION, "plan": request.plan and dumps(request.plan)}
    with replacing(run.control / f"{time.time_ns():020}-{request.id}{_ENDING}", mode=0o600) as draft:
        draft.write_text(json.dumps(stored), encoding="utf-8")


def _parse(data: bytes) -> Request:
    stored = json.loads(data)
    if stored.pop("version") != REQUEST_VERSION or stored["kind"] not in KINDS:
        raise ValueError("it is of another version")
    plan = loads(stored["plan"]) if stored["kind"] != "stop" else None
    return Request(**{**stored, "plan": plan, "restart": tuple(stored["restart"])})


def digest(secret: str, salt: str) -> str:
    """Return what tells whether a value is one of the job's secrets, and does not give the secret away."""
    return hashlib.pbkdf2_hmac("sha256", os.fsencode(secret), salt.encode(), _DIGEST_ROUNDS).hex()


class Inbox:
    """The job's side. `refuse` is given the id of a request that cannot be read, and why."""

    def __init__(self, run: Callable[[], RunDir], refuse: Callable[[str, str], None]) -> None:
        """Raises OSError. `run` gives the output directory under the name that it has now."""
        self._run, self._refuse = run, refuse
        self.waiting: list[Request] = []
        self._seen: set[str] = set()
        control = run().control
        control.mkdir(mode=0o700)
        self._owner = control.stat().st_uid
        self._write_digests(os.environ)

    def collect(self) -> list[Request]:
        """Add the folder's new requests to `waiting`, oldest first, and return them."""
        control, known = self._run().control, len(self.waiting)
        with contextlib.suppress(OSError):
            for name in sorted(name for name in os.listdir(control) if name.endswith(_ENDING)):
                request_id = name.removesuffix(_ENDING).rpartition("-")[2]
                if request_id not in self._seen:
                    self._take(control / name, request_id)
                    self._seen.add(request_id)
                with contextlib.suppress(OSError):
                    (control / name).unlink()
        return self.waiting[known:]

    def _take(self, path: Path, request_id: str) -> None:
        # Whoever can write to the output directory can put another folder in the place of this one.
        info = path.lstat()
        if not (stat.S_ISREG(info.st_mode) and info.st_uid == self._owner and not info.st_mode & 0o022):
            return self._refuse(request_id, "only the job's owner can send it a request")
        with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as stream:
            if not os.path.samestat(info, os.fstat(stream.fileno())):
                return self._refuse(request_id, "its file was replaced while it was read")
            data = stream.read()
        try:
            self.waiting.append(_parse(data))
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            self._refuse(request_id, f"the job cannot read the request ({error})")

    def _write_digests(self, environ: Mapping[str, str]) -> None:
        salt = os.urandom(16).hex()
        digests = {digest(value, salt): name for name, value in environ.items() if name.startswith(CARRIER)}
        with replacing(self._run().secret_digests, mode=0o600) as draft:
            draft.write_text(json.dumps({"version": REQUEST_VERSION, "salt": salt, "digests": digests}))
