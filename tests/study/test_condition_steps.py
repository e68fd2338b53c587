import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sac_analysis as sac
from sac_analysis.diagnostics.conditions import on_log
from sac_analysis.report.blocks import Card, Chart, Details
from sac_analysis.report.markdown import document
from sac_analysis.report.pages import conditions as conditions_page
from sac_analysis.report.pages.condition_cards import Cards
from sac_analysis.report.plain import plain
from sac_analysis.simulate.agents import catalog, simulate_outcomes, traces
from sac_analysis.simulate.scenario import Scenario
from sac_analysis.solver.path import fit_at
from tests import logs_by_hand as by_hand

EXAMPLE = Path(__file__).parents[2] / "data" / "examples" / "assistant"
MAIN = ("curvature", "incoherence", "beta_min")


def table(tasks=150, runs=4, seed=0):
    """``a`` adds 0.3 and ``b`` nothing, though hard tasks call it. A call to ``b`` takes 1 s."""
    rng = np.random.default_rng(seed)
    task = np.repeat(np.arange(tasks), runs)
    hard, model = rng.random(tasks)[task], rng.integers(2, size=len(task))
    a, b = rng.random(len(task)) < 0.2 + 0.5 * model, rng.random(len(task)) < hard
    episodes = pd.DataFrame({"episode_id": range(len(task)), "task_id": task, "model": model})
    episodes["reward"] = 0.3 * a - 2 * hard + model + rng.normal(0, 0.02, len(task))
    calls = {"a": episodes[a], "b": episodes[b].assign(latency_ms=1000), "c": episodes}
    return pd.concat([rows.assign(tool=tool) for tool, rows in calls.items()])


def effects(study):
    theta = fit_at(study.outcome_design().problem, 1e-6).theta[:, 0]
    return [theta[list(study.usage().ids).index(tool)] for tool in "ab"]


def test_task_and_model_are_removed_from_the_tools_too():
    assert effects(sac.Study(sac.read(table()))) == pytest.approx([0.3, 0], abs=0.01)


def test_prices_leave_the_outcome_model_as_it_is():
    study = sac.Study(sac.read(table()), success_value=10, call_price=1, second_price=2)
    assert effects(study) == pytest.approx([0.3, 0], abs=0.01)


def test_tools_that_only_good_runs_call_together_are_said_to_be_so():
    episodes = [["a", "b"], ["c"], ["d"], ["a"]] * 30
    study = sac.Study(by_hand.log(episodes, reward=[1, 1, 1, 0] * 30))
    found = study.choice_conditions()
    (card, *_) = Cards(found, study.usage().ids, keeping=True).cards()
    assert "together in all the good runs that call either" in card.blocks[0].text


def test_robust_lists_corrupt_episodes_and_sets_them_aside():
    rows = table()
    rows.loc[rows["episode_id"] % 50 == 7, "reward"] = 999
    study = sac.Study(sac.read(rows))
    found = study.robust()
    assert sorted(map(int, found.listed["id"])) == [*range(7, 600, 50)]
    assert (found.with_suspects.selected, found.without_suspects.selected) == ((), ("a",))
    assert not len(study.outcome().fit.support)
    careful = study.replace(robust=True)
    assert list(study.usage().ids[careful.outcome().fit.support]) == ["a"]
    assert "12 episodes of 600" in conditions_page.sections(careful)["Suspect episodes"]().answer


def test_effects_that_depend_on_the_request_widen_the_model():
    rows = table(tasks=200)
    rows["x_kind"] = rows["task_id"] % 2
    assert sac.Study(sac.read(rows)).outcome().fit.blocks.shape[1] == 1
    with_b = rows["episode_id"].isin(rows.loc[rows["tool"] == "b", "episode_id"])
    rows["reward"] += with_b * (rows["x_kind"] - 0.5)
    assert sac.Study(sac.read(rows)).outcome().fit.blocks.shape == (2, 2)


def test_only_the_examples_harmful_and_mistaken_tools_are_flagged():
    study = sac.Study(sac.read(EXAMPLE))
    flags = {study.usage().ids[t]: own[0].name for t, own in study.flags().by_tool.items()}
    assert flags == dict.fromkeys(["wiki/search_archive", "crm/list_contacts"], "worse_outcome")


def test_a_long_log_is_sampled_and_says_so(monkeypatch):
    monkeypatch.setattr(on_log, "MOST_EPISODES", 200)
    monkeypatch.setattr(on_log, "MOST_TOOLS", 2)
    section = next(iter(conditions_page.sections(sac.Study(sac.read(table(400)))).values()))()
    assert re.search("first 2 kept tools .* sample of 1.. tasks", section.blocks[0].text)


def charts(blocks):
    for block in blocks:
        if isinstance(block, Card | Details):
            yield from charts(block.blocks)
        elif isinstance(block, Chart):
            yield block


ODD_LOGS = {
    "one row": lambda t: t.head(1),
    "two columns": lambda t: t[["episode_id", "tool"]],
    "ten episodes": lambda t: t[t["episode_id"] < 10],
    "one task": lambda t: t.assign(task_id=0),
    "no reruns": lambda t: t.drop(columns="task_id"),
    "all failed": lambda t: t.assign(reward=0),
    "constant reward": lambda t: t.assign(reward=1),
    "reward set by the model": lambda t: t.assign(reward=t["model"]),
    "one tool, always called": lambda t: t[t["tool"] == "c"],
    "one tool": lambda t: t[t["tool"] != "b"].replace({"tool": {"c": ""}}),
}


@pytest.mark.parametrize("name", ODD_LOGS)
def test_any_log_gets_statuses_and_readable_sections(name):
    study = sac.Study(sac.read(ODD_LOGS[name](table(30))))
    assert study.flags().note
    for found in (plain(study.conditions()), plain(study.conditions().summary())):
        assert all(found[model][c]["status"] for model in ("choice", "outcome") for c in MAIN)
    answers = {title: step.attempt() for title, step in conditions_page.sections(study).items()}
    sections = {title: s for title, s in answers.items() if not isinstance(s, sac.Lacks)}
    assert not re.search(r"\b(nan|inf)\b", document(sections))
    assert all(chart.figure.data for s in sections.values() for chart in charts(s.blocks))


def test_diagnose_prints_every_result_or_what_the_log_lacks(sac_command, tmp_path):
    table(20).drop(columns="reward").to_csv(tmp_path / "log.csv", index=False)
    status, out, _ = sac_command("diagnose", tmp_path / "log.csv", "--json", "--call-price", 0.1)
    found = json.loads(out)
    assert status == 0
    assert {name for name, result in found.items() if result is None} == set(found["lacks"])
    assert "reward column" in found["lacks"]["tuning_free"]
    assert found["conditions"]["choice"]["curvature"]["tools"] == ["c"]
    assert found["conditions"]["outcome"]["beta_min"]["status"] == "not_applicable"
    assert 0 < found["repeatability"]["jaccard"] < 1
    status, out, _ = sac_command("diagnose", tmp_path / "log.csv", "--details")
    assert status == 0
    assert "`c` is called in all runs" in out


def test_a_study_loads_neither_charts_nor_the_lab():
    script = "import sys, sac_analysis.study; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"plotly", "sklearn", "scipy.cluster", "sac_analysis.simulate"} & set(loaded)


@pytest.mark.parametrize("decimals", [2, 4])
def test_beliefs_that_were_rounded_in_the_log_keep_the_effects_within_an_error(decimals):
    drawn = simulate_outcomes(Scenario(tools=30, active=3, width=3, calls=5), 1000)
    exact, rounded = (
        sac.Study(sac.read(calls, catalog=catalog(drawn.truth))).outcome_conditions()
        for calls in (
            traces(drawn),
            traces(drawn).round({f"belief_{k}": decimals for k in range(3)}),
        )
    )
    assert exact.statuses == rounded.statuses == ("holds",) * 3
    before, after = exact.beta_min.effects, rounded.beta_min.effects
    assert (abs(after.size - before.size) < before.error).all()
