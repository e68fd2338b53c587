"""The whole verdict, for programs."""

from sac_analysis.report.plain import to_json
from sac_analysis.report.targets.target import Draft, Target

TARGET = Target(
    "JSON",
    "sac-verdict.json",
    "json",
    "Keep this with your agent's code: `sac check --against` holds later logs against it.",
    lambda verdict: Draft(to_json(verdict.summary())),
    configures=False,
)
