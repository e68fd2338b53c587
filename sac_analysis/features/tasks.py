"""Which episodes are runs of one task, where the log has no task id to say so.

A retry is the same task, even if it is reworded. A request that keeps recurring, such as
a scheduled prompt or a template, is not: it will come again, and each of its episodes counts.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csc_array, csr_array
from scipy.special import bdtrc

from sac_analysis.arrays import Bools, Floats, Ints
from sac_analysis.features.evidence import part_of_range, renumbered
from sac_analysis.features.incidence import combined, indicator, row_hashes, row_of_entries
from sac_analysis.logs.log import Log
from sac_analysis.terms import LONGEST_TEXT

# One agent gets a request more often than any retry if it does on so many days, or in so many
# wordings, or so many times.
RECURRING_DAYS, RECURRING_WORDINGS, RECURRING_RUNS = 5, 10, 30
NEAR = 0.7  # the cosine between two requests' IDF-weighted words that makes them near-duplicates
BANDS = 6  # of two MinHashes each
ALIKE = 0.05  # neighbours are alike if only this share of random pairs is more so
RANDOM_PAIRS = 4000
OFTEN_ALIKE = 1 / 3  # of neighbours; a file that is merely in order of topic has fewer
CHUNK = 100_000  # pairs compared at once, which bounds the memory
RUNS_LEVEL = 0.001  # the p-value at which like neighbours are more than chance
BURST, BURST_LEVEL = 100, 0.02  # the most neighbours that a burst spans, and its p-value
_ID_OR_PUNCTUATION = r"[\w.:/-]*[\d@][\w.:/@-]*|[^\pL\pM]"


def find_tasks(
    log: Log, used: csr_array, agent: Ints, user: Ints | None, time: Floats | None
) -> Ints:
    """(E,) each episode's task: by its id, else by its request and its neighbours' tools.

    Tasks are numbered by the tools that they call, so that no split hangs on how ids are spelt.
    """
    episodes, task = log.episodes, np.full(len(log.episodes), -1)

    def assign(rows: Ints, groups: Ints) -> None:
        task[rows] = groups + task.max(initial=-1) + 1

    tools = row_hashes(used)
    named = (episodes["task_id"] != "").to_numpy()
    assign(np.flatnonzero(named), pd.factorize(episodes["task_id"][named], sort=True)[0])
    written = (episodes["task_text"] != "").to_numpy()
    if len(rows := np.flatnonzero(~named & written)):
        wording, texts = pd.factorize(episodes["task_text"].iloc[rows], sort=True)
        when = np.arange(len(task), dtype=float) if time is None else time
        tenth = part_of_range(when, 10)[rows]
        day = np.zeros(len(rows), dtype=np.int64) if time is None else time[rows].astype(np.int64)
        # A template recurs, and yet one filling of it may be retried: so go from loose to exact.
        for request in _requests(pa.array(texts, pa.large_string()), wording):
            once = (task[rows] < 0) & ~_recurs(request, tenth, agent[rows], day, wording)
            assign(rows[once], request[once])
    if len(rows := np.flatnonzero(~named & ~written)):
        rows = rows if user is None else rows[np.argsort(user[rows], kind="stable")]
        run = _runs(tools[rows], None if user is None else user[rows])
        length = np.bincount(run)[run]
        retried = (length > 1) & (length < RECURRING_RUNS) & (not _is_sorted(tools[rows]))
        assign(rows[retried], run[retried])
    rows = np.flatnonzero(task < 0)
    assign(rows, pd.factorize(episodes["id"].iloc[rows], sort=True)[0])
    if len(rows := np.flatnonzero(~named)) and not _is_sorted(tools[rows]):
        first, other = (task[rows[callers]] for callers in _bursts(used[rows]))
        task = _components(first, other, task.max() + 1)[task]
    return _by_content(renumbered(task), used, log)


def _requests(texts: pa.Array, wording: Ints) -> Iterator[Ints]:
    """Each episode's request: with near-duplicates joined; numbers and ids aside; as written."""
    words = _words(texts)
    _, first, form = np.unique(row_hashes(words), return_index=True, return_inverse=True)
    words = words[first]
    for group in _near_duplicates(words, form[wording]):
        yield group[form[wording]]
    yield form[wording]
    yield wording


def _words(texts: pa.Array) -> csr_array:
    """(texts, words) 0/1, without case, punctuation, numbers or ids."""
    split = pc.utf8_split_whitespace(pc.utf8_slice_codeunits(texts, 0, LONGEST_TEXT))
    tokens = pc.dictionary_encode(pc.list_flatten(split))
    plain = pc.replace_substring_regex(pc.utf8_lower(tokens.dictionary), _ID_OR_PUNCTUATION, "")
    word, vocabulary = pd.factorize(plain.to_pandas().replace("", None), sort=True)
    column, row = word[tokens.indices.to_numpy()], pc.list_parent_indices(split).to_numpy()
    return indicator(row[column >= 0], column[column >= 0], (len(texts), len(vocabulary)))


def _near_duplicates(words: csr_array, order: Ints) -> Iterator[Ints]:
    """A group for each row of ``words``, by single linkage: loosely, then strictly.

    Candidates come from weighted MinHash, and from requests that follow each other in ``order``,
    as most retries do. Where those are often more alike than distant ones, that loosely joins them.
    """
    size = words.shape[0]
    rows = np.flatnonzero(np.diff(words.indptr))
    if len(rows) < 2:
        return
    weight = np.log((size + 1) / words.sum(axis=0)) ** 2
    length = np.maximum(np.sqrt(words @ weight), 1e-9)

    def cosines(a: Ints, b: Ints) -> Floats:
        parts = (slice(start, start + CHUNK) for start in range(0, len(a), CHUNK))
        shared = np.concatenate(
            [words[a[part]].multiply(words[b[part]]) @ weight for part in parts]
        )
        return shared / (length[a] * length[b])

    rng, candidates = np.random.default_rng(0), []
    for _ in range(BANDS):
        draws = (rng.exponential(size=(2, len(weight))) / weight).astype(np.float32)
        least = [np.minimum.reduceat(draw[words.indices], words.indptr[rows]) for draw in draws]
        bucket = combined(*(values.view(np.uint32) for values in least))
        ranked = np.argsort(bucket, kind="stable")
        shared = bucket[ranked[:-1]] == bucket[ranked[1:]]
        candidates.append(rows[ranked[:-1][shared]] * size + rows[ranked[1:][shared]])
    neighbours = pd.unique((order[:-1] * size + order[1:])[order[:-1] != order[1:]])
    a, b = np.divmod(pd.unique(np.concatenate([neighbours, *candidates])), size)
    cosine = cosines(a, b)
    near, alike = cosine > NEAR, np.zeros(len(a), dtype=bool)
    by_chance = np.quantile(cosines(*rng.integers(size, size=(2, RANDOM_PAIRS))), 1 - ALIKE)
    alike[: len(neighbours)] = cosine[: len(neighbours)] > by_chance
    if _beyond_chance(alike.sum(), len(neighbours), OFTEN_ALIKE):
        yield _components(a[near | alike], b[near | alike], size)
    yield _components(a[near], b[near], size)


def _beyond_chance(seen: int, trials: int, chance: float) -> bool:
    """A one-sided binomial test."""
    return bool(seen and bdtrc(seen - 1, trials, min(chance, 1)) < RUNS_LEVEL)


def _components(a: Ints, b: Ints, size: int) -> Ints:
    """A group for each of ``size`` items, with each of ``a`` joined to its partner in ``b``."""
    from scipy.sparse.csgraph import connected_components

    return connected_components(indicator(a, b, (size, size)), directed=False)[1].astype(np.int64)


def _recurs(request: Ints, tenth: Ints, agent: Ints, day: Ints, wording: Ints) -> Bools:
    """For each episode, whether one agent gets its request on many days, or often throughout."""
    size = request.max() + 1
    tenths = indicator(request, tenth, (size, 10))
    first, last = np.full(size, 10), np.zeros(size, dtype=np.int64)
    np.minimum.at(first, request, tenth)
    np.maximum.at(last, request, tenth)
    throughout = (np.diff(tenths.indptr) >= 4) & (last - first >= 5)
    rows = np.flatnonzero(np.bincount(request)[request] >= RECURRING_DAYS)
    series = pd.factorize(combined(request[rows], agent[rows]))[0]

    def distinct(values: Ints) -> Ints:
        return np.bincount(series[~pd.Index(combined(series, values[rows])).duplicated()])

    often = (distinct(wording) >= RECURRING_WORDINGS) | (np.bincount(series) >= RECURRING_RUNS)
    daily = distinct(day) >= RECURRING_DAYS
    recurs = daily[series] | (often[series] & throughout[request[rows]])
    return np.isin(request, request[rows[recurs]])


def _runs(tools: np.ndarray, user: Ints | None) -> Ints:
    """Runs of one user's neighbours with equal ``tools``, if a binomial test shows clustering.

    Otherwise every episode is a run of its own.
    """
    user = np.zeros(len(tools), dtype=np.int64) if user is None else user
    kind = pd.factorize(combined(tools, user))[0]
    repeats = kind[1:] == kind[:-1]
    # Shuffled within its user's n episodes, each of k alike follows another with chance (k - 1)/n.
    expected = ((np.bincount(kind)[kind] - 1) / np.bincount(user)[user]).sum()
    pairs, seen = int((user[1:] == user[:-1]).sum()), int(repeats.sum())
    if not _beyond_chance(seen, pairs, expected / max(pairs, 1)):
        return np.arange(len(tools))
    return np.append(0, np.cumsum(~repeats))


def _is_sorted(tools: np.ndarray) -> bool:
    """Whether most episodes are in runs of equal ``tools`` that are longer than any retry."""
    run = np.append(0, np.cumsum(tools[1:] != tools[:-1]))
    return bool(np.median(np.bincount(run)[run]) >= RECURRING_RUNS)


def _bursts(used: csr_array) -> tuple[Ints, Ints]:
    """Pairs of rows to join: the callers of each rare tool that only close neighbours call.

    Such bursts are retries in other words, or the turns of one session. There are no pairs unless
    a binomial test shows that more tools come in one burst than chance would give.
    """
    n, by_tool = used.shape[0], csc_array(used)
    calls = np.diff(by_tool.indptr)
    rare = np.flatnonzero((calls > 1) & (calls < RECURRING_RUNS))
    first, last = (
        by_tool.indices[at] for at in (by_tool.indptr[rare], by_tool.indptr[rare + 1] - 1)
    )
    width = last - first
    # The range of k places drawn at random is under a share w with a chance of at most k w^(k-1).
    chance = calls[rare] * (width / n) ** (calls[rare] - 1)
    burst = (chance < BURST_LEVEL) & (width < min(BURST, n / 10))
    burst &= _beyond_chance(burst.sum(), len(rare), BURST_LEVEL)
    return np.repeat(first[burst], calls[rare[burst]]), by_tool[:, rare[burst]].indices


def _by_content(task: Ints, used: csr_array, log: Log) -> Ints:
    keys = pd.util.hash_array(log.tools["id"].to_numpy(dtype=object))
    content = np.zeros(task.max(initial=-1) + 1, dtype=np.uint64)
    np.add.at(content, task[row_of_entries(used)], keys[used.indices])
    place = np.empty(len(content), dtype=np.int64)
    place[np.argsort(content, kind="stable")] = np.arange(len(content))
    return place[task]
