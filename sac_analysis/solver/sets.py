"""From scores to each tool's chance of being in the set that a row calls."""

from __future__ import annotations

import numpy as np

from sac_analysis.arrays import Floats, Ints
from sac_analysis.solver import choice_kernels as kernels


class Sets:
    """The sets that n rows sum over.

    mass[b] is each row's weight on sets of size b, from 0 to at least 1. With ``budgets``, a row's
    whole weight is on all sets up to its budget. ``squares`` is each row's ‖ψ‖².
    """

    def __init__(self, mass: Floats, budgets: Ints | None, squares: Floats) -> None:
        self._mass, self._budgets = mass, budgets
        self._depth = 0 if len(mass) == 2 and budgets is None else len(mass) - 1
        self.terms = np.array([1 / (mass.sum(axis=0) + 1e-300), squares])

    def include(self, z: Floats, zeros: Floats, trace: Floats, logs: bool = False) -> Floats | None:
        """Overwrite scores with weighted chances; the arrays are those of `choice_kernels`.

        With ``logs``, return the log of the sum of exp(score) over the sets, shaped like mass.
        """
        mass, sums = self._mass, None
        ratio, take = np.empty(mass.shape), np.empty((len(z) - 1, self._depth, mass.shape[1]))
        near = kernels.forward(z, zeros, ratio, take)
        if not near:
            kernels.forward_in_logs(z, zeros, ratio, take)
        if logs or self._budgets is not None:
            steps = np.log(np.maximum(ratio[1:], 1e-300)) + ratio[0] if near else ratio[1:]
            sums = np.vstack([np.zeros(mass.shape[1]), steps.cumsum(axis=0)])
            if self._budgets is not None:
                sums[np.arange(len(mass))[:, None] > self._budgets] = -np.inf
                total = np.logaddexp.reduce(sums)
                mass, sums[:] = mass.sum(axis=0) * np.exp(sums - total), total
        kernels.backward(z, zeros, ratio, take, mass, self.terms, trace)
        return sums
