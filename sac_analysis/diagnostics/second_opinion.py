"""The outcome model's selection again, at a λ that takes no noise level."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from sac_analysis.features.outcome import OutcomeDesign
from sac_analysis.selection.outcome import OutcomeModel, fitted_problem
from sac_analysis.selection.tuning_free import fit_sqrt
from sac_analysis.solver.evaluate import loss


@dataclass(frozen=True)
class TuningFree:
    lam: float
    sigma: float  # the root mean square of what the fit leaves
    selected: tuple[str, ...]
    added: tuple[str, ...]  # against the selection at the theoretical λ
    removed: tuple[str, ...]


def second_opinion(design: OutcomeDesign, model: OutcomeModel, seed: int) -> TuningFree:
    problem, ids = fitted_problem(design, model), design.usage.ids
    fit = fit_sqrt(problem, seed)
    strongest = fit.support[np.argsort(-fit.norms, kind="stable")]
    return TuningFree(
        lam=fit.lam,
        sigma=float(np.sqrt(2 * loss(problem, fit))),
        selected=tuple(ids[strongest]),
        added=tuple(ids[strongest[~np.isin(strongest, model.fit.support)]]),
        removed=tuple(ids[np.setdiff1d(model.fit.support, fit.support)]),
    )
