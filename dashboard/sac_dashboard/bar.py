"""The row above every page: the dataset, its filters and its settings."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import streamlit as st

from sac_analysis.features.evidence import find_users
from sac_analysis.logs.store.datasets import datasets
from sac_analysis.words import code, count, listing
from sac_dashboard import state
from sac_dashboard.text import markdown

MOST_VALUES = 200  # a label with more is an id, and no use as a filter
_ROWS = {"good": "Good episodes", "all": "All episodes", "advantage": "All, weighted by outcome"}
_HERE = {  # the settings that the bar has a control for
    "coverage": "Coverage target",
    "risk": "Risk allowed",
    "success_at": "Success is a reward of at least",
    "user_label": "The label that names users",
    "rows": "Learn from",
    "history": "Let the model see the previous step",
    "robust": "Set suspect episodes aside",
    "seed": "Seed",
}
_ELSEWHERE = {  # the others, which it lists while they are in force
    "pins": "Always keep",
    "max_tools": "Most tools to keep",
    "max_tokens": "Most definition tokens to keep",
    "hard_cut": "Hard cut",
    "lam": "λ picked on the Path",
    "cheapest": "Keep the cheapest list",
    "client": "Client",
    "aliases": "Names mapped to catalog tools",
    "dismiss_off_catalog": "Other names are not catalog tools",
    "offered_throughout": "The whole catalog was always on offer",
    "same_users": "No other users will come",
    "typical": "This period is typical",
    "router_limit": "Most tools for one request",
    "embeddings": "Embedding model",
    "success_value": "A success is worth",
    "model": "Prices of the model",
    "token_price": "A million input tokens cost",
    "cached_price": "A million cached tokens cost",
    "call_price": "A tool call costs",
    "second_price": "A second of waiting costs",
    "states": "Kinds of task",
    "gamma": "Discount γ",
    "transition_lipschitz": "How far a belief error carries",
    "beta": "Temperature of the outcome weights",
    "budget": "Most tools in one step",
}


def draw() -> None:
    with st.container(horizontal=True, vertical_alignment="center"):
        _dataset_picker()
        # A popover closes when its label changes, so what is set is said beside them.
        filters = st.popover("Filters", key="filters", on_change="rerun")
        settings = st.popover("Settings", key="settings", on_change="rerun")
        st.caption(markdown(_summary()), width="content")
    if settings.open:
        with settings:
            _set_elsewhere()
            _settings()
    if filters.open:
        with filters:
            _filters()


def _summary() -> str:
    parts = [f"only {code(name)}: {listing(values)}" for name, values in state.filters().items()]
    if names := set(state.in_force()) - {"client"}:
        parts.append(count(len(names), "setting") + " changed")
    return " · ".join(parts)


def _dataset_picker() -> None:
    names = list(dict.fromkeys(["", *(saved.name for saved in datasets()), state.dataset()]))
    st.session_state["dataset_picker"] = state.dataset()
    st.selectbox(
        "Dataset",
        names,
        format_func=lambda name: name or state.EXAMPLE,
        key="dataset_picker",
        on_change=lambda: state.choose_dataset(st.session_state["dataset_picker"]),
        label_visibility="collapsed",
        width=280,
    )


def _filters() -> None:
    labels = state.whole_study().log.labels
    usable = [name for name in labels if 1 < len(labels[name].cat.categories) <= MOST_VALUES]
    if not usable:
        st.caption("This log has no label, such as model or variant, to filter by.")
    for name in usable:
        values, key = list(labels[name].cat.categories), f"filter_{name}"
        st.session_state[key] = [v for v in state.filters().get(name, []) if v in values]
        st.multiselect(
            markdown(code(name)),
            values,
            key=key,
            placeholder="All",
            on_change=_filter,
            args=(name,),
        )
    for name, wanted in state.filters().items():
        if name not in usable:  # from the address or the command line
            st.caption(markdown(f"Also {code(name)}: {listing(wanted)}"))
    if state.filters():
        st.button("Clear filters", on_click=state.update, kwargs={"where": {}})


def _filter(name: str) -> None:
    wanted = state.filters() | {name: st.session_state[f"filter_{name}"]}
    state.update(where={column: values for column, values in wanted.items() if values})


def _settings() -> None:
    def ask(widget: Callable[..., Any], name: str, **options: Any) -> None:
        state.setting(widget, name, _HERE[name], **options)

    ask(
        st.slider, "coverage", min_value=0.01, max_value=1.0, step=0.01, format="percent",
        help="The share of good episodes that the kept tools must serve on their own.",
    )  # fmt: skip
    ask(
        st.slider, "risk", min_value=0.001, max_value=0.999, step=0.001, format="percent",
        help="The share of new tasks that may want a dropped tool.",
    )  # fmt: skip
    ask(st.number_input, "success_at", value=None, placeholder="Chosen from the log")
    log = state.whole_study().log
    ask(
        st.selectbox, "user_label", index=None, placeholder=find_users(log)[0] or "None found",
        options=list(dict.fromkeys(filter(None, [state.settings().user_label, *log.labels]))),
        help="Or tenants, or teams. Promises are then tested on users that the fit has not seen.",
    )  # fmt: skip
    ask(st.selectbox, "rows", options=list(_ROWS), format_func=_ROWS.get)
    ask(
        st.toggle, "history",
        help="When ranking tools, SAC then allows for what the agent had just called.",
    )  # fmt: skip
    ask(
        st.toggle, "robust",
        help="Those whose outcomes look corrupt, as in an outage. Conditions lists them.",
    )  # fmt: skip
    ask(st.number_input, "seed", min_value=0, help="Decides how tasks are split for checks.")
    st.button("Reset these to their defaults", on_click=state.reset, args=tuple(_HERE))


def _set_elsewhere() -> None:
    others = {name: value for name, value in state.in_force().items() if name not in _HERE}
    if others:
        with st.expander(f"{len(others)} set on other pages"):
            _list(others)


def _list(settings: dict[str, Any]) -> None:
    for name, value in settings.items():
        values = value if isinstance(value, tuple) else () if value is True else [value]
        shown = [" → ".join(item) if isinstance(item, tuple) else item for item in values]
        title = _ELSEWHERE.get(name) or name.replace("_", " ").capitalize()
        with st.container(horizontal=True, vertical_alignment="center"):
            st.markdown(markdown(title + f": {listing(shown)}" * bool(shown)), width="stretch")
            st.button("Clear", key=f"clear_{name}", on_click=state.reset, args=(name,))
