"""The outcome model, its flags, and the conditions for trusting a selection."""

from __future__ import annotations

from sac_analysis.study.core import Core


class ConditionSteps(Core):
    pass
