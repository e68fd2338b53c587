"""One run of the Lab: draw a log, fit it, and hold the fit against the truth."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from sac_analysis.features.problems import Problem
from sac_analysis.selection.noise import LEAST_SHARE, theoretical_lam
from sac_analysis.simulate.agents import Seed, Simulated, simulate_choices, simulate_outcomes
from sac_analysis.simulate.scenario import Scenario, Truth
from sac_analysis.solver.blocks import norms
from sac_analysis.solver.evaluate import gradient
from sac_analysis.solver.fit import Fit
from sac_analysis.solver.path import fit_at, lambda_max


@dataclass(frozen=True)
class Experiment:
    """Without a ``set_size`` the fit learns from rewards; with one, from the agent's choices."""

    scenario: Scenario
    set_size: int | None = None
    as_written: bool = False  # sets of any size up to ``set_size``
    told: bool = False  # λ comes from the truth, as in the theory, and not from the log

    @property
    def calls(self) -> float:
        """Tools an episode, on average."""
        return self.set_size or float(self.scenario.call_chances.sum())

    def draw(self, episodes: int, seed: Seed) -> Simulated:
        if self.set_size is None:
            return simulate_outcomes(self.scenario, episodes, seed)
        return simulate_choices(
            self.scenario, episodes, seed, size=self.set_size, as_written=self.as_written
        )


def trial(experiment: Experiment, episodes: int, rng: np.random.Generator) -> tuple[int, int]:
    """How many true tools the fit finds, and how many others."""
    drawn = experiment.draw(episodes, rng)
    if experiment.told:
        lam = told_lambda(drawn.problem, drawn.truth)
    else:
        lam = theoretical_lam(drawn.problem, int(rng.integers(2**32)))
    true = np.isin(fit_at(drawn.problem, lam).support, drawn.truth.support)
    return int(true.sum()), int((~true).sum())


def told_lambda(problem: Problem, truth: Truth) -> float:
    """The least λ that the theory allows: twice the longest block of the gradient at the truth."""
    pull = gradient(problem, Fit(1.0, truth.support, truth.blocks, problem.n_tools))
    lam = 2 * float(norms(pull).max())
    return lam if lam > 1e-10 else LEAST_SHARE * lambda_max(problem) or 1.0


def is_exact(fit: Fit, truth: Truth) -> bool:
    return np.array_equal(fit.support, truth.support)
