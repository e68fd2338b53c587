from dataclasses import replace

import streamlit as st

from sac_analysis.simulate.lab.needs import USUAL
from sac_analysis.simulate.lab.recovery import Experiment
from sac_analysis.simulate.scenario import Scenario
from sac_analysis.study.lab import Lab
from sac_dashboard import jobs, state, widgets
from sac_dashboard.lab_settings import ask_experiment
from sac_dashboard.text import markdown

NEED = "Episodes needed"


def show_need() -> None:
    like = st.toggle(
        "Like my log",
        key="like",
        bind="query-params",
        persist_state="session",
        help="Use this dataset's tools, how often each is called, and its noise.",
    )
    start: Scenario | None = jobs.result(study.like_my_log, "Reading the log") if like else USUAL
    if start is None:
        return
    answer, controls = st.columns([5, 2], gap="large")
    with controls:
        lab = study.lab(ask_experiment(start, study.log.fingerprint if like else "lab"))
    with answer:
        if widgets.answer(lab.need_section(len(study.log.episodes) if like else None), NEED):
            offer_log(lab)


def offer_log(lab: Lab) -> None:
    scenario = lab.experiment.scenario
    with st.container(border=True):
        st.markdown("**Open one such log on the other pages**")
        st.caption(markdown("It is saved as a dataset, with `TRUE` in each true tool's name."))
        row = st.container(horizontal=True, vertical_alignment="bottom")
        enough = min(max(int(float(f"{3 * lab.need().episodes:.1g}")), 100), lab.most_saved, 50_000)
        episodes = row.number_input("Episodes", 1, lab.most_saved, enough, step=100, width=180)
        can_pair = scenario.active > 1 and not lab.experiment.set_size
        if row.checkbox("Plant a pair", disabled=not can_pair) and can_pair:
            lab = study.lab(replace(lab.experiment, scenario=replace(scenario, pairs=1)))
        if row.button("Open it"):
            with st.spinner("Simulating and saving…"):
                state.choose_dataset(lab.save(episodes).dataset.name)
            st.switch_page("views/conditions.py")


widgets.heading("How many episodes does a catalog like mine need?")
study = state.current_study()
theory = study.lab(Experiment(USUAL)).theory_sections()
topic = st.segmented_control(
    "Experiment",
    [NEED, *theory],
    default=NEED,
    required=True,
    key="experiment",
    bind="query-params",
    label_visibility="collapsed",
)
st.caption("Everything here is simulated, so the truth is known.")
if topic in theory:
    widgets.answer(theory[topic], topic)
else:
    show_need()
