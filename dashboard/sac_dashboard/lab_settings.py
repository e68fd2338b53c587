"""The Lab's controls."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import streamlit as st

from sac_analysis.simulate.lab.recovery import Experiment
from sac_analysis.simulate.scenario import MOST_TOOLS, Scenario

FEW, HALF = "A few, at random", "Half of them, at random"
SIZED, UP_TO = "Its favourites, a fixed number", "Its favourites, up to a number"


def ask_experiment(start: Scenario, key: str) -> Experiment:
    """``start`` gives the first values, and each ``key`` remembers its own."""

    def ask(widget: Callable[..., Any], label: str, *values: Any, **options: Any) -> Any:
        return widget(label, *values, key=f"{key}/{label}", persist_state="session", **options)

    logged = start.frequencies is not None
    left, right = st.columns(2)
    tools = ask(left.number_input, "Tools (M)", 2, MOST_TOOLS, start.tools, 50, disabled=logged)
    active = ask(right.number_input, "That matter (k)", 1, 50, start.active)
    way = None if logged else ask(st.selectbox, "The agent calls", [FEW, HALF, SIZED, UP_TO])
    calls = size = None
    if way == FEW:
        calls = ask(st.number_input, "Calls an episode", 1, 1000, int(start.calls or 1))
    elif way in (SIZED, UP_TO):
        size = ask(st.number_input, "Tools a step", 1, 10, 1, help="The fit sees no reward.")
    left, right = st.columns(2)
    scale = {"step": start.effect / 5, "format": "%g"}
    effect = ask(
        left.number_input, "Effect", start.effect / 1000, None, start.effect, **scale,
        help="What a call of a true tool adds to the reward. 0.2 is 20 points of success.",
    )  # fmt: skip
    noise = ask(
        right.number_input, "Noise", 0.0, None, start.noise, **scale, disabled=bool(size),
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
