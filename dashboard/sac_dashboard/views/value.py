"""What does pruning cost?"""

import streamlit as st

from sac_analysis.report.pages import findings, value
from sac_dashboard import state, widgets

PRICES = {
    "success_value": (
        "A success is worth",
        "Or one unit of reward. Use the currency of the log's costs.",
    ),
    "token_price": ("A million input tokens cost", "With prompt caching, give the cached price."),
    "call_price": ("A tool call costs", "On top of the log's cost column, if it has one."),
    "second_price": ("A second of waiting costs", "Needs the log's latency_ms column."),
}
PRICED = "At your prices"

widgets.heading("What does pruning cost?")
study = state.current_study()
sections = value.sections(study)
cost, prices = st.container(), st.container()
# The controls come before any work, so that they stay while it runs.
with prices:
    widgets.topic(PRICED)
    for column, (name, (label, hint)) in zip(st.columns(len(PRICES)), PRICES.items(), strict=True):
        least = 1e-6 if name == "success_value" else 0.0
        limits = {"min_value": least, "max_value": 1e9, "step": 0.5, "format": "%g"}
        state.setting(column.number_input, name, f"{label} (\\$)", help=hint, **limits)
titles = list(sections)
with cost:
    done = widgets.answers({title: sections.pop(title) for title in titles[: titles.index(PRICED)]})
if done and widgets.answers(sections) and "result_size" in study.log.calls:
    by_tool = study.step(lambda s: findings.costs_section(s.tool_costs()))
    widgets.answers({"Where the bill goes": by_tool}, first=False)
