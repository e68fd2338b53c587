"""The numbers under the cards, each with what it means."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pandas as pd

from sac_analysis.diagnostics.curvature import Curvature
from sac_analysis.diagnostics.incoherence import Incoherence
from sac_analysis.diagnostics.trust import Checked
from sac_analysis.report.blocks import Block, Card, Details, Table, Text
from sac_analysis.report.sections.condition_cards import bracket
from sac_analysis.words import count, listing, number, percent

Row = tuple[str, str, str]
NOTHING = "says nothing here"
SYMBOLS = (
    "λ is the penalty, k the number of selected tools, M the number of all tools, θ the fitted "
    "effects, and H the Hessian: how sharply the fit worsens when θ moves. Every figure is "
    "estimated from this log."
)


def supporting_checks(found: Checked, ids: np.ndarray) -> Details:
    cards = [_witness(found, ids), _size(found), _stability(found, ids)]
    return Details("Three further checks", [card for card in cards if card is not None])


def mathematics(found: Checked, source: str) -> Details:
    """``source`` says which matrix H is."""
    blocks: list[Block] = [
        Text(f"{SYMBOLS} {source}", "aside"),
        _table("Noise and penalty", list(_penalty(found))),
        _table("The conditions", [*_shape(found.curvature, found.incoherence), *_bounds(found)]),
    ]
    if found.own_hessian:
        blocks.append(_table("On the choice model's own Hessian", list(_shape(*found.own_hessian))))
    return Details("The mathematics", blocks)


def _table(title: str, rows: list[Row]) -> Table:
    return Table(title, pd.DataFrame(rows, columns=["Quantity", "Value", "Meaning"]))


def _witness(found: Checked, ids: np.ndarray) -> Card | None:
    witness = found.witness
    if (passed := witness.passed) is None:
        return None
    text = (
        f"Of {witness.resamples} redraws of the tasks, {percent(passed.estimate)} selected exactly "
        f"this set ({percent(passed.low)} to {percent(passed.high)})."
    )
    if witness.status != "holds":
        text += (
            f" Most often {listing(ids[list(witness.tools)].tolist())} came or went, so take the "
            "edge of the list as approximate, or add tasks."
        )
    return Card("Would other data give exactly this set? (witness)", witness.status, [Text(text)])


def _size(found: Checked) -> Card | None:
    size = found.size
    if size.status == "not_applicable":
        return None
    text = (
        f"The log has {number(size.tasks_ratio)} times k log M in tasks (k selected of M tools), "
        f"and {number(size.rows_ratio)} times in the model's rows. In simulations, finding the "
        "exact set takes about 3 times at the least."
    )
    if size.status != "holds":
        text += f" That would be {count(3 * found.noise.tasks / size.tasks_ratio, 'task')}."
    return Card("Is the log long enough? (sample size)", size.status, [Text(text)])


def _stability(found: Checked, ids: np.ndarray) -> Card | None:
    stability = found.hessian_stability
    if stability.status == "not_applicable" or not stability.allowed:
        return None
    text = (
        f"Between halves of the tasks, the Hessian moves by η = {number(stability.eta)}. Up to "
        f"{number(stability.allowed)}, incoherence would be sure to hold on other data too."
    )
    if stability.tools:
        text += (
            f" It moves most for {listing(ids[list(stability.tools)].tolist())}. This limit is "
            "very strict, and few logs meet it: go by the witness, which tests the same directly."
        )
    return Card(
        "Do calls go together steadily? (Hessian stability)", stability.status, [Text(text)]
    )


def _penalty(found: Checked) -> Iterator[Row]:
    yield "λ", number(found.lam), "the penalty at which the conditions are checked"
    yield "Theoretical λ", number(found.noise.lam), "twice what noise reaches in 95% of logs"
    yield "Noise σ", number(found.noise.sigma), "the gradient's noise for one task"
    yield (
        "Largest context",
        number(found.features.largest_norm),
        "the length of a request's features",
    )
    yield "Context scale", number(found.features.scale), "their sub-Gaussian scale; 0 if constant"
    if found.witness.passed:
        meaning = "the strongest pull on a left-out tool, over λ; under 1 by construction"
        yield "Closest to entering", number(found.witness.closest), meaning


def _shape(curvature: Curvature, incoherence: Incoherence) -> Iterator[Row]:
    if curvature.status != "not_applicable":
        value = f"{number(curvature.low)} to {number(curvature.high)}" if curvature.high else "0"
        yield "Curvature μ", value, "H at its flattest among sparse changes: proved, then found"
        meaning = f"when other tools offset a change; under {percent(curvature.noise)} is flat"
        yield "Curvature kept", percent(curvature.kept), meaning
    if incoherence.mimics:
        value = bracket(incoherence.low, incoherence.high)
        yield "Incoherence", value, "how well selected tools explain another; should be under 1"
        yield "Incoherence at the fit", number(incoherence.at_fit), "for the fitted signs alone"
    if np.isfinite(incoherence.error):
        yield "Its sampling error", number(incoherence.error), "one standard error, over tasks"


def _bounds(found: Checked) -> Iterator[Row]:
    size, effects = found.size, found.beta_min.effects
    if effects is None:
        return
    level = found.beta_min.paper_level
    passed = f"{number(level)}, passed by {np.sum(effects.size >= level)} of {len(effects.size)}"
    meaning = "8λ√k/μ: the effect that the theory asks of each tool"
    yield "Beta-min level", passed if level <= effects.size.max() else NOTHING, meaning
    for name, bound, formula in (
        ("Error bound", size.error_bound, "4λ√k/μ, on the length of θ's error"),
        ("Summed error bound", size.sum_bound, "16λk/μ, on the sum of the tools' errors"),
    ):
        yield name, number(bound) if size.informative else NOTHING, f"{formula}; optimistic"
    wanted = float(np.linalg.norm(effects.size)) / 2
    needed = size.tasks_for(wanted) if wanted else np.inf
    meaning = "for the error bound to fall to half the length of θ"
    yield "Tasks needed", number(needed) if needed < 1e9 else "out of reach", meaning
