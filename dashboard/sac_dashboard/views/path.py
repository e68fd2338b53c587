"""What happens as I prune harder?"""

import streamlit as st

from sac_analysis.report.pages.path import path_section, path_view
from sac_dashboard import jobs, state, widgets

MODELS = {"choice": "What the agent calls", "outcome": "What goes with success"}

widgets.heading("What happens as I prune harder?")
model = st.segmented_control(
    "Model",
    list(MODELS),
    default="choice",
    required=True,
    format_func=MODELS.__getitem__,
    key="model",
    **state.REMEMBERED,
    label_visibility="collapsed",
)
if view := jobs.result(state.current_study().step(path_view, model), "Fitting the path"):
    answer, (slider, button) = st.container(), st.columns([4, 1], vertical_alignment="center")
    labels = view.labels
    index = slider.select_slider(
        "The penalty λ on using a tool: left keeps fewer tools, right keeps more",
        range(len(labels)), view.start, labels.__getitem__, **state.REMEMBERED,
        key=state.key_for("step", labels, view.start),
    )  # fmt: skip
    lam = float(view.path.lambdas[index])
    if model == "choice" and button.button("Use this λ for the Verdict"):
        state.update(lam=lam)
        st.switch_page("views/verdict.py")
    section = path_section(view, index)
    with answer:
        widgets.lead(section)
    widgets.draw(section.blocks, "path")
