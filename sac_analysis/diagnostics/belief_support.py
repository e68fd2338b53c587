"""Whether a log gathered under belief error would give another keep list."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np
import pandas as pd

from sac_analysis.arrays import Floats, Ints
from sac_analysis.diagnostics.belief_model import BeliefModel
from sac_analysis.diagnostics.states import DIRECTIONS, Misreading, States
from sac_analysis.features.choice import ChoiceDesign
from sac_analysis.intervals import LEVEL
from sac_analysis.selection.half_samples import HalfSamples, quick_order
from sac_analysis.selection.keep import KeepSet
from sac_analysis.selection.resample import each
from sac_analysis.solver.blocks import norms
from sac_analysis.solver.evaluate import gradient

REFIT_ERRORS = (0.5, 1.0, 1.5, 2.0)
SHIFT_ERRORS = (0.1, *REFIT_ERRORS)
Orders = dict[tuple[str, float], Ints]  # by direction and error; ("", 0) is the log as it is


@dataclass(frozen=True, eq=False)
class Flips:
    counts: pd.DataFrame  # by belief error, the tools that join or leave; a column a direction
    noise: float  # as many change in one half-sample of twenty, with no belief error
    tools: pd.DataFrame  # those beyond noise, first to flip first: id, joins, error, direction
    size: int


@dataclass(frozen=True, eq=False)
class GradientShift:
    shifts: pd.DataFrame  # by belief error, the largest block norm; a column a direction
    lam: float

    @property
    def slope(self) -> float:
        """C_∇: the least constant for which every shift is at most C_∇ ε."""
        return float(self.shifts.div(self.shifts.index, axis=0).to_numpy().max())

    @property
    def level(self) -> float | None:
        """Theorem 6's λ / (4 C_∇); None where belief error does not move the gradient."""
        return self.lam / (4 * self.slope) if self.slope > 1e-12 else None


def misread_orders(model: BeliefModel, states: States, seed: int) -> Orders:
    """The order of entry, refitted on contexts with each belief error."""
    cases = [("", 0.0), *product(DIRECTIONS, REFIT_ERRORS)]
    contexts, misreading = _whole_log(model, states)
    moved = [contexts, *(misreading.contexts(*case) for case in cases[1:])]
    work = partial(_refit, model.design, model.sweep.lambdas)
    return dict(zip(cases, each(work, moved, seed, "Refitting on misread tasks"), strict=True))


def flips(model: BeliefModel, orders: Orders, halved: HalfSamples, keep: KeepSet) -> Flips:
    """A flip is beyond noise if hardly any half-sample makes it."""
    usage, size = model.design.usage, keep.size
    clean = np.isin(halved.tools, orders["", 0.0][:size])
    movable = ~usage.builtin[halved.tools] & ~np.isin(halved.tools, keep.pinned)
    by_chance = ((halved.places < size) != clean) & movable
    settled = by_chance.mean(axis=0) <= LEVEL
    counts, rows = pd.DataFrame(0, [0.0, *REFIT_ERRORS], DIRECTIONS), []
    for error, direction in product(REFIT_ERRORS, DIRECTIONS):
        flipped = (np.isin(halved.tools, orders[direction, error][:size]) != clean) & movable
        counts.loc[error, direction] = flipped.sum()
        for j in np.flatnonzero(flipped & settled):
            rows.append((usage.ids[halved.tools[j]], not clean[j], error, direction))
    tools = pd.DataFrame(rows, columns=["id", "joins", "error", "direction"]).drop_duplicates("id")
    return Flips(counts, float(np.quantile(by_chance.sum(axis=1), 1 - LEVEL)), tools, size)


def gradient_shift(model: BeliefModel, states: States, keep: KeepSet) -> GradientShift:
    """At the keep list's fit, which stands in for the true parameter."""
    design, fit = model.design, model.sweep.ranking.path[keep.index]
    contexts, misreading = _whole_log(model, states)
    clean = gradient(design.problem(contexts=contexts), fit)

    def shift(direction: str, error: float) -> float:
        moved = gradient(design.problem(contexts=misreading.contexts(direction, error)), fit)
        return float(norms(moved - clean).max())

    shifts = {name: [shift(name, error) for error in SHIFT_ERRORS] for name in DIRECTIONS}
    return GradientShift(pd.DataFrame(shifts, SHIFT_ERRORS), keep.lam)


def _whole_log(model: BeliefModel, states: States) -> tuple[Floats, Misreading]:
    contexts, fit = model.design.contexts(), model.sweep.ranking.path[model.policy]
    return contexts, Misreading(model.design, states, contexts, fit, np.arange(len(contexts)))


def _refit(design: ChoiceDesign, lambdas: Floats, contexts: Floats, _: np.random.Generator) -> Ints:
    return quick_order(design.problem(contexts=contexts), lambdas)
