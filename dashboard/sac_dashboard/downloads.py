"""What a user leaves a verdict with: a config, the report and the table."""

from __future__ import annotations

import uuid
from collections.abc import Callable
from functools import partial

import streamlit as st

from sac_analysis.clients.registry import CLIENTS
from sac_analysis.errors import Lacks, SacError
from sac_analysis.report.exports import TARGETS, Export, export
from sac_analysis.study import Study
from sac_analysis.verdict.verdict import Verdict
from sac_dashboard import jobs, state
from sac_dashboard.text import code_block, markdown

VerdictOf = Callable[[Study], Verdict | None]
MOST_SHOWN = 2_000_000  # characters of a config, or about 3,000 definitions
_SAVE_REPORT = """<script>
window.savedReport === "TICKET" || (function save(tries) {
  const button = document.querySelector(".st-key-save_report button");
  if (!button) return tries && setTimeout(save, 100, tries - 1);
  window.savedReport = "TICKET";
  button.click();
})(50);
</script>"""
_TABLES = {"csv": "tools.csv", "json": "verdict.json", "markdown": "verdict.md"}


def draw(study: Study) -> None:
    with st.container(border=True):
        _client_picker()
        _config(study, Study.verdict)
    with st.container(horizontal=True, vertical_alignment="center"):
        report(study)
        _tables(study.export)


def report(study: Study) -> None:
    """The report's button. It shows progress while the report is made, then saves it."""
    step = study.step(Study.report, st.session_state.get("quote_requests", False))
    asked, ticket = st.session_state.get("asked_report", ("", ""))

    def ask() -> None:
        st.session_state["asked_report"] = step.key, uuid.uuid4().hex

    with st.container(width="stretch" if asked == step.key and not step.ready else "content"):
        if asked != step.key:
            st.button("Download report", on_click=ask)
        elif (text := jobs.result(step, "Writing the report")) is not None:
            st.download_button(
                "Download report", lambda: text, "sac-report.html", key="save_report",
                on_click="ignore",
            )  # fmt: skip
            script = _SAVE_REPORT.replace("TICKET", ticket)
            st.container(key="script_report").html(script, unsafe_allow_javascript=True)
    hint = "Your users' requests are left out of the report unless this is ticked."
    st.checkbox("Quote requests", key="quote_requests", help=hint)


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
        code_block(config.text, config.language)
    else:
        st.caption("The config is too long to show here.")
    _button("Download config", lambda: config.text, config.file_name, primary=True)
