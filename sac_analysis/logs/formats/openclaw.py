"""OpenClaw (``~/.openclaw/agents/*/sessions``), and pi, whose session files it shares."""

from collections.abc import Iterator, Sequence

from sac_analysis.logs.files.documents import Row, records
from sac_analysis.logs.files.json_values import Json, mapping, seconds, word
from sac_analysis.logs.formats.messages import read_messages
from sac_analysis.logs.formats.reading import Reading
from sac_analysis.logs.formats.sessions import Session, Sessions
from sac_analysis.logs.records import Episode, SourceFile

FORMATS = ("openclaw",)

# A plugin's tool has a bare name too, so only a list tells the core tools from the rest.
_CORE = """
    agents_list apply_patch bash browser canvas cron edit exec find gateway grep image ls
    memory_get memory_search message nodes process read session_status sessions_history
    sessions_list sessions_send sessions_spawn subagents tts web_fetch web_search write
"""
_NO_MODEL = ("delivery-mirror", "gateway-injected")  # notices in the model's name


def identify(record: Json) -> str | None:
    if isinstance(record, Row):
        return None
    is_header = record.get("type") == "session" and {"id", "cwd", "timestamp"} <= record.keys()
    key = next(iter(record), "")  # of sessions.json, the index beside the transcripts
    is_index = key.startswith("agent:") and "sessionId" in mapping(record[key])
    return FORMATS[0] if is_header or is_index else None


def read(files: Sequence[SourceFile], reading: Reading) -> Iterator[Episode]:
    sessions = Sessions(reading)
    # Core tools can be switched off, so those in the user's catalog get a verdict.
    builtin = set(_CORE.split()) - {tool.rpartition("/")[2] for tool in reading.catalog}
    for file in files:
        session = sessions.unnamed()
        with reading.opened(file):
            for entry in records(file, reading):
                kind = word(entry, "type")
                if kind == "session" and (name := word(entry, "id")):
                    session = sessions[name]
                    session.begin(seconds(entry.get("timestamp")), word(entry, "cwd"))
                    session.derived = bool(entry.get("parentSession"))
                elif kind == "compaction":
                    session.compacted()
                elif kind == "message" and word(entry, "message.model") not in _NO_MODEL:
                    _add(entry, session, builtin)
    yield from sessions.episodes(FORMATS[0])


def _add(entry: Json, session: Session, builtin: set[str]) -> None:
    # An entry's id has only 8 digits. With its time, it marks a fork's copy in any session.
    own = f"{word(entry, 'id')}@{word(entry, 'timestamp')}"
    for message in read_messages(mapping(entry.get("message"))):
        message.requests = [r._replace(builtin=r.name in builtin) for r in message.requests]
        session.add(message, own, seconds(entry.get("timestamp")), word(entry, "message.model"))
