"""The router's claims: how few tools it shows, and that its cut-off reaches the target.

python -m benchmarks.claims.router FOLDER... [--embeddings MODEL]   # real logs, five folds by task
python -m benchmarks.claims.router                                  # generated logs, over seeds
"""

from __future__ import annotations

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer

import sac_analysis as sac
from sac_analysis.features.usage import Usage, build_usage
from sac_analysis.logs.log import Log
from sac_analysis.router.router import Router
from sac_analysis.selection.resample import folds
from sac_analysis.terms import terms
from sac_analysis.words import number

TARGET = 0.9
Method = Callable[[Usage, list[str]], np.ndarray]  # training usage, requests -> (requests, M)


def frequency(train: Usage, requests: list[str]) -> np.ndarray:
    """A fixed list. Ties go to the earlier tool, here and in the other baselines."""
    calls = train.weights(train.scored) @ train.used + np.linspace(1e-6, 0, train.n_tools)
    return np.tile(calls / calls.sum(), (len(requests), 1))


def bm25(train: Usage, requests: list[str]) -> np.ndarray:
    words = CountVectorizer(analyzer=terms)
    times = words.fit_transform(train.tools["id"] + " " + train.tools["description"]).toarray()
    holders, length = (times > 0).sum(axis=0), times.sum(axis=1, keepdims=True)
    rarity = np.log1p((len(times) - holders + 0.5) / (holders + 0.5))
    weights = rarity * times * 2.2 / (times + 1.2 * (0.25 + 0.75 * length / length.mean()))
    return words.transform(requests).sign() @ weights.T + 1e-6 * frequency(train, requests)


def nearest_tasks(train: Usage, requests: list[str]) -> np.ndarray:
    texts = train.log.episodes["task_text"][train.scored]
    called = pd.DataFrame(train.used[train.scored].toarray()).groupby(texts.to_numpy()).mean()
    words = TfidfVectorizer(analyzer=terms).fit(called.index)
    similarity = (words.transform(requests) @ words.transform(called.index).T).toarray()
    similarity *= similarity >= np.sort(similarity)[:, [-min(10, len(called))]]
    votes = similarity / (similarity.sum(axis=1, keepdims=True) + 1e-9) @ called.to_numpy()
    return votes + 1e-6 * frequency(train, requests)


BASELINES: dict[str, Method] = {"frequency": frequency, "BM25": bm25, "nearest": nearest_tasks}


def at_best_cutoff(scores: np.ndarray, used: np.ndarray) -> float:
    """Mean tools shown at the highest cut-off that covers the target share of the episodes."""
    needed = np.sort(np.where(used, scores, np.inf).min(axis=1))[::-1]
    return float((scores >= needed[int(np.ceil(TARGET * len(needed))) - 1]).sum(axis=1).mean())


def held_out(log: Log, seed: int = 0, **settings: Any) -> dict[str, float]:
    """Five folds by task and the whole catalog, over good episodes with a call."""
    usage, parts = build_usage(log), []
    for tasks in folds(np.arange(usage.n_tasks), seed):
        unseen = usage.episodes_of(tasks)
        train, episodes = usage.take(~unseen), np.flatnonzero(unseen & usage.scored)
        rows, texts = pd.factorize(log.episodes["task_text"].iloc[episodes])
        router = sac.Study(train.log, coverage=TARGET, **settings).router()
        found = {name: method(train, list(texts)) for name, method in BASELINES.items()}
        found["router"] = np.array([list(router.scores(text).values()) for text in texts])
        found["shown"] = np.array([pd.Index(usage.ids).isin(router.select(t)) for t in texts])
        parts.append({name: table[rows] for name, table in found.items()} | {"episode": episodes})
    pooled = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    episodes, shown = pooled.pop("episode"), pooled.pop("shown")
    used, weights = usage.used[episodes].toarray() > 0, usage.weights(usage.scored)[episodes]
    return {name: at_best_cutoff(scores, used) for name, scores in pooled.items()} | {
        "own cut-off: tools": np.average(shown.sum(axis=1), weights=weights),
        "own cut-off: coverage": np.average((shown | ~used).all(axis=1), weights=weights),
    }


def generated(tasks: int, rng: np.random.Generator, informative: bool = True) -> pd.DataFrame:
    """Requests on 12 topics of uneven frequency, each with 3 tools, and one stray call in 12."""
    rows, shares = [], 1 / np.arange(1, 13)
    for task, topic in enumerate(rng.choice(12, tasks, p=shares / shares.sum())):
        spoken = topic if informative and rng.random() < 0.9 else rng.integers(12)
        words = [f"{_word(spoken)}{_word(k)}" for k in rng.choice(6, 2)]
        words += [f"any{_word(k)}" for k in rng.choice(26, 5)]
        tools = [3 * topic, *(3 * topic + 1 + np.flatnonzero(rng.random(2) < (0.6, 0.2)))]
        tools += rng.choice(40, int(rng.random() < 1 / 12)).tolist()
        rows += [(f"run-{task}", f"tool_{tool}", " ".join(words)) for tool in tools]
    return pd.DataFrame(rows, columns=["episode_id", "tool", "task_text"])


def _word(n: int) -> str:
    return "bcdfghjklmnpqrstvwxzaeiouy"[n] + "ao"[n % 2] + "klmnr"[n % 5]


def generated_log(tasks: int, seed: int, informative: bool = True) -> Log:
    traces = generated(tasks, np.random.default_rng(seed), informative)
    traces["task_id"] = traces["episode_id"]
    return sac.read(traces, catalog=[{"name": f"tool_{tool}"} for tool in range(40)])


def calibration(tasks: int, seeds: int, fresh: int = 100) -> dict[str, float]:
    """Coverage of fresh tasks, and how often it lies outside the stated interval."""
    found = []
    for seed in range(seeds):
        router = sac.Study(generated_log(tasks, seed), coverage=TARGET).router()
        served = _served(router, generated(fresh, np.random.default_rng([1, seed])))
        found.append((served, router.measured.coverage, router.measured.low, router.measured.high))
    served, stated, low, high = np.transpose(found)
    return {
        "tasks": tasks,
        "mean coverage": served.mean(),
        "standard error": served.std(ddof=1) / np.sqrt(seeds),
        "mean stated": stated.mean(),
        "below the interval": np.mean(served < low),
        "above it": np.mean(served > high),
    }


def traffic(kind: str, episodes: int, rng: np.random.Generator, future: bool) -> pd.DataFrame:
    """Four weeks of traffic, or the week after, from ten users or in the future from many.

    "steady" is `generated`. With "habits", half of a user's calls go to five tools of their own;
    with "turnover", the same holds for each week.
    """
    traces = generated(episodes, rng)
    number = pd.factorize(traces["episode_id"])[0]
    day = (28 + 7 * number / episodes) if future else 28 * number / episodes
    user = rng.integers(episodes if future else 10, size=episodes)[number]
    if kind != "steady":
        group = user if kind == "habits" else (day // 7).astype(int)
        own = rng.integers(100, size=(group.max() + 1, 5))[group, rng.integers(5, size=len(group))]
        habitual = (rng.random(episodes) < 0.5)[number]
        traces.loc[habitual, "tool"] = [f"tool_{tool}" for tool in own[habitual]]
    time = pd.Timestamp("2026-09-07", tz="UTC") + pd.to_timedelta(day, "D")
    return traces.assign(timestamp=time, user_id=[f"user-{n}" for n in user])


def traffic_study(kind: str, episodes: int, seed: int) -> sac.Study:
    past = traffic(kind, episodes, np.random.default_rng(seed), future=False)
    return sac.Study(sac.read(past, catalog=[f"tool_{tool}" for tool in range(100)]))


def on_traffic(kind: str, seeds: int, episodes: int = 600, fresh: int = 300) -> dict[str, Any]:
    """The promise beside the coverage of the next week's episodes, from new users."""
    found = []
    for seed in range(seeds):
        router = traffic_study(kind, episodes, seed).router()
        new = traffic(kind, fresh, np.random.default_rng([1, seed]), future=True)
        found.append((_served(router, new), router.measured.low, router.measured.tools_shown))
    served, low, shown = np.transpose(found)
    return {
        "traffic": kind,
        "tools shown": shown.mean(),
        "mean coverage": served.mean(),
        "mean promise": low.mean(),
        "below the promise": np.mean(served < low),
    }


def _served(router: Router, traces: pd.DataFrame) -> float:
    new = traces.groupby("episode_id")
    needs = zip(new["task_text"].first(), new["tool"].agg(set), strict=True)
    return float(np.mean([tools <= set(router.select(text)) for text, tools in needs]))


def _print(rows: list[dict[str, Any]]) -> None:
    print("|", " | ".join(rows[0]), "|\n" + "|---" * len(rows[0]) + "|")
    for row in rows:
        cells = (number(v) if isinstance(v, float) else str(v) for v in row.values())
        print("|", " | ".join(cells), "|")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", nargs="*", type=Path)
    parser.add_argument("--embeddings")
    parser.add_argument(
        "--seeds", type=int, help="default: 3 for real logs, else 200 (traffic: 20)"
    )
    given, rows = parser.parse_args(), []
    for folder in given.logs:
        log = sac.read(folder)
        runs = [held_out(log, s, embeddings=given.embeddings) for s in range(given.seeds or 3)]
        row = {"log": folder.name, "catalog": log.n_tools, **pd.DataFrame(runs).mean()}
        rows.append(row | {"times fewer": min(row["frequency"], row["BM25"]) / row["router"]})
    sizes = () if given.logs else (30, 100)
    if not given.logs:
        _print([on_traffic(kind, given.seeds or 20) for kind in ("steady", "habits", "turnover")])
    _print(rows + [calibration(tasks, given.seeds or 200, 200) for tasks in sizes])


if __name__ == "__main__":
    main()
