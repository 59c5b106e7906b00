"""Advice on failures that no signature knows: from where and when they arose, the lines beside them, and the recipe."""

import io
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from launcher.checks.flags.catalogue import shipped
from launcher.engines.base import find_engine
from launcher.measure.failed_requests import failure_keys, spoken_reasons
from launcher.recipe.lines import settings_in
from launcher.recipe.load import load_file
from launcher.runtime.diagnose.logscan import scan
from launcher.runtime.diagnose.parts import PARTS
from launcher.runtime.diagnose.settings import Settings
from launcher.runtime.diagnose.signatures import SIGNATURES
from tests.support.recipes import SGLANG, changed, write

LOADING, READY = "[10:00:00] Load weight begin.\n", "[10:01:00] The server is fired up and ready to roll!\n"
PREFILL, DECODE = "[10:02:00] Prefill batch, #new-seq: 1\n", "[10:02:01] Decode batch, #running-req: 1\n"


def crash(*frames, error="AssertionError", root="/sgl-workspace/sglang/python/sglang/srt/"):
    lines = [f'  File "{root}{frame.split(":")[0]}", line 1, in {frame.split(":")[1]}' for frame in frames]
    return "\n".join(["[10:05:00] Scheduler hit an exception: Traceback (most recent call last):", *lines, error, ""])


@pytest.fixture
def cause_of(tmp_path):
    def cause(log, prefill=None, env=None, **args):
        settings = None
        if args or env:
            decode = {"args": {name.replace("_", "-"): value for name, value in args.items()}, "env": env or {}}
            recipe = changed(SGLANG, roles={"decode": decode, "prefill": {"args": prefill or {}}})
            (loaded,) = load_file(str(write(tmp_path / "recipe.yaml", recipe)))
            settings = Settings.from_text(settings_in(loaded.source).to_text()).of("decode")
        return scan(io.BytesIO(log.encode())).cause(settings=settings)

    return cause


@pytest.mark.parametrize(
    ("frames", "flag"),
    [
        (["managers/scheduler.py:run", "speculative/eagle_worker.py:verify"], "speculative-algorithm"),
        (["mem_cache/storage/mooncake_store/mooncake_store.py:batch_set"], "hicache-storage-backend"),
        (["models/deepseek_v2.py:forward", "layers/moe/moe_runner/deep_gemm.py:run"], "moe-runner-backend"),
        (["layers/moe/token_dispatcher/deepep.py:dispatch_a"], "moe-a2a-backend"),
        (["managers/schedule_batch.py:retract_decode", "mem_cache/allocator.py:free"], "max-running-requests"),
        (["speculative/eagle_worker.py:draft", "layers/attention/trtllm_mla_backend.py:init"], "attention-backend"),
    ],
)
def test_the_innermost_part_is_named_first(cause_of, frames, flag):
    cause = cause_of(crash(*frames))
    assert cause.kind == "unknown" and flag in cause.fix.split("; ")[0]
    assert cause.raised_in == f"sglang/srt/{frames[-1]}"


def test_each_engine_has_its_own_flags(cause_of):
    assert "speculative-config" in cause_of(crash("v1/spec_decode/eagle.py:propose", root="/lib/vllm/")).fix
    assert "moe-config" in cause_of(crash("_torch/modules/fused_moe/a.py:f", root="/lib/tensorrt_llm/")).fix


def test_where_a_package_is_installed_names_no_part(cause_of):
    assert "lora" not in cause_of(crash("managers/scheduler.py:run", root="/home/lora/sglang/srt/")).fix
    assert cause_of(crash("speculative/eagle.py:f", root="/trainer/")).fix == "read the log around these lines"


def test_the_recipes_own_line_is_named_and_a_part_that_it_leaves_off_is_not(cause_of, tmp_path):
    log = crash("lora/layers.py:forward", "speculative/spec_info.py:is_none")
    cause = cause_of(log, enable_lora=True, prefill={"speculative-algorithm": "EAGLE"})
    assert cause.fix.startswith("run without enable-lora; ") and "speculative" not in cause.fix + cause.message
    (line,) = cause.recipe
    assert "enable-lora" in (tmp_path / "recipe.yaml").read_text().splitlines()[line.line - 1]
    # The engine may read the flag from a file.
    assert "speculative-algorithm" in cause_of(log, config="more.yaml").fix


def test_a_flag_that_no_table_has_is_found_by_its_name_or_its_value(cause_of):
    assert "without enable-warp-drive" in cause_of(crash("managers/warp_drive.py:go"), enable_warp_drive=True).fix
    missing = crash("managers/a.py:f", error="KeyError: '/scratch/dumps'")
    assert cause_of(missing, crash_dump_folder="/scratch/dumps").fix.startswith("change crash-dump-folder,")
    assert "enable-metrics" not in cause_of(crash("a/request_metrics.py:f"), enable_metrics=True).fix


@pytest.mark.parametrize("engine", ["sglang", "vllm"])
def test_the_tables_name_only_flags_that_the_engine_has(engine):
    known = shipped(find_engine(engine).flag_source)
    for part in PARTS[engine]:
        first = [names.split()[0].rstrip("*") for names in (part.switches, part.choices) if names]
        for name in (*first, *re.findall(r"\b[a-z]+(?:-[a-z]+){1,5}(?=: true)", part.other)):
            assert name in known.by_name, part.title


@pytest.mark.parametrize(
    ("before", "phase"),
    [
        ("", None),
        (LOADING, "loading"),
        (LOADING + PREFILL + DECODE + READY, "first_request"),
        (LOADING + READY + PREFILL, "first_request"),
        (LOADING + READY + PREFILL + PREFILL, "serving"),
        (DECODE * 100, "serving"),
        (LOADING + READY + DECODE + LOADING, "loading"),
    ],
)
def test_the_phase_is_that_of_the_moment_of_the_error(cause_of, before, phase):
    assert cause_of(before + crash("managers/scheduler.py:run") + DECODE).phase == phase


def test_a_worker_that_was_up_has_not_refused_its_arguments(cause_of):
    log = crash("mem_cache/a.py:alloc", error="AssertionError: The pool is full. Try to increase --pool-ratio.")
    assert cause_of(LOADING + log).kind == "engine_arguments"
    late = cause_of(LOADING + READY + log)
    assert late.kind == "unknown" and '"Try to increase --pool-ratio"' in late.fix


def test_a_programs_own_advice_is_passed_on_unless_it_is_followed_or_only_for_debugging(cause_of):
    log = crash("a.py:f", error="RuntimeError: no luck (run with NCCL_DEBUG=INFO, or set CUDA_LAUNCH_BLOCKING=1)")
    assert "says" not in cause_of(log).fix
    log += "Last error:\nThe fabric said no. Set NCCL_MNNVL_ENABLE=0 to go without it.\n"
    assert "NCCL_MNNVL_ENABLE=0" in cause_of(log).fix
    assert "NCCL_MNNVL_ENABLE=0" in cause_of(log, env={"NCCL_MNNVL_ENABLE": "1"}).fix
    assert "NCCL_MNNVL" not in cause_of(log, env={"NCCL_MNNVL_ENABLE": "0"}).fix


def test_the_line_before_an_effect_says_whose_it_is(cause_of):
    lost = "[10:05:00] Decode transfer failed for request rank=0\n"
    assert "hierarchical" in cause_of(f"[10:05:00] HiCache could not read rid=7\n{lost}{DECODE * 50}").fix
    assert "hierarchical" not in cause_of(f"[10:05:00] HiCache could not read rid=7\n{DECODE * 9}{lost}").fix


def test_an_import_in_dynamos_worker_is_blamed_on_the_pair(cause_of):
    def fix(error):
        return cause_of(crash("vllm/main.py:<module>", error=error, root="/lib/dynamo/")).fix

    assert "another release of vLLM" in fix("ImportError: cannot import name 'A' from 'vllm.inputs' (/lib/vllm)")
    assert "Dynamo" not in fix("ModuleNotFoundError: No module named 'vllm'")
    assert "Dynamo" not in fix("ModuleNotFoundError: No module named 'numpy.core'")


def test_advice_that_the_recipe_follows_is_left_out(cause_of):
    leak = "ValueError: pool memory leak detected! total=9"
    fix = cause_of(leak, enable_hierarchical_cache=True, speculative_algorithm=False).fix
    assert "without enable-hierarchical-cache" in fix and "speculative" not in fix and "offload" not in fix
    mismatch = "RuntimeError: Page size mismatch: prefill server has page_size=64"
    assert "same page-size" not in cause_of(mismatch, page_size=1, prefill={"page_size": 1}).fix
    unlike = cause_of(mismatch, page_size=1, prefill={"page_size": 64})
    assert "same page-size" in unlike.fix and sorted(line.value for line in unlike.recipe) == ["1", "64"]


def test_no_signature_tells_a_recipe_to_set_what_it_has_set(cause_of, tmp_path):
    fixes = [fix for one in SIGNATURES for fix in (one.fix, *dict(one.advice).values())]
    asked = [(fix, *found) for fix in fixes for found in re.findall(r"set ([\w.-]+)(?:=|: | to (?=@))(\S*\w)", fix)]
    assert len(asked) > 10
    for fix, name, value in asked:
        settings = Settings.from_text(
            json.dumps(
                ["r.yaml", [[name, name if name.isupper() else name.replace("_", "-"), "", value.strip('"'), 1]]]
            )
        )
        assert f"set {name}" not in settings.without_followed(fix), fix


def test_a_recipe_that_sets_nothing_loses_only_the_advice_to_take_a_named_setting_out():
    nothing = Settings("r.yaml", ())
    for clause in (one for s in SIGNATURES for fix in (s.fix, *dict(s.advice).values()) for one in fix.split("; ")):
        is_moot = re.match(r"(or )?((remove|unset|run without) \w+[-_]|give both roles the same \w+-)", clause)
        assert nothing.follow(clause) == bool(is_moot), clause


def test_with_no_frames_the_errors_words_count_and_then_what_had_just_begun(cause_of):
    assert "disable-custom-all-reduce" in cause_of(LOADING + "Fatal Python error: in custom_all_reduce.cuh:9").fix
    begun = LOADING + "[10:00:09] Capture cuda graph begin.\n"
    assert "disable-cuda-graph" in cause_of(begun + "TypeError: no").fix
    assert "disable-cuda-graph" not in cause_of(begun + DECODE * 9 + "TypeError: no").fix


def test_with_no_clue_the_optional_features_are_offered_as_such(cause_of):
    fix = cause_of(READY + "TypeError: no", speculative_algorithm="EAGLE", pp_size=1, page_size=64).fix
    assert "to narrow it down, run without each of these in turn: speculative-algorithm; " in fix


def test_a_refused_request_is_explained_by_the_servers_answer(cause_of):
    for answer in (
        '{"message":"Validation: Unsupported parameter(s): `min_p`"}',
        '{"detail":[{"loc":["body","min_p"]}]}',
    ):
        cause = cause_of(f"ERROR 3 requests failed: HTTP 400: {answer}")
        assert cause.kind == "request_refused" and "min_p" in cause.message and "min_p" in cause.fix


def test_a_long_prompt_does_not_explain_a_crash(cause_of):
    long = "[10:04:00] Input length (9000 tokens) exceeds the maximum allowed length (8000 tokens).\n"
    assert cause_of(READY + long + DECODE).kind == "prompt_too_long"
    assert cause_of(READY + long + crash("managers/scheduler.py:run")).kind == "unknown"


@given(st.lists(st.tuples(st.sampled_from([400, 503]), st.integers(0, 10**6), st.uuids()), min_size=1))
def test_lost_requests_are_counted_by_their_reason(failures):
    errors = [(f"HTTP {status}: request {name.hex}1 of {size} tokens", 1) for status, size, name in failures]
    keys = failure_keys(errors)
    statuses = [status for status, _, _ in failures]
    assert {int(one["error"][5:8]): one["count"] for one in keys["failure_reasons"]} == {
        status: statuses.count(status) for status in statuses
    }
    assert keys["first_error"] == errors[0][0]
    assert all(f"HTTP {status}" in spoken_reasons({**keys, "failed": len(errors)}) for status in statuses)
