"""Images' names, and the parts of a job's containers that the lab cannot show."""

import contextlib
import json
import os

import pytest

from launcher.compiler.job_steps import with_job_steps
from launcher.programs.setup.keeper import claim
from launcher.runtime.containers.images import Images, Pyxis, find_pyxis
from launcher.runtime.containers.keepers import Storage, space_problems
from launcher.runtime.supervise.spawners import Spawner
from launcher.sizes import GB
from launcher.steps import Container, Step
from launcher.values import replace
from tests.support.recipes import MOCKER, SGLANG, changed, plan_of, process, site

HOSTS = ["a", "b"]


def worker(node, image="/i.sqsh", **more):
    return Step(f"w{node}", "decode", "workers", node, ("x",), "x.out", container=Container(image), **more)


def images(tmp_path, pyxis=None, **more):
    storage = {
        host: Storage(**{"node": host, "has_enroot": True, "owner": host, "path": "/data"} | more) for host in HOSTS
    }
    job = Images(Spawner(HOSTS, HOSTS[0]), storage, pyxis or Pyxis(), "7_pdctl_00", tmp_path)
    job.adopt(with_job_steps(plan_of(MOCKER).with_steps([worker(0), worker(1, "registry#image")])))
    return job


def names(job, process):
    """Unpack a process's image, and return the container names that the process is then given."""
    step, _ = job.unpacking(process)
    job.learn(step, "pdctl: opened on a: bash, writable")
    return [option for option in job.entering(process)[0].srun if option.startswith("--container-name")]


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("image.sqsh", "/work/image.sqsh"),
        ("images/nvcr.io#sglang:1.0.squashfs", "/work/images/nvcr.io#sglang:1.0.squashfs"),
        ("alias", "/work/aliased.sqsh"),
        ("/images/image.sqsh", "/images/image.sqsh"),
        ("lmsysorg/sglang:v0.5", "lmsysorg/sglang:v0.5"),
        ("docker://host#odd.sqsh", "docker://host#odd.sqsh"),
        ("$UNSET/image.sqsh", "$UNSET/image.sqsh"),
    ],
)
def test_a_squashfs_files_name_is_a_path(written, meant):
    assert site(containers={"alias": "aliased.sqsh"}).image(written) == meant


def test_nodes_that_share_enroots_folder_unpack_once_between_them(tmp_path):
    with contextlib.ExitStack() as held:
        assert [claim(tmp_path / ".job", host, held) for host in HOSTS] == ["a", "a"]
    assert os.listdir(tmp_path) == [".job"]

    job = images(tmp_path, owner="a")
    step, awaited = job.unpacking(worker(0, more_nodes=(1,)))
    assert step.tasks == 1
    assert job.unpacking(worker(0)) == job.unpacking(worker(1)) == (None, awaited)


def test_a_container_gets_a_name_only_where_that_saves_work_and_can_be_undone(tmp_path):
    named, squashfuse = ["--container-name=7_pdctl_00_0:no_exec"], Pyxis(mounts_files=True)
    assert names(images(tmp_path), worker(0)) == named
    assert names(images(tmp_path, squashfuse), worker(0, "registry#image")) == named
    assert names(images(tmp_path, squashfuse), worker(0)) == []
    assert names(images(tmp_path, has_enroot=False), worker(0)) == []


def test_a_half_unpacked_container_is_never_entered(tmp_path):
    job = images(tmp_path)
    step, _ = job.unpacking(worker(0, more_nodes=(1,)))
    log = (
        "pyxis: failed to create container filesystem\npyxis: Write failed because No space left on device\n"
        "pyxis: enroot-switchroot: failed to execute: /bin/sh: No such file or directory"
    )

    assert not job.learn(step, log)
    assert job.entering(worker(1))[0].srun == ()
    assert "free space in /data" in job.full_disk(step, log).fix


@pytest.mark.parametrize(
    ("free", "file_system", "fatal"), [(19, "xfs", [True]), (19, "zfs", [False]), (21, "xfs", [False]), (60, "xfs", [])]
)
def test_only_an_image_that_cannot_fit_fails_the_job(free, file_system, fatal):
    storage = Storage("a", True, "a", "/data", free * GB, file_system)
    assert [p.fatal for p in space_problems(storage, {"/a.sqsh": 15 * GB, "/b.sqsh": 5 * GB})] == fatal


@pytest.mark.parametrize(("settings", "mounts"), [("use_squashfuse=true", True), ("# use_squashfuse=1", False)])
def test_pyxis_settings_are_read_from_included_files(tmp_path, monkeypatch, settings, mounts):
    (tmp_path / "conf.d").mkdir()
    (tmp_path / "plugstack.conf").write_text(f"include {tmp_path}/conf.d/*\ninclude plugstack.conf\n")
    (tmp_path / "conf.d/pyxis.conf").write_text(f"required /lib/spank_pyxis.so {settings}\n")
    monkeypatch.setenv("SLURM_CONF", str(tmp_path / "slurm.conf"))
    monkeypatch.setenv("PATH", str(tmp_path))
    assert find_pyxis() == Pyxis(shares_files=True, mounts_files=mounts)


@pytest.mark.parametrize(("pyxis", "has_enroot"), [(Pyxis(shares_files=False), True), (Pyxis(), False)])
def test_a_node_whose_steps_cannot_share_a_container_gets_a_warning(tmp_path, pyxis, has_enroot):
    problems = list(images(tmp_path, pyxis, has_enroot=has_enroot).sharing_problems())
    assert [(p.kind, p.node, p.fatal) for p in problems] == [("container_not_shared", host, False) for host in HOSTS]
    assert not list(images(tmp_path).sharing_problems())


def test_a_benchmark_that_may_install_packages_has_a_container_of_its_own(tmp_path):
    recipe = changed(SGLANG, benchmark={"type": "custom", "command": "true"})
    job, own = images(tmp_path), worker(0, installs=process(plan_of(recipe), "benchmark").installs)
    assert names(job, worker(0)) != names(job, own)


def test_a_registrys_image_is_run_by_the_digest_that_was_first_recorded(tmp_path):
    job, step = images(tmp_path), worker(0, "registry#image")
    for digit in "12":
        image = {"name": "registry#image", "file": None, "digest": f"sha256:{digit * 64}"}
        job.adopt(replace(plan_of(MOCKER), provenance=json.dumps({"images": {"decode": image}})))
    unpack, _ = job.unpacking(step)
    assert {job.entering(one)[0].container.image for one in (unpack, step)} == {f"registry#image:sha256:{'1' * 64}"}
