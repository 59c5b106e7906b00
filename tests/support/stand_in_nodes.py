"""Lab nodes with a made-up sysfs, and an image whose engine only says what it was given."""

import json

from tests.support import sysfs
from tests.support.command import eventually
from tests.support.lab import fake_image

BONDS = [sysfs.roce("mlx5_bond_0", "bond8"), sysfs.bond("bond8")]


def give_sysfs(login, lab, **trees):
    for node, parts in trees.items():
        lab.mount(node, sysfs.write(login.cwd / "sys" / node, *parts) / "class", "/sys/class")


def engine_image(login, has_mooncake=False, **variables):
    """An image whose `dynamo.sglang` writes down what it was given, and waits."""
    package = login.cwd / "stand-in/dynamo"
    package.mkdir(parents=True)
    if not has_mooncake:
        package.with_name("mooncake.py").touch()
    (package / "__init__.py").touch()
    (package / "frontend.py").write_text("import time; time.sleep(600)")
    (package / "sglang.py").write_text(
        "import json, os, sys, time\n"
        "print(json.dumps({'argv': sys.argv, 'env': dict(os.environ)}), flush=True)\n"
        "time.sleep(600)\n"
    )
    (login.cwd / "model").mkdir()
    variables = {"PATH": login.environment()["PATH"], "PYTHONPATH": package.parent} | variables
    return {"path": str(login.cwd / "model"), "container": fake_image(login.cwd / "image.sqsh", **variables)}


def given(run, pattern):
    def line():
        assert not run.events("ended"), run.story()
        return next((line for line in run.log(pattern).splitlines() if line.endswith("}}")), None)

    return json.loads(eventually(line, what=f"the start of {pattern}"))


def cause(login, run):
    status = login.status(run)
    assert status["state"] == "failed", run.story()
    return status["cause"]


def started(run):
    return {event["role"] for event in run.events("started")} - {"ports", "survey"}
