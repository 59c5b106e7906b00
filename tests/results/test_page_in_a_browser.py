"""The report's page, opened in Chromium. The pages of a tuning and of real SGLang are opened where those are run."""

import random
import shutil

import pytest

from tests.results.outputs import pdctl_job, result, with_recipe
from tests.results.sampled import sampled_job
from tests.support.browser import HOSTILE, choose_best, column, explore, opened, rename
from tests.support.command import eventually

pytestmark = pytest.mark.browser

CAUSE = {"kind": "oom", "message": "decode-0 ran out", "fix": "lower <b>it</b>", "evidence": ["CUDA <i>says</i> no"]}
LIMITS = ("--max-ttft", "900ms", "--statistic", "p99")


def twelve_jobs(root):
    """Job 12 is best within LIMITS, at concurrency 16. Job 13 failed."""
    rng = random.Random(1)
    for job in range(1, 13):
        levels = zip((4, 16, 64, 256), (1, 3, 7, 11), strict=True)
        points = [result(c, 800 * n * 1.1**job, 70 * n * rng.uniform(0.8, 1.2), 5 + n + job / 3) for c, n in levels]
        change = {"roles": {"decode": {"args": {"max-running-requests": 32 * job}}}}
        with_recipe(pdctl_job(root, job, f"shape-{job}", points), change)
    pdctl_job(root, 13, "broken", [], cause=CAUSE)
    rename(root / "12", HOSTILE)


def test_a_sweep_can_be_explored(report, tmp_path):
    from playwright.sync_api import expect

    twelve_jobs(tmp_path)
    report(tmp_path, "--html", "r.html", *LIMITS)
    with opened(tmp_path / "r.html") as page:
        explore(page, HOSTILE)
        page.set_viewport_size({"width": 1280, "height": 800})
        assert page.locator(".legend label").count() == 12
        assert len({mark.get_attribute("style") + mark.inner_text() for mark in page.locator(".legend b").all()}) == 12
        ttft = page.locator(".charts .chart").nth(1)
        assert ttft.evaluate("plot => [plot.layout.yaxis.title.text, plot.layout.shapes[0].y0]") == ["P99 TTFT ms", 900]

        # Whatever the limits, the page's best point and its marks are those that the command gives.
        for statistic, ttft, tpot in [("p99", 2000, 100), ("median", 600, 14), ("median", 100, 7), ("p99", 10, 100)]:
            page.get_by_label("Judge the").select_option(statistic)
            page.get_by_label("TTFT at most").fill(str(ttft))
            page.get_by_label("TPOT at most").fill(str(tpot))
            options = page.locator(".what-if").inner_text().partition("give pdctl report")[2].split()
            rows = report(tmp_path, "--json", *(options or ["--max-ttft", str(ttft)])).rows
            table = zip(*(column(page, name) for name in ("job", "conc", "notes")), strict=True)
            said = {(job, int(conc)): ("best" in notes, "breaks" not in notes) for job, conc, notes in table}
            assert said == {(r["job_id"], r["concurrency"]): (r["best"], r["meets_limits"]) for r in rows if r["file"]}
        expect(page.locator(".what-if")).to_contain_text("No point")

        page.get_by_role("button", name="Reset").click()
        expect(page.locator(".what-if")).to_be_hidden()
        assert page.locator("tr.best").count() == 1 and len(column(page, "P99 TTFT ms")) == 48
        page.get_by_label("Move the limit on TTFT").fill("1000")
        expect(page.locator(".what-if")).to_contain_text("(job 12) at concurrency 256")
        page.locator(".legend input").last.uncheck()
        expect(page.locator(".what-if")).to_contain_text("shape-11 (job 11) at concurrency 256")
        assert "12" not in column(page, "job")

        # The details of the last jobs are packed.
        page.locator(".job summary", has_text="shape-9").click()
        expect(page.locator(".job", has_text="shape-9")).to_contain_text("max-running-requests: 288")


def test_without_scripts_the_first_screen_has_the_answer_and_the_failure(report, tmp_path):
    twelve_jobs(tmp_path)
    report(tmp_path, "--html", "r.html", *LIMITS)
    with opened(tmp_path / "r.html", scripts=False) as page:
        page.set_viewport_size({"width": 390, "height": 700})
        answer = page.locator(".answer")
        for said in (
            f"{HOSTILE} at concurrency 16",
            "+10.0%",
            "over shape-11 (job 11)",
            "1 run",
            "launched 1970-01-01",
        ):
            assert said in answer.inner_text()
        assert page.inner_text(".badge") == "1 job failed"
        assert all(page.locator(what).first.bounding_box()["y"] < 650 for what in (".badge", ".answer .command"))
        assert column(page, "max-running-requests")[-1] == "384"
        over = [float(cell.replace(",", "")) > 900 for cell in column(page, "P99 TTFT ms")]
        assert over == ["breaks TTFT" in notes for notes in column(page, "notes")]
        assert page.locator("td.over").count() == sum(over) == 24
        assert all(text in page.inner_text(".failure") for text in (CAUSE["message"], CAUSE["fix"], *CAUSE["evidence"]))


def test_a_failed_gate_leads_its_page(report, tmp_path):
    for folder, factor in (("old", 1), ("new", 0.8)):
        points = [result(4**n, 4000 * n * factor, 100 * n, 8 + n) for n in range(1, 5)]
        rename(pdctl_job(tmp_path / folder, 1, "a", points, generated_at=folder), HOSTILE)
    report("new", "--baseline", "old", "--fail-if-worse", "3%", "--max-ttft", "350ms", "--html", "r.html", status=1)
    with opened(tmp_path / "r.html") as page:
        assert page.inner_text(".answer.failed .lead").startswith("The gate FAILED")
        assert "-20.0%" in page.inner_text(".answer.failed table")
        colours = "all => all.map(one => getComputedStyle(one).backgroundColor)"
        assert len(set(page.locator("section.answer").evaluate_all(colours))) == 2
        explore(page, HOSTILE)


def test_a_point_leads_to_its_workers_over_time(report, tmp_path):
    from playwright.sync_api import expect

    queued = {"queue": 13.5, "allocation": 0}
    best = sampled_job(tmp_path, 1, [{"transfer": 0.6}], [{}, {}], levels=(8, 16), name="slow-transfer")
    sampled_job(tmp_path, 2, [{}], [queued], levels=(8, 16, 32))
    for number in (3, 4):
        shutil.copytree(best, tmp_path / str(number))
    report(tmp_path, "--html", "r.html")
    with opened(tmp_path / "r.html") as page:
        assert page.inner_text(".why").count("KV transfer is the bottleneck") == 1
        reason = page.locator(".reason", has_text="it took 600 of the 726 ms").first
        bar, part = (reason.locator(what).bounding_box()["width"] for what in (".split", ".split .part-transfer"))
        assert part / bar == pytest.approx(600 / 726, abs=0.01)

        job = page.locator(".job").nth(1)
        job.locator("summary").first.click()
        choose_best(page)
        page.get_by_role("link", name="Its row").click()
        assert page.locator("tr:target td").all_text_contents()[:5] == ["2", "a", "1Px4 + 1Dx4", "8", "32"]
        page.get_by_role("link", name="Its workers over time").click()
        expect(queue := job.locator("figure", has_text="queued requests")).to_be_in_viewport()
        expect(queue.locator(".js-line")).to_have_count(2)
        assert queue.locator(".shape-label-text").all_text_contents() == ["8", "16", "32"]
        assert {"0 s", "20 s"} <= set(queue.locator(".xtick").all_text_contents())
        assert "30" in queue.locator(".ytick").all_text_contents()

        def highest(title):
            plot = job.locator("figure", has_text=title).locator(".chart")
            plot.scroll_into_view_if_needed()
            look = "plot => plot.data && Object.fromEntries(plot.data.map(line => [line.name, Math.max(...line.y)]))"
            return eventually(lambda: plot.evaluate(look))

        assert highest("queued requests")["decode-0"] == pytest.approx(27 * 1.2)
        assert highest("KV transfer, ms") == {"prefill-0": 10}
        assert highest("tokens written a second") == {"decode-0": 200}
        assert highest("GPU utilisation") == {"prefill-0": 80, "decode-0": 80}
