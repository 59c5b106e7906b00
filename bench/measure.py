"""The measurements in bench/README.md. Run it from the repository's root: python -m bench.measure NAME

    accuracy   the load client's TTFT and TPOT against a server with known delays
    agreement  the load client against aiperf, on one deployment of Dynamo's mocker; agreement_alone has one stream
    rate       chunks for each second of CPU, of the load client and of aiperf
    requests   requests a second of the load client, each on a connection of its own, and the ports that it leaves held
    report     how long `pdctl report` takes over 1,000 results
    samples    its time and memory for the samples of a four-hour job, and of ten times that

`agreement` and `rate` need `aiperf` on PATH. Runs are repeated and the clients take turns, since a machine's load
moves every figure.
"""

import argparse
import contextlib
import json
import os
import resource
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from bench.speed import timed
from launcher.compiler.setup.model import tiny_model_files
from tests.results import clients
from tests.results.delay_server import serving
from tests.results.outputs import pdctl_job, put, result
from tests.results.sampled import sampled_job
from tests.support.command import BIN, Pdctl, Run, eventually
from tests.support.recipes import MOCKER, changed


def scratch(folder):
    return Path(tempfile.mkdtemp(dir=folder))


def tokenizer(folder):
    for file in tiny_model_files():
        put(folder / file.path, file.text)
    return folder / "model"


def only_result(ran):
    assert ran.status == 0, ran.out[-3000:]
    return ran.results[0]


def ours(folder, url, streams, rounds, isl, osl, seed=0, model="m", arrivals="inf", **options):
    words = [f"--concurrencies={streams}", f"--prompts-mult={rounds}", f"--isl={isl}", f"--osl={osl}"]
    words += ["--range-ratio=1", "--warmup-mult=0", "--processes=1", f"--seed={seed}", f"--model={model}"]
    words.append(f"--request-rate={arrivals}")
    return only_result(clients.measure(scratch(folder), "load", url, *words, **options))


def theirs(folder, url, streams, rounds, isl, osl, seed=0, model="m"):
    words = [f"--run=,{streams}", f"--model={model}", "--", "--endpoint-type=completions", "--streaming"]
    words += [f"--isl={isl}", f"--osl={osl}", f"--random-seed={seed}", "--extra-inputs=ignore_eos:true"]
    words += [f"--request-count={streams * rounds}", f"--num-dataset-entries={streams * rounds}"]
    words += ["--use-server-token-count", "--no-gpu-telemetry", "--no-server-metrics", "--workers-max=1"]
    # aiperf cannot load a tokenizer's folder in offline mode.
    options = {"tokenizer": tokenizer(folder), "env": {"HF_HUB_OFFLINE": ""}}
    return only_result(clients.measure(scratch(folder), "aiperf", url, *words, **options))


def spread(values, spec=",.2f"):
    return f"{statistics.median(values):{spec}} ({min(values):{spec}} to {max(values):{spec}})"


def accuracy(folder, repeats):
    """Streams of one length that start together stay together, and each burst queues at the server's one thread."""
    for streams, arrivals in ((1, "inf"), (32, 25), (32, "inf")):
        with serving(ttft=0.5, tpot=0.02) as url:
            runs = [ours(folder, url, streams, 5, 1024, 32, arrivals=arrivals) for _ in range(repeats)]
        for key, known in (("median_ttft_ms", 500), ("median_tpot_ms", 20)):
            errors = [100 * (run[key] / known - 1) for run in runs]
            print(f"{streams} streams, {arrivals} requests/s, {key} of {known}: error {spread(errors, '+.2f')} %")


@contextlib.contextmanager
def deployment(folder):
    """Yield the URL of a mocker deployment on this machine, at the speed of the engine that it simulates."""
    pdctl = Pdctl(scratch(folder))
    recipe = pdctl.write("recipe.yaml", changed(MOCKER, engine={"speedup_ratio": 1}))
    with pdctl.start("launch", "-f", recipe, "--local", stdout=subprocess.DEVNULL) as job:
        try:
            path = eventually(lambda: next(pdctl.cwd.glob("outputs/local-*"), None))
            yield Run(path).await_event("serving")["url"]
        finally:
            job.send_signal(signal.SIGINT)


def agreement(folder, repeats, streams=8):
    with deployment(folder) as url:
        ours(folder, url, 8, 1, 512, 16, 999, "tiny")
        text = {"tokenizer": tokenizer(folder), "python": [sys.executable]}
        pairs, load = [], (streams, max(48 // streams, 6), 512, 16 * streams)
        for seed in range(repeats):
            pairs.append((ours(folder, url, *load, seed, "tiny", **text), theirs(folder, url, *load, seed, "tiny")))
            keys = ("output_throughput", "median_ttft_ms", "median_tpot_ms")
            print(f"  {keys}: {[[round(side[key], 2) for key in keys] for side in pairs[-1]]}", flush=True)
    for key in ("output_throughput", "total_token_throughput", *(f"median_{k}_ms" for k in ("ttft", "tpot", "e2el"))):
        first, second = ([pair[side][key] for pair in pairs] for side in (0, 1))
        apart = statistics.median(first) / statistics.median(second) - 1
        print(f"{key}: pdctl {spread(first)}, aiperf {spread(second)}: {apart:+.1%}")


def agreement_alone(folder, repeats):
    """One stream, so that TTFT does not depend on which requests happen to be prefilled together."""
    agreement(folder, repeats, 1)


def cpu_seconds():
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime


def rate(folder, repeats):
    """A short run's CPU time is taken from a long one's, so that neither client is charged for starting."""
    rates = {ours: [], theirs: []}
    with serving(remember=0) as url:
        for client in [*rates] * repeats:
            costs = []
            for osl in (8, 2008):
                before = cpu_seconds()
                chunks = client(folder, url, 64, 1, 16, osl)["total_output_tokens"]
                costs.append((chunks, cpu_seconds() - before))
            rates[client].append((costs[1][0] - costs[0][0]) / (costs[1][1] - costs[0][1]))
            print(f"  {client.__name__}: (chunks, CPU seconds) {costs}", flush=True)
    print(f"chunks a CPU second: pdctl {spread(rates[ours], ',.0f')}, aiperf {spread(rates[theirs], ',.0f')}")


def ports_held(url):
    """Return how many of this machine's connections to `url` are in TIME_WAIT, which holds a port for a minute."""
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
    return sum(row[2].endswith(f":{int(url.rpartition(':')[2]):04X}") and row[3] == "06" for row in rows)


def requests(folder, repeats):
    """A run has more than twice as many requests as Linux has ports to send them from."""
    runs = []
    for _ in range(repeats):
        with serving(remember=0) as url:
            words = ["--isl=8", "--osl=2", "--prompts-mult=1000"]
            runs.append(only_result(clients.load(scratch(folder), url, *words, levels=64)) | {"held": ports_held(url)})
    for key in ("completed", "request_throughput", "held"):
        print(f"{key}: {spread([run[key] for run in runs], ',.0f')}")
    costs = [run["request_throughput"] / run["client_cpu_share"] for run in runs]
    print(f"requests for each second of the client's CPU: {spread(costs, ',.0f')}")


def report(folder, repeats):
    for job in range(200):
        points = [result(4**n, 900 * (n + 1) + job, 90 * 2**n, 8 + n + job / 50) for n in range(5)]
        pdctl_job(folder / "outputs", job, f"topology-{job}", points)
    for words in (["--json"], ["--csv", "r.csv", "--html", "r.html"]):
        walls, cpus = [], []
        for _ in range(repeats):
            start, before = time.perf_counter(), cpu_seconds()
            lines = Pdctl(folder)("report", "outputs", *words).out.splitlines()
            walls.append(time.perf_counter() - start)
            cpus.append(cpu_seconds() - before)
        assert "--json" not in words or sum(json.loads(line)["valid"] for line in lines) == 1000
        print(f"report {' '.join(words)}: {spread(walls)} s, of which CPU {spread(cpus)} s")


def samples(folder, repeats):
    """A rack's job: 18 workers of 4 GPUs, sampled each second, with ten points."""
    for hours in (4, 40):
        job = sampled_job(folder, hours, [{}] * 10, [{}] * 8, hours * 3600, [2**n for n in range(10)])
        size = sum(path.stat().st_size for path in job.rglob("*")) / 1e6
        runs = [timed(BIN / "pdctl", "report", job, "--html", folder / "r.html") for _ in range(repeats)]
        seconds, memory = (spread(values, ",.1f") for values in zip(*runs, strict=True))
        page = (folder / "r.html").stat().st_size / 1e3
        print(f"{hours} hours, {size:,.0f} MB of samples: {seconds} s, {memory} MB, a page of {page:,.0f} kB")


if __name__ == "__main__":
    measurements = {
        function.__name__: function
        for function in (accuracy, agreement, agreement_alone, rate, requests, report, samples)
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("name", choices=measurements)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="pdctl-bench-") as place:
        measurements[args.name](Path(place), args.repeats)
    print(f"{os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f}; median (least to most) of {args.repeats}")
