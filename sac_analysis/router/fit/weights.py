"""How much each signal counts: a logistic regression on signals from held-out tasks."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from sac_analysis import progress
from sac_analysis.arrays import Floats, Ints
from sac_analysis.router.fit.examples import FAILED_RUN, Examples
from sac_analysis.router.scoring import Scoring
from sac_analysis.router.signals import SCALE, Signals
from sac_analysis.selection.resample import folds

# Where every fit starts and what a thin log is drawn back to: one rounded fit to five public logs.
USUAL_WEIGHTS = {
    "constant": -1.8,
    "frequency": 1.0,
    "neighbours": 3.0,
    "close_neighbours": 2.0,
    "regression": 0.7,
    "kin": 1.2,
    "words": 2.0,
    "pieces": 2.5,
    "name": 1.5,
    "overlap": -1.0,  # a match says less where similar requests already point to the tool's server
    "meaning": 3.0,
    "server_frequency": 0.5,
    "server_neighbours": 0.0,
    "server_size": -1.2,
    "server_words": 1.7,
    "server_name": 1.4,
    "server_meaning": 0.5,
}
PULL = 1.0  # towards those weights; a tenth of it for the constant
MOST_FITTED = 600  # tasks; more would hardly move a dozen weights
LEADING, DRAWN = 64, 48  # tools of a request that enter the fit: the likeliest, and at random
UNFAMILIAR_SHARE, LEAST_FAMILIAR = 0.02, 0.005


@dataclass(frozen=True, eq=False)
class Weighting:
    scoring: Scoring
    held_out: dict[int, Scoring]  # for each tried task, fitted without it

    def by_frequency(self) -> Weighting:
        """The same scores for every request."""
        weights = dict.fromkeys(self.scoring.weights, 0.0) | {"frequency": float(SCALE)}
        scoring = Scoring(weights, self.scoring.familiar)
        return Weighting(scoring, dict.fromkeys(self.held_out, scoring))


def fit_weights(examples: Examples, seed: int) -> Weighting:
    """From the first of the tried tasks, which are in random order."""
    rng, rows, familiarity = np.random.default_rng(seed), [], []
    tried = examples.task[examples.tried]
    requests = examples.tried[tried < MOST_FITTED]
    for request in requests:
        progress.advance("Learning the router", request, len(requests))
        signals = examples.held_out(request)
        rows.append(_rows(examples, request, signals, rng))
        familiarity.append(signals.familiarity)
    names = _names(signals)
    design, called, weight, task = map(np.concatenate, zip(*rows, strict=True))
    usual = np.array([USUAL_WEIGHTS[name] for name in names])
    familiar = max(float(np.quantile(familiarity, UNFAMILIAR_SHARE)), LEAST_FAMILIAR)

    def without(tasks: Ints, start: Floats) -> Scoring:
        found = logistic(design, called, weight * ~np.isin(task, tasks), usual, start)
        return Scoring(dict(zip(names, found.tolist(), strict=True)), familiar)

    whole = without(task[:0], usual)
    held_out = dict.fromkeys(tried.tolist(), whole)
    for tasks in folds(np.unique(task), seed):
        held_out |= dict.fromkeys(
            tasks.tolist(), without(tasks, np.array([*whole.weights.values()]))
        )
    return Weighting(whole, held_out)


def _names(signals: Signals) -> list[str]:
    return [name for name in USUAL_WEIGHTS if name in signals.of_tools | signals.of_servers]


def _rows(
    examples: Examples, request: int, signals: Signals, rng: np.random.Generator
) -> tuple[Floats, Floats, Floats, Ints]:
    """Signals, share called, weight and task, for tools that stand for the whole catalog."""
    memory = examples.knowledge.memory
    called = memory.called.combine(np.array([request]))
    certain = called > 0
    leading = min(LEADING, len(called))
    certain[np.argpartition(signals.weighted(USUAL_WEIGHTS), -leading)[-leading:]] = True
    rest = np.flatnonzero(~certain)
    drawn = rng.choice(rest, min(DRAWN, len(rest)), replace=False)
    tools = np.append(np.flatnonzero(certain), drawn)
    episodes = examples.episodes(request)
    trust = memory.weights[request] * (1 if episodes.stop > episodes.start else 2 * FAILED_RUN)
    return (
        np.column_stack([signals.column(name, tools) for name in _names(signals)]).astype(float),
        called[tools],
        trust * np.where(certain[tools], 1, len(rest) / max(len(drawn), 1)),
        np.full(len(tools), examples.task[request]),
    )


def logistic(
    design: Floats, called: Floats, weight: Floats, usual: Floats, start: Floats
) -> Floats:
    from scipy.optimize import minimize  # slow to import, and most commands fit no router

    pull = np.append(PULL / 10, np.full(len(usual) - 1, PULL))

    def loss(beta: Floats) -> tuple[float, Floats]:
        z, away = design @ beta, beta - usual
        value = weight @ (np.logaddexp(0, z) - called * z) + pull @ away**2 / 2
        return float(value), (weight * (expit(z) - called)) @ design + pull * away

    def hessian(beta: Floats) -> Floats:
        p = expit(design @ beta)
        return (design.T * (weight * p * (1 - p))) @ design + np.diag(pull)

    fit = minimize(loss, start, jac=True, hess=hessian, method="trust-exact", tol=1e-3)
    return np.asarray(fit.x)
