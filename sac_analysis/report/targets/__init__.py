"""The verdict as a file to paste: one module a target, listed in `registry`."""

from sac_analysis.report.targets.registry import TARGETS, Export, export

__all__ = ["TARGETS", "Export", "export"]
