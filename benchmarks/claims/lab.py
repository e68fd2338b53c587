"""Does the theory hold where the truth is known, and is the Lab's answer right?

``python -m benchmarks.claims.lab [seeds] [--figures FOLDER]``
"""

from __future__ import annotations

import argparse
from dataclasses import astuple, replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from plotly.graph_objects import Figure

from benchmarks.browser import chromium
from sac_analysis.report.blocks import Section, Table
from sac_analysis.report.markdown import document
from sac_analysis.report.pages.lab import draw_errors, draw_gap, draw_transitions
from sac_analysis.selection.resample import each
from sac_analysis.simulate.lab.bounds import ERRORS, Bounds, World, check_bounds
from sac_analysis.simulate.lab.experiments import RUNS
from sac_analysis.simulate.lab.growth import FEW_CALLS, Transition, errors, transitions
from sac_analysis.simulate.lab.needs import USUAL, episodes_needed, first_guess
from sac_analysis.simulate.lab.recovery import Experiment, trial
from sac_analysis.simulate.scenario import Scenario

LONG_TAIL = Scenario(40, 3, effect=0.3, noise=0.4, frequencies=tuple(0.5 / np.arange(1, 41) ** 0.6))
# Hints that barely help, tasks of one step, and a policy that follows the faintest lean.
KNIFE_EDGE = World(accuracy=0.55, renewal=(1, 1), sharpness=1000), 0.11


def recovery_at(experiment: Experiment, episodes: float, seeds: int) -> float:
    """The share of fresh logs of this length that give exactly the true tools."""
    counts = each(partial(trial, experiment), [round(episodes)] * seeds, 987, "")
    return float(np.mean([found == (experiment.scenario.active, 0) for found in counts]))


def knife_edge_ratio() -> float:
    """Theorem 5's belief term over the true loss. Under 1, the bound fails."""
    world, error = KNIFE_EDGE
    theta = world.truth.theta
    return world.belief_constant * error / (world.value(theta) - world.value(theta, error))


def show(title: str, answer: str, rows: list[tuple], columns: list[str], shares: int = 0) -> None:
    table = Table("", pd.DataFrame(rows, columns=columns), percent=columns[len(columns) - shares :])
    print(document({title: Section(answer, [table])}), flush=True)


def show_answers(seeds: int) -> None:
    rows = []
    cases = {"The defaults": Experiment(USUAL), "Choices": Experiment(USUAL, set_size=1)}
    for name, experiment in cases.items():
        episodes = episodes_needed(experiment, RUNS, 0).episodes
        rows.append((name, "simulated", episodes, recovery_at(experiment, episodes, seeds)))
    for name, scenario in {"One kind": replace(USUAL, width=1), "Long tail": LONG_TAIL}.items():
        episodes = first_guess(experiment := Experiment(scenario))[1]
        rows.append((name, "calculated", episodes, recovery_at(experiment, episodes, seeds)))
    columns = ["Settings", "Answer", "Episodes", "Fresh logs that are exact"]
    show("The Lab's answer", "It claims 90%.", rows, columns, shares=1)


def show_transitions(found: list[Transition]) -> None:
    rows = [
        (
            t.scenario.calls or t.scenario.tools // 2, t.scenario.tools, t.curve.runs, t.halfway,
            t.halfway / t.unit, (t.curve.episodes_for() or np.nan) / t.unit,
        )
        for t in found
    ]  # fmt: skip
    columns = ["Calls", "M", "Seeds", "T for 50%", "÷ k log M", "T for 90% ÷ k log M"]
    show("Recovery", "Exactly the true tools.", rows, columns)


def show_bounds(bounds: Bounds) -> None:
    answer = (
        f"The true policy earns {bounds.best_value:.2f}. Theorem 6 allows an error of "
        f"{bounds.safe_error.mean():.3f}; measured, {bounds.tolerated_error}. On a knife's edge, "
        f"Theorem 5's belief term is {knife_edge_ratio():.2f} of the loss."
    )
    columns = ["Bound", "Gap", "Bound's value", "Ratio", "Held"]
    show("Bounds", answer, list(map(astuple, bounds.sides)), columns, shares=1)
    rows = list(zip(ERRORS, bounds.belief_gap, strict=True))
    show("Belief error", f"The exponent is {bounds.exponent:.2f}.", rows, ["Error", "Loss"])


def save_figures(figures: dict[str, Figure], folder: Path) -> None:
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 800, "height": 400})
        for name, figure in figures.items():
            page.set_content(figure.to_html(config={"staticPlot": True}))
            page.locator(".plot-container").screenshot(path=folder / f"lab-{name}.png")


def main(seeds: int, folder: Path | None) -> None:
    fewer = max(seeds // 5, 2)
    often, seldom = (
        transitions((128, 1024), seeds, 0, calls) + transitions((8192,), fewer, 0, calls)
        for calls in (None, FEW_CALLS)
    )
    show_transitions(often + seldom)
    error = pd.concat([errors((32, 128, 512), seeds, 0), errors((2048, 8192), fewer // 2, 0)])
    show("Error", "Squared error.", list(error.itertuples()), ["M", *error.columns])
    show_bounds(bounds := check_bounds(World(), seeds, 0))
    show_answers(seeds)
    if folder:
        figures = (draw_transitions(often, seldom), draw_errors(error), draw_gap(bounds))
        save_figures(dict(zip(("recovery", "error", "belief"), figures, strict=True)), folder)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("seeds", type=int, nargs="?", default=200)
    parser.add_argument("--figures", type=Path, dest="folder")
    main(**vars(parser.parse_args()))
