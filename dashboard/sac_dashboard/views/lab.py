import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import streamlit as st

from sac_analysis.report.pages.lab import need_sections, theory_sections
from sac_analysis.simulate.lab.experiments import Lab
from sac_analysis.simulate.lab.needs import USUAL
from sac_analysis.simulate.lab.recovery import Experiment
from sac_analysis.simulate.scenario import MOST_TOOLS, Scenario
from sac_analysis.study import Study
from sac_dashboard import jobs, state, widgets
from sac_dashboard.text import markdown

NEED = "Episodes needed"
FEW, HALF = "A few, at random", "Half of them, at random"
SIZED, UP_TO = "Its favourites, a fixed number", "Its favourites, up to a number"


def ask_experiment(start: Scenario, key: str) -> Experiment:
    """``start`` gives the first values, and each ``key`` remembers its own."""

    def ask(widget: Callable[..., Any], label: str, *values: Any, **options: Any) -> Any:
        name = "_".join(re.findall(r"\w+", f"{key} {label}".lower()))
        return widget(label, *values, key=name, **state.REMEMBERED, **options)

    logged = start.frequencies is not None
    left, right = st.columns(2)
    tools = ask(left.number_input, "Tools (M)", 2, MOST_TOOLS, start.tools, 50, disabled=logged)
    most = min(tools // 2, 50)
    active = ask(
        right.number_input, "That matter (k)", 1, most, min(start.active, most),
        help="At most half of the tools.",
    )  # fmt: skip
    way = None if logged else ask(st.selectbox, "The agent calls", [FEW, HALF, SIZED, UP_TO])
    calls = size = None
    if way == FEW:
        most = min(tools - 1, 1000)
        calls = ask(st.number_input, "Calls an episode", 1, most, min(int(start.calls or 1), most))
    elif way in (SIZED, UP_TO):
        most = min(tools, 10)
        size = ask(st.number_input, "Tools a step", 1, most, 1, help="The fit sees no reward.")
    left, right = st.columns(2)
    scale = {"step": start.effect / 5, "format": "%g"}
    largest = max(1e5 * start.effect, start.noise)
    effect = ask(
        left.number_input, "Effect", start.effect / 1000, largest, start.effect, **scale,
        help="What a call of a true tool adds to the reward. 0.2 is 20 points of success.",
    )  # fmt: skip
    noise = ask(
        right.number_input, "Noise", 0.0, largest, start.noise, **scale, disabled=bool(size),
        help="The reward's standard deviation: 0.5 where half of the episodes succeed.",
    )  # fmt: skip
    redundancy = ask(
        st.slider, "Redundancy", 0.0, 1.0, 0.0, 0.05, disabled=bool(size),
        help="Each true tool has a useless look-alike. At 1, the two are always called together.",
    )  # fmt: skip
    width = ask(
        st.slider, "Kinds of task", 1, 5, start.width,
        help="With two or more, a tool's effect depends on the kind.",
    )  # fmt: skip
    error = ask(
        st.slider, "Belief error", 0.0, 2.0, 0.0, 0.1, disabled=width == 1,
        help="How far the logged kind of task is from the true one; at 2 it is always wrong. "
        "It needs two or more kinds.",
    )  # fmt: skip
    scenario = replace(
        start, tools=tools, active=active, width=width, effect=effect, noise=noise, calls=calls,
        redundancy=redundancy, belief_error=error if width > 1 else 0.0,
    )  # fmt: skip
    return Experiment(scenario, size, way == UP_TO)


def show_need() -> None:
    like = st.toggle(
        "Like my log",
        key="like",
        **state.REMEMBERED,
        help="Use this dataset's tools, how often each is called, and its noise.",
    )
    start = jobs.result(study.step(Study.like_my_log), "Reading the log") if like else USUAL
    if start is None:
        return
    answer, controls = st.columns([5, 2], gap="large")
    with controls:
        lab = study.lab(ask_experiment(start, study.log.fingerprint[:6] if like else "lab"))
    with answer:
        if widgets.answers(need_sections(lab, len(study.log.episodes) if like else None)):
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
theory = theory_sections(study.lab(Experiment(USUAL)))
topic = st.segmented_control(
    "Experiment",
    [NEED, *theory],
    default=NEED,
    required=True,
    key="experiment",
    **state.REMEMBERED,
    label_visibility="collapsed",
)
st.caption("Everything here is simulated, so the truth is known.")
if topic in theory:
    widgets.answer(theory[topic], topic)
else:
    show_need()
