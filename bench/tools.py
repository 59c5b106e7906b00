"""Runs the field's real tools as pdctl runs them, against Dynamo's mocker: python -m bench.tools [NAME...]

It needs aiperf, lm_eval and sgl-eval on PATH, and for the `sglang` ones the environment of scripts/sglang-env with
the `datasets` package added, or in the folder $EXTRA_PACKAGES. The questions are made up and the mocker's answers are
noise, so every score is near 0; what it shows is that each tool takes its flags, and that its result is read.
"""

import contextlib
import hashlib
import os
import signal
import sys
import tempfile
from pathlib import Path

from bench.measure import deployment, scratch, tokenizer
from tests.results import clients
from tests.results.outputs import put
from tests.support import sglang
from tests.support.command import Pdctl
from tests.support.recipes import MOCKER, SGLANG, argv, changed, plan_of

TRACE = [{"timestamp": 100 * n, "input_length": 600, "output_length": 8, "hash_ids": [1, 10 + n]} for n in range(10)]
SESSIONS = [{"session_id": f"s{n // 3}", "input_length": 100, "output_length": 8} for n in range(9)]
QUESTIONS = [
    {"question": f"{n}+1?", "answer": f"#### {n + 1}", "problem": "?", "expected_answer": "A"} for n in range(9)
]
JOBS = {
    "router": {"isl": 200, "osl": 8, "num_requests": 12, "concurrency": 3, "prefix_ratios": [0.5]},
    "mooncake-router": {"trace_file": "trace.jsonl"},
    "trace-replay": {"trace_file": "trace.jsonl", "concurrencies": [2]},
    "agentperf": {"trace_file": "sessions.jsonl", "concurrency": 2},
}
CLIENTS = ("lm-eval", "lm-eval-completions", "sgl-eval", "sglang-run-eval", "sglang-bench")


def job(folder, kind):
    pdctl = Pdctl(scratch(folder))
    put(pdctl.cwd / "trace.jsonl", TRACE)
    put(pdctl.cwd / "sessions.jsonl", SESSIONS)
    (run,) = pdctl.launch(changed(MOCKER, benchmark={"type": kind, **JOBS[kind]}), "--local")
    (row,) = pdctl("report", run.path, "--json").objects
    assert row["valid"], row
    return f"{row['completed']} requests, median TTFT {row['median_ttft']:.3f} s"


def client(folder, url, name):
    here = scratch(folder)
    # Each tool finds its questions where it would have cached them, and downloads nothing.
    data = put(here / ".cache/sgl_eval/gpqa/diamond.jsonl", QUESTIONS)
    put(data.with_suffix(".jsonl.sha256"), hashlib.sha256(data.read_bytes()).hexdigest())
    task = {"task": "sums", "dataset_path": "json", "dataset_kwargs": {"data_files": {"test": str(data)}}}
    task |= {
        "test_split": "test",
        "doc_to_text": "question",
        "doc_to_target": "answer",
        "output_type": "generate_until",
    }
    task |= {"metric_list": [{"metric": "exact_match", "aggregation": "mean", "higher_is_better": True}]}
    options = {"env": {"HOME": here, "EVAL_TASKS_DIR": put(here / "sums.yaml", task), "HF_DATASETS_OFFLINE": 1}}
    if name.startswith("sglang"):
        paths = os.pathsep.join(filter(None, (str(sglang.SHIM), os.environ.get("EXTRA_PACKAGES"))))
        options = {"env": sglang.VARIABLES | {"PYTHONPATH": paths}, "python": [sglang.PYTHON]}
    if name == "sglang-bench":
        benchmark = {"type": name, "isl": 64, "osl": 8, "concurrencies": [2], "num_requests": 6}
        words = argv(plan_of(changed(SGLANG, benchmark=benchmark)), "benchmark")
        words = ["--model=tiny", *words[words.index("--concurrencies") :]]
        ran = clients.measure(here, "sglang_bench", url, *words, tokenizer=tokenizer(here), **options)
    else:
        words = {
            "lm-eval": ["--eval=lm-eval"],
            "lm-eval-completions": ["--eval=gsm8k", "--api=completion", "--num-shots=1", "--temperature=0"],
            "sgl-eval": ["--eval=gpqa", "--repeat=2"],
            "sglang-run-eval": ["--eval=gsm8k", "--num-shots=2", "--repeat=2", "--api=completion"],
        }[name]
        words += [f"--url={url}", "--model=tiny", f"--logs={here}/logs", "--max-tokens=8", "--num-examples=4"]
        with contextlib.ExitStack() as undo:
            if name == "sglang-run-eval" and not (cached := Path("/tmp/test.jsonl")).exists():
                undo.callback(put(cached, QUESTIONS).unlink)
            ran = clients.run(here, "evaluate", *words, "--num-threads=2", **options)
    assert ran.status == 0, ran.out[-3000:]
    return ran.reports("result")[0]["message"]


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    names = sys.argv[1:] or [*JOBS, *CLIENTS]
    if unknown := set(names) - {*JOBS, *CLIENTS}:
        sys.exit(f"no such tool: {', '.join(unknown)}; choose from {', '.join([*JOBS, *CLIENTS])}")
    with tempfile.TemporaryDirectory(prefix="pdctl-bench-") as place, contextlib.ExitStack() as stack:
        url = stack.enter_context(deployment(Path(place))) if set(names) & set(CLIENTS) else None
        for name in names:
            print(f"{name}: {job(Path(place), name) if name in JOBS else client(Path(place), url, name)}", flush=True)
