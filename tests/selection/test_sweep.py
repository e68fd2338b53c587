import numpy as np
import pytest
from scipy.stats import binom

import sac_analysis as sac
from sac_analysis.intervals import mean_interval, upper_limit, wilson
from sac_analysis.report.pages import path as path_page
from sac_analysis.selection import profile
from sac_analysis.selection.coverage import held_out_coverage
from tests.logs_by_hand import log, routine

TOOLS = [f"t{n}" for n in range(30)]


@pytest.fixture(scope="module")
def study():
    return sac.Study(log(routine(TOOLS, 150), task_id=[f"task{n % 100}" for n in range(150)]))


def test_coverage_matches_a_count_by_hand(study):
    usage, sweep = study.usage(), study.sweep()
    called = [set(row) for row in usage.used.tolil().rows]
    for size in (3, 12, 25):
        shares = [
            np.mean([called[e] <= set(fold.ranking.order[:size]) for e in episodes])
            for fold in sweep.folds
            for episodes in (np.flatnonzero(usage.task == task) for task in fold.tasks)
        ]
        assert len(shares) == 100
        assert held_out_coverage(usage, sweep).by_size[size] == pytest.approx(np.mean(shares))


def test_the_keep_set_is_the_smallest_that_reaches_the_target(study):
    curve, size = held_out_coverage(study.usage(), study.sweep()).by_size, study.keep().size
    assert curve[size - 1] < 0.9 <= curve[size] + 1e-9


def test_without_contexts_tools_enter_by_frequency(study):
    usage = study.usage()
    frequency = (usage.weights(usage.scored) @ usage.used)[study.sweep().ranking.order]
    assert (np.diff(frequency) <= 1e-9).all()


def test_a_picked_lambda_keeps_the_support_there(study):
    fit = study.sweep().ranking.path[20]
    assert sorted(study.replace(lam=fit.lam).keep().tools) == fit.support.tolist()


def test_the_path_opens_on_the_verdicts_number_of_tools(study):
    for most in range(1, 20):
        limited = study.replace(max_tools=most)
        answer = path_page.sections(limited)["Pruning path"]().answer
        assert f"list has {most} tool" in answer or f"Verdict keeps {most}." in answer


def test_held_out_loss_falls_as_real_tools_enter(study):
    loss = study.held_out_loss()
    assert loss.mean[0] == pytest.approx(np.log(4 * 30), rel=0.02)
    assert loss.mean[loss.best] < loss.mean[0] - 1


@pytest.mark.parametrize("n", [20, 100, 500])
def test_intervals_cover_as_often_as_they_claim(n):
    hits = np.arange(n + 1)
    intervals, limits = [wilson(h / n, n) for h in hits], [upper_limit(h, n) for h in hits]
    shares = np.linspace(0.02, 0.98, 49)
    covered = [binom.pmf(hits, n, p) @ [i.low <= p <= i.high for i in intervals] for p in shares]
    assert np.mean(covered) == pytest.approx(0.95, abs=0.01)
    assert min(binom.pmf(hits, n, p) @ (p <= np.array(limits)) for p in shares) >= 0.95
    means = [mean_interval(row) for row in np.random.default_rng(n).normal(size=(1000, n))]
    assert np.mean([i.low <= 0 <= i.high for i in means]) == pytest.approx(0.95, abs=0.02)


@pytest.mark.parametrize("budget", [3, 29, 128])
def test_a_hard_cut_drops_no_used_tool_that_its_budget_has_room_for(study, budget):
    called = int(study.usage().called.sum())
    assert 3 < study.keep().size < 29 < called
    counts = study.replace(max_tools=budget, hard_cut=True).verdict().counts
    assert (counts["keep"], counts["drop"]) == (min(budget, called), max(called - budget, 0))


@pytest.mark.filterwarnings("error")
def test_a_lambda_past_the_path_picks_its_end(study):
    assert study.replace(lam=1e-320).keep().lam == study.sweep().lambdas[-1]


def test_a_long_logs_band_is_interpolated_closely(monkeypatch):
    tools = [f"t{n}" for n in range(40)]
    study = sac.Study(log(routine(tools, 3000)))
    exact = profile.path_profile(study.usage(), study.sweep(), study.keep())
    monkeypatch.setattr(profile, "MOST_BAND_EPISODES", 1)
    rough = profile.path_profile(study.usage(), study.sweep(), study.keep())
    assert 0 < (exact[["low", "high"]] - rough[["low", "high"]]).abs().to_numpy().max() < 0.01
