"""The evidence on one tool."""

from __future__ import annotations

from collections.abc import Sequence

import pandas as pd

from sac_analysis.decide.verdict import Verdict
from sac_analysis.report.blocks import Block, Code, Metric, Metrics, Section, Table, Text
from sac_analysis.words import code, number


def tool_section(
    verdict: Verdict, tool: int, requests: pd.DataFrame, substitutes: Sequence[str]
) -> Section:
    row = verdict.table.iloc[tool]
    figures = [Metric("Calls", f"{row['calls']:,}"), Metric("Tasks", f"{row['tasks']:,}")]
    if pd.notna(row["errors"]):
        figures.append(Metric("Failed calls", f"{row['errors']:,}"))
    if pd.notna(row["last_used"]):
        figures.append(Metric("Last use", f"{row['last_used']:%Y-%m-%d}"))
    if pd.notna(row["tokens"]):
        figures.append(Metric("Tokens", number(row["tokens"])))
    names = {"task_text": "Request", "id": "Episode", "reward": "Outcome"}
    examples = requests.rename(columns=names).dropna(axis="columns", how="all")
    blocks: list[Block] = [Text(row["reason"]), Metrics(figures)]
    if row["notes"]:
        blocks.append(Text(row["notes"], "warning"))
    blocks += [Text(sentence) for sentence in substitutes]
    if len(examples):
        blocks.append(Table("Latest requests that used it", examples, private=["Request"]))
    if row["description"]:
        blocks.append(Code(row["description"]))
    return Section(f"{code(row['id'])}: {row['verdict']}", blocks)
