"""One contestant on one saved problem: `python -m benchmarks.solver_contestants NAME FILE`.

Prints its CPU seconds, inputs included, and its worst distance from optimality. adelie needs
NumPy 1, so it runs in an environment of its own, and this file imports the product late.
"""

from __future__ import annotations

import json
import resource
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import csc_matrix, csr_array
from scipy.special import logsumexp, softmax

from benchmarks.solver_check import LIMIT, excess, gradient_at, lengths
from benchmarks.solver_problems import Data, load

CHECKED = range(1, 50, 8)  # Places on the path.
Thetas = Callable[[int], np.ndarray]  # The (M, q) solution at a place on the path.


def product(data: Data, lambdas: np.ndarray) -> Thetas:
    import sac_analysis as sac

    problem = sac.ChoiceProblem(*data[:2]) if data.reward is None else sac.OutcomeProblem(*data)
    path = sac.fit_path(problem, lambdas)
    return lambda place: path[place].theta


def fista(data: Data, lambdas: np.ndarray) -> Thetas:
    """The textbook method for single choices: warm starts, an adaptive step and restarts."""
    context, counts = _merged(data)
    weighted, observed = context * counts.sum(axis=0)[:, None], counts @ context

    def gradient(theta: np.ndarray) -> np.ndarray:
        odds = theta @ context.T
        odds -= odds.max(axis=0)
        return np.exp(odds, out=odds) @ (weighted / odds.sum(axis=0)[:, None]) - observed

    theta, step, path = np.zeros_like(observed), 1.0, []
    for lam in lambdas:
        ahead, run, slope = theta, 0, gradient(theta)
        while excess(theta, slope, lam) > LIMIT:
            start, step = gradient(ahead) if run > 1 else slope, 2.2 * step
            while True:
                step /= 2
                new = ahead - step * start
                new *= np.clip(1 - step * lam / (lengths(new) + 1e-300), 0, None)
                slope, move = gradient(new), new - ahead
                if step * np.vdot(slope - start, move) <= 1.5 * np.vdot(move, move):
                    break
            run = 1 if np.vdot(move, new - theta) < 0 else run + 1
            theta, ahead = new, new + (run - 1) / (run + 2) * (new - theta)
        path.append(theta)
    return path.__getitem__


def adelie(tolerance: float, kind: type, data: Data, lambdas: np.ndarray) -> Thetas:
    import adelie as ad

    n_tools, width = data.used.shape[1], data.context.shape[1]
    model = (_adelie_choice if data.reward is None else _adelie_outcome)(ad, data, tolerance, kind)
    groups = np.arange(len(model["penalty"])) * width
    settings = {"intercept": False, "early_exit": False, "progress_bar": False, "newton_tol": 1e-6}
    betas = ad.grpnet(
        **model, **settings, groups=groups, lmda_path=lambdas, screen_rule="strong"
    ).betas
    if betas.shape[0] < len(lambdas):  # It gave up.
        return lambda place: np.full((n_tools, width), np.nan)
    return lambda place: betas[place].toarray().reshape(-1, width)[-n_tools:].astype(float)


def _adelie_outcome(ad: Any, data: Data, tolerance: float, kind: type) -> dict[str, Any]:
    """The context as a dense group without penalty, then each tool's sparse group."""
    by_tool, context = data.used.tocsc(), data.context.astype(kind)
    columns = by_tool[:, np.arange(by_tool.shape[1]).repeat(context.shape[1])]
    feature = (np.arange(columns.shape[1]) % context.shape[1]).repeat(np.diff(columns.indptr))
    design = csc_matrix(
        (context[columns.indices, feature], columns.indices, columns.indptr), columns.shape
    )
    parts = [ad.matrix.dense(np.asfortranarray(context)), ad.matrix.sparse(design)]
    return {
        "X": ad.matrix.concatenate(parts, axis=1),
        "glm": ad.glm.gaussian(np.asarray(data.reward, kind)),
        "penalty": np.minimum(np.arange(1 + by_tool.shape[1]), 1).astype(kind),
        "tol": tolerance,
    }


def _adelie_choice(ad: Any, data: Data, tolerance: float, kind: type) -> dict[str, Any]:
    """Its own multinomial groups by feature, not by tool, so the softmax is supplied here."""
    context, counts = (table.astype(kind) for table in _merged(data))
    totals, core = counts.sum(axis=0), getattr(ad.glm, f"GlmBase{np.finfo(kind).bits}")

    class Choices(core):
        def __init__(self) -> None:
            self.y, self.weights = counts.ravel(), np.full(counts.size, 1 / counts.size, kind)
            core.__init__(self, "choices", self.y, self.weights)

        def gradient(self, scores: np.ndarray, descent: np.ndarray) -> None:
            descent[:] = (counts - totals * softmax(scores.reshape(counts.shape), axis=0)).ravel()

        def hessian(self, scores: np.ndarray, descent: np.ndarray, diagonal: np.ndarray) -> None:
            chances = (counts - descent.reshape(counts.shape)) / totals
            diagonal[:] = (totals * np.maximum(chances * (1 - chances), 1e-6)).ravel()

        def loss(self, scores: np.ndarray) -> float:
            return float(totals @ logsumexp(scores.reshape(counts.shape), axis=0) - self.y @ scores)

        def loss_full(self) -> float:
            return 0.0

    return {
        "X": ad.matrix.block_diag([ad.matrix.dense(np.asfortranarray(context))] * len(counts)),
        "glm": Choices(),
        "penalty": np.ones(len(counts), kind),
        "tol": 1e-3,
        "irls_tol": tolerance,
        "irls_max_iters": 1000,
    }


def _merged(data: Data) -> tuple[np.ndarray, np.ndarray]:
    """The n distinct contexts, and (M, n) the share of all rows with each tool and context."""
    rows, width = data.context.shape
    keys = (data.context * np.sqrt(np.arange(2, width + 2))).sum(axis=1)
    _, first, kind = np.unique(keys, return_index=True, return_inverse=True)
    kinds = csr_array((np.full(rows, 1 / rows), kind, np.arange(rows + 1)))
    return data.context[first], (data.used.T @ kinds).toarray()


def _race(fit: Callable[..., Thetas], data: Data, lambdas: Sequence[float]) -> dict[str, float]:
    """The best of up to five runs, or of as many as start within three seconds."""
    times: list[float] = []
    while len(times) < 5 and sum(times) < 3:
        start, thetas = time.process_time(), fit(data, lambdas)
        times.append(time.process_time() - start)
    unit = 1 << (20 if sys.platform == "darwin" else 10)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / unit
    worst = [excess(thetas(i), gradient_at(data, thetas(i)), lambdas[i]) for i in CHECKED]
    return {"seconds": min(times), "violation": float(np.max(worst)), "peak_megabytes": peak}


def measure(name: str, data: Data, lambdas: np.ndarray) -> dict[str, Any]:
    if name != "adelie":
        fit = {"product": product, "fista": fista}[name]
        few = Data(*(None if part is None else part[:200] for part in data))
        fit(few, lambdas[:10])  # Loads the kernels.
        return _race(fit, data, lambdas)
    for kind in (np.float32, np.float64):  # Its loosest passing setting; the search is not timed.
        for tolerance in (1e-10 if data.reward is None else 2e-7) / 3.0 ** np.arange(10):
            result = _race(partial(adelie, tolerance, kind), data, lambdas)
            if result["violation"] <= LIMIT:
                return result | {"settings": f"{kind.__name__}, tolerance {tolerance:.0e}"}
            if np.isnan(result["violation"]):
                break
    raise SystemExit("adelie did not reach the optimum")


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1], *load(sys.argv[2]))))
