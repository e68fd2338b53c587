"""What can I remove, what does that save, and is it safe?"""

import streamlit as st

from sac_analysis.report.blocks import Block, Section
from sac_analysis.report.pages import structure
from sac_analysis.report.pages import verdict_advice as advice
from sac_analysis.report.pages.verdict import server_blocks, summary_section, tool_blocks
from sac_analysis.study import Study
from sac_analysis.verdict.verdict import Verdict
from sac_analysis.words import at_most, code, count, percent
from sac_dashboard import downloads, jobs, state, widgets
from sac_dashboard.text import markdown

MOST_MAPPED = 20


def next_steps(verdict: Verdict) -> None:
    """One click for each question that the verdict asks, and links to the evidence."""
    with st.container(horizontal=True, vertical_alignment="center"):
        st.markdown("[Get the config ↓](#config)", width="content")
        if advice.needs_router(verdict):
            st.page_link("views/router.py", label="Open the Router →")
        if not verdict.basis.has_catalog:
            st.page_link("views/data.py", label="Add a catalog →")
        if advice.blocked_by_unreadable(verdict):
            st.page_link("views/data.py", label="See what could not be read →")
        for setting in advice.open_questions(verdict):
            _answer(advice.ANSWERS[setting], **{setting: True})
        for setting in ("same_users", "typical"):
            if getattr(verdict.settings, setting):
                _answer(f"Undo “{advice.ANSWERS[setting]}”", **{setting: False})
        if accept := advice.risk_to_accept(verdict):
            risk, tools = accept
            _answer(
                f"Accept a {at_most(risk)} risk, and drop {count(tools, 'more tool')}", risk=risk
            )
        if advice.blocked_by_off_catalog(verdict):
            _answer("Those names are not catalog tools", dismiss_off_catalog=True)
        if verdict.settings.lam is not None:
            _answer("Let the coverage target choose λ again", lam=None)
        if verdict.settings.cheapest:
            _answer("Let the coverage target choose the list again", cheapest=False)
        if verdict.settings.risk > state.DEFAULTS.risk:
            _answer(f"Go back to a {percent(state.DEFAULTS.risk)} risk", risk=state.DEFAULTS.risk)
        st.page_link("views/value.py", label="Is there a cheaper way? →")
        st.page_link("views/stability.py", label="Is the list stable? →")
        st.page_link("views/conditions.py", label="Is it the only right list? →")
    if advice.blocked_by_off_catalog(verdict):
        _mapping(verdict)


def _answer(label: str, **change: object) -> None:
    st.button(label, on_click=state.update, kwargs=change)


def _mapping(verdict: Verdict) -> None:
    with st.expander("Map off-catalog names to catalog tools"), st.form("aliases", border=False):
        aliases = dict(verdict.settings.aliases)
        for row in verdict.off_catalog.table.head(MOST_MAPPED).itertuples():
            real = st.selectbox(
                markdown(f"{code(row.id)}, with {count(row.calls, 'call')}, is really"),
                list(dict.fromkeys([row.nearest, *verdict.table["id"].head(widgets.MOST_OPTIONS)])),
                index=None,
                accept_new_options=True,
                key=f"alias_{row.Index}",
            )
            if real:
                aliases[row.id] = real
        if st.form_submit_button("Apply"):
            state.update(aliases=aliases)
            st.rerun()


def limits(study: Study) -> None:
    fold = st.expander("Pin tools, or set a budget", key="limits", on_change="rerun")
    if not fold.open:
        return
    settings = study.settings
    with fold:
        widgets.pins(study)
        budget = {"min_value": 1, "value": None, "placeholder": "No limit"}
        left, right = st.columns(2)
        state.setting(left.number_input, "max_tools", "Most tools to keep", **budget)
        state.setting(
            right.number_input, "max_tokens", "Most definition tokens to keep", step=100, **budget,
            help="It counts the kept tools' whole definitions, as the table of tools does.",
        )  # fmt: skip
        state.setting(
            st.toggle, "hard_cut", "Hard cut: drop all that is over the budget, even if it is used",
            disabled=not (settings.max_tools or settings.max_tokens or settings.hard_cut),
        )  # fmt: skip
        state.setting(
            st.toggle, "offered_throughout", "The whole catalog was always on offer",
            help="Otherwise a server with no calls may just be new, and its tools are not dropped.",
        )  # fmt: skip


def shown(study: Study, resampled: bool) -> Verdict:
    return study.resampled_verdict() if resampled else study.verdict()


def summary(study: Study, resampled: bool) -> Section:
    return summary_section(shown(study, resampled))


def detail(study: Study, resampled: bool) -> tuple[list[Block], list[Block]]:
    verdict = shown(study, resampled)
    return server_blocks(verdict), tool_blocks(verdict)


widgets.heading("What can I remove?")
if not state.dataset():
    with st.container(horizontal=True, vertical_alignment="center"):
        st.caption("This is a generated example.", width="content")
        st.page_link("views/data.py", label="Upload your own log →")

study = state.current_study()
# The controls come before any work, so that a setting which fails can be taken back.
answer, controls = st.container(), st.container()
with controls:
    limits(study)
with answer:
    if jobs.result(study.step(Study.verdict), "Working out the verdict") is None:
        st.stop()
    stability = study.step(Study.stability)
    resampled = stability.ready
    widgets.show(study.step(summary, resampled)(), "summary")
    next_steps(shown(study, resampled))

servers, tools = study.step(detail, resampled)()
if servers:
    widgets.topic("Servers")
    widgets.draw(servers, "by_server")
fold = st.expander("Which whole servers does the agent need?", key="servers", on_change="rerun")
if fold.open:
    with fold:
        widgets.answers(structure.sections(study))
widgets.topic("Tools")
widgets.draw(tools, "tools")
st.divider()
st.subheader("Take the config", anchor="config")
downloads.draw(study)
if not resampled:
    jobs.result(study.step(Study.resampled_verdict), "Checking how stable the list is")
    if stability.ready:
        st.rerun()
