"""What a user leaves a verdict with: a config, the report and the table."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import streamlit as st

from sac_analysis.clients.registry import CLIENTS
from sac_analysis.errors import Lacks, SacError
from sac_analysis.report.exports import TARGETS, Export, export
from sac_analysis.study import Study
from sac_analysis.verdict.verdict import Verdict
from sac_dashboard import state
from sac_dashboard.text import markdown

VerdictOf = Callable[[Study], Verdict | None]
MOST_SHOWN = 20_000  # characters of a config; the download has it all
_TABLES = {"csv": "tools.csv", "json": "verdict.json", "markdown": "verdict.md"}


def draw(study: Study) -> None:
    with st.container(border=True):
        with st.container(horizontal=True, vertical_alignment="center"):
            _client_picker()
            quote = st.session_state.get("quote_requests", False)
            _button("Download report", lambda: study.report(quote), "sac-report.html", primary=True)
            _tables(study.export)
            hint = "Your users' requests are left out of the report unless this is ticked."
            st.checkbox("Quote requests", key="quote_requests", help=hint)
        _config(study, Study.verdict)


def draw_for(study: Study, verdict: VerdictOf, prefix: str) -> None:
    """For a verdict on part of the log, which has no report of its own."""
    with st.container(border=True):
        with st.container(horizontal=True, vertical_alignment="center"):
            _client_picker()
            _tables(partial(_export, study, verdict), prefix)
        _config(study, verdict)


def _client_picker() -> None:
    state.setting(
        st.selectbox, "client", "Config to paste, for", options=list(CLIENTS), index=None,
        format_func=TARGETS.get, placeholder="Get the config for your client…", width=320,
        label_visibility="collapsed",
    )  # fmt: skip


def _tables(exported: Callable[[str], Export], prefix: str = "") -> None:
    def text_of(target: str) -> str:
        return exported(target).text

    for target, name in _TABLES.items():
        _button(TARGETS[target], partial(text_of, target), prefix + name)


def _button(label: str, make: Callable[[], str], name: str, primary: bool = False) -> None:
    kind = "primary" if primary else "secondary"
    st.download_button(label, make, name, on_click="ignore", type=kind)  # type: ignore[arg-type]


def _export(study: Study, verdict: VerdictOf, target: str) -> Export:
    if (found := verdict(study)) is None:
        raise Lacks("There is no such verdict to export.")
    return export(found, target)


def _config(study: Study, verdict: VerdictOf) -> None:
    if (found := verdict(study)) is None or not (client := found.client):
        return
    try:
        config = study.step(_export, verdict, client)()
    except SacError as error:
        st.warning(markdown(str(error)))
        return
    st.markdown(markdown(" ".join([config.where, *config.notes])))
    if len(config.text) <= MOST_SHOWN:
        st.code(config.text, config.language, height=240)
    else:
        st.caption("The config is too long to show here.")
    _button("Download config", lambda: config.text, config.file_name, primary=True)


def report(study: Study) -> None:
    _button("Download report", study.report, "sac-report.html", primary=True)
