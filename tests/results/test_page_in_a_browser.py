"""The report's page, opened in Chromium."""

import shutil

import pytest

from tests.results.sampled import sampled_job

pytestmark = pytest.mark.browser

NAME = "<img src=x onerror=alert(1)>"
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
#: Each chart's title, and for each worker whether its line is drawn inside the chart and across most of it.
CHARTS = """figures => figures.map(figure => {
    const plot = figure.querySelector(".plot").getBoundingClientRect();
    const lines = [...figure.querySelectorAll("path")].map(path => {
        const box = path.getBoundingClientRect(), style = getComputedStyle(path);
        const isInside = box.top >= plot.top - 2 && box.bottom <= plot.bottom + 2 && box.right <= plot.right + 2;
        return [path.textContent, isInside && box.width > 0.8 * plot.width && style.stroke.startsWith("rgb")];
    });
    return [figure.querySelector("svg").ariaLabel, Object.fromEntries(lines)];
})"""


def test_the_page_draws_every_worker_and_asks_the_network_for_nothing(report, tmp_path):
    from playwright.sync_api import sync_playwright

    sampled_job(tmp_path, 1, [{"transfer": 0.6}], [{}, {}], levels=(8, 16), name="slow-transfer")
    (tmp_path / "1/1.json").write_text(f'{{"job_id": "1", "job_name": "{NAME}", "pdctl": {{}}}}')
    report(tmp_path, "--html", "report.html")
    with sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET, timeout=240_000).new_page()
        page.set_default_timeout(240_000)
        requests, complaints = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.goto(address := (tmp_path / "report.html").as_uri())

        assert (requests, complaints, page.locator("img").count()) == ([address], [], 0)
        assert NAME in page.inner_text("summary")
        assert "KV transfer is the bottleneck: it took 600 of the 726 ms" in page.inner_text(".why")
        bar, part = (page.locator(what).first.bounding_box()["width"] for what in (".split", ".split .part-transfer"))
        assert part / bar == pytest.approx(600 / 726, abs=0.01)
        charts = dict(page.eval_on_selector_all("figure", CHARTS))
        everyone = dict.fromkeys(("prefill-0", "decode-0", "decode-1"), True)
        for title in ("queued requests", "running requests", "KV cache in use, %", "power of each GPU, W"):
            assert charts[title] == everyone
        assert charts["KV transfer, ms"] == charts["cache hits, % of prompt tokens"] == {"prefill-0": True}
        assert charts["tokens written a second"] == {"decode-0": True, "decode-1": True}
        assert page.locator("figure").first.locator("i").all_inner_texts() == ["8", "16"]
        for width in (1280, 400):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
