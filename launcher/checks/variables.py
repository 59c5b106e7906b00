"""Environment variables: misspelt, overridden, never expanded, or with a value that their reader misreads."""

import re
import shlex
from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import groupby

from launcher.checks.flags import FlagFinding
from launcher.checks.flags.catalogue import shipped
from launcher.compiler.build import Build
from launcher.diagnostics import Diagnostic, choose_from, nearest
from launcher.engines.base import FlagSource, RoleConfig, find_engine
from launcher.plan import Plan
from launcher.recipe.document import Path
from launcher.recipe.redacted import redacted_values, variable_at
from launcher.secrets import HIDDEN
from launcher.sizes import parse_size

#: Mooncake tests only whether these are set.
PRESENCE = ("MC_FORCE_TCP", "MC_FORCE_HCA", "MC_FORCE_MNNVL", "MC_ENABLE_DEST_DEVICE_AFFINITY", "MC_STORE_USE_HUGEPAGE")
_CHOICES = {
    "MC_MTU": ("512", "1024", "2048", "4096"),
    "MC_STORE_HUGEPAGE_SIZE": ("2MB", "1GB"),
    "DYN_REQUEST_PLANE": ("tcp", "nats", "http"),
    "DYN_EVENT_PLANE": ("zmq", "nats"),
}
_PROTOCOLS = ("tcp", "rdma", "efa", "nvlink", "nvlink_intra", "nvmeof", "ascend", "cxl", "hip", "barex", "ub")
_WHOLE = ("MC_GID_INDEX", "NCCL_IB_GID_INDEX", "MC_IB_TC", "MC_IB_SL", "NCCL_IB_TC", "MC_MAX_MR_SIZE", "MC_SLICE_SIZE")
#: NCCL reads these as numbers, and falls back to its default on `true`.
_NCCL_SWITCHES = ("NCCL_MNNVL_ENABLE", "NCCL_CUMEM_ENABLE", "NCCL_NVLS_ENABLE", "NCCL_IB_DISABLE", "NCCL_P2P_DISABLE")
_OTHERS = """MOONCAKE_MASTER MOONCAKE_PROTOCOL MOONCAKE_DEVICE MOONCAKE_GLOBAL_SEGMENT_SIZE MOONCAKE_LOCAL_BUFFER_SIZE
    MOONCAKE_LOCAL_HOSTNAME MOONCAKE_TE_META_DATA_SERVER MOONCAKE_CONFIG_PATH MC_TE_METRIC MC_NUM_QP_PER_EP
    MC_TCP_BIND_ADDRESS WITH_NVIDIA_PEERMEM NCCL_DEBUG NCCL_IB_HCA NCCL_SOCKET_IFNAME GLOO_SOCKET_IFNAME NCCL_P2P_LEVEL
    NCCL_SHM_DISABLE UCX_NET_DEVICES UCX_TLS UCX_IB_GID_INDEX UCX_CUDA_IPC_ENABLE_MNNVL CUDA_VISIBLE_DEVICES
    PYTORCH_CUDA_ALLOC_CONF PYTORCH_ALLOC_CONF PYTHONUNBUFFERED HF_HUB_OFFLINE HF_HUB_CACHE TRTLLM_ENABLE_PDL
    TLLM_LOG_LEVEL TRTLLM_SERVER_DISABLE_GC TRTLLM_WORKER_DISABLE_GC DYN_SYSTEM_PORT"""
_KNOWN = frozenset((*PRESENCE, *_CHOICES, *_WHOLE, *_NCCL_SWITCHES, *_OTHERS.split()))
_OFF = ("0", "false", "no", "off", "")


def values(build: Build) -> Iterator[Diagnostic]:
    engine = find_engine(build.recipe.engine.type)
    flags = engine.flag_source if engine else None
    blocks: list[tuple[Path, Mapping[str, str]]] = [(("environment",), build.recipe.environment)]
    blocks += [(("roles", role, "env"), build.roles[role].spec.env) for role in build.roles]
    blocks += [(("services", n, "env"), s.env) for n, s in enumerate(build.recipe.services) if s.enabled]
    for block, env in blocks:
        for name, value in env.items():
            if finding := _judge(flags, name, value):
                yield build.source.say(finding.severity, finding.code, (*block, name), finding.message, finding.fix)


def overridden(role: RoleConfig) -> Iterator[Diagnostic]:
    shared = role.facts.recipe.environment
    for name, value in role.spec.env.items():
        if shared.get(name, value) != value:
            path = ("roles", role.name, "env", name)
            key = role.source.spell(path)
            message = f"{key} does nothing: the top-level environment sets {name} too, and overrides it"
            fix = f"remove {name} from the top-level environment, and set it in each role"
            yield role.source.warning("no-effect", path, message, fix)


def store_addresses(role: RoleConfig) -> Iterator[Diagnostic]:
    master, host = role.env.get("MOONCAKE_MASTER"), role.env.get("MOONCAKE_LOCAL_HOSTNAME")
    services = role.facts.recipe.services
    masters = [service for service in services if service.type == "mooncake-master" and service.enabled]
    if master and masters and master.value != masters[0].external:
        message = "MOONCAKE_MASTER is replaced by the address of the job's own master"
        fix = "remove MOONCAKE_MASTER, or remove the job's Mooncake master"
        yield role.source.warning("no-effect", master.path, message, fix)
    if host and "{" not in host.value and role.facts.nodes > 1 and not role.facts.is_local:
        message = f"MOONCAKE_LOCAL_HOSTNAME is {host.value} on every node, but it must be each node's own address, "
        message += "since other nodes connect to it"
        fix = 'remove MOONCAKE_LOCAL_HOSTNAME, or set it to "{node_ip}"'
        yield role.source.warning("bad-variable", host.path, message, fix)


@lru_cache(maxsize=4096)
def _judge(flags: FlagSource | None, name: str, value: str) -> FlagFinding | None:
    shown = f"{name} is {value[:60]!r}"
    if value.startswith("@"):
        return None
    if name in PRESENCE and value.lower() in _OFF:
        message = f"{shown}, but any value turns it on: Mooncake tests only whether it is set"
        return FlagFinding("warning", "switch-is-on", message, f"remove {name}")
    if name in _WHOLE and not re.fullmatch(r"-?[0-9]+", value):
        fix = f"write {parse_size(value)}" if parse_size(value) else f"write a whole number, or remove {name}"
        return FlagFinding("warning", "bad-variable", f"{shown}, but only its leading digits are read", fix)
    if name in _NCCL_SWITCHES and not value.isdecimal():
        return FlagFinding("warning", "bad-variable", f"{shown}, but NCCL reads only a number", 'write "1" or "0"')
    if name in _CHOICES and value.lower() not in (choice.lower() for choice in _CHOICES[name]):
        fix = choose_from(value, _CHOICES[name])
        return FlagFinding("error", "bad-variable", f"{shown}, which is not an allowed value", fix)
    if name == "MOONCAKE_PROTOCOL" and value not in _PROTOCOLS:
        message = f"{shown}, which is not one of Mooncake's transports"
        return FlagFinding("error", "bad-variable", message, choose_from(value, _PROTOCOLS[:2]))
    if re.search(r"\$\{?[A-Z_]{3,}", value) and not name.endswith(("_COMMAND", "_CMD")):
        message = (
            f"{name} has a $VARIABLE in its value, but no shell expands it, so the process gets the text as written"
        )
        fix = f"write the value in full, or export {name} in the setup script"
        return FlagFinding("warning", "bad-variable", message, fix)
    close = _misspelt(flags, name)
    message = f"{name} is not a variable that pdctl knows, and looks like a misspelling of {close}"
    return FlagFinding("warning", "unknown-variable", message, f"did you mean {close}?") if close else None


@lru_cache(maxsize=4096)
def _misspelt(flags: FlagSource | None, name: str) -> str | None:
    """Programs read far more variables than any list has, so only a slip of a letter or two is reported."""
    if name in _known(flags).get(len(name), ()):
        return None
    letters = name.upper()
    # Comparing with every known name is slow. A slip changes three letters at most, so one of these parts is intact.
    a, b, c, d = (letters[len(name) * part // 5 : len(name) * (part + 1) // 5] for part in range(1, 5))
    as_long = (k for length in range(len(name) - 2, len(name) + 3) for k in _known(flags).get(length, ()))
    near = [k for k in as_long if a in k or b in k or c in k or d in k]
    near = [k for k in near if k[:4] == letters[:4] or k[-6:] == letters[-6:]]
    near = [k for k in near if sum(abs(k.upper().count(x) - letters.count(x)) for x in {*k.upper(), *letters}) <= 3]
    close = nearest(name, sorted(near), max(0.9, 1 - 1.6 / len(name)))
    # A different digit, or SGL_ for SGLANG_, makes another variable, not a misspelling.
    return close if close and re.sub(r"\d", "", close) != re.sub(r"\d", "", name) else None


@lru_cache
def _known(flags: FlagSource | None) -> dict[int, set[str]]:
    names = sorted((*_KNOWN, *(shipped(flags).stored.variables if flags else ())), key=len)
    return {length: set(own) for length, own in groupby(names, len)}


def missing_secrets(build: Build) -> Iterator[Diagnostic]:
    source = build.source
    for path, text in redacted_values(source):
        name = setting = source.spell(path)
        # `--set` needs quotes around a key that has a dot in it.
        for key in path:
            if isinstance(key, str) and re.search(r"[.\[\]=]", key):
                setting = setting.replace(f".{key}", f'."{key}"', 1)
        option = "--set " + shlex.quote(f"{setting}=VALUE")
        if variable := variable_at(path, text):
            fix = f"run export {variable}=VALUE first, or add {option}"
        elif text.strip() == HIDDEN:
            fix = f"add {option}, or write the secret in a copy of this file"
        else:
            fix = f"write the secret in a copy of this file, or add {option} with the whole text as VALUE"
        message = f"{name} has {HIDDEN} in place of a secret, which pdctl left out when it stored this recipe"
        yield source.error("redacted", path, message, fix)


def secret_names(build: Build, plan: Plan) -> Iterator[Diagnostic]:
    """Every copy of a secret becomes a hole in the Plan, and a name, which the job records, cannot have one."""
    if not (build.source.secrets or build.site.secrets):
        return
    names = [plan.name, *(name for p in plan.steps for name in (p.name, p.role, p.stage, p.worker))]
    if not all(isinstance(name, str) for name in names):
        message = "a secret is also part of the name of the job or of one of its processes, so it cannot be hidden"
        fix = "choose another value for the secret, or remove it from the recipe and export it before you launch"
        yield build.source.error("secret", (), message, fix)
