"""What the Verdict tells its reader to do."""

import sac_analysis as sac
from sac_analysis.report.blocks import Text
from sac_analysis.report.pages.verdict import summary_section, verdict_section
from sac_analysis.report.pages.verdict_advice import risk_to_accept
from tests.logs_by_hand import log, routine

TOOLS = [f"shop/t{n}" for n in range(20)]


def words(section):
    return " ".join([section.answer, *(b.text for b in section.blocks if isinstance(b, Text))])


def test_options_are_named_only_where_there_are_no_buttons():
    verdict = sac.Study(log(routine(TOOLS[:3], 30), TOOLS)).verdict()
    assert f"--risk {risk_to_accept(verdict)[0]:g}" in words(verdict_section(verdict))
    assert "--" not in words(summary_section(verdict))


def test_a_reckless_risk_is_not_suggested():
    verdict = sac.Study(log([[tool] for tool in TOOLS[:8]] + [TOOLS[:1]] * 8, TOOLS)).verdict()
    assert verdict.counts["unknown"] == 12
    assert "accepting" not in words(verdict_section(verdict))


def test_one_task_measures_no_coverage():
    verdict = sac.Study(log(routine(TOOLS[:3], 30), TOOLS, task_id=["same"] * 30)).verdict()
    said = words(verdict_section(verdict))
    assert said.startswith("One task cannot show")
    assert "Router" not in said
