"""What real srun prints when it refuses a step."""

from launcher.cli.explain import cause_in_file

OPTIONS = {
    "--cpu-bind=nonsense": "slurm_step_refused",
    "--no-such-option": "slurm_step_refused",
    "--ntasks=x": "slurm_step_refused",
    "--gres=nonsense:1": "slurm_step_refused",
    "--exact --whole": "slurm_step_refused",
    "--mpi=nonsense": "mpi_start_failed",
    "no-such-program": "program_missing",
}


def test_srun_refuses_a_step(login):
    kinds = {}
    for option in OPTIONS:
        login.shell("sh", "-c", f"srun {option} true > step.out 2>&1")
        kinds[option] = getattr(cause_in_file(login.cwd / "step.out"), "kind", None)
    assert kinds == OPTIONS
