"""What every integration shares: route, shadow or leave alone each conversation, and record it."""

from __future__ import annotations

import inspect
import logging
import math
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar, cast

from sac_analysis.clients.definitions import Entry
from sac_analysis.errors import SacError
from sac_analysis.logs.credentials import masked_opening
from sac_analysis.router.integrations.offers import (
    SEARCH,
    SEARCHED,
    Call,
    History,
    LiveTool,
    Matcher,
    Offer,
    Replay,
    Summary,
    live_tools,
)
from sac_analysis.router.integrations.providers import APIS, CHAT, RESPONSES, Adding, Anthropic, Api
from sac_analysis.router.integrations.recording import (
    Recorder,
    call_entry,
    counts,
    digest,
    identifier,
    label,
    part,
)
from sac_analysis.router.integrations.sending import Attempts, Create, first_answer
from sac_analysis.router.router import Router, load_router
from sac_analysis.words import code, listing

KEPT_CONVERSATIONS = 256  # One that has left memory is rebuilt from its history.
_QUIET = 60  # seconds before the same warning is logged again
_ROUTER_FAILED = "The router failed, so the agent gets all its tools"
_NOT_RECORDED = "Could not record the conversation"
# Anthropic's refusal of a thinking block that was written after other tools or messages.
_STALE_THINKING = "bound to a different conversation"

Reply = TypeVar("Reply")
logger = logging.getLogger("sac_analysis")


class Routing:
    """Routes and records an agent's conversations. Make one; threads and tasks can share it.

    Args:
        router: A router, or the path of its file. Without one, or if it cannot be loaded, every
            conversation gets all its tools.
        record: A folder for a log that SAC reads. It holds no arguments and no results.
        shadow: Change no request, and record which calls the router would have missed.
        share: The share of conversations to route, drawn at random. The others are the control.
    """

    def __init__(
        self,
        router: Router | str | Path | None = None,
        *,
        record: str | Path | None = None,
        shadow: bool = False,
        share: float = 1.0,
    ) -> None:
        if not (isinstance(share, int | float) and 0 <= share <= 1):
            raise SacError(f"The share to route is a number from 0 to 1, not {code(share)}.")
        if shadow and not record:
            raise SacError(f"Shadow mode only records, so give it a folder as {code('record')}.")
        self.shadow, self.share = shadow, share
        self.recorder: Recorder | None = None
        self.matcher: Matcher | None = None
        self.labels: dict[str, str] = {}
        # Whether a model, in one API, takes tools in a way. Its first clear answer stands.
        self.accepts: dict[tuple[str, str, Adding], bool] = {}
        self.changes_requests = router is not None and not shadow
        self._warned: dict[str, float] = {}
        self._kept = lru_cache(KEPT_CONVERSATIONS)(lambda key: _Kept())
        if record:
            with self.guarded(_NOT_RECORDED):
                self.recorder = Recorder(record)
        if router is not None:
            with self.guarded(_ROUTER_FAILED):
                if not isinstance(router, Router):
                    router = load_router(Path(router).expanduser())
                self.use(router)

    def use(self, router: Router) -> None:
        """Take this router, before the first conversation."""
        self.matcher, self.labels = Matcher(router), {"router": fingerprint(router)}

    def conversation(self, id: object = None, **labels: object) -> Chat:
        """The object for one conversation.

        Args:
            id: The application's own id for it, which decides whether it is routed and joins its
                records across processes. Without one, keep the object while the conversation
                lasts. A trial with a ``share`` needs one.
            **labels: Recorded with it, such as ``user_id``, ``task_id`` or ``variant``.
        """
        key = "" if id is None else str(id)
        if not key and 0 < self.share < 1:
            raise SacError("To route a share, give each conversation an id. It decides the side.")
        given = {name: label(name, str(said)) for name, said in labels.items() if said is not None}
        kept = self._kept(key) if key else _Kept()
        kept.labels = kept.labels | given
        return Chat(self, key, kept)

    def earlier(self, id: str | None) -> Chat:
        """The conversation of a framework's result. One that was not seen records nothing."""
        if id is None:
            self.warn("This result is not the latest of a conversation, so it is not recorded")
        return self.conversation(id) if id else Routing().conversation()

    def arm(self, key: str) -> str:
        """The label ``routing``. Only "routed" and "control" are drawn at random."""
        if self.matcher is None:
            return "off"
        if self.shadow:
            return "shadow"
        if self.share == 1:
            return "all"
        return "routed" if int(digest(key), 16) < self.share * 16**16 else "control"

    @contextmanager
    def guarded(self, consequence: str) -> Iterator[None]:
        """Turn any error into a warning, since the agent must go on."""
        try:
            yield
        except Exception as error:
            self.warn(consequence, error)

    def warn(self, consequence: str, error: Exception | None = None) -> None:
        """Log a warning, unless the same was logged within the last minute."""
        if time.monotonic() - self._warned.get(consequence, -math.inf) > _QUIET:
            self._warned[consequence] = time.monotonic()
            bug = None if isinstance(error, SacError | OSError) else error
            logger.warning("%s%s", consequence, f": {error}" if error else ".", exc_info=bug)


def fingerprint(router: Router) -> str:
    """Tells one fit from another, in the label ``router``."""
    return "r" + digest([router.tools, repr(router.measured), repr(router.expected)])[:7]


@dataclass
class _Kept:
    """What outlasts a `Chat` under its id. None of it can change which tools are allowed."""

    labels: dict[str, str] = field(default_factory=dict)
    replay: list[Replay] = field(default_factory=list)  # at most one, taken out while it is in use
    # The history that the provider keeps under a reply's or a conversation's id, and whether a
    # part of it was never seen here.
    stored: tuple[str, History, bool] = ("", (), False)
    stale: int = 0  # The provider refuses the thinking in this many first items.


class Chat:
    """One conversation in service. Nothing in it is lost that its history cannot restore.

    It holds the tools of its latest request, so requests that run at once each need their own.
    """

    def __init__(self, routing: Routing, id: str, kept: _Kept) -> None:
        self.routing, self.id, self.labels = routing, id or uuid.uuid4().hex, kept.labels
        self.arm = routing.arm(self.id)
        self._has_id, self._kept = bool(id), kept
        self._live: dict[LiveTool, Entry] = {}
        self._history: History = []
        self._replay: Replay | None = None
        self._offer = Offer()
        self._way: Adding | None = None  # in which the latest request added tools
        self._stored_as = ""  # the id of OpenAI's ``conversation``
        self._gap = False  # The provider keeps a part of the history that was never seen here.

    def offer(
        self, tools: Iterable[Mapping[str, Any]], history: History, route: bool = True
    ) -> Offer:
        """The tools for the next request to the model. It also records what is new.

        Args:
            tools: The definitions of all allowed tools, in any dialect, each under the name that
                the model sees. One may name its ``server``.
            history: The whole conversation: a text for each message of the user, and a list of
                calls for each reply of the model.
            route: False if the request will hold all tools in any case.
        """
        self._offer, is_first, self._replay = Offer(), not self._history, None
        with self.routing.guarded(_ROUTER_FAILED):
            self._live, self._history = live_tools(tools), list(history)
            if self.arm != "control" and (replay := self._replayed()):
                self._replay = replay
                if route and self.arm != "shadow":
                    self._offer = replay.offer()
                self._kept.replay = [replay]
        with self.routing.guarded(_NOT_RECORDED):
            self._record_news(is_first)
        return self._offer

    def anthropic(
        self, create: Callable[..., Reply], /, *, adding: Adding | None = None, **request: Any
    ) -> Reply:
        """Send a request to Anthropic's Messages API, routed and recorded.

        Args:
            create: The SDK's method, such as ``client.messages.create``; it may be async.
            adding: How tools join the conversation: "inline", "text" or "tools". By default, the
                first that the provider accepts and that keeps its cache.
            **request: Its arguments, with all allowed ``tools`` and the whole history.
        """
        # The header of a request replaces the client's own.
        client = getattr(
            getattr(inspect.unwrap(create, stop=inspect.ismethod), "__self__", None),
            "_client",
            None,
        )
        betas = part(getattr(client, "default_headers", {}), "anthropic-beta")
        return cast(Reply, self.send(Anthropic(betas), create, request, adding))

    def openai(
        self, create: Callable[..., Reply], /, *, adding: Adding | None = None, **request: Any
    ) -> Reply:
        """As `anthropic`, for OpenAI's Responses or Chat Completions."""
        api = CHAT if "messages" in request else RESPONSES
        return cast(Reply, self.send(api, create, request, adding))

    def delegated(self, call_id: str) -> Chat:
        """This conversation for the sub-agent that a call starts, whose history is its own."""
        kept = self.routing._kept((self.id, call_id))
        kept.labels = self.labels
        return Chat(self.routing, self.id, kept)

    def find(self, query: str) -> list[str]:
        """The names of the allowed tools that best answer a search."""
        with self.routing.guarded(_ROUTER_FAILED):
            if replay := self._replayed():
                return replay.search(str(query))
        return [tool.name for tool in self._live]

    @staticmethod
    def search(query: str = "", **_: object) -> str:
        """The result of a call of the search tool. The next request holds what it finds."""
        return f"{SEARCHED}{query}"

    def replied(self, reply: Any, calls: Sequence[Call] | None = None) -> None:
        """Take in a reply. `anthropic` and `openai` do so themselves, unless it is streamed.

        Args:
            reply: Anything with the reply's ``id``, ``model`` and ``usage``. In a provider's
                reply, each call through ``sac_call_tool`` becomes the real call, in place.
            calls: Those that it asks for. By default they are read from a provider's reply.
        """
        with self.routing.guarded(_NOT_RECORDED):
            if calls is None:
                calls = [call for api in APIS for call in self.calls_in(api, reply)]
            about: Entry = {key: str(part(reply, key) or "") for key in ("id", "model")}
            if self._history:
                history = [*self._history, calls]
                self._kept.stored = self._stored_as or about["id"], history, self._gap
            about["usage"] = counts(part(reply, "usage"))
            self._record({"reply": about, "calls": self._entries(calls)})

    def calls_in(self, api: Api, reply: Any) -> list[Call]:
        """A reply's calls. Those of the dispatcher first become the real ones, in place."""
        if self._way == "text":
            with self.routing.guarded(_ROUTER_FAILED):
                api.undispatch(reply, {tool.name for tool in self._live if tool.routable})
        return [call for item in api.output(reply) for call in api.calls(item)]

    def called(self, call: Call) -> None:
        """Record a call and its end, where no later request will show them."""
        with self.routing.guarded(_NOT_RECORDED):
            self._record({"results": self._entries([call])})

    def outcome(self, reward: float) -> None:
        """Record how well the conversation went: True or False, or a number. The last counts."""
        with self.routing.guarded(_NOT_RECORDED):
            if not math.isfinite(reward):
                raise SacError(f"An outcome is a number, not {code(reward)}.")
            self._record({"outcome": float(reward)})

    def send(
        self,
        api: Api,
        create: Create,
        request: Entry,
        adding: Adding | None,
        finish: bool = True,
    ) -> Any:
        """Send a request in any API. Unless ``finish``, the caller calls `replied`."""
        if adding is not None and adding not in api.ways:
            raise SacError(f"This API adds tools as {listing(api.ways)}, not as {code(adding)}.")
        # The SDKs take any iterable, and these are read twice.
        request = {k: list(v) if isinstance(v, Iterator) else v for k, v in request.items()}
        method = getattr(create, "__name__", "")
        streams = bool(request.get("stream")) or method == "stream"
        # A stream reaches the application as it is, so it must hold no call of the dispatcher.
        unfit = {"text"} if streams else set()
        if method == "parse" and api.dialect != "anthropic":  # It looks calls up in ``tools``.
            unfit = {"inline", "text"}
        attempts = self._attempts(api, request, adding, unfit)
        return first_answer(create, attempts, self.replied if finish and not streams else None)

    def _attempts(
        self, api: Api, request: Entry, adding: Adding | None, unfit: set[str]
    ) -> Attempts:
        """The requests to try. Which models take which way changes often, so the provider is asked.

        A way that a model has once taken is not given up: its refusal has another cause.
        """
        routing, model = self.routing, (api.dialect, str(request.get("model")))
        given, items, offer, ways = request, [], Offer(), []
        with routing.guarded(_ROUTER_FAILED):
            items, tools = api.items(request), request.get("tools") or ()
            if stale := self._kept.stale:
                old = filter(None, map(api.without_thinking, items[:stale]))
                request = request | {api.key: [*old, *items[stale:]]}
            history, _ = api.history(api.items(request), self._kept_by_provider(request))
            ways = [adding] if adding else self._ways(api, model, len(tools), unfit)
            offer = self.offer(tools, history, route=bool(ways))
        refused: list[Adding] = []
        for way in [*(ways if offer.routed else ()), None]:  # None: the request as it was given
            sent, self._way = request, way
            if way:
                with routing.guarded(_ROUTER_FAILED):
                    sent = api.routed(request, self._live, offer, way)
            elif refused and adding:
                break
            if (error := (yield sent)) is None:
                if way and sent is not request:
                    routing.accepts |= {(*model, each): False for each in refused}
                    if any(offer.added):
                        routing.accepts[*model, way] = True
                elif refused:
                    routing.warn("The provider refused a routed request, so it got all the tools")
                    if refused == ["inline"]:  # Had text failed too, the cause would be another.
                        routing.accepts.setdefault((*model, "inline"), False)
                return
            if _STALE_THINKING in str(error):
                if routing.changes_requests and self._kept.stale < len(items):
                    routing.warn("A conversation's tools changed, so its thinking is left out")
                    self._kept.stale = len(items)
                    yield from self._attempts(api, given, adding, unfit)
                return
            if way:
                refused.append(way)

    def _ways(self, api: Api, model: tuple[str, str], n: int, unfit: set[str]) -> list[Adding]:
        """The ways to try by default, for a request with ``n`` tools."""
        accepts, unfit = self.routing.accepts, set(unfit)
        if self._gap:  # Nothing says which tools the provider has already.
            unfit.add("inline")
        if n <= (api.most_tools or n):  # Rewriting the cache can cost more than loading them all.
            unfit.add("tools")
        ways = [way for way in api.ways if way not in unfit and accepts.get((*model, way), True)]
        if n and not ways and self.arm in ("routed", "all"):
            self.routing.warn(
                "No way of adding tools keeps the cache of this kind of request, so it gets all "
                "the tools. See adding= in SAC's docs/integrations.md"
            )
        return ways[:1] if ways and accepts.get((*model, ways[0])) else ways

    def _kept_by_provider(self, request: Entry) -> History:
        named = request.get("conversation")
        self._stored_as = str(part(named, "id") or named or "")
        if not (key := self._stored_as or request.get("previous_response_id")):
            self._gap = False
            return []
        last, history, gap = self._kept.stored
        self._gap = gap or key != last
        return history if key == last else [[]]

    def _replayed(self) -> Replay | None:
        if self.routing.matcher is None or not self._live:
            return None
        with suppress(IndexError):
            if (replay := self._kept.replay.pop()).follow(self._live, self._history):
                return replay
        replay = Replay(self.routing.matcher, self._live)
        replay.follow(self._live, self._history)
        return replay

    def _entries(self, calls: Sequence[Call]) -> list[Entry]:
        replay = self._replay
        return [call_entry(call, bool(replay and replay.misses(call.name))) for call in calls]

    def _record_news(self, is_first: bool) -> None:
        """What earlier requests cannot have held: the last reply's results, and later messages."""
        if self.routing.recorder is None or not self._history:
            return
        history, messages = self._history, []
        ends = (place for place, step in enumerate(history, 1) if not isinstance(step, str))
        start = max(ends, default=0)
        calls = [call for step in history[:start][-1:] for call in step if isinstance(call, Call)]
        if calls and is_first and not self._has_id:  # They are another object's, under its id.
            calls = []
            self.routing.warn("Without an id, each request is recorded as a conversation")
        for place, step in enumerate(history[start:], start):
            if not isinstance(step, Summary):
                text = masked_opening(str(step))  # A request that is sent again gives the same id.
                messages.append({"id": digest([self.id, place, text]), "text": text})
        event = {"step": start, "results": self._entries(calls), "messages": messages}
        replies = (step for step in history if self._has_id and not isinstance(step, str))
        if searches := sum(call.name == SEARCH for reply in replies for call in reply):
            event["searches"] = searches
        self._record(event)

    def _record(self, event: Entry) -> None:
        if (recorder := self.routing.recorder) is None:
            return
        event = {key: value for key, value in event.items() if value != []}
        event = {"conversation": identifier(self.id), **event}
        if "reply" in event or "outcome" in event:  # A request's line has the rest.
            recorder.write(event)
            return
        labels = self.labels | self.routing.labels | {"routing": self.arm}
        if self.arm in ("routed", "control"):
            labels["routed_share"] = f"{self.routing.share:g}"
        if self._offer.routed:
            event["loaded"] = round(len(self._offer.loaded()) / len(self._live), 5)
        recorder.write(event | {"labels": labels}, self._live or None)
