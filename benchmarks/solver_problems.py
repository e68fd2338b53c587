"""Generated problems for timing the solver. Needs NumPy and SciPy only, as the rivals do."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

LEADERS = 10  # Tools that matter, in the narrow problems.


class Data(NamedTuple):
    context: np.ndarray  # (T, q)
    used: csr_array  # (T, M)
    reward: np.ndarray | None = None  # None for the choice model

    def save(self, file: str, lambdas: np.ndarray) -> None:
        rows, tools = self.used.nonzero()
        extra = {} if self.reward is None else {"reward": self.reward}
        calls = {"rows": rows, "tools": tools, "n_tools": self.used.shape[1]}
        np.savez(file, context=self.context, lambdas=lambdas, **calls, **extra)


def load(file: str) -> tuple[Data, np.ndarray]:
    """What `Data.save` wrote, with its values of λ."""
    with np.load(file) as saved:
        context = saved["context"]
        used = _table(saved["rows"], saved["tools"], len(context), int(saved["n_tools"]))
        return Data(context, used, saved.get("reward")), saved["lambdas"]


def narrow(rows: int, tools: int, width: int, rng: np.random.Generator, size: int = 1) -> Data:
    """Every row has its own context. Ten tools take nine calls in ten; the rest fall anywhere."""
    context = _with_constant(rng.standard_normal((rows, width - 1)))
    scores = context @ rng.normal(0, width**-0.5, (width, LEADERS))
    called = np.argsort(-scores - rng.gumbel(size=scores.shape), axis=1)[:, :size]
    spare = (rng.integers(tools - LEADERS, size=(rows, 1)) + np.arange(size)) % (tools - LEADERS)
    called = np.where(rng.random(called.shape) < 0.1, LEADERS + spare, called)
    names = rng.permutation(tools)[called.ravel()]
    return Data(context, _table(np.arange(rows).repeat(size), names, rows, tools))


def wide(rows: int, tools: int, width: int, rng: np.random.Generator) -> Data:
    """Like a real log: requests recur and fall into topics, and most tools serve one of those."""
    requests, topics, latent = rows // 20, 10, width - 1
    themes = rng.standard_normal((topics, latent))
    meaning = (
        themes[rng.integers(topics, size=requests)] + rng.normal(size=(requests, latent))
    ) / 1.4
    purpose = themes[np.arange(tools) % topics] + rng.standard_normal((tools, latent))
    scores = 1.7 * meaning @ purpose.T / latent**0.5 - np.log1p(np.arange(tools))
    scores[:, tools * 4 // 5 :] = -np.log(tools)
    smear = 0.7 ** abs(np.subtract.outer(range(latent), range(latent)))
    context = _with_constant(meaning @ np.linalg.cholesky(smear).T)
    request = rng.integers(requests, size=rows)
    called = (scores[request] + rng.gumbel(size=(rows, tools))).argmax(axis=1)
    return Data(context[request], _table(np.arange(rows), called, rows, tools))


def outcome(rows: int, tools: int, width: int, rng: np.random.Generator) -> Data:
    """Five calls a row, with a long tail. Every third of the thirty commonest moves the reward."""
    context = _with_constant(rng.standard_normal((rows, width - 1)))
    row = np.sort(rng.integers(rows, size=5 * rows))
    rank = (3 * (1 + tools / 3) ** rng.random(len(row))).astype(int) - 3
    names = rng.permutation(tools)
    used = _table(row, names[rank], rows, tools)
    baseline, *effects = rng.normal(0, width**-0.5, (1 + LEADERS, width))
    slopes = baseline + used[:, names[: 3 * LEADERS : 3]] @ np.array(effects)
    return Data(context, used, np.einsum("ta,ta->t", slopes, context) + rng.normal(0, 0.5, rows))


def _with_constant(features: np.ndarray) -> np.ndarray:
    return np.column_stack([np.ones(len(features)), features])


def _table(rows: np.ndarray, tools: np.ndarray, n_rows: int, n_tools: int) -> csr_array:
    places = rows.astype(np.int32), tools.astype(np.int32)
    return csr_array((np.ones(len(rows), bool), places), shape=(n_rows, n_tools)).astype(float)


CASES: dict[str, Callable[[np.random.Generator], Data]] = {
    "choice-s": partial(narrow, 2_000, 100, 4),
    "choice-m": partial(narrow, 5_000, 300, 8),
    "choice-l": partial(narrow, 100_000, 10_000, 8),
    "choice-xl": partial(narrow, 1_000_000, 1_000_000, 8),
    "sets-l": partial(narrow, 100_000, 10_000, 8, size=3),
    "wide-s": partial(wide, 5_000, 70, 32),
    "wide-m": partial(wide, 20_000, 130, 32),
    "outcome-s": partial(outcome, 2_000, 100, 4),
    "outcome-m": partial(outcome, 20_000, 1_000, 8),
    "outcome-l": partial(outcome, 200_000, 10_000, 8),
    "outcome-xl": partial(outcome, 1_000_000, 100_000, 8),
    "outcome-xxl": partial(outcome, 1_000_000, 1_000_000, 8),
}
