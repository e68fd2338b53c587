"""Does a saved verdict still hold on a new log? Three tests that share one 5% level."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
import pandas as pd
from msgspec import Meta, Struct
from scipy.special import bdtrc, stdtr, stdtrit

from sac_analysis.arrays import Bools, Floats
from sac_analysis.errors import SacError
from sac_analysis.features.usage import Usage, indicator, row_of_entries
from sac_analysis.intervals import LEVEL
from sac_analysis.logs.catalog.names import match
from sac_analysis.verdict.off_catalog import plain_name
from sac_analysis.words import Status, code

Share = Annotated[float, Meta(ge=0, le=1)]
Count = Annotated[int, Meta(ge=0)]

EACH_LEVEL = LEVEL / 3
MOST_BLAMED = 10


class SavedTool(Struct):
    id: str
    server: str
    name: str
    verdict: Literal["keep", "defer", "unknown", "drop"]


class SavedShare(Struct):
    estimate: Share


class SavedMean(Struct):
    estimate: float
    high: float | None  # of Student's interval; None from a single task


class SavedLog(Struct):
    has_catalog: bool
    success_at: float | None
    outcome: SavedMean | None
    outcome_tasks: Count


class SavedSettings(Struct):
    aliases: list[tuple[str, str]] = []


class SavedVerdict(Struct):
    tools: Annotated[list[SavedTool], Meta(min_length=1)]
    coverage: SavedShare
    coverage_tasks: Count
    risk: Share
    drop_risk: Share
    log: SavedLog
    settings: SavedSettings


def load_verdict(path: str | Path) -> SavedVerdict:
    try:
        # Some shells write a redirected file as UTF-16, which json reads and msgspec does not.
        return msgspec.convert(json.loads(Path(path).read_bytes()), SavedVerdict)
    except OSError as error:
        raise SacError(f"Could not read {code(path)}: {error.strerror}.") from error
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise SacError(
            f"{code(path)} is not a saved verdict: {code(error)}. Write one with "
            f"{code('sac export SOURCE --to json -o verdict.json')}."
        ) from error


@dataclass(frozen=True)
class Test:
    """One that is "undecided" could not have failed: the log is blind to it, or too small."""

    status: Status
    expected: float | None = None
    observed: float | None = None
    tasks: int = 0
    p_value: float | None = None
    tools: dict[str, int] = field(default_factory=dict)  # to blame: id -> tasks that call it


@dataclass(frozen=True)
class Check:
    dropped: Test  # the share of tasks that call a dropped tool, against the risk allowed
    coverage: Test
    outcome: Test
    unlisted: list[str]  # called names that the verdict does not know, busiest first

    @property
    def passed(self) -> bool:
        return all(test.status != "fails" for test in (self.dropped, self.coverage, self.outcome))

    def summary(self) -> dict[str, Any]:
        """What ``sac check --json`` prints."""
        return {"passed": self.passed, **vars(self)}


class _Calls:
    """A new log's calls, each name with what the saved verdict said of it."""

    def __init__(self, usage: Usage, saved: SavedVerdict) -> None:
        log, self.usage = usage.log, usage
        episode, tool = (log.calls[column].to_numpy() for column in ("episode", "tool"))
        self.used = indicator(episode, tool, (usage.n_episodes, len(log.tools)))
        self.verdicts = _verdicts(log.tools, saved)
        self.builtin = log.tools["builtin"].to_numpy(dtype=bool)
        # Without its own catalog, a log cannot tell a new tool from a name that the agent invented.
        real = log.tools["known"].to_numpy(dtype=bool) & (
            log.has_catalog or not saved.log.has_catalog
        )
        self.listed = ((self.verdicts != "") | real) & ~self.builtin
        self.counted = self.calling(
            self.listed if self.calling(self.listed).any() else self.builtin
        )

    def calling(self, tools: Bools) -> Bools:
        return self.used @ tools.astype(float) > 0

    def busiest(self, tools: Bools, episodes: Bools) -> dict[str, int]:
        """The tasks that call each of these tools."""
        episode, tool = row_of_entries(self.used), self.used.indices
        chosen, shape = episodes[episode] & tools[tool], (self.usage.n_tasks, len(tools))
        tasks = indicator(self.usage.task[episode[chosen]], tool[chosen], shape).sum(axis=0)
        counts = pd.Series(tasks.astype(int), self.usage.log.tools["id"])
        return counts[counts > 0].nlargest(MOST_BLAMED).to_dict()


def check(usage: Usage, saved: SavedVerdict) -> Check:
    calls = _Calls(usage, saved)
    if not calls.calling(calls.verdicts != "").any():
        raise SacError(
            "No episode calls a tool that the verdict lists, so there is nothing to check. Make "
            "sure that both come from the same agent, with servers spelt the same way."
        )
    everywhere = np.ones(usage.n_episodes, dtype=bool)
    unlisted = calls.busiest((calls.verdicts == "") & ~calls.builtin, everywhere)
    return Check(
        _dropped(calls, saved), _coverage(calls, saved), _outcome(usage, saved), [*unlisted]
    )


def _verdicts(tools: pd.DataFrame, saved: SavedVerdict) -> np.ndarray:
    """Each name's verdict, or "": as in a catalog, by an alias, or by a like spelling of id."""
    ids, servers, names, verdicts = (
        [getattr(tool, key) for tool in saved.tools] for key in ("id", "server", "name", "verdict")
    )
    by_id = dict(zip(ids, verdicts, strict=True))
    listed = pd.DataFrame({"id": ids, "server": servers, "name": names, "logged_name": ""})
    rows = match(tools, listed.assign(given=True))
    known = {tool: verdicts[row] for tool, row in zip(tools["id"], rows, strict=True) if row >= 0}
    known |= {name: by_id.get(real, "") for name, real in saved.settings.aliases}
    alike = pd.Series(verdicts, [*map(plain_name, ids)])
    respelt = alike[~alike.index.duplicated(keep=False)].to_dict()
    return np.array([known.get(tool, respelt.get(plain_name(tool), "")) for tool in tools["id"]])


def _dropped(calls: _Calls, saved: SavedVerdict) -> Test:
    if all(tool.verdict != "drop" for tool in saved.tools):
        return Test("not_applicable")
    usage, dropped = calls.usage, calls.verdicts == "drop"
    hits, n = len(usage.tasks_in(calls.calling(dropped))), len(usage.tasks_in(calls.counted))
    allowed = max(saved.risk, saved.drop_risk)  # a hard cut may accept more than the risk
    p_value = float(bdtrc(hits - 1, n, allowed)) if hits else 1.0
    status = _status(p_value, could_fail=allowed**n < EACH_LEVEL and _was_offered(calls, dropped))
    return Test(status, allowed, hits / n, n, p_value, calls.busiest(dropped, calls.counted))


def _was_offered(calls: _Calls, dropped: Bools) -> bool:
    """Whether anything shows that the agent could still call a dropped tool."""
    log = calls.usage.log
    stated = log.episodes["offer"].to_numpy()
    if log.offers is not None and (stated >= 0).any():
        return bool((log.offers @ dropped.astype(float))[stated[stated >= 0]].any())
    return bool(calls.calling(dropped & log.tools["known"].to_numpy(dtype=bool)).any())


def _coverage(calls: _Calls, saved: SavedVerdict) -> Test:
    usage, level, before = calls.usage, saved.log.success_at, saved.coverage.estimate
    scored = calls.counted & (usage.good if level is None else ~(usage.reward < level))
    missing = calls.listed & (calls.verdicts != "keep")
    served = usage.task_means(~calls.calling(missing), scored)
    blamed = calls.busiest(missing, scored)
    return _fall(served, before, before * (1 - before), saved.coverage_tasks, blamed)


def _outcome(usage: Usage, saved: SavedVerdict) -> Test:
    before, n = saved.log.outcome, saved.log.outcome_tasks
    if before is None:
        return Test("not_applicable")
    half = 0.0 if before.high is None else before.high - before.estimate
    variance = n * (half / stdtrit(max(n - 1, 1), 1 - LEVEL / 2)) ** 2
    return _fall(usage.task_rewards, before.estimate, variance, n, {})


def _fall(values: Floats, before: float, variance: float, n: int, tools: dict[str, int]) -> Test:
    """Whether the tasks' values are lower than an earlier mean of n, allowing for noise in both.

    The larger variance serves for both, since a small log can show none by chance.
    """
    observed = float(values.mean()) if len(values) else None
    if observed is None or min(n, len(values)) < 2:
        return Test("undecided", before, observed, len(values))
    error = np.sqrt(max(variance, values.var(ddof=1)) * (1 / n + 1 / len(values)))
    error += 1e-9 * abs(before) + 1e-300  # rounding is no fall
    p_value = float(stdtr(min(n, len(values)) - 1, (observed - before) / error))
    return Test(_status(p_value), before, observed, len(values), p_value, tools)


def _status(p_value: float, could_fail: bool = True) -> Status:
    return "fails" if p_value < EACH_LEVEL else "holds" if could_fail else "undecided"
