"""A log as the requests that a router learns from, each with the tools that it called."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from sac_analysis import progress
from sac_analysis.arrays import Floats, Ints
from sac_analysis.errors import Lacks
from sac_analysis.features.choice import require_evidence
from sac_analysis.features.usage import Usage, row_of_entries
from sac_analysis.router.embeddings import Meanings, located
from sac_analysis.router.memory import remember
from sac_analysis.router.signals import Knowledge, Signals, index_descriptions
from sac_analysis.router.sparse import Rows
from sac_analysis.router.tools import Tool, Tools
from sac_analysis.words import code

FAILED_RUN = 0.25  # a failed run still says something of what a request needs; a good run is 1
MOST_REQUESTS = 100_000
MOST_WORDINGS = 8  # of one task
# Held-out requests are scored against the whole catalog, so a large catalog gets fewer.
MOST_TRIED, FEWEST_TRIED, MOST_CELLS = 2_000, 800, 20_000_000


@dataclass(frozen=True, eq=False)
class Examples:
    """N requests: the distinct texts of each task, sorted by task."""

    knowledge: Knowledge
    texts: list[str]
    task: Ints  # (N,)
    tried: Ints  # the requests, of whole tasks, on which the router is weighted and measured
    needs: csr_array  # (good episodes of those, M): the tools that each called
    request: Ints  # (good episodes,) sorted
    weight: Floats  # (good episodes,) those of a task sum to 1
    logged_tasks: int  # with a request and a call, before any sampling

    def held_out(self, request: int) -> tuple[Signals, Ints]:
        """The request's signals as if its task were new, and the requests of that task."""
        task = self.task[request]
        without = np.arange(*self.task.searchsorted([task, task + 1]))
        return self.knowledge.signals(self.texts[request], without), without

    def with_meanings(self, model: str, vectors: Floats) -> Examples:
        """The same, also matched by this embedding model's ``vectors`` of the tools."""
        meanings = Meanings(located(model), vectors)
        return replace(self, knowledge=replace(self.knowledge, meanings=meanings))

    def episodes(self, request: int) -> slice:
        return slice(*self.request.searchsorted([request, request + 1]))


def router_examples(usage: Usage, seed: int) -> Examples:
    require_evidence(usage)
    written = usage.log.episodes["task_text"].str.strip().ne("").to_numpy()
    if not (usage.scored & written).any():
        raise Lacks(
            "A router picks tools from the words of a request, and no good episode with a call "
            f"has one. Add a {code('task_text')} column, and you get a router and its savings."
        )
    runs = _runs(usage, np.flatnonzero(usage.counted & written), np.random.default_rng(seed))
    requests = runs.drop_duplicates("request")
    texts, task = requests["text"].tolist(), requests["task"].to_numpy()
    tried = _tried(task, usage.n_tools)
    good = runs[runs["good"] & (runs["request"] < len(tried))]
    return Examples(
        knowledge=_knowledge(usage, texts, task, _called(usage, runs)),
        texts=texts,
        task=task,
        tried=tried,
        needs=usage.used[good["episode"].to_numpy()],
        request=good["request"].to_numpy(),
        weight=1 / good.groupby("task")["task"].transform("size").to_numpy(),
        logged_tasks=len(usage.tasks_in(usage.counted & written)),
    )


def _runs(usage: Usage, episodes: Ints, rng: np.random.Generator) -> pd.DataFrame:
    """The episodes by request. Tasks are renumbered at random, so any first few are a sample."""
    draw = rng.permutation(usage.n_tasks)
    text = usage.log.episodes["task_text"].iloc[episodes].reset_index(drop=True)
    runs = pd.DataFrame({"episode": episodes, "text": text, "good": usage.good[episodes]})
    runs["task"], runs["wording"] = draw[usage.task[episodes]], pd.factorize(text, sort=True)[0]
    # However few succeed, the sample starts with a task that did.
    runs["task"] = (runs["task"] - runs["task"][runs["good"]].min()) % usage.n_tasks
    # Where a task has too many wordings, those of good runs are kept, in no order of the alphabet.
    runs["wording"] = rng.permutation(runs["wording"].max() + 1)[runs["wording"]]
    failed = ~runs.groupby(["task", "wording"])["good"].transform("any")
    runs["request"] = runs.groupby(["task", failed, "wording"]).ngroup()
    runs = runs[runs["request"] - runs.groupby("task")["request"].transform("min") < MOST_WORDINGS]
    runs = runs.sort_values("request", kind="stable")
    runs = runs.assign(**{name: pd.factorize(runs[name])[0] for name in ("task", "request")})
    return runs[runs["request"] < MOST_REQUESTS]


def _tried(task: Ints, n_tools: int) -> Ints:
    most = min(np.clip(MOST_CELLS // n_tools, FEWEST_TRIED, MOST_TRIED), len(task))
    return np.flatnonzero(task <= task[most - 1])


def _called(usage: Usage, runs: pd.DataFrame) -> Rows:
    """The share of each request's runs that called each tool."""
    request, weight = runs["request"].to_numpy(), np.where(runs["good"], 1, FAILED_RUN)
    weight = weight / np.bincount(request, weight)[request]
    shape = (request.max() + 1, usage.n_episodes)
    shares = csr_array((weight, (request, runs["episode"].to_numpy())), shape=shape) @ usage.used
    shares.sort_indices()
    return Rows.of(row_of_entries(shares), shares.indices, shares.data, shares.shape)


def _knowledge(usage: Usage, texts: list[str], task: Ints, called: Rows) -> Knowledge:
    columns = ("id", "name", "server", "logged_name", "description", "definition")
    rows = zip(*(usage.tools[column].tolist() for column in columns), strict=True)
    tools = Tools([Tool(*row) for row in rows])
    progress.advance("Reading tool descriptions")
    descriptions = index_descriptions(tools)
    progress.advance("Reading requests")
    memory = remember(texts, task, called, descriptions.features)
    return Knowledge(tools, descriptions, memory, None)
