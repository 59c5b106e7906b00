"""Real RDMA, on emulated guests. `make faults` has the other trials."""

import pytest

from tests.support import rdma_faults
from tests.support.guests import Guests


@pytest.mark.stack
@pytest.mark.guests
def test_a_store_over_rdma_outlives_a_failover_and_a_filtered_port_is_caught():
    with Guests() as guests:
        rdma_faults.a_store_moves_its_bytes_over_rdma_and_outlives_a_failover(guests)
        rdma_faults.a_filtered_port_stops_the_job_and_both_ends_are_named(guests)
