"""Draws the library's sections. Users' text stays text throughout."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import pandas as pd
import streamlit as st

from sac_analysis.cache import Step
from sac_analysis.errors import Lacks
from sac_analysis.report import blocks
from sac_analysis.report.charts import PLOT_CONFIG
from sac_analysis.report.pages.verdict import tool_evidence
from sac_analysis.study import Study
from sac_dashboard import jobs, state
from sac_dashboard.text import markdown

MOST_ROWS = 2_000  # sent to the browser at once; search reaches the rest
MOST_OPTIONS = 2_000  # offered in a picker; any other id or glob can be typed
SEARCH_FROM = 12
_BADGES: dict[str, Any] = {"holds": "blue", "fails": "orange"}


def heading(question: str) -> None:
    """The question that the page answers."""
    st.title(question, anchor=False)


def answers(sections: blocks.Sections) -> bool:
    """Draw each section as it finishes, or what the log lacks for it; say whether all have."""
    lacking: set[str] = set()
    for position, (title, step) in enumerate(sections.items()):
        top = st.container()
        try:
            section = jobs.result(step, title)
        except Lacks as lack:
            if str(lack) in lacking:
                continue
            lacking.add(str(lack))
            st.info(markdown(str(lack)))
        else:
            if section is None:
                return False
            show(section, title)
        if len(sections) > 1:
            with top:
                topic(title, divided=position > 0)
    return True


def topic(title: str, divided: bool = True) -> None:
    if divided:
        st.divider()
    st.caption(f"**{markdown(title.upper())}**")


def answer(step: Step[blocks.Section], title: str) -> bool:
    return answers({title: step})


def show(section: blocks.Section, key: str) -> None:
    lead(section)
    draw(section.blocks, key)


def lead(section: blocks.Section) -> None:
    st.subheader(markdown(section.answer), anchor=False)


def draw(parts: Sequence[blocks.Block], key: str) -> None:
    """``key`` must differ between calls on one page."""
    for position, block in enumerate(parts):
        _draw_block(block, f"{key}/{getattr(block, 'title', '')}", position)


def _draw_block(block: blocks.Block, key: str, position: int) -> None:
    match block:
        case blocks.Text(text, kind):
            styles: dict[str, Any] = {"aside": st.caption, "notice": st.info, "warning": st.warning}
            styles.get(kind, st.markdown)(markdown(text))
        case blocks.Metrics(items):
            for column, item in zip(st.columns(len(items), border=True), items, strict=True):
                column.metric(markdown(item.label), markdown(item.value))
                if item.note:
                    column.caption(markdown(item.note))
        case blocks.Chart(title, _, caption):
            _title(title)
            st.plotly_chart(block.figure, key=f"{key}/{position}", config=PLOT_CONFIG)
            _caption(caption)
        case blocks.Table():
            _table(block, key)
        case blocks.Code(text, language):
            st.code(text, language=language)
        case blocks.Card(title, status, inner):
            with st.container(border=True):
                badge = f":{_BADGES.get(status, 'gray')}-badge[{blocks.STATUS_WORDS[status]}]"
                st.markdown(f"**{markdown(title)}** &nbsp; {badge}")
                draw(inner, key)
        case blocks.Details(title, inner):
            folder = st.expander(markdown(title), key=key, on_change="rerun")
            if folder.open:
                with folder:
                    draw(inner, key)


def _title(title: str) -> None:
    if title:
        st.markdown(f"**{markdown(title)}**")


def _caption(caption: str) -> None:
    if caption:
        st.caption(markdown(caption))


def _table(table: blocks.Table, key: str) -> None:
    if table.frame.empty:
        return
    _title(table.title)
    frame = table.frame
    if len(frame) > SEARCH_FROM:
        wanted = st.text_input(
            "Search", key=f"{key}/search", placeholder="Search", label_visibility="collapsed"
        )
        frame = _matching(frame, wanted) if wanted else frame
    shown, has_tools = frame.head(MOST_ROWS), "Tool" in frame

    def choose() -> None:
        for row in st.session_state[f"{key}/grid"].selection.rows:
            st.session_state["chosen_tool"] = shown["Tool"].iloc[row]

    st.dataframe(
        shown.assign(**{name: 100 * shown[name] for name in table.percent}),
        hide_index=True,
        placeholder="",
        column_config=_formats(table) | _widths(shown),
        key=f"{key}/grid",
        on_select=choose if has_tools else "ignore",
        selection_mode="single-row",
    )
    notes = [table.caption, "Tick a row to see that tool's evidence." if has_tools else ""]
    if len(frame) > len(shown):
        notes.append(
            f"These are the first {len(shown):,} of {len(frame):,}; search finds the rest."
        )
    _caption(" ".join(filter(None, notes)))


def _matching(frame: pd.DataFrame, wanted: str) -> pd.DataFrame:
    found = pd.Series(False, index=frame.index)
    for _, column in frame.select_dtypes(exclude=["number", "bool"]).items():
        found |= column.astype(str).str.contains(wanted, case=False, regex=False, na=False)
    return frame[found]


def _formats(table: blocks.Table) -> dict[str, Any]:
    formats = {}
    for name, column in table.frame.select_dtypes("number").items():
        large = column.dtype.kind in "iu" or column.abs().fillna(0).max() >= 1000
        pattern = "%.1f%%" if name in table.percent else "%,d" if large else "%.3g"
        formats[name] = st.column_config.NumberColumn(format=pattern)
    return formats


def _widths(shown: pd.DataFrame) -> dict[str, Any]:
    """The grid sizes a column by its typical cell, which would cut off a rare flag."""
    if "Flags" not in shown or not shown["Flags"].notna().any():
        return {}
    return {"Flags": st.column_config.Column(width=20 + 7 * int(shown["Flags"].str.len().max()))}


def pins(study: Study) -> None:
    ids = study.log.tools["id"].head(min(MOST_OPTIONS, study.log.n_tools))
    state.setting(
        st.multiselect, "pins", "Always keep", accept_new_options=True,
        options=list(dict.fromkeys([*study.settings.pins, *ids])),
        placeholder="Choose tools, or type a pattern such as billing/*",
    )  # fmt: skip


def chosen_tool() -> None:
    """Open the evidence for the tool that was just ticked, if any."""
    if tool := st.session_state.pop("chosen_tool", None):
        _tool_dialog(tool)


@st.dialog("Evidence", width="large")
def _tool_dialog(tool: str) -> None:
    try:
        show(tool_evidence(state.current_study(), tool), "evidence")
    except Lacks as lack:
        st.info(markdown(str(lack)))
