"""What the browser must keep: its history, a page's inputs, and open controls."""

import re

import pytest

from benchmarks.browser import dashboard, download, pick, settle, tab, visit
from sac_analysis.logs.store.datasets import datasets, import_dataset, open_dataset
from tests.logs_by_hand import catalog, frame, routine

TOOLS = [f"shop/t{n}" for n in range(12)]


@pytest.fixture(scope="module")
def served(chromium, tmp_path_factory):
    home = tmp_path_factory.mktemp("state")
    with dashboard(home) as address:
        yield home, address


@pytest.fixture
def page(chromium, served, monkeypatch):
    home, address = served
    monkeypatch.setenv("SAC_HOME", str(home))
    rows = frame(
        routine(TOOLS[:8], 120),
        reward=[0, 1, 1, 1, 1] * 24,
        variant=["old", "new"] * 60,
        model=["a", "b", "c"] * 40,
        task_text=[f"do job {n}" for n in range(120)],
    )
    import_dataset(rows, "shop", catalog=catalog(TOOLS))
    permissions = ["clipboard-read", "clipboard-write"]
    with tab(chromium, address, base_url=address, permissions=permissions) as page:
        page.set_default_timeout(30_000)
        yield page


def fill(page, label, text):
    page.get_by_label(label, exact=True).fill(text)
    page.get_by_label(label, exact=True).press("Enter")
    return settle(page)


def toggle(page, popover):
    page.get_by_test_id("stMain").get_by_role("button", name=popover).first.click()
    return settle(page)


def test_back_copy_report_and_filters(page):
    page.goto("/data?dataset=shop")
    settle(page)
    visit(page, "Verdict")
    pick(page, "Config to paste", "Claude Code")
    page.get_by_role("button", name="Copy", exact=True).click()
    page.get_by_role("button", name="Copied").wait_for()
    copied = page.evaluate("navigator.clipboard.readText()")
    assert copied.strip() == download(page, "Download config").strip()

    with page.expect_download() as saved:
        page.get_by_role("button", name="Download report").click()
        page.get_by_role("progressbar").first.wait_for()
    assert "</html>" in saved.value.path().read_text("utf-8")

    toggle(page, "Filters")
    assert "only model: a" in pick(page, "model", "a")
    page.get_by_role("option", name="b", exact=True).click()  # The popover stayed open.
    assert "only model: a and b" in settle(page)
    page.get_by_role("combobox", name="model").press("Tab")
    page.get_by_role("button", name="Clear filters").click()
    settle(page)
    page.go_back()
    assert "Did you read my log" in settle(page)
    assert "client=" in page.url


def test_inputs_survive_a_reload_another_page_and_a_refit(page):
    page.goto("/compare?dataset=shop")
    settle(page)
    pick(page, "Compare by", "variant")
    held = pick(page, "Hold fixed", "model: b")
    page.reload()
    assert settle(page) == held

    first = visit(page, "Path")
    page.get_by_role("slider").press("Home")
    page.wait_for_url(re.compile("step_"))
    moved = settle(page)
    visit(page, "Router")
    fill(page, "The user says", "do job 3")
    toggle(page, "Settings")
    assert "Start again" in fill(page, "Seed", "1")
    fill(page, "Seed", "0")
    toggle(page, "Settings")
    assert visit(page, "Path") == moved != first
    assert visit(page, "Compare") == held


def test_the_lab_follows_a_setting_and_keeps_its_inputs(page):
    page.goto("/lab?dataset=shop&like=true")
    settle(page)
    fill(page, "Effect", "0.02")
    toggle(page, "Settings")
    fill(page, "Seed", "2")
    answer = toggle(page, "Settings")
    assert "Your log has 120 episodes" in answer
    page.reload()
    assert settle(page) == answer


def test_naming_a_column_leaves_time_to_name_the_outcome(page, tmp_path):
    (file := tmp_path / "odd.csv").write_text("who,what,verdict7\n1,find,1\n2,find,0\n")
    page.goto("/data?dataset=")
    settle(page)
    page.locator(".st-key-upload_traces input[type=file]").set_input_files(file)
    for column in ("who", "what"):
        page.get_by_role("button", name="Import", exact=True).click()
        pick(page, "Use as", column)
        page.get_by_role("button", name="Continue").click()
        settle(page)
    assert "odd" not in [dataset.name for dataset in datasets()]
    pick(page, re.compile("^`?reward"), "verdict7")
    page.get_by_role("button", name="Import", exact=True).click()
    page.get_by_text("Saved odd").wait_for()
    assert sorted(open_dataset("odd").episodes["reward"]) == [0, 1]
