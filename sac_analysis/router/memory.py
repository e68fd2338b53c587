"""What past requests called, and which of them are nearest to a new one."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count

import numpy as np

from sac_analysis.arrays import Bools, Floats, Ints
from sac_analysis.router import hashing
from sac_analysis.router.sparse import Rows, distinct, find, flattened, largest
from sac_analysis.terms import terms

NEIGHBOURS = 24
FAINT = 0.1  # a neighbour of this similarity counts as much as having none
KINDS = 3  # words, pieces and pairs each make a third of a new request's vector
EMPHASIS = np.array([2, 1, 1])  # of each kind in a stored vector, since a word has several pieces
MOST_FEATURES = 96  # of one request: its strongest
MOST_POSTINGS = 300  # requests for one feature
BUDGET = 4_000  # postings read for one request, strongest features first
SLICE = 384  # features in a matrix product that BLAS leaves on one thread; more are slower
LEAST_TASKS = 5  # that must use a word, or a pair, for it to be kept; unless the catalog has it


@dataclass(frozen=True, eq=False)
class Neighbours:
    requests: Ints  # (k,) nearest first
    similarity: Floats  # (k,) cosines with the new request
    gram: Floats  # (k, k) cosines with each other

    @property
    def nearest(self) -> float:
        return float(self.similarity[0]) if len(self.similarity) else 0.0


@dataclass(frozen=True, eq=False)
class Memory:
    """N past requests, as F hashed features."""

    features: Ints  # (F,) sorted
    tasks: Ints  # (F,) how many tasks have each
    public: Bools  # (F,) the catalog has it too
    vectors: Rows  # N × F, TF-IDF
    postings: Rows  # F × N, the same
    called: Rows  # N × M, the share of the request's runs that called the tool
    weights: Floats  # (N,) the requests of one task share a weight of 1

    @cached_property
    def n_tasks(self) -> float:
        return float(self.weights.sum())

    def spread(self, hashes: Ints, own: bool) -> Ints:
        """How many tasks have each feature; if it is their ``own``, leaving out one that does."""
        places, found = find(self.features, hashes)
        places, tasks = places[found], np.zeros(len(hashes), dtype=np.int32)
        tasks[found] = others = self.tasks[places] - own
        if own:  # without this task, the feature might not have been kept
            tasks[found] *= (others >= LEAST_TASKS) | self.public[places]
        return tasks

    def nearest(self, hashes: Ints, values: Floats, without: Ints) -> Neighbours:
        """The requests most like this vector, other than those ``without``.

        Its values are zero for features that no task has.
        """
        places, values, rough = self._rough(hashes, values)
        rough[without] = 0
        requests = largest(rough, NEIGHBOURS)
        cosines = self._cosines(requests, places, values)
        order = (-cosines[-1, :-1]).argsort(kind="stable")
        gram = cosines.take(order, 0).take(order, 1)
        gram.flat[:: len(order) + 1] = 1  # features that are not shared count towards the length
        return Neighbours(requests[order], cosines[-1, order], gram)

    def vote(self, requests: Ints, similarity: Floats, power: int) -> Floats:
        """Each of these neighbours' share of a vote. Faint ones share less than a whole one."""
        votes = similarity**power * self.weights[requests]
        return votes / (votes.sum() + FAINT**power)

    def called_by_similar(self, kind: Ints, hashes: Ints) -> Floats:
        """(M,) the vote for each tool, of neighbours that are found by rough cosines alone."""
        spread = self.spread(hashes, own=False)
        rough = self._rough(hashes, tf_idf(kind, spread, self.n_tasks) * (spread > 0))[-1]
        requests = largest(rough, NEIGHBOURS)
        return self.called.combine(requests, self.vote(requests, rough[requests], 2))

    def _rough(self, hashes: Ints, values: Floats) -> tuple[Ints, Floats, Floats]:
        """The strongest features' places and values; and (N,) cosines, from the postings read."""
        strongest = largest(values, MOST_FEATURES)
        places, values = self.features.searchsorted(hashes[strongest]), values[strongest]
        read = self.postings.lengths[places].cumsum() <= BUDGET
        return places, values, self.postings.combine(places[read], values[read])

    def _cosines(self, requests: Ints, places: Ints, values: Floats) -> Floats:
        """Between the requests and, last, the new one. The diagonal is not meaningful."""
        row, features, stored = self.vectors.entries(requests)
        row = np.concatenate([row, np.full(len(places), len(requests))])
        features = np.concatenate([features, places])
        stored = np.concatenate([stored, values], dtype=np.float32)
        # Without sorting: each entry finds one entry of its feature, which gets a line if shared.
        owner = np.empty(len(self.features), dtype=np.int32)
        owner[features] = np.arange(len(features))
        owner = owner.take(features).astype(np.intp)
        shared, n = (np.bincount(owner) > 1).nonzero()[0], len(requests) + 1
        line = np.full(len(owner), len(shared))  # the last line takes what is not shared
        line[shared] = np.arange(len(shared))
        block = np.zeros((len(shared) + 1, n), dtype=np.float32)
        block.reshape(-1)[line.take(owner) * n + row] = stored
        cosines = np.zeros((n, n), dtype=np.float32)
        for start in range(0, len(shared), SLICE):
            part = block[:-1][start : start + SLICE]
            cosines += part.T.copy() @ part
        return cosines


def remember(texts: Sequence[str], task: Ints, called: Rows, catalog: Collection[str]) -> Memory:
    """A word that few tasks use, and that is not among the ``catalog``'s terms, leaves no trace.

    That includes its pieces, however common each is in other words: they would chain back into it.
    """
    numbers: defaultdict[str, int] = defaultdict(count().__next__)
    text, term = flattened([numbers[term] for term in terms(text)] for text in texts)
    runs, in_catalog = np.bincount(task), np.array([term in catalog for term in numbers], bool)
    safe = (np.bincount(distinct(task[text], term)[1]) >= LEAST_TASKS) | in_catalog
    known, as_word, as_pieces = hashing.spelling(list(numbers))
    words = known[as_word.columns[term]]
    before = np.where(np.diff(text, prepend=-1) > 0, np.uint32(0), np.roll(words, 1))
    spelt, spelt_term = distinct(text[safe[term]], term[safe[term]])
    entry, pieces, _ = as_pieces.entries(spelt_term)
    part, hashes = distinct(
        np.concatenate([KINDS * text, KINDS * spelt[entry] + 1, KINDS * text + 2]),
        np.concatenate([words, known[pieces], hashing.pair(before, words)]),
    )
    request = part // KINDS
    features, feature = np.unique(hashes.astype(np.uint32), return_inverse=True)
    tasks = np.bincount(distinct(task[request], feature)[1])
    of_catalog = [kind.entries(in_catalog.nonzero()[0])[1] for kind in (as_word, as_pieces)]
    public = np.isin(features, known[np.concatenate(of_catalog)])
    kept = (tasks >= LEAST_TASKS) | public
    stays = kept[feature]
    part, request, feature = part[stays], request[stays], feature[stays]
    # Scaled as a whole: part by part, the few common pairs that are left would make a third of it.
    values = _rarity(tasks[feature], int(np.count_nonzero(runs))) * EMPHASIS[part % KINDS]
    values /= np.sqrt(np.bincount(request, values**2))[request]
    shape = (len(texts), int(kept.sum()))
    vectors = Rows.of(request, (kept.cumsum() - 1)[feature], values, shape, MOST_FEATURES)
    return Memory(
        features=features[kept],
        tasks=tasks[kept].astype(np.int32),
        public=public[kept],
        vectors=vectors,
        postings=vectors.transposed(MOST_POSTINGS),
        called=called,
        weights=(1 / runs[task]).astype(np.float32),
    )


def tf_idf(part: Ints, spread: Ints, n_tasks: float) -> Floats:
    """Inverse document frequencies, scaled so that a request's parts together have length 1."""
    rarity = _rarity(spread, n_tasks)
    return rarity / np.sqrt(KINDS * np.bincount(part, rarity**2))[part]


def _rarity(spread: Ints, n_tasks: float) -> Floats:
    return 1 + np.log((1 + n_tasks) / (1 + spread))
