"""Runs real SGLang on one GPU: aggregated, then as one prefill and one decode worker, which must answer alike.

    python3 tests/gpu/check.py [--model PATH | hf:NAME] [--flag NAME=VALUE ...]

Run it with the Python that has SGLang, sglang-router, Mooncake and pdctl. It needs no Slurm and no RDMA: both workers
share the GPU, and the KV cache goes over TCP. The exit status is 0 only if both jobs succeed with the same answers.
"""

import argparse
import json
import os
import random
import shlex
import subprocess
import sys
import tempfile
import urllib.request
from pathlib import Path

import yaml

WORDS = ["north", "copper", "window", "seven", "harbour", "violin", "maple", "thunder", "pencil", "orbit"]
#: The longer prompts fill many pages of the KV cache.
PROMPT_WORDS = (10, 10, 150, 150, 900, 900)
#: max-total-tokens leaves room for both workers. Without the prefix cache, both jobs compute each prompt whole.
FLAGS = {"served-model-name": "model", "max-total-tokens": 16384, "page-size": 64, "disable-radix-cache": True}


def recipes(model, flags):
    """Return the two recipes by name. Each of their nodes has one GPU, and a local run puts them all on GPU 0."""
    ask = shlex.join([sys.executable, str(Path(__file__).resolve()), "--ask"])
    common = {
        "schema": 2,
        "model": {"path": model, "container": "none"},
        "resources": {"gpus_per_node": 1},
        "frontend": {"type": "sglang-router", "enable_multiple_frontends": False},
        "benchmark": {"type": "custom", "command": ask},
    }
    whole = {"workers": 1, "args": FLAGS | flags}
    half = {"workers": 1, "args": FLAGS | {"disaggregation-transfer-backend": "mooncake_tcp"} | flags}
    roles = {"aggregated": {"agg": whole}, "disaggregated": {"prefill": half, "decode": half}}
    return {name: {"name": name, **common, "roles": own} for name, own in roles.items()}


def ask():
    """Run as the job's benchmark. The prompts all end alike, so an answer depends on KV that was transferred."""
    ending, answers = random.Random(0).choices(WORDS, k=30), []
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    for seed, count in enumerate(PROMPT_WORDS, 1):
        prompt = " ".join([*random.Random(seed).choices(WORDS, k=count), *ending])
        body = {"model": "model", "prompt": prompt, "max_tokens": 24, "temperature": 0, "ignore_eos": True}
        url, headers = os.environ["PDCTL_ROUTER_URL"] + "/v1/completions", {"Content-Type": "application/json"}
        with opener.open(urllib.request.Request(url, json.dumps(body).encode(), headers), timeout=600) as answer:
            answers.append(json.load(answer)["choices"][0]["text"])
    Path(os.environ["PDCTL_LOGS"], "answers.json").write_text(json.dumps(answers))


def run(name, recipe, folder):
    """Launch a recipe on this machine, and return its answers."""
    file = folder / f"{name}.yaml"
    file.write_text(yaml.safe_dump(recipe))
    if subprocess.call([sys.executable, "-m", "launcher", "launch", "--local", "-f", file, "-o", folder / name]):
        sys.exit(f"FAILED: the {name} job did not succeed")
    return json.loads((folder / name / "local-1" / "logs" / "answers.json").read_text())


def judge(expected, found):
    """Return what is wrong with the disaggregated job's answers, or None."""
    if len(set(expected)) == 1:
        return "the model gives one answer to every prompt, so it cannot show that the KV cache arrived"
    different = [f"{one!r} became {other!r}" for one, other in zip(expected, found, strict=True) if one != other]
    return f"{len(different)} of {len(expected)} answers differ: {'; '.join(different)}" if different else None


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="hf:Qwen/Qwen3-0.6B")
    parser.add_argument("--flag", action="append", default=[], metavar="NAME=VALUE", help="one more flag for SGLang")
    parser.add_argument("--ask", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.ask:
        return ask()
    flags = {name: yaml.safe_load(value or "true") for name, _, value in (flag.partition("=") for flag in args.flag)}
    folder = Path(tempfile.mkdtemp(prefix="pdctl-gpu-"))
    expected, found = (run(name, recipe, folder) for name, recipe in recipes(args.model, flags).items())
    if problem := judge(expected, found):
        sys.exit(f"FAILED: {problem}")
    return print(f"PASSED: both jobs gave the same {len(found)} answers; their output is in {folder}")


if __name__ == "__main__":
    main()
