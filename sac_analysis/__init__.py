"""Which of an agent's tools are safe to cut, and how sure that is.

Names load on first use, so that a saved router or ``sac --help`` pays for no other import.
"""

from importlib import import_module
from typing import Any

_HOMES = {
    "ChoiceProblem": "features.problems",
    "Lacks": "errors",
    "Log": "logs.log",
    "OutcomeProblem": "features.problems",
    "SacError": "errors",
    "Study": "study",
    "diagnose": "diagnostics.conditions.on_problem",
    "fit_grouped": "solver.path",
    "fit_pairs": "selection.pairs",
    "fit_path": "solver.path",
    "fit_robust": "selection.robust",
    "fit_sqrt": "selection.outcome",
    "load_router": "router.file",
    "read": "logs.read",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
