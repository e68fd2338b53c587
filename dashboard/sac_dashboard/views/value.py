"""What does each way of loading cost, and what does pruning lose?"""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import streamlit as st

from sac_analysis.bill.prices import Prices
from sac_analysis.bill.ways import Ways
from sac_analysis.errors import Lacks, SacError
from sac_analysis.report.blocks import Section
from sac_analysis.report.pages import findings, value
from sac_analysis.report.pages.ways import method, ways_section, ways_table
from sac_analysis.study import Study
from sac_analysis.words import count
from sac_dashboard import jobs, state, widgets
from sac_dashboard.text import markdown

TOKEN_PRICES = {"token_price": "A million input tokens", "cached_price": "A million cached tokens"}
STAKES = {
    "success_value": ("A success is worth", "Or one unit of reward."),
    "call_price": ("A tool call costs", "On top of the log's cost column, if it has one."),
    "second_price": ("A second of waiting costs", "Needs the log's latency_ms column."),
}
LIMITS: dict[str, Any] = {"max_value": 1e9, "step": 0.5, "format": "%g"}


def set_model(study: Study) -> None:
    change = dict.fromkeys(TOKEN_PRICES) | {"model": st.session_state["model"].strip() or None}
    try:
        study.replace(**change).prices()  # type: ignore[arg-type]
    except SacError as error:
        st.toast(markdown(str(error)))
    else:
        state.update(**change)


def set_token_prices() -> None:
    state.update(**{name: st.session_state[name] for name in TOKEN_PRICES})


def price_controls(study: Study) -> None:
    """Filled in with the prices in force."""
    prices = Prices(model=study.settings.model or "")
    with suppress(SacError):  # a link may name an unknown model, which the page says
        prices = study.prices()
    st.session_state.update(model=prices.model, token_price=prices.input, cached_price=prices.read)
    st.text_input(
        "The list prices of", key="model", on_change=set_model, args=(study,), placeholder="A model"
    )
    for name, label in TOKEN_PRICES.items():
        st.number_input(label, 0.0, key=name, on_change=set_token_prices, **LIMITS)
    for name, (label, hint) in STAKES.items():
        least = 1e-6 if name == "success_value" else 0.0
        state.setting(st.number_input, name, label, help=hint, min_value=least, **LIMITS)
    st.button("Use the log's own prices", on_click=state.reset, args=("model", *TOKEN_PRICES))


def actions(ways: Ways) -> None:
    if ways.advice == "router":
        st.page_link("views/router.py", label="Open the Router →")
    elif ways.advice in ("keep", "drop"):
        st.page_link("views/verdict.py", label="Get the config →")
    if (best := ways.priced.get("cheapest")) and best.available:
        size = count(best.tools or 0, "tool")
        st.button(
            f"Keep the cheapest list ({size})" if best.tools else "Defer every tool",
            type="primary" if ways.advice == "cheapest" else "secondary",
            on_click=state.update,
            kwargs={"cheapest": True, "lam": None, "hard_cut": False},
        )
    elif state.settings().cheapest:
        st.button(
            "Let the coverage target choose the list again",
            on_click=state.reset,
            args=("cheapest",),
        )
    with st.popover("Savings, assumptions and the list"):
        widgets.draw([replace(ways_table(ways), caption=""), *method(ways)], "method")


def priced(study: Study, with_router: bool) -> Ways:
    return study.ways() if with_router else study.plain_ways()


def summary(study: Study, with_router: bool) -> Section:
    return ways_section(priced(study, with_router), with_buttons=True)


widgets.heading("What is the cheapest way to load tools?")
study = state.current_study()
sections, with_router = value.sections(study), study.step(Study.ways)
routed, top = with_router.ready, st.container()
# The controls come before any work, so that they stay while it runs.
row = st.container(horizontal=True, vertical_alignment="center")
buttons = row.container(horizontal=True, vertical_alignment="center", width="content")
if (fold := row.popover("Change the prices", key="prices", on_change="rerun")).open:
    with fold:
        price_controls(study)
with top:
    if not widgets.answer(study.step(summary, routed), value.WAYS):
        st.stop()
with buttons, suppress(Lacks):
    actions(priced(study, routed))
del sections[value.WAYS]
theory = {value.THEORY: sections.pop(value.THEORY)}
if "result_size" in study.log.calls:
    sections["What results cost"] = study.step(lambda s: findings.costs_section(s.tool_costs()))
if widgets.answers(sections, first=False):
    with top, suppress(Lacks):
        if not routed and jobs.result(with_router, "Pricing the router") is not None:
            st.rerun()
    widgets.answers(theory, first=False)
