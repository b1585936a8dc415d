import html
import os
import shutil

import numpy as np
import polars as pl
import pytest

import synthgate as sg
from tests.support import OPEN, people

MARKUP = "<img src=x onerror=\"document.title='owned'\">"


def marked_up(rows, seed):
    return (
        people(rows, seed)
        .with_columns(pl.col("grade").replace("senior", MARKUP))
        .rename({"pay": MARKUP})
    )


@pytest.fixture
def failed(tmp_path):
    synthetic = marked_up(4_000, 1).with_columns(pl.col(MARKUP) * 2)
    spec = {"name": MARKUP, "time": {"clock": {"offset": 0.25, "skew": 0, "J": 0.001}}}
    given = {"synthetic": synthetic, "holdout": marked_up(2_000, 2), "spec": spec}
    return sg.release(marked_up(4_000, 0), tmp_path / "out", **given, **OPEN)


def test_the_page_leads_with_the_verdict_and_has_every_panel_field(failed):
    page = (failed.folder / "report.html").read_text(encoding="utf-8")
    body = page.partition("<body>")[2]
    assert body.index("Fail") < body.index("Next step") < body.index("Each interval")
    fields = "w1 mmd fid kid kl js covg U CI offset skew J delta_form eps_total delta_total u_model"
    assert [field for field in fields.split() if field not in body] == []
    assert "<img" not in page
    assert "http" not in body


def test_a_notebook_gets_the_page_in_a_frame_of_its_own(failed):
    summary, frame = failed._repr_html_().split("</div>")
    assert "not signed (fail)" in summary
    assert (frame.count("<"), frame.startswith("<iframe")) == (2, True)
    assert "<h1>✗ Fail</h1>" in html.unescape(frame)


@pytest.fixture
def browser_page():
    from playwright.sync_api import sync_playwright

    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    with sync_playwright() as playwright:
        path = os.environ.get("CHROMIUM") or shutil.which("chromium")
        browser = playwright.chromium.launch(executable_path=path, args=quiet)
        yield browser.new_page()
        browser.close()


def fits_a_phone(page):
    page.set_viewport_size({"width": 360, "height": 740})
    return page.evaluate("document.documentElement.scrollWidth") <= 360


@pytest.mark.external
def test_in_a_browser_markup_stays_text_and_bars_sit_on_the_right_side(failed, browser_page):
    requests = []
    browser_page.on("request", lambda request: requests.append(request.url))
    address = (failed.folder / "report.html").as_uri()
    browser_page.goto(address)
    assert (requests, browser_page.title()) == ([address], "Fail: synthgate release")
    assert MARKUP in browser_page.locator("#reasons").inner_text()
    for name, is_beyond in ((", w1:", True), (", exact_copies:", False)):
        gauge = browser_page.locator(".gauge", has_text=name)
        bar, limit = (gauge.locator(part).bounding_box() for part in (".interval", ".limit"))
        assert bar["x"] > limit["x"] if is_beyond else bar["x"] + bar["width"] <= limit["x"] + 1
    assert fits_a_phone(browser_page)
    assert browser_page.pdf().startswith(b"%PDF")


@pytest.mark.external
def test_two_hundred_columns_stay_a_short_page(tmp_path, browser_page):
    rng = np.random.default_rng(0)
    real, synthetic = (pl.DataFrame(rng.normal(size=(400, 200))) for _ in range(2))
    sg.evaluate(real, synthetic, metrics=["tv", "w1"], html=tmp_path / "wide.html")
    browser_page.goto((tmp_path / "wide.html").as_uri())
    assert browser_page.locator(".distribution").count() == 200
    assert browser_page.evaluate("document.documentElement.scrollHeight") < 9_000
    assert fits_a_phone(browser_page)
