"""A generated company assistant, with a known truth for each page to find."""

from __future__ import annotations

import csv
import io
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import islice
from random import Random  # its stream, unlike NumPy's, is the same in every release

from sac_analysis.simulate.example.catalog import catalog
from sac_analysis.simulate.example.requests import ROUTINES, WORDS, Routine


@dataclass(frozen=True)
class Truth:
    """What is planted. Effects are changes in the chance of success."""

    substitutes: tuple[tuple[str, str], ...] = (
        ("calendar/find_free_slots", "calendar/suggest_meeting_times"),
        ("crm/search_accounts", "crm/find_company"),
    )
    pair: tuple[str, str] = ("warehouse/describe_table", "warehouse/get_metric_definition")
    pair_effect: float = 0.7  # of calling both; either alone does nothing
    harmful: str = "wiki/search_archive"
    harmful_effect: float = -0.5
    change: datetime = datetime(2026, 10, 26, tzinfo=UTC)
    fell: str = "jira/create_issue"
    rose: str = "linear/create_issue"
    variants: tuple[str, str] = ("prompt_v1", "prompt_v2")
    variant_effect: float = 0.04  # of the second, beside what it gains by its choice of tools
    idle_servers: tuple[str, ...] = ("billing", "cloud")
    invented: tuple[tuple[str, str], ...] = (  # (the real tool, the name tried first)
        ("warehouse/run_query", "warehouse/execute_sql"),
        ("calendar/create_event", "calendar/schedule_meeting"),
    )


TRUTH = Truth()
FILES = ("traces.csv", "catalog.json", "offered.csv")
START, DAYS = datetime(2026, 9, 7, tzinfo=UTC), 84
RERUNS = 2  # of each task under each variant
ERROR_RATE, INVENTION_RATE = 0.03, 0.02
# The chance, under each variant, that a run calls a tool that its routine can do without.
_OPTIONAL = {TRUTH.harmful: (0.55, 0.3), **dict.fromkeys(TRUTH.pair, (0.5, 0.7))}
_SLOW_SERVERS = {"warehouse": 1800, "github": 600, "jira": 900}  # median milliseconds
_COLUMNS = (
    "episode_id", "task_id", "variant", "domain", "timestamp", "step", "server", "tool",
    "tool_error", "latency_ms", "cost", "reward", "task_text",
)  # fmt: skip


@dataclass(frozen=True)
class _Task:
    id: str
    routine: Routine
    text: str
    time: datetime
    ease: float  # the chance of success where nothing planted applies


def example_files(seed: int = 0, episodes: int = 2000) -> dict[str, str]:
    """The text of each of `FILES`."""
    tools = catalog()
    entries = ",\n".join(json.dumps(tool) for tool in tools)
    offered = [(v, f"{t['server']}/{t['name']}") for v in TRUTH.variants for t in tools]
    texts = (
        _csv(_COLUMNS, _rows(Random(seed), episodes)),
        f'{{"tools": [\n{entries}\n]}}\n',
        _csv(("variant", "tool"), offered),
    )
    return dict(zip(FILES, texts, strict=True))


def _csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(header)
    writer.writerows(rows)
    return text.getvalue()


def _rows(random: Random, episodes: int) -> Iterator[Sequence[object]]:
    runs_per_task = RERUNS * len(TRUTH.variants)
    tasks = _tasks(random, -(-episodes // runs_per_task))
    runs = ((task, run) for task in tasks for run in range(runs_per_task))
    for number, (task, run) in enumerate(islice(runs, episodes), start=1):
        variant = run % len(TRUTH.variants)
        steps = _steps(random, task, variant)
        reward = int(random.random() < _chance(task, variant, steps))
        about = (f"run-{number:05}", task.id, TRUTH.variants[variant], task.routine.domain)
        for row, call in enumerate(_calls(random, steps, task.time + timedelta(minutes=5 * run))):
            yield (*about, *call, reward, "" if row else task.text)


def _tasks(random: Random, n: int) -> Iterator[_Task]:
    """In time order, in office hours on weekdays."""
    days = [day for day in range(DAYS) if (START + timedelta(day)).weekday() < 5]
    times = [
        timedelta(random.choice(days), random.randrange(8 * 3600, 18 * 3600)) for _ in range(n)
    ]
    weights = [routine.weight for routine in ROUTINES]
    for number, time in enumerate(sorted(times), start=1):
        routine = random.choices(ROUTINES, weights)[0]
        words = {slot: random.choice(options) for slot, options in WORDS.items()}
        text = random.choice(routine.requests).format(**words)
        yield _Task(f"task-{number:04}", routine, text, START + time, random.uniform(0.75, 0.95))


def _steps(random: Random, task: _Task, variant: int) -> list[list[str]]:
    """The tools of each turn of one run."""
    swaps = {first: second for first, second in TRUTH.substitutes if random.random() < 0.5}
    if task.time >= TRUTH.change:
        swaps[TRUTH.fell] = TRUTH.rose
    skipped = {tool for tool, chances in _OPTIONAL.items() if random.random() > chances[variant]}
    steps = [
        [swaps.get(tool, tool) for tool in step.split("+") if tool not in skipped]
        for step in task.routine.plan.split()
    ]
    return [step for step in steps if step]


def _chance(task: _Task, variant: int, steps: list[list[str]]) -> float:
    called = {tool for step in steps for tool in step}
    misses_pair = TRUTH.pair[0] in task.routine.plan and not called.issuperset(TRUTH.pair)
    return (
        task.ease
        + TRUTH.variant_effect * variant
        + TRUTH.harmful_effect * (TRUTH.harmful in called)
        - TRUTH.pair_effect * misses_pair
    )


def _calls(random: Random, steps: list[list[str]], time: datetime) -> Iterator[Sequence[object]]:
    """From ``timestamp`` to ``cost``. A run without calls is one row without a tool."""
    if not steps:
        yield (f"{time:%Y-%m-%dT%H:%M:%SZ}", *[""] * 6)
    for step, turn in enumerate(_attempts(random, steps)):
        for tool, failed in turn:
            server, name = tool.split("/")
            latency = round(_SLOW_SERVERS.get(server, 300) * random.lognormvariate(0, 0.5))
            cost = f"{random.uniform(0.002, 0.006) + latency / 1e6:.4f}"
            yield f"{time:%Y-%m-%dT%H:%M:%SZ}", step, server, name, int(failed), latency, cost
        time += timedelta(seconds=random.randrange(3, 12))


def _attempts(random: Random, steps: list[list[str]]) -> Iterator[list[tuple[str, bool]]]:
    """Each turn's calls and whether they failed. The agent always recovers from a failure."""
    for tools in steps:
        for real, invented in TRUTH.invented:
            if real in tools and random.random() < INVENTION_RATE:
                yield [(invented, True)]
        while tools:
            turn = [(tool, random.random() < ERROR_RATE) for tool in tools]
            yield turn
            tools = [tool for tool, failed in turn if failed]
