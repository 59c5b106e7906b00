"""The manual's first job, as its page gives it, on the lab. The registry, the Hub and enroot are stand-ins."""

import subprocess
import sys

import pytest

from launcher.compiler.setup.model import tiny_model_files
from tests.support import hubs
from tests.support.command import BIN
from tests.support.manual import follow

LOGIN = "10.77.0.250"
LAUNCH = "pdctl launch -f recipe.yaml --wait"
#: The lab has no GPU for SGLang. The job keeps the recipe's model, image, workers and benchmark.
WITH_THE_MOCKER = (
    " --set engine=mocker --set frontend.type=dynamo --set dynamo.install=false"
    " --unset roles.prefill.args --unset roles.decode.args"
)


@pytest.fixture
def image(login, tmp_path_factory):
    """Serve an image and the page's model from outside the user's folder, and return the image's name."""
    site = tmp_path_factory.mktemp("site")
    served, tools = site / "served", site / "tools"
    hubs.push(served, "v0.5.21", "first", variables=[f"PATH={BIN}:/usr/bin:/bin"])
    hubs.publish(served, "main", {file.path.rpartition("/")[2]: file.text for file in tiny_model_files()})
    (served / "Qwen").mkdir()
    (served / "Qwen/Qwen3-8B").symlink_to(served / "org/model")
    command = [*login.prefix, sys.executable, hubs.__file__, served, LOGIN]
    with subprocess.Popen(command, env=login.environment(), stdout=subprocess.PIPE, text=True) as server:
        host = f"{LOGIN}:{server.stdout.readline().strip()}"
        login.env |= hubs.install_enroot(tools) | {"HF_ENDPOINT": f"http://{host}"}
        login.env["PATH"] = f"{tools}:{login.environment()['PATH']}"
        yield f"{host}/org/engine:v0.5.21"
        server.kill()


@pytest.mark.stack
def test_a_first_job_for_a_new_model(login, image):
    replacements = {"lmsysorg/sglang:v0.5.21": image, "my-partition": "batch", LAUNCH: LAUNCH + WITH_THE_MOCKER}
    *_, launched, _ = follow("getting-started.md", login, replacements)
    assert "not-fetched" not in launched
    results = login("report", "outputs", "--json").objects
    assert sorted((r["rehearsal"], r["concurrency"], r["valid"]) for r in results) == [
        (False, 1, True),
        (False, 8, True),
        (True, 4, True),
    ]
    assert "qwen3-8b-1p1d" in (login.cwd / "report.html").read_text()
