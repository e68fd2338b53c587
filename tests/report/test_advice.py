"""What the Verdict tells its reader to do."""

from dataclasses import replace

import pandas as pd

import sac_analysis as sac
from sac_analysis.report.blocks import Chart, Details, Metrics, Table, Text
from sac_analysis.report.pages.compare import compare_section
from sac_analysis.report.pages.path import draw_path, path_view
from sac_analysis.report.pages.verdict import summary_section, verdict_section
from sac_analysis.report.pages.verdict_advice import advice, risk_to_accept
from tests.logs_by_hand import log, routine

TOOLS = [f"shop/t{n}" for n in range(20)]


def words(section):
    return " ".join([section.answer, *(b.text for b in section.blocks if isinstance(b, Text))])


def test_options_are_named_only_where_there_are_no_buttons():
    verdict = sac.Study(log(routine(TOOLS[:3], 30), TOOLS)).verdict()
    assert f"--risk {risk_to_accept(verdict)[0]:g}" in words(verdict_section(verdict))
    assert "--" not in words(summary_section(verdict))


def test_a_verdict_that_drops_nothing_shows_no_figures_of_dropping():
    verdict = sac.Study(log(routine(TOOLS[:3], 30), TOOLS)).verdict()
    (figures,) = (block for block in summary_section(verdict).blocks if isinstance(block, Metrics))
    assert [item.label for item in figures.items] == ["Cost, with deferral", "Coverage"]


def test_a_label_that_is_held_and_still_differs_is_to_be_held_at_one_value():
    models = ["x"] * 80 + ["y"] * 20 + ["x"] * 20 + ["y"] * 80
    labels = {"variant": ["a"] * 100 + ["b"] * 100, "model": models, "reward": [0, 1] * 100}
    study = sac.Study(log(routine(TOOLS[:3], 200), **labels))
    said = words(compare_section(study.compare("variant", "a", "b", hold={"model": None})))
    assert "in another mix. Hold it fixed at one value." in said


def test_a_reckless_risk_is_not_suggested():
    verdict = sac.Study(log([[tool] for tool in TOOLS[:8]] + [TOOLS[:1]] * 8, TOOLS)).verdict()
    assert verdict.counts["unknown"] == 12
    assert "accepting" not in words(verdict_section(verdict))


def test_one_task_measures_no_coverage():
    verdict = sac.Study(log(routine(TOOLS[:3], 30), TOOLS, task_id=["same"] * 30)).verdict()
    said = words(verdict_section(verdict))
    assert said.startswith("One task cannot show")
    assert "Router" not in said


def test_servers_come_before_tools_and_built_in_ones_are_folded_away():
    source = log([["Bash", *tools] for tools in routine(TOOLS[:3], 200)], ["Bash", *TOOLS, "old/a"])
    source = replace(source, tools=source.tools.assign(builtin=source.tools["id"] == "Bash"))
    section = verdict_section(sac.Study(source, offered_throughout=True, coverage=0.3).verdict())
    assert section.answer.startswith(
        "Switch off `old`. Keep 3 (1 built in), defer 1 (load on demand)"
    )
    assert "of new episodes like these would miss" in section.blocks[0].text
    assert "Switching off 1 server drops 1 tool." in words(section)
    chart, tools = (block for block in section.blocks if isinstance(block, Chart | Table))
    assert list(chart.figure.layout.yaxis.ticktext) == ["shop", "old"]
    assert set(tools.frame["Tool"]) == {*TOOLS, "old/a"}
    folds = {block.title: block for block in section.blocks if isinstance(block, Details)}
    assert list(folds["1 built-in tool, always kept"].blocks[0].frame["Tool"]) == ["Bash"]


def test_an_idle_server_that_may_be_new_is_not_switched_off():
    said = words(
        verdict_section(sac.Study(log(routine(TOOLS[:3], 200), [*TOOLS, "new/a"])).verdict())
    )
    assert "Nothing was called on `new`" in said and "Switch off" not in said


def test_a_token_budget_says_what_it_counts_where_the_client_sends_only_names():
    study = sac.Study(log(routine(TOOLS[:3], 30), TOOLS), max_tokens=500, client="claude-code")
    table = study.verdict().table
    kept = table.loc[table["verdict"] == "keep", "tokens"].sum()
    assert f"definitions, which take {kept:,.0f}." in words(summary_section(study.verdict()))


def test_each_line_of_the_path_has_its_own_colour():
    figure = draw_path(path_view(sac.Study(log(routine(TOOLS, 100), TOOLS))))
    lines = [line.line.color for line in (*figure.data, *figure.layout.shapes) if line.name]
    assert len(set(lines)) == len(lines) > 20


def test_built_in_tools_count_as_offered():
    tools = ["shop/a", "shop/b", "crm/x", "crm/y"]
    source = log(
        [tools[:1]] * 10, tools, pd.DataFrame({"team": ["a"], "tool": tools[:1]}), team=["a"] * 10
    )
    source.tools["builtin"] = source.tools["server"] == "crm"
    said = advice(sac.Study(source).verdict())
    assert "offered about 3 of the 4 tools" in said[-1].text
