"""From the home page to a finding, its runs and its action; and every kind of link on the way."""

import json

import pandas as pd
import pytest

from benchmarks.browser import settle, tab, upload, visit

WRONG, RIGHT = "shop/get_order", "shop/find_order"
ROW = 35  # pixels: the height of a table's header, and of each row


@pytest.fixture(scope="module")
def home(chromium, address, tmp_path_factory):
    """30 tasks, run twice. In 20, the second run calls the wrong tool, and fails.

    The ids need escaping in an address, and begin like the keys of the page's hidden scripts.
    """
    rows = []
    for task in range(30):
        for run in "ab":
            slip = run == "b" and task < 20
            tools = ["shop/log_in", WRONG if slip or task >= 25 else RIGHT, "shop/refund"]
            rows += [(f"script{task}{run} &#?", task, *tool.split("/"), 1 - slip) for tool in tools]
    (folder := tmp_path_factory.mktemp("logs") / "slips").mkdir()
    columns = ["episode_id", "task_id", "server", "tool", "reward"]
    traces = pd.DataFrame(rows, columns=columns)
    traces["belief_by_id"] = traces["task_id"].ge(25) * 1.0
    traces["belief_by_text"] = 1 - traces["belief_by_id"]
    traces.to_csv(folder / "traces.csv", index=False)
    tools = [
        {"server": "shop", "name": name, "description": f"Look up one order by its {by}."}
        for name, by in (("get_order", "id"), ("find_order", "text"))
    ] + [{"server": "shop", "name": name, "description": name} for name in ("log_in", "refund")]
    (folder / "catalog.json").write_text(json.dumps(tools))
    with tab(chromium, address) as page:
        upload(page, address, folder)
    return f"{address}/?dataset=slips"


def shows(page, text):
    page.get_by_test_id("stMain").get_by_text(text).first.wait_for()
    return settle(page)


def test_from_the_first_finding_to_its_runs_and_back(page, home):
    page.goto(home)
    assert "20\nfailed episodes" in settle(page).replace("\n\n", "\n")
    page.get_by_role("link", name="See evidence").first.click()
    evidence = shows(page, "Runs that show it")
    assert "Add this to the description" in evidence
    left, right = (page.get_by_text(f"order by its {by}.").bounding_box() for by in ("id", "text"))
    assert left["y"] == right["y"] and left["x"] < right["x"]

    page.get_by_role("link", name="b &#?").first.click()
    parting = f"They part at call 2: the one that failed calls {WRONG}"
    assert parting in shows(page, "What did the agent do?")
    assert len(page.context.pages) == 1
    copied = page.context.new_page()
    copied.goto(page.url)
    assert parting in settle(copied)

    page.go_back()
    shows(page, "Runs that show it")
    page.go_back()
    shows(page, "What should I do first?")


def test_a_cell_a_table_and_a_tools_name_are_links(page, home):
    page.goto(home)
    settle(page)
    assert f"calls {WRONG} in place of {RIGHT} in 20 tasks" in visit(page, "Runs")
    page.locator(".scatterlayer .point").first.click(force=True)
    shows(page, "Runs that show it")
    assert "called=" in page.url

    page.get_by_role("link", name=WRONG).first.click()
    assert f"30 runs call {WRONG}" in shows(page, "How is this tool used?")
    grid = page.get_by_test_id("stDataFrame").last
    grid.hover(position={"x": 30, "y": 1.5 * ROW})
    grid.click(position={"x": 32, "y": 1.5 * ROW}, delay=100)
    assert "This run failed after 3 calls" in shows(page, "What did the agent do?")

    page.get_by_role("combobox", name="Set another run beside it").click()
    page.get_by_role("option", name="(passed)").click()
    shows(page, "They part at call 2")
    assert "dataset=slips" in page.url


def test_a_tools_bar_opens_the_tool(page, home):
    page.goto(home.replace("/?", "/data?"))
    settle(page)
    bar = page.locator(".barlayer .point").first
    bar.scroll_into_view_if_needed()
    bar.click(force=True)
    shows(page, "How is this tool used?")
    assert "tool=" in page.url


def test_each_diagnosis_has_its_chart_on_a_laptops_first_screen(chromium, address, home):
    with tab(chromium, address, viewport={"width": 1366, "height": 768}) as page:
        page.goto(home)
        settle(page)
        for title in ("Runs", "Stability", "Value", "Belief"):
            visit(page, title)
            box = page.get_by_test_id("stPlotlyChart").first.bounding_box()
            assert box["y"] + box["height"] <= 768, title


def test_on_a_phone_a_finding_has_the_whole_width_and_the_matrix_scrolls(chromium, address, home):
    with tab(chromium, address, viewport={"width": 420, "height": 800}) as page:
        page.goto(home)
        settle(page)
        assert page.locator("h5").first.bounding_box()["width"] > 300
        page.goto(home.replace("/?", "/runs?"))
        settle(page)
        assert page.get_by_test_id("stPlotlyChart").first.bounding_box()["width"] > 800
        assert page.get_by_test_id("stMain").evaluate("main => main.scrollWidth") <= 420


def test_an_upload_can_keep_arguments_which_show_as_text(page, address, tmp_path):
    given = [json.dumps({"note": note}) for note in ("<b>x</b> **y**", "password=hunter2")]
    rows = pd.DataFrame({"episode_id": ["one", "two"], "tool": "pay", "arguments": given})
    rows.to_csv(tmp_path / "noted.csv", index=False)
    page.goto(f"{address}/data?dataset=")
    settle(page)
    page.locator(".st-key-upload_traces input[type=file]").set_input_files(tmp_path / "noted.csv")
    page.get_by_text("Keep arguments and results").click()
    settle(page)
    page.get_by_role("button", name="Import", exact=True).click()
    page.get_by_role("button", name="See the verdict").wait_for()
    page.goto(f"{address}/runs?dataset=noted&run=one&other=two")
    shown = settle(page)
    assert "<b>x</b> **y**" in shown and "password=[masked]" in shown
