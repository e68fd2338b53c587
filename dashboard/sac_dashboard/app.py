"""The dashboard's frame: navigation, the shared bar, and the one place that shows errors."""

import streamlit as st

from sac_analysis.errors import Lacks, SacError
from sac_analysis.logs.store.datasets import datasets
from sac_analysis.words import code, listing
from sac_dashboard import links, state
from sac_dashboard.text import markdown

GROUPS = {
    "": ["Overview", "Data"],
    "Diagnose": ["Runs", "Stability", "Value", "Belief"],
    "Act": ["Verdict", "Router", "Compare"],
    "The model": ["Path", "Conditions", "Lab"],
}
STYLE = """<style>
.stMainBlockContainer { max-width: 78rem; padding-top: 4rem }
[data-testid=stSidebarHeader]::before { content: "SAC"; font-size: 1.5rem; font-weight: 700 }
[data-testid=stMain] a:has(> code) {
  text-decoration: underline 1px rgb(43 127 195 / 35%); text-underline-offset: 0.3em
}
:has(> .st-key-script) { display: none }
[data-testid=stCaptionContainer] { opacity: 0.75 }
</style>"""
MOST_VALUES = 200  # a label with more is an id, and no use as a filter
_ROWS = {"good": "Good episodes", "all": "All episodes", "advantage": "All, weighted by outcome"}


def _bar() -> None:
    """The row above every page: dataset, filters and settings."""
    with st.container(horizontal=True, vertical_alignment="center"):
        _dataset_picker()
        active = len(state.filters())
        filters = st.popover(
            f"Filters ({active})" if active else "Filters", key="filters", on_change="rerun"
        )
        settings = st.popover("Settings", key="settings", on_change="rerun")
    if settings.open:
        with settings:
            _settings()
    if filters.open:
        with filters:
            _filters()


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
    share = {"step": 0.01, "format": "percent"}
    state.setting(
        st.slider, "coverage", "Coverage target", min_value=0.01, max_value=1.0, **share,
        help="The share of good episodes that the kept tools must serve on their own.",
    )  # fmt: skip
    state.setting(
        st.slider, "risk", "Risk allowed", min_value=0.001, max_value=0.999, step=0.001,
        format="percent", help="The share of new tasks that may want a dropped tool.",
    )  # fmt: skip
    state.setting(
        st.number_input, "success_at", "Success is a reward of at least", value=None,
        placeholder="Chosen from the log",
    )  # fmt: skip
    state.setting(st.selectbox, "rows", "Learn from", options=list(_ROWS), format_func=_ROWS.get)
    state.setting(
        st.toggle, "history", "Let the model see the previous step",
        help="When ranking tools, SAC then allows for what the agent had just called.",
    )  # fmt: skip
    state.setting(
        st.toggle, "robust", "Set suspect episodes aside",
        help="Those whose outcomes look corrupt, as in an outage. Conditions lists them.",
    )  # fmt: skip
    state.setting(
        st.number_input, "seed", "Seed", min_value=0, help="Decides how tasks are split for checks."
    )
    st.button("Reset all settings", on_click=state.reset_settings)


st.set_page_config(page_title="SAC", page_icon="✂️", layout="wide", initial_sidebar_state=200)
st.html(STYLE)
page = st.navigation(
    {
        group: [
            st.Page(f"views/{title.lower()}.py", title=title, default=title == "Overview")
            for title in titles
        ]
        for group, titles in GROUPS.items()
    },
    expanded=True,
)
try:
    state.write_address()
    links.start()
    _bar()
    page.run()
except SacError as error:
    (st.info if isinstance(error, Lacks) else st.error)(markdown(str(error)))
