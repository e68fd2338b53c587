"""What if the agent misreads the task?"""

import streamlit as st

from sac_analysis.report.pages import belief
from sac_dashboard import state, widgets

widgets.heading("What if the agent misreads the task?")
study = state.current_study()
labels = [study.settings.states, *study.log.labels.columns]
sections = belief.sections(study)
first = next(iter(sections))
# The controls are drawn before any work, so that a setting which fails can be taken back.
answer, controls = st.container(), st.container(horizontal=True, vertical_alignment="bottom")
with controls:
    state.setting(
        st.selectbox,
        "states",
        "Kinds of task",
        options=list(dict.fromkeys([None, *labels])),
        format_func=lambda label: label or "Found in the log",
        placeholder="Found in the log",
        help="The belief_* columns, else clusters of requests; or the values of a label.",
        width=280,
    )
    with st.popover("Inputs to the theory's bound"):
        state.setting(
            st.slider,
            "gamma",
            "Discount γ",
            min_value=0.0,
            max_value=0.99,
            help="How much the next step counts, relative to this one.",
        )
        state.setting(
            st.number_input,
            "transition_lipschitz",
            "How far an error carries into the next step",
            min_value=0.0,
            max_value=1e9,
            step=0.1,
            help="1 if it carries over whole, 0 if the next observation corrects it.",
        )
with answer:
    done = widgets.answer(sections.pop(first), first)
if done:
    widgets.answers(sections, first=False)
