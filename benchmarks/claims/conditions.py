"""Do the conditions predict a right selection, and does each fail when it should?

Run as ``python -m benchmarks.claims.conditions``.
"""

from collections import defaultdict
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from sac_analysis.diagnostics.conditions.geometry import geometry
from sac_analysis.diagnostics.conditions.on_problem import main_conditions
from sac_analysis.intervals import Z
from sac_analysis.selection.noise import noise_at, relaxed, theoretical_lam
from sac_analysis.simulate.agents import simulate_outcomes
from sac_analysis.simulate.scenario import Scenario
from sac_analysis.solver.evaluate import gradient
from sac_analysis.solver.fit import Fit
from sac_analysis.solver.path import fit_at

SEEDS = range(200)
PENALTIES = {"theoretical": 1.0, "a third of it": 1 / 3}


def checked(problem, share=1.0, lam=None):
    fit = fit_at(problem, share * (lam or theoretical_lam(problem)))
    return fit, main_conditions(geometry(problem, fit), noise_at(problem, relaxed(problem, fit)))


def with_column(problem, tool, values):
    used = problem.used.toarray()
    used[:, tool] = values
    return replace(problem, used=csr_array(used))


def any_log(seed):
    """From far too short to ample; a third have look-alikes, and a sixth a blend of true tools."""
    rng = np.random.default_rng(seed)
    tools, active = rng.choice([40, 160]), rng.choice([3, 6])
    calls = [{}, {"calls": tools / 8}, {"frequencies": tuple(0.6 / np.arange(1, tools + 1) ** 0.5)}]
    scenario = Scenario(
        tools=tools,
        active=active,
        width=rng.choice([1, 1, 2]),
        noise=1.0,
        redundancy=rng.choice([0, 0, 0, 0, 0.9, 0.995]),
        **calls[rng.integers(3)],
    )
    simulated = simulate_outcomes(scenario, int(100 * 40 ** rng.random()), rng)
    problem, truth = simulated.problem, simulated.truth
    if rng.random() < 1 / 6:
        spare = np.setdiff1d(np.arange(tools), truth.support)[-1]
        problem = with_column(problem, spare, problem.used[:, truth.support].sum(axis=1) > 0)
    return problem, truth


def predictions(seeds):
    """For each penalty and finding: whether each selection was right, and whether it was exact."""
    found = defaultdict(list)
    for seed in seeds:
        problem, truth = any_log(seed)
        lam = theoretical_lam(problem)
        for name, share in PENALTIES.items():
            fit, conditions = checked(problem, share, lam)
            limits = conditions.beta_min.detectable_by_tool
            missed = ~np.isin(truth.support, fit.support)
            sizes = zip(truth.support[missed], truth.blocks[missed, 0], strict=True)
            too_weak = all(size < limits.get(tool, np.inf) for tool, size in sizes)
            only_true = np.isin(fit.support, truth.support).all()
            scores = (only_true and too_weak, only_true and not missed.any())
            found[name, _finding(conditions.statuses)].append(scores)
    return {key: np.array(scores) for key, scores in sorted(found.items())}


def _finding(statuses):
    if "fails" in statuses:
        return "one fails"
    if "undecided" in statuses:
        return "one undecided"
    return "all hold" if set(statuses) == {"holds"} else "nothing selected"


def _clean(seed, **changes):
    return simulate_outcomes(Scenario(**{"tools": 40, "active": 4} | changes), 1500, seed)


def clean_passes(seed):
    return set(checked(_clean(seed).problem)[1].statuses) == {"holds"}


def duplicate_is_blamed(seed):
    """A twin differs from a true tool in 1% of episodes."""
    simulated = _clean(seed)
    problem, true = simulated.problem, simulated.truth.support
    twin, flips = np.setdiff1d(range(40), true)[0], np.random.default_rng(seed).random(1500) < 0.01
    problem = with_column(problem, twin, problem.used[:, [true[0]]].toarray()[:, 0] != flips)
    found = checked(problem)[1].curvature
    return found.status == "fails" and set(found.tools) == {twin, true[0]}


def blend_is_blamed(seed):
    """A useless tool is called when either of two true ones is, and they pull opposite ways."""
    simulated = _clean(seed, calls=6)
    problem, true = simulated.problem, simulated.truth.support
    blend, pair = np.setdiff1d(range(40), true)[0], problem.used[:, true[:2]].toarray()
    problem = with_column(problem, blend, pair.any(axis=1))
    found = checked(replace(problem, reward=problem.reward - 2 * pair[:, 0]))[1].incoherence
    blamed = found.tools == (blend,) and set(found.mimics[0].like) == set(true[:2])
    return found.status == "fails" and blamed


def weak_tool_is_blamed(seed, share, score):
    """One true tool is weakened until its estimate is ``score`` standard errors from zero."""
    simulated = _clean(seed)
    problem, true = simulated.problem, simulated.truth.support
    effects = checked(problem)[1].beta_min.effects
    excess = effects.signed[0] - score * effects.error[0]
    reward = problem.reward - excess * problem.used[:, [true[0]]].toarray()[:, 0]
    fit, found = checked(replace(problem, reward=reward), share)
    if true[0] not in fit.support:
        return None
    blamed = set(found.beta_min.tools) & set(true)
    return found.beta_min.status != "holds" and blamed == {true[0]}


PLANTED = {
    "A clean log passes all three": clean_passes,
    "A near-duplicate fails curvature": duplicate_is_blamed,
    "A blend of two tools fails incoherence": blend_is_blamed,
    "A tool 2.8 errors from zero fails beta-min": lambda s: weak_tool_is_blamed(s, 0.25, 2.8),
    "A tool just past the theoretical λ leaves it in doubt": lambda s: weak_tool_is_blamed(s, 1, 7),
}


def planted(check, seeds):
    """The share that passed, of the logs in which the planted tool was selected."""
    results = [result for result in map(check, seeds) if result is not None]
    return np.mean(results), len(results)


def coverage(seeds):
    """With four alike runs a task: does λ/2 cover the true gradient, and an interval its effect?"""
    covered = []
    for seed in seeds:
        rng = np.random.default_rng(seed)
        simulated = simulate_outcomes(Scenario(tools=40, active=3), 300, rng)
        tasks = np.repeat(np.arange(300), 4)
        problem, truth = simulated.problem.take(tasks), simulated.truth
        problem = replace(problem, reward=problem.reward + rng.normal(0, 0.3, 1200), tasks=tasks)
        fit, found = checked(problem)
        pulls = gradient(problem, Fit(1.0, truth.support, truth.blocks, 40))
        effects = found.beta_min.effects
        off = abs(effects.signed - truth.theta[effects.tool, 0]) / effects.signed_error
        covered.append((abs(pulls).max() <= fit.lam / 2, np.mean(off <= Z)))
    return np.mean(covered, axis=0)


def main():
    print("| Penalty | Finding | Share of logs | Right | Exact |\n|---|---|--:|--:|--:|")
    for (name, finding), scores in predictions(SEEDS).items():
        right, exact = scores.mean(axis=0)
        print(
            f"| {name} | {finding} | {len(scores) / len(SEEDS):.0%} | {right:.0%} | {exact:.0%} |"
        )
    print("\n| Planted, with the right tools blamed | Share | Logs |\n|---|--:|--:|")
    for name, check in PLANTED.items():
        print("| {} | {:.1%} | {} |".format(name, *planted(check, range(20))))
    noise, intervals = coverage(SEEDS)
    print(f"\nHalf the theoretical λ covers the noise in {noise:.1%} of logs.")
    print(f"The effects' 95% intervals cover {intervals:.1%} of true effects.")


if __name__ == "__main__":
    main()
