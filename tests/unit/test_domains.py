"""`--segment`, and the seating of workers by NVLink domain, on up to four racks with drained trays."""

import itertools
from collections import Counter

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from launcher.runtime.survey.domains import assign, choose_segment, pack
from tests.support.recipes import SGLANG, changed, plan_of, said, site

RACK = 18
ROLE = st.tuples(st.integers(1, 12), st.sampled_from([1, 2, 3, 4, 6, 8, 12, 16, 18]))
#: Each rack's trays that are not drained.
RACKS = st.lists(st.integers(9, RACK), min_size=1, max_size=4)


@st.composite
def jobs(draw):
    """Return the nodes of each worker, and the job's size, which may have some for other uses."""
    groups, end = [], draw(st.integers(0, 1))
    for workers, size in (draw(ROLE), draw(ROLE)):
        for _ in range(min(workers, max(34 // size, 1))):
            groups.append(list(range(end, end + size)))
            end += size
    return [group for group in groups if len(group) > 1], end + draw(st.integers(0, 2))


def assert_whole(groups, domains):
    hosts = assign(groups, domains)
    assert sorted(hosts) == list(range(len(domains)))
    for group in groups:
        (domain,) = {domains[hosts[node]] for node in group}
        assert domain


@settings(max_examples=200)
@given(jobs(), RACKS, st.randoms(use_true_random=False))
def test_wherever_slurm_puts_the_segments_no_worker_is_split(job, racks, random):
    groups, nodes = job
    segment = choose_segment(nodes, [len(group) for group in groups], RACK)
    assume(segment)
    assert segment <= RACK
    assert nodes % segment == 0
    places = [f"rack{rack}" for rack, trays in enumerate(racks) for _ in range(trays // segment)]
    assume(len(places) >= nodes // segment)
    domains = random.sample(places, nodes // segment) * segment
    random.shuffle(domains)
    assert_whole(groups, domains)


@settings(max_examples=300)
@given(jobs(), RACKS, st.randoms(use_true_random=False))
def test_with_no_segment_workers_are_seated_if_the_racks_allow_it(job, racks, random):
    groups, nodes = job
    trays = [f"rack{rack}" for rack, count in enumerate(racks) for _ in range(count)] + [""]
    assume(len(trays) >= nodes)
    domains = random.sample(trays, nodes)
    rooms = [count for name, count in Counter(domains).items() if name]
    sizes = Counter(len(group) for group in groups)
    (big, bigs), (small, smalls) = [*sorted(sizes.items(), reverse=True), (1, 0), (1, 0)][:2]
    possible = any(
        sum(shares) >= bigs and sum((room - n * big) // small for room, n in zip(rooms, shares, strict=True)) >= smalls
        for shares in itertools.product(*(range(room // big + 1) for room in rooms))
    )
    if possible:
        assert_whole(groups, domains)
    else:
        assert assign(groups, domains) is None


def test_packing_finds_what_filling_greedily_misses():
    assert pack([4, 4, 3, 3], [7, 7]) == [0, 1, 0, 1]


def test_hosts_keep_slurms_order_if_it_will_do():
    assert assign([[0, 1], [3, 4]], ["b", "b", "", "a", "a"]) == [0, 1, 2, 3, 4]


def recipe(prefill, decode, **more):
    roles = {
        name: {"workers": workers, "gpus": 4 * nodes, "args": {"tp-size": 4 * nodes}}
        for name, (workers, nodes) in {"prefill": prefill, "decode": decode}.items()
    }
    return changed(SGLANG, roles=roles, **more)


def segments(plan):
    return [[option for option in part.options if option.startswith("--segment")] for part in plan.job.components]


@pytest.mark.parametrize(
    ("prefill", "decode", "segment"), [((10, 1), (1, 8), 18), ((8, 2), (2, 4), 4), ((12, 1), (1, 8), 10)]
)
def test_the_segment_of_a_plan(prefill, decode, segment):
    assert segments(plan_of(recipe(prefill, decode))) == [[f"--segment={segment}"]]


def test_where_no_segment_fits_there_is_none_and_a_warning_with_ways_out():
    odd = recipe((11, 1), (1, 8))
    assert segments(plan_of(odd)) == [[]]
    (warning,) = [d for d in said(odd, "warning") if d.code == "segment"]
    assert warning.fix == "set resources.het_jobs: true, or raise a role's nodes by 1"
    assert segments(plan_of(changed(odd, resources={"het_jobs": True}))) == [["--segment=11"], ["--segment=8"]]


def test_the_recipe_and_the_cluster_file_have_their_say():
    assert segments(plan_of(recipe((8, 2), (2, 4), sbatch_directives={"segment": "12"}))) == [["--segment=12"]]
    assert segments(plan_of(recipe((4, 2), (1, 4)), at=site(rack_nodes=9))) == [["--segment=4"]]
    assert segments(plan_of(SGLANG, at=site(use_segment_sbatch_directive=False))) == [[]]
