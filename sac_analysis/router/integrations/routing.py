"""What every integration shares: route, shadow or leave alone each conversation, and record it."""

from __future__ import annotations

import inspect
import logging
import math
import threading
import time
import uuid
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar, cast

from sac_analysis.clients.definitions import Entry
from sac_analysis.errors import SacError
from sac_analysis.logs.credentials import masked_opening
from sac_analysis.router.integrations.offers import (
    Call,
    History,
    LiveTool,
    Matcher,
    Offer,
    Replay,
    live_tools,
)
from sac_analysis.router.integrations.providers import APIS, CHAT, RESPONSES, Adding, Anthropic, Api
from sac_analysis.router.integrations.recording import (
    Recorder,
    call_entry,
    counts,
    digest,
    identifier,
    part,
)
from sac_analysis.router.router import Router, load_router
from sac_analysis.words import code, listing

KEPT_CONVERSATIONS = 256  # One that has left memory is rebuilt from its history.
_QUIET = 60  # seconds before the same warning is logged again
_ROUTER_FAILED = "The router failed, so the agent gets all its tools"
_NOT_RECORDED = "Could not record the conversation"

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
        if record is None and shadow:
            raise SacError(f"Shadow mode only records, so give it a folder as {code('record')}.")
        self.shadow, self.share = shadow, share
        self.recorder = None if record is None else Recorder(record)
        self.matcher: Matcher | None = None
        self.labels: dict[str, str] = {}
        self.refused: dict[tuple[str, str], set[str]] = {}
        self._warned: dict[str, float] = {}
        self._kept = lru_cache(KEPT_CONVERSATIONS)(lambda key: Chat(self, key))
        if router is not None:
            with self.guarded(_ROUTER_FAILED):
                self.use(router if isinstance(router, Router) else load_router(router))

    def use(self, router: Router) -> None:
        """Take this router, before the first conversation."""
        self.matcher, self.labels = Matcher(router), {"router": fingerprint(router)}

    def conversation(self, id: object = None, **labels: object) -> Chat:
        """The object for one conversation.

        Args:
            id: The application's own id for it, which decides whether it is routed and joins its
                records across processes. Without one, keep the object while the conversation
                lasts; its first message then decides.
            **labels: Recorded with it, such as ``user_id``, ``task_id`` or ``variant``.
        """
        chat = Chat(self, "") if id is None or id == "" else self._kept(str(id))
        given = {name: str(value) for name, value in labels.items() if value is not None}
        chat.labels = chat.labels | {name: identifier(said) for name, said in given.items()}
        return chat

    def arm(self, key: str) -> str:
        """The label ``routing``. Only "routed" and "control" are drawn at random."""
        if self.matcher is None:
            return "off"
        if self.shadow:
            return "shadow"
        if self.share == 1:
            return "all"
        return "routed" if int(digest(key), 16) < self.share * 16**16 else "control"

    def refuse(
        self, model: tuple[str, str], ways: Sequence[Adding], accepted: Adding | None
    ) -> None:
        """Remember that a model, in one API, takes no tools in these ways."""
        if accepted is None:  # The cause may lie in this one request.
            self.warn("The provider refused the routed request, so the agent gets all its tools")
            return
        self.refused[model] = self.refused.get(model, set()) | set(ways)
        level = logging.WARNING if accepted == "tools" else logging.INFO  # That costs the cache.
        logger.log(level, "%s refused tools added as %r; using %r.", model[1], ways[-1], accepted)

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


class Chat:
    """One conversation in service. Nothing in it is lost that its history cannot restore."""

    def __init__(self, routing: Routing, id: str) -> None:
        self.routing, self.id = routing, id or uuid.uuid4().hex
        self._has_id = bool(id)
        self.labels: dict[str, str] = {}
        self.arm = routing.arm(id) if id else ""  # or else set by the first message
        self._live: dict[LiveTool, Entry] = {}
        self._history: History = []
        self._replay: Replay | None = None
        self._last_reply: tuple[str | None, History] = None, []  # for ``previous_response_id``
        self._gap = False  # The provider keeps a part of the history that this object never saw.
        self._lock = threading.RLock()

    def offer(self, tools: Iterable[Mapping[str, Any]], history: History) -> Offer:
        """The tools for the next request to the model. It also records what is new.

        Args:
            tools: The definitions of all allowed tools, in any dialect, each under the name that
                the model sees. One may name its ``server``.
            history: The whole conversation: a text for each message of the user, and a list of
                calls for each reply of the model.
        """
        offer = Offer()
        with self._lock:
            replay, self._replay, is_first = self._replay, None, not self._history
            with self.routing.guarded(_ROUTER_FAILED):
                self._live, self._history = live_tools(tools), list(history)
                first = next((step for step in history if isinstance(step, str)), self.id)
                self.arm = self.arm or self.routing.arm(first)
                if self.arm != "control" and not (replay and replay.follow(self._live, history)):
                    replay = self._replayed()
                self._replay = replay
                if replay and self.arm != "shadow":
                    offer = replay.offer()
            with self.routing.guarded(_NOT_RECORDED):
                self._record_news(offer, is_first)
        return offer

    def anthropic(
        self, create: Callable[..., Reply], /, *, adding: Adding | None = None, **request: Any
    ) -> Reply:
        """Send a request to Anthropic's Messages API, routed and recorded.

        Args:
            create: The SDK's method, such as ``client.messages.create``; it may be async.
            adding: How tools join the conversation: "inline", "text" or "tools". By default, the
                first that the provider accepts.
            **request: Its arguments, with all allowed ``tools`` and the whole history.
        """
        # The header of a request replaces the client's own.
        client = getattr(getattr(create, "__self__", None), "_client", None)
        betas = part(getattr(client, "default_headers", {}), "anthropic-beta")
        return cast(Reply, self.send(Anthropic(betas), create, request, adding))

    def openai(
        self, create: Callable[..., Reply], /, *, adding: Adding | None = None, **request: Any
    ) -> Reply:
        """As `anthropic`, for OpenAI's Responses or Chat Completions."""
        api = CHAT if "messages" in request else RESPONSES
        return cast(Reply, self.send(api, create, request, adding))

    def find(self, query: str) -> list[str]:
        """The names of the allowed tools that best answer a search. It changes nothing."""
        with self._lock, self.routing.guarded(_ROUTER_FAILED):
            if replay := self._replayed():
                return replay.search(str(query))
        return [tool.name for tool in self._live]

    def search(self, query: str = "") -> str:
        """The result of a call of the search tool. What it finds is in the next request."""
        if names := self.find(query):
            return f"Loaded: {', '.join(names)}. If none fits, search again in other words."
        return "The best matches are now loaded."  # A new process has not seen the tools yet.

    def replied(self, reply: Any, calls: Sequence[Call] | None = None) -> None:
        """Record a reply. `anthropic` and `openai` do so themselves, unless it is streamed.

        Args:
            reply: Anything with the reply's ``id``, ``model`` and ``usage``.
            calls: Those that it asks for. By default they are read from a provider's reply.
        """
        with self._lock, self.routing.guarded(_NOT_RECORDED):
            if calls is None:
                items = [(api, item) for api in APIS for item in api.output(reply)]
                calls = [call for api, item in items for call in api.calls(item)]
            self._last_reply = part(reply, "id"), [*self._history, calls]
            about: Entry = {key: str(part(reply, key) or "") for key in ("id", "model")}
            about["usage"] = counts(part(reply, "usage"))
            self._record({"reply": about, "calls": self._entries(calls)})

    def called(self, call: Call) -> None:
        """Record a call and its end, where no later request will show them."""
        with self._lock, self.routing.guarded(_NOT_RECORDED):
            self._record({"results": self._entries([call])})

    def outcome(self, reward: float) -> None:
        """Record how well the conversation went: True or False, or a number. The last counts."""
        with self._lock, self.routing.guarded(_NOT_RECORDED):
            if not math.isfinite(reward):
                raise SacError(f"An outcome is a number, not {code(reward)}.")
            self._record({"outcome": float(reward)})

    def send(
        self,
        api: Api,
        create: Callable[..., Any],
        request: Entry,
        adding: Adding | None,
        finish: bool = True,
    ) -> Any:
        """Send a request in any API. Unless ``finish``, the caller records the reply."""
        if adding is not None and adding not in api.ways:
            raise SacError(f"This API adds tools as {listing(api.ways)}, not as {code(adding)}.")
        # The SDKs take any iterable, and these are read twice.
        request = {k: list(v) if isinstance(v, Iterator) else v for k, v in request.items()}
        offer, model = Offer(), (api.dialect, str(request.get("model")))
        with self.routing.guarded(_ROUTER_FAILED):
            history, _ = api.history(api.items(request), self._kept_by_provider(request))
            offer = self.offer(request.get("tools") or (), history)
        method = getattr(create, "__name__", "")
        streams = bool(request.get("stream")) or method == "stream"
        # A stream reaches the application as it is, so it must hold no call of the dispatcher.
        unfit = {"text"} if streams else {"inline"} if self._gap else set()
        if method == "parse" and api.dialect != "anthropic":  # It looks calls up in ``tools``.
            unfit = {"inline", "text"}
        unfit |= self.routing.refused.get(model, set())
        fit = [way for way in api.ways if way not in unfit]
        # None is the request as it was given, which is the last resort.
        ways = [None] if not offer.routed else [adding] if adding else [*fit, None]

        def attempt(tried: int) -> Any:
            sent = request
            if way := ways[tried]:
                with self.routing.guarded(_ROUTER_FAILED):
                    sent = api.routed(request, offer, way)
            try:
                reply = create(**sent)
            except Exception as error:
                return again(tried, error)
            return awaited(tried, reply) if inspect.isawaitable(reply) else done(tried, reply)

        async def awaited(tried: int, pending: Awaitable[Any]) -> Any:
            try:
                reply = await pending
            except Exception as error:
                return await again(tried, error)
            return done(tried, reply)

        def again(tried: int, error: Exception) -> Any:
            """Which models take which way changes with each release, so the provider is asked."""
            if part(error, "status_code") == 400 and tried + 1 < len(ways):
                return attempt(tried + 1)
            raise error

        def done(tried: int, reply: Any) -> Any:
            if tried:
                self.routing.refuse(model, fit[:tried], ways[tried])
            if ways[tried] == "text":
                with self.routing.guarded(_ROUTER_FAILED):
                    api.undispatch(reply, [t.name for t in live_tools(request["tools"])])
            if finish and not streams:
                self.replied(reply)
            return reply

        return attempt(0)

    def _kept_by_provider(self, request: Entry) -> History:
        """After a gap, tools are added as text: nothing says which the provider has already."""
        previous, (last, history) = request.get("previous_response_id"), self._last_reply
        if request.get("conversation") or (previous and previous != last):
            self._gap = True
        if previous:
            return history if previous == last else [[]]
        return history if request.get("conversation") else []

    def _replayed(self) -> Replay | None:
        if self.routing.matcher is None or not self._live:
            return None
        replay = Replay(self.routing.matcher, self._live)
        replay.follow(self._live, self._history)
        return replay

    def _entries(self, calls: Sequence[Call]) -> list[Entry]:
        replay = self._replay
        return [call_entry(call, bool(replay and replay.misses(call.name))) for call in calls]

    def _record_news(self, offer: Offer, is_first: bool) -> None:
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
            text = masked_opening(str(step))  # A request that is sent again gives the same id.
            messages.append({"id": digest([self.id, place, text]), "text": text})
        event = {"step": start, "results": self._entries(calls), "messages": messages}
        share = len(offer.loaded()) / len(self._live) if offer.routed else 1
        self._record(event | ({"loaded": round(share, 5)} if share < 1 else {}))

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
        recorder.write(event | {"labels": labels}, self._live or None)
