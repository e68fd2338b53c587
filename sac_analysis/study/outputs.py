"""What a user leaves with: the report and the exports."""

from __future__ import annotations

from sac_analysis.study.change import ChangeSteps
from sac_analysis.study.conditions import ConditionSteps
from sac_analysis.study.evidence import EvidenceSteps
from sac_analysis.study.router import RouterSteps
from sac_analysis.study.structure import StructureSteps


class Study(ChangeSteps, StructureSteps, EvidenceSteps, ConditionSteps, RouterSteps):
    pass
