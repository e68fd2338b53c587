import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp

import sac_analysis as sac
from sac_analysis.features.choice import choice_design
from sac_analysis.features.contexts import context_source
from sac_analysis.features.steps import build_steps
from sac_analysis.features.usage import build_usage
from sac_analysis.solver.evaluate import loss
from sac_analysis.terms import terms
from tests.logs_by_hand import log, routine


@pytest.mark.parametrize(
    ("rewards", "given_level", "good"),
    [
        ([0.2, 0.5, None], None, [0, 1, 1]),
        ([-1, -1, 1], None, [0, 0, 1]),
        ([1, 3, 5], None, [0, 1, 1]),
        ([1, 3, 5], 4, [0, 0, 1]),
    ],
)
def test_what_counts_as_good(rewards, given_level, good):
    assert build_usage(log([["t"]] * 3, reward=rewards), given_level).good.tolist() == good


@given(st.lists(st.lists(st.sets(st.sampled_from("abcd"), min_size=1), min_size=1), min_size=1))
def test_merged_rows_hold_each_distinct_set_once(episodes):
    rows = [
        (f"e{e}", step, tool)
        for e, sets in enumerate(episodes)
        for step, tools in enumerate(sets)
        for tool in sorted(tools)
    ]
    usage = build_usage(sac.read(pd.DataFrame(rows, columns=["episode_id", "step", "tool"])))
    steps = build_steps(usage)
    for e, sets in enumerate(episodes):
        distinct, mine = {frozenset(s) for s in sets}, steps.episode == e
        expected = [sum(tool in s for s in distinct) for tool in usage.ids]
        assert steps.count[mine].sum() == len(distinct)
        assert steps.count[mine] @ steps.used[mine] == pytest.approx(expected)


def test_the_problem_is_the_softmax_loss_with_tasks_weighed_equally():
    source = log([["a", "b", "a"], ["a"], ["c"]], ["a", "b", "c"], task_id=["x", "x", "y"])
    problem = choice_design(build_usage(source)).problem()
    fit = sac.fit_path(problem)[20]
    scores = fit.theta[:, 0]
    each = logsumexp([*scores, *[0] * 9]) - scores  # nine references make three quarters
    assert loss(problem, fit) == pytest.approx(np.average(each, weights=[1, 0.5, 1]))


def test_no_tool_goes_negative_where_every_tool_is_called():
    tools = list("abcdefgh")
    path = sac.fit_path(choice_design(build_usage(log(routine(tools, 300)))).problem())
    assert min(fit.theta.min() for fit in path) == 0


def test_history_holds_the_previous_step_of_the_same_episode():
    usage = build_usage(log([["a", "b"], ["a", "c"], ["a"]], tool_error=[1, 0, 0]))
    history = build_steps(usage, history=True).history
    assert history[:, 0].tolist() == [0, 1, 0, 1, 0]
    assert history[:, -1].tolist() == [0, 1, 0, 0, 0]


def test_contexts_learn_nothing_from_held_out_requests():
    texts = [f"refund order {n % 7} for customer {n % 5} now" for n in range(40)]
    train = np.arange(42) < 40

    def contexts(extra):
        return context_source(log([["t"]] * 42, task_text=texts + extra)).fit(train)[train]

    one, other = contexts(["zebra zebra", "zebra order"]), contexts(["zoo", "zoo refund"])
    assert one @ one.T == pytest.approx(other @ other.T)
    assert one.shape[1] > 5


def test_terms_in_any_script():
    assert terms("getUser_ID café") == ["get", "user", "id", "café"]
    assert terms("查天气") == ["查", "天", "气", "查天", "天气"]
    assert terms("हिन्दी पाठ") == ["हिन्दी", "पाठ"]


def test_the_lowest_reward_is_no_success_where_it_is_also_the_median():
    usage = build_usage(log([["a"]] * 7, reward=[0, 0, 0, 0, 3, 20, 60]))
    assert usage.good.tolist() == [False] * 4 + [True] * 3
