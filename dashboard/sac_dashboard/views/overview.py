"""What should I do first?"""

import streamlit as st

from sac_analysis.cache import Step, optional
from sac_analysis.findings.finding import Finding
from sac_analysis.report.blocks import Code, Details, Section, Text
from sac_analysis.report.pages import findings as page
from sac_analysis.report.pages import verdict_advice
from sac_analysis.report.pages.mistakes import addressed
from sac_analysis.study import Study
from sac_analysis.words import percent
from sac_dashboard import downloads, jobs, links, state, widgets
from sac_dashboard.text import markdown

LONGEST_SHOWN = 240  # characters to paste; more are left to the finding's own page


def card(place: int, key: str, finding: Finding) -> None:
    amount, _, unit = finding.worth.partition(" ")
    with st.container(border=True, horizontal=True, key=f"card_{place}"):
        with st.container(width=130, gap=None, key=f"worth_{place}"):
            st.subheader(markdown(amount), anchor=False)
            st.caption(markdown(unit or f"{percent(finding.share)} of the bill"))
            st.markdown(links.link("See evidence →", finding=key))
        with st.container(gap="xsmall"):
            st.markdown(f"##### {links.linked(finding.title)}", anchors=False)
            action = finding.action
            short = len(action.paste) <= LONGEST_SHOWN and "\n" not in action.paste
            more = "" if short else f" {links.link('Get it →', finding=key)}"
            st.markdown(links.linked(action.text) + more)
            if action.paste and short:
                widgets.draw([Code(action.paste, action.language)], key)


def folded(title: str, step: Step[Section]) -> None:
    fold = st.expander(title, key=title, on_change="rerun")
    if fold.open:
        with fold:
            widgets.answer(step, title)


study = state.current_study()
with st.container(horizontal=True, vertical_alignment="center"):
    widgets.heading("What should I do first?")
    downloads.report(study)

findings = jobs.result(study.step(Study.findings), "Looking for what to fix")
if findings is None:
    st.stop()
with st.container(horizontal=True, vertical_alignment="bottom"):
    st.subheader(markdown(page.headline(findings)), anchor=False)
    if not state.dataset():
        st.page_link("views/data.py", label="This is a generated example. Use your own log →")
ranked = list(addressed(findings).items())
for place, (key, finding) in enumerate(ranked[: page.MOST_OPEN]):
    card(place, key, finding)
if others := ranked[page.MOST_OPEN :]:
    lines = [Text(f"{f.title} ({f.worth})", opens={"finding": key}) for key, f in others]
    widgets.draw([Details(f"{len(others):,} more", lines)], "more")
if "result_size" in study.log.calls:
    folded(
        "Where the money went, by tool", study.step(lambda s: page.costs_section(s.tool_costs()))
    )
folded("Use by server, skill and sub-agent", study.step(lambda s: page.use_section(s.use())))
if unchecked := [Text(sentence) for sentence in findings.unchecked]:
    widgets.draw([Details("What this log cannot show", unchecked, open=not findings)], "unchecked")

if verdict := optional(lambda: jobs.result(study.step(Study.verdict), "Working out the verdict")):
    widgets.topic("What can I remove?")
    st.markdown(links.linked(verdict_advice.headline(verdict)))
    st.page_link("views/verdict.py", label="See the verdict, and get the config →")
