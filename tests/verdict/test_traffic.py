"""The verdict on traffic: small logs counted by hand, and generated ones with a known future."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import beta, t

import sac_analysis as sac
from benchmarks.claims import traffic
from sac_analysis.features.usage import build_usage
from sac_analysis.intervals import wilson
from sac_analysis.report.blocks import Text
from sac_analysis.report.pages.verdict import verdict_section
from sac_analysis.report.pages.verdict_advice import headline, open_questions, risk_to_accept
from sac_analysis.selection.holdout import holdouts
from tests.logs_by_hand import days, log, routine, sentences

A, B, SPARE = "shop/a", "shop/b", "shop/spare"


def verdict(source, **settings):
    return sac.Study(source, **settings).verdict()


def traffic_log(episodes, offered=None, more=(), **columns):
    tools = [*dict.fromkeys(tool for tools in episodes for tool in tools), SPARE, *more]
    return log(episodes, tools, offered, **{"task_text": sentences(len(episodes))} | columns)


def said(found):
    section = verdict_section(found)
    return " ".join([section.answer, *(b.text for b in section.blocks if isinstance(b, Text))])


def bound(n, alone, paired):
    sampling = beta.ppf(0.95, alone + 1, n - alone) - alone / n
    return alone / n + np.hypot(sampling, 1.644854 * np.sqrt(paired) / n)


def test_the_stated_risk_matches_a_count_by_hand():
    """Two tasks are alone in a tool, and three more share one with just one other task."""
    rare = [["shop/x"], ["shop/y", "shop/p"], ["shop/p"], *[["shop/q"]] * 2]
    rare += [*[["shop/r"], ["shop/s"]] * 3]
    found = verdict(traffic_log([[A]] * 289 + rare))
    assert found.ids("drop") == [SPARE]
    assert found.drop_risk == pytest.approx(bound(300, 2, 3))


def test_dropping_an_idle_server_beside_a_single_tool_states_the_larger_risk():
    source = traffic_log([[A]] * 297 + [["shop/x"], ["shop/y"], ["shop/z"]], more=["idle/a"])
    both = verdict(source, offered_throughout=True)
    assert both.ids("drop") == [SPARE, "idle/a"]
    assert both.drop_risk == pytest.approx(bound(300, 3, 0))
    server = verdict(source, offered_throughout=True, pins=[SPARE])
    assert server.drop_risk == pytest.approx(bound(300, 0, 0))


def test_a_hard_cut_states_the_upper_limit_and_not_the_estimate():
    found = verdict(traffic_log([[A]] * 90 + [[B]] * 10), max_tools=1, hard_cut=True)
    assert (found.touched, found.drop_risk) == pytest.approx((0.1, beta.ppf(0.95, 11, 90)))


def test_a_hard_cut_touches_a_suites_task_if_any_run_needs_more():
    episodes = [[A]] * 190 + [[A], [B]] * 5
    source = traffic_log(episodes, task_id=np.arange(200) // 2)
    assert verdict(source, max_tools=1, hard_cut=True).touched == pytest.approx(0.05)


def test_a_hard_cut_on_an_hour_of_traffic_states_no_risk():
    source = traffic_log([[A]] * 200, timestamp=days(200, 1 / 24))
    assert headline(verdict(source, max_tools=1, hard_cut=True)).endswith("would be missed.")


def test_a_tool_that_one_tenant_alone_is_offered_is_no_surprise():
    offered = pd.DataFrame([(t, tool) for t in "0123" for tool in (A, SPARE)] + [("0", B)])
    tenants = (np.arange(400) % 4).astype(str)
    episodes = [[A, B] if tenant == "0" else [A] for tenant in tenants]
    source = traffic_log(episodes, offered.set_axis(["tenant", "tool"], axis=1), tenant=tenants)
    assert verdict(source).unused.users.share[-1] == 0


def test_a_tools_bound_is_never_below_the_whole_logs():
    rare = [f"web/t{n}" for n in range(30)]
    rows = [("shop", A), ("shop", SPARE), *(("web", tool) for tool in [B, *rare])]
    episodes = [[A]] * 200 + [[B]] * 70 + [[tool] for tool in rare]
    offered = pd.DataFrame(rows, columns=["team", "tool"])
    found = verdict(traffic_log(episodes, offered, team=["shop"] * 200 + ["web"] * 100), risk=0.2)
    assert found.drop_risk == pytest.approx(bound(300, 30, 0))


def test_a_tool_that_one_retried_task_calls_is_as_new_as_its_episodes_are_many():
    texts = sentences(400)
    texts[:40] = [texts[0]] * 40
    found = verdict(traffic_log([[B]] * 40 + [[A]] * 360, task_text=texts))
    assert found.unused.tools.singletons == pytest.approx(0.1)
    assert found.unused.tools.size < 20
    assert not found.ids("drop")


@pytest.mark.parametrize("runs", [19, 21])
def test_a_scheduled_prompt_weighs_what_it_is_of_the_traffic(runs):
    scheduled = np.random.default_rng(0).permutation(300) < 3 * runs
    texts = np.where(scheduled, "Send the nightly report", sentences(300))
    found = verdict(traffic_log([[B if job else A] for job in scheduled], task_text=texts))
    assert set(found.ids("keep")) == {A, B}
    assert f"Called in {3 * runs} of 300 episodes." in found.table["reason"].tolist()


def test_only_the_episodes_that_saw_a_tool_are_evidence_about_it():
    """The release adds rare tools, and 3 of its 70 tasks are alone in calling one."""
    new = ["shop/x", "shop/y", "shop/z", "shop/w"]
    offered = pd.DataFrame(
        [(v, tool) for v in "12" for tool in (A, SPARE)] + [("2", tool) for tool in new],
        columns=["release", "tool"],
    )
    episodes = [[A]] * 997 + [[tool] for tool in new[:3]]
    source = traffic_log(episodes, offered, new[3:], release=["1"] * 930 + ["2"] * 70)
    found = verdict(source)
    assert (found.ids("drop"), found.ids("unknown")) == ([SPARE], ["shop/w"])
    assert found.drop_risk == pytest.approx(bound(1000, 3, 0))
    assert verdict(source, risk=0.2).drop_risk == pytest.approx(bound(70, 3, 0))


def test_a_tool_on_offer_since_yesterday_stays_however_busy_the_day_was():
    offered = pd.DataFrame({"release": list("11222"), "tool": [A, SPARE, A, SPARE, B]})
    columns = {"release": ["1"] * 900 + ["2"] * 100, "timestamp": days(1000, 10)}
    found = verdict(traffic_log([[A]] * 1000, offered, [B], **columns))
    assert (found.ids("drop"), found.ids("unknown")) == ([SPARE], [B])


def test_coverage_is_that_of_the_current_offer():
    offered = pd.DataFrame({"release": list("122"), "tool": [A, A, B]})
    columns = {"release": ["1"] * 940 + ["2"] * 60, "timestamp": days(1000, 30)}
    found = verdict(traffic_log([[A]] * 940 + [[A], [B]] * 30, offered, **columns))
    assert set(found.ids("keep")) == {A, B}


@pytest.mark.parametrize(("span", "drops"), [(1 / 24, False), (5.9, False), (7, True)])
def test_traffic_must_span_a_week_or_be_called_typical(span, drops):
    source = traffic_log([[A]] * 200, timestamp=days(200, span))
    found = verdict(source)
    assert (bool(found.ids("drop")), found.coverage.low > 0) == (drops, drops)
    assert open_questions(found) == (() if drops else ("typical",))
    assert verdict(source, typical=True).ids("drop") == [SPARE]


def test_a_suite_needs_no_week():
    found = verdict(traffic_log([[A]] * 200, timestamp=days(200, 0.1), task_id=range(200)))
    assert found.ids("drop") == [SPARE]


@pytest.mark.parametrize(("own", "drops"), [(9, True), (11, False)])
def test_what_one_user_alone_calls_counts_twice(own, drops):
    users = [f"u{n % 4}" for n in range(400)]
    episodes = routine([f"shop/t{n}" for n in range(30)], 400)
    episodes = [tools + [B] * (n % 4 == 0 and n < 4 * own) for n, tools in enumerate(episodes)]
    source = traffic_log(episodes, user_id=users)
    found = verdict(source, pins=["shop/t*"])
    callers = pd.Series(episodes).explode().reset_index().groupby(0)["index"]
    unique = callers.apply(lambda rows: set(rows) if (rows % 4).nunique() == 1 else set())
    share = len(set().union(*unique)) / 400
    assert found.unused.users.bound[-1] == pytest.approx(2 * share)
    assert bool(found.ids("drop")) == drops == (share < 0.025)
    assert verdict(source, same_users=True).ids("drop") == [SPARE]


def test_ten_users_with_habits_are_ten_pieces_of_evidence_and_one_question_settles_it():
    """Each tool has two users, so no user is alone in any."""
    users = np.arange(600) % 10
    source = traffic_log([[f"shop/t{user // 2}"] for user in users], user_id=users)
    found = verdict(source)
    assert not found.ids("drop")
    assert open_questions(found) == ("same_users",)
    assert "`--same-users` drops 1 more tool" in said(found)
    assert "from the same users" in headline(verdict(source, same_users=True))


def test_coverage_for_new_users_leads_without_shortening_the_list():
    users = np.arange(600) % 10
    tools = [[f"shop/own{user}" if n % 20 < 10 else A] for n, user in enumerate(users)]
    found = verdict(traffic_log(tools, user_id=users))
    assert (found.keep.held_out, found.coverage.estimate) == ("user", 0.5)
    assert found.counts["keep"] >= 9


def test_a_week_with_a_tool_of_its_own_stops_the_drop():
    episodes = [[B] if 100 <= n < 160 and n % 5 == 0 else [A] for n in range(400)]
    found = verdict(traffic_log(episodes, timestamp=days(400, 28.5)))
    assert found.unused.weeks.share[-1] == pytest.approx(12 / 400)
    assert (found.ids("drop"), open_questions(found)) == ([], ("typical",))


def test_a_weeks_own_tool_with_several_calls_gives_a_prediction_limit():
    episodes = routine([f"shop/t{i}" for i in range(8)], 400)
    episodes[110:150:10] = [[B]] * 4
    found = verdict(traffic_log(episodes, timestamp=days(400, 28.5)))
    error = np.sqrt((4 + 1) * 4 * 3) / 400  # of one more week after four, from four calls
    assert found.drop_risk == pytest.approx(4 / 400 + 1.644854 * error)


def test_later_periods_are_scored_by_the_past_with_a_prediction_limit():
    usage = build_usage(traffic_log([[A]] * 800, timestamp=days(800, 32)))
    [later] = holdouts(usage, usage.scored)
    time = usage.evidence.time
    assert later.tested.tolist() == [False] * 400 + [True] * 400
    assert all(time[train].max() + 1.4 < time[test].min() for train, test in later.splits)
    shares = np.array([0.95, 0.7, 0.9, 0.65])
    served = np.append(np.zeros(400), (np.arange(100) * 37 % 100 < 100 * shares[:, None]).ravel())
    between = shares.var(ddof=1) - 0.8 * 0.2 / 100
    low = 0.8 - t.ppf(0.95, 3) * np.sqrt(between + shares.var(ddof=1) / 4)
    assert later.share(usage, served).low == pytest.approx(low)


def test_a_long_log_is_scored_on_its_last_four_weeks():
    usage = build_usage(traffic_log([[A]] * 400, timestamp=days(400, 200)))
    assert holdouts(usage, usage.scored)[0].tested.sum() == 57


def test_the_promise_is_the_lowest_of_the_ways_of_holding_out():
    found = verdict(traffic_log([[A]] * 200, timestamp=days(200, 14)))
    assert found.coverage.low == pytest.approx(wilson(1, 100).low)


def test_the_headline_says_what_the_promise_covers_and_what_the_log_cannot_have_seen():
    columns = {"timestamp": days(300, 21), "user_id": np.arange(300) % 10}
    text = headline(verdict(traffic_log([[A]] * 300, **columns)))
    assert "At most 1% of next week's episodes from users like these 10 would" in text
    assert text.endswith("less than once in 21 days may look unused here.")


def test_idle_servers_are_asked_about_before_any_risk_is_suggested():
    source = traffic_log([[A], ["web/a"]] * 26, more=["idle/a", "idle/b"])
    found = verdict(source)
    assert risk_to_accept(found) is None
    assert "Nothing on `idle` was called" in said(found)
    assert "`--offered-throughout --risk 0.056` drops 3 more tools" in said(found)
    assert verdict(source, offered_throughout=True, risk=0.056).counts["drop"] == 3


@pytest.mark.parametrize("shape", traffic.SHAPES)
def test_the_promises_hold_on_dependent_traffic(shape):
    shares = traffic.run(traffic.SHAPES[shape], 6)
    assert shares["Risk above the limit"] == 0
    assert shares["Coverage below the promise"] <= 1 / 6
    assert shares["Mean promise"] > 0.5
