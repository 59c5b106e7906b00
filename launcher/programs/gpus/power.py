"""The tasks of a recipe's `telemetry` block: a check before the model loads, and the package after the benchmark."""

import argparse
import json
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from launcher.programs import ProgramError
from launcher.programs.bench.folder import ResultsFolder
from launcher.programs.gpus.package import Gpu, manifest, read_windows, windows_for_results, write_samples
from launcher.programs.gpus.samples import SampledNode, read_node, readings
from launcher.step_io import fail, report

_KIND = "telemetry_missing"
_WITHOUT = "to run without it, launch with --set telemetry.required=false"
#: How long the samples that follow the last point may take to show on this node.
_LAST_SAMPLE_SECONDS = 15
#: A sampler with a reading this recent is at work, even if its clock could not be corrected.
_RECENT_SECONDS = 300
_EXPLAINED = {
    "measurement_window_missing": "a point has no window, and no result that says when it began and ended",
    "measurement_window_not_bracketed": "a GPU has no sample from before or after a point",
    "sample_gap_exceeded": "a GPU has no sample for over 3 s of a point",
    "expected_device_missing": "a GPU has no samples",
    "conflicting_worker_roles": "prefill and decode share a GPU",
}


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="power", allow_abbrev=False)
    parser.add_argument("--job", type=Path, required=True, help="the job's directory, which has the samples")
    parser.add_argument("--logs", type=Path, required=True, help="the benchmark's logs/, which gets the package")
    parser.add_argument("--package", default="", help="the package's folder in --logs")
    parser.add_argument("--slot", nargs=2, action="append", default=[], metavar=("HOST", "JSON"))
    parser.add_argument("--required", action="store_true")
    parser.add_argument("--check", type=float, metavar="SECONDS", help="only see that every GPU's power is sampled")
    parser.add_argument("--benchmark", default="")
    parser.add_argument("--concurrencies", type=int, nargs="*", default=[])
    for name in ("job-id", "name", "version"):
        parser.add_argument(f"--{name}", default="")
    args = parser.parse_args(argv)
    try:
        _pack(args) if args.check is None else _check(args)
    except ProgramError as error:
        if args.required:
            return fail(str(error), **error.fields)
        report("warning", str(error))
    return 0


def _check(args: argparse.Namespace) -> None:
    if args.package:
        # A custom benchmark writes its windows there.
        (args.logs / args.package / "windows").mkdir(parents=True, exist_ok=True)
    if not args.required:
        return
    samples = args.job / "logs"
    silent = _await_samples(samples, lambda: _gpus(samples, args.slot), time.time() - _RECENT_SECONDS, args.check)
    if silent:
        gpu, node = silent[0], read_node(samples, silent[0].node)
        why = (node.problem or "the driver gives no figure for it") if node else "the node's sampler has not started"
        message = f"telemetry is required, and the power of GPU {gpu.number} on {gpu.host} cannot be read: {why}"
        fix = f"see that nvidia-smi shows the power in a job on that node; {_WITHOUT}"
        raise ProgramError(message, fix, [f"{one.host}: GPU {one.number}" for one in silent[:20]], _KIND)


def _pack(args: argparse.Namespace) -> None:
    samples, package, folder = args.job / "logs", args.logs / args.package, ResultsFolder(args.logs)
    have = {window.concurrency for window in read_windows(package, args.logs, args.benchmark)}
    for name, window in windows_for_results(args.logs, args.benchmark, have).items():
        folder.write_json(f"{args.package}/windows/{name}", window)
    windows = list(read_windows(package, args.logs, args.benchmark))
    gpus = _gpus(samples, args.slot)
    end = max((window.end for window in windows if not window.fault), default=0)
    _await_samples(samples, lambda: [gpu for gpu in gpus if gpu.device], end, _LAST_SAMPLE_SECONDS)
    levels = list(dict.fromkeys(args.concurrencies)) or sorted({window.concurrency for window in windows} - {0})
    nodes = [read_node(samples, node) or SampledNode("") for node in sorted({gpu.node for gpu in gpus})]
    about = {"producer_version": args.version, "job_id": args.job_id, "run_name": args.name, "required": args.required}
    with folder.staged(args.package) as place:
        write_samples(place / "samples.csv", samples, gpus, windows)
    written = manifest(about, args.benchmark, levels, nodes, gpus, windows)
    folder.write_json(f"{args.package}/manifest.json", written)
    if reasons := written["reason_codes"]:
        why = "; ".join(_EXPLAINED.get(code, code.replace("_", " ")) for code in reasons)
        fix = f"read {args.package}/manifest.json among the benchmark's logs; {_WITHOUT}"
        raise ProgramError(f"the power package cannot be published: {why}", fix, reasons, _KIND)


def _gpus(samples: Path, slots: Sequence[Sequence[str]]) -> list[Gpu]:
    found: dict[tuple[int, int], Gpu] = {}
    for host, text in slots:
        assignment: dict[str, Any] = json.loads(text)
        index, numbers = assignment.pop("node"), assignment.pop("gpus")
        devices = node.devices if (node := read_node(samples, index)) else []
        for number in numbers:
            new = Gpu(index, number, node.host if node else host, devices[number] if number < len(devices) else None)
            found.setdefault((index, number), new).assignments.append(assignment)
    return list(found.values())


def _await_samples(samples: Path, wanted: Callable[[], list[Gpu]], since: float, seconds: float) -> list[Gpu]:
    """Wait until each GPU has a reading of its power from `since` or later. Return those that have none."""
    deadline = time.monotonic() + seconds
    while True:
        gpus = wanted()
        nodes = {gpu.node: read_node(samples, gpu.node) for gpu in gpus}
        heard = {(n, r.gpu) for n in nodes for r in readings(samples, n, since) if r.power_w is not None}
        silent = [gpu for gpu in gpus if (gpu.node, gpu.number) not in heard]
        hopeless = [gpu for gpu in silent if nodes[gpu.node] and not gpu.device]
        if hopeless or not silent or time.monotonic() > deadline:
            return hopeless or silent
        time.sleep(0.2)
