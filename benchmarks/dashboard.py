"""The dashboard in a real browser: first results, page switches, the slider and a restart."""

from __future__ import annotations

import os
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

from playwright.sync_api import Locator, Page

from benchmarks.browser import TITLES, chromium, dashboard, settle, tab, visit
from benchmarks.features import SAC, Row, timed_process

# From the action until the page's answer, its first subheading or notice, is a fresh one.
_ANSWERED = """(target, key) => new Promise(done => {
    const answer = () => document.querySelector(
        '[data-testid=stMain] [data-stale=false] :is(h3, [data-testid=stAlert])')?.textContent;
    const before = answer(), start = performance.now();
    new MutationObserver((_, observer) => {
        if (answer() && answer() !== before) {
            observer.disconnect();
            done(performance.now() - start);
        }
    }).observe(document.body, {subtree: true, childList: true, attributes: true,
        characterData: true});
    if (!key) return target.click();
    target.focus();
    for (const kind of ['keydown', 'keyup'])
        target.dispatchEvent(new KeyboardEvent(kind, {key, bubbles: true}));
})"""


def run(folder: Path | None) -> Iterator[Row]:
    """On the log in ``folder``, or on the example."""
    with tempfile.TemporaryDirectory() as home, chromium() as browser:
        source = ["log"] if folder else []
        if folder:
            timed_process([*SAC, "import", str(folder), "--name", "log"], home)
        for feature in ("start to verdict", "restart to verdict"):
            start = time.perf_counter()
            with dashboard(Path(home), *source) as url, tab(browser, url) as page:
                _first_answer(page, url)
                yield {"feature": feature, "seconds": time.perf_counter() - start}
                if feature == "start to verdict":
                    yield from _pages(page)


def fresh_install() -> Row:
    """Seconds until the example's verdict is on screen, with no kernel compiled yet."""
    with tempfile.TemporaryDirectory() as home, chromium() as browser:
        start = time.perf_counter()
        uncompiled = patch.dict(os.environ, NUMBA_CACHE_DIR=f"{home}/kernels")
        with uncompiled, dashboard(Path(home)) as url, tab(browser, url) as page:
            _first_answer(page, url)
            return {"feature": "first start to verdict", "seconds": time.perf_counter() - start}


def _first_answer(page: Page, url: str) -> None:
    page.goto(f"{url}/verdict")
    page.locator("[data-testid=stMain] h3").first.wait_for()


def _seconds(target: Locator, key: str | None = None) -> float:
    return float(target.evaluate(_ANSWERED, key)) / 1000


def _switch(page: Page, title: str) -> float:
    link = page.get_by_test_id("stSidebarNav").get_by_role("link", name=title, exact=True)
    seconds = _seconds(link)
    page.wait_for_timeout(1500)  # the charts below the answer finish drawing
    return seconds


def _pages(page: Page) -> Iterator[Row]:
    settle(page)
    for title in TITLES[1:]:
        start = time.perf_counter()
        visit(page, title)
        yield {"feature": f"{title}, first visit", "seconds": time.perf_counter() - start}
    switches = [_switch(page, title) for title in TITLES]
    yield {"feature": "page switch, median", "seconds": statistics.median(switches)}
    yield {"feature": "page switch, slowest", "seconds": max(switches)}
    yield {"feature": "slider", "seconds": _slider(page)}
    other = page.context.new_page()  # another seed keeps both cores busy
    other.goto(f"{page.url.split('/path')[0]}/stability?{page.url.partition('?')[2]}&seed=1")
    other.locator("[class*=st-key-working_]").first.wait_for()
    other.close()
    yield {"feature": "slider, while a job runs", "seconds": _slider(page)}


def _slider(page: Page) -> float:
    if "/path" not in page.url:
        visit(page, "Path")
    times = []
    for key in ("Home", "End", "Home"):
        times.append(_seconds(page.get_by_role("slider"), key))
        page.wait_for_timeout(500)
    page.get_by_role("slider").press("End")
    settle(page)
    return statistics.median(times)
