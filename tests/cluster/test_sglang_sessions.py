"""Sessions on real SGLang on a CPU, with HiCache and a Mooncake store."""

import pytest

from launcher.measure.cache_use import TIERS
from tests.support import sglang
from tests.support.browser import HOSTILE, explore, opened, rename
from tests.support.recipes import MASTER, changed

pytestmark = [pytest.mark.sglang, pytest.mark.browser]

#: The GPU's pool holds about three of the sessions below, and host memory six.
CACHES = {"max-total-tokens": 2048, "page-size": 16, **sglang.HICACHE, **sglang.STORE_FLAGS}
SESSIONS = {"shared": 64, "first": 400, "turn": [16, 48], "turns": [6, 12], "output": 2, "think": "2s"}


def test_each_tiers_hits_are_those_that_the_engine_told_the_client(login, lab):
    recipe = sglang.cpu_recipe(login.cwd)
    agg = {"workers": 1, "args": sglang.FLAGS | CACHES, "env": recipe["roles"]["decode"]["env"] | sglang.STORE_ENV}
    benchmark = {"type": "sessions", "sessions": SESSIONS, "concurrencies": [1, 10], "duration": "15s"}
    roles = {"prefill": None, "decode": None, "agg": agg}
    recipe = changed(recipe, roles=roles, frontend={"type": "sglang"}, services=[MASTER], benchmark=benchmark)
    (run,) = login.launch(sglang.with_tiny_model(recipe, login.cwd), "--wait", timeout=600)

    results = sorted(run.results().values(), key=lambda result: result["max_concurrency"])
    alone, crowded = rows = login("report", run.path, "--json").objects
    for row, result in zip(rows, results, strict=True):
        assert (row["valid"], row["cache_hit_source"], row["cache_pool_tokens"] > 4000) == (True, "workers", True)
        counted = [round(row[f"cache_hit_rate_{tier}"] * result["total_input_tokens"]) for tier in TIERS]
        assert counted == [result[f"total_cached_tokens_{tier}"] for tier in TIERS]
        assert row["cache_hit_rate"] <= row["cache_hit_ceiling"] + 0.005
    # One session stays on the GPU, and misses only the end of each last page.
    assert alone["cache_hit_rate_gpu"] > alone["cache_hit_ceiling"] - 0.04
    assert min(crowded[f"cache_hit_rate_{tier}"] for tier in TIERS) > 0
    assert min(crowded["store_puts"], crowded["store_gets"]) > 0
    # The launch had to guess the speed, and --like takes it from the job.
    assert alone["predicted_cache_hit_rate"] == pytest.approx(alone["cache_hit_rate"], abs=0.05)
    assert "predicted hits" in login("report", run.path).out
    sized = login("size", "-f", "recipe.yaml", "--like", run.path, "--json").objects[-1]
    assert sized["kv_tokens"]["host"] == crowded["cache_pool_tokens"]
    assert f"as in job {run.path.name}" in " ".join(sized["notes"])
    run.assert_nothing_left()

    rename(run.path, HOSTILE)
    login("report", run.path, "--max-ttft", "100s", "--statistic", "p90", "--html", "report.html")
    with opened(login.cwd / "report.html") as page:
        explore(page, HOSTILE)
        assert f"{crowded['cache_hit_rate_store']:.1%}" in page.inner_text(".group")
        page.locator("figure", has_text="hits in the store").wait_for()
