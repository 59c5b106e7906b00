"""`assert_nothing_left` against a process that hides from it, on this machine and on a node of the lab."""

import psutil
import pytest

from tests.support.command import Run, eventually
from tests.support.faults import main_process
from tests.support.recipes import BARE, changed

#: Like SGLang's schedulers, it has a new title and no environment. It also has no parent, session, folder or log.
HIDE = """
until [ -e go ]; do sleep 0.05; done
(setsid env -i /bin/bash -c 'echo $$ > pid; cd /; exec -a sglang::scheduler /bin/sleep 999' <&- >&- 2>&- &)
exec sleep 999
"""


@pytest.mark.parametrize("where", ["here", pytest.param("on a node", marks=pytest.mark.lab)])
def test_an_orphan_with_a_new_title_and_no_environment_is_seen(request, where):
    pdctl = request.getfixturevalue("pdctl" if where == "here" else "login")
    recipe = pdctl.write("r.yaml", changed(BARE, benchmark={"command": HIDE}))
    command = pdctl.start("launch", "-f", recipe, "--local" if where == "here" else "--wait")
    run = Run(eventually(lambda: next(pdctl.cwd.glob("outputs/*/events.jsonl"), None)).parent)
    # The sentinel might clear the orphan away, so it goes first.
    main_process(run, "sentinel-0").kill()
    run.await_event("exited", process="sentinel-0")
    (pdctl.cwd / "go").touch()
    pid = pdctl.cwd / "pid"
    orphan = psutil.Process(int(eventually(lambda: pid.exists() and pid.read_text())))
    eventually(lambda: orphan.cmdline()[:1] == ["sglang::scheduler"])
    pdctl("cancel", run.path)
    command.communicate(timeout=120)

    eventually(lambda: run.leftovers() == [orphan], what="the end of all but the orphan")
    assert not run.processes()
    with pytest.raises(AssertionError, match=f"pid={orphan.pid}"):
        run.assert_nothing_left(seconds=0)
    orphan.kill()
    run.assert_nothing_left()
