"""No line of a log can hold up the supervisor, and none that a prompt wrote is taken for the engine's own."""

import importlib
import json
import pkgutil
import re
from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from launcher import programs, runtime, web
from launcher.compiler.watchers import _COMMON_PHASES
from launcher.engines.base import find_engine
from launcher.plan import Watch
from launcher.plugins import ENGINES
from launcher.runtime.diagnose import history
from launcher.runtime.diagnose import signature as patterns
from launcher.runtime.supervise import child as engine_log
from launcher.runtime.supervise.child import SlowPattern, fatal_line_in
from launcher.tail import Tail, last_lines
from tests.support.work import TooMuchWork, at_most

ENGINES = [find_engine(name) for name in ENGINES.built_in]
WATCH = Watch(fatal=tuple(line for engine in ENGINES for line in engine.fatal_lines))
CRASH = "Scheduler hit an exception: Traceback (most recent call last):"


def nearly_matching(pattern, length=1 << 17):
    """Yield long lines that repeat the starts of a pattern's words, which is what makes a search backtrack."""
    text = re.sub(r"\\[dwS]", "1", re.sub(r"\(\?(?:P<\w+>|[a-z]*[:)]|<?[!=])|\{[0-9,]+\}|\\b", "|", pattern))
    words = [word for word in re.split(r"[][()|*+?^$\\.]+", text) if word]
    starts = {glue.join(words[:count]) + glue for count in range(1, 6) for glue in ("", " ")}
    for unit in sorted({*starts, *words[:6], " ", "1", "'", "\\"} - {""}):
        yield unit * (length // len(unit))


def assert_is_quick(pattern, search):
    """A quadratic search of such a line costs as much as tens of thousands of linear ones."""
    for line in nearly_matching(pattern):
        with at_most(1000, f"{pattern} on {line[:40]!r}"):
            search(line)


def test_a_pattern_that_backtracks_is_found():
    pattern = r"(?i)loading[\w -]*(?:shards|weights)[\w ]*: +([0-9]+)%"
    with pytest.raises(TooMuchWork):
        assert_is_quick(pattern, re.compile(pattern).search)


def test_the_engines_patterns_are_quick():
    found = {pattern for pattern, _ in _COMMON_PHASES}
    for engine in ENGINES:
        signals = engine.signals
        found |= {*engine.fatal_lines, *dict(engine.phases), *signals.work_lines, *signals.pause_lines}
    for pattern in found:
        assert_is_quick(pattern, re.compile(pattern).findall)
    for pattern in WATCH.fatal:
        assert_is_quick(pattern, lambda line: fatal_line_in(f"'{line} {CRASH}", WATCH))


def test_the_signatures_are_quick():
    for pattern in history.PATTERNS:
        assert_is_quick(pattern, lambda line, pattern=pattern: patterns.matches(pattern, line[: 1 << 13]))


def test_every_other_pattern_that_runs_in_a_job_is_quick():
    found = (info for top in (runtime, programs) for info in pkgutil.walk_packages(top.__path__, top.__name__ + "."))
    modules = [web, *(importlib.import_module(info.name) for info in found)]
    regexes = {value for module in modules for value in vars(module).values() if isinstance(value, re.Pattern)}
    assert len(regexes) > 10

    def search(regex, line):
        return regex.search(line[: 1 << 15].encode() if isinstance(regex.pattern, bytes) else line[: 1 << 15])

    for regex in regexes:
        text = regex.pattern.decode() if isinstance(regex.pattern, bytes) else regex.pattern
        assert_is_quick(text, partial(search, regex))


@pytest.mark.parametrize(
    "line",
    [
        CRASH,
        f"[2026-01-02 03:04:05 DP3 TP3 EP3] {CRASH}",
        f"Loading shards:  42%|##  | 42/100[2026-01-02 03:04:05 TP0] {CRASH}",
        f"\x1b[2m2026-01-02T03:04:05Z\x1b[0m \x1b[31mERROR\x1b[0m scheduler.run_scheduler_process: {CRASH}",
        f"it's 'done', said rank 0: {CRASH}",
        json.dumps({"time": "2026-01-02", "level": "ERROR", "message": CRASH + "\n  File 'x'"}),
        "(EngineCore_DP0 pid=7) ERROR 01-02 03:04:05 [core.py:708] EngineCore failed to start.",
    ],
)
def test_an_engines_own_fatal_line_is_found(line):
    assert fatal_line_in(f"before\n{line}\nafter", WATCH)


@settings(max_examples=30)
@given(st.text(), st.sampled_from([CRASH, "EngineCore failed to start", f"\n[TP0] {CRASH}\n"]), st.integers(0, 3000))
def test_no_prompt_that_is_logged_is_a_fatal_line(before, phrase, padding):
    prompt = "x" * padding + before + phrase
    logged = [
        f"[2026-01-02 03:04:05] Receive: obj=GenerateReqInput(rid='1', text={prompt!r})",
        json.dumps({"event": "request.received", "obj": {"text": prompt}}),
        json.dumps({"level": "INFO", "message": f"Received request 1: prompt: {prompt!r}"}),
        f"INFO request={json.dumps({'prompt': prompt})}",
    ]
    assert fatal_line_in("\n".join(logged), WATCH) is None
    assert fatal_line_in("\n".join([*logged, CRASH]), WATCH) == CRASH


def test_a_logged_prompt_that_arrives_in_pieces_is_no_fatal_line(tmp_path):
    log = tmp_path / "log"
    log.write_text("Receive: obj=GenerateReqInput(text='" + "word " * 20_000)
    tail = Tail(log, repeats_start=True)
    lines = tail.lines()
    with open(log, "a") as stream:
        print(f"{CRASH}')", file=stream)
    lines += tail.lines()
    assert len(lines) == 2 and fatal_line_in("\n".join(lines), WATCH) is None


def test_a_recipes_own_pattern_counts_in_quotes_and_cannot_run_for_ever(monkeypatch):
    own = Watch(fatal=("broken", "(a+)+b"), recipes_own=("broken", "(a+)+b"))
    assert fatal_line_in("state='broken'", own) == "state='broken'"
    monkeypatch.setattr(engine_log, "_PATTERN_SECONDS", 0.2)
    with pytest.raises(SlowPattern):
        fatal_line_in("a" * 100, own)


def test_a_last_line_needs_no_newline(tmp_path):
    (tmp_path / "log").write_text("first\nlast")
    assert last_lines(tmp_path / "log", 8) == ("first", "last")
