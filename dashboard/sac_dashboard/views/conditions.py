import streamlit as st

from sac_dashboard import state, widgets

widgets.heading("Is this the only right list?")
if widgets.answers(state.current_study().conditions_sections()):
    state.setting(
        st.toggle,
        "robust",
        "Set suspect episodes aside",
        help="The flags and the outcome model then leave them out. The keep list is not affected.",
    )
