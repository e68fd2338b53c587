"""The choice loss, on rows merged by context and offer."""

from __future__ import annotations

import numpy as np
from scipy.sparse import csc_array

from sac_analysis.arrays import Floats, Ints
from sac_analysis.features.problems import ChoiceProblem
from sac_analysis.solver.blocks import norms
from sac_analysis.solver.rows import Rows
from sac_analysis.solver.tiles import OwnOffers, SharedOffer, Sums, tile

_NEAR = 0.3  # A zero tool whose gradient is this share of λ is likely to enter soon.


class ChoiceLoss:
    """A pass costs O(rows × tools that are on offer and not zero × q): zero tools count as one."""

    reach, scale = 2.0, 1.0

    def __init__(self, problem: ChoiceProblem) -> None:
        self.n_tools, self.width = problem.n_tools, problem.width
        self._rows, self._offered = Rows(problem), problem.n_offered
        self._offers = None if problem.offers is None else problem.offers.T.tocsr()
        shares, used = problem.shares, problem.used
        weighted = used.data * np.repeat(shares, np.diff(used.indptr))
        across = csc_array((weighted, used.indices, used.indptr), shape=used.shape[::-1])
        self._observed = across @ problem.context
        self._outside = norms(self._observed)  # −∞ once admitted
        self.moments: Floats = self._rows.moments()
        self.tools: Ints = np.empty(0, np.int64)
        self.admit(self.tools)

    def admit(self, tools: Ints) -> None:
        self.tools = np.concatenate([self.tools, tools])
        self._target, self._outside[tools] = self._observed[self.tools], -np.inf
        self._tiles: list[SharedOffer | OwnOffers] = []

    def gradient(self, blocks: Floats) -> tuple[Floats, Floats]:
        k, sums = len(blocks), self._pass(blocks, self.width)
        self._inside, self._rest = sums.main[:k] - self._target, sums.main[k:]
        return self._inside, abs(sums.trace[:k])

    def curvature(self, blocks: Floats) -> Floats:
        (k, q), (left, right) = blocks.shape, np.tril_indices(self.width)
        own = np.empty((k, q, q))
        own[:, left, right] = own[:, right, left] = self._pass(blocks, len(left)).main[:k]
        return own

    def full_gradient(self) -> Floats:
        gradient = self._expected_of_zero_tools() - self._observed
        gradient[self.tools] = self._inside
        return gradient

    def candidates(self, level: float, batch: int) -> tuple[Ints, Floats]:
        expected = self._expected_of_zero_tools()
        bounds = self._outside + norms(expected)
        if bounds.max() <= level:
            return self.tools[:0], expected[:0]
        tools = np.flatnonzero(bounds > _NEAR * level)
        gradient = (expected if self._offers is None else expected[tools]) - self._observed[tools]
        pulls = norms(gradient)
        wanted = int(np.count_nonzero(pulls > level))
        near = np.argsort(-pulls, kind="stable")[: max(wanted, batch) if wanted else 0]
        near = near[pulls[near] > _NEAR * level]
        return tools[near], gradient[near]

    def baseline(self) -> None:
        return None

    def log_sums(self, blocks: Floats) -> Floats:
        """(T,) log e_b(exp z_t) for each row of the problem."""
        logs = np.empty(len(self._rows.weights))
        self._pass(blocks, self.width, logs)
        return logs[self._rows.cells]

    def _expected_of_zero_tools(self) -> Floats:
        return self._rest if self._offers is None else self._offers @ self._rest

    def _pass(self, blocks: Floats, width: int, logs: Floats | None = None) -> Sums:
        if not self._tiles:
            menus = len(blocks) if self._offers is None else self._offers[self.tools].tocsc()
            self._tiles = list(tile(self._rows, self._offered, menus))
        lines = len(blocks) + len(self._offered)
        sums = Sums(np.zeros((lines, width)), np.zeros(lines), logs)
        for part in self._tiles:
            part.add(blocks, sums)
        return sums
