"""A tool's name and a run's id lead somewhere, in the report's own file and on the pages."""

import html
import re

import pandas as pd
import pytest

import sac_analysis as sac
from sac_analysis.logs.store.datasets import import_dataset
from sac_analysis.report.blocks import Table
from sac_analysis.report.pages import runs
from sac_analysis.words import short_ids

BAD = "<b>run</b> 0"


@pytest.fixture(scope="module")
def table():
    """30 tasks, run twice. In 20, the second run calls two wrong tools, and fails."""
    rows = [
        (f"<b>run</b> {task}" if fails else f"{task}{run}", task, tool, 1 - fails)
        for task in range(30)
        for run in "ab"
        for fails in [run == "b" and task < 20]
        for tool in (["guess", "rare" if task == 0 else "pay"] if fails else ["find", "pay"])
    ]
    table = pd.DataFrame(rows, columns=["episode_id", "task_id", "tool", "reward"])
    secret = {"task_text": "hush " + table["task_id"].astype(str), "team": "hushed"}
    given = '{"card": "hush", "passcode": 123456}'
    return table.assign(**secret, arguments=given, result="hush, password=hunter2")


@pytest.fixture(scope="module")
def study(table):
    return sac.Study(sac.read(table))


def test_each_link_of_the_report_leads_to_what_it_names_and_to_no_kept_content(table):
    import_dataset(table, "kept", keep_content=True)
    study = sac.Study(sac.read("kept"))
    masked = ('{"card": "hush", "passcode": "[masked]"}', "hush, password=[masked]")
    assert study.show(BAD).runs[0].content == [masked] * 2
    page = study.report().partition("<body>")[2]
    links = set(re.findall(r'href="#((?:run|tool)-\d+)">(?:<code>)?([^<]*)', page))
    targets = set(re.findall(r'id="((?:run|tool)-\d+)">(?:<summary><code>|<td>)([^<]*)', page))
    assert links == targets
    assert {"guess", "find", html.escape(BAD)} <= {name for _, name in links}
    assert "<b>run" not in page
    assert "hush" not in page


def test_a_shortened_name_leads_to_its_tool(table):
    study = sac.Study(sac.read(table.assign(server="shop", tool="shop." + table["tool"])))
    page = study.report().partition("<body>")[2]
    (target,) = set(re.findall(r'href="#(tool-\d+)"><code>shop.guess<', page))
    assert f'id="{target}"><td>shop/shop.guess<' in page
    assert "<code>shop/shop." not in page


def test_two_tools_that_would_read_the_same_keep_their_ids():
    assert short_ids(["a/a_b_c", "a_b/a_b_c", "a/a.d", "a/e"]) == {"a/a.d": "a.d"}


def test_a_cell_names_one_tool_so_that_it_can_be_a_link(study):
    blocks = runs.sections(study)["Flaky tasks"]().blocks
    flaky = next(block.frame for block in blocks if isinstance(block, Table))
    assert flaky["Only failing runs call"].tolist() == ["guess"] * 20
