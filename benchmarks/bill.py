"""Each way of loading on the real logs, and how well the replay matches logged usage.

    python -m benchmarks.bill [MODEL]

Logs without usage are priced as MODEL; by default, at the prices of their own model.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

import sac_analysis as sac
from sac_analysis.bill.prices import spending
from sac_analysis.bill.replay import Way, replay
from sac_analysis.bill.turns import cached_tokens, seconds
from sac_analysis.bill.ways import loading_of
from sac_analysis.bill.workload import Workload, with_usage, workload
from sac_analysis.features.calls import Calls
from sac_analysis.logs.log import TOKENS
from sac_analysis.words import money

SHARED = Path(__file__).resolve().parents[2] / "shared"
COLUMNS = {
    "logged": "As logged",
    "search": "Search alone",
    "keep": "Keep list",
    "cheapest": "Cheapest list",
    "router": "Router",
}


def studies(model: str | None) -> Iterator[tuple[str, sac.Study]]:
    for traces in sorted(SHARED.glob("logs/*/traces.csv")):
        yield traces.parent.name, sac.Study(sac.read(traces.parent), model=model)
    for archive in sorted(SHARED.glob("transcripts/*.zip")):
        yield archive.stem, sac.Study(sac.read(archive))


def ways(study: sac.Study) -> dict[str, str]:
    """The cost of 1,000 episodes, and in brackets an episode's searches."""
    found = study.ways()
    priced = {"cheapest": found.priced["keep"], "search": found.priced["logged"]} | found.priced
    cells = {
        title: f"{money(1000 * way.cost)} ({way.searches:.2f})"
        if (way := priced.get(name))
        else "–"
        for name, title in COLUMNS.items()
    }
    advice = f"{found.advice}, {found.share(found.advice):.0%} less"
    advice = "change nothing" if found.advice == "logged" else advice
    return {"Prices": study.prices().model, **cells, "Advice": advice}


def by_gaps(study: sac.Study, work: Workload) -> float:
    """The bill from the prompts' sizes and times alone, as if the log gave no cache hits."""
    log, turns = study.log, work.turns
    logged = log.turns[log.turns[list(TOKENS)].any(axis=1)]
    logged = logged.iloc[np.argsort(Calls(log).threads(logged), kind="stable")]
    prompt, time = logged[list(TOKENS[:-1])].sum(axis=1).to_numpy(), seconds(logged["time"])
    latest = np.sort(time)[np.maximum(np.searchsorted(np.sort(time), time) - 1, 0)]
    gap = time - np.where(turns.opens, latest, np.roll(time, 1))
    hourly = logged.groupby("episode")["cache_write_1h"].transform("any").to_numpy()
    starts, lifetime = turns.opens | turns.compacted, np.where(hourly, 3600, 300)
    cached = cached_tokens(prompt, starts, gap, work.system, lifetime)
    return float(
        cached @ turns.read + (prompt - cached) @ turns.write + turns.output @ turns.generate
    )


def errors(study: sac.Study) -> dict[str, str]:
    """The replay of what ran, over the logged bill, as it is told less and less of the usage."""
    usage, bill = study.usage(), spending(study.log).cost_usd
    rows, loading = np.flatnonzero(with_usage(study.log)), loading_of(study.verdict().client)
    bare = replace(usage, log=replace(usage.log, turns=usage.log.turns[:0]))
    work, assumed = (workload(own, rows, study.prices(), loading) for own in (usage, bare))
    runs = [replay(own, Way(~own.deferred)) for own in (work, assumed)]
    costs = {
        "With its usage": runs[0].cost.sum(),
        "Cache hits from gaps": by_gaps(study, work),
        "With no usage": runs[1].cost.sum(),
    }
    return {"Logged": money(bill)} | {
        name: f"{cost / bill - 1:+.1%}" for name, cost in costs.items()
    }


def print_table(rows: dict[str, dict[str, str]]) -> None:
    headers = ["Log", *next(iter(rows.values()))]
    print(f"| {' | '.join(headers)} |\n|{'---|' * len(headers)}")
    for name, row in rows.items():
        print(f"| `{name}` | {' | '.join(row.values())} |")
    print()


if __name__ == "__main__":
    if not (found := dict(studies(*sys.argv[1:2] or [None]))):
        sys.exit(f"The real logs are not in {SHARED}.")
    print_table({name: ways(study) for name, study in found.items()})
    print_table({name: errors(study) for name, study in found.items() if len(study.log.turns)})
