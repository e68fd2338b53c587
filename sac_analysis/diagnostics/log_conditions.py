"""Both models' conditions as one result, which can name its tools."""

from __future__ import annotations

from dataclasses import InitVar, dataclass, is_dataclass
from typing import Any

import numpy as np
import pandas as pd

from sac_analysis.diagnostics.beta_min import BetaMin
from sac_analysis.diagnostics.conditions import MainConditions
from sac_analysis.diagnostics.curvature import Curvature
from sac_analysis.diagnostics.effects import Effects
from sac_analysis.diagnostics.incoherence import Incoherence
from sac_analysis.diagnostics.trust import Checked, Point
from sac_analysis.errors import Lacks
from sac_analysis.features.usage import Usage

_TOOL_FIELDS = ("tool", "tools", "like", "rivals", "vanished")
_BY_TOOL_FIELDS = ("detectable_by_tool", "pulls")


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
        return pd.DataFrame(vars(value) | {"tool": ids[value.tool]})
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
