"""Servers, pairs and the other extensions of the outcome model."""

from __future__ import annotations

from sac_analysis.study.core import Core


class StructureSteps(Core):
    pass
