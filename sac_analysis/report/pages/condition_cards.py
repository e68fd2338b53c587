"""The conditions as advice: what was found, which tools, what to do, and the numbers beneath."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from sac_analysis.diagnostics.conditions.beta_min import BetaMin
from sac_analysis.diagnostics.conditions.curvature import Curvature, Pair
from sac_analysis.diagnostics.conditions.incoherence import Incoherence, Mimic
from sac_analysis.diagnostics.conditions.on_log import Checked
from sac_analysis.report.blocks import Block, Card, Details, Table, Text
from sac_analysis.words import at_least, at_most, code, count, listing, number, percent

TITLES = (
    "Can the log tell these tools apart? (restricted strong convexity, RSC)",
    "Could a tool that was left out pass for them? (incoherence)",
    "Does each stand clear of the noise? (beta-min)",
)

Row = tuple[str, str, str]
NOTHING = "says nothing here"
SYMBOLS = (
    "λ is the penalty, k the number of selected tools, M the number of all tools, θ the fitted "
    "effects, and H the Hessian: how sharply the fit worsens when θ moves. Every figure is "
    "estimated from this log."
)


class Cards:
    """``keeping`` words them for the keep list, and otherwise they are for the outcome model."""

    def __init__(self, found: Checked, ids: np.ndarray, keeping: bool) -> None:
        self._found, self._ids, self._keeping = found, ids, keeping
        self._chosen = "kept" if keeping else "selected"

    def cards(self) -> list[Card]:
        found = self._found
        bodies = (
            self._curvature(found.curvature),
            self._incoherence(found.incoherence),
            self._beta_min(found.beta_min),
        )
        return [Card(*card) for card in zip(TITLES, found.statuses, bodies, strict=True)]

    def _names(self, tools: Sequence[int]) -> str:
        return listing(self._ids[list(tools)].tolist())

    def _curvature(self, found: Curvature) -> list[Block]:
        if found.status == "not_applicable":
            return [Text("There is no tool to tell apart.")]
        if found.status == "holds":
            how = "" if found.proved else " That rests on a search, not a proof."
            return [Text(f"Yes. No tools' calls follow each other too closely.{how}")]
        if found.pairs:
            return [Text(self._pair_advice(found.pairs[0])), *self._other_pairs(found.pairs)]
        if len(found.tools) == 1:
            advice = (
                f"{self._names(found.tools)} is called in all {self._found.runs}, or in too "
                "narrow a range of them, so this log cannot say what it adds. Run some tasks "
                "without it."
            )
        else:
            advice = (
                f"The calls of {self._names(found.tools)} can "
                f"{'' if found.singular else 'largely '}be worked out from each other, so this "
                "log cannot say which of them matter. Treat them as a set, or add tasks that need "
                "only some of them."
            )
        return [Text(advice)]

    def _pair_advice(self, pair: Pair) -> str:
        if pair.together == 1:
            how = f"are called together in all the {self._found.runs} that call either"
        elif pair.together >= 0.5:
            how = f"are called together in {percent(pair.together)} of their {self._found.runs}"
        else:
            how = "rise and fall in step with each other, or in turn"
        step = "Keep or defer them as a pair, merge them" if self._keeping else "Merge them"
        return (
            f"{self._names(pair.tools)} {how} ({count(pair.tasks, self._found.unit)}), so this "
            f"log cannot say which one matters. {step}, or run some tasks with only one."
        )

    def _other_pairs(self, pairs: Sequence[Pair]) -> list[Block]:
        frame = pd.DataFrame(
            [(*self._ids[list(pair.tools)], pair.together, pair.tasks) for pair in pairs],
            columns=["Tool", "Goes with", "Called together", f"{self._found.unit.title()}s"],
        )
        table = Table("", frame, percent=["Called together"])
        return [Details(f"{count(len(pairs), 'such pair')}", [table])] if len(pairs) > 1 else []

    def _incoherence(self, found: Incoherence) -> list[Block]:
        if found.status == "not_applicable":
            return [Text("No tool was left out, or there is none for it to pass for.")]
        if not found.mimics:
            return [Text("This cannot be worked out until the tools above can be told apart.")]
        worst = found.mimics[0]
        name, score = code(self._ids[worst.tool]), bracket(worst.low, worst.high)
        if found.high < 0.005:
            return [Text(f"No. Other tools' calls are unrelated to the {self._chosen} ones.")]
        if found.status == "holds":
            advice = f"No. The closest, {name}, scores {score}, and it would take 1."
            if found.borderline:
                advice += " The gap is within sampling error, so more tasks may change it."
            return [Text(advice)]
        advice = (
            f"{name} is mostly called {_relation(worst)} {self._names(worst.like)}, so the log "
            f"blurs it with them: it scores {score}, and should be under 1. "
            f"{self._mimic_step(worst)}"
        )
        return [Text(advice), *self._other_mimics(found)]

    def _mimic_step(self, mimic: Mimic) -> str:
        if not self._keeping:
            return "The effect may really be its own. Run some tasks with it alone to find out."
        if mimic.instead:
            return "It serves requests that the kept tools do not, so defer it rather than drop it."
        return "Those tools may depend on it, so defer it rather than drop it, or pin it."

    def _other_mimics(self, found: Incoherence) -> list[Block]:
        rows = [
            (self._ids[m.tool], bracket(m.low, m.high), _relation(m), self._ids[m.like[0]])
            for m in found.mimics
        ]
        table = Table(
            "", pd.DataFrame(rows, columns=["Tool", "Score", "Mostly called", "Closest kept tool"])
        )
        return [Details(f"The {len(rows)} closest tools", [table])] if len(rows) > 1 else []

    def _beta_min(self, found: BetaMin) -> list[Block]:
        if (effects := found.effects) is None:
            return [Text("There is no tool to test.")]
        if found.status == "holds":
            advice = f"Yes. Chance alone would not explain any {self._chosen} tool."
        elif found.rivals:
            advice = (
                f"{self._names(found.tools)} may only be standing in for other tools, such as "
                f"{self._names(found.rivals)}: beside them, it is no longer clear. Run some "
                "tasks with one and not the others before acting on it."
            )
        elif found.status == "undecided":
            advice = (
                f"{self._names(found.tools)} only just got in: the link to the outcome is real, "
                "but so near the least that this log can detect that another sample might miss "
                "it. Add tasks."
            )
        elif self._keeping:
            most = effects.tasks[np.isin(effects.tool, found.tools)].max()
            advice = (
                f"The place of {self._names(found.tools)} on the list could be luck: each is in "
                f"the {self._found.runs} of at most {count(most, self._found.unit)}. Keeping "
                "a tool costs only its tokens, so keep them until more logs settle it."
            )
        else:
            advice = (
                f"The effect of {self._names(found.tools)} could be chance, or belong to another "
                "tool. Add reruns before acting on it."
            )
        return [Text(advice), Details("Each tool's evidence", [self._effects(found)])]

    def _effects(self, found: BetaMin) -> Table:
        effects = found.effects
        assert effects is not None
        known = np.isfinite(effects.signed_error)
        frame = pd.DataFrame(
            {
                "Tool": self._ids[effects.tool],
                "Clear": found.significant,
                f"{self._found.unit.title()}s": effects.tasks,
                "Effect": np.where(known, effects.signed, np.nan),
                "Standard error": np.where(known, effects.signed_error, np.nan),
                "p-value": effects.p_value,
            }
        )
        unit = (
            "log odds against a tool that is never called" if self._keeping else "units of outcome"
        )
        caption = (
            f"Effects are in {unit}, with the penalty's shrinkage undone. A tool is clear at a "
            f"p-value under {number(found.level)}, which is 5% shared among all tools."
        )
        return Table("", frame.sort_values("p-value", ascending=False, kind="stable"), caption)


def _relation(mimic: Mimic) -> str:
    return "in episodes without" if mimic.instead else "along with"


def bracket(low: float, high: float) -> str:
    return f"{low:.2f}" if f"{low:.2f}" == f"{high:.2f}" else f"{low:.2f} to {high:.2f}"


def supporting_checks(found: Checked, ids: np.ndarray) -> Details:
    cards = [_witness_card(found, ids), _size_card(found), _stability_card(found, ids)]
    return Details("Three further checks", [card for card in cards if card is not None])


def mathematics(found: Checked, source: str) -> Details:
    """``source`` says which matrix H is."""
    blocks: list[Block] = [
        Text(f"{SYMBOLS} {source}", "aside"),
        _table("Noise and penalty", list(_penalty_rows(found))),
        _table(
            "The conditions",
            [*_shape_rows(found.curvature, found.incoherence), *_bound_rows(found)],
        ),
    ]
    if found.own_hessian:
        blocks.append(
            _table("On the choice model's own Hessian", list(_shape_rows(*found.own_hessian)))
        )
    return Details("The mathematics", blocks)


def _table(title: str, rows: list[Row]) -> Table:
    return Table(title, pd.DataFrame(rows, columns=["Quantity", "Value", "Meaning"]))


def _witness_card(found: Checked, ids: np.ndarray) -> Card | None:
    witness = found.witness
    if (passed := witness.passed) is None:
        return None
    text = (
        f"Of {witness.resamples} redraws of the {found.unit}s, {percent(passed.estimate)} selected "
        f"exactly this set ({at_least(passed.low)} to {at_most(passed.high)})."
    )
    if witness.status != "holds":
        text += (
            f" Most often {listing(ids[list(witness.tools)].tolist())} came or went, so take the "
            "edge of the list as approximate, or add tasks."
        )
    return Card("Would other data give exactly this set? (witness)", witness.status, [Text(text)])


def _size_card(found: Checked) -> Card | None:
    size = found.size
    if size.status == "not_applicable":
        return None
    text = (
        f"The log has {number(size.tasks_ratio)} times k log M in tasks (k selected of M tools), "
        f"and {number(size.rows_ratio)} times in the model's rows. In simulations, finding the "
        "exact set takes about 3 times at the least."
    )
    if found.unit != "task":
        worth = count(found.noise.tasks, "independent task")
        text = f"Tasks of one {found.unit} are alike, so the log counts as {worth}. {text}"
    if size.status != "holds":
        text += f" That would be {count(found.tasks_for_recovery, 'independent task')}."
    return Card("Is the log long enough? (sample size)", size.status, [Text(text)])


def _stability_card(found: Checked, ids: np.ndarray) -> Card | None:
    stability = found.hessian_stability
    if stability.status == "not_applicable" or not stability.allowed:
        return None
    text = (
        f"Between halves of the log, the Hessian moves by η = {number(stability.eta)}. Up to "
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


def _penalty_rows(found: Checked) -> Iterator[Row]:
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


def _shape_rows(curvature: Curvature, incoherence: Incoherence) -> Iterator[Row]:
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
        yield (
            "Its sampling error",
            number(incoherence.error),
            "one standard error, from half-samples",
        )


def _bound_rows(found: Checked) -> Iterator[Row]:
    size, effects = found.size, found.beta_min.effects
    if effects is None:
        return
    level, above = found.beta_min.paper_level, found.beta_min.above_paper_level
    passed = f"{number(level)}, passed by {above} of {len(effects.size)}"
    meaning = "8λ√k/μ: the effect that the theory asks of each tool"
    yield "Beta-min level", passed if above else NOTHING, meaning
    for name, bound, formula in (
        ("Error bound", size.error_bound, "4λ√k/μ, on the length of θ's error"),
        ("Summed error bound", size.sum_bound, "16λk/μ, on the sum of the tools' errors"),
    ):
        yield name, number(bound) if size.informative else NOTHING, f"{formula}; optimistic"
    needed = found.tasks_for_half_error
    meaning = "for the error bound to fall to half the length of θ"
    yield "Tasks needed", number(needed) if needed < 1e9 else "out of reach", meaning
