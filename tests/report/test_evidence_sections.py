"""The Stability, Value and Belief pages answer, or say what is missing, on awkward logs."""

import json
import re

import numpy as np
import pytest

import sac_analysis as sac
from sac_analysis.cache import attempt
from sac_analysis.errors import Lacks
from sac_analysis.report.blocks import Chart, Details
from sac_analysis.report.markdown import document
from sac_analysis.report.pages import belief as belief_page
from sac_analysis.report.pages import stability as stability_page
from sac_analysis.report.pages import value as value_page
from sac_analysis.report.pages.path import path_section, path_view
from sac_analysis.report.plain import to_json
from tests import logs_by_hand as by_hand

TOOLS = list("abcdef")
TEN = by_hand.routine(TOOLS[:5], 10)
TEXTS = ["refund my order", "book a flight"] * 5
LOGS = {
    "two columns": {"episodes": by_hand.routine(TOOLS, 20)},
    "ten episodes": {
        "episodes": TEN,
        "tools": TOOLS,
        "task_text": TEXTS,
        "reward": [1, 1, 0, 1, 1] * 2,
    },
    "one row": {"episodes": [["a"]], "task_text": TEXTS},
    "no calls": {"episodes": [[], []], "tools": TOOLS},
    "all failed": {"episodes": TEN, "task_id": list("xxyyzzxxyy"), "reward": [0] * 10},
    "constant reward": {"episodes": TEN, "tools": TOOLS, "x_1": range(10), "reward": [7] * 10},
    "single tool": {
        "episodes": [["a"]] * 10,
        "task_text": TEXTS,
        "reward": [-3, 8.5, None, 2, 4] * 2,
    },
    "one task": {"episodes": TEN, "task_id": ["x"] * 10, "x_1": range(10), "reward": [0, 1] * 5},
}


def charts(blocks):
    for block in blocks:
        if isinstance(block, Details):
            yield from charts(block.blocks)
        elif isinstance(block, Chart):
            yield block


OTHER_MODEL = {"history": True, "rows": "advantage", "budget": 2, "max_tools": 1, "pins": "f"}


@pytest.mark.parametrize(
    ("name", "settings"), [*((name, {}) for name in LOGS), ("ten episodes", OTHER_MODEL)]
)
def test_no_page_shows_nan_or_an_empty_chart(name, settings):
    study = sac.Study(by_hand.log(**LOGS[name]), token_price=3, **settings)
    pages = (
        stability_page.sections(study),
        value_page.sections(study),
        belief_page.sections(study),
    )
    for title, step in (item for page in pages for item in page.items()):
        section = step.attempt()
        if isinstance(section, Lacks):
            assert len(str(section)) > 40
            continue
        assert not re.search(r"\b(nan|inf|None)\b|[= ]–[ ,.]", document({title: section}))
        for chart in charts(section.blocks):
            values = [
                trace.z if trace.type == "heatmap" else trace.x if trace.type == "bar" else trace.y
                for trace in chart.figure.data
            ]
            assert all(np.size(each) and np.isfinite(each).all() for each in values), chart.title
    for step in (
        study.repeatability,
        study.stability,
        study.substitutes,
        study.value,
        study.belief,
    ):
        if not isinstance(result := attempt(step), Lacks):
            assert json.loads(to_json(result.summary()))


@pytest.mark.parametrize("settings", [{"pins": ["e", "f"]}, {"pins": "f", "max_tools": 3}])
def test_path_shows_one_list_for_a_lambda_and_the_verdict_would_keep_it(settings):
    study = sac.Study(by_hand.log(by_hand.routine(TOOLS[:5], 80), TOOLS), **settings)
    view = path_view(study)
    for index in range(0, len(view.path), 7):
        kept = study.usage().ids[study.replace(lam=view.path.lambdas[index]).keep().tools]
        section = path_section(view, index)
        assert sorted(section.blocks[1].frame["Tool"]) == sorted(kept)
        assert f", {len(kept)} tool" in view.labels[index]
        assert f"has {len(kept)} tool" in section.answer


@pytest.mark.parametrize(("days", "warned"), [(3, True), (20, False)])
def test_belief_says_when_traffic_is_too_short(days, warned):
    episodes = [["a", "b"], ["c", "d"]] * 40
    log = by_hand.log(episodes, x_1=[0, 1] * 40, timestamp=by_hand.days(80, days))
    title, step = next(iter(belief_page.sections(sac.Study(log)).items()))
    assert ("under a week" in document({title: step()})) == warned
