"""record-flags in a one-node job, on real SGLang in a stand-in container."""

import pytest

from tests.support import sglang
from tests.support.lab import fake_image


@pytest.mark.sglang
def test_an_images_flags_are_recorded_in_a_job(login, tmp_path):
    image = fake_image(tmp_path / "sglang.sqsh", PATH=f"{sglang.PYTHON.parent}:/usr/bin:/bin", **sglang.VARIABLES)
    (record,) = login("record-flags", image, "--json").objects
    assert record["version"] == "0.5.21"
    assert record["flags"] > 500
