"""Which tools should this conversation see?"""

import streamlit as st

from sac_analysis.report.pages import router as sections
from sac_analysis.router.embeddings import EXAMPLE
from sac_analysis.router.router import Router
from sac_dashboard import state, widgets

HINTS = {"request": "A request to your agent", "search": "What it needs"}


def happen(event: str) -> None:
    if text := (st.session_state[event] or "").strip():
        st.session_state["events"].append((event, text))
    st.session_state[event] = None


def try_conversation(router: Router) -> None:
    """Its events outlast a refit. They are too private for the address."""
    events = st.session_state.setdefault("events", [])
    chat, lines = sections.played(router, events)
    st.markdown("**Try a conversation**")
    for column, (event, label) in zip(st.columns([3, 2, 2]), sections.EVENTS.items(), strict=True):
        if event == "called":
            column.selectbox(label, chat.loaded, None, key=event, on_change=happen, args=(event,))
        else:
            column.text_input(
                label, None, key=event, on_change=happen, args=(event,),
                placeholder=f"{HINTS[event]}, then Enter",
            )  # fmt: skip
    widgets.draw(lines, "conversation")
    if events:
        st.button("Start again", on_click=events.clear)


widgets.heading("Which tools should this conversation see?")
study = state.current_study().replace(max_tools=state.router_limit())
# The controls come before any work, so that a setting which fails can be taken back.
answer, taking, controls = st.container(), st.container(), st.container()
fold = controls.expander("Pin tools, or set a limit", key="router_limits", on_change="rerun")
if fold.open:
    with fold:
        widgets.pins(study)
        state.setting(
            st.number_input, "router_limit", "Most tools to load without a search",
            min_value=1, value=None, placeholder="No limit",
        )  # fmt: skip
        state.setting(
            st.text_input, "embeddings", "Also match by meaning, with this embedding model",
            value=None, placeholder=f"A folder, or a name to download such as {EXAMPLE}",
        )  # fmt: skip

with answer:
    if not widgets.answer(study.step(sections.conversation_section), "Fitting the router"):
        st.stop()
    fit = study.router_fit()
    with st.container(border=True):
        try_conversation(fit.router)

with taking.container(border=True):
    with st.container(horizontal=True, vertical_alignment="center"):
        st.download_button(
            "Download router", fit.router.to_bytes, sections.FILE_NAME,
            on_click="ignore", type="primary",
        )  # fmt: skip
        st.caption("One data file. Words that recur in your requests can be recovered from it.")
    snippets = sections.snippets()
    framework = st.pills(
        "Use it with", list(snippets), default=next(iter(snippets)), required=True, key="framework"
    )
    widgets.draw([snippets[framework]], "snippet")

if (fold := st.expander(sections.SELECT, key="router_select", on_change="rerun")).open:
    with fold:
        select = study.step(lambda s: sections.select_section(s.router_fit(), buttons=True))
        if widgets.answer(select, "Trying simpler methods"):
            for setting, statement in sections.questions(fit).items():
                st.button(statement, on_click=state.update, kwargs={setting: True})
