"""Generated logs with call ids, as lists of records that a test may cut anywhere."""

import json
import random
import uuid
from datetime import UTC, datetime, timedelta

START = datetime(2026, 3, 1, tzinfo=UTC)


def moment(seconds):
    return (START + timedelta(seconds=seconds)).isoformat()


def random_id(rng):
    return str(uuid.UUID(int=rng.getrandbits(128)))


def transcript(rng, number):
    """A Claude Code session. Each item is a few lines that belong together."""
    session, clock = random_id(rng), iter(range(1000 * number, 10**9))

    def line(kind, content, **more):
        message = {"role": kind, "content": content, **more}
        own = {"uuid": random_id(rng), "timestamp": moment(next(clock)), "message": message}
        return {"type": kind, "sessionId": session, **own}

    items = []
    for request in range(rng.randint(1, 3)):
        opening = [line("user", f"Generated request {number}.{request}")]
        for _ in range(rng.randint(1, 3)):
            reply = {"id": f"msg_{random_id(rng)}", "model": "claude-sonnet-4-5"}
            for output in range(1, rng.randint(2, 4)):  # calls of one turn
                call, failed = f"toolu_{random_id(rng)}", rng.random() < 0.4
                use = {"type": "tool_use", "id": call, "input": {"order": rng.randint(1, 3)}}
                use["name"] = f"mcp__shop__{rng.choice(['find', 'book', 'refund'])}"
                said = f"No order {rng.randint(1, 99)}" if failed else "Done" * output
                result = {"type": "tool_result", "tool_use_id": call, "content": said}
                usage = {"input_tokens": 7, "cache_read_input_tokens": 90, "output_tokens": output}
                asked = line("assistant", [use], **reply, usage=usage)
                items.append([*opening, asked, line("user", [result | {"is_error": failed}])])
                opening = []
    return items


def traces(rng, number):
    """A Langfuse session. Each item is one trace."""
    items = []
    for turn in range(rng.randint(1, 4)):
        trace, start = random_id(rng), 100_000 * turn + number
        observations = [
            {"id": random_id(rng), "traceId": trace, "type": "TOOL", "name": rng.choice("xyz")}
            | {"startTime": moment(start + 2 * n), "endTime": moment(start + 2 * n + 1)}
            for n in range(rng.randint(1, 3))
        ]
        about = {"id": trace, "sessionId": f"visit-{number}", "timestamp": moment(start)}
        items.append(
            [about | {"input": f"Generated {number}.{turn}", "observations": observations}]
        )
    return items


def mixed_source(folder):
    """What version_N_logs.duckdb.gz was imported from, by the release that wrote format N."""
    rng = random.Random(1)
    folder.mkdir()
    save(folder / "sessions.jsonl", [item for n in range(4) for item in transcript(rng, n)])
    save(folder / "traces.jsonl", [item for n in range(4, 6) for item in traces(rng, n)])
    runs = []
    for task in range(4):
        talk = [{"role": "user", "content": f"Generated task {task}, password=hunter2"}]
        # Format 1 took the last task's second call for a copy, since its id and tool repeat.
        for n in (0, 0 if task == 3 else 1):
            call = f"call_generated_{task}_{n:08}"
            use = {"id": call, "type": "function", "function": {"name": "x", "arguments": "{}"}}
            talk += [{"role": "assistant", "content": f"Try {len(talk)}", "tool_calls": [use]}]
            talk += [{"role": "tool", "tool_call_id": call, "content": "ok"}]
        runs.append({"task_id": task, "trial": 0, "reward": task % 2, "traj": talk})
    (folder / "suite.json").write_text(json.dumps(runs))
    (folder / "table.csv").write_text("episode_id,tool,reward,passwd\n1,x,1,hunter2\n2,y,0,\n")
    return folder


def save(path, items):
    path.write_text("".join(json.dumps(record) + "\n" for item in items for record in item))
    return path
