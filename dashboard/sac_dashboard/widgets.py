"""Draws the library's sections. Users' text stays text throughout."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import pandas as pd
import streamlit as st

from sac_analysis.cache import Step
from sac_analysis.errors import Lacks
from sac_analysis.report import blocks
from sac_analysis.report.charts import BLUE, PLOT_CONFIG, SKY
from sac_analysis.study import Study
from sac_analysis.words import short_id
from sac_dashboard import jobs, links, state
from sac_dashboard.text import code_block, markdown

MOST_ROWS = 300  # sent to the browser at once; search reaches the rest
MOST_OPTIONS = 2_000  # offered in a picker; any other id or glob can be typed
MOST_STYLED = 6_000  # cells, each of which Streamlit takes some 20 µs to colour
WIDEST_TEXT, WIDEST_LINK = 340, 480  # pixels
SEARCH_FROM = 12
LONGEST_RUN_ID = 32  # characters; a longer one shows its two ends
_UUID_START = re.compile(r"([0-9a-f]{8})(?:-[0-9a-f]{4}){3}-[0-9a-f]{8}")
_BADGES: dict[str, Any] = {"holds": "blue", "fails": "orange"}


def heading(question: str) -> None:
    """The question that the page answers."""
    st.title(question, anchor=False)


def answers(sections: blocks.Sections, first: bool = True) -> bool:
    """Draw each section as it finishes, and say whether all have.

    Those that say nothing on this log come last, folded. Unless ``first``, others stand above.
    """
    quiet: dict[str, blocks.Section] = {}
    lacking: dict[str, str] = {}
    for title, step in sections.items():
        top = st.container()
        try:
            section = jobs.result(step, title)
        except Lacks as lack:
            lacking.setdefault(str(lack), title)
            continue
        if section is None:
            return False
        if section.quiet:
            quiet[title] = section
            continue
        if not first:
            with top:
                topic(title)
        show(section, title)
        first = False
    for title, section in quiet.items():
        draw([blocks.Details(section.answer, section.blocks)], title)
    for reason, title in lacking.items():
        if first:
            st.info(markdown(reason))
        else:
            st.caption(markdown(f"{title}: {reason}"))
    return True


def topic(title: str) -> None:
    st.divider()
    st.caption(f"**{markdown(title.upper())}**")


def answer(step: Step[blocks.Section], title: str) -> bool:
    return answers({title: step})


def show(section: blocks.Section, key: str) -> None:
    lead(section)
    draw(section.blocks, key)


def lead(section: blocks.Section) -> None:
    st.subheader(links.linked(section.answer), anchor=False)


def draw(parts: Sequence[blocks.Block], key: str) -> None:
    """``key`` must differ between calls on one page."""
    for position, block in enumerate(parts):
        _draw_block(block, f"{key}/{getattr(block, 'title', '')}", position)


def _draw_block(block: blocks.Block, key: str, position: int) -> None:
    match block:
        case blocks.Text(text, kind, opens):
            styles: dict[str, Any] = {"aside": st.caption, "notice": st.info, "warning": st.warning}
            more = f" {links.link('See the runs →', **opens)}" if opens else ""
            styles.get(kind, st.markdown)(links.linked(text) + more)
        case blocks.Metrics(items):
            with st.container(key=f"metrics/{key}/{position}"):
                columns = st.columns(len(items), border=True)
            for column, item in zip(columns, items, strict=True):
                card = column.container(gap=None)
                card.metric(markdown(item.label), markdown(item.value))
                if item.note:
                    card.caption(markdown(item.note))
        case blocks.Chart(title, _, caption):
            _title(title)
            _chart(block, f"{key}/{position}")
            _caption(caption + " Click a cell for its runs." * _is_matrix(block))
        case blocks.Table():
            _table(block, key if block.title else f"{key}{position}")
        case blocks.Code(text, language):
            code_block(text, language)
        case blocks.Beside(sides):
            for place, column in enumerate(st.columns(len(sides))):
                with column:
                    draw(sides[place], f"{key}/{position}/{place}")
        case blocks.Card(title, status, inner):
            with st.container(border=True):
                badge = f":{_BADGES.get(status, 'gray')}-badge[{blocks.STATUS_WORDS[status]}]"
                st.markdown(f"**{markdown(title)}** &nbsp; {badge}")
                draw(inner, key)
        case blocks.Details(title, inner, is_open):
            folder = st.expander(markdown(title), is_open, key=key, on_change="rerun")
            if folder.open:
                with folder:
                    draw(inner, key)


def _title(title: str) -> None:
    if title:
        st.markdown(f"**{markdown(title)}**")


def _caption(caption: str) -> None:
    if caption:
        st.caption(links.linked(caption))


def _is_matrix(chart: blocks.Chart) -> bool:
    return any("called" in target for target in chart.targets)


def _chart(chart: blocks.Chart, key: str) -> None:
    def follow() -> None:
        for index in st.session_state[key].selection.point_indices[:1]:
            links.follow(**chart.targets[index])

    on_select: Any = follow if chart.targets else "ignore"
    # A matrix cannot shrink, so on a narrow screen it scrolls.
    place = st.container(key=f"matrix/{key}") if _is_matrix(chart) else st
    place.plotly_chart(
        chart.figure, key=key, config=PLOT_CONFIG, on_select=on_select, selection_mode="points"
    )


def _table(table: blocks.Table, key: str) -> None:
    if table.frame.empty:
        return
    _title(table.title)
    frame = table.frame
    if len(frame) > SEARCH_FROM and not frame.select_dtypes(exclude=["number", "bool"]).empty:
        wanted = st.text_input(
            "Search", key=f"{key}/search", placeholder="Search", label_visibility="collapsed",
            width=WIDEST_TEXT,
        )  # fmt: skip
        frame = _matching(frame, wanted) if wanted else frame
    shown = frame if table.whole else frame.head(MOST_ROWS)
    kinds = links.columns(shown)
    cells = shown.assign(
        **{name: 100 * shown[name] for name in table.percent},
        **{name: _button_labels(shown[name], kind) for name, kind in kinds.items()},
    )
    st.dataframe(
        _styled(cells, list(kinds), table.frame.index[list(table.marked)]),
        width="content",
        hide_index=True,
        placeholder="",
        column_config=_formats(table) | _widths(shown) | _buttons(shown, cells, kinds, key),
        key=f"{key}/grid",
    )
    notes = [table.caption]
    if len(frame) > len(shown):
        notes.append(
            f"These are the first {len(shown):,} of {len(frame):,}; search finds the rest."
        )
    _caption(" ".join(filter(None, notes)))


def _button_labels(ids: pd.Series, kind: str) -> pd.Series:
    def label(text: str) -> str | None:
        if kind == "tool":
            text = short_id(text)
        elif len(text := _UUID_START.sub(r"\1…", text)) > LONGEST_RUN_ID:
            text = f"{text[:17]}…{text[-14:]}"
        # A button reads a leading ":material/x:" as an icon; a zero-width space stops that.
        return f"\u200b{text}" if text.startswith(":") else text or None

    return ids.map({text: label(text) for text in ids.dropna().unique()}).astype("str")


def _buttons(
    shown: pd.DataFrame, cells: pd.DataFrame, kinds: dict[str, str], key: str
) -> dict[str, Any]:
    def follow(column: str) -> None:
        links.follow_cell(shown.iloc[st.session_state[f"{key}/{column}"].row], column, kinds)

    return {
        name: st.column_config.ButtonColumn(
            type="tertiary", alignment="left", key=f"{key}/{name}", on_click=follow, args=(name,),
            width=_width(name, cells[name].fillna("").str.len().max(), WIDEST_LINK),
        )
        for name in kinds
    }  # fmt: skip


def _styled(cells: pd.DataFrame, linked: list[str], marked: pd.Index) -> Any:
    """Links in the colour of links, and marked rows tinted. Styling is slow on a large table."""
    if cells.size > MOST_STYLED or not (linked or len(marked)) or not cells.index.is_unique:
        return cells
    styled = cells.style.set_properties(
        linked, color=SKY if st.context.theme.type == "dark" else BLUE
    )
    tinted = (marked.intersection(cells.index), slice(None))
    return styled.set_properties(tinted, **{"background-color": "rgba(230, 159, 0, 0.22)"})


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
    """The grid sizes a column by its typical cell, which would cut off a rare flag or error."""
    widths = {}
    for name, column in shown.select_dtypes(["object", "string"]).items():
        lengths = column.dropna().astype(str).str.len()
        if 0 < (lengths > 0).sum() < len(column) or name in ("Arguments", "Result"):
            widths[name] = st.column_config.Column(width=_width(name, lengths.max(), WIDEST_TEXT))
    return widths


def _width(header: object, characters: int, widest: int) -> int:
    return min(30 + 7 * max(int(characters), len(str(header))), widest)


def pins(study: Study) -> None:
    ids = study.log.tools["id"].head(min(MOST_OPTIONS, study.log.n_tools))
    state.setting(
        st.multiselect, "pins", "Always keep", accept_new_options=True,
        options=list(dict.fromkeys([*study.settings.pins, *ids])),
        placeholder="Choose tools, or type a pattern such as billing/*",
    )  # fmt: skip
