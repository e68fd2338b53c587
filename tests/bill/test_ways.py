"""The advice on how to load tools, and the savings that other pages state."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import sac_analysis as sac
from sac_analysis.bill import ways as module
from sac_analysis.findings.finding import ranked
from sac_analysis.report.markdown import document
from sac_analysis.report.pages.compare import compare_section
from sac_analysis.report.pages.verdict_advice import advice, answer, needs_router
from sac_analysis.report.pages.ways import ways_section, ways_table
from sac_analysis.words import percent
from tests import logs_by_hand as by_hand


def log_of(episodes, n_tools, size=0, **columns):
    """Tools s/t0, s/t1…, each of ``size`` more tokens than a bare one."""
    catalog = by_hand.catalog([f"s/t{n}" for n in range(n_tools)])
    for entry in catalog:
        entry["inputSchema"] = {"type": "object", "title": "x" * 4 * size}
    named = [[f"s/t{n}" for n in tools] for tools in episodes]
    return sac.read(by_hand.frame(named, **columns), catalog=catalog)


@pytest.fixture(scope="module")
def long_tail():
    """Every task calls tool 0 or 1, and two in three call one that no other task does."""
    episodes = [[task % 2, 10 + task][: 1 + bool(task % 3)] for task in range(150)]
    return sac.Study(log_of(episodes, 300, size=200))


@pytest.fixture(scope="module")
def lumpy():
    """Tool 0 is in every task, and each of 30 large ones in one task of 30."""
    return sac.Study(log_of([[0, 5 + task % 30] for task in range(300)], 35, size=600))


def test_a_small_catalog_is_left_alone_and_the_verdict_says_that_deferring_costs_more():
    episodes = [[task % 4, 4][: 1 + (task % 12 == 0)] for task in range(240)]
    study = sac.Study(log_of(episodes, 5))
    ways, verdict = study.plain_ways(), study.verdict()
    assert ways.advice == "logged" and ways.priced["keep"].saving.high < 0
    assert ways_section(ways).answer.startswith("Change nothing")
    assert "off the bill" not in answer(verdict)
    assert "more than leaving them loaded" in " ".join(text.text for text in advice(verdict))
    assert "% more" in study.export("anthropic").notes[0]
    assert "loading" not in [finding.kind for finding in study.findings()]


def test_where_deferring_is_clearly_dearer_the_answer_says_so_and_suggests_no_router():
    study = sac.Study(log_of([[task] for task in range(30)], 30))
    costs, verdict = study.plain_ways().priced, study.verdict()
    dearer = percent(costs["keep"].cost / costs["logged"].cost - 1)
    assert answer(verdict).endswith(f"costs about {dearer} more, so leave those tools loaded.")
    assert not verdict.reachable and not needs_router(verdict)
    assert "leave those" not in answer(study.replace(lam=1e9).verdict())


@pytest.mark.parametrize("client", [None, "anthropic", "claude-code"])
def test_the_router_is_suggested_only_to_a_client_that_can_run_one(long_tail, client):
    assert needs_router(long_tail.replace(client=client).verdict()) == (client != "claude-code")


def test_the_finding_points_to_a_router_only_where_the_log_has_requests(long_tail):
    episodes = long_tail.log.episodes.assign(task_text=by_hand.sentences(150))
    for log, told in [(long_tail.log, False), (replace(long_tail.log, episodes=episodes), True)]:
        (finding,) = (found for found in sac.Study(log).findings() if found.kind == "loading")
        assert ("prices a router" in finding.evidence) == told


def test_lists_are_judged_on_tasks_that_they_were_not_ranked_on(long_tail):
    everything = long_tail.replace(client="openai-chat", lam=1e-9).plain_ways()
    assert everything.priced["keep_only"].stranded == pytest.approx(2 / 3)


def test_out_of_reach_the_keep_list_is_the_cheapest_unless_the_client_cannot_search(long_tail):
    assert long_tail.verdict().ids("keep") == ["s/t0", "s/t1"]
    assert long_tail.keep().basis == "cheapest"
    assert long_tail.replace(client="openai-chat").keep().basis == "best"
    assert long_tail.replace(token_price=0).verdict().ids("keep") == ["s/t0", "s/t1"]


def test_verdict_export_finding_and_value_state_one_saving(long_tail):
    ways, saving = long_tail.plain_ways(), long_tail.verdict().savings[0]
    assert ways.advice == "keep"
    costs = (ways.priced["logged"].cost, ways.priced["keep"].cost)
    assert (saving.cost_before, saving.cost_after) == pytest.approx(costs)
    (finding,) = (found for found in long_tail.findings() if found.kind == "loading")
    assert (finding.unit, finding.size.estimate) == (
        "dollar",
        pytest.approx(150 * -np.diff(costs)[0]),
    )
    told = f"${1000 * costs[1]:.2f} instead of ${1000 * costs[0]:.2f}"
    for text in (
        finding.evidence,
        long_tail.export("anthropic").notes[0],
        ways_section(ways).answer,
    ):
        assert told in text


def test_a_modest_saving_from_assumed_sizes_ranks_after_what_was_measured(long_tail):
    (large,) = (found for found in long_tail.findings() if found.kind == "loading")
    measured = replace(large, kind="errors", unit="call", share=0.02, assumed=False)
    assert ranked([measured, large])[0] is large
    assert ranked([replace(large, share=0.1), measured])[0] is measured


def test_the_setting_applies_the_recommended_list(lumpy):
    ways = lumpy.plain_ways()
    assert (ways.advice, ways.best_list) == ("cheapest", ("s/t0",))
    assert len(lumpy.verdict().ids("keep")) > 20
    applied = lumpy.replace(cheapest=True)
    assert applied.verdict().ids("keep") == ["s/t0"]
    assert applied.verdict().savings[0].cost_after == pytest.approx(ways.priced["cheapest"].cost)
    assert applied.plain_ways().advice == "keep"


def test_an_empty_list_can_be_applied_too():
    study = sac.Study(log_of([[5 + task % 55] for task in range(330)], 60, 600), cheapest=True)
    assert study.verdict().counts["keep"] == 0
    assert ways_section(study.plain_ways()).answer.startswith("Let the agent search")
    rows = ways_table(study.plain_ways()).frame["Way"].tolist()
    assert rows[2:] == ["✓ Search alone", "Keep list, without search"]
    assert study.export("anthropic").text.count("defer_loading") == 55
    assert "Verdict" in study.report()


@pytest.mark.parametrize("client", ["openai-chat", "gemini", "codex", "claude-code"])
def test_no_advice_that_the_client_cannot_take(lumpy, client):
    ways = lumpy.replace(client=client).plain_ways()
    assert ways.advice == ("drop" if client in ("openai-chat", "gemini") else "logged")
    assert not ways.priced["cheapest"].available


def test_a_saving_within_noise_is_no_advice(lumpy):
    bill = lumpy._bill()
    one_user = replace(bill, groups=(np.zeros(len(bill.weights), dtype=int),))
    ways = module.compare_ways(lumpy.usage(), one_user, np.zeros(35, bool), lumpy._choices())
    assert ways.share("cheapest") > 0.1 and ways.advice == "logged"


def test_without_usage_a_saving_that_larger_prompts_would_reverse_is_no_advice():
    """Each task calls one of 40 tools, and no token is cached: a search costs a whole prompt."""
    episodes = [[task % 40] for task in range(400)]
    study = sac.Study(log_of(episodes, 40, 40), token_price=1, cheapest=True)
    ways, tool = study.plain_ways(), study.log.tools["tokens"].mean()

    def share(scale):
        logged = scale * (2500 + 3000) + 2 * 40 * tool
        searching = scale * (2 * 2500 + 3000) + 3 * 120 + 2 * (40 + 5 * tool) + 5 * 40
        return 1 - searching / logged

    assert ways.share("search") == pytest.approx(share(1), abs=0.005) and share(1) > 0.1
    assert ways.priced["search"].share_if_larger == pytest.approx(share(4), abs=0.005)
    assert share(4) < -0.1 and ways.advice == "logged"
    told = f"4 times as large, that is {-share(4):.0%} more"
    assert told in study.export("anthropic").notes[0] and told in study.export("markdown").text
    assert "off the bill" not in answer(study.verdict())


def test_every_page_says_when_sizes_are_assumed(long_tail):
    ways, verdict = long_tail.plain_ways(), long_tail.verdict()
    shares = f"{ways.priced['keep'].share_if_larger:.0%} to {ways.share('keep'):.0%}"
    (finding,) = (found for found in long_tail.findings() if found.kind == "loading")
    assert shares in answer(verdict) and shares in finding.title
    assert "at assumed sizes" in ways_section(ways).answer
    assert "at assumed sizes" in long_tail.export("markdown").text


def test_the_findings_of_a_large_log_wait_for_no_fit(long_tail, monkeypatch):
    monkeypatch.setattr("sac_analysis.study.MOST_FITTED", 100)
    study = sac.Study(long_tail.log)
    (finding,) = (found for found in study.findings() if found.kind == "loading")
    assert not study.step(sac.Study.sweep).ready
    assert finding.share == pytest.approx(long_tail.plain_ways().share("search"))
    assert "--cheapest" in finding.action.text


def test_the_router_is_recommended_where_requests_tell_the_tools():
    words = [sentence.split()[0] for sentence in by_hand.sentences(30, seed=1)]
    requests = [f"{words[n % 30]} {rest}" for n, rest in enumerate(by_hand.sentences(300))]
    study = sac.Study(log_of([[task % 30] for task in range(300)], 30, 300, task_text=requests))
    ways = study.ways()
    assert ways.advice == "router" and ways.priced["router"].searches < 0.2
    assert "router" not in study.plain_ways().priced
    assert study.replace(client="gemini").ways().advice == "logged"


def test_a_catalog_that_the_logged_prompts_cannot_have_held_saves_nothing():
    usage = {"model": ["claude-sonnet-4-5"] * 200, "input_tokens": [3000] * 200}
    ways = sac.Study(log_of([[task % 3] for task in range(200)], 300, 300, **usage)).plain_ways()
    assert ways.advice == "logged" and ways.priced["logged"].cost == pytest.approx(0.009)
    assert "100% of the prompts are too small" in document({"": ways_section(ways)})


def test_a_sample_weighs_a_suites_tasks_equally(monkeypatch):
    """One task has nine in ten of the runs, and is the only one to call tool 1."""
    episodes, tasks = [[0]] * 100 + [[0, 1]] * 900, [*range(100), *[100] * 900]
    monkeypatch.setattr(module, "MOST_EPISODES", 400)
    ways = sac.Study(log_of(episodes, 2, task_id=tasks)).plain_ways()
    assert len(ways.bill.weights) == 400
    assert ways.priced["keep_only"].stranded == pytest.approx(1 / 101, rel=0.3)


def test_definitions_costs_add_up_to_what_removing_them_saves(lumpy):
    costs = lumpy.definition_costs()
    assert costs["cost"].tolist() == pytest.approx(3 * 0.3e-6 * costs["tokens"])
    assert costs["tokens"].sum() == lumpy.log.tools["tokens"].sum()


def test_compare_shows_a_side_with_fewer_tools_and_a_broken_cache_to_cost_more():
    routed, noise = np.arange(200) % 2, np.random.default_rng(0).integers(500, size=200)
    table = by_hand.frame(
        [["s/a"]] * 200,
        arm=np.where(routed, "routed", "control"),
        model=["claude-sonnet-4-5"] * 200,
        reward=np.arange(200) % 4 // 2,
        cache_read_tokens=np.where(routed, 0, 10_000),
        cache_write_tokens=np.where(routed, 5_000, 500) + noise,
    )
    offered = pd.DataFrame({"arm": ["control", "control", "routed"], "tool": ["a", "b", "a"]})
    log = sac.read(table, catalog=by_hand.catalog(["s/a", "s/b"]), offered=offered)
    log = replace(log, episodes=log.episodes.assign(searches=routed * 2.0))
    found = sac.Study(log).compare("arm", "control", "routed")
    assert found.bill.b == pytest.approx(3.75e-6 * (5_000 + noise[1::2].mean()))
    assert found.bill.a == pytest.approx(0.003 + 3.75e-6 * (500 + noise[::2].mean()))
    assert (found.costs["Searches"].b, found.costs["Tokens read from the cache"].a) == (2, 10_000)
    assert "Undo the change: `routed` costs" in document({"": compare_section(found)})


def test_without_usage_compare_charges_an_offer_that_never_recurs_for_its_cache():
    table = by_hand.frame([["s/t0"]] * 80, arm=["same"] * 40 + ["varied"] * 40, task_id=range(80))
    rows = [(f"e{e}", f"t{n}") for e in range(80) for n in (range(42) if e < 40 else (0, e - 39))]
    offered = pd.DataFrame(rows, columns=["episode_id", "tool"])
    log = sac.read(table, catalog=by_hand.catalog([f"s/t{n}" for n in range(42)]), offered=offered)
    found = sac.Study(log).compare("arm", "same", "varied")
    assert found.costs["Tools on offer"].b == 2 and found.bill.direction > 0


@pytest.mark.parametrize(
    ("second", "usage", "ratio"),
    [("claude-haiku-4-5", True, 1 / 5), ("home-made", True, None), ("gpt-4o", False, None)],
)
def test_compare_never_gives_two_models_one_price(second, usage, ratio):
    columns = {"model": ["claude-opus-4-5", second] * 50, "arm": ["x", "x", "y", "y"] * 25}
    study = sac.Study(
        log_of([[0]] * 100, 3, **columns, **{"input_tokens": [900] * 100} if usage else {})
    )
    bill = study.compare("model", "claude-opus-4-5", second).bill
    assert (bill and bill.b / bill.a) == pytest.approx(ratio)
    assert study.compare("arm", "x", "y").bill


def test_one_task_promises_no_saving():
    assert "off the bill" not in answer(sac.Study(log_of([[0, 1]], 60, 200)).verdict())


def test_a_drops_saving_is_stated_even_where_the_rest_is_better_left_loaded():
    episodes = [[task % 12] for task in range(600)]
    study = sac.Study(log_of(episodes, 100), coverage=0.5, offered_throughout=True)
    said = answer(study.verdict())
    assert f"{study.plain_ways().share('drop'):.0%} off the bill by dropping alone. But" in said
