"""What an address opens on the Runs page, and what becomes a link."""

import re
from urllib.parse import parse_qsl

import pandas as pd
import pytest

from sac_analysis.logs.store.datasets import import_dataset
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
