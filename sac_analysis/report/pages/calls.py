"""What did the agent do? One run, two side by side, and lists of runs to open."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from sac_analysis.arrays import Ints
from sac_analysis.diagnostics.runs.alignment import Alignment, Listed, Row, Run, outcomes
from sac_analysis.logs.log import Log
from sac_analysis.report import charts
from sac_analysis.report.blocks import Block, Chart, Details, Section, Table, Text
from sac_analysis.words import code, count, listing, one_line

CONTEXT = 3  # shared calls that are shown before the first difference
CHART_FROM = 12  # calls; a shorter run is quicker to read as a table
MOST_LABELS, MOST_CHARTED = 4, 12
_STATUSES = {
    "ok": ("Call", "circle", charts.BLUE),
    "error": ("Error", "x", charts.RUST),
    "declined": ("Declined by the user", "diamond", charts.ORANGE),
}
_ENDED = {"ok": "worked", "error": "returned an error", "declined": "was declined"}


def runs_section(found: Alignment) -> Section:
    """One run, or two side by side."""
    return _one(*found.runs) if len(found.runs) == 1 else _two(found)


def _one(run: Run) -> Section:
    failed = [at for at, call in enumerate(run.calls) if call.status == "error"]
    answer = f"This run {f'{run.outcome} after' if run.outcome else 'made'} "
    answer += count(len(run.calls), "call") + "."
    if failed:
        which = "One returned an error:" if len(failed) == 1 else "returned errors, first"
        answer += f" {len(failed):,}" * (len(failed) > 1)
        answer += f" {which} call {failed[0] + 1:,}, {code(run.calls[failed[0]].tool)}."
    blocks: list[Block] = [*_request(run), Text(_about(run), "aside")]
    if len(run.calls) >= CHART_FROM:
        caption = "A larger mark is a larger result." * ("result_size" in run.details)
        blocks.append(Chart("", partial(_draw_run, run), caption))
    return Section(answer, [*blocks, Table("", _call_table(run), marked=failed, whole=True)])


def _request(run: Run, whose: str = "Request") -> Iterator[Block]:
    if run.request:
        yield Text(f"{whose}: {code(run.request)}")


def _about(run: Run, side: str = "") -> str:
    """Labels are written with their names, so that a value is never taken for a run's id."""
    labels = [code(f"{name}={value}") for name, value in run.labels.items()]
    facts = [f"{side}: run {code(run.id)}", run.outcome, count(len(run.calls), "call")]
    facts = facts if side else [f"Run {code(run.id)}"]
    return " · ".join(filter(None, [*facts, *labels[:MOST_LABELS]]))


def _call_table(run: Run) -> pd.DataFrame:
    """Columns that the log leaves empty are left out."""
    rows, number = run.details, np.arange(1, len(run.calls) + 1)
    table = pd.DataFrame({"Call": number, "Tool": [call.tool for call in run.calls]})
    if rows["step"].duplicated().any():
        table["Step"] = rows["step"] + 1
    table["Error"] = _errors(run)
    for header, column in {"Result (characters)": "result_size", "Took (ms)": "latency_ms"}.items():
        if column in rows:
            table[header] = rows[column].round().astype("Int64")
    if "time" in rows:
        table["Time (UTC)"] = rows["time"].dt.strftime("%H:%M:%S")
    table["Cost"] = rows["cost"]
    table["Arguments"] = [", ".join(name for name, _ in call.arguments or ()) for call in run.calls]
    for header, column in {"Starts": "invokes", "Sub-agent": "thread"}.items():
        if column in rows:
            table[header] = rows[column].astype("str")
    return _filled(table)


def _filled(table: pd.DataFrame) -> pd.DataFrame:
    return table.replace("", None).dropna(axis="columns", how="all")


def _errors(run: Run) -> list[str]:
    patterns = run.details.get("error_pattern", [""] * len(run.calls))
    return [
        {"error": pattern or "error", "declined": "declined by the user"}.get(call.status or "", "")
        for call, pattern in zip(run.calls, patterns, strict=True)
    ]


def _draw_run(run: Run) -> go.Figure:
    """A row for each of the busiest tools, and a mark for each call."""
    tools = pd.Series([call.tool for call in run.calls])
    busiest = tools.value_counts().index[:MOST_CHARTED]
    row = busiest.get_indexer(tools)
    sizes = run.details.get("result_size", pd.Series(0.0, tools.index)).fillna(0).to_numpy()
    area = 7 + 13 * np.sqrt(sizes / max(sizes.max(), 1))
    status = np.array([call.status or "ok" for call in run.calls])
    chart = charts.figure("Call")
    for kind, (name, symbol, colour) in _STATUSES.items():
        if len(at := np.flatnonzero(status == kind)):
            chart.add_scatter(
                x=at + 1, y=np.where(row < 0, len(busiest), row)[at], mode="markers", name=name,
                marker={"symbol": symbol, "color": colour, "size": area[at] + 3 * (kind != "ok")},
                hovertemplate="Call %{x}<extra></extra>",
            )  # fmt: skip
    charts.name_rows(chart, [*busiest, *["(others)"] * bool((row < 0).any())])
    return chart


def _two(found: Alignment) -> Section:
    a, b = found.runs
    at = found.first_difference
    blocks: list[Block] = [*_request(a, "Request" if a.request == b.request else "A's request")]
    blocks += _request(b, "B's request") if a.request != b.request else []
    blocks += [Text(_about(a, "A"), "aside"), Text(_about(b, "B"), "aside")]
    table = _aligned_table(found)
    start = at - CONTEXT if at is not None and at > 2 * CONTEXT else 0
    if start:
        shared = Table("", _filled(table[:start]), whole=True)
        blocks.append(Details(f"The first {start:,} calls, which are the same", [shared]))
    hashed = [call.arguments is not None for call in (*a.calls, *b.calls)]
    caption = (
        "Arguments are compared by their hashes; your own log has their values."
        if any(hashed)
        else "This log has no arguments, so calls of one tool may still differ."
    )
    marked = [] if at is None else [at - start]
    blocks.append(Table("", table[start:], caption, marked=marked, whole=True))
    if at is None:
        same = f"Both runs make the same {count(len(a.calls), 'call')}"
        known = any(hashed) and all(hashed)
        return Section(same + ", with the same arguments" * known + ".", blocks)
    return Section(f"They part at call {at + 1:,}: {_parting(a, b, found.rows[at])}.", blocks)


def _parting(a: Run, b: Run, row: Row) -> str:
    first, second = ("the one that " + run.outcome for run in (a, b))
    if a.outcome == b.outcome or not (a.outcome and b.outcome):
        first, second = "A", "B"
    if row.first is None or row.second is None:
        who, call = (second, b.calls[row.second or 0]) if row.first is None else (
            first, a.calls[row.first]
        )  # fmt: skip
        return f"only {who} calls {code(call.tool)} here"
    one, other = a.calls[row.first], b.calls[row.second]
    if row.difference == "tool":
        return f"{first} calls {code(one.tool)}, and {second} {code(other.tool)}"
    if row.difference == "error":
        ends = [_ENDED[call.status or "ok"] for call in (one, other)]
        return f"{code(one.tool)} {ends[0]} in A, and {ends[1]} in B"
    named = [name for name in row.arguments if name]
    return f"{code(one.tool)} gets " + (f"another {listing(named)}" if named else "other input")


def _aligned_table(found: Alignment) -> pd.DataFrame:
    def column(values: Sequence[object], side: int) -> list[object]:
        places = (row.second if side else row.first for row in found.rows)
        return [None if at is None else values[at] for at in places]

    table = pd.DataFrame(index=range(len(found.rows)))
    for side, (name, run) in enumerate(zip("AB", found.runs, strict=True)):
        table[name] = pd.array(column(range(1, len(run.calls) + 1), side), "Int64")
        table[f"{name} calls"] = column([call.tool for call in run.calls], side)
    words = [_worded(row) for row in found.rows]
    if (at := found.first_difference) is not None:
        words[at] = f"▶ First: {words[at]}"
    table["Difference"] = words
    for side, (name, run) in enumerate(zip("AB", found.runs, strict=True)):
        table[f"Error in {name}"] = column(_errors(run), side)
    return _filled(table)


def _worded(row: Row) -> str:
    if row.difference == "arguments":
        return f"argument{'s' * (len(row.arguments) != 1)} {', '.join(row.arguments)}".strip()
    words = {"tool": "another tool", "error": "another result", "none": ""}
    return (words | {"only_first": "only in A", "only_second": "only in B"})[row.difference]


def run_table(log: Log, episodes: Ints, **columns: Ints) -> pd.DataFrame:
    """A row for each run, with the given ``columns`` between its outcome and its request."""
    rows = log.episodes.iloc[episodes]
    table = {"Run": rows["id"].tolist(), "Outcome": outcomes(log, episodes), **columns}
    return _filled(pd.DataFrame(table | {"Request": list(map(one_line, rows["task_text"]))}))


def listed_section(log: Log, found: Listed, tool: str | None = None) -> Section:
    """The runs that call a ``tool``, or any tool."""
    runs, table = count(found.runs, "run"), found.table
    what = code(tool) if tool else "a tool"
    if not found.runs:
        return Section(f"No run calls {what}.")
    columns = {"Calls": table["calls"].to_numpy()}
    answer = f"{runs} {'calls' if found.runs == 1 else 'call'} {what}"
    if found.with_errors:
        columns["Errors"] = table["errors"].to_numpy()
        answer += f", and in {found.with_errors:,} {'it' if tool else 'one'} returns an error"
    frame = run_table(log, table["episode"].to_numpy(), **columns)
    caption = "The most errors first, then the worst outcomes."
    caption += f" These are the first {len(table):,}." * (found.runs > len(table))
    private = frame.columns.intersection(["Request"]).tolist()
    return Section(f"{answer}.", [Table("", frame, caption, private=private)])
