from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import sac_analysis as sac
from benchmarks.claims import router as claims
from sac_analysis.report.markdown import document
from sac_analysis.report.pages import router as router_page
from sac_analysis.router import hashing
from sac_analysis.router.fit import calibration as router_trial
from sac_analysis.router.fit import examples as router_examples
from sac_analysis.router.fit import weights as router_weights
from sac_analysis.router.fit.calibration import calibrate, try_router


def small(rows, catalog=("a", "b", "c")):
    columns = ["episode_id", "tool", "task_text", "reward"][: len(rows[0])]
    return sac.Study(sac.read(pd.DataFrame(rows, columns=columns), catalog=list(catalog)))


def words(study):
    return document(
        {
            "Router": router_page.conversation_section(study),
            "Select": router_page.select_section(study.router_fit()),
        }
    )


@pytest.fixture(scope="module")
def study():
    return sac.Study(claims.generated_log(400, seed=0))


def test_fresh_tasks_get_the_target_coverage():
    found = claims.calibration(tasks=30, seeds=16, fresh=40)
    assert found["mean coverage"] > 0.9 - 2 * found["standard error"]
    assert abs(found["mean coverage"] - found["mean stated"]) < 3 * found["standard error"] + 1 / 30


def test_it_shows_far_fewer_tools_than_the_baselines_on_a_real_log(shared):
    found = claims.held_out(sac.read(shared / "logs" / "agentdojo"))
    assert found["frequency"] == pytest.approx(58, abs=3)
    assert found["router"] < min(found["frequency"], found["BM25"], found["nearest"]) / 5
    assert found["own cut-off: coverage"] > 0.85


def test_reported_figures_are_those_of_routing_each_held_out_request(study):
    fit, usage = study.router_fit(), study.usage()
    examples = router_examples.router_examples(usage, 0)
    weighting, shown, served = router_weights.fit_weights(examples, 0), [], []
    for request, needs in zip(examples.request, examples.needs.toarray() > 0, strict=True):
        scoring, signals = weighting.held_out[examples.task[request]], examples.held_out(request)
        scores = scoring.scores(signals)
        strangeness = scoring.strangeness(signals)
        lowered, best = fit.router.cutoff / 12**strangeness, np.sort(scores)[::-1]
        chosen = scores >= min(lowered, best[round(16**strangeness) - 1]) * (1 - 1e-12)
        shown.append(chosen.sum())
        served.append(chosen[needs].all())
    assert fit.router.measured.tools_shown == pytest.approx(np.mean(shown))
    reached = np.mean(served)
    assert fit.router.measured.coverage == pytest.approx(reached * 400 / 401)
    assert 0.9 <= fit.router.measured.coverage < 0.93
    assert fit.misses["episodes"].sum() == len(served) - sum(served)
    assert (fit.curves.diff().dropna() >= 0).all(axis=None)


def test_a_task_is_scored_by_weights_that_did_not_see_it(study, monkeypatch):
    monkeypatch.setattr(router_weights, "MOST_FITTED", 50)
    examples = router_examples.router_examples(study.usage(), 0)
    weighting = router_weights.fit_weights(examples, 0)
    whole = [weighting.held_out[task] is weighting.scoring for task in range(400)]
    assert whole == [False] * 50 + [True] * 350


def test_later_messages_are_remembered_with_their_own_calls():
    """Each of 20 tasks calls a, b and c, and its user speaks again before b and before c."""
    rows = [(f"{n:02}", n, tool, "begin here") for n in range(20) for tool in "abc"]
    log = sac.read(pd.DataFrame(rows, columns=["episode_id", "task_id", "tool", "task_text"]))
    said = [(n, step, text) for n in range(20) for step, text in [(1, "bake it"), (2, "cool down")]]
    said.append((19, 3, "my password is hunter"))
    log = replace(log, messages=pd.DataFrame(said, columns=["episode", "step", "text"]))
    examples = router_examples.router_examples(sac.Study(log).usage(), 0)
    knowledge, memory = examples.knowledge, examples.knowledge.memory
    for text, tools in [("begin here", [1, 1, 1]), ("bake it", [0, 1, 0]), ("cool", [0, 0, 1])]:
        nearest = knowledge.signals(text).neighbours.requests[:1]
        assert memory.called.combine(nearest).tolist() == tools
    assert len(knowledge.signals("bake it", examples.remembered(3)).neighbours.requests) == 19
    assert memory.n_tasks == pytest.approx(20)
    assert hashing.word("hunter") not in memory.features


def test_weights_solve_the_penalised_logistic_regression():
    rng = np.random.default_rng(0)
    design, weight = np.c_[np.ones(300), rng.normal(size=(300, 2))], rng.random(300)
    called = rng.random(300) < 1 / (1 + np.exp(-design @ [1, 2, -1]))
    found = router_weights.logistic(design, called, weight, np.zeros(3), np.zeros(3))
    scale = np.array([10**0.5, 1, 1])  # the constant is pulled a tenth as hard
    rival = LogisticRegression(C=1 / router_weights.PULL, fit_intercept=False, tol=1e-8)
    assert found == pytest.approx(rival.fit(design * scale, called, weight).coef_[0] * scale, 1e-3)


@pytest.mark.parametrize("seed", [1, 4])
def test_requests_that_say_nothing_cost_no_more_than_a_fixed_list(seed):
    """On these logs the router beats the keep list, but not the cheapest list."""
    study = sac.Study(claims.generated_log(150, seed=seed, informative=False))
    found = study.router_fit().at_target
    assert found["Router"] <= 1.1 * found["Most called"]
    assert "would not save clearly more than a simpler way" in words(study)


def test_tools_that_tie_at_the_cutoff_stay_shown():
    """Every task calls a tool that no other does, so only showing all tools serves a new one."""
    study = small(
        [(str(n), f"t{n}", "Run the job") for n in range(20)], [f"t{n}" for n in range(40)]
    )
    examples = router_examples.router_examples(study.usage(), 0)
    plain = router_weights.fit_weights(examples, 0).by_frequency()
    candidate = try_router(study.usage(), examples, plain, (), None, 0)
    router = calibrate(study.usage(), examples, candidate, study.router().loading, 0.9).router
    assert len(router.select("Run the job")) == 40


def test_a_target_out_of_reach_is_said_so(study):
    assert study.router().measured.in_reach
    assert "Use the router: " in words(study)
    capped = study.replace(max_tools=1)
    assert capped.router().measured.obstacle == "max_tools"
    assert "out of reach with so few tools" in words(capped)
    assert study.replace(coverage=0.999).router().measured.obstacle == "few_tasks"
    with pytest.raises(sac.SacError, match="pins alone"):
        capped.replace(pins="tool_1*").router()


@pytest.mark.parametrize(
    "rows",
    [
        [("1", "a", "hello")],
        [("1", "a", "?")],
        [(str(n), "ab"[n % 2], f"job {n}", int(n == 7)) for n in range(30)],
    ],
)
def test_too_few_good_tasks_show_every_tool(rows):
    study = small(rows)
    assert study.router().select("hello") == ["a", "b", "c"]
    assert not study.router().measured.in_reach
    assert "too few tasks" in words(study)


@pytest.mark.parametrize("catalog", ["a", "abc"])
def test_one_prompt_and_one_tool(catalog):
    study = small([(str(n), "a", "Run the nightly job") for n in range(30)], catalog)
    assert study.router().select("Run the nightly job") == ["a"]
    assert "nan" not in words(study).lower()


def test_a_log_that_cannot_give_a_router_says_why():
    rows, message = [("1", "a", "hello", 0)], "succeeded"
    with pytest.raises(sac.Lacks, match=message):
        small(rows).router()


def test_a_large_log_is_sampled_and_says_so(study, monkeypatch):
    monkeypatch.setattr(router_examples, "MOST_REQUESTS", 100)
    monkeypatch.setattr(router_examples, "MOST_TRIED", 50)
    sampled = sac.Study(study.log)
    assert sampled.router().measured.tasks == 50
    method = router_page.conversation_section(sampled).blocks[-1].blocks
    assert any("a random 100 of 400 tasks" in getattr(block, "text", "") for block in method)


@pytest.mark.parametrize("n_tools", [1, 599, 600, 601, 100_000])
def test_tools_shown_are_counted_to_one_percent(n_tools):
    ranks = router_trial._ranks(n_tools)
    assert (ranks[0], ranks[-1]) == (1, n_tools)
    assert (np.diff(ranks) <= 1 + 0.01 * ranks[:-1]).all()
