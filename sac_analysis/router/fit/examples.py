"""A log as the requests that a router learns from, each with the tools that it called."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array, vstack

from sac_analysis import progress
from sac_analysis.arrays import Bools, Floats, Ints
from sac_analysis.features.choice import require_evidence
from sac_analysis.features.incidence import row_of_entries
from sac_analysis.features.usage import Usage
from sac_analysis.router.embeddings import Meanings, located
from sac_analysis.router.memory import Memory, remember
from sac_analysis.router.signals import Knowledge, Signals, index_descriptions
from sac_analysis.router.sparse import Rows, distinct
from sac_analysis.router.tools import Tool, Tools

FAILED_RUN = 0.25  # a failed run still says something of what a request needs; a good run is 1
MOST_REQUESTS = 100_000
MOST_REFITTED = 20_000  # requests remembered without some users, or before some period
MOST_WORDINGS = 8  # of one task
# Held-out requests are scored against the whole catalog, so a large catalog gets fewer.
MOST_TRIED, FEWEST_TRIED, MOST_CELLS = 2_000, 800, 20_000_000


class Needs(NamedTuple):
    """The tools that each of some episodes called, laid out as in a CSR matrix."""

    indptr: Ints
    indices: Ints


@dataclass(frozen=True, eq=False)
class Examples:
    """N requests: the distinct texts of each task, sorted by task."""

    knowledge: Knowledge
    texts: list[str]
    task: Ints  # (N,)
    memory_task: Ints  # the same, and then the task of each later message that is remembered
    origin: Ints  # (N,) that task's number in `Usage`
    tried: Ints  # the requests, of whole tasks, on which the router is weighted and measured
    needs: csr_array  # (k good episodes of those tasks, M): the tools that each called
    request: Ints  # (k,) sorted
    episode: Ints  # (k,) each one's place in the log
    usable: Bools  # (E,) has a request and a call
    scored: Bools  # (E,) those over which coverage is taken: good, and under a current offer
    vocabulary: frozenset[str]  # the catalog's terms
    logged_tasks: int  # with a request and a call, before any sampling

    @property
    def has_text(self) -> bool:
        """Without any, as in a server's own log, a router is a fixed list and a search."""
        return any(map(str.strip, self.texts))

    def remembered(self, task: int) -> Ints:
        """The task's rows in the memory."""
        return np.flatnonzero(self.memory_task == task)

    def held_out(self, request: int) -> Signals:
        """The request's signals as if its task were new."""
        return self.knowledge.signals(self.texts[request], self.remembered(self.task[request]))

    def knowing_only(self, usage: Usage, episodes: Bools, seed: int) -> Knowledge:
        """What a router that was fitted on these episodes alone would know."""
        runs = _runs(usage, episodes & self.usable, np.random.default_rng(seed), MOST_REFITTED)
        memory, _ = _memory(usage, runs, self.vocabulary, MOST_REFITTED)
        return replace(self.knowledge, memory=memory)

    def with_meanings(self, model: str, vectors: Floats) -> Examples:
        """The same, also matched by this embedding model's ``vectors`` of the tools."""
        meanings = Meanings(located(model), vectors)
        return replace(self, knowledge=replace(self.knowledge, meanings=meanings))

    def episodes(self, request: int) -> slice:
        return slice(*self.request.searchsorted([request, request + 1]))

    def needs_of(self, request: int) -> Needs:
        """The request's rows of ``needs``, without the cost of slicing a SciPy matrix."""
        rows = self.episodes(request)
        starts = self.needs.indptr[rows.start : rows.stop + 1]
        return Needs(starts - starts[0], self.needs.indices[starts[0] : starts[-1]])


def router_examples(usage: Usage, seed: int) -> Examples:
    require_evidence(usage)
    written = usage.log.episodes["task_text"].str.strip().ne("").to_numpy()
    if not (usage.scored & written).any():
        written = ~written
    usable, scored = usage.counted & written, usage.scored & written
    if (scored & usage.current).any():
        scored = scored & usage.current
    runs = _runs(usage, usable, np.random.default_rng(seed), MOST_REQUESTS)
    requests = runs.drop_duplicates("request")
    texts, task = requests["text"].tolist(), requests["task"].to_numpy()
    tried = _tried(task, usage.n_tools)
    good = _stand_ins(usage, usable, runs[runs["good"] & (runs["request"] < len(tried))])
    tools = _tools(usage)
    progress.advance("Reading tool descriptions")
    descriptions, vocabulary = index_descriptions(tools)
    progress.advance("Reading requests")
    memory, memory_task = _memory(usage, runs, vocabulary, MOST_REQUESTS)
    return Examples(
        knowledge=Knowledge(tools, descriptions, memory, None),
        texts=texts,
        task=task,
        memory_task=memory_task,
        origin=usage.task[requests["episode"].to_numpy()],
        tried=tried,
        needs=usage.used[good["stand_in"].to_numpy()],
        request=good["request"].to_numpy(),
        episode=good["episode"].to_numpy(),
        usable=usable,
        scored=scored,
        vocabulary=vocabulary,
        logged_tasks=len(usage.tasks_in(usable)),
    )


def _runs(usage: Usage, chosen: Bools, rng: np.random.Generator, most: int) -> pd.DataFrame:
    """The episodes of at ``most`` so many requests, by request.

    Tasks are renumbered at random, those under a current offer first: any first few are a sample.
    """
    draw, episodes = rng.permutation(usage.n_tasks), np.flatnonzero(chosen)
    text = usage.log.episodes["task_text"].iloc[episodes].reset_index(drop=True)
    runs = pd.DataFrame({"episode": episodes, "text": text, "good": usage.good[episodes]})
    task, runs["wording"] = draw[usage.task[episodes]], pd.factorize(text, sort=True)[0]
    # However few succeed, the sample starts with a task that did.
    scored = (usage.good & usage.current)[episodes]
    scored = scored if scored.any() else usage.good[episodes]
    retired = ~np.isin(task, task[usage.current[episodes] | scored])
    first = task[scored].min(initial=usage.n_tasks)
    runs["task"] = (task - first) % usage.n_tasks + usage.n_tasks * retired
    # Where a task has too many wordings, those of good runs are kept, in no order of the alphabet.
    runs["wording"] = rng.permutation(runs["wording"].max() + 1)[runs["wording"]]
    failed = ~runs.groupby(["task", "wording"])["good"].transform("any")
    runs["request"] = runs.groupby(["task", failed, "wording"]).ngroup()
    runs = runs[runs["request"] - runs.groupby("task")["request"].transform("min") < MOST_WORDINGS]
    runs = runs.sort_values("request", kind="stable")
    runs = runs.assign(**{name: pd.factorize(runs[name])[0] for name in ("task", "request")})
    return runs[runs["request"] < most]


def _stand_ins(usage: Usage, usable: Bools, good: pd.DataFrame) -> pd.DataFrame:
    """Every good episode of these runs' tasks, by request, with the run that is scored for it.

    That is itself, unless its wording was left out: a task weighs the same however many it has.
    """
    kept, task = good["episode"].to_numpy(), usage.task
    left_out = usage.good & usable & usage.episodes_of(task[kept])
    left_out[kept] = False
    others, order = np.flatnonzero(left_out), np.argsort(task[kept], kind="stable")
    start, stop = (task[kept][order].searchsorted(task[others] + n) for n in (0, 1))
    turn = pd.Series(others).groupby(task[others]).cumcount().to_numpy()
    good = good.assign(stand_in=kept)
    copies = good.iloc[order[start + turn % (stop - start)]].assign(episode=others)
    return pd.concat([good, copies]).sort_values("request", kind="stable")


def _tried(task: Ints, n_tools: int) -> Ints:
    most = min(np.clip(MOST_CELLS // n_tools, FEWEST_TRIED, MOST_TRIED), len(task))
    return np.flatnonzero(task <= task[most - 1])


def _called(usage: Usage, runs: pd.DataFrame) -> csr_array:
    """The share of each request's runs that called each tool."""
    request, weight = runs["request"].to_numpy(), np.where(runs["good"], 1, FAILED_RUN)
    weight = weight / np.bincount(request, weight)[request]
    shape = (request.max() + 1, usage.n_episodes)
    return csr_array((weight, (request, runs["episode"].to_numpy())), shape=shape) @ usage.used


def _memory(
    usage: Usage, runs: pd.DataFrame, vocabulary: frozenset[str], most: int
) -> tuple[Memory, Ints]:
    """Of the runs' requests, and then of their later messages; and the task of each."""
    requests = runs.drop_duplicates("request")
    later, calls = _later_messages(usage, runs, most - len(requests))
    texts = [*requests["text"], *later["text"]]
    task = np.append(requests["task"], later["task"])
    shares = vstack([_called(usage, runs), calls], format="csr")
    shares.sort_indices()
    called = Rows.of(row_of_entries(shares), shares.indices, shares.data, shares.shape)
    return remember(texts, task, called, vocabulary), task


def _later_messages(usage: Usage, runs: pd.DataFrame, most: int) -> tuple[pd.DataFrame, csr_array]:
    """The text and task of good runs' later messages; and the tools called before the next one."""
    said = usage.log.messages[["episode", "step", "text"]]
    said = said.assign(until=said.groupby("episode")["step"].shift(-1, fill_value=2**31 - 1))
    said = runs.loc[runs["good"], ["episode", "task"]].merge(said)
    said = said.drop_duplicates(["task", "text"]).groupby("task").head(MOST_WORDINGS).head(most)
    calls = usage.log.calls[["episode", "step", "tool"]]
    calls = calls[calls["episode"].isin(said["episode"]) & (calls["tool"] < usage.n_tools)]
    calls = calls.merge(said.assign(row=range(len(said))), on="episode", suffixes=("", "_from"))
    calls = calls[calls["step"].between(calls["step_from"], calls["until"], inclusive="left")]
    cells = distinct(calls["row"].to_numpy(), calls["tool"].to_numpy())
    return said, csr_array((np.ones(len(cells[0])), cells), shape=(len(said), usage.n_tools))


def _tools(usage: Usage) -> Tools:
    columns = ("id", "name", "server", "logged_name", "description", "definition")
    rows = zip(*(usage.tools[column].tolist() for column in columns), strict=True)
    return Tools([Tool(*row) for row in rows])
