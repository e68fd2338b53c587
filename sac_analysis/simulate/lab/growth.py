"""What a larger catalog costs: episodes until recovery, and error with and without sparsity."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse.linalg import LinearOperator, lsqr

from sac_analysis.arrays import Floats
from sac_analysis.features.problems import OutcomeProblem
from sac_analysis.selection.noise import relaxed
from sac_analysis.selection.resample import each
from sac_analysis.simulate.agents import MOST_CALLS, simulate_outcomes
from sac_analysis.simulate.lab.needs import first_guess
from sac_analysis.simulate.lab.recovery import Curve, Experiment, oracle_lambda, trace_curve, trial
from sac_analysis.simulate.scenario import Scenario
from sac_analysis.solver.path import fit_at

BASE = Scenario(active=5, effect=1.0, noise=0.25)
FEW_CALLS = 5
ERROR_EPISODES = 1_000
CURVE_SIZES, ERROR_SIZES = (32, 256, 2048), (16, 32, 64, 128, 256, 512)


@dataclass(frozen=True, eq=False)
class Transition:
    scenario: Scenario
    curve: Curve

    @property
    def unit(self) -> float:
        """k log M."""
        return self.scenario.active * float(np.log(self.scenario.tools))

    @property
    def halfway(self) -> float:
        """The episodes with which half of the runs are exact."""
        return self.curve.episodes_for(0.5) or float(self.curve.episodes[-1])


@dataclass(frozen=True, eq=False)
class Growth:
    often: list[Transition]  # each tool is called in half of the episodes
    seldom: list[Transition]  # an episode calls `FEW_CALLS` tools
    errors: pd.DataFrame

    def summary(self) -> dict[str, Any]:
        designs = {"often": self.often, "seldom": self.seldom}
        halfway = {
            design: {one.scenario.tools: one.halfway for one in found}
            for design, found in designs.items()
        }
        return {"episodes_for_half": halfway, "errors": self.errors.to_dict("index")}


def grow_catalog(runs: int, seed: int) -> Growth:
    often, seldom = (transitions(CURVE_SIZES, runs, seed, calls) for calls in (None, FEW_CALLS))
    return Growth(often, seldom, errors(ERROR_SIZES, runs, seed))


def transitions(
    sizes: Sequence[int], runs: int, seed: int, calls: float | None = None
) -> list[Transition]:
    """A recovery curve for each size of catalog, at the theory's own λ."""
    found = []
    for tools in sizes:
        experiment = Experiment(replace(BASE, tools=tools, calls=calls), told=True)
        search = (first_guess(experiment)[1], int(MOST_CALLS / experiment.calls))
        curve = trace_curve(partial(trial, experiment), BASE.active, *search, runs, seed)
        found.append(Transition(experiment.scenario, curve))
    return found


def errors(sizes: Sequence[int], runs: int, seed: int) -> pd.DataFrame:
    """By number of tools, the mean of ‖θ̂ − θ*‖² for a dense, a sparse and a refitted sparse fit."""
    items = np.repeat(sizes, runs).tolist()
    rows = each(_errors, items, seed, "Comparing sparse and dense fits")
    return pd.DataFrame(rows, items, ["dense", "sparse", "refitted"]).groupby(level=0).mean()


def _errors(tools: int, rng: np.random.Generator) -> list[float]:
    drawn = simulate_outcomes(replace(BASE, tools=tools), ERROR_EPISODES, rng)
    problem, theta = drawn.problem, drawn.truth.theta
    fit = fit_at(problem, oracle_lambda(problem, drawn.truth))
    # The best ridge there is for a truth of this length that may point anywhere.
    dense = ridge(problem, BASE.noise**2 * tools / float((theta**2).sum()))[:, None]
    return [
        ((fitted - theta) ** 2).sum() for fitted in (dense, fit.theta, relaxed(problem, fit).theta)
    ]


def ridge(problem: OutcomeProblem, penalty: float) -> Floats:
    """(M,) the least Σ residual² + penalty ‖θ‖², with a free intercept and q = 1."""
    used, across = problem.used, problem.used.T

    def centred(values: Floats) -> Floats:
        return values - values.mean()

    design = LinearOperator(
        used.shape, lambda theta: centred(used @ theta), lambda left: across @ centred(left)
    )
    return lsqr(design, centred(problem.reward), np.sqrt(penalty), atol=1e-5, btol=1e-5)[0]
