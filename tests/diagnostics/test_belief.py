import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sac_analysis as sac
from sac_analysis.diagnostics.belief.sensitivity import measured_error
from sac_analysis.diagnostics.belief.states import Misreading, find_states, mistaken
from sac_analysis.errors import Lacks
from sac_analysis.features import choice
from sac_analysis.report.pages import belief as belief_page
from tests import logs_by_hand as by_hand

KIND = np.arange(60) % 2
OWN_TOOLS = [[["refund"], ["book"]][kind] for kind in KIND]
BELIEFS = {"belief_shop": 1 - KIND, "belief_trip": KIND}


@pytest.fixture(scope="module")
def study():
    """Two kinds of task, each with a tool of its own; all of one and half of the other succeed."""
    reward = np.where(KIND, np.arange(60) % 4 == 1, 1)
    return sac.Study(by_hand.log(OWN_TOOLS, **BELIEFS, reward=reward), rows="all")


@given(st.floats(0, 2), st.integers(0, 100))
def test_a_mistaken_belief_is_a_belief_within_the_error(error, seed):
    rng = np.random.default_rng(seed)
    beliefs, towards = rng.dirichlet(np.ones(4), 5), rng.integers(4, size=5)
    wrong = mistaken(beliefs, error, towards)
    assert wrong.min() >= -1e-12
    assert wrong.sum(axis=1) == pytest.approx(1)
    furthest = 2 * (1 - beliefs[range(5), towards])
    assert abs(wrong - beliefs).sum(axis=1) == pytest.approx(np.minimum(error, furthest))


def test_two_even_kinds_break_where_the_belief_tips(study):
    routing = study.belief().routing
    assert (routing.shown, routing.clean) == (1, 1)
    assert set(routing.breaking.values()) <= {1.0, 1.1}
    assert routing.coverage.loc[0.9].tolist() == [1, 1, 1]
    assert routing.coverage.loc[1.2].tolist() == [0, 0, 0]
    assert routing.needed.loc[2.0].tolist() == [2, 2, 2]


def test_the_gradient_shift_matches_softmax_by_hand(study):
    fit = study.sweep().ranking.path[study.keep().index]
    used = study.usage().used.toarray()

    def gradient(shop):
        context = np.column_stack([np.ones(60), shop - 0.5, 0.5 - shop])
        odds = np.exp(context @ fit.theta.T)
        return (odds / (odds.sum(axis=1, keepdims=True) + 6) - used).T @ context / 60

    shift = study.belief().shift
    moved = gradient(np.where(KIND, 0.25, 0.75)) - gradient(1.0 - KIND)
    assert shift.shifts.loc[0.5, "worst"] == pytest.approx(np.linalg.norm(moved, axis=1).max())
    assert (shift.shifts.loc[0.1] <= shift.slope * 0.1 + 1e-12).all()
    assert shift.level == pytest.approx(fit.lam / (4 * shift.slope))


def test_theorem_5_takes_its_constants_from_the_log_and_the_user(study):
    bound = study.replace(gamma=0.5, transition_lipschitz=3).belief().bound
    assert (bound.reward_lipschitz, bound.largest_reward) == pytest.approx((0.25, 1))
    assert bound.slope == pytest.approx(0.25 / 0.5 + 0.5 * 3 / 0.25)


def test_nothing_breaks_or_flips_where_the_kind_does_not_matter():
    episodes = [["always", f"rare{task % 15}"] if task < 15 else ["always"] for task in range(200)]
    kind = np.arange(200) % 2
    belief = sac.Study(by_hand.log(episodes, belief_a=kind, belief_b=1 - kind)).belief()
    assert set(belief.routing.breaking.values()) == {None}
    assert belief.flips.tools.empty


def test_a_tool_that_only_its_context_lifts_is_the_first_to_flip():
    kind = (np.arange(400) % 4 == 0).astype(int)
    episodes = [
        ["plain"] if task % 8 in (1, 2, 3) else ["special"] if k else [f"rare{task % 80}"]
        for task, k in enumerate(kind)
    ]
    beliefs = {f"belief_{name}": values for name, values in (("a", kind), ("b", 1 - kind))}
    log = by_hand.log(episodes, **beliefs, x_1=kind)
    flips = sac.Study(log, max_tools=1).belief().flips
    assert flips.tools.set_index("id")["joins"].to_dict() == {"special": False, "plain": True}


def test_directions_aim_at_the_nearest_and_the_most_harmful_kind():
    kind = np.arange(90) % 3
    log = by_hand.log(
        [[["a"], ["a"], ["b"]][k] for k in kind], team=kind, x_1=np.array([0, 1, 9])[kind]
    )
    study = sac.Study(log)
    design, states = study.design(), find_states(study.design(), "team", 0)
    fit = study.sweep().ranking.path[30]
    misreading = Misreading(design, states, design.contexts(), fit, np.arange(3))
    assert misreading.towards["similar"].tolist() == [1, 0, 1]
    assert misreading.towards["worst"].tolist() == [2, 2, 0]
    assert (states.random != kind).all()
    assert misreading.contexts("worst", 2) == pytest.approx(design.contexts()[[2, 2, 0]])


def test_the_logged_error_matches_states_by_name():
    log = by_hand.log(
        [["a"]] * 2,
        belief_x=[1, 0.5],
        belief_y=[0, 0.5],
        true_belief_y=[0.25, 0.5],
        true_belief_x=[0.75, 0.5],
    )
    error = measured_error(sac.Study(log).usage())
    assert (error.mean, error.largest) == pytest.approx((0.25, 0.5))


def test_a_large_log_is_sampled_and_says_so(monkeypatch):
    monkeypatch.setattr(choice, "MOST_CONTEXTS", 100)
    monkeypatch.setattr("sac_analysis.diagnostics.belief.states.SAMPLE_EPISODES", 50)
    large = sac.Study(by_hand.log(OWN_TOOLS * 2, **{k: np.tile(v, 2) for k, v in BELIEFS.items()}))
    section = belief_page.sections(large)["When routing breaks"]()
    assert large.sweep().width == 1
    assert "Routing breaks" in section.answer
    assert any("50 sampled episodes" in getattr(block, "text", "") for block in section.blocks)


def test_without_contexts_the_missing_columns_are_named():
    with pytest.raises(Lacks, match="task_text"):
        sac.Study(by_hand.log(OWN_TOOLS)).belief()


def hesitant(sureness):
    """Three kinds of task with two tools each, and beliefs that always lean the right way."""
    kind = np.arange(120) % 3
    beliefs = np.where(np.eye(3)[kind], sureness, (1 - sureness) / 2)
    columns = {f"belief_{k}": beliefs[:, k] for k in range(3)}
    episodes = [[f"kind{k}_{'ab'[n // 3 % 2]}"] for n, k in enumerate(kind)]
    return sac.Study(by_hand.log(episodes, **columns)).belief().routing


@pytest.mark.parametrize("sureness", [1, 0.7, 0.5, 0.36])
def test_routing_breaks_where_a_soft_belief_tips_and_is_lost_when_fully_wrong(sureness):
    routing, other = hesitant(sureness), (1 - sureness) / 2
    # Moving a share t of the way to certainty tips the belief at t = lead / (1 + lead).
    lead = sureness - other
    tipping = 2 * (1 - other) * lead / (1 + lead)
    assert (routing.shown, routing.clean) == (2, 1)
    assert routing.first_break == pytest.approx(tipping, abs=0.11)
    assert routing.coverage.loc[2.0].tolist() == [0, 0, 0]


def test_of_equally_similar_kinds_every_fold_takes_the_first():
    kind = np.random.default_rng(0).integers(4, size=120)
    beliefs = {f"belief_{k}": (kind == k).astype(int) for k in range(4)}
    routing = sac.Study(by_hand.log([[f"tool{k}"] for k in kind], **beliefs)).belief().routing
    assert routing.by_state.sort_values("state")["mistaken_for"].tolist() == ["1", "0", "0", "0"]


def test_the_tools_lost_at_the_breaking_point_are_named():
    episodes = [["login", *own] for own in OWN_TOOLS]
    study = sac.Study(by_hand.log(episodes, **BELIEFS))
    lost = study.belief().routing.lost.set_index("id")["share"]
    assert set(lost.index) <= {"refund", "book"}
    routing = study.belief().routing
    assert lost.sum() == pytest.approx(1 - routing.coverage.loc[routing.first_break, "random"])
    assert study.belief().summary()["lost_first"] == lost.index.tolist()


def test_beliefs_that_never_vary_are_not_taken_for_the_kinds_of_task():
    texts = [["refund my order", "book a flight"][kind] for kind in KIND]
    log = by_hand.log(OWN_TOOLS, task_text=texts, belief_a=[0.6] * 60, belief_b=[0.4] * 60)
    belief = sac.Study(log).belief()
    assert belief.states.source == "clusters"
    assert belief.routing.first_break is not None


def test_a_kind_is_named_for_a_tool_that_its_good_runs_call():
    log = by_hand.log([["b"]] * 60, ["a_idle", "b"], x_1=KIND)
    assert sac.Study(log).belief().states.names == ("1: b", "2: b")
