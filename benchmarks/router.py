"""The router's speed, and its search against FastMCP's.

python -m benchmarks.router [TOOLS...]                     # fitting, loading and using it
python -m benchmarks.router --race [--embeddings MODEL]    # real searches, from ../shared

The generated catalog has 40-word descriptions and the requests have 20 words, all drawn from a
vocabulary with the long tail of real text. Times are CPU time.
"""

from __future__ import annotations

import argparse
import asyncio
import gc
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import sac_analysis as sac
from sac_analysis.clients.definitions import cleaned
from sac_analysis.logs.log import Log
from sac_analysis.router.embeddings import _embed
from sac_analysis.router.tools import Tools
from sac_analysis.selection.resample import folds

WORDS, REQUESTS, SERVER_SIZE = 30_000, 300, 20
SHARED = Path(__file__).resolve().parents[2] / "shared"
Row = dict[str, Any]
Search = Callable[[str], list[str]]


def generated(n_tools: int, n_tasks: int, seed: int = 0) -> tuple[Log, list[str]]:
    """A log in which a request quotes a few words of one of its three tools; and new requests."""
    rng = np.random.default_rng(seed)
    syllables = [a + b for a in "bcdfghklmnprstvw" for b in ("a", "e", "i", "o", "u", "an", "er")]
    words = np.array(["".join(rng.choice(syllables, rng.integers(1, 5))) for _ in range(WORDS)])

    def drawn(n: int, *shape: int) -> np.ndarray:
        return (n ** rng.random(shape)).astype(int) - 1  # Zipf's law

    about = words[drawn(WORDS, n_tools, 40)]
    names = np.array([f"{row[0]}_{row[1]}_{tool}" for tool, row in enumerate(about)])
    catalog = [
        {"name": name, "server": f"s{tool // SERVER_SIZE}", "description": " ".join(about[tool])}
        for tool, name in enumerate(names.tolist())
    ]
    first = drawn(n_tools, n_tasks + REQUESTS)
    said = np.hstack([about[first, :6], words[drawn(WORDS, len(first), 14)]])
    texts = [" ".join(row) for row in said]
    task = np.arange(n_tasks).repeat(3)
    tools = (first[task] + np.tile([0, 1, 3], n_tasks)) % n_tools
    traces = {"episode_id": task, "tool": names[tools], "task_text": [texts[t] for t in task]}
    return sac.read(pd.DataFrame(traces), catalog=catalog), texts[n_tasks:]


def run(sizes: Sequence[int] = (1_000, 100_000), tasks: int = 10_000) -> list[Row]:
    """A row a catalog size. Milliseconds are means over new requests, used as queries too."""
    sac.Study(generated(20, 20)[0]).router()  # so that imports are not timed
    return [_measure(n_tools, tasks) for n_tools in sizes]


def targets() -> list[Row]:
    """Rows for the table of targets."""
    row = run([1_000])[0]
    fit, request, search, rival = (
        row[key] for key in ("fit_seconds", "request_ms", "search_ms", "fastmcp_search_ms")
    )
    rows = [
        ("Fitting a router: 10,000 tasks, 1,000 tools", f"{fit:.1f} CPU s", "", "3 s", fit <= 3),
        ("A conversation's request, 1,000 tools", f"{request:.2f} ms", "", "0.5 ms", request < 0.5),
        (
            "A conversation's search, 1,000 tools", f"{search:.2f} ms", f"FastMCP: {rival:.1f} ms",
            "0.5 ms, and faster than FastMCP", search <= min(0.5, rival),
        ),
    ]  # fmt: skip
    columns = ("work", "figure", "against", "target", "met")
    return [dict(zip(columns, row, strict=True)) for row in rows]


def _measure(n_tools: int, tasks: int) -> Row:
    log, requests = generated(n_tools, tasks)
    fitted, fit_seconds = _timed(lambda: sac.Study(log).router())
    with tempfile.TemporaryDirectory() as folder:
        fitted.save(path := Path(folder) / "benchmark.router")
        router, load_seconds = _timed(lambda: sac.load_router(path))
        megabytes = path.stat().st_size / 1e6
    (chat := router.conversation()).request(requests[0])
    rival = fastmcp_searches(router.knowledge.tools)["FastMCP, BM25"]
    return {
        "case": f"router, {n_tools:,} tools and {tasks:,} tasks",
        "request_ms": _mean_ms(lambda text: router.conversation().request(text), requests),
        "search_ms": _mean_ms(chat.search, requests),
        "fastmcp_search_ms": _mean_ms(rival, requests[: max(30_000 // n_tools, 3)]),
        "select_ms": _mean_ms(router.select, requests),
        "fit_seconds": fit_seconds,
        "load_seconds": load_seconds,
        "file_megabytes": megabytes,
    }


def fastmcp_searches(tools: Tools) -> dict[str, Search]:
    """The step of each transform that ranks, without its protocol, on tools named as if mounted."""
    from fastmcp.server.transforms.search import BM25SearchTransform, RegexSearchTransform
    from fastmcp.tools import Tool

    ids = {cleaned(f"{tool.server}_{tool.name}"): tool.id for tool in tools.rows}
    mounted = [
        Tool(name=name, description=tool.description, parameters=tool.entry.get("inputSchema", {}))
        for name, tool in zip(ids, tools.rows, strict=True)
    ]

    def ranking(transform: Any) -> Search:
        return lambda query: [ids[t.name] for t in asyncio.run(transform._search(mounted, query))]

    return {
        "FastMCP, BM25": ranking(BM25SearchTransform()),
        "FastMCP, regex": ranking(RegexSearchTransform()),
    }


def race(seeds: int = 3, embeddings: str | None = None) -> Iterator[Row]:
    """LiveMCPBench's searches, each on a router that was fitted without its task (five folds)."""
    folder, asked = SHARED / "logs/livemcpbench", pd.read_csv(SHARED / "yardstick/searches.csv")
    traces = pd.read_csv(folder / "traces.csv", dtype=str, keep_default_na=False)
    requests = traces.groupby("task_id")["task_text"].first()
    recalls: dict[str, list[float]] = {"SAC": [], "SAC, without the request": []}
    for held in (part for seed in range(seeds) for part in folds(np.arange(len(requests)), seed)):
        tasks = requests.index[held]
        log = sac.read(traces[~traces["task_id"].isin(tasks)], catalog=folder / "catalog.json")
        router = sac.Study(log, embeddings=embeddings).router()
        for task, query, wanted in asked[asked["task_id"].isin(tasks)].to_numpy():
            chat = router.conversation()
            recalls["SAC, without the request"].append(_recall(chat.search(query), wanted))
            chat.request(requests[task])
            recalls["SAC"].append(_recall(chat.search(query), wanted))
    tools = router.knowledge.tools
    searches = {"SAC": chat.search, "SAC, without the request": router.conversation().search}
    for name, search in (searches | fastmcp_searches(tools)).items():
        _embed.cache_clear()
        milliseconds = _mean_ms(search, asked["query"].tolist())
        recall = recalls.get(name) or [*map(_recall, map(search, asked["query"]), asked["wanted"])]
        first = [search(tool.name)[:1] == [tool.id] for tool in tools.rows]
        yield {
            "search": name,
            "recall": np.mean(recall),
            "by name": np.mean(first),
            "ms": milliseconds,
        }


def _recall(found: list[str], wanted: str) -> float:
    return float(np.isin(wanted.split("|"), found).mean())


def _mean_ms(work: Callable[[str], Any], texts: Sequence[str]) -> float:
    work("warm_up")  # builds any index
    gc.collect()  # or the set-up's garbage may be charged to the work
    return 1000 * _timed(lambda: [*map(work, texts)])[1] / len(texts)


def _timed(work: Callable[[], Any]) -> tuple[Any, float]:
    start = time.process_time()
    return work(), time.process_time() - start


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tools", nargs="*", type=int, default=[1_000, 100_000])
    parser.add_argument("--race", action="store_true")
    parser.add_argument("--embeddings")
    given = parser.parse_args()
    if given.race and not SHARED.is_dir():
        parser.error(f"the race reads its searches from {SHARED}, which is absent")
    for row in race(embeddings=given.embeddings) if given.race else run(given.tools):
        print(", ".join(f"{k} {v:.3f}" if isinstance(v, float) else v for k, v in row.items()))
