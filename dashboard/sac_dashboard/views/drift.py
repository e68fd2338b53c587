"""Is the set of tools changing?"""

from functools import partial

import streamlit as st

from sac_analysis.decide.verdict import Verdict
from sac_analysis.report.targets import TARGETS, export
from sac_dashboard import state, widgets


def text_of(verdict: Verdict, target: str) -> str:
    return export(verdict, target).text


widgets.heading("Is the set of tools changing?")
study = state.current_study()
sections = study.drift_sections()
online = sections.pop("Learning online", None)
if widgets.answers(sections) and online:
    if recent := study.verdict_since_change():
        with st.container(horizontal=True):
            for target in ("csv", "json"):
                st.download_button(
                    f"This verdict as {TARGETS[target]}",
                    partial(text_of, recent, target),
                    f"verdict-since-change.{target}",
                    on_click="ignore",
                )
    st.divider()
    widgets.answers({"Learning online": online})
