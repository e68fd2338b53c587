import math
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sac_analysis.router import hashing
from sac_analysis.router.memory import remember, tf_idf
from sac_analysis.router.signals import NOTHING, index_descriptions
from sac_analysis.router.sparse import Rows, flattened, largest
from sac_analysis.router.tools import Tool, Tools
from sac_analysis.terms import terms
from tests.router.conftest import without_history


@given(st.integers(0, 999), st.integers(1, 5))
def test_sparse_rows_match_dense_algebra(seed, most):
    rng = np.random.default_rng(seed)
    dense = rng.random((7, 30)) * (rng.random((7, 30)) < rng.random())
    cells = dense.nonzero()
    rows, picked, weights = Rows.of(*cells, dense[cells], dense.shape), [4, 0, 4], rng.random(3)
    assert rows.combine(np.array(picked), weights) == pytest.approx(weights @ dense[picked])
    wide = Rows.beside([rows, rows]).combine(np.arange(7), np.ones(7))
    assert wide == pytest.approx(np.tile(dense.sum(axis=0), 2))
    tops = rows.transposed(most).transposed().combine(np.arange(7), np.ones(7))
    assert tops == pytest.approx(np.sort(dense, axis=0)[-most:].sum(axis=0))
    best = [j for j in np.argsort(-dense[0])[:most] if dense[0, j] > 0]
    assert largest(dense[0], most).tolist() == best


def test_word_matches_are_bm25():
    texts = ["cat dog dog", "dog fox owl owl owl elk", "ant"]
    tools = Tools([Tool(str(n), "", "", "", text, "") for n, text in enumerate(texts)])
    words = np.array([hashing.word("dog"), hashing.word("owls")], dtype=np.uint32)

    def bm25(text, word):
        times, holders = text.split().count(word), sum(word in other for other in texts)
        rarity = math.log(1 + (3 - holders + 0.5) / (holders + 0.5))
        return rarity * times * 2.2 / (times + 1.2 * (0.25 + 0.75 * len(text.split()) / (10 / 3)))

    found = index_descriptions(tools)[0].match(words, np.ones(2)).words
    assert found == pytest.approx([bm25(text, "dog") + bm25(text, "owl") for text in texts])


def test_neighbours_are_tf_idf_cosines(monkeypatch):
    monkeypatch.setattr("sac_analysis.router.memory.LEAST_TASKS", 2)
    texts = ["pay the bill", "pay the rent today", "send the rent", "a bill, today", "unrelated"]
    split = [hashing.features(terms(text)) for text in texts]
    holders = Counter(feature for kinds in split for kind in kinds for feature in kind)
    holders = Counter({feature: n for feature, n in holders.items() if n > 1})

    def rarities(text):
        kinds = hashing.features(terms(text))
        return [{f: 1 + math.log(6 / (1 + holders[f])) for f in kind} for kind in kinds]

    def scaled(vector, length):
        return {f: length * v / math.hypot(*vector.values()) for f, v in vector.items()}

    def stored(text):
        words, pieces, pairs = rarities(text)
        whole = {f: 2 * v for f, v in words.items()} | pieces | pairs
        return scaled({f: v for f, v in whole.items() if holders[f]}, 1)

    new = {f: v for kind in rarities("pay my rent") for f, v in scaled(kind, 3**-0.5).items()}
    cosines = [sum(v * new.get(f, 0) for f, v in stored(text).items()) for text in texts]
    every = np.arange(5)
    memory = remember(texts, every, Rows.of(every, every, np.ones(5), (5, 5)), ())
    kind, hashes = flattened(hashing.features(terms("pay my rent")))
    spread = memory.spread(hashes, own=False)
    near = memory.nearest(hashes, tf_idf(kind, spread, 5) * (spread > 0), NOTHING)
    assert near.requests.tolist() == np.argsort(cosines)[::-1][:3].tolist()
    assert near.similarity == pytest.approx(sorted(cosines, reverse=True)[:3], rel=1e-5)


def test_the_name_signal_is_the_share_of_a_name_that_the_request_says():
    names = ["get_rain", "sky.get_wind", "paint"]
    knowledge = without_history(Tools([Tool(n, n, "", "", "rain", "") for n in names]))
    common, rare = math.log(1 + 3 / 2), math.log(1 + 3 / 1)
    found = knowledge.signals("it gets rain from the sky").of_tools["name"]
    assert found == pytest.approx([1, common / (common + rare), 0])


def test_a_held_out_task_says_nothing_of_itself(router):
    """Whatever the task called, its own signals are the same."""
    knowledge, own = router.knowledge, np.array([0])
    called = knowledge.memory.called
    other = replace(called, columns=np.append(8, called.columns[1:]))
    altered = replace(knowledge, memory=replace(knowledge.memory, called=other))
    text = "order email inbox 天气 火车票"
    before, after = (
        k.signals(text, own).weighted(router.scoring.weights) for k in (knowledge, altered)
    )
    assert after == pytest.approx(before, abs=1e-4)
    assert (
        altered.signals(text).of_tools["frequency"][8]
        > knowledge.signals(text).of_tools["frequency"][8]
    )
