"""Inspect AI's logs: one ``.json`` document, or the members of an ``.eval`` archive.

An episode is one epoch of a sample. Its events are read where it has any, since its messages
leave out sub-agents and whatever was compacted. The source is ``inspect_ai/log/_log.py``.
"""

import re
from collections.abc import Iterator, Sequence
from pathlib import PurePath
from typing import Any

from sac_analysis.logs.files.documents import Row, records
from sac_analysis.logs.files.json_values import (
    Json,
    at,
    mapping,
    milliseconds,
    number,
    objects,
    seconds,
    text,
    word,
)
from sac_analysis.logs.formats.messages import Request, Result, Tokens, result_text
from sac_analysis.logs.formats.reading import Reading, cannot_show_calls, digest, labels_in
from sac_analysis.logs.formats.sessions import Sessions
from sac_analysis.logs.records import Episode, SourceFile

FORMATS = ("inspect-ai",)

_GRADES = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}  # correct, partial, incorrect, no answer
_USAGE = ("input_tokens", "output_tokens", "input_tokens_cache_read", "input_tokens_cache_write")
_MEMBER = re.compile(r"(^|/)((samples|_journal)/)?[^/]*$")
_ATTACHMENT = "attachment://"


def identify(record: Json) -> str | None:
    """An archive's summaries are claimed too, so that they do not pass for tables of outcomes."""
    if isinstance(record, Row):
        return None
    is_header = {"task", "run_id", "model"} <= mapping(record.get("eval")).keys()
    is_sample = {"id", "epoch", "target"} <= record.keys() and (
        "model_usage" in record or "events" in record
    )
    is_reduction = "scorer" in record and isinstance(record.get("samples"), list)
    return FORMATS[0] if is_header or is_sample or is_reduction else None


def read(files: Sequence[SourceFile], reading: Reading) -> Iterator[Episode]:
    headers: dict[str, Json] = {}
    seen: set[str] = set()  # A retried evaluation copies the samples that had finished.
    for file in sorted(files, key=lambda file: PurePath(file.name).parent.name == "samples"):
        archive = _MEMBER.sub("", PurePath(file.name).as_posix())
        with reading.opened(file):
            for record in records(file, reading):
                if "eval" in record:
                    headers[archive] = mapping(record["eval"])
                header = headers.get(archive, {})
                for sample in objects(record.get("samples")) if "eval" in record else [record]:
                    if "messages" in sample and (name := _id(sample, header)) not in seen:
                        seen.add(name)
                        yield _Sample(name, sample, reading).episode(header)
    if not seen:
        raise cannot_show_calls(
            files, "it holds no samples", "Run the evaluation with them logged."
        )


def _id(sample: Json, header: Json) -> str:
    run = word(header, "eval_id") or digest(header or sample.get("messages"))
    return word(sample, "uuid") or f"{run}:{word(sample, 'id')}:{word(sample, 'epoch')}"


class _Sample:
    def __init__(self, name: str, sample: Json, reading: Reading) -> None:
        # Sessions of its own, as epochs that share a cached reply are still separate runs.
        self._sessions, self._sample, self._reading = Sessions(reading), sample, reading
        self._session = self._sessions[name]
        self._attachments = mapping(sample.get("attachments"))
        self._offered: tuple[str, ...] | None = None
        self._threads: dict[str, str | None] = {}  # by span; None inside a scorer
        self._asked_before: dict[str, list[Json]] = {}  # the user's messages, by the next reply

    def episode(self, header: Json) -> Episode:
        sample, session = self._sample, self._session
        messages, events = objects(self._whole(sample["messages"])), objects(sample.get("events"))
        if any(event.get("event") == "model" for event in events):
            self._add_events_beside(messages, events)
        else:
            for message in messages:
                self._add_message(message)
        episode = next(self._sessions.episodes(FORMATS[0]), Episode(session.id, FORMATS[0]))
        episode.task_id = "/".join(filter(None, (word(header, "task"), word(sample, "id"))))
        episode.time = seconds(at(sample, "started_at") or at(header, "created"))
        episode.scores, episode.offered = dict(_scores(sample)), self._offered
        about = {"model": header.get("model"), "suite": header.get("task")}
        episode.labels |= labels_in(mapping(sample.get("metadata")), about)
        return episode

    def _add_events_beside(self, messages: list[Json], events: list[Json]) -> None:
        asked: list[Json] = []
        for message in messages:
            if message.get("role") == "user":
                asked.append(message)
            elif message.get("role") == "assistant" and asked:
                self._asked_before[word(message, "id")], asked = asked, []
        for message in self._asked_before.pop(next(iter(self._asked_before), ""), asked):
            self._add_message(message)
        self._add_events(events, "")
        # An agent that runs behind a bridge leaves no tool events, only messages.
        for message in [*messages, *objects(at(self._sample, "events_data.messages"))]:
            if message.get("role") == "tool":
                self._add_message(self._whole(message))

    def _add_events(self, events: list[Json], outer: str) -> None:
        for event in events:
            kind, within = word(event, "event"), word(event, "type")
            thread = self._threads.get(word(event, "parent_id", "span_id"), outer)
            if kind == "span_begin":
                if thread == "" and within in ("tool", "handoff"):
                    thread = word(event, "id")
                self._threads[word(event, "id")] = None if within == "scorer" else thread
            elif kind == "step" and within == "scorer":  # Older logs have steps for spans.
                return
            elif thread is not None:
                self._add_event(kind, event, thread)

    def _add_event(self, kind: str, event: Json, thread: str) -> None:
        session, time = self._session, seconds(event.get("timestamp"))
        if kind == "model":
            tools = self._reading.define(self._whole(event.get("tools")) or None)
            self._offered = self._reading.offer(self._offered, tools)
            for choice in objects(at(event, "output.choices"))[:1]:
                reply = mapping(self._whole(choice.get("message")))
                for message in self._asked_before.pop(word(reply, "id"), ()):
                    self._add_message(message)
                usage = {} if event.get("cache") == "read" else mapping(at(event, "output.usage"))
                given, output, read, write = map(usage.get, _USAGE)
                tokens = Tokens.counted(given, output, read, write)
                self._add_reply(reply, word(event, "model"), time, tokens, thread)
        elif kind == "tool":
            end = self._whole({key: value for key, value in event.items() if key != "events"})
            if word(end, "id") not in session.waiting:
                session.call(_request(end), "", time, thread)
            if call := session.result(_result(word(end, "id"), end, end.get("result"))):
                call.latency_ms = milliseconds(time, seconds(end.get("completed")))
        elif kind == "compaction":
            session.compacted(thread)
        if inner := objects(event.get("events")):
            self._add_events(inner, thread or word(event, "id", "name"))

    def _add_message(self, message: Json) -> None:
        role, content = word(message, "role"), message.get("content")
        if role == "user":
            self._session.user(word(message, "id"), text(result_text(content)))
        elif role == "tool":
            self._session.result(_result(word(message, "tool_call_id"), message, content))
        elif role == "assistant" and message.get("source") != "input":  # not a worked example
            self._add_reply(message, word(message, "model"), None, None, "")

    def _add_reply(
        self, message: Json, model: str, time: float | None, tokens: Tokens | None, thread: str
    ) -> None:
        session = self._session
        own = word(message, "id") or f"reply {len(session.events)}"
        session.turn(own, model, time, tokens, thread)
        for block in objects(message.get("content")):
            if block.get("type") == "tool_use":  # The provider ran it.
                is_mcp = block.get("tool_type") == "mcp_call"
                server = word(block, "context") if is_mcp else ""
                request = _request(block)._replace(server=server, builtin=not is_mcp)
                session.call(request, own, time, thread)
                session.result(_result(request.id, block, block.get("result")))
        for place, call in enumerate(objects(message.get("tool_calls"))):
            session.call(_request(call), own, time, thread, place=(own, place))

    def _whole(self, value: Any) -> Any:
        """Long text is stored once, among the sample's attachments."""
        if isinstance(value, dict):
            return {key: self._whole(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._whole(item) for item in value]
        if isinstance(value, str) and value.startswith(_ATTACHMENT):
            return self._attachments.get(value.removeprefix(_ATTACHMENT), value)
        return value


def _request(call: Json) -> Request:
    return Request(word(call, "id"), word(call, "function", "name"), call.get("arguments"))


def _result(call_id: str, end: Json, content: Any) -> Result:
    failed, declined = bool(at(end, "error", "failed")), word(end, "error.type") == "approval"
    return Result(call_id, failed, at(end, "error.message", "error") or content, declined)


def _scores(sample: Json) -> Iterator[tuple[str, float]]:
    """A scorer that gives several values has a score for each, as ``scorer.key``."""
    for scorer, score in mapping(sample.get("scores")).items():
        value = at(score, "value")
        for key, part in value.items() if isinstance(value, dict) else [("", value)]:
            if (found := _GRADES.get(text(part), number(part))) is not None:
                yield text(f"{scorer}.{key}" if key else scorer), found
