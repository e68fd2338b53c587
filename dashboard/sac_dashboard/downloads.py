"""What a user leaves the Verdict page with: the report, the table and a config."""

from __future__ import annotations

from collections.abc import Callable

import streamlit as st
from sac_analysis.report.targets import TARGETS, export

from sac_analysis.decide.savings import CLIENTS
from sac_analysis.errors import SacError
from sac_analysis.study import Study
from sac_dashboard import state
from sac_dashboard.text import markdown

MOST_SHOWN = 20_000  # characters of a config; the download has it all
_TABLES = {"csv": "tools.csv", "json": "verdict.json", "markdown": "verdict.md"}


def draw(study: Study) -> None:
    with st.container(border=True):
        with st.container(horizontal=True, vertical_alignment="center"):
            quote = st.session_state.get("quote_requests", False)
            _button("Download report", lambda: study.report(quote), "sac-report.html", primary=True)
            for target, name in _TABLES.items():
                _button(TARGETS[target], _text_of(study, target), name)
            st.checkbox("Quote requests in the report", key="quote_requests")
        state.setting(
            st.selectbox, "client", "Config to paste, for", options=list(CLIENTS), index=None,
            format_func=TARGETS.get, placeholder="Choose your client", width=420,
        )  # fmt: skip
        if client := study.verdict().client:
            _config(study, client)


def _text_of(study: Study, target: str) -> Callable[[], str]:
    return lambda: study.export(target).text


def _button(label: str, make: Callable[[], str], name: str, primary: bool = False) -> None:
    kind = "primary" if primary else "secondary"
    st.download_button(label, make, name, on_click="ignore", type=kind)  # type: ignore[arg-type]


def _config(study: Study, client: str) -> None:
    try:
        config = study.verdict.then(export, client)()
    except SacError as error:
        st.warning(markdown(str(error)))
        return
    st.markdown(markdown(" ".join([config.where, *config.notes])))
    if len(config.text) <= MOST_SHOWN:
        st.code(config.text, config.language, height=240)
    _button("Download config", lambda: config.text, config.file_name)
