"""A table's cells as text, for the renderers that have no grid of their own."""

from __future__ import annotations

from datetime import datetime
from typing import Any

import pandas as pd

from sac_analysis.report.blocks import Table
from sac_analysis.words import number, percent


def text_rows(table: Table, most: int, private: bool) -> tuple[list[str], list[list[str]]]:
    """Headers and the first rows. Columns that quote requests appear only if ``private``."""
    frame = table.frame if private else table.frame.drop(columns=list(table.private))
    shares = [column in table.percent for column in frame.columns]
    rows = [
        [_cell(value, share) for value, share in zip(row, shares, strict=True)]
        for row in frame.head(most).itertuples(index=False)
    ]
    return [str(column) for column in frame.columns], rows


def _cell(value: Any, share: bool) -> str:
    if isinstance(value, list | tuple):
        return ", ".join(map(str, value))
    if pd.isna(value):
        return ""
    if pd.api.types.is_bool(value):
        return "yes" if value else "no"
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d %H:%M}"
    if share:
        return percent(value)
    if pd.api.types.is_integer(value):
        return f"{value:,}"
    return number(value) if pd.api.types.is_float(value) else str(value)
