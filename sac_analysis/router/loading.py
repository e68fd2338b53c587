"""When a tool is worth loading: once its chance of being needed outweighs carrying it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from sac_analysis.arrays import Bools, Floats, Ints
from sac_analysis.clients.definitions import BYTES_PER_TOKEN
from sac_analysis.router.signals import NOTHING, SCALE, SLACK, Knowledge, log_odds
from sac_analysis.router.sparse import Rows, largest
from sac_analysis.router.tools import Tool

CANDIDATES = 32  # tools that are weighed at one point of a conversation
FADING = 1.0  # the log-odds that a message's tools lose at each later message
NEVER = 100.0  # a bar that no tool reaches
LEAST_DOUBT = 0.02  # keeps the worth of a certain tool finite

OPENING, AFTER_STEP, LATER_MESSAGE = range(3)  # the points at which a conversation loads
# For each of those, the weights of `Outlook.evidence` in the log-odds of being the next new tool,
# and of being called at all. Every fit starts here: one rounded fit to four public logs. A later
# message may skip the usual first steps, so whatever it is likely to call may be next.
USUAL_WEIGHTS = np.array(
    [
        [[-0.2, 1.8, 2.3, 3.7, -2.0, 0.0, 0.0, 0.0], [0.0, 2.3, 1.7, 0.3, -0.3, 0.0, 0.0, 0.0]],
        [[-0.4, 1.2, 1.6, 1.8, 0.5, 0.6, 0.5, -0.8], [0.5, 2.0, 0.9, 0.0, 2.0, 0.3, 0.3, -1.0]],
        [[0.0, 2.3, 1.7, 0.0, 0.0, 0.0, 0.0, 0.0]] * 2,
    ]
)
# For a router that was saved with no record of what follows what.
_REQUEST_ONLY = np.broadcast_to([-0.3, 2.4, 1.7, 0, 0, 0, 0, 0], USUAL_WEIGHTS.shape)
_USUAL_PLANS = (3e-3, 1e-3), (5e-4, NEVER)  # for each token: the share of tasks to fix, and the bar
_LEAST_TOKENS = 50


@dataclass(frozen=True)
class Expected:
    """Of a conversation, on held-out tasks. The upper ends are what `sac check` holds it to."""

    searches: float  # mean
    searches_high: float
    missed: float  # the share that call a tool which was not loaded for them
    missed_high: float


@dataclass(frozen=True, eq=False)
class Plan:
    fixed: Ints  # for the cached prefix
    bar: float  # a tool is appended from this `worth` up
    expected: Expected | None


@dataclass(frozen=True, eq=False)
class Loading:
    """The rule by which a conversation loads M tools."""

    # Row 0 is for a message, and row i + 1 for a first call of tool i. Column 2j holds the share
    # of episodes whose next new tool was j, and column 2j + 1 the share that went on to call j.
    follows: Rows
    weights: Floats  # as `USUAL_WEIGHTS`
    tokens: Floats  # (M,)
    plan: Plan
    list_only: Plan  # for a server, which can append nothing

    def __post_init__(self) -> None:
        fixed, n = np.append(self.plan.fixed, self.list_only.fixed), len(self.tokens)
        known = fixed.dtype.kind == "i" and ((fixed >= 0) & (fixed < n)).all()
        if not (
            known and self.follows.width == 2 * n and self.weights.shape == USUAL_WEIGHTS.shape
        ):
            raise ValueError("the parts are of different catalogs")

    @classmethod
    def usual(cls, knowledge: Knowledge) -> Loading:
        """For a router of format 1, from its scores and call shares alone."""
        tokens = _tokens(knowledge.tools.rows)
        share = knowledge.call_shares(NOTHING)[0] / tokens
        plans = (Plan(np.flatnonzero(share > least), bar, None) for least, bar in _USUAL_PLANS)
        follows = Rows.of(NOTHING, NOTHING, np.zeros(0), (1, 2 * len(tokens)))
        return cls(follows, _REQUEST_ONLY, tokens, *plans)

    def with_tools(self, tools: Sequence[Tool]) -> Loading:
        """For a catalog that starts with the present one."""
        tokens = np.append(self.tokens, _tokens(tools[len(self.tokens) :]))
        return replace(self, follows=replace(self.follows, width=2 * len(tokens)), tokens=tokens)

    def due(self, outlook: Outlook) -> Ints:
        """The tools to load at this point, the most worthwhile first."""
        tools, evidence = outlook.evidence(self.follows)
        worths = worth(evidence @ self.weights[outlook.point].T, self.tokens[tools])
        return tools[largest(worths * (worths >= self.plan.bar), len(tools))]


def _tokens(tools: Sequence[Tool]) -> Floats:
    return np.maximum([len(tool.definition) / BYTES_PER_TOKEN for tool in tools], _LEAST_TOKENS)


def worth(odds: Floats, tokens: Floats) -> Floats:
    """The chance that loading a tool now spares a search, for each token that it may waste.

    ``odds`` is (k, 2): the log-odds of being the next new tool, and of being called at all. A tool
    that is sure to be called wastes nothing, and one that is not needed yet can wait.
    """
    chances = 1 / (1 + np.exp(-odds))
    doubt = np.maximum(1 - chances.max(axis=1), LEAST_DOUBT)
    return np.asarray(chances[:, 0] / (doubt * np.maximum(tokens, 1)))


class Outlook:
    """What a conversation has shown so far of the tools that it will need."""

    def __init__(self, knowledge: Knowledge, candidates: Bools) -> None:
        self._knowledge, self._uncalled = knowledge, candidates.copy()
        self._latest = self._odds = np.full(len(candidates), -30, dtype=np.float32)
        self._last: Ints = NOTHING
        self._steps = 0  # since the latest message, that called a new tool
        self.point = OPENING

    def request(self, odds: Floats) -> None:
        """Take in a user's message, as each tool's log-odds for it."""
        self._latest = odds.clip(-30, 20)
        self._odds = np.maximum(self._latest, self._odds - FADING)
        self._last, self._steps = NOTHING, 0
        self.point = OPENING if self.point == OPENING else LATER_MESSAGE

    def called(self, tools: Ints) -> bool:
        """Take in a step. False if it called nothing new, and so changes nothing."""
        if not len(new := tools[self._uncalled[tools]]):
            return False
        self._uncalled[new] = False
        self._last, self._steps, self.point = new, self._steps + 1, AFTER_STEP
        return True

    def evidence(self, follows: Rows) -> tuple[Ints, Floats]:
        """The k likeliest tools that were not called yet, and (k, 8) what speaks for each.

        The columns are a constant; the tool's log-odds for the request, alone and against the best
        tool's; how often it was the next new tool after the last step, and came later at all; its
        likeness to that step's tools; whether it shares their server; and the steps so far.
        """
        knowledge, last = self._knowledge, self._last
        odds, group = self._odds if self._steps else self._latest, knowledge.tools.group
        rows = last[last < len(follows) - 1] + 1 if self._steps else np.zeros(1, dtype=np.intp)
        shares = follows.combine(rows).reshape(-1, 2)
        in_use = np.zeros(len(knowledge.tools.group_sizes), dtype=np.float32)
        in_use[group[last]] = 1
        rough = 40 + odds + 3 * in_use.take(group) + 8 * np.sqrt(shares[:, 1])
        tools = largest(rough * self._uncalled, CANDIDATES)
        chances = 1 / (1 + np.exp(-odds[tools]))
        evidence = np.ones((len(tools), USUAL_WEIGHTS.shape[-1]))
        evidence[:, 1] = np.maximum(odds[tools], -12) / SCALE
        evidence[:, 2] = np.log(chances / chances.max(initial=1e-30) + 1e-3) / SCALE
        evidence[:, 3:5] = log_odds(np.minimum(shares[tools], 1), SLACK)
        evidence[:, 5] = np.sqrt(knowledge.descriptions.kin.combine(last)[tools])
        evidence[:, 6] = in_use[group[tools]]
        evidence[:, 7] = np.log1p(self._steps) / 2
        return tools, evidence
