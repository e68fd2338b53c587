"""Does the server penalty need fewer episodes, and is its fit the optimum?

``python -m benchmarks.claims.servers [seeds]``
"""

from __future__ import annotations

import sys
from functools import partial

import cvxpy as cp
import numpy as np

import sac_analysis as sac
from sac_analysis.selection.outcome import fit_servers
from sac_analysis.simulate.agents import simulate_outcomes
from sac_analysis.simulate.lab.needs import first_guess
from sac_analysis.simulate.lab.recovery import Experiment, trace_curve, trial
from sac_analysis.simulate.scenario import Scenario

SHAPES = {  # scenario, and by how much the seeds are divided
    "12 true tools on 2 servers": (Scenario(128, 12, noise=0.7, active_servers=2), 1),
    "4 true tools on 4 servers": (Scenario(128, 4, noise=0.7, active_servers=4), 4),
}


def server_trial(scenario: Scenario, episodes: int, rng: np.random.Generator) -> tuple[int, int]:
    drawn = simulate_outcomes(scenario, episodes, rng)
    true = np.isin(fit_servers(drawn.problem, drawn.truth.servers).support, drawn.truth.support)
    return int(true.sum()), int((~true).sum())


def episodes_for_recovery(scenario: Scenario, seeds: int) -> list[float]:
    """For 90% exact recovery with the plain penalty and the server one, each at its own λ."""
    guess = first_guess(Experiment(scenario))[1]
    trials = partial(trial, Experiment(scenario)), partial(server_trial, scenario)
    curves = (trace_curve(one, scenario.active, 0.8 * guess, 10_000, seeds, 0) for one in trials)
    return [curve.episodes_for() or np.inf for curve in curves]


def distance_to_cvxpy(seed: int) -> float:
    """The largest difference in any coefficient, where the true blocks have length 1."""
    drawn = simulate_outcomes(Scenario(24, 4, width=2, server_size=4, active_servers=2), 80, seed)
    problem, servers = drawn.problem, drawn.truth.servers
    theta, baseline = cp.Variable((24, 2)), cp.Variable((1, 2))
    predicted = cp.sum(cp.multiply(problem.used @ theta + baseline, problem.context), axis=1)
    penalty = 0.05 * sum(cp.norm(theta[servers == server], "fro") for server in set(servers))
    penalty += 0.03 * cp.sum(cp.norm(theta, axis=1))
    loss = cp.sum_squares(problem.reward - predicted) / (2 * problem.n_rows)
    cp.Problem(cp.Minimize(loss + penalty)).solve(cp.CLARABEL, canon_backend="SCIPY")
    return float(abs(sac.fit_grouped(problem, servers, 0.05, 0.03).theta - theta.value).max())


def main(seeds: int = 200) -> None:
    print("| Episodes for 90% recovery | Plain | With servers |\n|---|--:|--:|")
    for name, (scenario, fewer) in SHAPES.items():
        plain, grouped = episodes_for_recovery(scenario, seeds // fewer)
        print(f"| {name} | {plain:,.0f} | {grouped:,.0f} |", flush=True)
    print(f"\nLargest distance to cvxpy: {max(map(distance_to_cvxpy, range(seeds))):.1e}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
