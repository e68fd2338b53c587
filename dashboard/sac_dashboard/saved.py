"""The list of saved datasets; and for the open one, its unreadable files and a SQL box."""

import pandas as pd
import streamlit as st

from sac_analysis.errors import SacError
from sac_analysis.logs.log import Log
from sac_analysis.logs.sql import VIEWS, query
from sac_analysis.logs.store.datasets import (
    Dataset,
    datasets,
    import_dataset,
    remove_dataset,
    undo_import,
)
from sac_analysis.report.pages.data import describe_dataset
from sac_analysis.study import example_folder
from sac_analysis.words import code, count, listing
from sac_dashboard import state
from sac_dashboard.text import markdown

MOST_ROWS = 1_000
LONGEST_WAIT = 30  # seconds
FIRST_QUERY = """SELECT tool, count(*) AS calls, avg(tool_error::INT) AS error_rate
FROM calls GROUP BY tool ORDER BY calls DESC"""


def draw() -> None:
    if saved := datasets():
        with st.expander("Saved datasets"):
            for dataset in saved:
                _row(dataset)


def _row(dataset: Dataset) -> None:
    name = dataset.name
    # Without keys, an open confirmation would pass to the row that takes this one's place.
    own = f"{name}/{dataset.version}"
    with st.container(horizontal=True, vertical_alignment="center", key=f"dataset/{own}"):
        st.markdown(markdown(f"{code(name)}: {describe_dataset(dataset)}"), width="stretch")
        st.button(
            "Open",
            key=f"open/{name}",
            disabled=name == state.dataset() or bool(dataset.problem),
            on_click=state.choose_dataset,
            args=(name,),
        )
        if dataset.can_undo:
            with st.popover("Undo", key=f"ask_undo/{own}"):
                st.markdown(markdown(f"Put {code(name)} back as it was before its last import?"))
                st.button("Undo the import", key=f"undo/{name}", on_click=_undo, args=(name,))
        with st.popover("Remove", key=f"ask_remove/{own}"):
            st.markdown(markdown(f"Delete {code(name)} and its results? Your own files stay."))
            st.button("Delete", key=f"remove/{name}", on_click=_remove, args=(name,))


def _undo(name: str) -> None:
    try:
        undo_import(name)
    except SacError as error:
        st.toast(markdown(str(error)))
    st.session_state.pop("import_form", None)  # It still reports that import.


def _remove(name: str) -> None:
    try:
        remove_dataset(name)
    except SacError as error:
        st.toast(markdown(str(error)))
    if name == state.dataset():
        state.choose_dataset("")


def unreadable_files(log: Log) -> None:
    """While a file could not be read, no tool that it might call is dropped. The user may know."""
    if not (files := list(dict.fromkeys(found.source for found in log.unreadable))):
        return
    with st.container(border=True):
        st.markdown(f"**{count(len(files), 'file')} could not be read in full.**")
        chosen = st.multiselect("Which of them hide no call of a catalog tool?", files)
        st.button(
            "Stop keeping tools for these", disabled=not chosen, on_click=_dismiss, args=(chosen,),
            help="To take it back, press Undo under Saved datasets.",
        )  # fmt: skip


def _dismiss(files: list[str]) -> None:
    try:
        import_dataset(None, state.dataset(), without=files)
    except SacError as error:
        st.toast(markdown(str(error)))


@st.fragment
def sql_box() -> None:
    with st.expander("Ask in SQL"):
        with st.form("sql", border=False):
            sql = st.text_area("Query", FIRST_QUERY, key="sql_query", label_visibility="collapsed")
            views = listing(VIEWS, len(VIEWS))
            st.caption(markdown(f"It reads the whole dataset, without filters. Views: {views}."))
            if not st.form_submit_button("Run", key="run_sql"):
                return
        try:
            source = state.dataset() or example_folder()
            answer = query(source, sql, most_rows=MOST_ROWS, seconds=LONGEST_WAIT)
        except SacError as error:
            st.error(markdown(str(error)))
            return
        table = pd.DataFrame(answer.rows, columns=answer.columns)
        st.dataframe(table, hide_index=True, placeholder="", key="sql_rows")
        st.caption("The first " * answer.is_cut + count(len(table), "row") + ".")
