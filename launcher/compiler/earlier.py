"""What a running job has fixed, which the Plan for an update or another benchmark must fit."""

from __future__ import annotations

from msgspec import Struct

from launcher.plan import Plan


class Earlier(Struct, frozen=True):
    #: The job's current Plan. Its nodes stay, and its workers keep their GPUs and ports where they can.
    plan: Plan
    #: Each text that is one of the job's secrets or stands for one, and the job's variable that carries the secret.
    carriers: tuple[tuple[str, str], ...] = ()
