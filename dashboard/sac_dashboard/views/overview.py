"""What should I do first?"""

import streamlit as st

from sac_analysis.report.pages import verdict_advice
from sac_analysis.study import Study
from sac_dashboard import jobs, links, state, widgets

widgets.heading("What should I do first?")
study = state.current_study()
if verdict := jobs.result(study.step(Study.verdict), "Working out the verdict"):
    st.subheader(links.linked(verdict_advice.headline(verdict)), anchor=False)
    st.page_link("views/verdict.py", label="See the verdict →")
