"""Penalties, each with its proximal map and its distance from optimality."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from sac_analysis.arrays import Floats, Ints
from sac_analysis.errors import SacError
from sac_analysis.solver.fit import TINY, norms, shrink


@dataclass
class ToolPenalty:
    """λ × tool_weight × Σ_j ‖θ_j‖."""

    tool_weight: float = 1.0

    def prox(self, tools: Ints, blocks: Floats, metric: Floats, lam: float) -> Floats:
        return shrink(blocks, lam * self.tool_weight / metric)

    def excess(self, tools: Ints, blocks: Floats, gradient: Floats, lam: float) -> Floats:
        sizes, lam = norms(blocks), lam * self.tool_weight
        pulled = norms(gradient + lam * (blocks / (sizes + TINY)[:, None]))
        return np.where(sizes > 0, pulled, np.maximum(pulled - lam, 0))


class ServerPenalty:
    """λ × (tool_weight × Σ_j ‖θ_j‖ + server_weight × Σ_s ‖θ_s‖); θ_s is a server's blocks."""

    def __init__(
        self, labels: ArrayLike, n_tools: int, tool_weight: float, server_weight: float
    ) -> None:
        if np.shape(labels) != (n_tools,):
            raise SacError(f"servers must hold one label for each of {n_tools} tools.")
        servers = np.unique(np.asarray(labels, dtype=str), return_inverse=True)[1]
        self.tool_weight, self._server_weight = tool_weight, server_weight
        self._servers, self._each_tool = servers, ToolPenalty(tool_weight)

    def prox(self, tools: Ints, blocks: Floats, metric: Floats, lam: float) -> Floats:
        servers, level = self._servers[tools], lam * self._server_weight
        blocks = self._each_tool.prox(tools, blocks, metric, lam)
        pulls = (metric * norms(blocks) / level) ** 2
        on, rate = np.bincount(servers, pulls) > 1, metric / level
        sizes = np.zeros(len(on))
        for _ in range(50):  # Newton's method for each server's size, which it nears from below.
            share = 1 / (rate * sizes[servers] + 1)
            squares = pulls * share * share
            total = np.bincount(servers, squares)
            gap = on * (np.sqrt(total) - 1)
            sizes += total * gap / (np.bincount(servers, squares * share * rate) + TINY)
            if gap.max() < 1e-7:
                break
        scaled = rate * sizes[servers]
        return blocks * (scaled / (scaled + 1))[:, None]

    def excess(self, tools: Ints, blocks: Floats, gradient: Floats, lam: float) -> Floats:
        servers, level = self._servers[tools], lam * self._server_weight
        sizes = np.sqrt(np.bincount(servers, norms(blocks) ** 2))[servers]
        pulled = gradient + level * (blocks / (sizes + TINY)[:, None])
        excess = self._each_tool.excess(tools, blocks, pulled, lam)
        whole = np.sqrt(np.bincount(servers, excess**2))[servers]
        return np.where(sizes > 0, excess, excess * np.maximum(whole - level, 0) / (whole + TINY))
