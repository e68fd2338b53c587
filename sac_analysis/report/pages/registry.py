"""The pages of the report and of ``sac diagnose``, in reading order."""

from sac_analysis.report.pages import (
    belief,
    conditions,
    drift,
    path,
    stability,
    structure,
    value,
    verdict,
)

DIAGNOSIS = {
    "Stability": stability.sections,
    "Conditions": conditions.sections,
    "Value": value.sections,
    "Belief": belief.sections,
    "Structure": structure.sections,
    "Drift": drift.sections,
}
REPORT = {"Verdict": verdict.sections, "Path": path.sections, **DIAGNOSIS}
