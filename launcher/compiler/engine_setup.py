"""How a role sets up its engine: each setting under one name, however it is spelt, and the ranks that they ask for."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from launcher.compiler.build import Build
from launcher.compiler.flags import flag_name
from launcher.recipe.document import Path

TP, PP, DP, EP = "tensor-parallel-size", "pipeline-parallel-size", "data-parallel-size", "expert-parallel-size"

#: The settings that rules read and that go by other names too. Their prefixes are resolved as argparse would.
SPELLINGS: dict[str, dict[str, tuple[str, ...]]] = {
    "sglang": {
        TP: ("tp-size", "tp"),
        PP: ("pp-size", "pp"),
        DP: ("dp-size", "dp"),
        EP: ("ep-size", "ep"),
        "attention-context-parallel-size": ("attn-cp-size",),
        "moe-data-parallel-size": ("moe-dp-size",),
        "decode-context-parallel-size": ("dcp-size",),
        "attn-dp-size": ("attention-data-parallel-size",),
        "dist-init-addr": ("nccl-init-addr",),
        "context-length": (),
        "page-size": (),
        "kv-cache-dtype": (),
        "mem-fraction-static": (),
        "chunked-prefill-size": (),
        "speculative-algorithm": (),
        "enable-dp-attention": (),
        "enable-hierarchical-cache": (),
        "disable-radix-cache": (),
        "disaggregation-transfer-backend": (),
    },
    "vllm": {
        TP: ("tp",),
        PP: ("pp",),
        DP: ("dp",),
        "enable-expert-parallel": ("ep",),
        "decode-context-parallel-size": ("dcp",),
        "prefill-context-parallel-size": ("pcp",),
        "max-model-len": (),
        "gpu-memory-utilization": (),
    },
}
#: All-to-all backends with which SGLang sets ep to tp, whatever the recipe says.
EP_FOLLOWS_TP = frozenset(
    ("deepep", "deepep_v2", "mooncake", "nixl", "mori", "megamoe", "pplx", "ascend_fuseep", "flashinfer")
)


class Setting(NamedTuple):
    """One flag, or one key of TensorRT-LLM's file. `key` is the recipe's own spelling."""

    key: str
    value: Any
    path: Path


class Variable(NamedTuple):
    value: str
    path: Path


@lru_cache(maxsize=4096)
def common_name(engine: str, key: str) -> str:
    name = flag_name(key)
    table = SPELLINGS.get(engine, {})
    spellings = {spelling: usual for usual, others in table.items() for spelling in (usual, *others)}
    if name in spellings:
        return spellings[name]
    longer = {usual for spelling, usual in spellings.items() if spelling.startswith(name)}
    return longer.pop() if len(longer) == 1 and len(name) > 3 else name


class Setup:
    """One role that has workers. They are all alike, so `worker`, the first, stands for them."""

    def __init__(self, b: Build, role: str) -> None:
        self.b, self.source, self.role = b, b.source, role
        self.engine = b.engine(role).type
        self.workers = b.layout.of(role)
        self.worker = self.workers[0]
        self.gpus, self.nodes = self.worker.gpu_count, len(self.worker.slots)
        self.block: Path = ("roles", role, "args")
        written = b.role(role)
        pairs = sorted((flag_name(key), key) for key in written.args)
        #: Everything that the role writes, in the order in which the engine gets it. The last spelling wins.
        self.written = [Setting(key, written.args[key], (*self.block, key)) for _, key in pairs]
        self.extra = list(_from_words(written.extra_args, ("roles", role, "extra_args")))
        self._settings: dict[str, Setting] = {}
        for setting in (*self.written, *self.extra):
            if setting.value is not None and setting.value is not False:
                self._settings[common_name(self.engine, setting.key)] = setting

    def __contains__(self, name: str) -> bool:
        return self.find(name) is not None

    def find(self, name: str) -> Setting | None:
        """Return a setting. `a.b` is the key b of a, whether a is a mapping, JSON text or written with the dot."""
        found = self._settings.get(name)
        if found or "." not in name:
            return found
        outer, _, inner = name.partition(".")
        parent = self._settings.get(outer)
        value = as_mapping(parent.value).get(inner) if parent else None
        if parent is None or value is None:
            return None
        path = (*parent.path, inner) if isinstance(parent.value, dict) else parent.path
        return Setting(f"{parent.key}.{inner}", value, path)

    def get(self, name: str, default: Any = None) -> Any:
        found = self.find(name)
        return found.value if found else default

    def on(self, name: str) -> bool:
        """Whether a switch is meant to be on. A switch with a value has a diagnostic of its own."""
        return str(self.get(name, False)).lower() not in ("false", "0", "no", "off", "none")

    def integer(self, name: str, default: int = 1) -> int:
        """Return a positive whole number. Any other value has a diagnostic of its own."""
        found = self.find(name)
        text = str(found.value) if found else ""
        return int(text) if text.isdecimal() and len(text) < 19 and int(text) > 0 else default

    def number(self, name: str) -> float | None:
        text = str(self.get(name))
        return float(text) if re.fullmatch(r"-?[0-9]{0,18}\.?[0-9]{1,18}", text) else None

    def path(self, *names: str) -> Path:
        """Return where the first of `names` that is set is written, or else the role's block."""
        return next((found.path for found in map(self.find, names) if found), self.block)

    def key(self, name: str) -> str:
        """Return a setting's name as the recipe spells it, or as it would."""
        found = self.find(name)
        return found.key if found else name.replace("-", "_") if self.engine == "trtllm" else name

    def show(self, name: str) -> str:
        return f"{self.key(name)} {self.get(name)}"

    @cached_property
    def env(self) -> dict[str, Variable]:
        """The recipe's variables for this role's workers. `environment` beats the role's own."""
        own = {k: Variable(v, ("roles", self.role, "env", k)) for k, v in self.b.role(self.role).env.items()}
        return own | {k: Variable(v, ("environment", k)) for k, v in self.b.recipe.environment.items()}

    @cached_property
    def tp(self) -> int:
        return self.integer(TP)

    @cached_property
    def pp(self) -> int:
        return self.integer(PP)

    @cached_property
    def attention_dp_name(self) -> str:
        return "attn-dp-size" if "attn-dp-size" in self else DP

    @cached_property
    def attention_dp(self) -> int:
        """The number of groups that attention splits the tensor-parallel ranks into."""
        if self.engine == "trtllm":
            return self.tp if self.on("enable-attention-dp") else 1
        split = self.engine == "sglang" and (self.on("enable-dp-attention") or "attn-dp-size" in self)
        return self.integer(self.attention_dp_name) if split else 1

    @cached_property
    def factors(self) -> tuple[str, ...]:
        """The settings whose product is the number of ranks. EP never multiplies."""
        if self.engine == "trtllm":
            return (TP, PP, "context-parallel-size")
        if self.engine == "vllm":
            return (TP, PP, DP, "prefill-context-parallel-size")
        return (TP, PP) if self.on("enable-dp-attention") and "attn-dp-size" not in self else (TP, PP, DP)

    @cached_property
    def ranks(self) -> int:
        ranks = 1
        for name in self.factors:
            ranks *= self.integer(name)
        return ranks

    @cached_property
    def ranks_are_known(self) -> bool:
        """False if a file that only the engine reads may set them, or one of the sizes is no number."""
        unreadable = any(name in self and not self.integer(name, 0) for name in self.factors)
        files = ("config", "disagg-config", "override-engine-args")
        return self.engine in ("sglang", "vllm", "trtllm") and not unreadable and not any(f in self for f in files)

    @property
    def local_ranks(self) -> int:
        """The ranks of one worker on one of its nodes."""
        return max(1, min(self.ranks, self.gpus) // self.nodes)

    @property
    def ep_follows_tp(self) -> bool:
        backend = str(self.get("moe-a2a-backend"))
        return backend in EP_FOLLOWS_TP or backend.startswith("flashinfer_")


def setups_of(b: Build) -> dict[str, Setup]:
    return {role: Setup(b, role) for role in dict.fromkeys(worker.role for worker in b.layout.workers)}


def as_mapping(value: Any) -> dict[str, Any]:
    """Return a mapping, or the one in JSON text. Anything else gives an empty one."""
    if isinstance(value, str):
        try:
            value = json.loads(value)
        except (ValueError, RecursionError):
            return {}
    return value if isinstance(value, dict) else {}


def _from_words(words: list[str], path: Path) -> Iterator[Setting]:
    starts = [at for at, word in enumerate(words) if re.match(r"--?[A-Za-z]", word)]
    for start, end in zip(starts, [*starts[1:], len(words)], strict=False):
        key, equals, value = words[start].partition("=")
        values = [value] if equals else words[start + 1 : end]
        yield Setting(key.lstrip("-"), values[0] if len(values) == 1 else values or True, (*path, start))
