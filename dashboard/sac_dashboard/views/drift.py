"""Is the set of tools changing?"""

import streamlit as st

from sac_dashboard import state, widgets

widgets.heading("Is the set of tools changing?")
study = state.current_study()
sections = study.drift_sections()
online = sections.pop("Learning online", None)
if widgets.answers(sections) and online:
    if (changes := study.changes().found) and st.button("Use only the episodes since then"):
        state.update(where=state.filters() | {"since": [changes[-1].time.isoformat()]})
        st.switch_page("views/verdict.py")
    st.divider()
    widgets.answers({"Learning online": online})
