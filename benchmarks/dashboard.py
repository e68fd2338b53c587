"""The dashboard in a real browser: first results, a restart, and clicks on computed pages.

``python -m benchmarks.dashboard HOME`` prints the rows of `targets`, and keeps its work in HOME.
"""

from __future__ import annotations

import os
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

from playwright.sync_api import Browser, Locator, Page

from benchmarks import large_log
from benchmarks.browser import TITLES, chromium, dashboard, settle, tab, visit
from benchmarks.features import SAC, Row, timed_process

# From the action until the page's answer, its first subheading or notice, is a fresh one.
_ANSWERED = """(target, key) => new Promise((done, fail) => {
    setTimeout(fail, 120000, 'The click gave no other answer.');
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
_LINK = """(address) => {
    document.getElementById('timed-link')?.remove();
    document.body.append(Object.assign(document.createElement('a'),
        {id: 'timed-link', href: address}));
}"""


def run(folder: Path | None) -> Iterator[Row]:
    """On the log in ``folder``, or on the example."""
    with tempfile.TemporaryDirectory() as home, chromium() as browser:
        source = ["log"] if folder else []
        if folder:
            timed_process([*SAC, "import", str(folder), "--name", "log"], home)
        start = time.perf_counter()
        with dashboard(Path(home), *source) as url, tab(browser, url) as page:
            _first_answer(page, url)
            yield {"feature": "start to verdict", "seconds": time.perf_counter() - start}
            yield from _pages(page)


def targets(episodes: int = 1_000_000, kept: Path | None = None) -> Iterator[Row]:
    """The dashboard's rows in the table of targets.

    A ``kept`` home keeps the dataset for the next run, and its results until the source changes.
    """
    with tempfile.TemporaryDirectory() as scratch, chromium() as browser:
        home = kept or Path(scratch)
        _, *restarts = (_start_to_home(browser, Path(scratch)) for _ in range(4))
        seconds = statistics.median(restarts)
        yield {
            "work": "Restart to the home page's answer",
            "figure": f"{seconds:.1f} s",
            "against": "on the example, in a browser with an empty cache",
            "target": "2 s",
            "met": seconds <= 2,
        }
        if not (home / "datasets" / "large").exists():
            large_log.write(folder := Path(scratch, "log"), episodes, max(episodes // 10, 100))
            timed_process([*SAC, "import", str(folder), "--name", "large"], str(home))
        with dashboard(home, "large") as url, tab(browser, url) as page:
            page.set_default_timeout(900_000)
            times = dict(_clicks(page, url))
    slowest = max(times, key=times.__getitem__)
    yield {
        "work": f"Opening a run, or any click on a computed page, at {episodes:,} episodes",
        "figure": f"{1000 * times['a run']:.0f} ms a run; at most {1000 * times[slowest]:.0f} ms",
        "against": f"the slowest of {len(times)} kinds of click is {slowest}",
        "target": "under 300 ms",
        "met": times[slowest] < 0.3,
    }


def _start_to_home(browser: Browser, home: Path) -> float:
    start = time.perf_counter()
    with dashboard(home) as url, tab(browser, url) as page:
        page.goto(url, wait_until="commit")
        page.get_by_role("link", name="See evidence").first.wait_for()
        seconds = time.perf_counter() - start
        settle(page)  # so that every result of the page is saved
    return seconds


def _clicks(page: Page, url: str) -> Iterator[tuple[str, float]]:
    """For each kind of click, the median of three. No run or tool is opened twice."""

    def follow(address: str) -> float:
        page.evaluate(_LINK, f"/runs?dataset=large&{address}")
        return timed(page.locator("#timed-link"))

    def timed(link: Locator) -> float:
        seconds = _seconds(link)
        settle(page)
        return seconds

    page.goto(url)
    settle(page)
    finding = page.get_by_role("link", name="See evidence").first.get_attribute("href") or ""
    navigation = page.get_by_test_id("stSidebarNav")
    for title in TITLES:
        visit(page, title)
    tools = [f"{tool['server']}/{tool['name']}" for tool in map(large_log.definition, range(3))]
    rounds = []
    for run, tool in zip((400, 800, 1200), tools, strict=True):
        times = {
            "a finding": follow(finding.rpartition("&")[2]),
            "a run": follow(f"run=run-{run}"),
            "two runs": follow(f"run=run-{run + 1}&other=run-{run + 2}"),
            "a tool": follow(f"tool={tool}"),
        }
        links = {name: navigation.get_by_role("link", name=name, exact=True) for name in TITLES}
        rounds.append(times | {name: timed(link) for name, link in links.items()})
    return ((kind, statistics.median(times[kind] for times in rounds)) for kind in rounds[0])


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


if __name__ == "__main__":
    for row in targets(kept=Path(sys.argv[1]).resolve()):
        print(*row.values(), sep=" | ", flush=True)
