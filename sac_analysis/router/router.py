"""The router that people deploy."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np

from sac_analysis.arrays import Bools, Floats
from sac_analysis.clients.definitions import CHAT_LIMIT, Entry
from sac_analysis.errors import SacError
from sac_analysis.router.conversation import Conversation
from sac_analysis.router.file import decoded, encode
from sac_analysis.router.loading import Expected, Loading
from sac_analysis.router.scoring import (
    Choice,
    Explanation,
    Scoring,
    added_matches,
    priorities,
    reasons,
)
from sac_analysis.router.signals import Knowledge, Signals
from sac_analysis.router.sparse import largest
from sac_analysis.words import code, count, percent

Obstacle = Literal["few_tasks", "few_groups", "short_log", "max_tools"]

NEAR_MISSES = 5


@dataclass(frozen=True)
class Measured:
    target: float
    coverage: float  # estimated share of new good episodes shown every tool that they call
    low: float  # its 95% interval; this end is the promise, and 0 where there is none
    high: float
    tools_shown: float  # mean for a request
    tasks: int  # behind these figures
    obstacle: Obstacle | None  # why the target is out of reach, if it is

    @property
    def in_reach(self) -> bool:
        return self.obstacle is None

    @property
    def caveat(self) -> str:
        out_of_reach = f"The {percent(self.target)} target is out of reach"
        if self.obstacle == "max_tools":
            return f"{out_of_reach} with so few tools. Raise the limit, or lower the target."
        if self.obstacle == "few_tasks":
            return (
                f"{out_of_reach}: {count(self.tasks, 'task')} cannot vouch for it. Log more tasks, "
                "or lower the target."
            )
        if self.obstacle == "few_groups":
            return (
                f"{out_of_reach}: the log's users or days are too few, for how much they differ. "
                "Log more of them, or lower the target."
            )
        if self.obstacle == "short_log":
            return (
                "Less than a week of traffic cannot show what the rest of the week needs. Log a "
                "whole week, or say that this period is typical."
            )
        return ""


@dataclass(frozen=True, eq=False)
class Router:
    """Picks the tools of a conversation or a request. It never changes, so threads can share it."""

    knowledge: Knowledge = field(repr=False)
    scoring: Scoring = field(repr=False)
    cutoff: float  # a tool is shown from this score up
    max_tools: int | None  # for one request, pins included
    measured: Measured
    loading: Loading = field(repr=False)

    @property
    def tools(self) -> list[str]:
        """Every id, in catalog order."""
        return list(self.knowledge.tools.ids)

    @property
    def expected(self) -> Expected | None:
        """A conversation's searches on held-out tasks. None for a router saved in format 1."""
        return self.loading.plan.expected

    @cached_property
    def places(self) -> dict[str, int]:
        """Each id's place in `tools`."""
        return {key: place for place, key in enumerate(self.knowledge.tools.ids)}

    def conversation(self, allowed: Iterable[str] | None = None) -> Conversation:
        """The tools of one new conversation.

        Args:
            allowed: The only ids that it may load or find. By default, all.
        """
        return Conversation(self, allowed)

    def for_server(self) -> Router:
        """For an MCP server, which sees no messages: its fixed list is the cheapest with search."""
        return replace(self, loading=replace(self.loading, plan=self.loading.list_only))

    def select(self, request: str) -> list[str]:
        """The ids to show: never none, and in catalog order so that prompt caches hold."""
        ids = self.knowledge.tools.ids
        return [ids[place] for place in self._places(request, self.max_tools)]

    def definitions(self, request: str, dialect: str = "mcp") -> list[Entry]:
        """The same tools, ready for "openai-chat", "openai-responses", "anthropic" or "mcp".

        The first refuses over 128 tools, so it gets the best 128.
        """
        most = self.max_tools
        if dialect == "openai-chat" and len(self.knowledge.tools) > CHAT_LIMIT:
            most = min(most or CHAT_LIMIT, CHAT_LIMIT)
        return [self.knowledge.tools.definition(j, dialect) for j in self._places(request, most)]

    def id_of(self, api_name: str) -> str:
        """The id of the tool that `definitions` gave this name for OpenAI or Anthropic."""
        tools = self.knowledge.tools
        if api_name not in tools.api_names:
            raise SacError(f"The router has no tool named {code(api_name)}.")
        return tools.ids[tools.api_names.index(api_name)]

    def scores(self, request: str) -> dict[str, float]:
        """Every tool's score, from 0 to 1. Equal scores mean the same for any two requests."""
        scores = self._scores(self._signals(request))
        return dict(zip(self.knowledge.tools.ids, scores.tolist(), strict=True))

    def explain(self, request: str) -> Explanation:
        """The tools to show and the nearest misses, each with its score and the reason."""
        signals, tools = self._signals(request), self.knowledge.tools
        scores = self._scores(signals)
        shown = self._shown(signals, scores, self.max_tools)
        places = largest(scores + shown, int(shown.sum()) + NEAR_MISSES)
        found = reasons(signals, self.scoring.weights, places)
        choices = [
            Choice(tools.ids[j], float(scores[j]), bool(shown[j]), "pinned" if pin else why)
            for j, pin, why in zip(places, tools.pinned[places], found, strict=True)
        ]
        return Explanation(choices, self.scoring.strangeness(signals) > 0)

    def with_tools(
        self, definitions: Iterable[Mapping[str, Any]], *, server: str = "", pin: bool = False
    ) -> Router:
        """A router that also knows these MCP, OpenAI or Anthropic tools, by their descriptions."""
        tools = self.knowledge.tools.adding(definitions, server, pin)
        knowledge, loading = self.knowledge.with_tools(tools), self.loading.with_tools(tools.rows)
        return replace(self, knowledge=knowledge, loading=loading)

    def to_bytes(self) -> bytes:
        """The content of its file."""
        return encode(self)

    def save(self, path: str | Path, *, overwrite: bool = True) -> None:
        """Write it whole or not at all, to a file that only its owner can read."""
        from sac_analysis.files import write_whole

        write_whole(path, self.to_bytes(), overwrite=overwrite)

    def _places(self, request: str, most: int | None) -> list[int]:
        signals = self._signals(request)
        return self._shown(signals, self._scores(signals), most).nonzero()[0].tolist()

    def _signals(self, request: str) -> Signals:
        if not isinstance(request, str):
            raise SacError(f"A request is text, not {type(request).__name__}.")
        return self.knowledge.signals(request)

    def _scores(self, signals: Signals) -> Floats:
        scores = self.scoring.scores(signals)
        added = added_matches(self.knowledge.tools, signals)
        scores[added] = np.maximum(scores[added], self.cutoff)
        return scores

    def _shown(self, signals: Signals, scores: Floats, most: int | None) -> Bools:
        strangeness, pinned = self.scoring.strangeness(signals), self.knowledge.tools.pinned
        return priorities(scores, strangeness, pinned, most) >= self.cutoff


def load_router(path: str | Path, *, embeddings: str | Path | None = None) -> Router:
    """Open a saved router.

    Args:
        path: The file that `Router.save` wrote.
        embeddings: Where the router's embedding model is now, if it has moved.
    """
    with decoded(Router, path) as router:
        if (meanings := router.knowledge.meanings) is not None:
            meanings = replace(meanings, model=str(embeddings or meanings.model))
            meanings.check(router.knowledge.tools.rows[0])
            router = replace(router, knowledge=replace(router.knowledge, meanings=meanings))
        router.select(router.knowledge.tools.rows[0].name)  # these also warm what is cached
        router.conversation().request(router.knowledge.tools.rows[0].name)
    return router
