"""Which tools are mistaken for which, which are skipped, and why calls fail; with their runs."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from sac_analysis.arrays import Ints
from sac_analysis.diagnostics.runs.alignment import show_runs
from sac_analysis.errors import Lacks
from sac_analysis.findings.finding import Finding, Findings
from sac_analysis.findings.slips import Slips
from sac_analysis.logs.log import Log
from sac_analysis.report import charts
from sac_analysis.report.blocks import Beside, Block, Chart, Code, Details, Section, Table, Text
from sac_analysis.report.pages.calls import private_table, run_table, runs_section
from sac_analysis.report.pages.findings import finding_blocks
from sac_analysis.words import code, count, short_id

MOST_CELLS, MOST_SIDE = 24, 7  # of the matrix, so that it fits on the first screen
MOST_SENTENCES, MOST_RUNS = 3, 2_000
SHORT_MESSAGE = 60  # characters, for a headline
MOST_WORDS = 2_000  # of a description that are searched for a shared phrase
SHARED_WORDS = 5  # the shortest phrase that is worth pointing out in two descriptions
_BASES = {
    "reruns": "a failing run called {called} where a passing run called {wanted}",
    "expected": "a run called {called} where {wanted} was expected",
    "recovery": "{called} failed or returned nothing, and {wanted} came next",
}
_WEAKER = "That is weaker evidence than a passing and a failing run of one task would give."


def confusions_section(slips: Slips) -> Section:
    cells = slips.confusions
    if cells.empty:
        if slips.compared_tasks:
            return Section("No failing run calls one tool in place of another.", quiet=True)
        raise Lacks(
            "To find confused tools, rerun tasks under one `task_id` with a `reward`, or add an "
            "`expected_tool` column."
        )
    found, shown = cells[cells["found"]], _matrix_cells(cells)
    bases = "; or ".join(_BASES[basis] for basis in shown["basis"].unique())
    chart = Chart(
        "",
        partial(_draw_matrix, shown),
        f"Tasks in which {bases.format(called='one tool', wanted='the other')}. Orange is a clear "
        "mix-up; grey may be chance, or harmless.",
        [_target(cell) for cell in shown.itertuples()],
    )
    names = {"called": "Called", "wanted": "In place of"}
    table = Details(f"Every mix-up ({len(cells):,})", [_slip_table(cells, names)])
    if found.empty:
        return Section("No tool is clearly mistaken for another.", [chart, table], quiet=True)
    first, *others = found.head(1 + MOST_SENTENCES).itertuples()
    lead = Text(
        f"The reverse happened in {count(first.reverse_tasks, 'task')}.", opens=_target(first)
    )
    more = [Text(f"It also calls {_in_place(cell)}.", opens=_target(cell)) for cell in others]
    return Section(f"The agent calls {_in_place(first)}.", [chart, lead, *more, table])


def _target(cell: Any) -> dict[str, str]:
    return {"called": cell.called, "wanted": cell.wanted}


def _in_place(cell: Any) -> str:
    return f"{code(cell.called)} in place of {code(cell.wanted)} in {count(cell.tasks, 'task')}"


def _matrix_cells(cells: pd.DataFrame) -> pd.DataFrame:
    """The cells among the tools of the clearest mix-ups."""
    cells = cells.sort_values("found", ascending=False, kind="stable")
    leading = cells.head(MOST_CELLS)
    for side in ("called", "wanted"):
        leading = leading[leading[side].isin(leading[side].unique()[:MOST_SIDE])]
    return cells[cells["called"].isin(leading["called"]) & cells["wanted"].isin(leading["wanted"])]


def _draw_matrix(cells: pd.DataFrame) -> go.Figure:
    """Squares of one scatter trace, since a heatmap's cells cannot be clicked."""
    (row, called), (column, wanted) = (pd.factorize(cells[side]) for side in ("called", "wanted"))
    strength = 0.15 + 0.7 * np.sqrt(cells["tasks"] / cells["tasks"].max())
    alphas = np.where(cells["found"], np.maximum(strength, 0.75), strength / 4)
    hues = np.where(cells["found"], "230, 159, 0", "138, 144, 153")
    colours = [f"rgba({hue}, {alpha:.2f})" for hue, alpha in zip(hues, alphas, strict=True)]
    inks = np.where(cells["found"], "black", charts.GREY)
    chart = charts.figure("…in place of this", "The agent calls this…")
    chart.add_scatter(
        x=column, y=row, mode="markers+text", text=[f"{n:,}" for n in cells["tasks"]],
        marker={"symbol": "square", "size": 32, "color": colours}, showlegend=False,
        textfont={"size": 13, "weight": 600, "color": inks},
        customdata=cells[["called", "wanted"]].map(charts.label).to_numpy(),
        hovertemplate="%{customdata[0]}<br>in place of %{customdata[1]}<extra></extra>",
    )  # fmt: skip
    charts.name_rows(chart, called)
    lines = {"showgrid": True, "zeroline": False, "fixedrange": True}
    chart.update_xaxes(
        tickvals=list(range(len(wanted))), ticktext=list(map(_folded, wanted)), side="top",
        range=[-0.5, max(len(wanted), 4) - 0.5], tickfont_size=11, tickangle=0, **lines,
    )  # fmt: skip
    chart.update_yaxes(title_standoff=15, **lines)
    chart.update_layout(height=max(220, 105 + 36 * len(called)), dragmode=False)
    return chart


def _folded(tool: str, width: int = 16) -> str:
    """A long name on up to three lines, broken after its separators."""
    lines = [""]
    for piece in re.split(r"(?<=[/._-])", short_id(tool)):
        if lines[-1] and len(lines[-1] + piece) > width:
            lines.append("")
        lines[-1] += piece
    return "<br>".join(charts.label(line, width + 6) for line in lines[-3:])


def _slip_table(slips: pd.DataFrame, names: dict[str, str]) -> Table:
    counts = {"tasks": "Tasks", "reverse_tasks": "The reverse", "found": "Clear"}
    frame = slips[[*names, *counts]].rename(columns=names | counts)
    for side, header in enumerate(("Failing run", "Passing run")):
        frame[header] = [(pairs[0][side] or None) if pairs else None for pairs in slips["pairs"]]
    return Table("", frame.dropna(axis="columns", how="all"))


def skips_section(slips: Slips) -> Section:
    if not slips.compared_tasks:
        raise Lacks("No task has both a passing and a failing run, so no skip can show.")
    skips = slips.skips.assign(before=[tools[0] for tools in slips.skips["before"]])
    table = _slip_table(skips, {"skipped": "Skipped", "before": "Before"})
    found = skips[skips["found"]]
    if found.empty:
        return Section("No step is clearly skipped.", [table], quiet=True)
    lines = [
        Text(
            f"{code(row.skipped)}, before {code(row.before)}: {count(row.tasks, 'task')}, against "
            f"{row.reverse_tasks:,} where a passing run skips it.",
            opens=dict(zip(("run", "other"), row.pairs[0], strict=True)) if row.pairs else None,
        )
        for row in found.head(1 + MOST_SENTENCES).itertuples()
    ]
    return Section(
        f"Failing runs skip {count(len(found), 'tool')} that passing runs call.",
        [*lines, Details(f"Every skipped tool ({len(skips):,})", [table])],
    )


def errors_section(log: Log, causes: pd.DataFrame) -> Section:
    if causes.empty:
        if log.calls["error"].isna().all():
            raise Lacks("The log does not say which calls failed. Add a `tool_error` column.")
        return Section("No call returned an error.", quiet=True)
    frame = pd.DataFrame(
        {
            "Tool": causes["tool"],
            "Message": causes["pattern"].replace("", None),
            "Errors": causes["errors"],
            "Of its calls": causes["errors"] / causes["tool_calls"],
            "Example run": [ids[0] if len(ids) else None for ids in causes["examples"]],
            "Tasks": causes["tasks"],
            "Retry worked": [
                f"{row.recovered:,} of {row.retried:,}" if row.retried else None
                for row in causes.itertuples()
            ],
            "Retry changed": causes["changed_argument"].replace("", None),
        }
    ).dropna(axis="columns", how="all")
    caption = "Numbers, ids and paths are masked. A message is kept only if three tasks have it."
    table = Table("", frame, caption * ("Message" in frame), percent=["Of its calls"])
    return Section(_most_errors(causes), [table])


def _most_errors(causes: pd.DataFrame) -> str:
    """The tool with the most errors of any cause, and their message if most have it."""
    own = causes[causes["tool"] == causes.groupby("tool", sort=False)["errors"].sum().idxmax()]
    first, errors = own.iloc[0], own["errors"].sum()
    answer = (
        f"{errors:,} of {count(causes['errors'].sum(), 'error')} "
        f"{'comes' if errors == 1 else 'come'} from {code(first['tool'])}"
    )
    if 0 < len(first["pattern"]) <= SHORT_MESSAGE and first["errors"] > errors / 2:
        answer += f"{', mostly' * (len(own) > 1)} with {code(first['pattern'])}"
    return f"{answer}."


def addressed(findings: Findings) -> dict[str, Finding]:
    """Each by its name in an address, since its rank could change with the next import."""
    named: dict[str, Finding] = {}
    for finding in findings:
        name = " ".join([finding.kind, *finding.tools[:1]])
        while name in named:
            name += "+"
        named[name] = finding
    return named


def cell_section(log: Log, slips: Slips, called: str, wanted: str) -> Section:
    """One cell of the matrix: the two descriptions, and its runs."""
    cells = slips.confusions
    for cell in cells[(cells["called"] == called) & (cells["wanted"] == wanted)].itertuples():
        seen = _BASES[cell.basis].format(called="the first", wanted="the second")
        weight = (
            "a clear mix-up" if cell.found else "no clear mix-up: it may be chance, or harmless"
        )
        evidence = (
            f"In each, {seen}; the reverse happened in {count(cell.reverse_tasks, 'task')}. "
            f"That is {weight}. {_WEAKER * (cell.basis == 'recovery')}"
        )
        advice = Text("Say in each description when to use the other, then rerun.", "notice")
        blocks: list[Block] = [Text(evidence.strip()), *[advice] * bool(cell.found)]
        blocks += [*descriptions(log, [called, wanted]), *_examples(log, cell.pairs)]
        return Section(f"The agent calls {_in_place(cell)}.", blocks)
    raise Lacks(f"No run here calls {code(called)} in place of {code(wanted)}.")


def finding_section(log: Log, slips: Slips, finding: Finding) -> Section:
    """A finding with its action, the descriptions of its tools, and its runs."""
    pairs = finding.pairs or [(episode, "") for episode in finding.episodes]
    blocks = finding_blocks(finding)
    if finding.kind == "confusion":
        blocks += descriptions(log, finding.tools[:2])
    if finding.kind != "loading":  # which is about every run alike
        blocks += _examples(log, pairs)
    if finding.kind == "skipped":
        blocks.append(Details("The two descriptions", list(descriptions(log, finding.tools[:2]))))
    if len(episodes := _failing(slips, finding)) > len(pairs):
        every = private_table("", run_table(log, episodes[:MOST_RUNS]))
        part = f"The first {MOST_RUNS:,} of" if len(episodes) > MOST_RUNS else "All"
        blocks.append(Details(f"{part} {count(len(episodes), 'run')} that show it", [every]))
    return Section(finding.title, blocks)


def _failing(slips: Slips, finding: Finding) -> Ints:
    """Every episode with a finding's mix-up or skip. Other kinds keep only examples."""
    mixed, skips, rows = slips.confusions, slips.skips, []
    if finding.kind == "confusion":
        rows = mixed["failing"][(mixed[["called", "wanted"]] == finding.tools).all(axis=1)]
    elif finding.kind == "skipped":
        rows = skips["failing"][skips["skipped"] == finding.tools[0]]
    return next(iter(rows), np.zeros(0, np.int64))


def descriptions(log: Log, tools: Sequence[str]) -> Iterator[Block]:
    """Side by side, with the longest phrase that two of them share."""
    known = log.tools[log.tools["id"].isin(tools)].set_index("id")["description"]
    texts = [known.get(tool, "") for tool in tools]
    if not any(texts):
        if tools:
            yield Text("Add a catalog to see these tools' descriptions side by side.", "aside")
        return
    yield Beside(
        [
            [Text(code(tool)), Code(text) if text else Text("No description.", "aside")]
            for tool, text in zip(tools, texts, strict=True)
        ]
    )
    one, other = (text.split()[:MOST_WORDS] for text in (texts[0], texts[-1]))
    start, _, size = SequenceMatcher(None, one, other, autojunk=False).find_longest_match()
    if len(tools) == 2 and size >= SHARED_WORDS:
        shared = " ".join(one[start : start + size]).rstrip(".")
        yield Text(f"Both say {code(shared)}.", "aside")


def _examples(log: Log, pairs: Sequence[tuple[str, str]]) -> Iterator[Block]:
    """The runs to open, and the first pair aligned."""
    if not pairs:
        return
    ids, (bad, good) = log.episodes["id"], zip(*pairs, strict=True)
    among = ids[ids.isin(bad)]
    frame = run_table(log, among.index[pd.Index(among).get_indexer(bad)].to_numpy())
    if any(good):
        frame = frame.drop(columns="Outcome", errors="ignore").rename(
            columns={"Run": "Failing run"}
        )
        frame.insert(1, "Passing run", [run or None for run in good])
    yield private_table("Runs that show it", frame)
    first = runs_section(show_runs(log, bad[0], good[0] or None))
    title = "The first pair, aligned" if good[0] else "The first of them, call by call"
    yield Details(title, [Text(first.answer), *first.blocks], open=True)
