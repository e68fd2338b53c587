"""What was read: the counts, and what each absent column would switch on."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd

from sac_analysis.logs.log import Log
from sac_analysis.logs.records import Unreadable
from sac_analysis.words import count


@dataclass(frozen=True, eq=False)
class Summary:
    name: str
    formats: tuple[str, ...]
    episodes: int
    episodes_without_calls: int
    tasks: int  # an episode without a task id is a task of its own
    steps: int
    calls: int
    failed_calls: int
    declined_calls: int  # by the user or a permission rule; not among the failed ones
    episodes_with_reward: int
    mean_reward: float | None  # over episodes
    catalog_tools: int | None  # None without a catalog
    period: tuple[pd.Timestamp, pd.Timestamp] | None
    tools: pd.DataFrame  # id, calls, failed_calls and the Log's flags; the most called first
    columns: pd.DataFrame  # column, share (of the episodes or calls that have it), gives
    labels: dict[str, list[str]]  # each label's values, the commonest first
    matched_names: Mapping[str, str]  # a log's other spelling -> tool id
    unreadable: tuple[Unreadable, ...]
    notes: tuple[str, ...]

    @property
    def called(self) -> pd.DataFrame:
        return self.tools[self.tools["calls"] > 0]

    @property
    def off_catalog(self) -> pd.DataFrame:
        return self.called[~self.called["known"]]

    def to_dict(self) -> dict[str, Any]:
        """The object that ``sac inspect --json`` prints."""
        counts = ["episodes", "steps", "calls", "failed_calls", "episodes_with_reward"]
        counts += [
            "mean_reward",
            "tasks",
            "episodes_without_calls",
            "catalog_tools",
            "declined_calls",
        ]
        return {key: getattr(self, key) for key in counts} | {
            "calls_by_tool": _calls_by_id(self.called),
            "off_catalog": _calls_by_id(self.off_catalog),
            "matched_names": dict(self.matched_names),
            "unreadable": [asdict(found) for found in self.unreadable],
            "formats": list(self.formats),
            "labels": list(self.labels),
            "missing": self.columns["column"][self.columns["share"] == 0].tolist(),
            "notes": list(self.notes),
        }


def summarize(log: Log) -> Summary:
    episodes, calls = log.episodes, log.calls
    episode, step, tool = (calls[name].to_numpy() for name in ("episode", "step", "tool"))
    failed = calls["error"].to_numpy() == 1
    rewards, times, task_ids = episodes["reward"].dropna(), episodes["time"], episodes["task_id"]
    tools = log.tools[["id", "known", "builtin", "unscanned", "removed"]].assign(
        calls=np.bincount(tool, minlength=len(log.tools)),
        failed_calls=np.bincount(tool[failed], minlength=len(log.tools)),
    )
    return Summary(
        name=log.name,
        formats=log.formats,
        episodes=len(episodes),
        episodes_without_calls=len(episodes) - int(np.count_nonzero(np.diff(episode, prepend=-1))),
        tasks=int(task_ids[task_ids != ""].nunique() + (task_ids == "").sum()),
        steps=int(np.count_nonzero(np.diff(episode, prepend=-1) | np.diff(step, prepend=0))),
        calls=len(calls),
        failed_calls=int(failed.sum()),
        declined_calls=int(calls["declined"].sum()),
        episodes_with_reward=len(rewards),
        mean_reward=float(rewards.mean()) if len(rewards) else None,
        catalog_tools=log.n_tools if log.has_catalog else None,
        period=(times.min(), times.max()) if times.notna().any() else None,
        tools=tools.sort_values("calls", ascending=False, kind="stable", ignore_index=True),
        columns=_columns(log),
        labels={name: _commonest(column) for name, column in log.labels.items()},
        # A name that only lacks its server is no other spelling.
        matched_names={n: tool for n, tool in log.matched.items() if not tool.endswith(f"/{n}")},
        unreadable=log.unreadable,
        notes=(*log.notes, *_routing_notes(log)),
    )


def _routing_notes(log: Log) -> Iterator[str]:
    """What SAC's own record says of the router."""
    if not ({"missed", "searches"} <= set(log.episodes) and "routing" in log.labels):
        return
    shadow, routed = (
        log.episodes[log.labels["routing"].isin(arms)] for arms in (["shadow"], ["routed", "all"])
    )
    if len(shadow):
        yield (
            f"In shadow mode, the router would have missed a tool in {shadow['missed'].sum():,.0f} "
            f"of {count(len(shadow), 'conversation')}."
        )
    if len(routed):
        yield (
            f"The router missed a tool in {routed['missed'].sum():,.0f} of "
            f"{count(len(routed), 'routed conversation')}, and the agent searched "
            f"{count(int(routed['searches'].sum()), 'time')}."
        )


def _calls_by_id(tools: pd.DataFrame) -> dict[str, int]:
    return dict(zip(tools["id"].tolist(), tools["calls"].tolist(), strict=True))


def _commonest(label: pd.Series) -> list[str]:
    counts = label.value_counts()
    return counts.index[(counts > 0) & (counts.index != "")].tolist()


def _columns(log: Log) -> pd.DataFrame:
    episodes, calls, tools = log.episodes, log.calls, log.tools[log.tools["known"]]

    def numbers(prefix: str) -> pd.Series:
        names = [name for name in log.numbers if name.startswith(prefix)]
        return log.numbers[names[:1]].notna().any(axis=1)

    rows = [
        ("catalog", pd.Series([log.has_catalog]), "the tools that were never called"),
        ("definitions", tools["tokens"].notna(), "savings in tokens, rather than in tools"),
        ("server", tools["server"] != "", "totals for each server, and idle servers"),
        ("offered", episodes["offer"] >= 0, "tools judged only where they were on offer"),
        ("reward", episodes["reward"].notna(), "which tools go with success, and comparisons"),
        ("task_id", episodes["task_id"] != "", "whether reruns agree, and paired comparisons"),
        ("task_text", episodes["task_text"] != "", "a router that picks tools for each request"),
        ("timestamp", episodes["time"].notna(), "drift, and each tool's last use"),
        ("tool_error", calls["error"].notna(), "each tool's error rate"),
        ("latency_ms", calls["latency_ms"].notna(), "the time that a cut saves"),
        ("cost", calls["cost"].notna(), "the money that a cut saves"),
        ("input_tokens", pd.Series([len(log.turns) > 0]), "what the model's turns cost"),
        ("x_*", numbers("x_"), "your own embedding as the context"),
        ("belief_*", numbers("belief_"), "what the agent's own beliefs do to routing"),
    ]
    shares = [(name, float(has.mean()) if len(has) else 0.0, gives) for name, has, gives in rows]
    return pd.DataFrame(shares, columns=["column", "share", "gives"])
