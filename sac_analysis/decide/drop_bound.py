"""How many new tasks would call something that the log never saw called."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from sac_analysis.intervals import LEVEL, Z_ONE_SIDED, upper_limit


@dataclass(frozen=True)
class Novelty:
    """A task that alone calls some tool would have been a surprise had it come last."""

    tasks: float
    alone: float  # tasks that call an item which no other task calls
    paired: float  # of the rest, tasks that call an item which exactly two call

    @property
    def bound(self) -> float:
        """The 95% upper limit on the share of new tasks that call a never-called item.

        The Clopper–Pearson limit alone ignores that the set of unseen items is itself random;
        ``paired`` estimates that part of the variance.
        """
        share = self.alone / self.tasks
        sampling = upper_limit(self.alone, self.tasks) - share
        unseen = Z_ONE_SIDED * math.sqrt(self.paired) / self.tasks
        return min(1.0, share + math.hypot(sampling, unseen))

    def more_tasks_for(self, risk: float) -> int:
        """Roughly how many more tasks would bring the bound within ``risk``.

        Extrapolates by Chao's estimate of how fast surprises die out, which is optimistic where
        the tail is heavy: read it as "at least".
        """
        decay = 2 * max(self.paired, 1) / (self.tasks * max(self.alone, 1))
        more = 0
        while True:
            growth = (1 + more / self.tasks) * math.exp(-decay * more)
            later = Novelty(self.tasks + more, self.alone * growth, self.paired * growth)
            if later.bound <= risk:
                return more
            more = math.ceil(1.05 * more + 0.5)


def novelty(called: csr_array) -> Novelty:
    """``called`` is (tasks, items) 0/1, where an item is a tool or a server."""
    callers = called.sum(axis=0)
    alone = called @ (callers == 1).astype(float) > 0
    paired = (called @ (callers == 2).astype(float) > 0) & ~alone
    return Novelty(called.shape[0], int(alone.sum()), int(paired.sum()))


def risk_if_unused_in(tasks: np.ndarray) -> np.ndarray:
    """The 95% upper limit on the use of a tool that this many tasks saw and none called."""
    return np.where(tasks > 0, 1 - LEVEL ** (1 / np.maximum(tasks, 1)), 1.0)


def tasks_to_offer(risk: float) -> int:
    """The fewest tasks for which that limit is within ``risk``: 59 at 5%."""
    return math.ceil(math.log(LEVEL) / math.log1p(-risk))
