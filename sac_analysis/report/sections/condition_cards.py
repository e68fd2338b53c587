"""The three main conditions as advice: what was found, which tools, and what to do next."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd

from sac_analysis.diagnostics.beta_min import BetaMin
from sac_analysis.diagnostics.curvature import Curvature, Pair
from sac_analysis.diagnostics.incoherence import Incoherence, Mimic
from sac_analysis.diagnostics.trust import Checked
from sac_analysis.report.blocks import Block, Card, Details, Table, Text
from sac_analysis.words import code, count, listing, number, percent, unmarked

TITLES = (
    "Can the log tell these tools apart? (curvature)",
    "Could a tool that was left out pass for them? (incoherence)",
    "Does each stand clear of the noise? (beta-min)",
)


class Cards:
    """``keeping`` words them for the keep list, and otherwise they are for the outcome model."""

    def __init__(self, ids: np.ndarray, keeping: bool) -> None:
        self._ids, self._keeping = ids, keeping
        self._chosen = "kept" if keeping else "selected"

    def of(self, found: Checked) -> list[Card]:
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
                f"{self._names(found.tools)} is called in every episode, or in too narrow a range "
                "of them, so this log cannot say what it adds. Run some tasks without it."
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
            how = "are always called together"
        elif pair.together >= 0.5:
            how = f"are called together in {percent(pair.together)} of their episodes"
        else:
            how = "rise and fall in step with each other, or in turn"
        step = "Keep or defer them as a pair, merge them" if self._keeping else "Merge them"
        return (
            f"{self._names(pair.tools)} {how} ({count(pair.tasks, 'task')}), so this log cannot "
            f"say which one matters. {step}, or run some tasks with only one."
        )

    def _other_pairs(self, pairs: Sequence[Pair]) -> list[Block]:
        frame = pd.DataFrame(
            [(*self._ids[list(pair.tools)], pair.together, pair.tasks) for pair in pairs],
            columns=["Tool", "Goes with", "Called together", "Tasks"],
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
            if found.high + 2 * found.error >= 1:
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
            (
                self._ids[m.tool],
                bracket(m.low, m.high),
                f"{_relation(m)} {unmarked(self._names(m.like))}",
            )
            for m in found.mimics
        ]
        table = Table("", pd.DataFrame(rows, columns=["Tool", "Score", "Mostly called"]))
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
                f"The place of {self._names(found.tools)} on the list could be luck: good runs "
                f"called each in at most {count(most, 'task')}. Keeping a tool costs only its "
                "tokens, so keep them until more tasks settle it."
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
                "Clear": effects.p_value <= found.level,
                "Tasks": effects.tasks,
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
