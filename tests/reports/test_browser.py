"""The report and `/docs` in headless Chromium."""

import json
import os
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from service.reports.palette import color_of
from tests.reports.subjects import blobs
from tests.service.calls import SMALL_JOB, run

QUIET_FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync"),
]
NAMES = ["<script>document.title=1</script>", "$x$", "{{ 7*7 }}", "收入" * 60, "w" * 200]
ID = '"><img src=/x onerror=alert(1)>'


@pytest.fixture(scope="module")
def browser():
    path = next(
        filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
    )
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET_FLAGS)


@contextmanager
def visit(browser, url, allowed, width=1200):
    """A page that must raise no error, and ask for nothing but URLs that start with `allowed`."""
    page = browser.new_page(viewport={"width": width, "height": 900})
    page.set_default_timeout(120_000)
    faults = []

    def guard(route):
        if route.request.url.startswith(allowed):
            route.continue_()
        else:
            faults.append(route.request.url)
            route.abort()

    page.route("**/*", guard)
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: faults.append(dialog.message) or dialog.dismiss())
    page.on("console", lambda line: line.type == "error" and faults.append(line.text))
    page.goto(url)
    yield page
    page.close()
    assert faults == []


@pytest.fixture(scope="module")
def report_url(service):
    records = [
        {"id": f"{ID}{row}", "=1+1": row % 2, **dict(zip(NAMES, x, strict=True))}
        for row, x in enumerate(blobs(24, len(NAMES)).tolist())
    ]
    job = run(service.client, {"records": records, "k": 3}, "agglomerative")
    return service.url + job["links"]["report"]


def overflow(page):
    return page.evaluate("document.documentElement.scrollWidth - innerWidth")


@pytest.mark.parametrize("width", [1200, 360])
def test_the_report_fits_the_screen_and_keeps_callers_text_as_text(browser, report_url, width):
    with visit(browser, report_url, allowed=report_url, width=width) as page:
        assert page.title() == "3 clusters in 24 rows"
        assert page.locator("script").count() == 0
        text = page.inner_text("main")
        assert all(given in text for given in (*NAMES[:3], ID, "=1+1"))
        drawn = page.evaluate("[...document.images].map(image => image.naturalWidth > 0)")
        assert drawn == [True] * 4
        assert overflow(page) == 0
        red, green, blue = bytes.fromhex(color_of(1)[1:])
        swatch = page.locator(".swatch").nth(1)
        expect(swatch).to_have_css("background-color", f"rgb({red}, {green}, {blue})")


def test_a_saved_report_stands_alone_and_prints_whole(browser, service, report_url, tmp_path):
    (saved := tmp_path / "report.html").write_bytes(service.client.get(report_url).content)
    with visit(browser, saved.as_uri(), allowed=saved.as_uri(), width=665) as page:
        page.emulate_media(media="print")  # 665 pixels are an A4 page, less its margins
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert overflow(page) == 0
        assert page.pdf(format="A4").count(b"/Type /Page\n") in range(3, 9)


def test_the_docs_run_a_job_with_nothing_from_outside(browser, service):
    with visit(browser, service.url, allowed=f"{service.url}/") as page:
        assert page.url == f"{service.url}/docs"
        expect(page.get_by_text("/v1/jobs/{job_id}/report")).to_be_visible(timeout=60_000)
        route = page.locator(".opblock", has=page.locator('[data-path="/v1/kmeans"]'))
        route.locator(".opblock-summary-control").click()
        route.get_by_role("button", name="Try it out").click()
        route.get_by_placeholder("wait").fill("200")
        route.locator("textarea").fill(json.dumps(SMALL_JOB))
        route.get_by_role("button", name="Execute").click()
        answer = route.locator(".live-responses-table")
        expect(answer).to_contain_text('"status": "succeeded"', timeout=200_000)
