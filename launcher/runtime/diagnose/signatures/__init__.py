"""Every kind of failure that is read from logs, by subject. Of two that match the same line, the earlier is named."""

from __future__ import annotations

from launcher.runtime.diagnose import Cause
from launcher.runtime.diagnose.signature import Signature
from launcher.runtime.diagnose.signatures import effects, gpus, limits, rdma, requests, slurm, software, transports

_SUBJECTS = (slurm, rdma, gpus, limits, transports, requests, software, effects)
SIGNATURES: tuple[Signature, ...] = tuple(signature for subject in _SUBJECTS for signature in subject.SIGNATURES)

#: The first signature of each kind.
BY_KIND = {signature.kind: signature for signature in reversed(SIGNATURES)}

_SLURM_STATES = {
    "TIMEOUT": "time_limit",
    "DEADLINE": "time_limit",
    "NODE_FAIL": "node_lost",
    "BOOT_FAIL": "node_lost",
    "PREEMPTED": "preempted",
}


def slurm_cause(state: str) -> Cause | None:
    """Return the cause that one of Slurm's final states stands for."""
    signature = limits.CGROUP_KILL if state == "OUT_OF_MEMORY" else BY_KIND.get(_SLURM_STATES.get(state, ""))
    return Cause(signature.kind, signature.message, signature.fix) if signature else None
