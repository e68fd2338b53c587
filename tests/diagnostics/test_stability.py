import pickle

import numpy as np
import pytest

import sac_analysis as sac
from benchmarks.claims import stability as claims
from sac_analysis.diagnostics.runs.substitutes import find_substitutes
from sac_analysis.diagnostics.stability import extrapolate
from sac_analysis.errors import Lacks
from sac_analysis.selection.half_samples import Sampler, agreement, places_by_calls, quick_order
from sac_analysis.simulate.example import TRUTH
from tests import logs_by_hand as by_hand

TOOLS = [f"tool{number:02}" for number in range(20)]


@pytest.fixture(scope="module")
def study():
    return sac.Study(by_hand.log(by_hand.routine(TOOLS, 120), TOOLS), coverage=0.6)


def test_the_index_is_nogueiras_formula_within_pairs():
    rng = np.random.default_rng(0)
    places = places_by_calls(rng.poisson(30 / np.arange(1, 13), (40, 12)) + 0.5)
    for size in (1, 4, 11):
        chosen = (places < size).reshape(20, 2, 12)
        share = chosen.mean()
        expected = 1 - chosen.var(axis=1, ddof=1).mean() / (share * (1 - share))
        assert agreement(places).index[size] == pytest.approx(expected)
    assert np.isnan(agreement(places).index[[0, 12]]).all()


def test_lists_drawn_at_random_score_zero():
    places = places_by_calls(np.random.default_rng(0).random((4000, 30)))
    assert agreement(places).index[10] == pytest.approx(0, abs=0.02)
    assert agreement(places).overlap[10] == pytest.approx(1 / 3, abs=0.02)


def test_without_contexts_counting_gives_the_order_of_entry(study):
    sampler = Sampler(study.design(), study.sweep())
    assert sampler.by_counting
    calls = sampler.calls.sum(axis=0)[np.searchsorted(sampler.tools, study.sweep().ranking.order)]
    assert (np.diff(calls) <= 1e-9).all()


def test_the_quick_order_is_that_of_the_whole_path(shared):
    tau = sac.Study(sac.read(shared / "logs/tau_bench"))
    order = quick_order(tau.design().problem(), tau.sweep().lambdas)
    assert order.tolist() == tau.sweep().ranking.order.tolist()


def test_probabilities_go_with_the_keep_set_and_settings_refit_nothing(study):
    stability, keep = study.stability(), study.keep()
    assert stability.probability.sum() == pytest.approx(keep.size)
    assert stability.probability[keep.tools[0]] == 1
    other = study.replace(coverage=0.8, pins="tool19", lam=0.01, token_price=3)
    assert other.step(sac.Study.half_samples).ready
    assert other.stability().probability[19] == 1


def test_never_called_tools_do_not_raise_the_index(study):
    idle = [f"unused{number}" for number in range(200)]
    padded = sac.Study(by_hand.log(by_hand.routine(TOOLS, 120), TOOLS + idle))
    index = padded.half_samples().samples.agreement.index[5]
    assert index == pytest.approx(study.half_samples().samples.agreement.index[5])


def test_halves_that_keep_every_tool_are_identical():
    stability = sac.Study(by_hand.log([["a", "b"]] * 12)).stability()
    assert stability.index is None
    assert stability.summary()["identical"]
    assert "the same keep list" in stability.sentence


def test_too_few_tasks_is_said():
    small = sac.Study(by_hand.log([["a"], ["b"], ["a"]]))
    with pytest.raises(Lacks, match="3 tasks"):
        small.stability()
    assert small.substitutes().pairs == ()


def test_a_sampler_can_be_sent_to_a_cluster(study):
    sampler = Sampler(study.design(), study.sweep())
    copy = pickle.loads(pickle.dumps(sampler))
    assert (copy.draw(20, 2, 0, "")[0] == sampler.draw(20, 2, 0, "")[0]).all()


def test_the_index_interval_covers():
    covered = claims.run(claims.selection_trial, (15, 1.2), 60, 60)
    assert covered.min() >= 53 / 60  # the 1% quantile, at 95% coverage


def test_extrapolation_follows_its_laws_and_never_falls():
    tasks, ahead = np.array([100, 200]), np.array([400, 1600])
    assert extrapolate(tasks, 0.8 - tasks**-0.5, ahead) == pytest.approx(0.8 - ahead**-0.5)
    assert extrapolate(tasks, 1 - 20 / tasks, ahead) == pytest.approx(1 - 20 / ahead)
    assert extrapolate(tasks, np.array([0.9, 0.8]), ahead).tolist() == [0.8, 0.8]


def test_the_learning_curve_measures_coverage_on_other_tasks():
    curve = sac.Study(by_hand.log([[f"own{task}"] for task in range(32)])).learning_curve()
    assert curve.measured.index.tolist() == [4, 8, 16]
    assert not curve.measured[["coverage", "overlap"]].to_numpy().any()


def test_the_examples_substitutes_are_found_and_no_others(request):
    log = sac.read(request.config.rootpath / "data/examples/assistant")
    pairs = find_substitutes(sac.Study(log).usage(), None).pairs
    assert {frozenset(pair.ids) for pair in pairs} == set(map(frozenset, TRUTH.substitutes))


def test_tools_of_different_tasks_are_not_substitutes():
    log = by_hand.log([["a"]] * 40 + [["b"]] * 40, task_id=np.repeat(range(20), 4))
    assert sac.Study(log).substitutes().pairs == ()


@pytest.mark.parametrize(("servers", "pairs"), [(("one", "two"), 1), (("one", "one"), 0)])
def test_without_reruns_look_alikes_count_only_across_servers(servers, pairs):
    described = "Search the web for pages that match a query, and return their titles."
    catalog = [
        {"server": server, "name": name, "description": described}
        for server, name in zip(servers, ("search", "web_search"), strict=True)
    ]
    episodes = [[f"{tool['server']}/{tool['name']}"] for tool in catalog] * 10
    found = sac.Study(sac.read(by_hand.frame(episodes), catalog=catalog)).substitutes()
    assert [pair.basis for pair in found.pairs] == ["resamples"] * pairs


def test_tools_without_descriptions_are_not_said_to_have_like_ones():
    log = by_hand.log([["find_1"], ["find_2"]] * 40, task_id=np.repeat(range(20), 4))
    (pair,) = sac.Study(log).substitutes().pairs
    assert pair.likeness is None
    assert "description" not in pair.sentence


@pytest.mark.parametrize(("others", "pairs"), [("", 1), ("cdefgh", 0)])
def test_substitutes_are_corrected_for_the_pairs_tested(others, pairs):
    """A swap in each of 7 tasks has z = 6/√7, so p = 1.2%, against 2.5% for all such pairs."""
    episodes = [[name] for name in "ab" * 7 + others]
    log = by_hand.log(episodes, task_id=np.arange(len(episodes)) // 2)
    assert len(find_substitutes(sac.Study(log).usage(), None).pairs) == pairs
