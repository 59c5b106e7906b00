"""`sessions`: conversations of many turns, from a trace or from a few numbers, sent by pdctl's own client."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

from msgspec import structs

from launcher.diagnostics import Diagnostic, Severity
from launcher.durations import seconds_in
from launcher.engines.base import RoleConfig
from launcher.holes import LOGS, PYTHON, Text
from launcher.measure.sessions.generated import Between, Generated, SessionShape
from launcher.measure.sessions.script import Script
from launcher.recipe.flags import options
from launcher.recipe.schema import SessionsBlock
from launcher.steps import Container, Step
from launcher.values import replace
from launcher.workloads.base import OwnClient, Target, checked, stem_of

if TYPE_CHECKING:
    from launcher.measure.sessions.traces import Trace
    from launcher.sizing.system import SessionTraffic

#: The headers by which Dynamo, SMG and SGLang's routers, and vLLM's router keep a session with its worker.
SESSION_HEADERS = ("X-Dynamo-Session-ID", "X-SMG-Routing-Key", "X-Session-ID")
_TRACE = ("benchmark", "trace_file")
#: `check` reads a trace up to this size, in under a second. A larger one is read before a launch.
_SMALL_TRACE_BYTES = 32 << 20
_MOST_TOKENS, _MOST_TURNS, _MOST_SECONDS = 10**7, 10**5, 7 * 86400


#: Equal sessions are one object, so that what was predicted for them is found again.
_generated = lru_cache(maxsize=32)(Generated)


class OfSessions(OwnClient):
    """What the two clients of sessions have in common: a concurrency is a number of sessions, and a point a time."""

    has_sessions, may_pause, repeats_prompts = True, False, False
    search_keys = "first most points screen screens full_points"
    default_duration = "10m"

    @property
    def seconds(self) -> float:
        return seconds_in(self.settings.duration or self.default_duration)

    @property
    def least_seconds(self) -> float:
        settings = self.settings
        # A search needs a few screens, and a full point.
        searching = 0.3 * (settings.auto.screens != 0) + (settings.auto.full_points != 0)
        return self.seconds * (searching if settings.is_auto else len(self.levels))

    @property
    def empties_caches(self) -> bool:
        """What a collapsed point leaves in a store would slow the next."""
        return self.settings.is_auto

    def idle_keys(self) -> Iterator[tuple[str, str]]:
        if not self.settings.is_auto:
            yield "auto", "concurrencies is not auto"

    def sweep_options(self) -> dict[str, Text | None]:
        """Raises Refusal."""
        screen = self.settings.auto.screen if self.settings.is_auto else None
        if screen and not 1 <= seconds_in(screen) <= self.seconds:
            message = f"benchmark.auto.screen is {screen}, and a screen lasts from a second to benchmark.duration"
            raise self.mistake(message, "write a shorter time, or remove it", "auto", "screen")
        if self.settings.is_auto and self.settings.auto.screens == 0 and not self.settings.auto.first:
            message = "benchmark.auto.screens is 0, so nothing says where the full points are to start"
            raise self.mistake(message, "add benchmark.auto.first, or remove screens", "auto", "screens")
        return super().sweep_options() | {"screen-seconds": f"{seconds_in(screen):g}" if screen else None}

    def player_options(self, target: Target) -> list[str]:
        """Return what pdctl's own client must know of the routers and the workers."""
        headers = dict.fromkeys((*SESSION_HEADERS, self.recipe.frontend.nginx_session_affinity_header))
        return ["--ask-for-tiers"] * target.has_sglang_api + [f"--header={name}" for name in headers]

    def require_points(self) -> None:
        self.require("concurrencies")
        if not 1 <= self.seconds <= _MOST_SECONDS:
            message = f"benchmark.duration is {self.settings.duration}, and a point lasts from a second to a week"
            raise self.mistake(message, "write a time such as 10m", "duration")

    def trace_on_host(self, container: Container | None) -> str:
        """Recipes name a file as the host does, or as a mount of the container does."""
        written = self.settings.trace_file or ""
        mounted = container.on_host(written) if container and written.startswith("/") else None
        return mounted if isinstance(mounted, str) else self.site.absolute(written)

    def session_traffic(self, container: Container | None, is_quick: bool) -> SessionTraffic | None:
        stamps = stamps_of(path := self.recorded_sessions(container))
        trace = _read(path, stamps) if stamps and (_is_small(stamps) or not is_quick) else None
        return self._playing(trace, trace.longest) if trace and not isinstance(trace, Diagnostic) else None

    def recorded_sessions(self, container: Container | None) -> str:
        """Return the path of what it replays, or nothing."""
        return self.trace_on_host(container) if self.settings.trace_file else ""

    def _playing(self, script: Script, longest: tuple[int, int]) -> SessionTraffic:
        from launcher.sizing.system import SessionTraffic

        return SessionTraffic(script, self.seconds, self.settings.warm_start, self.settings.seed, longest)

    def check(self, roles: Mapping[str, RoleConfig]) -> Iterator[Diagnostic]:
        return self._check_file(roles, is_small=True)

    def preflight(self, roles: Mapping[str, RoleConfig]) -> Iterator[Diagnostic]:
        return self._check_file(roles, is_small=False)

    def check_trace(self, trace: Trace, roles: Mapping[str, RoleConfig]) -> Iterator[Diagnostic]:
        return self.check_lengths(*trace.longest, roles, "the trace's longest request has", "use a shorter trace")

    def check_lengths(
        self, prompt: int, answer: int, roles: Mapping[str, RoleConfig], what: str, other_fix: str
    ) -> Iterator[Diagnostic]:
        for role in roles.values():
            if 0 < role.context_length < (needed := role.context_needed(prompt, answer)):
                message = f"{what} {prompt + answer:,} tokens, and the context length of {role.name} is "
                message += f"{role.context_length:,} ({role.key(role.context_flag)})"
                fix = f"raise {role.key(role.context_flag)} to {needed}, or {other_fix}"
                # Only some requests are so long.
                severity: Severity = "warning" if self.max_failure_rate else "error"
                yield self.source.say(severity, "context-too-short", role.path(role.context_flag), message, fix)

    def _check_file(self, roles: Mapping[str, RoleConfig], is_small: bool) -> Iterator[Diagnostic]:
        if not (self.settings.trace_file and roles):
            return
        path = self.trace_on_host(next(iter(roles.values())).facts.container)
        stamps = stamps_of(path)
        if is_small != _is_small(stamps):
            return
        if not os.path.exists(path):
            if not any(path.startswith(self.site.absolute(top)) for top in self.site.cluster.node_local_paths):
                yield self.source.error("missing-path", _TRACE, f"the trace {path} does not exist", "correct the path")
        elif isinstance(trace := _read(path, stamps), Diagnostic):
            yield replace(trace, variant=self.source.variant)
        else:
            yield from self.check_trace(trace, roles)


def stamps_of(path: str) -> tuple[tuple[str, int, int], ...]:
    """Return the name, size and time of a file, or of what a folder holds."""
    try:
        files = [entry.path for entry in os.scandir(path)] if os.path.isdir(path) else [path]
        return tuple((file, (info := os.stat(file)).st_size, info.st_mtime_ns) for file in files)
    except (OSError, ValueError):
        return ()


def _is_small(stamps: Sequence[tuple[str, int, int]]) -> bool:
    return 0 < sum(size for _, size, _ in stamps) <= _SMALL_TRACE_BYTES


@lru_cache(maxsize=2)
def _read(path: str, stamps: object) -> Trace | Diagnostic:
    """The topologies of a sweep share their trace, so it is read again only if its `stamps` have changed."""
    from launcher.measure.sessions.documents import BadTrace
    from launcher.measure.sessions.traces import read_trace

    try:
        return read_trace(path)
    except BadTrace as error:
        return Diagnostic("error", "bad-trace", error.file, error.line, error.problem, error.fix)


class Sessions(OfSessions):
    """It needs no tokenizer, so it runs on the host, where the trace is."""

    reads = (
        "concurrencies auto duration warm_start trace_file sessions limits seed use_chat_template "
        "reuse_http_connections client_processes max_failure_rate"
    )
    holds_connections = proves_deployment = True

    @property
    def folder(self) -> str:
        return "sessions" + (f"_{stem_of(self.settings.trace_file)}" if self.settings.trace_file else "")

    @property
    def traffic(self) -> str:
        settings = self.settings
        shape = {} if settings.trace_file else structs.asdict(settings.sessions or SessionsBlock())
        shape |= {"think": f"{seconds_in(shape['think']):g}s"} if shape else {}
        own = {**shape, "duration": f"{self.seconds:g}s", "warm_start": settings.warm_start}
        own |= {key: getattr(settings, key) for key in ("use_chat_template", "reuse_http_connections")}
        return " ".join(f"{key}={value}".replace(" ", "") for key, value in own.items())

    @property
    def shape(self) -> SessionShape:
        """Raises Refusal."""
        block = self.settings.sessions or SessionsBlock()
        first, turn, turns, output = (self._between(block, key) for key in ("first", "turn", "turns", "output"))
        shape = SessionShape(block.shared, first, turn, turns, output, seconds_in(block.think))
        if sum(shape.longest) > _MOST_TOKENS or turns[1] > _MOST_TURNS:
            message = f"a session can reach {turns[1]:,} turns and {sum(shape.longest):,} tokens"
            raise self.mistake(message, f"keep it within {_MOST_TURNS:,} turns and {_MOST_TOKENS:,} tokens", "sessions")
        return shape

    def session_traffic(self, container: Container | None, is_quick: bool) -> SessionTraffic | None:
        if self.settings.trace_file:
            return super().session_traffic(container, is_quick)
        return self._playing(_generated(self.shape, self.settings.seed), self.shape.longest)

    def _between(self, block: SessionsBlock, key: str) -> Between:
        written = getattr(block, key)
        pair = [written] * 2 if isinstance(written, int) else written
        if len(pair) != 2 or pair[0] > pair[1]:
            fix = "write one number, or the least and the most, as in [256, 1024]"
            raise self.mistake(f"benchmark.sessions.{key} is {str(written)[:60]}", fix, "sessions", key)
        return pair[0], pair[1]

    def idle_keys(self) -> Iterator[tuple[str, str]]:
        yield from super().idle_keys()
        yield "container_image", "it runs on the host"
        if self.settings.trace_file:
            yield "sessions", "trace_file gives the sessions"

    def check(self, roles: Mapping[str, RoleConfig]) -> Iterator[Diagnostic]:
        yield from super().check(roles)
        if roles and not self.settings.trace_file:
            yield from self.check_lengths(*self.shape.longest, roles, "a session can reach", "shorten the sessions")

    def steps(self, target: Target) -> list[Step]:
        self.require_points()
        benchmark, container = self.settings, target.client.container
        client = replace(target.client, container=None, env={**target.client.env, "PDCTL_LOGS": LOGS})
        on_host = structs.replace(target, client=client, python=PYTHON, model="")
        settings: dict[str, Text | None] = {
            **self.sweep_options(),
            "seconds": f"{self.seconds:g}",
            "trace": self.trace_on_host(container) if benchmark.trace_file else None,
            "shape": None if benchmark.trace_file else json.dumps(self.shape._asdict(), separators=(",", ":")),
            "seed": str(benchmark.seed),
            "processes": str(benchmark.client_processes) if benchmark.client_processes else None,
        }
        switches = {
            "cold-start": not benchmark.warm_start,
            "chat-template": benchmark.use_chat_template,
            "reuse-connections": benchmark.reuse_http_connections,
        }
        argv = [*self.measuring_command(on_host, "sessions"), *options(settings)]
        argv += [*self.player_options(target), *(f"--{name}" for name, on in switches.items() if on)]
        return checked(on_host.step(argv)) if benchmark.trace_file else [on_host.step(argv)]
