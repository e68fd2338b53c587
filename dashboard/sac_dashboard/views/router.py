"""Which tools should this request see?"""

import streamlit as st

from sac_analysis.clients.definitions import CHAT_LIMIT
from sac_analysis.report.pages import router as sections
from sac_analysis.router.embeddings import EXAMPLE
from sac_analysis.study import Study
from sac_dashboard import jobs, state, widgets

widgets.heading("Which tools should this request see?")
study = state.current_study().replace(max_tools=state.router_limit())
# The controls come before any work, so that a setting which fails can be taken back.
answer, controls = st.container(), st.container()
fold = controls.expander("Pin tools, or set a limit", key="router_limits", on_change="rerun")
if fold.open:
    with fold:
        widgets.pins(study)
        state.setting(
            st.number_input, "router_limit", "Most tools for one request",
            min_value=1, value=None, placeholder="No limit",
        )  # fmt: skip
        state.setting(
            st.text_input, "embeddings", "Also match by meaning, with this embedding model",
            value=None, placeholder=f"A folder, or a name to download such as {EXAMPLE}",
        )  # fmt: skip

with answer:
    if (fit := jobs.result(study.step(Study.router_fit), "Fitting the router")) is None:
        st.stop()
    widgets.show(study.step(lambda s: sections.summary_section(s.router_fit()))(), "summary")
    for setting, statement in sections.questions(fit).items():
        st.button(statement, on_click=state.update, kwargs={setting: True})
    if fit.most_shown > CHAT_LIMIT and study.settings.max_tools is None:
        limit = {"router_limit": CHAT_LIMIT}
        st.button(f"Show at most {CHAT_LIMIT} tools", on_click=state.update, kwargs=limit)
    with st.container(border=True):
        request = st.text_input(
            "Try a request", key="request", placeholder="Type, then press Enter",
            persist_state="session",  # through a refit; a request is too private for the address
        )  # fmt: skip
        if request.strip():
            widgets.show(sections.request_section(fit.router, request), "request")

with st.container(border=True):
    with st.container(horizontal=True, vertical_alignment="center"):
        st.download_button(
            "Download router", fit.router.to_bytes, sections.FILE_NAME,
            on_click="ignore", type="primary",
        )  # fmt: skip
        st.caption("One data file. It holds hashes of your requests' words, not their text.")
    widgets.draw([sections.snippet(fit)], "snippet")
widgets.draw(study.step(lambda s: sections.evidence_section(s.router_fit()))().blocks, "evidence")
