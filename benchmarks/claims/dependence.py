"""Do the diagnostics hold on dependent traffic? ``python -m benchmarks.claims.dependence [logs]``

The generated logs are those of `traffic`, with outcomes that depend on the user, the day and the
request. The truth is counted on each log's future.
"""

from __future__ import annotations

import sys

import numpy as np
import pandas as pd
from scipy.special import expit

import sac_analysis as sac
from benchmarks.claims.populations import print_table
from benchmarks.claims.traffic import SHAPES, Shape, read
from sac_analysis.diagnostics.belief.states import Misreading
from sac_analysis.errors import Lacks

KINDS, HARM = 3, 1.5  # kinds of task; log odds of success that a harmful tool costs


def with_outcomes(log: pd.DataFrame, rng: np.random.Generator, harmful: int = -1) -> pd.DataFrame:
    """Each user, day and request has a difficulty. No tool matters, unless one is ``harmful``."""
    odds = 1 - HARM * (log[["a", "b"]] == harmful).any(axis=1).to_numpy()
    request = log["task_text"].where(log["task_text"] != "", log.index.astype(str).to_numpy())
    for group in (request, log.get("user_id"), log["day"] // 1 if "day" in log else None):
        if group is not None and group.nunique() > 1:
            codes, values = pd.factorize(group.replace("^Please try again: ", "", regex=True))
            odds = odds + 0.8 * rng.standard_normal(len(values))[codes]
    return log.assign(reward=(rng.random(len(log)) < expit(odds)).astype(int))


def value_trial(shape: Shape, seed: int) -> dict[str, float]:
    rng = np.random.default_rng(seed)
    past, future = shape(rng)
    study = sac.Study(read(with_outcomes(past, rng)))
    replay, tools = study.cuts(), future[["a", "b"]].to_numpy()
    row, untouched = replay.lists.iloc[replay.chosen], np.isin(tools, study.keep().tools).all(1)
    # Success does not depend on the tools, and its rate is that of a very long log.
    varying = [c for c in ("user_id", "day") if c in past and past[c].nunique() > 1]
    many = future.assign(task_text=np.arange(len(future)).astype(str))
    many = many.assign(**{c: np.arange(len(many)) for c in varying})
    gap = (1 - untouched.mean()) * with_outcomes(many, rng)["reward"].mean()
    return {
        "Untouched covered": row["untouched_low"] <= untouched.mean() <= row["untouched_high"],
        "Gap covered": row["gap_low"] <= gap <= row["gap_high"],
        "Width of untouched": row["untouched_high"] - row["untouched_low"],
    }


def belief_trial(shape: Shape, seed: int) -> dict[str, float]:
    """The kind of task is known from a belief, and goes with the first tool.

    The truth is what the policy that is fitted to the whole log covers of the future.
    """
    past, future = shape(np.random.default_rng(seed))
    beliefs = {f"belief_{k}": (past["a"] % KINDS == k).astype(int) for k in range(KINDS)}
    study = sac.Study(read(past.assign(task_text="", **beliefs)))
    try:
        routing = study.belief_routing()
    except Lacks:
        return {}
    model, states, tools = study.belief_model(), study.belief_states(), future[["a", "b"]].values
    examples = states.beliefs.argmax(axis=0)  # an episode of each kind
    kind = pd.Index(states.names).get_indexer((future["a"] % KINDS).astype(str))
    number = np.array([int(name[1:]) for name in model.design.usage.tools["name"]])
    fit, order = model.sweep.ranking.path[model.policy], model.sweep.ranking.order
    misreading = Misreading(model.design, states, model.design.contexts(), fit, examples)
    served = {}
    for error in (0.0, 2.0):
        scores = misreading.contexts("similar", error) @ fit.theta[order].T
        top = number[order][np.argsort(-scores, kind="stable")[:, : routing.shown]]
        served[error] = (top[kind][:, None] == tools[..., None]).any(axis=2).all(axis=1).mean()
    low, high = routing.low["similar"], routing.high["similar"]
    return {
        "Routing covered": low[0.0] <= served[0.0] <= high[0.0],
        "Covered when fully wrong": low[2.0] <= served[2.0] <= high[2.0],
        "Width of routing": high[0.0] - low[0.0],
    }


def flags_trial(shape: Shape, seed: int) -> dict[str, float]:
    """The harmful tool is the most called one outside scheduled prompts."""
    rng = np.random.default_rng(seed)
    past = shape(rng)[0]
    null, harmed = (sac.Study(read(with_outcomes(past, rng, tool))) for tool in (-1, 0))
    try:
        selected = len(null.outcome().fit.support) > 0
    except Lacks:
        selected = False
    return {
        "A harmless tool flagged": bool(null.flags().by_tool),
        "A harmless tool selected": selected,
        "The harmful tool flagged": 0 in harmed.flags().by_tool,
    }


def run(trial, shape: Shape, logs: int) -> pd.Series:
    """The mean over logs."""
    return pd.DataFrame([trial(shape, seed) for seed in range(logs)]).astype(float).mean()


if __name__ == "__main__":
    n = int(sys.argv[1]) if len(sys.argv) > 1 else 40  # logs a row
    for trial in (value_trial, belief_trial, flags_trial):
        print_table((name, run(trial, shape, n)) for name, shape in SHAPES.items())
