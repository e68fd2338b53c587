"""What to fix in an LLM agent's tools, what that is worth and how sure it is.

Names load on first use, so that a saved router or ``sac --help`` pays for no other import.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sac_analysis.diagnostics.conditions.on_problem import diagnose as diagnose
    from sac_analysis.errors import Lacks as Lacks
    from sac_analysis.errors import SacError as SacError
    from sac_analysis.features.problems import ChoiceProblem as ChoiceProblem
    from sac_analysis.features.problems import OutcomeProblem as OutcomeProblem
    from sac_analysis.logs.log import Log as Log
    from sac_analysis.logs.read import read as read
    from sac_analysis.router.integrations.routing import Routing as Routing
    from sac_analysis.router.router import load_router as load_router
    from sac_analysis.selection.outcome import fit_sqrt as fit_sqrt
    from sac_analysis.selection.pairs import fit_pairs as fit_pairs
    from sac_analysis.selection.robust import fit_robust as fit_robust
    from sac_analysis.solver.path import fit_grouped as fit_grouped
    from sac_analysis.solver.path import fit_path as fit_path
    from sac_analysis.study import Study as Study

    __version__: str

_HOMES = {
    "ChoiceProblem": "features.problems",
    "Lacks": "errors",
    "Log": "logs.log",
    "OutcomeProblem": "features.problems",
    "Routing": "router.integrations.routing",
    "SacError": "errors",
    "Study": "study",
    "diagnose": "diagnostics.conditions.on_problem",
    "fit_grouped": "solver.path",
    "fit_pairs": "selection.pairs",
    "fit_path": "solver.path",
    "fit_robust": "selection.robust",
    "fit_sqrt": "selection.outcome",
    "load_router": "router.router",
    "read": "logs.read",
}

if not TYPE_CHECKING:  # A type checker would take any misspelt name to be one of these.
    __all__ = list(_HOMES)

    def __getattr__(name):
        if name == "__version__":
            return import_module("importlib.metadata").version("sac-analysis")
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)

    def __dir__():
        return [*__all__, "__version__"]
