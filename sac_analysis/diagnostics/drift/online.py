"""The choice model learnt in time order by proximal steps, against refits on windows."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial, reduce
from itertools import pairwise

import numpy as np

from sac_analysis.arrays import Bools, Floats, Ints
from sac_analysis.diagnostics.drift.timeline import FEWEST_DAYS, FEWEST_EPISODES, Timeline
from sac_analysis.errors import Lacks
from sac_analysis.features.choice import ChoiceDesign
from sac_analysis.features.incidence import largest_first
from sac_analysis.features.problems import ChoiceProblem
from sac_analysis.lazy import lazy_imports
from sac_analysis.selection.keep import KeepSet
from sac_analysis.selection.resample import each
from sac_analysis.solver.fit import Fit, norms, shrink

with lazy_imports(globals()):  # Those who only name an `Online` need no numba.
    from sac_analysis.solver.evaluate import gradient, row_losses
    from sac_analysis.solver.path import fit_at, fit_path, lambda_grid, lambda_max

MOST_EPISODES = 20_000  # of a larger log, a random sample is used
MOST_STEPS, LEAST_BATCH = 100, 5
MOST_WINDOWS, LEAST_WINDOW = 10, 80
STRAY_CALLS = 2.5  # λ keeps a tool with fewer out of a window's fit, or noise would swamp V_T
SHUFFLES = 3
MOST_TRACED = 30


@dataclass(frozen=True, eq=False)
class Online:
    """The learner's course. Losses are in nats, summed over episodes as the log weighs them."""

    lam: float
    step_size: float
    windows: int
    rows: Ints  # (steps,) of the timeline: the last episode that each step has seen
    episodes: Ints  # (steps,) how many it has seen
    tools: Ints  # (k,) those with the most weight
    norms: Floats  # (steps, k) their ‖θ‖ after each step
    steady: int  # tools in the support at every step of the last quarter
    regret: Floats  # (steps,) the loss before each step, less that of its window's own fit; summed
    variation: float  # V_T: the ℓ₁,₂ distance from each window's fit to the next, summed
    shuffled_regret: Floats  # the same two, averaged over shuffles: what noise alone gives
    shuffled_variation: float


def learn_online(line: Timeline, design: ChoiceDesign, keep: KeepSet, seed: int) -> Online:
    """Learn the choice model of ``design``, without the request as context, along ``line``.

    λ is where that model is about as large as ``keep``. ``seed`` fixes the sample and shuffles.
    """
    chosen: Bools = np.zeros(design.usage.n_episodes, dtype=bool)
    chosen[np.random.default_rng(seed).permutation(line.episodes)[:MOST_EPISODES]] = True
    episodes, episode = np.unique(design.steps.episode[design.rows(chosen)], return_inverse=True)
    if len(episodes) < FEWEST_EPISODES:
        raise Lacks(f"Learning online takes {FEWEST_EPISODES} good episodes with a time.")
    problem = design.problem(chosen, np.ones((len(chosen), 1)))
    grid = lambda_grid(lambda_max(problem), n=30, ratio=1e-3)
    lam = fit_path(problem, grid, until=lambda fit: len(fit.support) >= keep.size)[-1].lam
    windows = len(_ends(len(episodes), MOST_WINDOWS, LEAST_WINDOW))
    steps = design.steps.count[design.rows(chosen)].sum()
    lam = max(lam, STRAY_CALLS * windows / steps)
    ends = _ends(len(episodes), MOST_STEPS, LEAST_BATCH)
    # The curvature at the optimum is at most the busiest tool's share of the steps; and in a
    # small batch, no one episode may move a weight by more than about 1.
    step_size = float(min(1 / (problem.shares @ problem.used).max(), ends[0]))
    rows = np.searchsorted(line.episodes, episodes)
    unit = (line.day if line.days >= FEWEST_DAYS else line.task)[rows]
    run = partial(_run, problem, episode, unit, ends, lam, step_size)
    (fits, regret, variation), *others = each(run, range(1 + SHUFFLES), seed, "Learning online")
    tools, traces = _traces(fits)
    return Online(
        lam=lam,
        step_size=step_size,
        windows=windows,
        rows=rows[ends - 1],
        episodes=ends,
        tools=tools,
        norms=traces,
        steady=len(reduce(np.intersect1d, (fit.support for fit in fits[3 * len(fits) // 4 :]))),
        regret=regret,
        variation=variation,
        shuffled_regret=np.mean([other[1] for other in others], axis=0),
        shuffled_variation=float(np.mean([other[2] for other in others])),
    )


def proximal_step(batch: ChoiceProblem, fit: Fit, step_size: float) -> Fit:
    """θ ← prox(θ − η∇ℓ(θ)) at the fit's λ."""
    theta = shrink(fit.theta - step_size * gradient(batch, fit), step_size * fit.lam)
    support = np.flatnonzero(theta.any(axis=1))
    return Fit(fit.lam, support, theta[support], fit.n_tools, converged=False)


def _run(
    problem: ChoiceProblem,
    episode: Ints,
    unit: Ints,
    ends: Ints,
    lam: float,
    step_size: float,
    number: int,
    rng: np.random.Generator,
) -> tuple[list[Fit], Floats, float]:
    """Run 0 is in time order, and the others shuffle whole units: days, or a short log's tasks."""
    place = episode
    if number:
        order = np.argsort(rng.permutation(unit.max() + 1)[unit], kind="stable")
        place = np.argsort(order)[episode]
    best, variation = _refits(problem, place, lam)
    fit = Fit.zero(problem, lam)
    fits, excess, weights = [], [], problem.shares * ends[-1]
    for rows in _parts(place, ends):
        batch = problem.take(rows)
        excess.append(weights[rows] @ (row_losses(batch, fit) - best[rows]))
        fits.append(fit := proximal_step(batch, fit, step_size))
    return fits, np.cumsum(excess), variation


def _refits(problem: ChoiceProblem, place: Ints, lam: float) -> tuple[Floats, float]:
    """Each row's loss under its own window's fit, and the variation of those fits."""
    losses = np.empty(problem.n_rows)
    fits: list[Fit] = []
    for rows in _parts(place, _ends(place.max() + 1, MOST_WINDOWS, LEAST_WINDOW)):
        window = problem.take(rows)
        fits.append(fit_at(window, lam, fits[-1] if fits else None))
        losses[rows] = row_losses(window, fits[-1])
    moves = (norms(b.theta - a.theta).sum() for a, b in pairwise(fits))
    return losses, float(sum(moves))


def _ends(n: int, most_parts: int, least_size: int) -> Ints:
    parts = max(2, min(most_parts, n // least_size))
    return np.arange(1, parts + 1) * n // parts


def _parts(place: Ints, ends: Ints) -> list[Ints]:
    """The rows whose place is in each part."""
    order = np.argsort(place, kind="stable")
    return np.split(order, np.searchsorted(place[order], ends[:-1]))


def _traces(fits: list[Fit]) -> tuple[Ints, Floats]:
    weight = np.zeros(fits[0].n_tools)
    for fit in fits:
        weight[fit.support] += fit.norms
    tools = largest_first(weight, MOST_TRACED)
    return tools, np.array([norms(fit.theta[tools]) for fit in fits])
