"""Importing a generated folder of transcripts, against only parsing its lines with msgspec.

    python -m benchmarks.transcripts [MEGABYTES]

Lines are shaped like those that the clients write: source code as results and in edits, with a
long tail of lengths, about 2 kB a line.
"""

import json
import multiprocessing
import os
import random
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

SERVERS, TOOLS_PER_SERVER = 10, 30
TOOLS = [f"mcp__server{s}__tool_{s}_{t}" for s in range(SERVERS) for t in range(TOOLS_PER_SERVER)]
CODE = Path(random.__file__).read_text() + Path(tempfile.__file__).read_text()
USAGE = {
    "input_tokens": 4,
    "cache_creation_input_tokens": 517,
    "cache_read_input_tokens": 19_832,
    "cache_creation": {"ephemeral_5m_input_tokens": 517, "ephemeral_1h_input_tokens": 0},
    "output_tokens": 25,
    "service_tier": "standard",
}


class Session:
    """The random content of one conversation, which either client can write down."""

    def __init__(self, seed: int) -> None:
        self.random, self.clock = random.Random(seed), 1.77e9 + 3600 * seed
        self.id = self.token("")

    def token(self, prefix: str) -> str:
        return f"{prefix}{self.random.getrandbits(128):032x}"

    def now(self) -> str:
        self.clock += self.random.random()
        return datetime.fromtimestamp(self.clock, UTC).isoformat(timespec="milliseconds")

    def code(self, median: int) -> str:
        length = min(int(median * self.random.lognormvariate(0, 1.2)), len(CODE) // 2)
        start = self.random.randrange(len(CODE) // 2)
        return CODE[start : start + length]

    def calls(self) -> Iterator[tuple[str, dict[str, str], str]]:
        for _ in range(self.random.randrange(5, 200)):
            name = self.random.choice(["Read", "Bash", "Edit", "Grep", self.random.choice(TOOLS)])
            size = 600 if name == "Edit" else 50
            yield name, {"path": self.token("/src/"), "text": self.code(size)}, self.code(900)


def claude_lines(session: Session) -> Iterator[dict[str, Any]]:
    def line(role: str, content: Any, turn: str = "", **more: Any) -> dict[str, Any]:
        message = {"role": role, "content": content}
        if turn:
            message |= {"id": turn, "type": "message", "model": "generated", "usage": USAGE}
        return {
            "parentUuid": session.token(""), "isSidechain": False, "userType": "external",
            "cwd": "/home/me/project", "sessionId": session.id, "version": "2.1.0",
            "gitBranch": "main", "type": role, "message": message, "uuid": session.token(""),
            "timestamp": session.now(), **more,
        }  # fmt: skip

    yield line("user", session.code(200))
    for name, arguments, result in session.calls():
        turn, call = session.token("msg_"), session.token("toolu_")
        if session.random.random() < 0.5:
            yield line("assistant", [{"type": "text", "text": session.code(150)}], turn)
        use = {"type": "tool_use", "id": call, "name": name, "input": arguments}
        yield line("assistant", [use], turn)
        reply = {"tool_use_id": call, "type": "tool_result", "content": result}
        yield line("user", [reply], toolUseResult={"stdout": result, "interrupted": False})


def codex_lines(session: Session) -> Iterator[dict[str, Any]]:
    def line(kind: str, **payload: Any) -> dict[str, Any]:
        return {"timestamp": session.now(), "type": kind, "payload": payload}

    yield line("session_meta", id=session.id, cwd="/home/me/project", instructions=CODE[:12_000])
    yield line("event_msg", type="user_message", message=session.code(200))
    for name, arguments, result in session.calls():
        name = name if name in TOOLS else "apply_patch" if name == "Edit" else "exec_command"
        call, given = session.token("call_"), json.dumps(arguments)
        thought = session.random.randbytes(600).hex()
        yield line("response_item", type="reasoning", summary=[], encrypted_content=thought)
        yield line("response_item", type="function_call", name=name, arguments=given, call_id=call)
        yield line("event_msg", type="token_count", info={"total": USAGE, "last": USAGE})
        output = f"Wall time: 0.1 seconds\nProcess exited with code 0\nOutput:\n{result}"
        yield line("response_item", type="function_call_output", call_id=call, output=output)


CLIENTS = {"claude-code": claude_lines, "codex": codex_lines}


def write(folder: Path, megabytes: float, client: str = "claude-code") -> None:
    """A file a session, until the folder has that size."""
    folder.mkdir(parents=True, exist_ok=True)
    written, seed = 0, 0
    while written < megabytes * 2**20:
        session, seed = Session(seed), seed + 1
        content = msgspec.json.Encoder().encode_lines(CLIENTS[client](session))
        written += (folder / f"{session.id}.jsonl").write_bytes(content)


def parse(folder: Path) -> dict[str, Any]:
    decode = msgspec.json.Decoder().decode

    def work() -> None:
        for path in folder.iterdir():
            with path.open("rb", buffering=1 << 20) as file:
                for line in file:
                    decode(line)

    return _timed(work)


def load(folder: Path) -> dict[str, Any]:
    """The whole import: with a catalog to scan arguments for, and into a saved dataset."""
    from sac_analysis.logs.store.datasets import import_dataset

    with tempfile.TemporaryDirectory() as home:
        os.environ["SAC_HOME"] = home
        return _timed(lambda: import_dataset(folder, "transcripts", catalog=TOOLS))


def _timed(work: Callable[[], object]) -> dict[str, Any]:
    wall, processor = time.perf_counter(), time.process_time()
    work()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {
        "seconds": time.perf_counter() - wall,
        "cpu_seconds": time.process_time() - processor,
        "peak_mb": peak / (2**20 if sys.platform == "darwin" else 2**10),
    }


def _alone(task: Callable[[Path], dict[str, Any]], folder: Path) -> dict[str, Any]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(task, folder).result()


def run(megabytes: float = 1024, clients: tuple[str, ...] = tuple(CLIENTS)) -> list[dict[str, Any]]:
    """A row a client. ``speed`` is the import's as a share of bare parsing's, by CPU time."""
    rows = []
    for client in clients:
        with tempfile.TemporaryDirectory() as name:
            write(Path(name), megabytes, client)
            bare, whole = _alone(parse, Path(name)), _alone(load, Path(name))
        rows.append(
            {"case": f"{client} transcripts", "megabytes": megabytes, **whole}
            | {"parse_cpu_seconds": bare["cpu_seconds"]}
            | {"speed": bare["cpu_seconds"] / whole["cpu_seconds"]}
        )
    return rows


if __name__ == "__main__":
    for row in run(*map(float, sys.argv[1:2])):
        print(
            ", ".join(
                f"{k} {v:.2f}" if isinstance(v, float) else f"{k} {v}" for k, v in row.items()
            )
        )
