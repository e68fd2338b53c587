"""The conditions on a log: for the keep list, and for the tools tied to outcomes.

Each is checked at its chosen λ and along its path. The square-root lasso gives a second opinion on
the outcome model's selection.
"""

from __future__ import annotations

from dataclasses import InitVar, dataclass, is_dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from sac_analysis import progress
from sac_analysis.arrays import Bools, Ints
from sac_analysis.diagnostics.conditions.beta_min import BetaMin, Effects, choice_beta_min
from sac_analysis.diagnostics.conditions.curvature import Curvature, curvature
from sac_analysis.diagnostics.conditions.geometry import Geometry, geometry, padded, redundant
from sac_analysis.diagnostics.conditions.incoherence import Incoherence, incoherence
from sac_analysis.diagnostics.conditions.on_problem import (
    RESAMPLES,
    Conditions,
    MainConditions,
    Witness,
    completed,
    diagnose,
    features,
    main_conditions,
    sample_size,
    witness,
)
from sac_analysis.errors import Lacks
from sac_analysis.features.choice import ChoiceDesign
from sac_analysis.features.outcome import OutcomeDesign
from sac_analysis.features.problems import ChoiceProblem, OutcomeProblem
from sac_analysis.features.usage import Usage
from sac_analysis.selection.keep import KeepSet
from sac_analysis.selection.noise import Noise
from sac_analysis.selection.outcome import OutcomeModel, fit_sqrt, fitted_problem
from sac_analysis.selection.resample import each
from sac_analysis.selection.sweep import Sweep
from sac_analysis.solver.evaluate import loss
from sac_analysis.solver.fit import Fit

MOST_EPISODES = 20_000  # past this, the keep list is checked on a random sample of whole tasks
MOST_TOOLS = 300  # and only its first entrants are checked
MOST_HESSIAN_WORK = 3e9  # rows × (k q)², for the choice model's own Hessian
MOST_OUTCOME_NUMBERS = 120  # k q, along the outcome path; further on it selects noise
POINTS = 8  # along the path

_TOOL_FIELDS = ("tool", "tools", "like", "rivals", "vanished")
_BY_TOOL_FIELDS = ("detectable_by_tool", "pulls")


@dataclass(frozen=True, eq=False)
class Checked(Conditions):
    """One model's conditions at its chosen λ."""

    lam: float
    selected: int  # tools
    checked: int  # of those
    tasks: int  # that the checks read
    unit: str  # what counts as independent: "task", "user" or "day"
    runs: str  # which were read: "runs", "good runs" or "compared runs"
    sampled: bool
    own_hessian: tuple[Curvature, Incoherence] | None = None  # the choice model's, if small


@dataclass(frozen=True)
class Point:
    """The main conditions at one λ of a path."""

    lam: float
    selected: int
    statuses: tuple[str, str, str]
    kept: float  # the share of curvature
    incoherence: float
    weak: int  # tools


def check_keep(
    design: ChoiceDesign, sweep: Sweep, keep: KeepSet, noise: Noise, seed: int
) -> Checked:
    """Curvature and incoherence read the usage design, as the choice Hessian says little."""
    progress.advance("Checking the keep list")
    log = _KeepChecks(design, seed)
    fit, entrants = sweep.ranking.path[keep.index], keep.tools[: keep.size]
    own = _own_hessian(log.problem, fit)
    mu = own[0].high if own else np.nan
    shape, main = log.check(fit, entrants, mu, noise.lam)
    resampled = witness(log.problem, fit, seed, 0 if log.sampled else RESAMPLES // 2)
    size = sample_size(log.problem, fit, mu, noise)
    size = replace(size, rows_ratio=size.rows_ratio * log.steps / log.problem.n_rows)
    found = completed(main, shape, resampled, size, noise, features(log.problem), seed)
    selected = int(np.sum(~design.usage.builtin[entrants]))
    return Checked(
        **vars(found),
        lam=fit.lam,
        selected=selected,
        checked=min(selected, MOST_TOOLS),
        tasks=log.tasks,
        unit=design.usage.resampled_by.unit,
        runs="runs" if design.fitted.sum() == design.usage.counted.sum() else "good runs",
        sampled=log.sampled,
        own_hessian=own,
    )


def check_outcome(design: OutcomeDesign, model: OutcomeModel, seed: int) -> Checked:
    progress.advance("Checking the outcome model")
    found, k = diagnose(fitted_problem(design, model), model.fit, seed), len(model.fit.support)
    tasks, lam = design.usage.n_tasks, model.theoretical_lam
    return Checked(
        **vars(found),
        lam=lam,
        selected=k,
        checked=k,
        tasks=tasks,
        unit=design.unit,
        runs="compared runs",
        sampled=design.sampled,
    )


def witness_of_keep(
    design: ChoiceDesign, sweep: Sweep, keep: KeepSet, tools: Ints, seed: int
) -> Witness:
    """The witness for a user's set plus the built-in tools, at the keep list's λ."""
    fit = sweep.ranking.path[keep.index]
    problem = design.problem(_sample(design, seed), train=design.fitted)
    builtin = fit.support[design.usage.builtin[fit.support]]
    return witness(problem, fit, seed, tools=np.union1d(tools, builtin))


def witness_of_outcome(
    design: OutcomeDesign, model: OutcomeModel, tools: Ints, seed: int
) -> Witness:
    """The witness for a user's set, at the outcome model's theoretical λ."""
    return witness(fitted_problem(design, model), model.fit, seed, tools=tools)


def along_choice_path(design: ChoiceDesign, sweep: Sweep, seed: int) -> list[Point]:
    log, ranking = _KeepChecks(design, seed), sweep.ranking

    def point(index: int, _: np.random.Generator) -> Point:
        fit, entrants = ranking.path[index], ranking.order[: ranking.entered[index]]
        return point_of(fit.lam, len(entrants), log.check(fit, entrants, bounds=False)[1])

    return each(point, _spread_out(ranking.entered), seed, "Checking along the path")


def along_outcome_path(design: OutcomeDesign, model: OutcomeModel, checked: Checked) -> list[Point]:
    problem, sizes = fitted_problem(design, model), [len(fit.support) for fit in model.path]
    indices = _spread_out(np.array(sizes), MOST_OUTCOME_NUMBERS // problem.width)

    def point(fit: Fit, _: np.random.Generator) -> Point:
        main = main_conditions(geometry(problem, fit), checked.noise, bounds=False)
        return point_of(fit.lam, len(fit.support), main)

    return each(point, [model.path[index] for index in indices], 0, "Checking along the path")


def _spread_out(sizes: Ints, most: int = MOST_TOOLS) -> list[int]:
    """Indices on a path whose support sizes are about geometrically spaced."""
    usable = np.flatnonzero((sizes > 0) & (sizes <= most))
    if not len(usable):
        return []
    wanted = np.geomspace(sizes[usable].min(), sizes[usable].max(), POINTS)
    return np.unique(usable[np.abs(sizes[usable] - wanted[:, None]).argmin(axis=1)]).tolist()


def point_of(lam: float, selected: int, main: MainConditions) -> Point:
    weak = len(main.beta_min.tools)
    return Point(lam, selected, main.statuses, main.curvature.kept, main.incoherence.high, weak)


def _own_hessian(problem: ChoiceProblem, fit: Fit) -> tuple[Curvature, Incoherence] | None:
    if not 0 < problem.n_rows * fit.blocks.size**2 <= MOST_HESSIAN_WORK:
        return None
    shape = geometry(problem, fit)
    return curvature(shape), incoherence(shape)


class _KeepChecks:
    """The choice problem and the usage design of the same episodes."""

    def __init__(self, design: ChoiceDesign, seed: int) -> None:
        usage, episodes = design.usage, _sample(design, seed)
        self.sampled = bool((episodes != design.fitted).any())
        self.tasks = len(usage.tasks_in(episodes))
        self.steps = float(design.steps.count[design.rows()].sum())
        self.problem = design.problem(episodes, train=design.fitted)
        constant = np.ones((int(episodes.sum()), 1))
        self._usage = OutcomeProblem(
            context=constant,
            used=usage.used[episodes],
            reward=constant[:, 0],
            weights=usage.weights(episodes)[episodes],
            tasks=usage.cluster[episodes],
        )
        self._builtin = np.flatnonzero(usage.builtin)

    def check(
        self,
        fit: Fit,
        entrants: Ints,
        mu: float = np.nan,
        noise_lam: float = 0.0,
        bounds: bool = True,
    ) -> tuple[Geometry, MainConditions]:
        """For incoherence, tools that always come together count as one."""
        own = entrants[~np.isin(entrants, self._builtin)]
        tools, kept = np.sort(own[:MOST_TOOLS]), np.union1d(own, self._builtin)
        shape = self._shape(tools, kept)
        curved = curvature(shape, bounds)
        if shape.singular:
            shape = self._shape(np.delete(tools, redundant(shape.null)), kept)
        beta_min = choice_beta_min(self.problem, padded(fit, tools), tools, mu, noise_lam)
        return shape, MainConditions(curved, incoherence(shape), beta_min)

    def _shape(self, tools: Ints, kept: Ints) -> Geometry:
        """The Hessian of the usage design. Kept tools that are not checked are zeroed out."""
        visible = np.ones(self._usage.n_tools)
        visible[np.setdiff1d(kept, tools)] = 0
        usage = replace(self._usage, used=self._usage.used.multiply(visible).tocsr())
        return geometry(usage, Fit(1.0, tools, np.ones((len(tools), 1)), len(visible)))


def _sample(design: ChoiceDesign, seed: int) -> Bools:
    usage = design.usage
    most = len(usage.tasks_in(design.fitted)) * MOST_EPISODES // int(design.fitted.sum())
    return design.fitted & usage.episodes_of(usage.draw_tasks(design.fitted, max(most, 100), seed))


@dataclass(frozen=True)
class TuningFree:
    lam: float
    sigma: float  # the root mean square of what the fit leaves
    selected: tuple[str, ...]
    added: tuple[str, ...]  # against the selection at the theoretical λ
    removed: tuple[str, ...]


def sqrt_lasso_selection(design: OutcomeDesign, model: OutcomeModel, seed: int) -> TuningFree:
    """The square-root lasso's support, beside the one at the theoretical λ."""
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


@dataclass(frozen=True, eq=False)
class Unchecked(MainConditions):
    reason: str  # why the model does not apply to this log


@dataclass(eq=False)
class LogConditions:
    """Tools are numbers into ``ids``; `summary` gives the same with their ids."""

    choice: Checked | Unchecked
    outcome: Checked | Unchecked
    along_path: dict[str, list[Point]]  # by model
    tool_ids: InitVar[np.ndarray]

    def __post_init__(self, tool_ids: np.ndarray) -> None:
        self.ids = tool_ids

    def summary(self) -> dict[str, Any]:
        models = {"choice": named(self.choice, self.ids), "outcome": named(self.outcome, self.ids)}
        return models | {"along_path": self.along_path}


def named(value: Any, ids: np.ndarray, field: str = "") -> Any:
    """A condition as plain data, with ids in place of tools' numbers."""
    if field in _TOOL_FIELDS:
        return ids[np.array(value, dtype=int)]
    if field in _BY_TOOL_FIELDS:
        return {ids[tool]: size for tool, size in value.items()}
    if isinstance(value, Effects):
        return pd.DataFrame(vars(value) | {"tool": ids[value.tool]}).drop(columns="clusters")
    if is_dataclass(value):
        return {name: named(item, ids, name) for name, item in vars(value).items()}
    return [named(item, ids) for item in value] if isinstance(value, tuple) else value


def log_conditions(
    usage: Usage,
    choice: Checked | Lacks,
    outcome: Checked | Lacks,
    choice_path: list[Point] | None,
    outcome_path: list[Point] | None,
) -> LogConditions:
    paths = {"choice": choice_path or [], "outcome": outcome_path or []}
    return LogConditions(_or_unchecked(choice), _or_unchecked(outcome), paths, usage.ids)


def _or_unchecked(model: Checked | Lacks) -> Checked | Unchecked:
    if not isinstance(model, Lacks):
        return model
    return Unchecked(
        Curvature("not_applicable"),
        Incoherence("not_applicable"),
        BetaMin("not_applicable"),
        str(model),
    )
