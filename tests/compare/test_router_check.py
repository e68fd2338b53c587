import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import sac_analysis as sac
from benchmarks.claims.router_check import SHAPES, rejections
from sac_analysis.router.integrations.offers import SEARCH, Call
from sac_analysis.router.loading import Expected

THINGS = ["order", "invoice", "meeting", "folder", "ticket", "contact", "coupon", "draft"]
CATALOG = [
    {
        "server": "shop",
        "name": f"{verb}_{thing}",
        "description": f"{verb} one {thing}. " + "Some more about it. " * 40,
        "inputSchema": {"type": "object"},
    }
    for verb in ("find", "delete", "print", "archive")
    for thing in THINGS
]


def traces(n, surprises=0, prefix=""):
    """Generated. In a surprise, the agent also deletes another thing, which nothing foretells."""
    rows = []
    for number in range(n):
        thing, other = THINGS[number % 8], THINGS[(number + 3) % 8]
        tools = [f"find_{thing}", *[f"delete_{other}"] * (number < surprises)]
        rows += [(number, number, prefix + t, f"show me {thing} {number}") for t in tools]
    return pd.DataFrame(rows, columns=["episode_id", "task_id", "tool", "task_text"])


def promising(router, expected):
    plan = replace(router.loading.plan, expected=expected)
    return replace(router, loading=replace(router.loading, plan=plan))


@pytest.fixture(scope="module")
def router():
    fitted = sac.Study(sac.read(traces(160), catalog=CATALOG)).router()
    return promising(fitted, Expected(0.02, 0.06, 0.02, 0.05))


@pytest.mark.parametrize("prefix", ["", "mcp__shop__"])
def test_an_ordinary_log_is_replayed_without_outcomes(router, prefix):
    steady, changed = (sac.Study(sac.read(traces(80, n, prefix))).check(router) for n in (0, 20))
    assert steady.passed_strictly and steady.missed.observed == 0
    assert [test.status for test in changed.tests.values()] == ["fails", "fails"]
    assert changed.missed.observed == changed.searches.observed == pytest.approx(20 / 80)
    assert sum(changed.missed.tools.values()) == 20 and not changed.recorded


def test_a_later_message_loads_its_tools(router, tmp_path):
    routing = sac.Routing(record=tmp_path)
    for number in range(20):
        history = ["show me order 1", [Call("1", "find_order")], "show me ticket 2"]
        history.append([Call("2", "find_ticket")])
        for end in (1, 3, 4):
            routing.conversation(f"c{number}", task_id=number).offer(CATALOG, history[:end])
    assert sac.Study(sac.read(tmp_path)).check(router).missed.observed == 0


@pytest.mark.parametrize("shadow", [True, False])
def test_a_tool_that_the_integration_always_shows_is_no_miss(router, shadow, tmp_path):
    routing = sac.Routing(router, record=tmp_path, shadow=shadow)
    tools = [tool | {"pinned": tool["name"] == "delete_draft"} for tool in CATALOG]
    for number in range(40):
        chat = routing.conversation(number, task_id=number)
        chat.offer(tools, [f"show me order {number}"])
        chat.called(Call("1", "delete_draft" if number else "print_ticket"))
    found = sac.Study(sac.read(tmp_path)).check(router)
    assert found.passed and found.missed.observed == pytest.approx(1 / 40)
    assert found.missed.tools == {"shop/print_ticket": 1}


def test_real_searches_count_for_the_router_that_served_them(router, tmp_path):
    routing = sac.Routing(router, record=tmp_path, share=0.5)
    for number in range(60):
        chat, history = routing.conversation(number, task_id=number), ["show me order 1"]
        if chat.offer(CATALOG, history).routed:
            history.append([Call("1", SEARCH, query="order")])
            chat.offer(CATALOG, history)
        chat.offer(CATALOG, [*history, [Call("2", "find_order")]])
    study = sac.Study(sac.read(tmp_path))
    found = study.check(router)
    assert (found.recorded, found.searches.observed) == (True, pytest.approx(1))
    assert (found.missed.status, found.searches.status) == ("holds", "fails")
    other = study.check(promising(router, Expected(0.01, 0.06, 0.01, 0.05)))
    assert other.passed and not other.recorded


def test_the_command(router, tmp_path, sac_command):
    router.save(path := tmp_path / "tools.router")
    for name, table in [("steady", traces(80)), ("changed", traces(80, 20)), ("one", traces(1))]:
        table.to_csv(tmp_path / f"{name}.csv", index=False)

    def check(name, *options):
        return sac_command("check", tmp_path / f"{name}.csv", "--against", path, *options)

    assert [check(name, "--strict")[0] for name in ("steady", "changed", "one")] == [0, 1, 1]
    assert json.loads(check("one", "--json")[1])["blind"] == ["missed", "searches"]
    said = " ".join(check("changed")[1].split())
    assert "promise no longer holds" in said and "delete_" in said


def test_what_cannot_be_checked_is_refused(router):
    for log, against, message in [
        (traces(9), promising(router, None), "Fit it again"),
        (traces(9).drop(columns="task_text"), router, "with a `task_text`"),
        (traces(9).assign(tool="bake"), router, "same agent"),
    ]:
        with pytest.raises(sac.SacError, match=message):
            sac.Study(sac.read(log)).check(against)


@pytest.mark.parametrize("shape", SHAPES)
def test_false_alarms_stay_within_their_level_at_the_edge_of_the_promise(shape):
    assert np.mean(rejections(shape, 1, trials=100)) <= 0.07


def test_twice_the_promise_is_caught():
    assert np.mean(rejections(next(iter(SHAPES)), 2, trials=40)) >= 0.9


def test_a_router_that_is_cut_short_is_not_taken_for_a_verdict(router, tmp_path):
    (path := tmp_path / "tools.router").write_bytes(router.to_bytes()[:500])
    with pytest.raises(sac.SacError, match=" router") as error:
        sac.Study(sac.read(traces(8))).check(path)
    assert "verdict" not in str(error.value)
