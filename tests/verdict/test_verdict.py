import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import beta

import sac_analysis as sac
from benchmarks.claims import promises
from sac_analysis.report.pages.verdict_advice import headline, risk_to_accept
from sac_analysis.verdict.novelty import Novelty, tasks_to_offer
from sac_analysis.verdict.verdict import with_cut_warnings
from tests.logs_by_hand import catalog, frame, log, routine

BUSY = [f"shop/t{n}" for n in range(20)]
SPARE = [f"shop/spare{n}" for n in range(280)]


def verdict(source, **settings):
    return sac.Study(source, **settings).verdict()


@pytest.fixture(scope="module")
def thousand():
    return log(routine(BUSY, 1000), BUSY + SPARE)


def test_tools_never_called_in_a_thousand_tasks_are_all_dropped(thousand):
    found = verdict(thousand)
    assert found.ids("drop") == SPARE
    assert found.drop_risk == pytest.approx(1 - 0.05 ** (1 / 1000))
    assert set(found.ids("keep", "defer")) == set(BUSY)
    assert found.coverage.low < 0.9 <= found.coverage.estimate


def test_the_promises_hold_on_simulated_logs():
    shares = promises.run(16)
    assert shares["Something was dropped"] > 0.3
    assert shares["True risk above the limit"] <= 1 / 16
    assert shares["True coverage below the stated lower end"] <= 2 / 16


def test_the_bound_is_its_formula():
    limit = beta.ppf(0.95, 8, 193)
    expected = 7 / 200 + np.sqrt((limit - 7 / 200) ** 2 + 1.645**2 * 5 / 200**2)
    assert Novelty(200, 200, 7 / 200, 5 / 200).bound == pytest.approx(expected, rel=1e-4)
    assert tasks_to_offer(0.05) == 59
    assert Novelty(20, 20, 0, 0).more_tasks_for(0.05) in range(39, 44)


def test_chats_without_calls_are_no_evidence():
    found = verdict(log(routine(BUSY[:3], 20) + [[]] * 2000, BUSY))
    assert not found.ids("drop")
    assert found.basis.episodes_without_calls == 2000


def test_reruns_are_one_piece_of_evidence():
    reruns = log(routine(BUSY[:3], 500), BUSY, task_id=[f"task{n % 10}" for n in range(500)])
    assert not verdict(reruns).ids("drop")


def test_the_risk_on_offer_does_drop_the_tools_that_it_promises():
    study = sac.Study(log(routine(BUSY[:3], 30), BUSY))
    risk, tools = risk_to_accept(study.verdict())
    assert len(study.replace(risk=risk).verdict().ids("drop")) == tools == 17
    assert not study.replace(risk=risk - 0.002).verdict().ids("drop")


@pytest.mark.parametrize("spelling", ["Shop2/spare7", "shop/SPARE-7", "other/shop.spare7"])
def test_a_tool_called_under_another_spelling_is_not_dropped(spelling):
    found = verdict(log([*routine(BUSY, 1000), [spelling]], BUSY + SPARE))
    assert found.ids("unknown") == ["shop/spare7"]
    assert found.off_catalog.table["nearest"].tolist() == ["shop/spare7"]


@pytest.mark.parametrize("spelling", ["mcp_store_spare7", "store-spare7", "spare7_mcp_store"])
def test_a_client_may_add_its_name_for_the_server_at_either_end(spelling):
    found = verdict(log([*routine(BUSY[:3], 200), [spelling]], BUSY[:3] + SPARE[:20]))
    assert found.ids("unknown") == ["shop/spare7"]


@pytest.mark.parametrize(("called", "twin"), [("shop/find", "find"), ("find", "shop/find")])
def test_a_tool_that_two_catalogs_list_is_not_dropped_under_its_other_id(called, twin):
    found = verdict(log([[BUSY[0], called]] * 100, [BUSY[0], called, twin, SPARE[0]]))
    assert (found.ids("unknown"), found.ids("drop")) == ([twin], SPARE[:1])


def test_another_servers_tool_of_the_same_name_is_dropped():
    found = verdict(log([["shop/find", "web/open"]] * 100, ["shop/find", "web/open", "web/find"]))
    assert found.ids("drop") == ["web/find"]


def test_a_filtered_verdict_names_the_dropped_tools_that_other_episodes_call():
    both = log([BUSY[:1]] * 100 + [BUSY[1:2]], BUSY[:3], team=["a"] * 100 + ["b"])
    found = verdict(both.where({"team": "a"}))
    assert found.ids("drop") == BUSY[1:3]
    assert "do call `shop/t1`, which" in found.warnings[0]
    assert not verdict(both).warnings


@pytest.mark.parametrize("names", [("查找", "删除"), ("a.b", "a:b"), ("a_b", "a.b")])
def test_no_tool_is_dropped_that_a_cleaned_name_could_mean(names):
    called = "mcp__shop__" + ("a_b" if names[0].isascii() else "__")
    catalog = [*BUSY, *(f"shop/{name}" for name in names), SPARE[0]]
    assert verdict(log([*routine(BUSY, 1000), [called]], catalog)).ids("drop") == SPARE[:1]


def test_many_working_off_catalog_calls_stop_every_drop_until_answered():
    episodes = routine(BUSY, 900) + [["shop/t0", "crm/mystery"]] * 100
    study = sac.Study(log(episodes, BUSY + SPARE))
    assert not study.verdict().ids("drop")
    assert study.replace(dismiss_off_catalog=True).verdict().ids("drop") == SPARE
    mapped = study.replace(aliases={"crm/mystery": "shop/spare0"}).verdict()
    assert mapped.ids("drop") == SPARE[1:]
    assert mapped.table.set_index("id").loc["shop/spare0", "calls"] == 100


def test_off_catalog_calls_that_failed_stop_nothing():
    episodes = routine(BUSY, 900) + [["crm/mystery"]] * 100
    failed = log(episodes, BUSY + SPARE, tool_error=[0] * 900 + [1] * 100)
    assert verdict(failed).ids("drop") == SPARE


def test_an_idle_server_waits_for_the_user_to_say_that_it_was_on_offer():
    source = log(routine(BUSY, 500), [*BUSY, "new/a", "new/b"])
    assert verdict(source).ids("unknown") == ["new/a", "new/b"]
    assert verdict(source, offered_throughout=True).ids("drop") == ["new/a", "new/b"]


def test_idle_servers_go_while_single_tools_are_still_unknown():
    rare = [f"shop/rare{n}" for n in range(40)]
    episodes = routine(BUSY, 160) + [[tool] for tool in rare]
    found = verdict(log(episodes, [*BUSY, *rare, SPARE[0], "idle/a"]), offered_throughout=True)
    assert (found.ids("drop"), found.ids("unknown")) == (["idle/a"], [SPARE[0]])
    assert found.drop_risk == pytest.approx(1 - 0.05 ** (1 / 200))


@pytest.mark.parametrize(("tasks", "expected"), [(58, "unknown"), (59, "drop")])
def test_a_tool_must_have_been_on_offer_in_enough_tasks(tasks, expected):
    rows = [("old", tool) for tool in BUSY] + [("new", tool) for tool in [*BUSY, SPARE[0]]]
    offered = pd.DataFrame(rows, columns=["variant", "tool"])
    variant = ["old"] * (600 - tasks) + ["new"] * tasks
    found = verdict(log(routine(BUSY, 600), [*BUSY, SPARE[0]], offered, variant=variant))
    assert found.table["verdict"].iloc[-1] == expected
    tokens = found.table["tokens"].to_numpy()
    assert found.savings[0].before == pytest.approx(tokens[:-1].sum() + tokens[-1] * tasks / 600)


@pytest.mark.parametrize("column", ["mentioned", "unscanned", "builtin"])
def test_hidden_and_built_in_tools_survive_even_a_hard_cut(thousand, column):
    tools = thousand.tools.assign(**{column: thousand.tools["id"] == SPARE[3]})
    for settings in ({}, {"hard_cut": True, "max_tools": 5}):
        assert SPARE[3] not in verdict(replace(thousand, tools=tools), **settings).ids("drop")


def test_a_tool_named_under_any_header_that_describes_calls_is_not_dropped():
    rows = frame(routine(BUSY, 200))
    rows["details"] = ["run spare3", *(f"note {n}" for n in range(399))]
    assert verdict(sac.read(rows, catalog=catalog(BUSY + SPARE))).ids("unknown") == ["shop/spare3"]


def test_a_tool_that_only_failed_runs_call_is_deferred():
    episodes = [*routine(BUSY[:3], 300), [BUSY[5]]]
    found = verdict(log(episodes, BUSY, reward=[1] * 300 + [0]))
    assert found.ids("defer") == [BUSY[5]]


def test_pins_are_kept_and_counted_in_coverage(thousand):
    plain, pinned = verdict(thousand), verdict(thousand, pins=["shop/t*", "spare1"])
    assert set(pinned.ids("keep")) == {*BUSY, "shop/spare1"}
    assert plain.coverage.estimate < pinned.coverage.estimate == pytest.approx(1)
    with pytest.raises(sac.SacError, match="matches no tool"):
        verdict(thousand, pins="shpo/*")


def test_budgets_limit_the_keep_set_and_drop_nothing_more(thousand):
    found = verdict(thousand, max_tools=4, pins="t19")
    assert found.ids("keep") == [*BUSY[:3], "shop/t19"]
    assert found.ids("drop") == SPARE
    kept = verdict(thousand, max_tokens=100).table.query("verdict == 'keep'")["tokens"]
    assert 100 - kept.max() < kept.sum() <= 100
    with pytest.raises(sac.SacError, match="pins alone"):
        verdict(thousand, max_tools=2, pins="t1*")


def test_a_hard_cut_states_the_tasks_that_it_touches(thousand):
    found = verdict(thousand, max_tools=3, hard_cut=True)
    touched = np.mean([not set(tools) <= set(BUSY[:3]) for tools in routine(BUSY, 1000)])
    assert len(found.ids("drop")) == 297
    assert found.touched == pytest.approx(touched)
    assert found.drop_risk > touched
    warned = with_cut_warnings(found, pairs=[(0, 9), (0, 1)], substitutes=[(7, 8), (2, 7)])
    assert ["shop/t9" in w for w in warned.warnings] == [True, False]
    assert "shop/t8" in warned.warnings[1]


def test_failures_alone_and_a_foreign_catalog_give_no_verdict():
    with pytest.raises(sac.SacError, match="succeeded"):
        verdict(log([["a"], ["b"]], reward=[0, 0]))
    with pytest.raises(sac.SacError, match="catalog"):
        verdict(log([["a"], ["b"]], ["x", "y"]))


def test_the_order_of_the_file_does_not_matter():
    episodes = routine(BUSY, 200)
    rows = frame(episodes, task_id=[f"task{n // 2}" for n in range(200)])
    backwards = rows.iloc[::-1]
    one, other = (verdict(sac.read(r, catalog=catalog(BUSY))) for r in (rows, backwards))
    assert one.ids("keep") == other.ids("keep")
    assert one.coverage.estimate == pytest.approx(other.coverage.estimate)


def real(shared, name):
    return verdict(sac.read(shared / "logs" / name))


def test_tau_bench_has_nothing_to_drop(shared):
    found = real(shared, "tau_bench")
    assert found.counts["drop"] == found.counts["unknown"] == 0


def test_livemcpbench_is_too_thin_and_says_what_it_needs(shared):
    found = real(shared, "livemcpbench")
    assert found.counts["drop"] == 0
    assert found.more_tasks > 95
    assert headline(found).startswith("No fixed list reaches 90%")


def test_workbench_lists_its_invented_names_apart(shared):
    stray = real(shared, "workbench").off_catalog.table
    assert (len(stray), stray["calls"].sum()) == (70, 170)


def test_no_export_hides_a_working_tool_that_an_old_catalog_lacks():
    old = log([BUSY[:1]] * 200 + [["web/new"]] * 3, [BUSY[0], "web/old"])
    study = sac.Study(old, offered_throughout=True)
    hosted = study.export("openai-mcp")
    assert json.loads(hosted.text)["tools"][0]["allowed_tools"] == ["new"]
    assert "disconnect" not in " ".join(hosted.notes)
    assert "lacks `web/new`" in " ".join(study.export("anthropic").notes)
