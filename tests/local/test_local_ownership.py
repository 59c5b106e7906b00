"""A local run is recognised through links and renames, and a process that only has its pid is left alone."""

import shutil

from tests.support.command import Run
from tests.support.recipes import BARE, changed


def test_a_live_run_is_known_by_its_files_and_not_by_its_path_or_pid(pdctl):
    (pdctl.cwd / "real").mkdir()
    (pdctl.cwd / "link").symlink_to("real")
    recipe = pdctl.write("r.yaml", changed(BARE, benchmark={"command": "sleep 999"}))
    with pdctl.start("launch", "-f", recipe, "--local", "-o", "link") as launch:
        try:
            run = Run(pdctl.cwd / "real/local-1")
            run.await_event("benchmarking")
            # Like an earlier run that was killed, and whose pid the live one has been given.
            earlier = shutil.copytree(run.path, pdctl.cwd / "earlier/local-1")

            assert "had already ended" in pdctl("cancel", earlier).out
            assert pdctl("status", "-o", "link", "--json").objects[0]["state"] == "benchmarking"
            run.path.rename(pdctl.cwd / "real/renamed")
            run.path.symlink_to("renamed")
            assert "local-1: cancelled" in pdctl("cancel", "real/renamed").out
            assert launch.wait(120) == 1
        finally:
            launch.kill()
