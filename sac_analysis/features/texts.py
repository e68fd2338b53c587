"""Texts as TF-IDF vectors."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import pandas as pd
from scipy.sparse import csr_array, diags_array

from sac_analysis.arrays import Floats
from sac_analysis.terms import terms


def term_counts(texts: Iterable[str]) -> csr_array:
    """(texts, vocabulary) how often each text has each term."""
    split = [terms(text) for text in texts]
    columns, vocabulary = pd.factorize(np.array([t for found in split for t in found], object))
    rows = np.repeat(np.arange(len(split)), [len(found) for found in split])
    return csr_array((np.ones(len(rows)), (rows, columns)), shape=(len(split), len(vocabulary)))


def tf_idf(weights: csr_array, frequency: Floats, n_texts: int) -> csr_array:
    """Rows of unit length, where each term is in ``frequency`` of ``n_texts`` texts."""
    weighted = weights @ diags_array(1 + np.log((1 + n_texts) / (1 + frequency)))
    length = np.sqrt(weighted.power(2).sum(axis=1))
    return csr_array(diags_array(1 / np.maximum(length, 1e-12)) @ weighted)


def likeness(texts: Iterable[str]) -> Floats:
    """(n, n) cosines of TF-IDF vectors, from 0 to 1. For a few thousand texts at most."""
    weights = term_counts(texts)
    n_texts = weights.shape[0]
    if not weights.nnz:
        return np.zeros((n_texts, n_texts))
    weights.data = 1 + np.log(weights.data)
    vectors = tf_idf(weights, np.bincount(weights.indices).astype(float), n_texts)
    return np.minimum((vectors @ vectors.T).toarray(), 1)
