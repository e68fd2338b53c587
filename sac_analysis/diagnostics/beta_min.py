"""Beta-min: does each selected tool stand clear of the noise?"""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import logit

from sac_analysis.arrays import Bools, Ints
from sac_analysis.diagnostics.effects import Effects, choice_effects, outcome_effects
from sac_analysis.diagnostics.geometry import Geometry, padded
from sac_analysis.features.problems import ChoiceProblem, Problem
from sac_analysis.intervals import LEVEL, Z_ONE_SIDED
from sac_analysis.solver.evaluate import gradient
from sac_analysis.solver.fit import Fit
from sac_analysis.status import Status

MOST_RIVALS = 10


@dataclass(frozen=True, eq=False)
class BetaMin:
    status: Status
    effects: Effects | None = None
    level: float = np.nan  # that each p-value must be under: 0.05 / M
    paper_level: float = np.nan  # 8 λ √k / μ
    tools: tuple[int, ...] = ()  # to blame, the weakest first
    rivals: tuple[int, ...] = ()  # tools outside that those may only stand in for
    detectable: float = np.nan  # the least effect that is sure to be selected, for a typical tool
    detectable_by_tool: dict[int, float] = field(default_factory=dict)


def outcome_beta_min(shape: Geometry, mu: float, noise_lam: float) -> BetaMin:
    """Fails where a tool could be zero. Undecided where it may be a stand-in, or just got in."""
    problem, fit, by_tool = shape.problem, shape.fit, _detectable(shape, noise_lam)
    found = BetaMin("not_applicable")
    if shape.k:
        effects = outcome_effects(problem, fit)
        found = _judged(problem, fit, effects, mu)
        marginal = effects.tool[fit.norms < Z_ONE_SIDED * effects.error].tolist()
        if found.status == "holds":
            found = _against_rivals(shape, found)
        if found.status == "holds" and marginal:
            found = replace(found, status="undecided", tools=tuple(marginal))
    return replace(found, detectable=_typical(problem, by_tool), detectable_by_tool=by_tool)


def _against_rivals(shape: Geometry, found: BetaMin) -> BetaMin:
    """Test again beside the outside tools that the support resembles most.

    A blend of several true tools can be selected in their place, and then passes every test that
    looks at the support alone.
    """
    problem, fit, q, varies = shape.problem, shape.fit, shape.width, _varies(shape)
    distinct = shape.unexplained[varies] / shape.matrix.diagonal()[shape.k * q :: q][varies]
    most = min(MOST_RIVALS, problem.n_rows // (10 * q))
    rivals = shape.tools[shape.k :][varies][np.argsort(distinct, kind="stable")[:most]]
    effects = outcome_effects(problem, padded(fit, rivals))
    doubted = np.intersect1d(effects.tool[effects.p_value > found.level], fit.support)
    if not len(doubted):
        return found
    clearest = effects.tool[np.argsort(effects.p_value, kind="stable")]
    named = tuple(clearest[np.isin(clearest, rivals)][:3].tolist())
    return replace(found, status="undecided", tools=tuple(doubted.tolist()), rivals=named)


def choice_beta_min(
    problem: ChoiceProblem, fit: Fit, tools: Ints, mu: float, noise_lam: float
) -> BetaMin:
    """Of ``tools``, which are in the fit's support."""
    found = BetaMin("not_applicable")
    if len(tools):
        found = _judged(problem, fit, choice_effects(problem, fit, tools), mu)
    return replace(found, detectable=_detectable_odds(problem, fit, noise_lam))


def _detectable_odds(problem: ChoiceProblem, fit: Fit, noise_lam: float) -> float:
    """The log-odds over a zero tool's at which a typical outside tool's calls beat λ and noise."""
    called = (problem.shares * problem.context[:, 0]) @ problem.used
    expected = np.delete(gradient(problem, fit)[:, 0] + called, fit.support)
    if not len(expected := expected[expected > 1e-12]):
        return np.nan
    share = float(np.median(expected))
    needed = share + fit.lam + noise_lam / 2
    return float(logit(needed) - logit(share)) if needed < 1 else np.inf


def _judged(problem: Problem, fit: Fit, effects: Effects, mu: float) -> BetaMin:
    level = LEVEL / problem.n_tools
    order = np.argsort(-effects.p_value, kind="stable")
    weak = effects.tool[order[effects.p_value[order] > level]].tolist()
    paper_level = 8 * fit.lam * np.sqrt(len(effects.tool)) / mu if mu else np.inf
    return BetaMin("fails" if weak else "holds", effects, level, float(paper_level), tuple(weak))


def _detectable(shape: Geometry, noise_lam: float) -> dict[int, float]:
    """An outside tool enters once its pull beats λ, the support's shrinkage and the noise."""
    needed = shape.fit.lam * (1 + np.minimum(shape.mimicry, 1)) + noise_lam / 2
    own = shape.unexplained
    varies = _varies(shape)
    tools, sizes = shape.tools[shape.k :][varies], needed[varies] / own[varies]
    return dict(zip(tools.tolist(), sizes.tolist(), strict=True))


def _varies(shape: Geometry) -> Bools:
    """For each outside tool, whether its calls hold anything that the support's do not."""
    return shape.unexplained > 1e-10 * shape.matrix.diagonal().max()


def _typical(problem: Problem, by_tool: dict[int, float]) -> float:
    """For the median called tool, which need not be among those that were examined."""
    if not by_tool:
        return np.nan
    share = problem.shares @ problem.used
    spread = np.maximum(share * (1 - share), 1e-300)
    needed = np.median(np.array(list(by_tool.values())) * spread[list(by_tool)])
    return float(needed / np.median(spread[share > 0]))
