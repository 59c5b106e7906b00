"""Other jobs and outages, on real Slurm."""

import pytest

from tests.support import troubles


@pytest.mark.stack
@pytest.mark.parametrize("trial", troubles.ALL, ids=lambda trial: trial.__name__)
def test_a_healthy_job_survives(login, lab, trial):
    trial(login, lab)
