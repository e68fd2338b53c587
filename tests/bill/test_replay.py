"""The replay, against hand counts and a plain loop over each episode's turns."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import sac_analysis as sac
from sac_analysis.bill.prices import Prices, choose_prices, spending
from sac_analysis.bill.replay import Appended, Way, replay
from sac_analysis.bill.workload import workload
from tests import logs_by_hand as by_hand

UNIT = Prices(1e6, 1.25e6, 0.1e6, 5e6)  # so that a cost is in input tokens


def work_of(log, prices=UNIT):
    return workload(sac.Study(log).usage(), np.arange(len(log.episodes)), prices)


def only(work, *ids):
    """The first tools are s/a and s/b."""
    return np.isin(np.arange(len(work.tokens)), [("s/a", "s/b").index(tool) for tool in ids])


def test_by_hand():
    # No definitions, so a tool is 200 tokens. Three turns: a, b, and the answer.
    work = work_of(by_hand.log([["s/a", "s/b"]]))
    bare = 0.1 * (2000 + 2500 + 3000) + 1.25 * 1500
    assert replay(work, Way(only(work, "s/a", "s/b"))).cost == pytest.approx(bare + 0.1 * 400 * 3)

    cut = replay(work, Way(only(work, "s/a"), search=False))
    assert cut.cost == pytest.approx(bare + 0.1 * 200 * 3) and cut.stranded.all()

    sought = replay(work, Way(only(work, "s/a")))
    search = 0.1 * (3000 + 320) + 5 * 40 + (1.25 + 0.1) * (40 + 200)
    assert sought.cost == pytest.approx(bare + 0.1 * 320 * 3 + search)
    assert sought.searches == [1] and not sought.stranded.any()

    ahead = Way(only(work, "s/a"), Appended([0], [1], [1]))
    appended = bare + 0.1 * 320 * 3 + (1.25 + 0.1) * 200
    assert replay(work, ahead).cost == pytest.approx(appended)
    rewritten = replay(work, replace(ahead, rewrites=True))
    assert rewritten.cost == pytest.approx(appended + (1.25 - 0.1) * 2500)


def test_a_search_loads_similar_tools_and_spares_the_next():
    mail = [f"m/{verb}_mail" for verb in ("send", "read", "list", "drop", "flag")]
    tools = [f"x/other{n}" for n in range(9)] + mail
    work = work_of(by_hand.log([[mail[0], mail[3]], [mail[0], "x/other8"]], tools))
    assert replay(work, Way(only(work))).searches.tolist() == [1, 2]


def test_the_cache_expires_between_episodes_and_between_steps():
    times = pd.Timestamp("2026-09-07", tz="UTC") + pd.to_timedelta([0, 1, 2, 3, 20, 40], "min")
    table = by_hand.frame([["s/a", "s/a"]] * 3).assign(timestamp=times)
    work = work_of(sac.read(table))
    warm = 0.1 * (2200 + 2700 + 3200) + 1.25 * 1500
    cold = 1.25 * (2700 + 3200) + 0.1 * 3200 + 1.25 * 500
    assert replay(work, Way(only(work, "s/a"))).cost == pytest.approx([warm, warm, cold])


def loop(steps, offered, tokens, found, fixed, appended, dropped, search, rewrites):
    """One episode, turn by turn: (cost, searches, stranded)."""
    have = set(fixed) - dropped
    can_search = search and bool(offered - have - dropped)
    tools, text = sum(tokens[t] for t in have & offered) + 120 * can_search, 2000
    cost, searches, stranded = 0.0, 0, False

    def turn(new_tools, new_text):
        nonlocal cost, tools, text
        size = sum(tokens[t] for t in new_tools - have)
        have.update(new_tools)
        price = 1.25 if rewrites and size else 0.1
        cost += 0.1 * tools + price * text + 1.25 * (size + new_text)
        tools, text = tools + size, text + new_text

    for at, step in enumerate([*steps, set()]):
        turn({t for before, t in appended if before == at} & offered - dropped, 500)
        missing = step - (have - dropped)
        lost = missing & dropped if search else missing
        stranded |= bool(lost)
        if wanted := missing - lost:
            cost, searches = cost + 5 * 40, searches + 1
            turn(wanted | ({t for w in wanted for t in found[w]} & offered), 40)
    return cost, searches, stranded


@pytest.mark.parametrize("seed", range(12))
def test_equals_a_plain_loop(seed):
    rng, n, m = np.random.default_rng(seed), 30, 25
    ids = [
        f"s/{rng.choice(['get', 'put', 'cut'])}_{rng.choice(list('vwxyz'))}_{j}" for j in range(m)
    ]
    catalog = by_hand.catalog(ids)
    for entry in catalog:
        entry["description"] += " pad" * rng.integers(200)
    episodes = [
        [set(rng.choice(m, rng.integers(1, 3)).tolist()) for _ in range(rng.integers(1, 7))]
        for _ in range(n)
    ]
    offers = [set(rng.choice(m, 20).tolist()).union(*steps) for steps in episodes]
    rows = [
        (f"e{e}", at, ids[t])
        for e, steps in enumerate(episodes)
        for at, step in enumerate(steps)
        for t in step
    ]
    offered = pd.DataFrame(
        [(f"e{e}", "s", ids[t][2:]) for e in range(n) for t in offers[e]],
        columns=["episode_id", "server", "tool"],
    )
    table = pd.DataFrame(rows, columns=["episode_id", "step", "tool"])
    log = sac.read(
        table.assign(server="s", tool=table.tool.str[2:]), catalog=catalog, offered=offered
    )
    work = workload(sac.Study(log).usage(), np.flatnonzero(rng.random(n) < 0.8), UNIT)
    found = dict(zip(work.need_tool.tolist(), work.found.tolist(), strict=True))
    extra = Appended(
        rng.integers(n, size=150), rng.integers(8, size=150), rng.integers(m, size=150)
    )
    fixed, dropped, fold = rng.random((3, m)) < 0.3, rng.random(m) < 0.1, rng.integers(3, size=n)
    search, rewrites = seed % 3 > 0, seed % 2 > 0
    got = replay(work, Way(fixed, extra, search, rewrites, fold, dropped))
    for at, e in enumerate(work.episodes):
        appended = [(step, tool) for own, step, tool in zip(*extra, strict=True) if own == e]
        lists = (set(np.flatnonzero(fixed[fold[e]])), appended, set(np.flatnonzero(dropped)))
        expected = loop(episodes[e], offers[e], work.tokens, found, *lists, search, rewrites)
        assert (got.cost[at], got.searches[at], got.stranded[at]) == pytest.approx(expected)


def with_usage(catalog=None, **tokens):
    table = by_hand.frame([["s/a", "s/b"]]).assign(step=[0, 1], model="claude-sonnet-4-5", **tokens)
    return sac.read(table, catalog=catalog)


def test_logged_usage_gives_the_logged_bill_and_prices_a_cut_by_its_own_cache_hits():
    log = with_usage(
        cache_write_tokens=[9000, 1000], cache_read_tokens=[0, 9000], output_tokens=[10, 10]
    )
    work = work_of(log, choose_prices(log))
    assert work.measured
    whole = replay(work, Way(only(work, "s/a", "s/b"))).cost
    assert whole == pytest.approx(spending(log).cost_usd)
    cut = replay(work, Way(only(work, "s/a"), search=False)).cost
    assert whole - cut == pytest.approx(200 * (3.75 + 0.3) / 1e6)


@pytest.mark.parametrize(("prompts", "saved"), [([150, 1000], 200), ([300, 1000], 150 + 200)])
def test_a_prompt_is_not_charged_for_more_definitions_than_it_can_hold(prompts, saved):
    log = with_usage(by_hand.catalog(["s/a", "s/b"]), input_tokens=prompts)
    log = replace(log, tools=log.tools.assign(tokens=200.0))
    work = work_of(log, choose_prices(log))
    whole = replay(work, Way(only(work, "s/a", "s/b"))).cost
    assert whole == pytest.approx(3e-6 * sum(prompts))
    cut = replay(work, Way(only(work, "s/a"), search=False)).cost
    assert whole - cut == pytest.approx(3e-6 * saved)


def test_by_hand_with_an_expired_cache_a_compaction_and_a_sub_agent_on_another_model():
    log = by_hand.log([["s/a", "s/b", "s/b"]])
    columns = ["step", "thread", "model", "cache_write_5m", "cache_read", "after_compaction"]
    rows = [
        (0, "", "claude-sonnet-4-5", 9000, 0, False),
        (1, "", "claude-sonnet-4-5", 1000, 9000, False),
        (2, "helper", "claude-haiku-4-5", 4000, 0, False),
        (3, "helper", "claude-haiku-4-5", 500, 4000, False),
        (3, "", "claude-sonnet-4-5", 11000, 0, False),
        (3, "", "claude-sonnet-4-5", 2000, 3000, True),
    ]
    turns = with_usage(input_tokens=[0, 1]).turns.iloc[[0] * 6].reset_index(drop=True)
    turns = turns.assign(input=0, **pd.DataFrame(rows, columns=columns))
    log = replace(log, turns=turns, calls=log.calls.assign(thread=["", "", "helper"]))
    work = work_of(log, choose_prices(log))
    whole, cut, sought = (
        1e6 * replay(work, Way(only(work, *ids), search=search)).cost[0]
        for ids, search in ((["s/a", "s/b"], True), (["s/a"], False), (["s/a"], True))
    )
    assert whole == pytest.approx(3.75 * 23_000 + 0.3 * 12_000 + 1.25 * 4500 + 0.1 * 4000)
    start = 2 * (3.75 + 0.3) + 1.25 + 0.1  # a token at the start of all six prompts
    assert whole - cut == pytest.approx(200 * start)
    # Each conversation searches once. What that adds is written again after each break.
    main = 0.3 * 9920 + 15 * 40 + 240 * (2 * 3.75 + 0.6 * 0.3 + 0.4 * 3.75)
    helper = 0.1 * 3920 + 5 * 40 + 240 * (1.25 + 0.1)
    assert sought - cut == pytest.approx(120 * start + main + helper)


def test_an_agent_that_never_caches_pays_in_full_for_a_search():
    log = with_usage(input_tokens=[9000, 10000], output_tokens=[10, 10])
    work = work_of(log, choose_prices(log))
    whole, sought = (replay(work, Way(only(work, *ids))).cost for ids in (["s/a", "s/b"], ["s/a"]))
    assert sought - whole == pytest.approx((3 * (2 * -80 + 9920 + 240) + 15 * 40) / 1e6)


def test_prices_are_the_most_used_priced_models_unless_given():
    log = by_hand.log([["a"]] * 4, model=["home-made", "home-made", "home-made", "gpt-4o"])
    own = choose_prices(log)
    assert (own.model, own.input, own.read, own.currency) == ("gpt-4o", 2.5, 1.25, "$")
    given = choose_prices(log, "claude-sonnet-4-5", token_price=10, cached_price=2)
    assert (given.input, given.write, given.read, given.currency) == (10, 12.5, 2, "")
    flat = choose_prices(log, "claude-sonnet-4-5", token_price=10)
    assert (flat.write, flat.read) == (10, 10)
    assert choose_prices(by_hand.log([["a"]]), cached_price=1) == Prices(read=1)
    with pytest.raises(sac.SacError, match="No price is known"):
        choose_prices(log, "home-made")
