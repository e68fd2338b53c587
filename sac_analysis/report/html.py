"""The report: one HTML file that makes no request."""

from __future__ import annotations

import itertools
from importlib.metadata import version
from importlib.resources import files
from typing import TYPE_CHECKING

import msgspec
from jinja2 import Environment, StrictUndefined
from markupsafe import Markup
from plotly.io import to_html
from plotly.offline import get_plotlyjs

from sac_analysis.report.blocks import STATUS_WORDS, Chart, text_rows
from sac_analysis.report.charts import PLOT_CONFIG
from sac_analysis.report.pages.registry import REPORT
from sac_analysis.verdict.verdict import VERDICTS
from sac_analysis.words import spans

if TYPE_CHECKING:
    from sac_analysis.study import Study

MOST_ROWS = 5_000  # of any table; the CSV export has every tool


def report(study: Study, quote_requests: bool) -> str:
    """Every page's sections. A section that the log cannot answer says what it lacks."""
    verdict = study.verdict()
    chapters = {
        page: {title: step.attempt() for title, step in sections(study).items()}
        for page, sections in REPORT.items()
    }
    numbers = itertools.count()

    def plot(chart: Chart) -> Markup:
        options = {"include_plotlyjs": False, "full_html": False, "config": PLOT_CONFIG}
        return Markup(to_html(chart.figure, div_id=f"chart-{next(numbers)}", **options))

    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.filters |= {"sentence": _sentence, "kind": lambda block: type(block).__name__}
    template = (files("sac_analysis.report") / "report.html.jinja").read_text("utf-8")
    return environment.from_string(template).render(
        basis=verdict.basis,
        settings=msgspec.structs.asdict(verdict.settings),
        notes=study.log.notes,
        chapters=chapters,
        version=version("sac-analysis"),
        plotly=Markup(get_plotlyjs()),
        plot=plot,
        rows=lambda table: text_rows(table, MOST_ROWS, quote_requests),
        statuses=STATUS_WORDS,
        verdicts=VERDICTS,
    )


def _sentence(text: object) -> Markup:
    return Markup("").join(
        Markup("<code>{}</code>").format(piece) if is_code else piece
        for piece, is_code in spans(str(text))
    )
