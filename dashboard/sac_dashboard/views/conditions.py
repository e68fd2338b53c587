import streamlit as st

from sac_analysis.report.pages import conditions
from sac_dashboard import state, widgets

widgets.heading("Is this the only right list?")
if widgets.answers(conditions.sections(state.current_study())):
    state.setting(
        st.toggle,
        "robust",
        "Set suspect episodes aside",
        help="The flags and the outcome model then leave them out. The keep list is not affected.",
    )
