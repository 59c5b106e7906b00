"""Recent recipes of srtctl and InferenceX plan in every variant, and as srtctl would run them."""

import pytest

from launcher.pipeline import plan_all
from launcher.recipe.cluster import Site
from launcher.recipe.edits import parse_edits

#: What InferenceX's harness writes into a fragment before srtctl sees it. No other recipe is changed.
HARNESS = [
    "model.path=hf:example/model",
    "model.container=example/image:tag",
    "model.precision=fp8",
    "benchmark.type=custom",
    "benchmark.command=true",
]


@pytest.fixture(scope="module")
def planned(shared):
    return {
        file.stem: list(
            plan_all([str(file)], Site(), edits=parse_edits(HARNESS * ("fragment" in file.stem), []), guess_local=False)
        )
        for file in sorted((shared / "cases/current").glob("*.yaml"))
    }


def test_all_plan_but_the_one_for_atom(planned):
    refused = [name for name, topologies in planned.items() if {t.status for t in topologies} != {"ok"}]
    assert (len(planned), refused) == (26, ["ix1-dsr1-mi355x-atom-fragment"])
    stops = {name: d.code for name, own in planned.items() for t in own for d in t.diagnostics if d.stops_launch}
    # It requires the power of AMD's GPUs.
    assert stops == {"ix-qwen35-mi355x-sglang-disagg": "telemetry"}


def test_they_get_the_programs_that_they_name(planned):
    def commands(name):
        steps = [process for topology in planned[name] for process in topology.plan.steps]
        return [" ".join(map(str, (*(step.text for step in p.shell), *p.argv))) for p in steps]

    for name, words in {
        "ix-dsv41-mi325x-vllm-agg": ("smg launch --worker-urls", "--cache-index tree"),
        "ix-dsv41-gb200-vllm-sidecar-fragment": ("vllm-rs serve", "dynamo.vllm.sidecar", "--dyn-tool-call-parser"),
        "srt-lmcache-disagg": ("lmcache server", "--port 8750"),
        "srt-sgl-router-disagg": ("sgl-router --worker-urls", "--chat-routing reorg"),
    }.items():
        assert any(all(word in command for word in words) for command in commands(name)), name
    assert planned["srt-disagg-packing"][0].plan.nodes == 2
    assert "store-unused" not in [d.code for d in planned["srt-trtllm-disagg-mooncake"][0].diagnostics]
