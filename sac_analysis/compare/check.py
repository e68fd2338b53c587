"""Does a saved verdict still hold on a new log? Three tests that share one 5% level."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
import pandas as pd
from msgspec import Meta, Struct
from scipy.special import betainc, gammainc, stdtrit

from sac_analysis.arrays import Bools
from sac_analysis.errors import SacError
from sac_analysis.features.incidence import indicator, row_of_entries
from sac_analysis.features.spread import Noise, Overlap, Spread, group_noise, spreads
from sac_analysis.features.usage import Usage
from sac_analysis.intervals import LEVEL
from sac_analysis.logs.catalog.names import match
from sac_analysis.verdict.off_catalog import plain_name
from sac_analysis.words import Status, code, hint

Share = Annotated[float, Meta(ge=0, le=1)]
Count = Annotated[int, Meta(ge=0)]
Amount = Annotated[float, Meta(ge=0)]
Spreads = dict[str, Spread]

EACH_LEVEL = LEVEL / 3  # Bonferroni's correction
MOST_BLAMED = 10
SHARED_TEXT = 0.2  # see `_by_request`
_EXACT = Spread(groups=0, concentration=0, freedom=0, clustered=0, between=0, within=0)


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
    episodes: Count
    tasks: Count
    has_catalog: bool
    success_at: float | None
    outcome: SavedMean | None
    outcome_tasks: Count


class SavedSettings(Struct):
    aliases: list[tuple[str, str]] = []
    same_users: bool = False


class SavedSpread(Struct):
    groups: Count
    concentration: Annotated[float, Meta(gt=0)]
    freedom: Amount
    clustered: Amount
    between: Amount
    within: Amount


class SavedVerdict(Struct):
    tools: Annotated[list[SavedTool], Meta(min_length=1)]
    coverage: SavedShare
    coverage_tasks: Count
    risk: Share
    drop_risk: Share
    log: SavedLog
    settings: SavedSettings
    spread: dict[str, dict[str, SavedSpread]] = {}  # by measure, then unit; older files have none


def load_verdict(path: str | Path) -> SavedVerdict:
    try:
        # Some shells write a redirected file as UTF-16, which json reads and msgspec does not.
        return msgspec.convert(json.loads(Path(path).read_bytes()), SavedVerdict)
    except OSError as error:
        raise SacError(f"Could not read {code(path)}: {error.strerror}.") from error
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise SacError(
            f"{code(path)} is not a saved verdict or a router: {code(error)}. Export a verdict "
            "as JSON." + hint("sac export SOURCE --to json -o verdict.json")
        ) from error


@dataclass(frozen=True)
class Test:
    """One that is "undecided" could not have failed: the log is blind to it, or too small."""

    status: Status
    expected: float | None = None
    observed: float | None = None
    tasks: int = 0
    episodes: int = 0
    p_value: float | None = None
    detectable: float | None = None  # the fall that the test would show four times in five
    tools: dict[str, int] = field(default_factory=dict)  # to blame: id -> tasks that call it
    too_few: list[str] = field(default_factory=list)  # "user" or "day", to show how they vary


class Tests(ABC):
    """The result of a check."""

    @property
    @abstractmethod
    def tests(self) -> dict[str, Test]: ...

    @property
    def passed(self) -> bool:
        """No test failed. Some may have been `blind`."""
        return all(test.status != "fails" for test in self.tests.values())

    @property
    def blind(self) -> list[str]:
        """The names of the tests that could not have failed."""
        return [name for name, test in self.tests.items() if test.status == "undecided"]

    @property
    def passed_strictly(self) -> bool:
        """No test failed or was `blind`."""
        return self.passed and not self.blind

    def summary(self, strict: bool = False) -> dict[str, Any]:
        """What ``sac check --json`` prints, with or without ``--strict``."""
        passed = self.passed_strictly if strict else self.passed
        return {"passed": passed, "blind": self.blind, **self.tests}


@dataclass(frozen=True)
class Check(Tests):
    dropped: Test  # the share that calls a dropped tool, against the risk allowed
    coverage: Test
    outcome: Test
    unlisted: list[str]  # called names that the verdict does not know, busiest first
    suite: bool  # shares are of tasks, and not of episodes
    lacks_spread: bool  # the log is traffic, and the verdict's file has no spread
    deployed: bool  # the log's offers or its catalog show that no dropped tool is on offer

    @property
    def tests(self) -> dict[str, Test]:
        return {"dropped": self.dropped, "coverage": self.coverage, "outcome": self.outcome}

    @property
    def passed_strictly(self) -> bool:
        """No test failed or was `blind`. Once a drop is deployed, the outcome stands in for it."""
        excused = ["dropped"] if self.deployed and self.outcome.status == "holds" else []
        return self.passed and self.blind in ([], excused)

    def summary(self, strict: bool = False) -> dict[str, Any]:
        return super().summary(strict) | {"unlisted": self.unlisted}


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
        self.counted = self.calling(self.listed)
        # A verdict without a spread counted built-in tools only in a log that calls no others.
        if saved.spread or not self.counted.any():
            self.counted |= self.calling(self.builtin)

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
    suite = usage.evidence.suite
    if saved.settings.same_users or usage.evidence.same_users:  # their differences then cancel
        usage = replace(usage, evidence=replace(usage.evidence, user=None))
        others = {
            name: {u: own[u] for u in own if u != "user"} for name, own in saved.spread.items()
        }
        saved = msgspec.structs.replace(saved, spread=others)
    calls = _Calls(usage, saved)
    if not calls.calling(calls.verdicts != "").any():
        raise SacError(
            "No episode calls a tool that the verdict lists, so there is nothing to check. Make "
            "sure that both come from the same agent, with servers spelt the same way."
        )
    falls = [_coverage(calls, saved), _outcome(usage, saved)]
    lacks_spread = not (saved.spread or suite)
    if lacks_spread and saved.log.tasks < saved.log.episodes:
        # Only like may be held against like. A fall that this hides is neither shown nor ruled out.
        alike = _Calls(_by_request(usage), saved)
        by_request = [_coverage(alike, saved), _outcome(alike.usage, saved)]
        falls = [
            replace(test, status="undecided")
            if (test.status, by_episode.status) == ("holds", "fails")
            else test
            for test, by_episode in zip(by_request, falls, strict=True)
        ]
    everywhere = np.ones(usage.n_episodes, dtype=bool)
    unlisted = calls.busiest((calls.verdicts == "") & ~calls.builtin, everywhere)
    dropped, deployed = _dropped(calls, saved), _on_offer(calls) is False
    return Check(dropped, falls[0], falls[1], [*unlisted], suite, lacks_spread, deployed)


def _by_request(usage: Usage) -> Usage:
    """Weighed as in a verdict without a spread: a request counts once, unless it is very common."""
    text = usage.log.episodes["task_text"]
    request = pd.factorize(text)[0]
    once = (text != "").to_numpy() & (np.bincount(request)[request] <= SHARED_TEXT * len(text))
    task = pd.factorize(np.where(once, request, -1 - np.arange(len(text))))[0]
    return replace(usage, evidence=replace(usage.evidence, suite=True, task=task))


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
    usage, dropped, counted = calls.usage, calls.verdicts == "drop", calls.counted
    hit = calls.calling(dropped) & counted
    if usage.evidence.suite:  # one run is enough for a task to have wanted the tool
        hit = usage.episodes_of(usage.tasks_in(hit))
    allowed = max(saved.risk, saved.drop_risk)  # a hard cut may accept more than the risk
    test = excess(usage, hit, counted, allowed, EACH_LEVEL)
    status = "undecided" if test.status == "holds" and not _on_offer(calls) else test.status
    return replace(test, status=status, tools=calls.busiest(dropped, counted))


def excess(usage: Usage, values: np.ndarray, episodes: Bools, allowed: float, level: float) -> Test:
    """Whether the mean of (E,) booleans or counts is above what was allowed.

    An exact binomial or Poisson test over tasks, which Student's t over users and days must
    confirm. So must that over tasks for counts, which may vary more than Poisson's.
    """
    observed, now = _mean(usage, values, episodes), spreads(usage, values, episodes)
    is_share, tasks = values.dtype == bool, now["task"]
    size = 1 / tasks.concentration  # Kish's effective number of tasks
    noises, too_few = _group_noises(dict.fromkeys(now, _EXACT), now)
    if not is_share:
        noises.append(Noise("task", np.sqrt(tasks.clustered), max(tasks.freedom, 1)))

    def p_value(mean: float) -> float:
        if not mean:
            return 1.0
        exact = (
            betainc(mean * size, (1 - mean) * size + 1, allowed)
            if is_share
            else gammainc(mean * size, allowed * size)
        )
        return float(max([exact, *(noise.chance_below(allowed - mean) for noise in noises)]))

    # A count has no largest value, so one more in every episode stands in for the worst.
    could_fail = p_value(1.0 if is_share else allowed + 1) < level
    status = _status(p_value(observed), could_fail, level)
    seen = tasks.groups, int(episodes.sum())
    return Test(status, allowed, observed, *seen, p_value(observed), too_few=too_few)


def _on_offer(calls: _Calls) -> bool | None:
    """Whether the agent could still call a dropped tool; None where nothing shows."""
    log, dropped = calls.usage.log, calls.verdicts == "drop"
    stated = log.episodes["offer"].to_numpy()
    if log.offers is not None and (stated >= 0).any():
        return bool((log.offers @ dropped.astype(float))[stated[stated >= 0]].any())
    known = dropped & log.tools["known"].to_numpy(dtype=bool)
    if log.has_catalog and not known.any():
        return False
    return True if calls.calling(known).any() else None


def _coverage(calls: _Calls, saved: SavedVerdict) -> Test:
    usage, level, before = calls.usage, saved.log.success_at, saved.coverage.estimate
    scored = calls.counted & (usage.good if level is None else ~(usage.reward < level))
    missing = calls.listed & (calls.verdicts != "keep")
    then = _saved_spreads(saved, "coverage", saved.coverage_tasks, 0.0)
    # The estimate is from held-out tasks, which vary more than those that chose the kept tools.
    variance = max(then["task"].clustered, before * (1 - before) * then["task"].concentration)
    then["task"] = replace(then["task"], clustered=variance)
    test = _fall(usage, ~calls.calling(missing), scored, before, then)
    return replace(test, tools=calls.busiest(missing, scored))


def _outcome(usage: Usage, saved: SavedVerdict) -> Test:
    before, tasks = saved.log.outcome, saved.log.outcome_tasks
    if before is None:
        return Test("not_applicable")
    half = 0.0 if before.high is None else before.high - before.estimate
    variance = (half / stdtrit(max(tasks - 1, 1), 1 - LEVEL / 2)) ** 2
    then = _saved_spreads(saved, "outcome", tasks, variance)
    return _fall(usage, usage.reward, usage.has_outcome, before.estimate, then)


def _saved_spreads(saved: SavedVerdict, measure: str, tasks: int, variance: float) -> Spreads:
    """Those in the file; without them, that of a mean of so many tasks with this variance."""
    alike = Spread(tasks, 1 / max(tasks, 1), max(tasks - 1, 0), variance, 0.0, variance)
    found = saved.spread.get(measure, {})
    return {"task": alike} | {unit: Spread(**msgspec.structs.asdict(found[unit])) for unit in found}


def _fall(usage: Usage, values: np.ndarray, episodes: Bools, before: float, then: Spreads) -> Test:
    """Whether the values' mean is below an earlier one, allowing for the noise in both logs."""
    if not (now := spreads(usage, values, episodes)):
        return Test("undecided", before)
    observed = _mean(usage, values, episodes)
    seen = Test("undecided", before, observed, now["task"].groups, int(episodes.sum()))
    if not (then["task"].freedom and now["task"].freedom):
        return seen
    noises, too_few = fall_noises(then, now)

    def p_value(mean: float) -> float:
        change = mean - before + 1e-9 * abs(before)  # rounding is no fall
        return float(max(noise.chance_below(change) for noise in noises))

    worst = 0.0 if min(before, values[episodes].min()) >= 0 else -np.inf
    status = _status(p_value(observed), could_fail=p_value(worst) < EACH_LEVEL)
    detectable = max(noise.detectable(EACH_LEVEL) for noise in noises)
    return replace(
        seen, status=status, p_value=p_value(observed), detectable=detectable, too_few=too_few
    )


def fall_noises(then: Spreads, now: Spreads) -> tuple[list[Noise], list[str]]:
    """As `_group_noises`, with that of the tasks, of which each log needs two."""
    old, new = then["task"], now["task"]
    # The larger variance serves for both logs, since a small one can show none by chance.
    variance = max(old.clustered / old.concentration, new.clustered / new.concentration)
    error = np.sqrt(variance * (old.concentration + new.concentration))
    noises, too_few = _group_noises(then, now)
    return [Noise("task", error, min(old.freedom, new.freedom)), *noises], too_few


def _group_noises(then: Spreads, now: Spreads) -> tuple[list[Noise], list[str]]:
    """What users and days add, and those of the two that are too few to measure.

    The saved verdict names no user, so none is taken to be in both logs.
    """
    found: list[Noise] = []
    too_few: list[str] = []
    for unit in ("user", "day"):
        if unit in then or unit in now:
            old, new = _known_or_like(unit, then, now), _known_or_like(unit, now, then)
            noises, enough = group_noise(unit, old, new, Overlap())
            found += noises
            if not enough:
                too_few.append(unit)
    return found, too_few


def _known_or_like(unit: str, own: Spreads, other: Spreads) -> Spread:
    """A log that does not give its users or days is taken to have ones of the other log's size."""
    if unit in own:
        return own[unit]
    fewer = own["task"].concentration / other["task"].concentration
    concentration = min(other[unit].concentration * fewer, 1)
    return replace(_EXACT, concentration=concentration, within=own["task"].clustered)


def _mean(usage: Usage, values: np.ndarray, episodes: Bools) -> float:
    return float(np.average(values[episodes], weights=usage.weights(episodes)[episodes]))


def _status(p_value: float, could_fail: bool, level: float = EACH_LEVEL) -> Status:
    return "fails" if p_value < level else "holds" if could_fail else "undecided"
