"""One log and its settings to each result, computed once, on demand."""

from sac_analysis.study.outputs import Study

__all__ = ["Study"]
