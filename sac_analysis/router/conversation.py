"""One conversation's tools: a fixed prefix, and what is added after it."""

from __future__ import annotations

from collections.abc import Iterable
from copy import deepcopy
from typing import TYPE_CHECKING

import numpy as np

from sac_analysis.arrays import Floats, Ints
from sac_analysis.errors import SacError
from sac_analysis.router.loading import Outlook
from sac_analysis.router.scoring import added_matches
from sac_analysis.router.search import named, search
from sac_analysis.router.signals import NOTHING

if TYPE_CHECKING:
    from sac_analysis.router.router import Router

SEARCH_RESULTS = 5


class Conversation:
    """Says which tools to load, and when. It only ever adds, so a prompt cache keeps holding.

    Make one for each conversation with `Router.conversation`. Threads must not share one.
    """

    def __init__(self, router: Router, allowed: Iterable[str] | None = None) -> None:
        self._router, tools = router, router.knowledge.tools
        self._allowed = np.full(len(tools), allowed is None)
        if allowed is not None:
            self._allowed[self._places(allowed)] = True
        self._open = self._allowed.copy()  # allowed, and not loaded yet
        self._loaded: list[str] = []
        self._found = 0  # of those, by a search; the router's limit leaves them out
        self._context: Floats | None = None  # the log-odds for the latest message
        self._outlook = Outlook(router.knowledge, self._allowed & ~tools.pinned)
        fixed = tools.pinned.copy()
        fixed[router.loading.plan.fixed] = True
        self._fixed = self._load(fixed.nonzero()[0])

    def __copy__(self) -> Conversation:
        """A branch, which goes on by itself and shares only the router."""
        return deepcopy(self, {id(part): part for part in (self._router, self._router.knowledge)})

    @property
    def fixed(self) -> list[str]:
        """The ids for the cached prefix: the same for every conversation that is allowed them."""
        return list(self._fixed)

    @property
    def loaded(self) -> list[str]:
        """The fixed ids, and then all others in the order in which they were added."""
        return list(self._loaded)

    def request(self, text: str) -> list[str]:
        """The ids to append at this user message."""
        router, tools = self._router, self._router.knowledge.tools
        signals = router.knowledge.signals(_text(text))
        self._context = signals.weighted(router.scoring.weights)
        self._outlook.request(self._context)
        return self._load(named(tools, text)) + self._load_ahead(added_matches(tools, signals))

    def called(self, ids: Iterable[str]) -> list[str]:
        """The ids to append after a step that called these. Unknown ids are passed over."""
        return self._load_ahead(NOTHING) if self._outlook.called(self._places(ids)) else []

    def search(self, query: str) -> list[str]:
        """The five best ids, loaded before or not. All are loaded afterwards."""
        knowledge = self._router.knowledge
        found = search(knowledge, _text(query), self._context, self._allowed, SEARCH_RESULTS)
        self._found += len(self._load(found))
        return [knowledge.tools.ids[place] for place in found]

    def _places(self, ids: Iterable[str]) -> Ints:
        if isinstance(ids, str):
            raise SacError("Give a list of tool ids, not one string.")
        place = self._router.places
        return np.array([place[key] for key in dict.fromkeys(ids) if key in place], dtype=np.intp)

    def _load_ahead(self, first: Ints) -> list[str]:
        """These and then the tools that are due, as far as the router's limit allows."""
        most, added = self._router.max_tools, []
        for places in (first, self._router.loading.due(self._outlook)):
            room = None if most is None else max(most + self._found - len(self._loaded), 0)
            added += self._load(places[self._open[places]][:room])
        return added

    def _load(self, places: Ints) -> list[str]:
        new = places[self._open[places]]
        self._open[new] = False
        ids = [self._router.knowledge.tools.ids[place] for place in new]
        self._loaded += ids
        return ids


def _text(text: str) -> str:
    if not isinstance(text, str):
        raise SacError(f"A request is text, not {type(text).__name__}.")
    return text
