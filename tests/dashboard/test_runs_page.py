"""What an address opens on the Runs page, and what becomes a link."""

import re
from urllib.parse import parse_qsl

import pandas as pd
import pytest

import sac_analysis as sac
from sac_analysis.logs.store.datasets import import_dataset
from sac_analysis.report.pages.mistakes import errors_section
from tests.dashboard.test_pages import finished, start

ODD = "a] `b` &run#1)"


def opened(**address):
    rows = [("1", "2", ODD, 1), ("1", "2", "pay", 0), ("2", "y", "pay", 0)]
    columns = ["episode_id", "variant", "tool", "tool_error"]
    import_dataset(pd.DataFrame(rows, columns=columns), "few")
    app = start(dataset="few").switch_page("views/runs.py")
    app.query_params.update(dataset="few", **address)
    return app, finished(app)


def targets(elements):
    queries = re.findall(r"\]\(/runs\?([^)]*)\)", " ".join(each.value for each in elements))
    return [dict(parse_qsl(query)) for query in queries]


def test_a_link_carries_the_dataset_and_the_exact_name():
    app, _ = opened(run="1")
    assert targets(app.subheader) == [{"dataset": "few", "tool": ODD}]


def test_a_label_that_reads_like_a_runs_id_is_no_link():
    app, _ = opened(run="1")
    assert targets(app.caption) == [{"dataset": "few", "run": "1"}]


def test_a_filter_hides_no_run_that_is_asked_for():
    assert "They part at call 1" in opened(run="1", other="2", where='{"variant": ["y"]}')[1]


def test_without_mix_ups_the_page_opens_with_the_errors():
    app, _ = opened()
    assert app.subheader[0].value.startswith("1 of 1 error comes from")


def test_the_errors_headline_counts_every_cause_of_its_tool():
    rows = [("pay", "Card declined")] * 4 + [("pay", "No funds")] * 3 + [("find", "Not found")] * 5
    table = pd.DataFrame(rows, columns=["tool", "error_text"])
    study = sac.Study(sac.read(table.assign(episode_id=range(12), tool_error=1)))
    answer = errors_section(study.log, study.error_causes()).answer
    assert answer == "7 of 12 errors come from `pay`, mostly with `Card declined`."


def test_a_findings_short_name_leads_to_its_tool():
    calls = [("find", "a", 1), ("pay", "a", 1), ("pay", "b", 0)]
    rows = [(f"{n}{run}", n, f"shop.{tool}", won) for n in range(12) for tool, run, won in calls]
    table = pd.DataFrame(rows, columns=["episode_id", "task_id", "tool", "reward"])
    import_dataset(table.assign(server="shop"), "shop")
    app = start(dataset="shop").switch_page("views/runs.py")
    app.query_params.update(dataset="shop", finding="skipped shop/shop.find")
    finished(app)
    assert [link["tool"] for link in targets(app.subheader)] == ["shop/shop.find", "shop/shop.pay"]


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ({"run": "3"}, "no run `3`"),
        ({"tool": "x"}, "no tool `x`"),
        ({"finding": "x"}, "no such finding"),
        ({"called": "pay"}, "No run here calls `pay`"),
    ],
)
def test_a_stale_address_gets_a_message(address, message):
    assert message in opened(**address)[1]
