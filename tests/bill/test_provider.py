"""The replay, against a provider that bills each request of an agent that really searches."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import sac_analysis as sac
from sac_analysis.bill.prices import requests
from sac_analysis.bill.results import call_costs
from sac_analysis.report.pages.verdict_advice import answer
from sac_analysis.words import percent

TOOLS, EPISODES = 40, 120
SONNET, GPT = "claude-sonnet-4-5", "gpt-4o"
USAGE = ["input_tokens", "cache_write_tokens", "cache_read_tokens", "output_tokens"]
RATES = {SONNET: (3, 3.75, 0.3, 15), GPT: (2.5, 2.5, 1.25, 10), "unlisted": (3, 3, 0.3, 15)}


def catalog(size=200, deferred=False):
    """Each definition is ``size`` tokens."""
    schema = {"type": "object", "title": "x" * (4 * size - 60)}
    flag = {"defer_loading": True} if deferred else {}
    return [{"name": f"t{n:02}", "input_schema": schema, **flag} for n in range(TOOLS)]


def run(caches, fixed=range(TOOLS), size=200, steps=4, result=3000, cold=False):
    """A table of requests, and an episode's mean cost.

    ``caches`` says for each model what its cache holds: "all", the "prefix" or "nothing". With
    ``cold``, it is empty at the first request.
    """
    rng, share, rows = np.random.default_rng(0), 1 / np.arange(1, TOOLS + 1) ** 1.3, []
    for episode in range(EPISODES):
        model = list(caches)[episode % len(caches)]
        calls = rng.choice(rng.choice(TOOLS, 3, p=share / share.sum()), steps)
        have, turns = set(fixed), []
        for tool in calls:
            if tool not in have:
                found = {tool, *[n for n in range(5) if n != tool][:4]} - have
                have |= found
                turns.append(("tool_search", 40, size * len(found)))
            turns.append((f"t{tool:02}", 60, result))
        prefix = 2000 + size * len(fixed) + 120 * (len(fixed) < TOOLS)
        prompt, last = prefix + int(rng.integers(30, 200)), prefix
        for step, (tool, output, added) in enumerate([*turns, ("", 200, 0)]):
            holds = {"all": (last, prompt), "prefix": (prefix, prefix), "nothing": (0, 0)}
            read, stored = holds[caches[model]]
            read *= bool(rows) or not cold
            stored = stored if model == SONNET else read
            tokens = (prompt - stored, stored - read, read, output)
            rows.append((f"e{episode}", step, tool, model, *tokens, np.dot(tokens, RATES[model])))
            prompt, last = prompt + output + added, prompt
    table = pd.DataFrame(rows, columns=["episode_id", "step", "tool", "model", *USAGE, "paid"])
    return table.drop(columns="paid"), table["paid"].sum() / EPISODES / 1e6


def study_of(table, tools):
    return sac.Study(sac.read(table, catalog=tools))


@pytest.mark.parametrize(
    "caches",
    [
        {SONNET: "all"},
        {SONNET: "prefix"},
        {SONNET: "nothing"},
        {GPT: "all"},
        {SONNET: "nothing", GPT: "all"},
    ],
    ids=str,
)
def test_a_search_is_priced_by_what_each_model_caches(caches):
    table, paid = run(caches)
    priced = study_of(table, catalog()).plain_ways().priced
    assert priced["logged"].cost == pytest.approx(paid)
    assert priced["search"].cost == pytest.approx(run(caches, fixed=())[1], rel=0.01)


def totalled(table):
    """With each episode's total on its calls."""
    totals = table.groupby("episode_id")[USAGE].transform("sum")
    return table.assign(**totals)[table["tool"] != ""]


@pytest.mark.parametrize("cache", ["all", "prefix", "nothing"])
def test_an_episodes_total_is_not_one_long_prompt(cache):
    """Most totals are past 200,000 tokens, where one prompt would cost twice as much."""
    sizes = {"steps": 15, "result": 600, "cold": True}
    table, paid = run({SONNET: cache}, **sizes)
    table["arm"] = np.where(table["episode_id"].str[1:].astype(int) % 2, "a", "b")
    study = study_of(totalled(table), catalog())
    priced, bill = study.plain_ways().priced, study.compare("arm", "a", "b").bill
    assert (priced["logged"].cost, (bill.a + bill.b) / 2) == pytest.approx((paid, paid))
    # Even shares overstate the early prompts, where most searches are.
    assert priced["search"].cost == pytest.approx(run({SONNET: cache}, (), **sizes)[1], rel=0.07)


@pytest.mark.parametrize("model", RATES)
@pytest.mark.parametrize("cache", ["all", "prefix"])
def test_short_conversations_show_what_a_cache_holds(model, cache):
    table, _ = run({model: cache}, steps=3, result=200)
    searched = run({model: cache}, (), steps=3, result=200)[1]
    priced = study_of(table, catalog()).plain_ways().priced
    assert priced["search"].cost == pytest.approx(searched, rel=0.01)


@pytest.mark.parametrize("model", RATES)
def test_totals_with_no_column_for_writes_are_of_a_cache_that_follows(model):
    table, _ = run({model: "all"}, steps=15, result=600)
    table = table.eval("input_tokens = input_tokens + cache_write_tokens")
    searched = run({model: "all"}, (), steps=15, result=600)[1]
    priced = study_of(totalled(table).drop(columns=USAGE[1]), catalog()).plain_ways().priced
    assert priced["search"].cost == pytest.approx(searched, rel=0.07)


@pytest.mark.parametrize(("episodes", "resumed"), [(3, 1), (9, 1), (100, 11), (100, 40)])
def test_resumed_episodes_do_not_multiply_the_totals(episodes, resumed):
    rows = [
        (episode, step, "t", 9000 if episode < resumed and step > 2 else 5000)
        for episode in range(episodes)
        for step in range(6)
    ]
    log = sac.read(pd.DataFrame(rows, columns=["episode_id", "step", "tool", "input_tokens"]))
    assert log.turns["input"].sum() == 5000 * episodes + 9000 * resumed
    assert requests(log).tolist() == [3, 3] * resumed + [7] * (episodes - resumed)


@pytest.mark.parametrize("tokens", [0, None])
def test_a_table_may_name_a_model_and_leave_its_usage_empty(tokens):
    table = {"episode_id": [1, 1, 2], "step": [0, 1, 0], "tool": list("aba"), "model": GPT}
    log = sac.read(pd.DataFrame(table | {"input_tokens": tokens}))
    assert (len(log.calls), len(log.turns)) == (3, 0)


def test_short_episodes_of_parallel_calls_are_not_totals():
    rows = [
        (episode, f"t{call}", 3000 + 500 * request)
        for episode in range(100)
        for request in range(3 if episode < 30 else 1)
        for call in range(3)
    ]
    log = sac.read(pd.DataFrame(rows, columns=["episode_id", "tool", "input_tokens"]))
    assert requests(log).tolist() == [1] * 160


def test_a_definition_costs_as_much_by_an_episodes_total_as_by_its_requests():
    table, _ = run({SONNET: "all"}, steps=15, result=600)
    by_request, by_total = (call_costs(sac.read(own)).carried for own in (table, totalled(table)))
    assert by_total == pytest.approx(by_request)


def test_a_codex_threads_total_stands_for_a_request_at_each_step(tmp_path):
    item = {"type": "command_execution", "command": "ls", "exit_code": 0, "status": "completed"}
    lines = [
        {"type": "thread.started", "thread_id": "t"},
        *({"type": "item.completed", "item": item | {"id": f"item_{n}"}} for n in range(3)),
        {"type": "turn.completed", "usage": {"input_tokens": 40_000, "output_tokens": 400}},
    ]
    (path := tmp_path / "exec.jsonl").write_text("\n".join(map(json.dumps, lines)))
    assert sac.Study(sac.read(path)).plain_ways().bill.work.turns.prompt.tolist() == [10_000] * 4


def test_one_episode_with_two_totals_does_not_make_every_row_a_request():
    table, paid = run({SONNET: "all"}, steps=15, result=600)
    (table := totalled(table)).loc[3, "output_tokens"] += 1
    assert study_of(table, catalog()).plain_ways().priced["logged"].cost == pytest.approx(
        paid, rel=0.02
    )


@pytest.mark.parametrize("cache", ["all", "prefix", "nothing"])
def test_searches_that_ran_are_not_paid_for_twice(cache):
    table, paid = run({SONNET: cache}, fixed=(), result=600)
    study = study_of(table, catalog(deferred=True)).replace(lam=1e-9)
    priced, verdict = study.plain_ways().priced, study.verdict()
    assert priced["logged"].cost == pytest.approx(paid)
    assert priced["all"].cost == pytest.approx(run({SONNET: cache}, result=600)[1], rel=0.01)
    assert verdict.savings[0].cost_after == pytest.approx(priced["keep"].cost)
    dearer = priced["keep"].cost / paid - 1
    said = f"costs about {percent(dearer)} more than how you load them now"
    assert (said in answer(verdict)) == (cache != "prefix")


def test_the_verdict_states_its_saving_against_the_deferring_that_ran():
    sizes = {"size": 20, "result": 600}
    table, paid = run({SONNET: "prefix"}, fixed=(), **sizes)
    verdict = study_of(table, catalog(20, deferred=True)).verdict()
    kept = [int(name[1:]) for name in verdict.table.query("verdict == 'keep'")["name"]]
    share = verdict.savings[0].cost_share
    assert share == pytest.approx(1 - run({SONNET: "prefix"}, kept, **sizes)[1] / paid, abs=0.02)
    assert answer(verdict).endswith(f": about {percent(share)} off the bill.")


def test_a_long_conversation_does_not_come_to_hold_a_catalog_that_it_began_without():
    table, paid = run({SONNET: "all"}, size=20, steps=12)
    ways = study_of(table, catalog(size=800)).plain_ways()
    assert ways.advice == "logged" and ways.priced["keep_only"].cost == pytest.approx(paid)


def test_assumed_definitions_leave_room_for_a_system_prompt():
    """Forty tools of an assumed 200 tokens would be more than the whole first prompt."""
    table, _ = run({SONNET: "nothing"}, size=60, result=600)
    study = study_of(table, [f"t{n:02}" for n in range(TOOLS)])
    ways, searched = study.plain_ways(), run({SONNET: "nothing"}, (), size=60, result=600)[1]
    assert ways.priced["search"].cost == pytest.approx(searched, rel=0.03)
    elsewhere = study.verdict().pricing.in_client(study.verdict().table, "openai-chat")
    assert elsewhere.cost_before == pytest.approx(ways.priced["logged"].cost)


def test_compare_costs_the_episodes_that_were_not_scored_too():
    (control, before), (cut, after) = run({SONNET: "all"}), run({SONNET: "all"}, range(4))
    cut["episode_id"] += "b"
    log = sac.read(pd.concat([control.assign(arm="control"), cut.assign(arm="cut")]))
    reward = np.where(np.arange(2 * EPISODES) % 20, np.nan, 1)
    study = sac.Study(replace(log, episodes=log.episodes.assign(reward=reward)))
    bill = study.compare("arm", "control", "cut").bill
    assert (bill.a, bill.b) == pytest.approx((before, after))
