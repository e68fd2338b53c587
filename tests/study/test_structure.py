import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sac_analysis as sac
from sac_analysis.report.blocks import Chart
from sac_analysis.report.pages import structure as structure_page
from sac_analysis.report.pages.structure import arrange, pairs_section
from sac_analysis.report.plain import to_json
from sac_analysis.simulate.example import TRUTH
from tests.logs_by_hand import catalog, frame

EXAMPLE = Path(__file__).resolve().parents[2] / "data" / "examples" / "assistant"


def study_of(episodes, tools=None, **columns):
    return sac.Study(sac.read(frame(episodes, **columns), catalog=tools and catalog(tools)))


def test_the_example_s_pair_and_servers_are_found():
    study = sac.Study(sac.read(EXAMPLE))
    (pair,) = study.pairs().together
    assert set(pair.ids) == set(TRUTH.pair)
    assert pair.gain.low < TRUTH.pair_effect < pair.gain.high
    effects = {effect.server: effect.tools for effect in study.server_outcomes().effects}
    assert set(effects) == {"wiki", "warehouse", "crm"}
    assert effects["wiki"] == {TRUTH.harmful: pytest.approx(TRUTH.harmful_effect, abs=0.1)}
    section = pairs_section(study.pairs(), sac.Lacks("none"))
    (graph,) = (block for block in section.blocks if isinstance(block, Chart))
    assert set(graph.figure.layout.yaxis.ticktext) == set(TRUTH.pair)


def test_searching_and_then_changing_is_a_pair_on_a_real_log(shared):
    found = sac.Study(sac.read(shared / "logs" / "workbench")).pairs().together
    names = [{tool.rpartition(".")[2] for tool in pair.ids} for pair in found]
    assert {"search_events", "update_event"} in names


def test_servers_are_ranked_without_outcomes():
    episodes = [["a/x", "a/y"]] * 60 + [["b/x", "a/x"]] * 35 + [["c/x"]] * 5
    study = study_of(episodes, ["d/x", "c/x", "b/x", "b/y", "a/x", "a/y"])
    table = study.servers().table
    assert list(table["server"]) == ["a", "b", "c", "d"]
    assert list(table["role"]) == ["needed", "needed", "occasional", "idle"]
    assert list(table["share"]) == pytest.approx([0.95, 0.35, 0.05, 0])
    summary = json.loads(to_json(study.structure().summary()))
    assert summary["servers"]["coverage"]["estimate"] == pytest.approx(0.95)
    assert summary["pairs"] is None
    section = structure_page.sections(study)["Servers"]()
    assert section.answer.startswith("2 of 4 servers serve 95%")
    assert study.replace(coverage=0.99).servers().with_role("needed") == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("tools", "cause"), [(["x", "y"], "which server"), (["a/x", "a/y"], "one")]
)
def test_without_servers_to_compare_it_says_so(tools, cause):
    with pytest.raises(sac.Lacks, match=cause):
        study_of([tools, tools[:1]] * 5).servers()


def test_two_tools_that_each_spoil_a_run_do_not_pay_off_together():
    calls = np.random.default_rng(0).random((400, 2)) < 0.5
    episodes = [["a/z", *np.array(["a/x", "a/y"])[row]] for row in calls]
    found = study_of(episodes, reward=list(1 - calls.any(axis=1))).pairs()
    assert found.pairs == []
    assert found.others[0].rewards == pytest.approx((1, 0, 0, 0), abs=1e-9)


def test_linked_tools_are_drawn_side_by_side():
    tools, rows = arrange(pd.DataFrame({"first": ["a", "c", "e"], "second": ["b", "d", "a"]}))
    assert (tools, rows.tolist()) == (["a", "b", "e", "c", "d"], [[0, 1], [3, 4], [2, 0]])
