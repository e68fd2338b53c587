"""What did the agent do? One run, two side by side, and lists of runs to open."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np
import pandas as pd
import plotly.graph_objects as go
import pyarrow as pa
import pyarrow.compute as pc
from rapidfuzz.distance import Prefix

from sac_analysis.arrays import Ints
from sac_analysis.diagnostics.runs.alignment import Alignment, Listed, Row, Run, outcomes
from sac_analysis.logs.log import Log
from sac_analysis.report import charts
from sac_analysis.report.blocks import Beside, Block, Chart, Code, Details, Section, Table, Text
from sac_analysis.words import code, count, listing, one_line

CONTEXT = 3  # shared calls that are shown before the first difference
CHART_FROM = 12  # calls; a shorter run is quicker to read as a table
MOST_LABELS, MOST_CHARTED = 4, 12
MOST_MARKS = 400  # side by side in one row of a run's chart
LONGEST_VALUE = 4_000  # characters of an argument that are shown in full
MOST_REPORTED = 100  # calls of a run
_STATUSES = {
    "ok": ("Call", "circle", charts.BLUE),
    "error": ("Error", "x", charts.RUST),
    "declined": ("Declined by the user", "diamond", charts.ORANGE),
}
_DIFFERENCES = {
    "none": "",
    "tool": "another tool",
    "arguments": "arguments",
    "error": "another result",
    "only_first": "only in A",
    "only_second": "only in B",
}
_DECLINED = "declined by the user"
_ENDED = {"ok": "worked", "error": "returned an error", "declined": "was declined"}


def runs_section(found: Alignment) -> Section:
    """One run, or two side by side."""
    return _one(*found.runs) if len(found.runs) == 1 else _two(found)


def bare_run(run: Run) -> Section:
    """Only its first tools and their errors, for a report that others will read."""
    calls = replace(run, calls=run.calls[:MOST_REPORTED], details=run.details[:MOST_REPORTED])
    table = {"Tool": [call.tool for call in calls.calls], "Error": _errors(calls)}
    frame = pd.DataFrame({"Call": range(1, len(calls.calls) + 1), **table})
    caption = f"The first {MOST_REPORTED} calls." * (len(run.calls) > MOST_REPORTED)
    return Section(_headline(run), [Table("", frame, caption)])


def _failed(run: Run) -> list[int]:
    return [at for at, call in enumerate(run.calls) if call.status == "error"]


def _headline(run: Run) -> str:
    answer = f"This run {f'{run.outcome} after' if run.outcome else 'made'} "
    answer += count(len(run.calls), "call")
    if failed := _failed(run):
        errors = "an error at" if len(failed) == 1 else f"{len(failed):,} errors. The first is"
        answer += f", with {errors} call {failed[0] + 1:,}, {code(run.calls[failed[0]].tool)}"
    return f"{answer}."


def _one(run: Run) -> Section:
    blocks: list[Block] = [*_request(run), Text(_about(run), "aside")]
    if len(run.calls) >= CHART_FROM:
        caption = "A larger mark is a larger result." * ("result_size" in run.details)
        blocks.append(Chart("", partial(_draw_run, run), caption))
    table = Table("", _call_table(run), marked=_failed(run), whole=True)
    return Section(_headline(run), [*blocks, table])


def private_table(title: str, runs: pd.DataFrame, caption: str = "") -> Table:
    """A table of runs, whose requests a report leaves out."""
    return Table(title, runs, caption, private=[name for name in runs if name == "Request"])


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
    if run.content:
        table["Arguments"] = [_start(given or "") for given, _ in run.content]
    for header, column in {"Result (characters)": "result_size", "Took (ms)": "latency_ms"}.items():
        if column in rows:
            table[header] = rows[column].round().astype("Int64")
    if "time" in rows:
        table["Time (UTC)"] = pc.strftime(pa.array(rows["time"]), "%T").to_pandas().str[:8]
    table["Cost"] = rows["cost"]
    if run.content:
        table["Result"] = [_start(result or "") for _, result in run.content]
    else:
        table["Arguments"] = [", ".join(dict(call.arguments or ())) for call in run.calls]
    for header, column in {"Starts": "invokes", "Sub-agent": "thread"}.items():
        if column in rows:
            table[header] = rows[column].astype("str")
    return _filled(table)


def _start(text: str, longest: int = 300) -> str:
    return text if len(text) <= longest else f"{text[: longest - 1]}…"


def _filled(table: pd.DataFrame) -> pd.DataFrame:
    return table.replace("", None).dropna(axis="columns", how="all")


def _errors(run: Run) -> list[str]:
    patterns = list(run.details.get("error_pattern", [""] * len(run.calls)))
    return [
        (pattern or "error") if call.status == "error" else _DECLINED * (call.status == "declined")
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
    # Of the marks that would cover each other in a long run, the largest is drawn.
    spots = pd.DataFrame({"x": tools.index * MOST_MARKS // len(tools), "y": row, "kind": status})
    drawn = ~spots.iloc[np.argsort(-area, kind="stable")].duplicated().sort_index().to_numpy()
    chart = charts.figure("Call")
    for kind, (name, symbol, colour) in _STATUSES.items():
        if len(at := np.flatnonzero(drawn & (status == kind))):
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
    blocks += [] if at is None else _values_beside(a, b, found.rows[at])
    table = _aligned_table(found)
    start = at - CONTEXT if at is not None and at > 2 * CONTEXT else 0
    if start:
        shared = Table("", _filled(table[:start]), whole=True)
        blocks.append(Details(f"The first {start:,} calls, which are the same", [shared]))
    hashed = [call.arguments is not None for call in (*a.calls, *b.calls)]
    caption = "This log has no arguments, so calls of one tool may still differ."
    if any(hashed):
        caption = "" if a.content else "To see the arguments' values, keep them when you import."
    marked = [] if at is None else [at - start]
    blocks.append(Table("", table[start:], caption, marked=marked, whole=True))
    if at is None:
        same = f"Both runs make the same {count(len(a.calls), 'call')}"
        known = any(hashed) and all(hashed)
        return Section(same + ", with the same arguments" * known + ".", blocks)
    return Section(f"They part at call {at + 1:,}: {_parting(a, b, found.rows[at])}.", blocks)


def _differing_values(a: Run, b: Run, row: Row) -> Iterator[tuple[str, str, str]]:
    """Each argument that differs, with its two values, if the dataset keeps them."""
    if row.arguments and row.first is not None and row.second is not None:
        one, other = a.values(row.first), b.values(row.second)
        for name in row.arguments:
            if name in one or name in other:
                yield name, one.get(name, "(not given)"), other.get(name, "(not given)")


def _values_beside(a: Run, b: Run, row: Row) -> list[Block]:
    def side(run: str, name: str, value: str) -> list[Block]:
        return [Text(f"{code(name or 'input')} in {run}"), Code(_start(value, LONGEST_VALUE))]

    return [
        Beside([side("A", name, one), side("B", name, other)])
        for name, one, other in islice(_differing_values(a, b, row), MOST_LABELS)
    ]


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
    a, b = found.runs
    places = np.array([[-1 if at is None else at for at in row[:2]] for row in found.rows], int)
    sides = list(zip("AB", found.runs, places.reshape(-1, 2).T, strict=True))
    table = pd.DataFrame(index=range(len(found.rows)))
    for name, run, place in sides:
        table[name] = pd.Series(place + 1, dtype="Int64").mask(place < 0)
        tools = np.array([*(call.tool for call in run.calls), None], object)
        table[f"{name} calls" + f" ({run.outcome})" * bool(run.outcome)] = tools[place]
    words = [
        _worded(a, b, row) if row.arguments else _DIFFERENCES[row.difference] for row in found.rows
    ]
    if (at := found.first_difference) is not None:
        words[at] = f"▶ First: {words[at]}"
    table["Difference"] = words
    for name, run, place in sides:
        table[f"Error in {name}"] = np.array([*_errors(run), None], object)[place]
    return _filled(table)


def _change(one: str, other: str) -> str:
    """Two values from shortly before they part, since paths and commands often start alike."""
    skipped = max(Prefix.similarity(one, other) - 12, 0) * (max(len(one), len(other)) > 32)
    return " → ".join("…" * bool(skipped) + _start(text[skipped:], 32) for text in (one, other))


def _worded(a: Run, b: Run, row: Row) -> str:
    values = [
        f"{name or 'input'}: {_change(one, other)}"
        for name, one, other in _differing_values(a, b, row)
    ]
    names = f"argument{'s' * (len(row.arguments) != 1)} {', '.join(row.arguments)}"
    return "; ".join(values) or names.strip()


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
    order = "most errors first, then the worst outcomes" if found.with_errors else ""
    caption = f"The {order or 'worst outcomes first'}." * bool(order or "Outcome" in frame)
    caption += f" These are the first {len(table):,}." * (found.runs > len(table))
    return Section(f"{answer}.", [private_table("", frame, caption.strip())])
