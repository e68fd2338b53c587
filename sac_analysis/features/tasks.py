"""Which episodes are runs of one task, where the log has no task id to say so.

A retry is the same task, even if it is reworded. A request that recurs throughout the log, such as
a scheduled prompt or a template, is not: it will come again, and each of its episodes counts.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array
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
RUNS_LEVEL = 0.001  # the p-value at which like neighbours are more than chance
_ID_OR_PUNCTUATION = r"[\w.:/-]*[\d@][\w.:/@-]*|[^\pL\pM]"


def find_tasks(
    log: Log, used: csr_array, agent: Ints, user: Ints | None, time: Floats | None
) -> Ints:
    """(E,) each episode's task: by its id, else by its request, else by its neighbours' tools.

    Tasks are numbered by the tools that they call, so that no split hangs on how ids are spelt.
    """
    episodes, task = log.episodes, np.full(len(log.episodes), -1)

    def assign(rows: Ints, groups: Ints) -> None:
        task[rows] = groups + task.max(initial=-1) + 1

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
        run = _runs(row_hashes(used)[rows], None if user is None else user[rows])
        length = np.bincount(run)[run]
        # Where most runs are longer than any retry, the file is merely sorted.
        retried = (length > 1) & (length < RECURRING_RUNS) & (np.median(length) < RECURRING_RUNS)
        assign(rows[retried], run[retried])
    rows = np.flatnonzero(task < 0)
    assign(rows, pd.factorize(episodes["id"].iloc[rows], sort=True)[0])
    return _by_content(renumbered(task), used, log)


def _requests(texts: pa.Array, wording: Ints) -> Iterator[Ints]:
    """Each episode's request: with near-duplicates joined; numbers and ids aside; as written."""
    words = _words(texts)
    _, first, form = np.unique(row_hashes(words), return_index=True, return_inverse=True)
    yield _near_duplicates(words[first], form[wording])[form[wording]]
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


def _near_duplicates(words: csr_array, order: Ints) -> Ints:
    """A group for each row of ``words``: single linkage, over candidates from weighted MinHash.

    Requests that follow each other in ``order`` are candidates too, as most retries do.
    """
    from scipy.sparse.csgraph import connected_components

    size = words.shape[0]
    rows = np.flatnonzero(np.diff(words.indptr))
    if len(rows) < 2:
        return np.arange(size)
    weight = np.log((size + 1) / words.sum(axis=0)) ** 2
    rng, candidates = np.random.default_rng(0), [(order[:-1], order[1:])]
    for _ in range(BANDS):
        draws = (rng.exponential(size=(2, len(weight))) / weight).astype(np.float32)
        least = [np.minimum.reduceat(draw[words.indices], words.indptr[rows]) for draw in draws]
        bucket = combined(*(values.view(np.uint32) for values in least))
        ranked = np.argsort(bucket, kind="stable")
        shared = bucket[ranked[:-1]] == bucket[ranked[1:]]
        candidates.append((rows[ranked[:-1][shared]], rows[ranked[1:][shared]]))
    a, b = np.divmod(pd.unique(np.concatenate([a * size + b for a, b in candidates])), size)
    length = np.sqrt(words @ weight)
    near = words[a].multiply(words[b]) @ weight > NEAR * length[a] * length[b]
    return connected_components(indicator(a[near], b[near], (size, size)), directed=False)[1]


def _recurs(request: Ints, tenth: Ints, agent: Ints, day: Ints, wording: Ints) -> Bools:
    """For each episode, whether its request comes throughout the log, and often to one agent."""
    size = request.max() + 1
    tenths = indicator(request, tenth, (size, 10))
    first, last = np.full(size, 10), np.zeros(size, dtype=np.int64)
    np.minimum.at(first, request, tenth)
    np.maximum.at(last, request, tenth)
    throughout = (np.diff(tenths.indptr) >= 4) & (last - first >= 5)
    rows = np.flatnonzero(throughout[request])
    series = pd.factorize(combined(request[rows], agent[rows]))[0]

    def distinct(values: Ints) -> Ints:
        return np.bincount(series[~pd.Index(combined(series, values[rows])).duplicated()])

    often = (
        (distinct(day) >= RECURRING_DAYS)
        | (distinct(wording) >= RECURRING_WORDINGS)
        | (np.bincount(series) >= RECURRING_RUNS)
    )
    return np.isin(request, request[rows][often[series]])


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
    if not seen or bdtrc(seen - 1, pairs, min(expected / pairs, 1)) > RUNS_LEVEL:
        return np.arange(len(tools))
    return np.append(0, np.cumsum(~repeats))


def _by_content(task: Ints, used: csr_array, log: Log) -> Ints:
    keys = pd.util.hash_array(log.tools["id"].to_numpy(dtype=object))
    content = np.zeros(task.max(initial=-1) + 1, dtype=np.uint64)
    np.add.at(content, task[row_of_entries(used)], keys[used.indices])
    place = np.empty(len(content), dtype=np.int64)
    place[np.argsort(content, kind="stable")] = np.arange(len(content))
    return place[task]
