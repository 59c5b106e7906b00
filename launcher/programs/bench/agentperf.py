"""Runs a checkout of AgentPerf's client, and checks that it wrote figures for each concurrency."""

import argparse
import os
import shlex
import shutil
import tempfile
import time
from pathlib import Path

from launcher.programs import ProgramError
from launcher.programs.bench import tools
from launcher.programs.bench.folder import ResultsFolder
from launcher.programs.bench.recording import measuring_parser
from launcher.step_io import report


def main(argv: list[str]) -> int:
    parser = measuring_parser("agentperf")
    parser.add_argument("--checkout", type=Path, required=True)
    parser.add_argument("--config", type=Path, required=True)
    parser.add_argument("--concurrencies", required=True)
    args = parser.parse_args(argv)
    return tools.guarded(lambda: _run(args), args.url)


def _run(args: argparse.Namespace) -> int:
    tools.need_file(args.checkout / "agentperf" / "run.py", "agentperf_client_dir")
    tools.need_file(args.config, "agentperf_config")
    core = args.checkout / "rustcore" / "Cargo.toml"
    if missing := [name for name in ("uv", *["cargo"] * core.exists()) if not shutil.which(name)]:
        message = f"AgentPerf's client is built with {' and '.join(missing)}, which the benchmark's image lacks"
        raise ProgramError(message, "set benchmark.container_image to an image that has uv and cargo")
    if args.check:
        return 0
    logs = ResultsFolder(args.results.parent)
    with tempfile.TemporaryDirectory(prefix="pdctl-tool-") as folder, logs.staged(args.results.name) as results:
        # The checkout may be mounted read-only.
        env = {"UV_PROJECT_ENVIRONMENT": f"{folder}/env", "CARGO_TARGET_DIR": f"{folder}/target"}
        tools.run(["uv", "sync", "--frozen"], args.checkout, env)
        inside = ["uv", "run", "--no-sync"]
        if core.exists():
            tools.run([*inside, "maturin", "develop", "--release", "-m", core], args.checkout, env)
        flags = {
            "config": args.config,
            "base-url": args.url + os.environ.get("AGENTPERF_BASE_PATH", "/v1"),
            "model": args.model,
            "concurrencies": args.concurrencies,
            "results-dir": results,
            "request-log-path": results / "requests.jsonl",
        }
        words = [*(f"--{k}={v}" for k, v in flags.items()), *shlex.split(os.environ.get("AGENTPERF_EXTRA_ARGS", ""))]
        start = time.time()
        output = tools.run([*inside, "python", "agentperf/run.py", *words], args.checkout, env)
        times, phases = {"started_at": start, "ended_at": time.time()}, []
        for level in dict.fromkeys(args.concurrencies.split(",")):
            for path in sorted(results.glob(f"*__{level}u__*__traj*.json")) or [results / "absent"]:
                stats = tools.read_result(path, f"AgentPerf, at concurrency {level},", output)
                phases.append({"file": path.name, "concurrency": int(level), "stats": stats})
    logs.write_json("benchmark-rollup.json", {"benchmark": "agentperf", **times, "phases": phases})
    report("result", f"{len(phases)} phases in {args.results.name}/")
    return 0
