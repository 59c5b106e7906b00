"""What `fabric` adds to a worker must not defeat what its recipe sets."""

import pytest

from launcher.recipe.cluster import Fabric
from tests.support.recipes import SGLANG, argv, changed, env, plan_of, site

NIXL = {"disaggregation-transfer-backend": "nixl"}


def planned(variables, args=None, **more):
    roles = {role: {"env": variables, "args": args or {}} for role in ("prefill", "decode")}
    return plan_of(changed(SGLANG, roles=roles, **more), at=site(fabric=Fabric()))


@pytest.mark.parametrize(
    ("written", "left_out"),
    [
        (
            {"UCX_TLS": "cuda_ipc,cuda_copy,sm,self,tcp"},
            {"UCX_NET_DEVICES", "UCX_IB_GID_INDEX", "UCX_IB_TRAFFIC_CLASS"},
        ),
        ({"UCX_TLS": "^ib"}, {"UCX_NET_DEVICES", "UCX_IB_GID_INDEX", "UCX_IB_TRAFFIC_CLASS"}),
        ({"UCX_TLS": "rc_mlx5,cuda_copy"}, set()),
        ({"UCX_TLS": "^tcp"}, set()),
        ({"UCX_IB_ROCE_LOCAL_SUBNET": "y"}, {"UCX_IB_GID_INDEX"}),
        ({"NCCL_IB_ADDR_FAMILY": "AF_INET6"}, {"NCCL_IB_GID_INDEX"}),
        ({"NCCL_IB_DISABLE": "1"}, {"NCCL_IB_HCA", "NCCL_IB_GID_INDEX", "NCCL_IB_TC"}),
        ({"NCCL_SOCKET_FAMILY": "AF_INET6"}, {"NCCL_SOCKET_IFNAME"}),
        ({"NCCL_IB_GID_INDEX": "5"}, {"MC_GID_INDEX"}),
        ({"MC_FORCE_TCP": "1"}, {"MOONCAKE_DEVICE"}),
        ({"MC_TE_FILTERS": "mlx5_0"}, {"MOONCAKE_DEVICE"}),
        ({"MC_USE_IPV6": "1"}, {"MC_TCP_BIND_ADDRESS"}),
        ({"SGLANG_LOCAL_IP_NIC": "eth1"}, {"SGLANG_HOST_IP"}),
    ],
)
def test_a_variable_that_would_override_the_recipes_choice_is_left_out(written, left_out):
    assert env(planned({}), "prefill-0").keys() - env(planned(written), "prefill-0").keys() == left_out


def test_ucx_keeps_an_interface_for_tcp_beside_the_rails():
    assert env(planned({}), "decode-0")["UCX_NET_DEVICES"] == "<node1.rdma_device_ports>,<node1.interface>"


def test_mooncake_chooses_its_own_devices_and_index_under_the_recipes_filter():
    plan = planned({"MC_TE_FILTERS": "mlx5_0"})

    assert "--disaggregation-ib-device" in set(argv(planned({}), "prefill-0")) - set(argv(plan, "prefill-0"))
    assert env(plan, "prefill-0")["MC_GID_INDEX"] == "-1"


@pytest.mark.parametrize(("transports", "need"), [("rc,cuda_copy", "chosen"), ("tcp,cuda_copy", "wanted")])
def test_the_survey_demands_rdma_only_if_ucx_may_use_it(transports, need):
    plan = planned({"UCX_TLS": transports}, NIXL, resources={"gpu_type": "h100"})

    assert {needs.rdma for needs in plan.survey.needs} == {need}
