"""Real SGLang on a CPU loses nodes under steady traffic. These trials take long, so `make faults` runs them."""

import time
from typing import NamedTuple

from tests.support import sglang
from tests.support.losses import Traffic, node_of
from tests.support.recipes import MASTER, STORE, changed


class Healed(NamedTuple):
    """Seconds from the fault until the job knew, until every later request was answered, and until it was whole."""

    noticed: float
    answered: float
    whole: float


def recipe_for(folder, router, victims):
    """A role has a second worker only if one of its nodes is to be lost."""
    has = {role: any(name.startswith(role) for name in victims) for role in ("prefill", "decode", "store")}
    roles = {role: {"workers": 1 + has[role], "critical": False} for role in ("prefill", "decode")}
    # Otherwise decode logs a batch only every 40 steps.
    roles["decode"] |= {"args": {"decode-log-interval": 1}}
    if has["store"]:
        roles["prefill"] |= {"args": sglang.HICACHE | sglang.STORE_FLAGS, "env": sglang.STORE_ENV}
    store = changed(STORE, nodes=1, env={"MC_FORCE_TCP": "1"})
    return changed(
        sglang.cpu_recipe(folder),
        frontend={"type": router, "placement": {"node": "dedicated"}},
        resources={"spare_nodes": len(victims)},
        roles=roles,
        services=[MASTER, store] if has["store"] else None,
    )


def lose_nodes(login, lab, router, **faults):
    """`faults` has `kill` or `hang` for prefill, decode or the store. Return how each went."""
    victims = {role if role == "store" else f"{role}-0": fault for role, fault in faults.items()}
    (run,) = login.launch(recipe_for(login.cwd, router, victims), "--serve-only")
    run.await_event("serving", 900)
    with Traffic(login, run, sglang.QUESTION, pause=1.5, patience=60) as traffic:
        healed = {name: _lose(login, lab, run, traffic, name, fault) for name, fault in victims.items()}
    assert all(sglang.ANSWER in one["text"] for one in traffic.requests() if one["text"] is not None)
    login("cancel", run.id)
    run.await_event("ended")
    lab.revive()
    assert lab.final_state(run) == "CANCELLED"
    run.assert_nothing_left()
    return healed


def _lose(login, lab, run, traffic, name, fault):
    node, began = node_of(run, name), time.time()
    getattr(lab, fault)(node)
    lost = run.await_event("node_lost", node=node)
    status = login("wait", run.id, "--ready", "--json", timeout=900).objects[0]
    assert (status["whole"], status["url"], node_of(run, name)) == (True, traffic.url, lost["spare"]), run.story()
    started = {event["process"] for event in run.events("started") if event["time"] > began}
    assert {one for one in started if one.startswith(("prefill", "decode", "frontend"))} <= {name}, run.story()

    # The moved worker takes a share of the traffic, all of whose answers are checked.
    def batches():
        return run.log(f"{lost['spare']}_*_w0.out").count(f"{name.partition('-')[0].title()} batch")

    before = batches()
    traffic.await_answers(8)
    for _ in range(10 if name != "store" else 0):
        if batches() == before:
            traffic.await_answers(8)
    assert name == "store" or batches() > before

    whole = run.events("healed")[-1]["time"]
    traffic.await_end_of(whole)
    sent = traffic.requests(began)
    late = [one["sent"] for one in sent if one["text"] is None or one["ended"] - one["sent"] > 15]
    assert [one for one in sent if one["text"] and one["ended"] < whole], "no request was answered meanwhile"
    return Healed(lost["time"] - began, max(late, default=began) - began, whole - began)
