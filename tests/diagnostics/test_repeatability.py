from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sac_analysis as sac
from sac_analysis.diagnostics.runs import repeatability
from sac_analysis.errors import Lacks
from sac_analysis.report.pages import runs as runs_page
from tests import logs_by_hand as by_hand


def found(episodes, **columns):
    return sac.Study(by_hand.log(episodes, **columns)).repeatability()


def test_tau_bench_matches_its_published_figures_and_ends_in_an_action(shared):
    study = sac.Study(sac.read(shared / "logs/tau_bench"))
    summary = study.repeatability().summary()
    assert summary["pass_k"] == pytest.approx([0.420, 0.273, 0.220, 0.200], abs=5e-4)
    assert summary["jaccard"] == pytest.approx(0.6034, abs=5e-5)
    section = runs_page.sections(study)["Flaky tasks"]()
    assert section.answer.startswith("26 of 50 rerun tasks")
    assert "Start with `airline/cancel_reservation`" in section.blocks[1].text
    assert "not proof" in section.blocks[1].text


@settings(max_examples=15)
@given(
    st.lists(
        st.lists(st.sets(st.sampled_from("abcd")), min_size=2, max_size=5), min_size=1, max_size=4
    )
)
def test_jaccard_is_the_mean_over_tasks_of_the_mean_over_pairs(tasks):
    tasks[0][0] = tasks[0][0] | {"a"}
    episodes = [sorted(run) for runs in tasks for run in runs]
    task_id = [f"t{number}" for number, runs in enumerate(tasks) for _ in runs]
    expected = np.mean(
        [
            np.mean([len(a & b) / len(a | b) if a | b else 1 for a, b in combinations(runs, 2)])
            for runs in tasks
        ]
    )
    assert found(episodes, task_id=task_id).jaccard.estimate == pytest.approx(expected)


def test_pass_k_counts_subsets_of_runs():
    outcomes = found(
        [["a"]] * 9, task_id=list("xxxyyyzzz"), reward=[1, 1, 0, 1, 1, 1, 0, 0, 0]
    ).outcomes
    assert [p.estimate for p in outcomes.pass_k] == pytest.approx([5 / 9, 4 / 9, 1 / 3])
    assert [p.estimate for p in outcomes.any_k] == pytest.approx([5 / 9, 2 / 3, 2 / 3])
    assert (outcomes.always, outcomes.flaky, len(outcomes.never), outcomes.same_tools) == (
        1,
        1,
        1,
        1,
    )


def test_the_swing_is_how_far_two_runs_of_the_suite_differ():
    rng = np.random.default_rng(0)
    chance = rng.random(400)
    reward = (rng.random((400, 4)) < chance[:, None]).ravel().astype(int)
    outcomes = found([["a"]] * 1600, task_id=np.repeat(range(400), 4), reward=reward).outcomes
    rates = (rng.random((2, 4000, 400)) < chance).mean(axis=2)
    assert outcomes.swing == pytest.approx(np.quantile(abs(rates[0] - rates[1]), 0.95), rel=0.1)


def test_a_tool_that_parts_the_runs_is_named_with_runs_to_compare():
    outcomes = found(
        [["a", "check"], ["a", "oops"]] * 8, task_id=np.repeat(range(8), 2), reward=[1, 0] * 8
    ).outcomes
    first = outcomes.tasks.iloc[0]
    assert (first["extra"], first["skipped"]) == (["oops"], ["check"])
    assert first["failed"] == first["passed"] + 1
    assert outcomes.tools.set_index("id")["clear"].to_dict() == {"check": True, "oops": True}


def test_runs_of_other_models_are_not_reruns():
    result = found(
        [["a"], ["b"], ["a"], ["b"]],
        task_id=list("xxyy"),
        model=list("mnmn"),
        task_text=["refund my order"] * 2 + ["refund this order"] * 2,
    )
    assert result.summary()["jaccard"] is None
    assert result.summary()["similar_request_jaccard"] == 1


def test_without_reruns_or_requests_the_missing_columns_are_named():
    with pytest.raises(Lacks, match=r"task_id.*task_text"):
        found([["a"], ["b"]])


def test_a_sample_of_pairs_is_said_to_be_one_and_is_unbiased(monkeypatch):
    monkeypatch.setattr(repeatability, "MOST_PARTNERS", 5)
    result = found([["a"]] * 200 + [["b"]] * 200, task_id=["x"] * 400)
    assert result.sampled
    assert result.jaccard.estimate == pytest.approx(199 / 399, abs=0.04)


@pytest.mark.parametrize(("passing", "clear"), [(["a"], True), (["a", "check"], False)])
def test_the_sign_test_is_corrected_for_the_tools_tested(passing, clear):
    """Six tasks of six give p = 2/64, which is under 5% for one tool and not for two."""
    columns = {"task_id": np.repeat(range(6), 2), "reward": [1, 0] * 6}
    tools = found([passing, ["a", "oops"]] * 6, **columns).outcomes.tools
    assert tools.set_index("id")["clear"]["oops"] == clear
