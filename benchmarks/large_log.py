"""A generated log of any size: ``python -m benchmarks.large_log FOLDER [EPISODES] [TOOLS]``.

Each task has a topic. Its request holds the topic's words, and its calls mostly go to the topic's
tools, so the text predicts them. Topics and tools follow Zipf's law.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

TOOLS_PER_TOPIC = 10
TOOLS_PER_SERVER = 50
RUNS_PER_TASK = 4
VERBS = ["get", "list", "search", "create", "update", "delete", "export", "check", "send", "sync"]
OPENINGS = ["Please", "Can you", "I need to", "Help me", "Quickly", "Today we must"]
CLOSINGS = ["for my team", "before Friday", "and tell me the result", "from last week", "again"]
SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprstvz" for vowel in "aeiou"]

_BATCH = 100_000
_START = 1_767_225_600  # 2026-01-01
_PERIOD = 90 * 86_400


def write(
    folder: str | Path,
    episodes: int = 1_000_000,
    tools: int = 100_000,
    seed: int = 0,
    calls: int = 10,
) -> None:
    """Write ``traces.csv`` and ``catalog.json``. An episode has so many ``calls`` on average."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(seed)
    catalog = [definition(tool) for tool in range(tools)]
    (folder / "catalog.json").write_text(json.dumps({"tools": catalog}))
    names, servers = (pa.array([entry[key] for entry in catalog]) for key in ("name", "server"))
    n_topics = max(tools // TOOLS_PER_TOPIC, 1)
    topics = _zipf(random, n_topics, -(-episodes // RUNS_PER_TASK), 1.4)
    requests = pa.array([_request(topic, task) for task, topic in enumerate(topics.tolist())])
    with (folder / "traces.csv").open("wb") as file:
        for start in range(0, episodes, _BATCH):
            numbers = np.arange(start, min(start + _BATCH, episodes))
            lengths = 1 + random.poisson(calls - 1, len(numbers))
            rows = _rows(random, numbers, lengths, episodes, topics, requests, names, servers)
            if not start:
                file.write(",".join(rows.column_names).encode() + b"\n")
            options = pyarrow.csv.WriteOptions(include_header=False, quoting_style="none")
            pyarrow.csv.write_csv(rows, file, options)


def _word(number: int) -> str:
    return "".join(SYLLABLES[(number * 37 // 70**place) % 70] for place in range(3))


def definition(tool: int) -> dict[str, object]:
    noun, verb = _word(tool // TOOLS_PER_TOPIC), VERBS[tool % TOOLS_PER_TOPIC]
    argument = {"type": "string", "description": f"The id of the {noun} record."}
    return {
        "name": f"{verb}_{noun}",
        "description": f"{verb.capitalize()} {noun} records in the workspace.",
        "inputSchema": {"type": "object", "properties": {"id": argument}, "required": ["id"]},
        "server": f"server{tool // TOOLS_PER_SERVER:04}",
    }


def _request(topic: int, task: int) -> str:
    opening, closing = OPENINGS[task % len(OPENINGS)], CLOSINGS[task // 7 % len(CLOSINGS)]
    return f"{opening} {VERBS[task % 3]} the {_word(topic)} record {task} {closing}"


def _zipf(random: np.random.Generator, n: int, size: int, exponent: float) -> np.ndarray:
    weights = np.arange(1, n + 1) ** -exponent
    return random.choice(n, size, p=weights / weights.sum())


def _labelled(prefix: str, numbers: np.ndarray) -> pa.Array:
    return pc.binary_join_element_wise(prefix, pa.array(numbers).cast(pa.string()), "")


def _rows(
    random: np.random.Generator,
    numbers: np.ndarray,
    lengths: np.ndarray,
    n_episodes: int,
    topics: np.ndarray,
    requests: pa.Array,
    names: pa.Array,
    servers: pa.Array,
) -> pa.Table:
    row = np.repeat(np.arange(len(numbers)), lengths)
    position = np.arange(len(row)) - (np.cumsum(lengths) - lengths)[row]
    episode = numbers[row]
    task, variant = episode // RUNS_PER_TASK, episode % 2
    tool = topics[task] * TOOLS_PER_TOPIC + _zipf(random, TOOLS_PER_TOPIC, len(row), 1.5)
    strays = random.random(len(row)) < 0.1
    tool[strays] = _zipf(random, len(names), int(strays.sum()), 1.6)
    tool %= len(names)
    uses_helpful = np.bincount(row, tool % TOOLS_PER_TOPIC == 2) > 0
    reward = random.random(len(numbers)) < 0.5 + 0.2 * uses_helpful + 0.03 * (numbers % 2)
    seconds = _START + episode * _PERIOD // n_episodes + 2 * position
    return pa.table(
        {
            "episode_id": _labelled("run-", episode),
            "step": position - position // 5,  # Every fifth call shares the step before it.
            "server": servers.take(tool),
            "tool": names.take(tool),
            "reward": reward[row].astype(np.int8),
            "task_id": _labelled("task-", task),
            "task_text": requests.take(pa.array(task, mask=position > 0)),
            "variant": pa.array(["baseline", "trimmed"]).take(variant),
            "tool_error": (random.random(len(row)) < 0.03).astype(np.int8),
            "timestamp": pa.array(seconds.astype("datetime64[s]")),
        }
    )


if __name__ == "__main__":
    write(sys.argv[1], *map(int, sys.argv[2:]))
