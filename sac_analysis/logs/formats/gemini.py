"""Gemini CLI (``~/.gemini/tmp/*/chats``) and its fork Qwen Code (``~/.qwen/projects/*/chats``).

Both keep Gemini's message parts, in different envelopes. The source of each is its
``packages/core/src/services/chatRecordingService.ts``.
"""

import re
from collections.abc import Iterator, Sequence
from pathlib import PurePath
from typing import Any

from sac_analysis.logs.files.documents import Row, records
from sac_analysis.logs.files.json_values import Json, at, mapping, objects, seconds, text, word
from sac_analysis.logs.formats.messages import Request, Result, Tokens
from sac_analysis.logs.formats.reading import Reading
from sac_analysis.logs.formats.sessions import Session, Sessions
from sac_analysis.logs.records import Episode, SourceFile

FORMATS = ("gemini", "qwen-code")

_DISPLAY_NAME = re.compile(r"(\S+) \((.+) MCP Server\)")
_NOT_BUILT_IN = re.compile(r"mcp_|discovered_tool_|.*__")
_DENIED = re.compile(r"Tool execution (for .{1,200} )?denied by policy|\[Operation Cancelled\]")
_FAILED = {"success": False, "error": True}


def identify(record: Json) -> str | None:
    if isinstance(record, Row):
        return None
    if ("sessionId" in record and "projectHash" in record) or _is_reply(record):
        return "gemini"
    return "qwen-code" if _is_qwen(record) else None


def _is_reply(record: Json) -> bool:
    return record.get("type") == "gemini" and "id" in record and "content" in record


def _is_qwen(record: Json) -> bool:
    """Its lines are Claude Code's but for what they hold."""
    has_parts = "parts" in mapping(record.get("message"))
    return "sessionId" in record and "uuid" in record and (has_parts or "systemPayload" in record)


def read(files: Sequence[SourceFile], reading: Reading) -> Iterator[Episode]:
    chats = _Chats(reading)
    for file in files:
        with reading.opened(file):
            chats.add_file(file)
    for parent, child in chats.sub_agents:
        reading.link([parent])
        if parent in chats.gemini and child in chats.gemini:
            chats.gemini[child].join(chats.gemini[parent])
    yield from chats.gemini.episodes("gemini")
    yield from chats.qwen.episodes("qwen-code")


class _Chats:
    def __init__(self, reading: Reading) -> None:
        self.gemini, self.qwen, self._reading = Sessions(reading), Sessions(reading), reading
        self.sub_agents: list[tuple[str, str]] = []  # the ids of a session and of its sub-agent
        # Early versions of both give a server's tool its bare name.
        self._listed = {tool.rpartition("/")[2] for tool in reading.catalog}

    def add_file(self, file: SourceFile) -> None:
        session, thread, folder = self.gemini.unnamed(), "", PurePath(file.name).parent.name
        for record in records(file, self._reading):
            if _is_qwen(record):
                self._add_qwen(record)
                continue
            if name := word(record, "sessionId"):
                session = self.gemini[name]
                session.begin(seconds(record.get("startTime")))
                thread = name if record.get("kind") == "subagent" else ""
                if thread:  # Its file lies in a folder named after its parent.
                    session.derived = True
                    self.sub_agents.append((folder, name))
            # What was rewound or rewritten later was still called, and paid for.
            for message in objects(at(record, "messages", "$set.messages")) or [record]:
                self._add_gemini(message, session, thread)

    def _add_gemini(self, message: Json, session: Session, thread: str) -> None:
        """A message is written again under its id whenever one of its calls changes."""
        own, time = word(message, "id"), seconds(message.get("timestamp"))
        if message.get("type") == "user" and not thread:
            session.user(own, _said(message.get("content")), time)
        elif message.get("type") == "gemini":
            session.turn(own, word(message, "model"), time, _tokens(message), thread)
            # A history that was summarised holds copies of calls as parts, under other ids.
            for part in objects(message.get("content")):
                self._reading.scan(part.get("functionCall"))
        for place, call in enumerate(objects(message.get("toolCalls"))):
            request = self._request(call)
            session.call(request, own, time, thread, place=(session.id, own, place))
            if (status := word(call, "status")) in ("success", "error", "cancelled"):
                response = next(iter(objects(call.get("result"))), {})
                result = _result(request.id, status, at(response, "functionResponse.response"))
                session.result(result, seconds(call.get("timestamp")))
            if agent := word(call, "agentId"):
                self.sub_agents.append((session.id, agent))

    def _add_qwen(self, line: Json) -> None:
        session, time = self.qwen[word(line, "sessionId")], seconds(line.get("timestamp"))
        own, parts = word(line, "uuid"), objects(at(line, "message.parts"))
        thread = (word(line, "agentId") or "sub-agent") if line.get("isSidechain") else ""
        session.begin(time, word(line, "cwd"))
        session.derived |= "forkedFrom" in line
        kind, subtype = word(line, "type"), word(line, "subtype")
        if kind == "assistant":
            session.turn(own, word(line, "model"), time, _qwen_tokens(line), thread)
        elif kind == "user" and not thread and subtype in ("", "mid_turn_user_message"):
            session.user(own, word(line, "systemPayload.displayText") or _said(parts), time)
        elif subtype == "chat_compression":
            session.compacted(thread)
        # A sub-agent's or a script's calls may show only in telemetry, which repeats the rest.
        self._reading.scan(at(line, "systemPayload.uiEvent.function_name"))
        for place, part in enumerate(parts):
            if "functionCall" in part:
                request = self._request(mapping(part["functionCall"]))
                session.call(request, own, time, thread, place=(own, time, place))
            elif response := mapping(part.get("functionResponse")):
                call_id = word(response, "id") or word(line, "toolCallResult.callId")
                status = word(line, "toolCallResult.status")
                result = _result(call_id, status, response.get("response"))
                if at(line, "toolCallResult.errorType") == "execution_denied":
                    result = result._replace(declined=True)
                if not session.result(result, time):
                    self._reading.scan(word(response, "name"))

    def _request(self, call: Json) -> Request:
        """The display name has the server and the tool apart, uncleaned and uncut."""
        call_id, name, arguments = word(call, "id"), word(call, "name"), call.get("args")
        if shown := _DISPLAY_NAME.fullmatch(word(call, "displayName")):
            return Request(call_id, shown[1], arguments, shown[2])
        builtin = not (_NOT_BUILT_IN.match(name) or name in self._listed)
        return Request(call_id, name, arguments, builtin=builtin)


def _result(call_id: str, status: str, response: Any) -> Result:
    error = at(response, "error")
    declined = status == "cancelled" or bool(_DENIED.match(text(error)))
    content = error or at(response, "output") or response
    return Result(call_id, _FAILED.get(status, error is not None), content, declined)


def _said(content: Any) -> str:
    if not isinstance(content, str):
        content = "\n".join(filter(None, (word(part, "text") for part in objects(content))))
    return "" if content.startswith("<session_context>") else text(content)


def _tokens(message: Json) -> Tokens:
    """Thoughts, and the prompts of hosted tools, are counted apart from output and input."""
    used = mapping(message.get("tokens"))
    main = Tokens.counted(used.get("input"), used.get("output"), used.get("cached"), whole=True)
    apart = Tokens.counted(used.get("tool"), used.get("thoughts"))
    return main._replace(input=main.input + apart.input, output=main.output + apart.output)


def _qwen_tokens(line: Json) -> Tokens:
    """Whether the output includes the thoughts depends on the provider; the total always does."""
    used = mapping(line.get("usageMetadata"))
    given, output = used.get("promptTokenCount"), used.get("candidatesTokenCount")
    tokens = Tokens.counted(given, output, used.get("cachedContentTokenCount"), whole=True)
    rest = Tokens.counted(used.get("totalTokenCount"), 0).input - sum(tokens)
    return tokens._replace(output=tokens.output + max(rest, 0))
