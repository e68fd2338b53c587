"""The pages of the report and of ``sac diagnose``, in reading order."""

from sac_analysis.report.pages import (
    belief,
    conditions,
    drift,
    findings,
    path,
    runs,
    stability,
    structure,
    value,
    verdict,
)

DIAGNOSIS = {
    "Runs": runs.sections,
    "Stability": stability.sections,
    "Value": value.sections,
    "Belief": belief.sections,
    "Servers": structure.sections,
    "Drift": drift.sections,
    "Conditions": conditions.sections,
}
REPORT = {
    "Findings": findings.sections,
    "Verdict": verdict.sections,
    **DIAGNOSIS,
    "Path": path.sections,
}
