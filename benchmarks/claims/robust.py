"""The robust fit against the plain one, with and without corrupt rewards.

Run as ``python -m benchmarks.claims.robust``.
"""

from dataclasses import replace

import numpy as np

from sac_analysis.selection.noise import theoretical_lam
from sac_analysis.selection.robust import fit_robust
from sac_analysis.simulate.agents import simulate_outcomes
from sac_analysis.simulate.scenario import Scenario
from sac_analysis.solver.path import fit_at

SEEDS = range(200)
EPISODES = 1000
SCENARIO = Scenario(tools=100, active=4, calls=20)
# The share of rewards that are replaced, and the values that replace them.
CORRUPTIONS = {"none": (0, [0]), "2% at ±50": (0.02, [-50, 50])}


def trial(share, values, seed):
    """For the plain and the robust fit at the clean log's λ: the exact support, and the error."""
    rng = np.random.default_rng(seed)
    simulated = simulate_outcomes(SCENARIO, EPISODES, rng)
    clean, truth = simulated.problem, simulated.truth
    reward, bad = clean.reward.copy(), rng.permutation(EPISODES)[: round(share * EPISODES)]
    reward[bad] = rng.choice(values, len(bad))
    problem, lam = replace(clean, reward=reward), theoretical_lam(clean)
    fits = fit_at(problem, lam), fit_robust(problem, lam)
    return [
        (np.array_equal(fit.support, truth.support), np.linalg.norm(fit.theta - truth.theta))
        for fit in fits
    ]


def main():
    print("| Corrupt rewards | Plain: exact support | Robust | Plain: mean error | Robust |")
    print("|---|--:|--:|--:|--:|")
    for name, corruption in CORRUPTIONS.items():
        plain, robust = np.mean([trial(*corruption, seed) for seed in SEEDS], axis=0)
        print(f"| {name} | {plain[0]:.0%} | {robust[0]:.0%} | {plain[1]:,.3f} | {robust[1]:.3f} |")


if __name__ == "__main__":
    main()
