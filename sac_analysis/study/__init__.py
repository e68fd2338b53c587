"""One log and its settings to each result, computed once, on demand.

Each file adds one question's steps to those that it builds on. A ``*_sections()`` method computes
nothing, and imports its page's wording itself, since that brings in the charting library.
"""

from sac_analysis.study.outputs import Study

__all__ = ["Study"]
