"""Every tool's verdict, for a spreadsheet."""

import csv

from sac_analysis.report.targets.target import Draft, Target
from sac_analysis.verdict.verdict import Verdict
from sac_analysis.words import count, unmarked

_FORMULA = r"\s*[=+\-@]|[\t\r]"
_TEXT = ["id", "server", "name", "verdict", "reason", "flags", "notes"]


def write(verdict: Verdict) -> Draft:
    table = verdict.summary()["tools"].assign(
        reason=verdict.table["reason"].map(unmarked),
        tokens=verdict.table["tokens"].round().astype("Int64"),
        flags=verdict.table["flags"].map(" ".join),
        notes=verdict.table["notes"].map(unmarked),
    )
    guarded = 0
    for column in _TEXT:
        risky = table[column].str.match(_FORMULA)
        table[column] = table[column].mask(risky, "'" + table[column])
        guarded += risky.sum()
    note = (
        f"An apostrophe was put before {count(guarded, 'cell')} that a spreadsheet would run as a "
        "formula. The json export has the exact names."
    )
    text = table.to_csv(index=False, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    return Draft(text, [note] if guarded else [])


TARGET = Target(
    "CSV",
    "sac-verdict.csv",
    "csv",
    "Open this in a spreadsheet: it has a row for each tool, with its verdict and the reason.",
    write,
    configures=False,
)
