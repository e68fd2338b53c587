"""The fitted router."""

from __future__ import annotations

from sac_analysis.study.core import Core


class RouterSteps(Core):
    pass
