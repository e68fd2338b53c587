"""The list of saved datasets."""

import streamlit as st

from sac_analysis.errors import SacError
from sac_analysis.logs.store.datasets import Dataset, datasets, remove_dataset
from sac_analysis.report.pages.data import describe_dataset
from sac_analysis.words import code
from sac_dashboard import state
from sac_dashboard.text import markdown


def draw() -> None:
    if saved := datasets():
        with st.expander("Saved datasets"):
            for dataset in saved:
                _row(dataset)


def _row(dataset: Dataset) -> None:
    name = dataset.name
    with st.container(horizontal=True, vertical_alignment="center"):
        st.markdown(markdown(f"{code(name)}: {describe_dataset(dataset)}"), width="stretch")
        st.button(
            "Open",
            key=f"open/{name}",
            disabled=name == state.dataset() or bool(dataset.problem),
            on_click=state.choose_dataset,
            args=(name,),
        )
        with st.popover("Remove"):
            st.markdown(markdown(f"Delete {code(name)} and its results? Your own files stay."))
            st.button("Delete", key=f"remove/{name}", on_click=_remove, args=(name,))


def _remove(name: str) -> None:
    try:
        remove_dataset(name)
    except SacError as error:
        st.toast(markdown(str(error)))
    if name == state.dataset():
        state.choose_dataset("")
