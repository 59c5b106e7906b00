"""A report's page in Chromium, and what every page must let its reader do."""

import contextlib
import itertools
import json
import shutil

from tests.support.command import eventually

HOSTILE = '</script><img src=x onerror=alert(1)> <a href="//x">%{x}</a> &lt;'
_QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
_PATIENCE_MS = 240_000
#: What an A4 sheet has between its margins, in CSS pixels.
_PAPER = 718
_BRIGHTNESS = """([target, name]) => getComputedStyle(document.querySelector(target))[name]
    .match(/[0-9.]+/g).slice(0, 3).reduce((sum, part) => sum + part / 765, 0)"""
_PAST_THE_EDGE = """what => [...document.querySelectorAll(what)]
    .filter(one => one.getBoundingClientRect().right > innerWidth + 1).map(one => one.textContent.slice(0, 60))"""


def rename(job, name):
    """Give a job a name that a recipe could not, as a directory from elsewhere may have."""
    path = job / f"{job.name}.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"job_name": name}))


@contextlib.contextmanager
def opened(file, scripts=True):
    """Yield the page. It must ask for nothing but itself, and raise no error or dialog."""
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=_PATIENCE_MS)
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=_QUIET, timeout=_PATIENCE_MS)
        page = browser.new_page(java_script_enabled=scripts, viewport={"width": 1280, "height": 800})
        page.set_default_timeout(_PATIENCE_MS)
        requests, complaints = [], []
        page.on("request", lambda request: requests.append(request.url))
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda said: complaints.append(str(said)))
        page.goto(file.as_uri())
        yield page
        assert ([url for url in requests if not url.startswith("blob:")], complaints) == ([file.as_uri()], [])
        assert page.locator("img, a[href]:not([href^='#']), svg a").count() == 0


def column(page, heading):
    """Return the cells of the first table of points that are shown under a heading."""
    table = page.locator(".ranking").first
    at = table.locator("th").all_text_contents().index(heading)
    return table.locator(f"tbody tr:visible td:nth-child({at + 1})").all_text_contents()


def choose_best(page):
    """Hover over the ring in the first chart and click it. Return the label that the hovering showed."""
    chart = page.locator(".charts .chart").first
    page.locator(".chosen-point").first.evaluate("panel => panel.replaceChildren()")

    def label():
        # A change of size draws the chart again, which takes the label away. Plotly takes one move in 50 ms.
        chart.scroll_into_view_if_needed()
        if not (box := chart.locator(".trace .point").last.bounding_box()):
            return None
        x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
        page.mouse.move(x + 1, y)
        page.mouse.move(x, y)
        if shown := "".join(page.locator(".hovertext").all_text_contents()):
            page.mouse.click(x, y)
        return page.locator(".chosen-point").first.text_content() and shown

    return eventually(label, what="the point's label")


def explore(page, name):
    """Hover, sort and filter at two widths and in both themes, and print. The best point's job has this `name`."""
    from playwright.sync_api import expect

    for width, theme in itertools.product((1280, 390), ("light", "dark")):
        page.set_viewport_size({"width": width, "height": 800})
        page.emulate_media(color_scheme=theme)
        page.locator(".charts").first.scroll_into_view_if_needed()
        _await_fit(page)
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.evaluate("document.querySelector('.answer').getBoundingClientRect().top + scrollY") < 100
        paper, ink = (
            page.evaluate(_BRIGHTNESS, what) for what in (["body", "backgroundColor"], [".xtick text", "fill"])
        )
        assert (paper > 0.9 and ink < 0.45) if theme == "light" else (paper < 0.2 and ink > 0.6)
        assert page.evaluate("document.querySelector('.xtick text').getBoundingClientRect().height") >= 12

        assert name[:20] in choose_best(page)
        expect(page.locator(".chosen-point").first).to_contain_text(name)
        chosen = page.locator("tr.chosen").first
        assert name in chosen.text_content()

        for _ in range(2):
            (heading := page.locator(".ranking th", has_text="tok/s/GPU").first).locator("button").click()
            figures = [float(cell.replace(",", "")) for cell in column(page, "tok/s/GPU") if cell != "-"]
            assert figures == sorted(figures, reverse=heading.get_attribute("aria-sort") == "descending")
        field, rows = page.locator(".group .filter").first, len(column(page, "job"))
        field.fill("best")
        assert 0 < len(column(page, "job")) < rows and all("best" in cell for cell in column(page, "notes"))
        field.fill("")
        assert len(column(page, "job")) == rows

        assert page.pdf(format="A4").startswith(b"%PDF")
        page.set_viewport_size({"width": _PAPER, "height": 800})
        page.emulate_media(media="print")
        assert page.evaluate(_PAST_THE_EDGE, "td, th, pre, .main-svg") == []
        assert page.evaluate(_BRIGHTNESS, ["body", "backgroundColor"]) > 0.9
        page.emulate_media(media="screen")


def _await_fit(page):
    """Wait for the first chart to be drawn at the width that it now has."""
    look = "plot => Math.abs(plot.querySelector('.main-svg')?.getAttribute('width') - plot.clientWidth) <= 1"
    eventually(lambda: page.locator(".charts .chart").first.evaluate(look), what="the chart")
