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
    confusion: tuple[str, str] = ("crm/list_contacts", "crm/list_opportunities")  # called, wanted
    confusion_effect: float = -0.7
    failing: str = "calendar/create_event"  # its first call often lacks a time zone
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
ERROR_RATE, INVENTION_RATE, CONFUSION_RATE, NO_ZONE_RATE = 0.03, 0.02, 0.3, 0.4
MODEL = "claude-sonnet-4-5"  # only so that the tokens have a price
PROMPT_TOKENS = 25_000  # the instructions and all the tools' definitions
# The chance, under each variant, that a run calls a tool that its routine can do without.
_OPTIONAL = {TRUTH.harmful: (0.55, 0.3), **dict.fromkeys(TRUTH.pair, (0.5, 0.7))}
_SLOW_SERVERS = {"warehouse": 1800, "github": 600, "jira": 900}  # median milliseconds
_LARGE_RESULTS = {"warehouse/run_query": 9000, "wiki/get_page": 4000}  # median characters
_NO_ZONE = "Invalid start: the time needs a time zone"
_COLUMNS = (
    "episode_id", "task_id", "variant", "domain", "timestamp", "step", "server", "tool",
    "tool_error", "latency_ms", "cost", "error_text", "arguments", "result_size",
    "cache_read_tokens", "cache_write_tokens", "output_tokens", "model", "reward", "task_text",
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
        _csv(_COLUMNS, _rows(Random(seed), Random(f"details {seed}"), episodes)),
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


def _rows(random: Random, details: Random, episodes: int) -> Iterator[Sequence[object]]:
    """``random`` draws the tasks, plans and outcomes; ``details`` the slips, sizes and tokens."""
    runs_per_task = RERUNS * len(TRUTH.variants)
    tasks = _tasks(random, -(-episodes // runs_per_task))
    runs = ((task, run) for task in tasks for run in range(runs_per_task))
    for number, (task, run) in enumerate(islice(runs, episodes), start=1):
        variant = run % len(TRUTH.variants)
        steps = _steps(random, task, variant)
        if [TRUTH.confusion[1]] in steps and details.random() < CONFUSION_RATE:
            steps[steps.index([TRUTH.confusion[1]])] = [TRUTH.confusion[0]]
        reward = int(random.random() < _chance(task, variant, steps))
        about = (f"run-{number:05}", task.id, TRUTH.variants[variant], task.routine.domain)
        start = task.time + timedelta(minutes=5 * run)
        for row, call in enumerate(_calls(random, details, steps, start)):
            yield (*about, *call, MODEL, reward, "" if row else task.text)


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
    confused = TRUTH.confusion[1] in task.routine.plan and TRUTH.confusion[1] not in called
    return (
        task.ease
        + TRUTH.variant_effect * variant
        + TRUTH.harmful_effect * (TRUTH.harmful in called)
        + TRUTH.confusion_effect * confused
        - TRUTH.pair_effect * misses_pair
    )


def _calls(
    random: Random, details: Random, steps: list[list[str]], time: datetime
) -> Iterator[Sequence[object]]:
    """From ``timestamp`` to ``output_tokens``. A run without calls is one row without a tool."""
    cached, added = PROMPT_TOKENS, details.randrange(20, 60)
    if not steps:
        yield (f"{time:%Y-%m-%dT%H:%M:%SZ}", *[""] * 9, cached, added, details.randrange(80, 400))
    for step, turn in enumerate(_attempts(random, details, steps)):
        tokens = (cached, added, details.randrange(40, 160))
        cached, added = cached + added, tokens[2]
        for tool, error in turn:
            server, name = tool.split("/")
            draws = details if error == _NO_ZONE else random
            latency = round(_SLOW_SERVERS.get(server, 300) * draws.lognormvariate(0, 0.5))
            cost = f"{draws.uniform(0.002, 0.006) + latency / 1e6:.4f}"
            size = len(error) or round(_LARGE_RESULTS.get(tool, 600) * details.lognormvariate(0, 1))
            added += size // 4
            zone = "" if error == _NO_ZONE else "Z"
            arguments = json.dumps({"start": f"{time:%Y-%m-%d}T15:00{zone}"}) * (
                tool == TRUTH.failing
            )
            call = (server, name, int(bool(error)), latency, cost, error, arguments, size)
            yield f"{time:%Y-%m-%dT%H:%M:%SZ}", step, *call, *tokens
        time += timedelta(seconds=draws.randrange(3, 12))


def _attempts(
    random: Random, details: Random, steps: list[list[str]]
) -> Iterator[list[tuple[str, str]]]:
    """Each turn's calls, with their errors. The agent always recovers from one."""
    for tools in steps:
        for real, invented in TRUTH.invented:
            if real in tools and random.random() < INVENTION_RATE:
                yield [(invented, "No such tool")]
        if TRUTH.failing in tools and details.random() < NO_ZONE_RATE:
            yield [(TRUTH.failing, _NO_ZONE)]
        while tools:
            turn = [
                (tool, "Service unavailable" * (random.random() < ERROR_RATE)) for tool in tools
            ]
            yield turn
            tools = [tool for tool, error in turn if error]
