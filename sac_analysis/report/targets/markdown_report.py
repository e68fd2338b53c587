"""The verdict as a document."""

from sac_analysis.report.markdown import document
from sac_analysis.report.pages.verdict import verdict_section
from sac_analysis.report.targets.target import Draft, Target

TARGET = Target(
    "Markdown",
    "sac-verdict.md",
    "markdown",
    "Paste this into the pull request or ticket that makes the cut.",
    lambda verdict: Draft(document({"Verdict": verdict_section(verdict)})),
    configures=False,
)
