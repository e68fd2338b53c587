"""Which tools are mistaken for which, and which are skipped: the counts and their tests."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.sparse import csc_array, csr_array

from sac_analysis.arrays import Bools, Ints
from sac_analysis.features.calls import Calls
from sac_analysis.features.contexts import likeness
from sac_analysis.features.incidence import indicator, row_of_entries
from sac_analysis.features.usage import Usage
from sac_analysis.findings.differences import WIDEST_GAP, differences, pair_runs
from sac_analysis.findings.finding import FEWEST_TASKS, episode_ids, one_per_task, recurs
from sac_analysis.findings.significance import WithinTasks, more_often
from sac_analysis.intervals import LEVEL

MOST_TESTED = 50  # cells of a table, the likeliest first; all count in the correction
MOST_WITH_EXAMPLES = 500
ALIKE = 0.3  # the least likeness of two tools' names and descriptions that suggests a mix-up
EMPTY = 2  # characters: a result such as [] or {} holds nothing
LEAST_RATIO = 3  # how much more often a stand-in is called without the other tool than with it
SLIP_LEVEL = LEVEL / 2  # for all the cells of a log together: one tail of a 95% interval
NO_RUN = -1

_SIDES = ["called", "wanted"]
_COUNTS = ["tasks", "reverse_tasks", "episodes", "p_value", "found", "pairs", "failing"]
Test = Callable[[pd.DataFrame], float]


@dataclass(frozen=True, eq=False)
class Slips:
    """Every mix-up and skip in the log, whether or not it is beyond chance; most tasks first.

    ``confusions``: called, wanted (ids), and basis, which is "reruns" (a failing run called one
        where a passing run of the task called the other), "expected" (where ``expected_tool`` has
        the other) or "recovery" (one failed or returned nothing, and the other came next).
    ``skips``: skipped (an id), and before (the ids that came next, the commonest first).
    Both: tasks, reverse_tasks (with the roles swapped), episodes, p_value (corrected), found,
        pairs (a run with the slip and a passing run or "", for the first 500 rows), and failing
        (the numbers of all the episodes with the slip, where it was found).
    """

    confusions: pd.DataFrame
    skips: pd.DataFrame
    compared_tasks: int  # with both a passing and a failing run


def find_slips(usage: Usage) -> Slips:
    calls = Calls(usage.log)
    reruns = _Reruns(usage, calls)
    others = {"expected": _against_expected(usage, calls)}
    if not reruns.tasks:
        others["recovery"] = _recoveries(usage, calls)
    level = SLIP_LEVEL / max(
        2 * bool(reruns.tasks) + sum(len(o[0]) > 0 for o in others.values()), 1
    )
    swaps = reruns.confusions(level)
    tables = {"reruns": swaps} | {
        basis: _tested(usage, events, _SIDES, test, level)
        for basis, (events, test) in others.items()
    }
    confusions = pd.concat([table.assign(basis=basis) for basis, table in tables.items()])
    confusions = confusions.sort_values("found", ascending=False, kind="stable")
    confusions = confusions.drop_duplicates(_SIDES)
    skips, ids = reruns.skips(level, swaps[swaps["found"]]), usage.log.tools["id"].to_numpy(object)
    named = {side: ids[confusions[side].to_numpy(int)] for side in _SIDES}
    confusions = confusions.assign(**named)[["called", "wanted", "basis", *_COUNTS]]
    skips = skips.assign(skipped=ids[skips["tool"].to_numpy(int)])[["skipped", "before", *_COUNTS]]
    return Slips(_most_first(confusions), _most_first(skips), reruns.tasks)


def _most_first(table: pd.DataFrame) -> pd.DataFrame:
    return table.sort_values("tasks", ascending=False, kind="stable", ignore_index=True)


def _tested(
    usage: Usage,
    events: pd.DataFrame,
    keys: list[str],
    test: Test,
    level: float,
    family: Callable[[Ints, float], int] = lambda tasks, level: len(tasks),
) -> pd.DataFrame:
    """A row for each value of ``keys`` among the events: failing, passing and forward.

    ``family`` gives the number of things tested, from the tasks in which each has an event.
    """
    events = events.assign(task=usage.task[events["failing"]]).reset_index(drop=True)
    cells, forward = events.groupby(keys), events["forward"].to_numpy(dtype=bool)
    table, cell = cells.size().index.to_frame(index=False), cells.ngroup().to_numpy(dtype=np.int64)

    def distinct(column: str, which: Bools) -> Ints:
        shape = (len(table), usage.n_episodes)
        return np.diff(indicator(cell[which], events[column].to_numpy()[which], shape).indptr)

    tasks, reverse = distinct("task", forward), distinct("task", ~forward)
    tested = max(family(distinct("task", np.ones_like(forward)), level), 1) * SLIP_LEVEL / level
    members = indicator(cell, np.arange(len(cell)), (len(table), len(cell)))
    p_value, failing = np.ones(len(table)), [np.zeros(0, dtype=np.int64)] * len(table)
    lead = (tasks - reverse) / np.sqrt(tasks + reverse)
    for row in np.argsort(-lead * (tasks >= FEWEST_TASKS), kind="stable")[:MOST_TESTED]:
        if tasks[row] >= FEWEST_TASKS:
            own = events.iloc[_row(members, row)]
            p_value[row] = min(test(own) * tested, 1)
            if p_value[row] < SLIP_LEVEL:
                failing[row] = np.unique(own.loc[own["forward"], "failing"])
    pairs: list[list[tuple[str, str]]] = [[] for _ in range(len(table))]
    runs = events[["failing", "passing"]].to_numpy()
    for row in np.argsort(-tasks, kind="stable")[:MOST_WITH_EXAMPLES]:
        own_rows = _row(members, row)
        pairs[row] = _example_pairs(usage, runs[own_rows[forward[own_rows]]])
    counts = (tasks, reverse, distinct("failing", forward), p_value, p_value < SLIP_LEVEL)
    columns = [*counts, *(pd.Series(lists, dtype=object) for lists in (pairs, failing))]
    return table.assign(**dict(zip(_COUNTS, columns, strict=True)))[tasks > 0]


def _row(matrix: csr_array, row: int) -> Ints:
    return matrix.indices[matrix.indptr[row] : matrix.indptr[row + 1]]


def _example_pairs(usage: Usage, runs: Ints) -> list[tuple[str, str]]:
    bad, good = runs[one_per_task(usage, runs[:, 0])].T
    others = np.where(good == NO_RUN, "", episode_ids(usage, good)).tolist() if len(good) else []
    return list(zip(episode_ids(usage, bad), others, strict=True))


class _Reruns:
    """The slips among the aligned runs of each task."""

    def __init__(self, usage: Usage, calls: Calls) -> None:
        self._usage, self._pairs = usage, pair_runs(usage, calls)
        self._differences = found = differences(usage, calls, self._pairs)
        self._within = WithinTasks(usage, self._pairs)
        self.tasks = len(np.unique(usage.task[self._pairs.failing]))
        self._used = found.used.tocsc()
        self._clutter = found.differing

    def confusions(self, level: float) -> pd.DataFrame:
        swaps = self._differences.swaps
        turned = swaps.rename(columns={"called": "wanted", "wanted": "called"})
        events = pd.concat([swaps.assign(forward=True), turned.assign(forward=False)])

        def test(own: pd.DataFrame) -> float:
            called, wanted = (_column(self._used, own[side].iloc[0]) for side in _SIDES)
            if not self._stand_in(called, wanted):
                return 1.0
            return self._test(own, called & ~wanted, wanted & ~called)

        return _tested(self._usage, self._runs(events), _SIDES, test, level, self._family)

    def skips(self, level: float, confusions: pd.DataFrame) -> pd.DataFrame:
        """A tool is not skipped where one that it is confused with was called instead."""
        events = self._differences.skips
        for called, wanted in zip(confusions["called"], confusions["wanted"], strict=True):
            replaced = self._side(_column(self._used, called))[events["pair"]] != 0
            events = events[~((events["tool"] == wanted) & replaced)]

        def test(own: pd.DataFrame) -> float:
            tool = own["tool"].iloc[0]
            has, arrives = _column(self._used, tool), _column(self._used, *own["before"].unique())
            replaced = _column(self._used, *confusions.loc[confusions["wanted"] == tool, "called"])
            return self._test(own, arrives & ~has & ~replaced, arrives & has)

        table = _tested(self._usage, self._runs(events), ["tool"], test, level, self._family)
        ids = self._usage.log.tools["id"].to_numpy(object)
        followers = events.loc[events["forward"], ["tool", "before"]].value_counts().reset_index()
        before = followers.assign(id=ids[followers["before"]]).groupby("tool")["id"].agg(list)
        return table.assign(before=table["tool"].map(before))

    def _runs(self, events: pd.DataFrame) -> pd.DataFrame:
        """With each event's episodes; the pairs that differ least come first, as examples."""
        events = events.iloc[np.argsort(self._clutter[events["pair"]], kind="stable")]
        pair = events["pair"].to_numpy()
        return events.assign(failing=self._pairs.failing[pair], passing=self._pairs.passing[pair])

    def _family(self, tasks: Ints, level: float) -> int:
        """Tarone's correction: a cell with too few tasks ever to pass is not counted."""
        least = np.sort(0.5 ** np.minimum(tasks * self._within.tosses, 1000))
        sizes = np.arange(1, len(least) + 2)
        return int(sizes[np.searchsorted(least, level / sizes, side="right") <= sizes][0])

    def _test(self, events: pd.DataFrame, slipped: Bools, sound: Bools) -> float:
        signs = self._within.sign_test(
            events["pair"].to_numpy(), np.where(events["forward"], 1, -1)
        )
        if signs >= LEVEL:
            return 1.0
        return max(self._within.exact_test(slipped, sound), signs**self._within.tosses)

    def _side(self, called: Bools) -> Ints:
        """For each pair, 1 if only the failing run made the call, and -1 if only the other."""
        return called[self._pairs.failing].astype(np.int64) - called[self._pairs.passing]

    def _stand_in(self, called: Bools, wanted: Bools) -> bool:
        """Whether each tool goes with the other's absence.

        Otherwise a harmless extra call would be blamed whenever it fell where a tool was skipped.
        """
        failing = np.unique(self._pairs.failing[wanted[self._pairs.passing]])
        instead = failing[~wanted[failing]]
        if LEAST_RATIO * called[wanted].mean() > called[instead].mean():
            return False
        extra, missing = self._side(called), -self._side(wanted)
        both = np.flatnonzero(extra * missing)
        return all(
            self._within.sign_test(own, (extra * missing)[own]) < LEVEL
            for own in (both[extra[both] > 0], both[missing[both] > 0])
        )


def _events(episodes: Ints, called: Ints, wanted: Ints) -> pd.DataFrame:
    events = pd.DataFrame({"failing": episodes, "called": called, "wanted": wanted})
    turned = events.assign(called=wanted, wanted=called, forward=False)
    return pd.concat([events.assign(forward=True), turned]).assign(passing=NO_RUN)


def _column(matrix: csr_array | csc_array, *tools: int) -> Bools:
    """(E,) has any of these tools."""
    found = np.zeros(matrix.shape[0], dtype=bool)
    found[matrix[:, list(tools)].tocsc().indices] = True
    return found


def _against_expected(usage: Usage, calls: Calls) -> tuple[pd.DataFrame, Test]:
    """Runs that did not pass, lack an expected tool, and call one that was not expected."""
    log, shape = usage.log, (usage.n_episodes, len(usage.log.tools))
    if "expected_tool" not in log.episodes:
        return _events(*np.zeros((3, 0), dtype=np.int64)), lambda events: 1.0
    lists = pa.chunked_array(pa.array(log.episodes["expected_tool"])).combine_chunks()
    tool = pd.Index(log.tools["id"]).get_indexer(lists.flatten().to_pandas())
    expected = indicator(lists.value_parent_indices().to_numpy()[tool >= 0], tool[tool >= 0], shape)
    used, labelled = indicator(calls.episode, calls.tool, shape), np.diff(expected.indptr) > 0

    def entries(matrix: csr_array, name: str) -> pd.DataFrame:
        episode = row_of_entries(matrix)
        few = (np.diff(matrix.indptr) <= WIDEST_GAP) & (usage.success != 1)
        return pd.DataFrame({"episode": episode, name: matrix.indices})[few[episode]]

    both = entries(used > expected, "called").merge(entries(expected > used, "wanted"))

    def test(events: pd.DataFrame) -> float:
        called, wanted = int(events["called"].iloc[0]), int(events["wanted"].iloc[0])
        has, lacks = _column(used, called), ~_column(used, wanted)
        asked = _column(expected, wanted)
        others = labelled & ~_column(expected, called)
        missed, met = others & asked & lacks, others & asked & ~lacks
        # A look-up that these tasks always make is no stand-in, nor is a harmless substitute.
        checks = [(has, missed, met)] * bool(met.any())
        if usage.has_outcome[asked].any():
            known = usage.has_outcome
            rest = known & (met if met.any() else ~missed)
            checks.append((usage.success == 0, missed & has & known, rest))
        if any(more_often(usage, *check) >= LEVEL for check in checks):
            return 1.0
        return more_often(usage, has, missed, others & ~missed)

    return _events(*both[["episode", "called", "wanted"]].to_numpy().T), test


def _recoveries(usage: Usage, calls: Calls) -> tuple[pd.DataFrame, Test]:
    """A call fails or returns nothing, a like tool works next, and the first is not tried again."""
    fruitless = (calls.failed | (calls.size <= EMPTY)) & ~calls.declined
    rows = np.flatnonzero(fruitless)
    after, again = calls.following(rows), calls.following(rows, same_tool=True)
    moved_on = (after >= 0) & (again < 0) & ~fruitless[after]
    rows, after = rows[moved_on], after[moved_on]
    events = _events(calls.episode[rows], calls.tool[rows], calls.tool[after])
    tools = usage.log.tools

    def test(own: pd.DataFrame) -> float:
        called, wanted = int(own["called"].iloc[0]), int(own["wanted"].iloc[0])
        pair = tools.iloc[[called, wanted]]
        if likeness(pair["name"] + " " + pair["description"])[0, 1] < ALIKE or not recurs(
            usage, own.loc[own["forward"], "failing"].to_numpy()
        ):
            return 1.0
        # Against what follows the same tool when it works; if it never does, any failed call.
        mine = calls.tool == called
        rest = mine & ~fruitless if (mine & ~fruitless).any() else ~mine & (calls.tool != wanted)
        starts = np.flatnonzero(mine & fruitless | rest)
        starts = starts[~pd.Index(calls.episode[starts]).duplicated()]
        follows = calls.following(starts)

        def episodes(which: Bools) -> Bools:
            return np.bincount(calls.episode[starts[which]], minlength=usage.n_episodes) > 0

        hit = episodes((follows >= 0) & (calls.tool[follows] == wanted))
        return more_often(usage, hit, episodes(~rest[starts]), episodes(rest[starts]))

    return events, test
