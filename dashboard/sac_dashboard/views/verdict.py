"""What can I remove, what does that save, and is it safe?"""

import streamlit as st

from sac_analysis.report.pages.verdict import detail_section, summary_section
from sac_dashboard import downloads, jobs, state, verdict_controls, widgets

widgets.heading("What can I remove?")
if not state.dataset():
    with st.container(horizontal=True, vertical_alignment="center"):
        st.caption("This is a generated example.", width="content")
        st.page_link("views/data.py", label="Upload your own log →")

study = state.current_study()
# The controls come before any work, so that a setting which fails can be taken back.
answer, controls = st.container(), st.container()
with controls:
    verdict_controls.limits(study)
with answer:
    if jobs.result(study.verdict, "Working out the verdict") is None:
        st.stop()
    step = study.resampled_verdict if study.stability.ready else study.verdict
    widgets.show(step.then(summary_section)(), "summary")
    verdict_controls.next_steps(step())

downloads.draw(study)
widgets.draw(step.then(detail_section)().blocks, "detail")
if not study.stability.ready:
    jobs.result(study.resampled_verdict, "Checking how stable the list is")
    if study.stability.ready:
        st.rerun()
