"""`pdctl fetch` asks the image about the recipe, in a job with no GPU, and `check` remembers the answer."""

import os

import pytest

from tests.cluster.test_fetch import requests
from tests.support import sglang
from tests.support.lab import fake_image
from tests.support.recipes import SGLANG, changed

#: Stands in for SGLang's parser, with the flags that pdctl passes and two that have converters of their own.
SERVER_ARGS = """
import argparse
def even(text):
    if text == "3":
        raise argparse.ArgumentTypeError("it must be even")
def on_gpu(text):
    raise argparse.ArgumentTypeError("no CUDA device is there")
class ServerArgs:
    def add_cli_args(parser):
        for name in "model-path served-model-name port nccl-port host tp-size".split():
            parser.add_argument(f"--{name}")
        for name in "disaggregation-mode disaggregation-bootstrap-port dist-init-addr".split():
            parser.add_argument(f"--{name}")
        parser.add_argument("--enable-metrics", action="store_true")
        parser.add_argument("--stream-interval", type=even)
        parser.add_argument("--random-seed", type=on_gpu)
"""
DYNAMO_ARGS = """
import argparse
from sglang.srt.server_args import ServerArgs
async def parse_args(words):
    parser = argparse.ArgumentParser()
    for name in ("request-plane", "dump-config-to"):
        parser.add_argument(f"--{name}")
    ServerArgs.add_cli_args(parser)
    parser.parse_args(words)
    raise SystemExit("the worker has started")
"""


@pytest.fixture
def recipe(login):
    files = {"sglang/__init__.py": "import torch\n__version__ = '9.9'\n", "sglang/srt/server_args.py": SERVER_ARGS}
    files |= {"torch.py": "class version: cuda = '12.9'\n", "dynamo/__init__.py": ""}
    files |= {"dynamo/sglang/args.py": DYNAMO_ARGS, "dynamo/sglang/main.py": ""}
    for name, text in files.items():
        (login.cwd / "code" / name).parent.mkdir(parents=True, exist_ok=True)
        login.write(f"code/{name}", text)
    image = fake_image(login.cwd / "image.sqsh", PATH=login.environment()["PATH"], PYTHONPATH=login.cwd / "code")
    return changed(SGLANG, model={"container": image})


def fetch(login, recipe, status=0):
    return login("fetch", "-f", login.write("recipe.yaml", recipe), "--json", status=status).objects


def check(login, recipe):
    """Return the severity, the code and the line of each error and warning."""
    found = login("check", login.write("checked.yaml", recipe), "--json", status=None).objects
    lines = (login.cwd / "checked.yaml").read_text().split("\n")
    return [(d["severity"], d["code"], lines[d["line"] - 1].split()[0]) for d in found if d["severity"] != "note"]


def with_flags(recipe, **flags):
    return changed(recipe, roles={"decode": {"args": flags}})


def test_an_answer_counts_until_something_changes(login, lab, recipe):
    odd, refusal = with_flags(recipe, stream_interval=3), [("error", "image-refuses", "stream_interval:")]
    assert check(login, odd) == []
    assert fetch(login, odd, status=1)[0]["status"] == "fetched"
    assert check(login, odd) == refusal
    assert login.refusal("launch", "-f", "recipe.yaml")["code"] == "image-refuses"

    even = with_flags(recipe, stream_interval=2)
    assert check(login, even) == []
    assert [fetch(login, even)[0]["status"] for _ in range(2)] == ["fetched", "cached"]
    assert requests(lab, login) == ["no gpu", "no gpu"]
    assert check(login, odd) == refusal
    assert check(login, changed(even, resources={"gpu_type": "gb300"})) == [("warning", "engine-fault", "container:")]

    assert check(login, changed(odd, dynamo={"install": True, "source": {"pypi": "1.6.1"}})) == []
    os.utime(recipe["model"]["container"], (1, 1))
    assert check(login, odd) == []


@pytest.mark.parametrize(
    ("main", "is_refused"),
    [
        ("from sglang.srt.moved import Merger", True),
        ("from sglang.srt.server_args import Gone", True),
        ("raise ImportError('libcuda.so.1: cannot open shared object file', name='sglang._C')", False),
        ("import pynvml_that_only_a_gpu_node_has", False),
        ("os.kill(os.getpid(), 11)", False),
    ],
)
def test_only_what_no_gpu_would_mend_is_refused(login, recipe, main, is_refused):
    login.write("code/dynamo/sglang/main.py", f"import os\n{main}\n")
    recipe = with_flags(recipe, random_seed=1)
    fetch(login, recipe, status=int(is_refused))
    assert check(login, recipe) == [("error", "image-refuses", "container:")] * is_refused


def test_the_setup_script_runs_first_and_makes_the_answer_less_sure(login, recipe):
    (login.cwd / "configs").mkdir()
    login.write("configs/patch.sh", "touch /patched\n")
    login.write(
        "code/dynamo/sglang/main.py", "import os\nif os.path.exists('/patched'):\n    import sglang.srt.moved\n"
    )
    patched = changed(recipe, setup_script="patch.sh")
    fetch(login, patched)
    assert (check(login, patched), check(login, recipe)) == ([("warning", "image-refuses", "container:")], [])


def test_an_image_that_cannot_run_here_is_not_refused(login, recipe):
    fake_image(login.cwd / "image.sqsh", PATH=login.cwd / "code")
    assert fetch(login, with_flags(recipe, stream_interval=3))[0]["status"] == "skipped"
    assert check(login, with_flags(recipe, stream_interval=3)) == []


@pytest.mark.sglang
def test_real_sglang_and_dynamo_answer(login):
    good = sglang.cpu_recipe(login.cwd)
    fake_image(login.cwd / "sglang.sqsh", PATH=f"{sglang.PYTHON.parent}:/usr/bin:/bin", **sglang.variables())
    bad = with_flags(good, **{"cuda-graph-config": '{"decode": 7}'})
    answer = fetch(login, bad, status=1)[0]
    assert (answer["sglang"], "dynamo" in answer) == (sglang.RELEASE, True)
    assert (check(login, bad), check(login, good)) == ([("error", "image-refuses", "cuda-graph-config:")], [])
