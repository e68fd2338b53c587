"""The beta-min condition: a Wald test that each selected tool's de-biased effect is not zero.

For the tools left out, it gives the least effect that the log would have detected.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np
from scipy.sparse import csr_array
from scipy.special import fdtrc, logit, stdtrit

from sac_analysis.arrays import Bools, Floats, Ints
from sac_analysis.diagnostics.conditions.geometry import (
    Geometry,
    inverted_hessian,
    padded,
    unit_blocks,
)
from sac_analysis.features.incidence import membership, row_of_entries
from sac_analysis.features.problems import ChoiceProblem, OutcomeProblem, Problem
from sac_analysis.intervals import LEVEL, Z_ONE_SIDED
from sac_analysis.solver.evaluate import gradient, inclusion, merged_rows, residuals
from sac_analysis.solver.fit import Fit, norms
from sac_analysis.solver.nuisance import Nuisance
from sac_analysis.words import Status

_CELLS = 4_000_000  # numbers in one temporary table
MOST_RIVALS = 10  # outside tools that a selected one is tested beside


@dataclass(frozen=True, eq=False)
class Effects:
    """A row for each selected tool."""

    tool: Ints
    size: Floats  # ‖θ_j‖ with the penalty's shrinkage undone
    error: Floats  # its standard error, over tasks
    signed: Floats  # the mean effect where the tool is called; for choices, θ_j's first entry
    signed_error: Floats
    p_value: Floats  # of θ_j = 0
    tasks: Ints  # clusters that call the tool
    clusters: int  # in all

    @property
    def margin(self) -> Floats:
        """Half the width of the 95% interval of ``signed``."""
        return stdtrit(max(self.clusters - 1, 1), 1 - LEVEL / 2) * self.signed_error


def outcome_effects(problem: Problem, fit: Fit) -> Effects:
    """Least squares on the support, with the larger of the clustered and the plain variance."""
    assert isinstance(problem, OutcomeProblem)
    (k, q), (inverse, null) = fit.blocks.shape, inverted_hessian(problem, fit)
    score_gradient = gradient(problem, fit)[fit.support].ravel()
    blocks = fit.blocks - (inverse @ score_gradient).reshape(k, q)
    residual = residuals(problem, replace(fit, blocks=blocks, baseline=None))
    nuisance, inside, by_task = (
        Nuisance(problem),
        problem.used[:, fit.support],
        membership(problem.clusters),
    )
    shares, inflation = problem.shares, len(residual) / max(len(residual) - k * q - q, 1)
    floor = float(shares @ (residual**2 + 1e-24 * problem.reward**2)) + 1e-200
    wald, error, signed_error = np.zeros((3, k))
    # Not θ_j's first entry, which is the effect on requests that may never call the tool.
    usual = inside.T @ (shares[:, None] * problem.context)
    usual /= np.maximum(shares @ inside, 1e-300)[:, None]
    for i, block in enumerate(blocks):
        mixed = inside @ inverse[:, i * q : (i + 1) * q].reshape(k, q * q)
        columns = np.einsum("ta,tab->tb", problem.context, mixed.reshape(-1, q, q))
        influence = shares[:, None] * nuisance.remove(columns)
        parts = by_task @ (influence * residual[:, None])
        covariances = inflation * np.array([parts.T @ parts, floor * influence.T @ influence])
        walds = np.linalg.pinv(covariances, hermitian=True) @ block @ block
        wald[i] = walds.min() if parts.any() else walds[1]
        error[i] = np.sqrt((covariances @ block @ block).max() / max(block @ block, 1e-300))
        signed_error[i] = np.sqrt((covariances @ usual[i] @ usual[i]).max())
    unseen = np.abs(null) > 1e-6 * np.abs(null).max(axis=0, initial=0)
    unidentified = unseen.reshape(k, -1).any(axis=1)
    p_value = np.where(unidentified, 1, fdtrc(q, max(by_task.shape[0] - 1, 1), wald / q))
    tasks = (by_task @ inside > 0).sum(axis=0)
    error[unidentified] = signed_error[unidentified] = np.inf
    sizes, signed = norms(blocks), np.einsum("ja,ja->j", usual, blocks)
    return Effects(
        fit.support, sizes, error, signed, signed_error, p_value, tasks, by_task.shape[0]
    )


def choice_effects(problem: ChoiceProblem, fit: Fit, tools: Ints) -> Effects:
    """Each tool is tested along the constant and along its fitted direction, at half the level."""
    score_gradient, blocks = (
        gradient(problem, fit)[tools],
        fit.blocks[np.searchsorted(fit.support, tools)],
    )
    first = np.zeros_like(blocks)
    first[:, 0] = 1
    constant, constant_error = _newton_step(problem, fit, tools, first, score_gradient)
    size, error = np.abs(constant), constant_error
    freedom = max(int(problem.clusters.max()), 1)
    p_value = fdtrc(1, freedom, (size / error) ** 2)
    if problem.width > 1:
        fitted = unit_blocks(np.where(blocks.any(axis=1, keepdims=True), blocks, -score_gradient))
        size, error = _newton_step(problem, fit, tools, fitted, score_gradient)
        along = fdtrc(problem.width, freedom, (size / error) ** 2 / problem.width)
        p_value = np.minimum(2 * np.minimum(p_value, along), 1)
    tasks = (membership(problem.clusters) @ problem.used[:, tools] > 0).sum(axis=0)
    return Effects(tools, size, error, constant, constant_error, p_value, tasks, freedom + 1)


def _newton_step(
    problem: ChoiceProblem, fit: Fit, tools: Ints, direction: Floats, score_gradient: Floats
) -> tuple[Floats, Floats]:
    """One-step de-biasing of each block along a direction, with the other blocks held fixed.

    Returns the lengths and their standard errors. The joint inverse cannot be used, as the Hessian
    is almost singular along a common shift of all scores.
    """
    places = np.searchsorted(fit.support, tools)
    own = np.maximum(_own_curvature(problem, fit, places, direction), 1e-30)
    start = np.einsum("ja,ja->j", direction, fit.blocks[places])
    step = -np.einsum("ja,ja->j", direction, score_gradient) / own
    calls = problem.used[:, tools]
    rows = row_of_entries(calls)
    calls.data *= problem.shares[rows]
    calls.data *= np.einsum("na,na->n", problem.context[rows], direction[calls.indices])
    spread = _score_error(problem, calls)
    score = np.divide(np.abs(start + step) * own, spread, out=np.zeros(len(own)), where=spread > 0)
    # Odds grow exponentially, so a long step overshoots. Its size is damped, and its score kept.
    size = start + np.sign(step) * np.log1p(np.abs(step))
    return size, np.divide(
        np.abs(size), score, out=np.full(len(own), np.inf), where=score * size != 0
    )


def _score_error(problem: ChoiceProblem, calls: csr_array) -> Floats:
    """The cluster-robust standard error of each column's sum, or that of Poisson rows if larger."""
    member = membership(problem.clusters)
    totals, size = member @ calls, member @ problem.shares
    total = totals.sum(axis=0)
    squares = totals.power(2).sum(axis=0) - 2 * total * (size @ totals) + total**2 * (size @ size)
    between = squares / (1 - size @ size) if len(size) > 1 else total**2
    return np.sqrt(np.maximum(between, calls.power(2).sum(axis=0)))


def _own_curvature(problem: ChoiceProblem, fit: Fit, places: Ints, direction: Floats) -> Floats:
    """uᵀ H_jj u for each tool."""
    merged = merged_rows(problem)
    problem, shares = replace(merged, weights=None), merged.shares
    own, step = np.zeros(len(places)), 1 + _CELLS // len(fit.support)
    for low in range(0, problem.n_rows, step):
        some = problem.take(np.arange(low, min(low + step, problem.n_rows)))
        chances = inclusion(some, fit)[0][:, places]
        along = some.context @ direction.T
        own += shares[low : low + step] @ (chances * (1 - chances) * along**2)
    return own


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

    @property
    def significant(self) -> Bools:
        """For each row of ``effects``, whether it passes the Bonferroni-corrected test."""
        return self.effects.p_value <= self.level if self.effects else np.zeros(0, dtype=bool)

    @property
    def above_paper_level(self) -> int:
        """How many effects reach the level that the theory asks for."""
        return int(np.sum(self.effects.size >= self.paper_level)) if self.effects else 0


def outcome_beta_min(geometry: Geometry, mu: float, noise_lam: float) -> BetaMin:
    """Fails where an effect is not significant.

    Undecided where a correlated outside tool could explain it, or it was only just selected.
    """
    problem, fit, by_tool = geometry.problem, geometry.fit, _detectable(geometry, noise_lam)
    found = BetaMin("not_applicable")
    if geometry.k:
        effects = outcome_effects(problem, fit)
        found = _bonferroni_test(problem, fit, effects, mu)
        marginal = effects.tool[fit.norms < Z_ONE_SIDED * effects.error].tolist()
        if found.status == "holds":
            found = _against_rivals(geometry, found)
        if found.status == "holds" and marginal:
            found = replace(found, status="undecided", tools=tuple(marginal))
    return replace(found, detectable=_typical(problem, by_tool), detectable_by_tool=by_tool)


def _against_rivals(geometry: Geometry, found: BetaMin) -> BetaMin:
    """Repeat the test with the outside tools most correlated with the support added.

    A tool that is a mixture of several true ones can be selected in their place, and would then
    pass every test on the support alone.
    """
    problem, fit, q, varies = geometry.problem, geometry.fit, geometry.width, _varies(geometry)
    distinct = (
        geometry.unexplained[varies] / geometry.matrix.diagonal()[geometry.k * q :: q][varies]
    )
    most = min(MOST_RIVALS, problem.n_rows // (10 * q))
    rivals = geometry.tools[geometry.k :][varies][np.argsort(distinct, kind="stable")[:most]]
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
        found = _bonferroni_test(problem, fit, choice_effects(problem, fit, tools), mu)
    return replace(found, detectable=_detectable_odds(problem, fit, noise_lam))


def _detectable_odds(problem: ChoiceProblem, fit: Fit, noise_lam: float) -> float:
    """The least log-odds, over a never-called tool's, that gets a typical outside tool selected."""
    called = (problem.shares * problem.context[:, 0]) @ problem.used
    expected = np.delete(gradient(problem, fit)[:, 0] + called, fit.support)
    if not len(expected := expected[expected > 1e-12]):
        return np.nan
    share = float(np.median(expected))
    needed = share + fit.lam + noise_lam / 2
    return float(logit(needed) - logit(share)) if needed < 1 else np.inf


def _bonferroni_test(problem: Problem, fit: Fit, effects: Effects, mu: float) -> BetaMin:
    level = LEVEL / problem.n_tools
    order = np.argsort(-effects.p_value, kind="stable")
    weak = effects.tool[order[effects.p_value[order] > level]].tolist()
    paper_level = 8 * fit.lam * np.sqrt(len(effects.tool)) / mu if mu else np.inf
    return BetaMin("fails" if weak else "holds", effects, level, float(paper_level), tuple(weak))


def _detectable(geometry: Geometry, noise_lam: float) -> dict[int, float]:
    """The least effect that gets each outside tool selected despite λ, shrinkage and noise."""
    needed = geometry.fit.lam * (1 + np.minimum(geometry.irrepresentability, 1)) + noise_lam / 2
    own = geometry.unexplained
    varies = _varies(geometry)
    tools, sizes = geometry.tools[geometry.k :][varies], needed[varies] / own[varies]
    return dict(zip(tools.tolist(), sizes.tolist(), strict=True))


def _varies(geometry: Geometry) -> Bools:
    """For each outside tool, whether its column is not a combination of the support's."""
    return geometry.unexplained > 1e-10 * geometry.matrix.diagonal().max()


def _typical(problem: Problem, by_tool: dict[int, float]) -> float:
    """For the median called tool, which need not be among those that were examined."""
    if not by_tool:
        return np.nan
    share = problem.shares @ problem.used
    spread = np.maximum(share * (1 - share), 1e-300)
    needed = np.median(np.array(list(by_tool.values())) * spread[list(by_tool)])
    return float(needed / np.median(spread[share > 0]))
