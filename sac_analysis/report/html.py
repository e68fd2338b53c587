"""The report: one HTML file that makes no request."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from importlib.resources import files
from typing import TYPE_CHECKING

import msgspec
import pandas as pd
from jinja2 import Environment, StrictUndefined
from markupsafe import Markup, escape
from plotly.io import to_html
from plotly.offline import get_plotlyjs

from sac_analysis.diagnostics.runs.alignment import open_run
from sac_analysis.logs.summary import summarize
from sac_analysis.report.blocks import (
    STATUS_WORDS,
    Chart,
    Section,
    Table,
    holds_runs,
    names_runs,
    text_rows,
)
from sac_analysis.report.charts import PLOT_CONFIG
from sac_analysis.report.pages.calls import bare_run
from sac_analysis.report.pages.registry import REPORT
from sac_analysis.verdict.verdict import VERDICTS
from sac_analysis.words import renamed, short_ids, spans

if TYPE_CHECKING:
    from sac_analysis.study import Study

MOST_ROWS = 5_000  # of any table; the CSV export has every tool
MOST_RUNS, LINKED_ROWS = 100, 10  # runs that the file holds; rows of a table whose runs it takes


def report(study: Study, quote_requests: bool) -> str:
    """Every page's sections. A section that the log cannot answer says what it lacks."""
    verdict = study.verdict()
    chapters = {
        page: {title: step.attempt() for title, step in sections(study).items()}
        for page, sections in REPORT.items()
    }
    numbers, links = itertools.count(), _Links(study)

    def plot(chart: Chart) -> Markup:
        options = {"include_plotlyjs": False, "full_html": False, "config": PLOT_CONFIG}
        return Markup(to_html(chart.figure, div_id=f"chart-{next(numbers)}", **options))

    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.filters |= {"sentence": links.sentence, "kind": lambda block: type(block).__name__}
    template = (files("sac_analysis.report") / "report.html.jinja").read_text("utf-8")
    return environment.from_string(template).render(
        basis=verdict.basis,
        settings=msgspec.structs.asdict(verdict.settings),
        notes=study.log.notes,
        chapters=chapters,
        version=version("sac-analysis"),
        plotly=Markup(get_plotlyjs()),
        plot=plot,
        rows=partial(links.rows, private=quote_requests),
        links=links,
        statuses=STATUS_WORDS,
        verdicts=VERDICTS,
    )


class _Links:
    """Links to the runs and tools that the report names, which its last two chapters then hold."""

    def __init__(self, study: Study) -> None:
        self._log = replace(study.log, dataset="")  # so that no kept argument or result is read
        self._ids = pd.Index(study.log.episodes["id"])
        self._called = summarize(study.log).called.set_index("id")
        self._short = short_ids(study.log.tools["id"].tolist())
        self._long = {short: tool for tool, short in self._short.items()}
        self._runs: dict[str, int] = {}
        self._tools: dict[str, int] = {}
        self._callers: dict[str, list[str]] = {}

    def _link(self, name: str, shown: Markup, may_be_run: bool) -> Markup:
        if (tool := self._long.get(name, name)) in self._called.index:
            target = f"tool-{self._tools.setdefault(tool, len(self._tools))}"
        elif may_be_run and (name in self._runs or self._has_room_for(name)):
            target = f"run-{self._runs.setdefault(name, len(self._runs))}"
        else:
            return shown
        return Markup('<a href="#{}">{}</a>').format(target, shown)

    def _has_room_for(self, run: str) -> bool:
        return len(self._runs) < MOST_RUNS and run in self._ids

    def sentence(self, text: object) -> Markup:
        of_runs = names_runs(text := str(text))
        return Markup("").join(
            self._link(piece, Markup("<code>{}</code>").format(piece), of_runs)
            if is_code
            else piece
            for piece, is_code in spans(renamed(text, self._short))
        )

    def rows(self, table: Table, private: bool) -> tuple[list[str], list[list[Markup]]]:
        headers, rows = text_rows(table, MOST_ROWS, private)
        of_runs = list(map(holds_runs, headers))
        return headers, [
            [
                self._link(
                    cell, escape(self._short.get(cell, cell)), is_run and place < LINKED_ROWS
                )
                for cell, is_run in zip(row, of_runs, strict=True)
            ]
            for place, row in enumerate(rows)
        ]

    def runs(self) -> Iterator[tuple[str, Section]]:
        """Call it after the chapters are drawn, and before `tools`."""
        for name in list(self._runs):
            run = open_run(self._log, name)
            for tool in {call.tool for call in run.calls}:
                self._callers.setdefault(tool, []).append(name)
            yield name, bare_run(run)

    def tools(self) -> Iterator[tuple[str, int, int, list[Markup]]]:
        """Each with its calls, its failed calls, and links to a few of its runs."""
        counts = self._called.loc[list(self._tools), ["calls", "failed_calls"]]
        for name, calls, failed in counts.itertuples():
            runs = self._callers.get(name, [])[:3]
            yield name, calls, failed, [self._link(run, escape(run), True) for run in runs]
