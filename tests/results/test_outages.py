"""The clients while their file system fails, and when their folder is renamed or deleted."""

import contextlib
import errno
import functools
import json
import os
import shutil
import subprocess

import pytest

from launcher import files as patience
from launcher.programs import ProgramError
from launcher.programs.bench import folder
from launcher.programs.bench import folder as output
from launcher.programs.bench.folder import ResultsFolder
from launcher.web import fetch
from tests.results import clients
from tests.results.clients import exports, stand_in
from tests.results.delay_server import seen, serving
from tests.results.outputs import put
from tests.support.command import eventually


class Outage:
    """Makes some of `os` fail for `seconds`, on a clock that only waiting moves."""

    def __init__(self, monkeypatch):
        self.seconds, self.number, self._monkeypatch = 0, errno.EIO, monkeypatch
        for module in (folder, output):
            monkeypatch.setattr(module, "patiently", functools.partial(patience.patiently, sleep=self._sleep))

    def _sleep(self, seconds):
        self.seconds -= seconds

    def begin(self, call, seconds, number=errno.EIO):
        self.seconds, self.number, real = seconds, number, getattr(os, call)

        def failing(*args, **options):
            if self.seconds > 0:
                raise OSError(self.number, os.strerror(self.number))
            return real(*args, **options)

        self._monkeypatch.setattr(os, call, failing)


@pytest.fixture
def outage(monkeypatch):
    made = Outage(monkeypatch)
    yield made
    made.seconds = 0


@pytest.mark.parametrize("number", [errno.EIO, errno.ESTALE, errno.ENOENT, errno.EROFS])
@pytest.mark.parametrize("call", ["open", "mkdir", "replace"])
def test_a_write_outlasts_five_minutes_of_errors(tmp_path, outage, call, number):
    logs = ResultsFolder(tmp_path)
    outage.begin(call, 300, number)
    logs.write("a/b", b"whole")
    assert (os.listdir(tmp_path / "a"), (tmp_path / "a/b").read_bytes()) == (["b"], b"whole")


@pytest.mark.parametrize(
    ("number", "seconds", "kind"), [(errno.EIO, 999, "benchmark_setup"), (errno.ENOSPC, 1, "disk_full")]
)
def test_an_error_that_lasts_is_a_cause(tmp_path, outage, number, seconds, kind):
    logs = ResultsFolder(tmp_path)
    outage.begin("replace", seconds, number)
    with pytest.raises(ProgramError, match=os.strerror(number)) as raised:
        logs.write("a", b"")
    assert raised.value.fields["kind"] == kind


def test_what_is_printed_in_an_outage_comes_out_after_it(tmp_path, outage):
    with open(tmp_path / "log", "w") as log, contextlib.redirect_stdout(log), output.patient_output():
        print("before", flush=True)
        outage.begin("write", 300)
        print("during", flush=True)
    assert (tmp_path / "log").read_text() == "before\nduring\n"


def test_the_sampler_loses_no_line(tmp_path, outage):
    samples = folder.Appended(tmp_path, "deep/samples")
    for number in range(3):
        outage.begin("open", number == 1)
        samples.unwritten += b"%d\n" % number
        samples.flush()
    assert (tmp_path / "deep/samples").read_text() == "0\n1\n2\n"


def interrupted(job, act):
    """Run the load client's two points, and `act` while its first request waits. Return its status and output."""
    with serving(gate=2) as url:
        words = [f"--url={url}", "--model=m", "--tokenizer=/absent", "--suffix=gpus_1", f"--results={job}/logs/r"]
        words += ["--isl=8", "--osl=2", "--concurrencies=1,2"]
        with subprocess.Popen(clients.command(job, "load", *words), stdout=subprocess.PIPE, text=True) as client:
            try:
                eventually(lambda: seen(url)["requests"])
                act()
                fetch(url + "/v1/completions", {"prompt": "the second stream opens the gate", "max_tokens": 1}, 60)
                text = client.communicate(timeout=120)[0]
            finally:
                client.kill()
    assert not job.exists()
    return client.returncode, text


def test_results_follow_a_renamed_folder(tmp_path):
    status, _ = interrupted(tmp_path / "job", lambda: (tmp_path / "job").rename(tmp_path / "moved"))
    assert (status, len(json.loads((tmp_path / "moved/logs/benchmark-rollup.json").read_text())["runs"])) == (0, 2)


def test_a_deleted_folder_is_not_made_again(tmp_path):
    status, text = interrupted(tmp_path / "job", lambda: shutil.rmtree(tmp_path / "job"))
    assert (status, "logs was deleted" in text) == (1, True)


def test_another_tools_files_follow_it_too(tmp_path):
    script = f"os.rename('{tmp_path}/job', '{tmp_path}/moved')\n" + exports(request_count=5, total_osl=50)
    env = stand_in(tmp_path, "aiperf", script)
    assert clients.measure(tmp_path / "job", "aiperf", "http://127.0.0.1:1", "--run=,1", env=env).status == 0
    assert sorted(os.listdir(tmp_path)) == ["bin", "moved"]
    assert (tmp_path / "moved/logs/artifacts/isl_osl_c1_0/profile_export_aiperf.json").exists()


def test_a_stopped_tools_files_are_saved(tmp_path):
    script = exports() + "\nos.kill(os.getppid(), 15)\nimport signal\nsignal.pause()"
    words = ["--url=u", "--model=m", "--tokenizer=t", "--suffix=s", f"--results={tmp_path}/logs/r", "--run=,1"]
    env = os.environ | stand_in(tmp_path, "aiperf", script)
    assert subprocess.run(clients.command(tmp_path, "aiperf", *words), env=env, timeout=120).returncode == 143
    assert (tmp_path / "logs/artifacts/r_c1_0/profile_export_aiperf.json").exists()


def test_the_echo_goes_on_after_a_log_could_not_be_read(tmp_path):
    first, second = tmp_path / "logs/a.out", put(tmp_path / "logs/b.out", "one\n")
    first.mkdir()
    with subprocess.Popen(clients.command(tmp_path, "echo", first, second), stdout=subprocess.PIPE) as echo:
        try:
            assert echo.stdout.readline() == b"one\n"
            first.rmdir()
            first.write_text("two")
        finally:
            echo.terminate()
        assert (echo.communicate(timeout=60)[0], echo.returncode) == (b"two\n", 0)
