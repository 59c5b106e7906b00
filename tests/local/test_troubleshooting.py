"""The manual's walk-through of a failed job, as its page gives it."""

import pytest

from tests.support.manual import follow


@pytest.mark.stack
def test_finding_out_why_a_job_failed(pdctl):
    follow("troubleshooting.md", pdctl)
    assert [job["state"] for job in pdctl("status", "--json").objects] == ["failed", "succeeded"]
