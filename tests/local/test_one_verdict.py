"""`status` and `report` read a job's record in the same way."""

import os
import signal

from tests.support.command import Run, eventually
from tests.support.recipes import BARE, changed


def test_a_job_whose_supervisor_was_killed_has_failed_in_both(pdctl):
    recipe = pdctl.write("recipe.yaml", changed(BARE, benchmark={"command": "sleep 600"}))
    run = Run(pdctl.cwd / "outputs" / "local-1")
    with pdctl.start("launch", "-f", recipe, "--local") as launcher:
        run.await_event("started", process="benchmark")
        assert "has not ended" in pdctl("report", run.path, "--json").objects[0]["reason"]
        os.kill(run.events("job_started")[0]["pid"], signal.SIGKILL)
        launcher.communicate(timeout=120)

    status = eventually(lambda: (found := pdctl.status(run))["state"] == "failed" and found)
    (point,) = pdctl("report", run.path, "--json").objects

    assert point["reason"] == f"the job failed: {status['cause']['message']}"
