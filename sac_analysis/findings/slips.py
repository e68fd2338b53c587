"""Which tools are mistaken for which, and which are skipped: the counts and their tests."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.sparse import csr_array
from scipy.special import betainc, ndtr

from sac_analysis.arrays import Bools, Floats, Ints
from sac_analysis.features.contexts import likeness
from sac_analysis.features.incidence import indicator, row_of_entries
from sac_analysis.features.usage import Usage
from sac_analysis.findings.alignment import WIDEST_GAP, Differences, align, pair_runs
from sac_analysis.findings.calls import Calls
from sac_analysis.findings.finding import FEWEST_TASKS, episode_ids, one_per_task, recurs
from sac_analysis.intervals import LEVEL, likelihood_ratio

MOST_TESTED = 50  # cells of a table, the likeliest first; all count in the correction
MOST_WITH_EXAMPLES = 500
ALIKE = 0.3  # the least likeness of two tools' names and descriptions that suggests a mix-up
EMPTY = 2  # characters: a result such as [] or {} holds nothing
NO_RUN = -1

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
    reruns = _Reruns(usage, align(usage, calls, pair_runs(usage, calls)))
    others = {"expected": _against_expected(usage, calls)}
    if not reruns.tasks:
        others["recovery"] = _recoveries(usage, calls)
    level = LEVEL / max(2 * bool(reruns.tasks) + sum(len(o[0]) > 0 for o in others.values()), 1)
    swaps = reruns.confusions(level)
    tables = {"reruns": swaps} | {
        basis: _tested(usage, events, ["called", "wanted"], test, level, _enough_tasks)
        for basis, (events, test) in others.items()
    }
    confusions = pd.concat([table.assign(basis=basis) for basis, table in tables.items()])
    confusions = confusions.sort_values("found", ascending=False, kind="stable")
    confusions = confusions.drop_duplicates(["called", "wanted"])
    skips, ids = reruns.skips(level, swaps[swaps["found"]]), usage.log.tools["id"].to_numpy(object)
    named = {side: ids[confusions[side].to_numpy(int)] for side in ("called", "wanted")}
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
    family: Callable[[Ints, float], int],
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
    tested = max(family(distinct("task", np.ones_like(forward)), level), 1) * LEVEL / level
    members = indicator(cell, np.arange(len(cell)), (len(table), len(cell)))
    p_value, failing = np.ones(len(table)), [np.zeros(0, dtype=np.int64)] * len(table)
    lead = (tasks - reverse) / np.sqrt(tasks + reverse)
    for row in np.argsort(-lead * (tasks >= FEWEST_TASKS), kind="stable")[:MOST_TESTED]:
        if tasks[row] >= FEWEST_TASKS:
            own = events.iloc[_row(members, row)]
            p_value[row] = min(test(own) * tested, 1)
            if p_value[row] < LEVEL:
                failing[row] = np.unique(own.loc[own["forward"], "failing"])
    pairs: list[list[tuple[str, str]]] = [[] for _ in range(len(table))]
    runs = events[["failing", "passing"]].to_numpy()
    for row in np.argsort(-tasks, kind="stable")[:MOST_WITH_EXAMPLES]:
        own_rows = _row(members, row)
        pairs[row] = _example_pairs(usage, runs[own_rows[forward[own_rows]]])
    counts = (tasks, reverse, distinct("failing", forward), p_value, p_value < LEVEL)
    columns = [*counts, *(pd.Series(lists, dtype=object) for lists in (pairs, failing))]
    return table.assign(**dict(zip(_COUNTS, columns, strict=True)))[tasks > 0]


def _row(matrix: csr_array, row: int) -> Ints:
    return matrix.indices[matrix.indptr[row] : matrix.indptr[row + 1]]


def _example_pairs(usage: Usage, runs: Ints) -> list[tuple[str, str]]:
    bad, good = runs[one_per_task(usage, runs[:, 0])].T
    others = np.where(good == NO_RUN, "", episode_ids(usage, good)).tolist() if len(good) else []
    return list(zip(episode_ids(usage, bad), others, strict=True))


def _tarone(tasks: Ints, level: float) -> int:
    """Tarone's correction: a cell with too few tasks ever to pass a sign test is not counted."""
    least = np.sort(0.5 ** np.minimum(tasks, 1000))
    sizes = np.arange(1, len(least) + 2)
    return int(sizes[np.searchsorted(least, level / sizes, side="right") <= sizes][0])


def _enough_tasks(tasks: Ints, level: float) -> int:
    """Every cell that occurs could have been the one to recur."""
    return len(tasks)


class _Reruns:
    """Sign tests over tasks: does the slip go with the failing run more often than the reverse?"""

    def __init__(self, usage: Usage, differences: Differences) -> None:
        self._usage, self._differences, self._pairs = usage, differences, differences.pairs
        task = usage.task[self._pairs.failing]
        self.tasks = len(np.unique(task))
        self._weight = self._pairs.surprise / np.bincount(task)[task]
        paired = np.bincount(self._pairs.failing, minlength=usage.n_episodes) > 0
        groups = [grouping.group[self._pairs.failing] for grouping in usage.groupings(paired)]
        self._groups = [(group, len(np.unique(group))) for group in groups]
        self._only = [side.tocsc() for side in (differences.failing_only, differences.passing_only)]
        self._clutter = (differences.failing_only + differences.passing_only).sum(axis=1)

    def confusions(self, level: float) -> pd.DataFrame:
        swaps = self._differences.swaps
        turned = swaps.rename(columns={"called": "wanted", "wanted": "called"})
        events = pd.concat([swaps.assign(forward=True), turned.assign(forward=False)])

        def test(own: pd.DataFrame) -> float:
            called, wanted = int(own["called"].iloc[0]), int(own["wanted"].iloc[0])
            return self._test(own) if self._stand_in(called, wanted) else 1.0

        return _tested(self._usage, self._runs(events), ["called", "wanted"], test, level, _tarone)

    def skips(self, level: float, confusions: pd.DataFrame) -> pd.DataFrame:
        """A tool is not skipped where one that it is confused with was called instead."""
        events = self._differences.skips
        for called, wanted in zip(confusions["called"], confusions["wanted"], strict=True):
            explained = (events["tool"] == wanted) & (self._side(called)[events["pair"]] != 0)
            events = events[~explained]
        table = _tested(self._usage, self._runs(events), ["tool"], self._test, level, _tarone)
        ids = self._usage.log.tools["id"].to_numpy(object)
        followers = events.loc[events["forward"], ["tool", "before"]].value_counts().reset_index()
        before = followers.assign(id=ids[followers["before"]]).groupby("tool")["id"].agg(list)
        return table.assign(before=table["tool"].map(before))

    def _runs(self, events: pd.DataFrame) -> pd.DataFrame:
        """With each event's episodes; the pairs that differ least come first, as examples."""
        events = events.iloc[np.argsort(self._clutter[events["pair"]], kind="stable")]
        pair = events["pair"].to_numpy()
        return events.assign(failing=self._pairs.failing[pair], passing=self._pairs.passing[pair])

    def _test(self, events: pd.DataFrame) -> float:
        return self._sign_test(events["pair"].to_numpy(), np.where(events["forward"], 1, -1))

    def _side(self, tool: int) -> Floats:
        """For each pair, 1 if only the failing run calls it, and -1 if only the passing one."""
        failing, passing = (side[:, [tool]].toarray()[:, 0] for side in self._only)
        return failing - passing

    def _stand_in(self, called: int, wanted: int) -> bool:
        """Whether each tool goes with the other's absence, whichever run that is in.

        Otherwise a harmless extra call would be blamed whenever it fell where a tool was skipped.
        """
        extra, missing = self._side(called), -self._side(wanted)
        both = np.flatnonzero(extra * missing)
        return all(
            self._sign_test(own, (extra * missing)[own]) < LEVEL
            for own in (both[extra[both] > 0], both[missing[both] > 0])
        )

    def _sign_test(self, pairs: Ints, sign: np.ndarray) -> float:
        """One-sided, on each group's net weight, at Kish's effective number of groups."""
        if not len(pairs):
            return 1.0
        worst = 0.0
        for place, (group, n_groups) in enumerate(self._groups):
            net = np.bincount(group[pairs], self._weight[pairs] * sign)
            if net.sum() <= 1e-12:
                return 1.0
            votes = net * np.abs(net).sum() / (net @ net)
            p_value = betainc(votes[votes > 0].sum(), 1 - votes[votes < 0].sum(), 0.5)
            # A few users or days could never pass. It is enough that half of them agree.
            if place == 0 or p_value > 0.5 ** (n_groups / 2):
                worst = max(worst, float(p_value))
        return worst


def _events(episodes: Ints, called: Ints, wanted: Ints) -> pd.DataFrame:
    events = pd.DataFrame({"failing": episodes, "called": called, "wanted": wanted})
    turned = events.assign(called=wanted, wanted=called, forward=False)
    return pd.concat([events.assign(forward=True), turned]).assign(passing=NO_RUN)


def more_often(usage: Usage, hit: Bools, these: Bools, those: Bools) -> float:
    """A one-sided G-test that ``hit`` is commoner in these episodes than in those.

    Each side counts for its effective number of tasks, by the most cautious grouping.
    """
    if not these.any() or not those.any():
        return 1.0
    (share, n), (other, m) = (
        (np.average(hit[side], weights=usage.weights(side)[side]), usage.sample_size(hit, side))
        for side in (these, those)
    )
    score = np.sqrt(max(float(likelihood_ratio(np.array(share * n), n, np.array(other * m), m)), 0))
    return float(ndtr(-score)) if share > other else 1.0


def _column(matrix: csr_array, tool: int) -> Bools:
    return matrix[:, [tool]].toarray()[:, 0] > 0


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
