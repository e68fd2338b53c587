"""Each real log from upload to report, and the three jobs that people come with."""

import json
import re

import pytest

from benchmarks.browser import download, settle, tab, upload, visit

COUNTS = {  # episodes, calls, catalog tools
    "tau_bench": (200, 1164, 14),
    "agentdojo": (2756, 9740, 69),
    "workbench": (5520, 14121, 27),
    "livemcpbench": (95, 531, 527),
    "toolbench": (600, 2331, 2127),
}
UPLOADED = {}


@pytest.fixture
def opened(page, address, shared):
    def verdict_of(name):
        if name not in UPLOADED:
            UPLOADED[name] = upload(page, address, shared / "logs" / name)
        page.goto(f"{address}/verdict?dataset={name}")
        return settle(page)

    return verdict_of


@pytest.mark.parametrize("name", COUNTS)
def test_from_upload_to_report(name, opened, page, chromium, tmp_path):
    episodes, calls, tools = COUNTS[name]
    opened(name)
    assert f"{episodes:,} episodes, {calls:,} calls" in UPLOADED[name]
    answer = page.locator("h3").first.inner_text()
    assert len(json.loads(download(page, "JSON"))["tools"]) == tools

    report = tmp_path / "report.html"
    report.write_text(download(page, "Download report"), "utf-8")
    with tab(chromium, report.as_uri()) as reader:
        reader.goto(report.as_uri())
        assert answer in reader.locator("h3").all_inner_texts()  # The findings come first.
        assert reader.locator(".main-svg").count() > 3
        assert not re.search(r"\b(nan|NaN|inf)\b", reader.inner_text("body"))


@pytest.mark.parametrize(
    ("name", "tool", "action", "run"),
    [
        ("workbench", "find_email_address", "Add this to the descriptions", "They part at call"),
        ("tau_bench", "update_reservation_flights", "put the rule", "This run failed after"),
    ],
)
def test_from_upload_to_the_first_finding_its_runs_and_its_action(
    name, tool, action, run, opened, page
):
    opened(name)
    assert tool in visit(page, "Overview").split("See evidence")[1]
    page.get_by_role("link", name="See evidence").first.click()
    shown = page.get_by_text("Runs that show it", exact=True)
    shown.wait_for()
    evidence = settle(page)
    assert tool in page.locator("h3").first.inner_text()
    assert action in evidence
    assert shown.bounding_box()["y"] < 700  # on a laptop's first screen
    page.locator("[data-testid=stMain] a[href*='run=']").first.click()
    page.get_by_text("What did the agent do?").wait_for()
    assert run in settle(page)


def test_my_bill_is_too_high(opened, page):
    verdict = opened("livemcpbench")
    assert "No fixed list reaches 90%" in verdict
    assert re.search(r"at least [\d,]+ more tasks", verdict)
    page.get_by_role("link", name="Open the Router").click()
    assert "tools.router" in settle(page)
    assert page.get_by_test_id("stDownloadButton").count()


def test_it_passes_one_day_and_fails_the_next(opened, page):
    assert "drop 0" in opened("tau_bench")
    runs = visit(page, "Runs")
    assert "42%" in runs
    assert "20%" in runs


def test_did_trimming_the_tools_help(opened, page, address):
    assert "70 names outside the catalog" in opened("workbench")
    page.goto(f'{address}/compare?dataset=workbench&where={{"model":["gpt-4"]}}')
    comparison = settle(page)
    assert "102" in comparison
    assert "56" in comparison
