"""Stability, value and belief error."""

from __future__ import annotations

from sac_analysis.study.core import Core


class EvidenceSteps(Core):
    pass
