"""What a worker's ranks add up to. Tensor and pipeline ranks repeat a series, and data-parallel ones have their own."""

import pytest

from launcher.engines.sglang import SIGNALS
from launcher.measure.metrics import Reading, added_up, joined
from launcher.results.sample_file import read_samples
from tests.results.outputs import put


def rank(seconds, tp, pp=0, dp=None, node=0):
    labels = f'moe_ep_rank="{tp}",pp_rank="{pp}",tp_rank="{tp}",worker_id="{node}"'
    labels = labels if dp is None else f'dp_rank="{dp}",{labels}'
    return {
        f'sglang:per_stage_req_latency_seconds_sum{{{labels},stage="prefill_forward"}}': seconds,
        f'sglang:per_stage_req_latency_seconds_count{{{labels},stage="prefill_forward"}}': 10,
        f"sglang:num_retracted_requests_total{{{labels}}}": 3,
        f"sglang:token_usage{{{labels}}}": 0.5,
    }


FIGURES = ("prefill_seconds", "prefill_count", "preemptions", "kv_usage")
#: The pages of a worker's nodes, and its figures.
WORKERS = [
    ([rank(4.5, 0) | rank(4.25, 1)], [4.5, 10, 3, 0.5]),
    ([rank(4, 0) | rank(4.5, 0, pp=1)], [4.5, 10, 3, 0.5]),
    ([rank(4, 0, dp=0) | rank(4, 1, dp=0) | rank(2, 2, dp=1) | rank(2, 3, dp=1)], [6, 20, 6, 0.5]),
    ([rank(4, 0, dp=0), rank(2, 1, dp=1, node=1)], [6, 20, 6, 0.5]),
]


@pytest.mark.parametrize(("pages", "expected"), WORKERS)
def test_a_reading_counts_each_group_of_ranks_once(pages, expected):
    reading = Reading(joined(map(added_up, pages)), SIGNALS)
    assert [reading.figure("prefill", name) for name in FIGURES] == expected


@pytest.mark.parametrize(
    ("pages", "expected"), [*WORKERS, ([rank(4, 0, dp=0), rank(4.5, 1, dp=0, node=1)], [4.5, 10, 3, 0.5])]
)
def test_so_does_the_report_even_if_a_group_spans_nodes(tmp_path, pages, expected):
    lines = [{"time": 1, "source": f"prefill-0.{node}", "values": page} for node, page in enumerate(pages)]
    ((_, _, figures),) = read_samples(put(tmp_path / "samples.jsonl", lines), (), SIGNALS)
    assert [figures[name][-1] for name in FIGURES] == expected
