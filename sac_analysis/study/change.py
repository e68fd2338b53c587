"""Comparing, checking and drift."""

from __future__ import annotations

from sac_analysis.study.core import Core


class ChangeSteps(Core):
    pass
