"""A conversation's rule for loading: its chances are calibrated, and its thresholds are chosen by
replaying the bill on held-out tasks.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pandas as pd

from sac_analysis import progress
from sac_analysis.arrays import Bools, Floats, Ints
from sac_analysis.bill.prices import Prices
from sac_analysis.bill.replay import Appended, Replayed, Way, replay
from sac_analysis.bill.workload import Workload, workload
from sac_analysis.features.usage import Usage
from sac_analysis.router.fit.calibration import ROUTER, Candidate, Trial
from sac_analysis.router.fit.examples import Examples
from sac_analysis.router.fit.weights import Weighting, logistic
from sac_analysis.router.loading import (
    NEVER,
    USUAL_WEIGHTS,
    Expected,
    Loading,
    Outlook,
    Plan,
    worth,
)
from sac_analysis.router.scoring import Scoring
from sac_analysis.router.search import named
from sac_analysis.router.sparse import Rows

FOLDS = 5
MOST_MESSAGES, MOST_EPISODES = 600, 1_500  # that are replayed
FEWEST_EPISODES, MOST_LATER = 100, 30  # replayed however many their messages; and those of each
MOST_COUNTED, MOST_TOOLS = 10_000, 32  # episodes, and tools of each, for what follows what
MOST_FOLLOWERS = 64  # of one tool
MOST_FITTED = 30_000  # rows for the weights
# The choices, each as a multiple of where costs break even. The first is the one to beat.
BARS, FIXING = (0.85, 0.4, 1.7), (1.0, 0.6, 2.0)
NAMED = -1  # a tool that a message names, which is loaded in any case


@dataclass(frozen=True, eq=False)
class LoadingFit:
    loading: Loading
    episodes: Ints  # rows of the log
    way: Way  # how each of those is loaded, by a rule that has not seen its task


class _Points(NamedTuple):
    """A row for each candidate tool at each point at which a conversation may load."""

    episode: Ints
    step: Ints  # before which it would load
    tool: Ints
    kind: Ints  # `Outlook.point`, or `NAMED`
    evidence: Floats  # (rows, 8)
    called: Bools  # (rows, 2) as the next new tool, and at all


class _Choice(NamedTuple):
    bar: float
    way: Way  # the last row of its fixed lists is from every fold
    replayed: Replayed


def fit_loading(
    usage: Usage,
    examples: Examples,
    weighting: Weighting,
    candidate: Candidate,
    prices: Prices,
    seed: int,
) -> LoadingFit:
    weighting = weighting.by_frequency() if candidate.by_frequency else weighting
    rng = np.random.default_rng(seed)
    fold = rng.permutation(usage.n_tasks)[usage.task] % FOLDS
    counted = np.zeros(usage.n_episodes, dtype=bool)
    counted[rng.permutation(np.flatnonzero(usage.counted))[:MOST_COUNTED]] = True
    messages = _messages(usage, examples, rng)
    episodes = messages["episode"].unique()
    chosen = np.bincount(episodes, minlength=usage.n_episodes) > 0
    firsts = _first_calls(usage, counted | chosen, candidate.pinned)
    follows = _follows(usage, firsts, counted, fold)
    points = _walk(
        usage, examples, weighting.held_out, candidate.pinned, messages, firsts, follows, fold
    )
    weight = usage.weights(chosen)
    weights = _calibrated(points, weight)
    # The router chooses from the whole catalog, whatever each logged episode was offered.
    work = replace(workload(usage, episodes, prices), offers=None)
    odds = np.einsum("rf,rcf->rc", points.evidence, weights[points.kind])
    worths = np.where(points.kind == NAMED, np.inf, worth(odds, work.tokens[points.tool]))
    recurring = _recurring(work, usage.task, fold)
    choices = _Choices(work, points, worths, weight[work.episodes], fold, recurring, candidate)
    best, alone = (choices.best(usage, chosen, appends) for appends in (examples.has_text, False))
    plans = (
        Plan(way.fixed[-1].nonzero()[0], bar, _expected(usage, chosen, work, bill, candidate))
        for bar, way, bill in (best, alone)
    )
    return LoadingFit(Loading(follows[-1], weights, work.tokens, *plans), work.episodes, best.way)


def _messages(usage: Usage, examples: Examples, rng: np.random.Generator) -> pd.DataFrame:
    """The episode, step, text and task in `Examples` of each message, in a sample of episodes.

    Failed episodes count, as they are paid for too.
    """
    log, number = usage.log, np.full(usage.n_tasks, -1)
    number[examples.origin[examples.tried]] = examples.task[examples.tried]
    tried = examples.usable & (number[usage.task] >= 0)
    tried = tried & usage.current if (tried & usage.current).any() else tried
    episodes = rng.permutation(np.flatnonzero(tried))
    if usage.evidence.suite:  # Tasks weigh the same, so each gives a run before any gives two.
        turn = pd.Series(episodes).groupby(usage.task[episodes]).cumcount()
        episodes = episodes[np.argsort(turn, kind="stable")]
    episodes = episodes[:MOST_EPISODES]
    texts = log.episodes["task_text"].take(episodes).to_numpy()
    first = pd.DataFrame({"episode": episodes, "step": 0, "text": texts})
    later = log.messages.loc[log.messages["episode"].isin(episodes), list(first)]
    found = pd.concat([first, later.groupby("episode").head(MOST_LATER)], ignore_index=True)
    found["task"] = number[usage.task[found["episode"]]]
    found = found.iloc[np.argsort(pd.Index(episodes).get_indexer(found["episode"]), kind="stable")]
    read = (~found.duplicated(["task", "text"])).cumsum().groupby(found["episode"]).transform("min")
    return found[(read <= MOST_MESSAGES) | found["episode"].isin(episodes[:FEWEST_EPISODES])]


def _first_calls(usage: Usage, episodes: Bools, pinned: Bools) -> pd.DataFrame:
    """Each episode's first call of each tool that is not pinned, with the rank of its step."""
    calls = usage.log.calls[["episode", "step", "tool"]]
    calls = calls[episodes[calls["episode"].to_numpy()]]
    calls = calls[np.append(~pinned, False)[np.minimum(calls["tool"], usage.n_tools)]]
    calls = calls.drop_duplicates(["episode", "tool"])
    return calls.assign(rank=calls.groupby("episode")["step"].rank("dense").astype(int))


def _follows(usage: Usage, firsts: pd.DataFrame, counted: Bools, fold: Ints) -> list[Rows]:
    """`Loading.follows` without each fold, and lastly from all."""
    firsts = firsts[counted[firsts["episode"]]].groupby("episode").head(MOST_TOOLS)
    openings = pd.DataFrame({"episode": np.flatnonzero(counted), "tool": -1, "rank": 0})
    causes = pd.concat([openings, firsts[list(openings)]])
    pairs = causes.merge(firsts, on="episode", suffixes=("", "_then"))
    gap, then = pairs["rank_then"] - pairs["rank"], 2 * pairs["tool_then"].astype(np.int64)
    pairs = pd.concat([pairs.assign(column=then)[gap == 1], pairs.assign(column=then + 1)[gap > 0]])
    shape = (usage.n_tools + 1, 2 * usage.n_tools)
    cell, cells = pd.factorize((pairs["tool"].astype(np.int64) + 1) * shape[1] + pairs["column"])
    row, column = np.divmod(cells.to_numpy(), shape[1])
    found = []
    for held in range(FOLDS + 1):
        weight = usage.weights(counted) * (fold != held)
        seen = np.bincount(causes["tool"] + 1, weight[causes["episode"]], shape[0])
        shares = np.bincount(cell, weight[pairs["episode"]], len(cells)) / (seen[row] + 1)
        kept = shares > 0
        found.append(Rows.of(row[kept], column[kept], shares[kept], shape, 2 * MOST_FOLLOWERS))
    return found


def _walk(
    usage: Usage,
    examples: Examples,
    held_out: dict[int, Scoring],
    pinned: Bools,
    messages: pd.DataFrame,
    firsts: pd.DataFrame,
    follows: list[Rows],
    fold: Ints,
) -> _Points:
    """Each episode as a conversation would see it, with its task left out of what is known."""
    knowledge, found = examples.knowledge, []
    calls, places = firsts[["step", "tool"]].to_numpy(), firsts.groupby("episode").indices
    by_task = messages.sort_values("task", kind="stable")
    for done, (task, own) in enumerate(groupby(by_task.itertuples(), lambda row: row.task)):
        progress.advance("Replaying held-out conversations", done, len(examples.tried))
        weights = held_out[task].weights
        read: dict[str, tuple[Floats, Ints]] = {}
        without = examples.remembered(task)
        for episode, said in groupby(own, lambda row: row.episode):
            steps, tools = calls[places.get(episode, [])].T
            outlook = Outlook(knowledge, ~pinned)
            events = [(step + 1, None) for step in dict.fromkeys(steps.tolist())]
            events += [(row.step, row.text) for row in said]
            for step, text in sorted(events, key=lambda event: event[0]):
                if text is None:
                    outlook.called(tools[steps == step - 1])
                else:
                    if text not in read:
                        signals = knowledge.signals(text, without)
                        read[text] = signals.weighted(weights), named(knowledge.tools, text)
                    outlook.request(read[text][0])
                    if len(asked := read[text][1]):
                        blank = np.zeros((len(asked), USUAL_WEIGHTS.shape[-1]))
                        found.append((episode, step, NAMED, asked, blank))
                seen = outlook.evidence(follows[fold[episode]])
                found.append((episode, step, outlook.point, *seen))
    *points, tools, evidence = zip(*found, strict=True)
    episode, step, kind = (np.repeat(part, [*map(len, tools)]) for part in points)
    tool = np.concatenate(tools)
    called = _called(firsts, episode, step, tool, usage.n_tools)
    return _Points(episode, step, tool, kind, np.concatenate(evidence), called)


def _called(firsts: pd.DataFrame, episode: Ints, step: Ints, tool: Ints, n_tools: int) -> Bools:
    """(rows, 2) whether each tool is among the next new ones, and whether it is called at all."""
    own, steps = firsts["episode"].to_numpy(np.int64), firsts["step"].to_numpy(np.int64)
    at = pd.Index(own * n_tools + firsts["tool"]).get_indexer(episode * np.int64(n_tools) + tool)
    coming = np.searchsorted(own << 32 | steps, episode.astype(np.int64) << 32 | step)
    steps = np.append(steps, -1)
    return np.column_stack([(at >= 0) & (steps[at] == steps[coming]), at >= 0])


def _calibrated(points: _Points, weight: Floats) -> Floats:
    """Logistic regressions, drawn towards the usual weights."""
    found = USUAL_WEIGHTS.copy()
    for kind, question in np.ndindex(found.shape[:2]):
        rows, usual = np.flatnonzero(points.kind == kind), USUAL_WEIGHTS[kind, question]
        rows = rows[:MOST_FITTED]  # whole tasks, which are in random order
        called = points.called[rows, question] * 1.0
        found[kind, question] = logistic(
            points.evidence[rows], called, weight[points.episode[rows]], usual, usual
        )
    return found


def _recurring(work: Workload, task: Ints, fold: Ints) -> Floats:
    """(FOLDS + 1, M) the share of each tool's use to expect of new tasks, without each fold.

    Where most tools were called by one task, few of those will be called again. This is absolute
    discounting (Ney, Essen and Kneser, 1994). It also keeps a fold's own tools off its fixed list:
    the other folds remember that fold, so they append its tools, which would speak for fixing them.
    """
    episode = work.episodes[work.turns.episode[work.need_turn]]
    _, first = np.unique(task[episode] * np.int64(len(work.tokens)) + work.need_tool, True)
    tool, own, found = work.need_tool[first], fold[episode[first]], []
    for held in range(FOLDS + 1):
        tasks = np.bincount(tool[own != held], minlength=len(work.tokens))
        once, twice = np.sum(tasks == 1), np.sum(tasks == 2)
        found.append(np.maximum(tasks - once / (once + 2 * twice + 1), 0) / np.maximum(tasks, 1))
    return np.array(found)


@dataclass(frozen=True, eq=False)
class _Choices:
    """The ways of loading that the router can take, on n episodes."""

    work: Workload
    points: _Points
    worths: Floats  # of each point
    weight: Floats  # (n,)
    fold: Ints  # (E,)
    recurring: Floats
    candidate: Candidate

    def best(self, usage: Usage, chosen: Bools, appends: bool) -> _Choice:
        """The thresholds that cost least, or every tool in the prefix where that is no dearer.

        Others must clearly beat the first, or noise would decide on a small log.
        """
        pinned, most = self.candidate.pinned, self.candidate.max_tools or len(self.work.tokens)
        search, carry = self._unit_costs()
        tried = []
        for bar in [share * carry / search for share in BARS] if appends else [NEVER]:
            gains = self._gains(self._way(bar, pinned[None]), search)
            gains[:, pinned] = np.inf
            rank = (-gains).argsort(kind="stable").argsort()
            lists = [(gains > margin) & (rank < most) for margin in FIXING]
            if appends and most < len(pinned):  # A long list leaves no room to append.
                lists += [lists[0] & (rank < room) | pinned for room in (most // 2, 0)]
            tried += [self._choice(bar, fixed) for fixed in lists]

        def excess(choice: _Choice) -> float:
            extra = np.zeros(usage.n_episodes)
            extra[chosen] = choice.replayed.cost - tried[0].replayed.cost
            return usage.mean(extra, chosen).high

        best = [min(tried, key=excess)]
        if most >= len(pinned):
            best.insert(0, self._choice(best[0].bar, np.ones((1, len(pinned)), dtype=bool)))
        return min(best, key=lambda choice: self.weight @ choice.replayed.cost)

    def _choice(self, bar: float, fixed: Bools) -> _Choice:
        way = self._way(bar, fixed)
        return _Choice(bar, way, replay(self.work, way))

    def _unit_costs(self) -> tuple[float, float]:
        """What a search costs beyond its own tool, and what carrying a token costs, on average."""
        work, turns = self.work, self.work.turns
        alone = replay(work, Way(self.candidate.pinned))
        turn = work.need_turn[alone.sought]
        weight, every = self.weight[turns.episode[turn]], self.weight[turns.episode[work.need_turn]]
        if not len(turn) or not turns.kept.any():
            return 1_000, 1
        needed = every @ (work.tokens[work.need_tool] * turns.kept[work.need_turn])
        nothing = replay(work, Way(self.candidate.pinned, search=False))
        waste = self.weight @ (alone.cost - nothing.cost) - needed
        return max(waste / weight.sum(), 1e-12), weight @ turns.kept[turn] / weight.sum()

    def _way(self, bar: float, fixed: Bools) -> Way:
        """``fixed`` has a row for each fold, or one for all."""
        fold = self.fold % len(fixed)
        rows = np.flatnonzero(self.worths >= bar)
        episode, step, tool = (part[rows] for part in self.points[:3])
        if (most := self.candidate.max_tools) is not None:
            table = pd.DataFrame({"episode": episode, "step": step, "tool": tool})
            table = table.assign(worth=-self.worths[rows])[~fixed[fold[episode], tool]]
            table = table.sort_values(["step", "worth"]).drop_duplicates(["episode", "tool"])
            room = most - fixed.sum(axis=1)[fold[table["episode"]]]
            kept = (table.groupby("episode").cumcount() < room) | np.isinf(table["worth"])
            episode, step, tool = table[kept].iloc[:, :3].to_numpy().T
        return Way(fixed, Appended(episode, step, tool), fold=fold)

    def _gains(self, way: Way, search: float) -> Floats:
        """(FOLDS + 1, M) what appending and searching for each tool costs, over fixing it.

        Each row leaves out one fold, and the last none.
        """
        work, turns, replayed = self.work, self.work.turns, replay(self.work, way)
        turn = np.append(replayed.ahead[0], work.need_turn[replayed.sought])
        tool = np.append(replayed.ahead[1], work.need_tool[replayed.sought])
        cost = work.tokens[tool] * turns.kept[turn]
        cost[len(replayed.ahead[0]) :] += search
        gains = []
        for held in range(FOLDS + 1):
            weight = (self.weight * (self.fold[work.episodes] != held))[turns.episode]
            fixing = np.maximum(work.tokens * (weight @ turns.prefix), 1e-18)
            gains.append(np.bincount(tool, cost * weight[turn], len(work.tokens)) / fixing)
        return self.recurring * gains


def _expected(
    usage: Usage, chosen: Bools, work: Workload, replayed: Replayed, candidate: Candidate
) -> Expected:
    """The promise also allows for what `select` loses on held-out users and later periods."""
    searches = np.zeros(usage.n_episodes)
    searches[chosen] = replayed.searches
    missed, mean = usage.share(searches > 0, chosen), usage.mean(searches, chosen)
    by_task = candidate.trials[ROUTER]
    cutoff = by_task.cutoff(1 - missed.estimate)
    others = [_coverage_with(trial, by_task.mean_shown(cutoff)) for trial in candidate.holdouts]
    more = by_task.coverage(cutoff) - min([by_task.coverage(cutoff), *others])
    each = mean.estimate / missed.estimate if missed.estimate else 1  # of those that miss
    high = min(missed.high + more, 1)
    # One task gives no interval, but no episode searches more often than it needs a new tool.
    needs = np.bincount(work.turns.episode[work.need_turn]).max(initial=1)
    most = float(np.fmin(np.maximum(mean.high + more * each, high * each), needs))
    return Expected(mean.estimate, most, missed.estimate, high)


def _coverage_with(trial: Trial, tools: float) -> float:
    """The share of episodes that are served where a request sees so many tools on average."""
    cutoffs = [trial.cutoff(share) for share in np.linspace(0, 1, 51)]
    return max([0, *(trial.coverage(c) for c in cutoffs if trial.mean_shown(c) <= tools)])
