"""The tuning-free fit against one that is told the noise level.

Run as ``python -m benchmarks.claims.tuning_free``.
"""

from dataclasses import replace
from itertools import cycle

import numpy as np

from sac_analysis.selection.outcome import MARGIN, fit_sqrt, pivotal_lam
from sac_analysis.simulate.agents import simulate_outcomes
from sac_analysis.simulate.scenario import Scenario
from sac_analysis.solver.path import fit_at

SEEDS = range(200)
EPISODES = 600
SCENARIOS = {
    "σ = 0.1": Scenario(tools=100, noise=0.1),
    "σ = 1": Scenario(tools=100, noise=1.0),
    "σ = 0.5, q = 3, 15 calls an episode": Scenario(tools=100, noise=0.5, width=3, calls=15),
}


def trial(scenario, seed):
    """Whether scaling keeps the support, and the error over that of the fit that knows σ."""
    simulated = simulate_outcomes(scenario, EPISODES, seed)
    problem, theta = simulated.problem, simulated.truth.theta
    fit = fit_sqrt(problem)
    scaled = [fit_sqrt(replace(problem, reward=problem.reward * by)) for by in (0.01, 100)]
    # The least λ that keeps out noise of the true size, in 95% of logs.
    informed = fit_at(problem, scenario.noise * pivotal_lam(problem) / MARGIN)
    ratio = np.linalg.norm(fit.theta - theta) / np.linalg.norm(informed.theta - theta)
    return all(np.array_equal(other.support, fit.support) for other in scaled), ratio


def main():
    scenarios = cycle(SCENARIOS.values())
    same, ratio = np.transpose([trial(next(scenarios), seed) for seed in SEEDS])
    print("| Same support at ×0.01 and ×100 | Error ratio, median | Worst |\n|--:|--:|--:|")
    print(f"| {same.mean():.0%} | {np.median(ratio):.2f} | {ratio.max():.2f} |")


if __name__ == "__main__":
    main()
