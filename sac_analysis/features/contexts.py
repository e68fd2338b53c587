"""The context ψ of each episode: a constant, components of the request, and numeric columns.

Requests are embedded by latent semantic analysis (TF-IDF, then a truncated SVD). It is written out
here because importing scikit-learn takes longer than most fits.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from sac_analysis.arrays import Bools, Floats, Ints
from sac_analysis.features.incidence import row_of_entries
from sac_analysis.lazy import lazy_imports
from sac_analysis.logs.log import Log
from sac_analysis.terms import terms

with lazy_imports(globals()):
    from scipy.linalg import lu

SPARE, PASSES = 10, 3

TEXT_COMPONENTS = 15
NUMERIC_COMPONENTS = 32  # wider x_* blocks, such as embeddings, are reduced to this many
CLIP = 4.0  # standard deviations; keeps ψ bounded


def leading_directions(matrix: Floats | csr_array, most: int) -> Floats:
    """(columns, at most ``most``) the top right singular vectors, by randomised SVD."""
    most, wide = min(most, *matrix.shape), matrix.shape[0] < matrix.shape[1]
    tall = matrix.T if wide else matrix
    probe = np.random.RandomState(0).normal(size=(tall.shape[1], most + SPARE))
    for side in (tall, tall.T) * PASSES:
        probe = lu(side @ probe, permute_l=True, check_finite=False)[0]  # re-orthogonalises
    basis = np.linalg.qr(tall @ probe)[0]
    inner, strength, outer = np.linalg.svd(basis.T @ tall, full_matrices=False)
    left, right = (outer.T, basis @ inner) if wide else (basis @ inner, outer.T)
    # A sign is arbitrary, so each is set by the row that lies furthest along it.
    right = right * np.sign(left[np.abs(left).argmax(axis=0), np.arange(len(strength))])
    return right[:, :most][:, strength[:most] > 1e-8 * strength[0]]


def term_counts(texts: Iterable[str]) -> csr_array:
    """(texts, vocabulary) how often each text has each term."""
    split = [terms(text) for text in texts]
    columns, vocabulary = pd.factorize(np.array([t for found in split for t in found], object))
    rows = np.repeat(np.arange(len(split)), [len(found) for found in split])
    return csr_array((np.ones(len(rows)), (rows, columns)), shape=(len(split), len(vocabulary)))


def tf_idf(weights: csr_array, frequency: Floats, n_texts: int) -> csr_array:
    """Rows of unit length, where each term is in ``frequency`` of ``n_texts`` texts."""
    rows = row_of_entries(weights)
    values = weights.data * (1 + np.log((1 + n_texts) / (1 + frequency)))[weights.indices]
    values /= np.maximum(np.sqrt(np.bincount(rows, values**2)), 1e-12)[rows]
    return csr_array((values, weights.indices, weights.indptr), shape=weights.shape)


def likeness(texts: Iterable[str]) -> Floats:
    """(n, n) cosines of TF-IDF vectors, from 0 to 1. For a few thousand texts at most."""
    weights = term_counts(texts)
    n_texts = weights.shape[0]
    if not weights.nnz:
        return np.zeros((n_texts, n_texts))
    weights.data = 1 + np.log(weights.data)
    vectors = tf_idf(weights, np.bincount(weights.indices).astype(float), n_texts)
    return np.minimum((vectors @ vectors.T).toarray(), 1)


@dataclass(frozen=True, eq=False)
class ContextSource:
    """What contexts are made from. Texts are split into terms once, for every split to use."""

    text: Ints  # (E,) each episode's row of ``terms``
    terms: csr_array  # (distinct texts, vocabulary) 0/1
    numeric: Floats  # (E, d) the x_* columns
    beliefs: Floats  # (E, s) the belief_* columns

    def fit(self, train: Bools) -> Floats:
        """(E, q) contexts of all episodes, with everything learnt from ``train`` alone.

        Text components come first after the constant, strongest first; beliefs come last.
        """
        numeric = np.clip(_centred(self.numeric, train, scaled=True), -CLIP, CLIP)
        numeric /= np.sqrt(max(numeric.shape[1], 1))
        if numeric.shape[1] > NUMERIC_COMPONENTS:
            numeric = numeric @ leading_directions(numeric[train], NUMERIC_COMPONENTS)
        text = _centred(self._text_components(train)[self.text], train)
        columns = np.hstack([text, numeric, _scaled_beliefs(self.beliefs, train)])
        varies = np.abs(columns[train]).max(axis=0, initial=0) > 1e-9
        return np.hstack([np.ones((len(columns), 1)), columns[:, varies]])

    def _text_components(self, train: Bools) -> Floats:
        seen = np.unique(self.text[train])
        frequency = self.terms[seen].sum(axis=0)
        # A term found in only one training text cannot generalise.
        vocabulary = np.flatnonzero(frequency >= (2 if len(seen) > TEXT_COMPONENTS else 1))
        if len(seen) < 2 or not len(vocabulary):
            return np.zeros((self.terms.shape[0], 0))
        weighted = tf_idf(self.terms[:, vocabulary], frequency[vocabulary], len(seen))
        return weighted @ leading_directions(weighted[seen], TEXT_COMPONENTS)


def context_source(log: Log) -> ContextSource:
    text, texts = pd.factorize(log.episodes["task_text"], sort=True)
    return ContextSource(
        text=text,
        terms=term_counts(texts).sign(),
        numeric=log.numbers.filter(regex="^x_").to_numpy(dtype=float),
        beliefs=_unrounded(log.numbers.filter(regex="^belief_").to_numpy(dtype=float)),
    )


def normalised(beliefs: Floats) -> Floats:
    """Rows that sum to 1; uniform for an episode without beliefs."""
    beliefs = np.maximum(np.nan_to_num(beliefs), 0)
    beliefs[beliefs.sum(axis=1) == 0] = 1
    return beliefs / beliefs.sum(axis=1, keepdims=True)


def _unrounded(beliefs: Floats) -> Floats:
    """Beliefs renormalised to sum to 1, so that a fit cannot use their rounding error."""
    if beliefs.shape[1] < 2:
        return beliefs
    return np.where(np.isnan(beliefs).all(axis=1, keepdims=True), np.nan, normalised(beliefs))


def _scaled_beliefs(beliefs: Floats, train: Bools) -> Floats:
    """Centred, and stretched to the spread that they would have if each were certain.

    The penalty charges by the size of a coefficient, so it would otherwise ignore hesitant beliefs
    however well they predict the calls.
    """
    centred = _centred(beliefs, train)
    variance = np.square(centred[train]).sum() / max(train.sum(), 1)
    if beliefs.shape[1] < 2 or variance < 1e-12:
        return centred
    if_certain = 1 - np.square(np.nanmean(beliefs[train], axis=0)).sum()
    return np.clip(centred * np.sqrt(if_certain / variance), -CLIP, CLIP)


def _centred(values: Floats, train: Bools, scaled: bool = False) -> Floats:
    """Less the training mean, with missing values at that mean."""
    present = np.maximum((~np.isnan(values[train])).sum(axis=0), 1)
    centred = np.nan_to_num(values - np.nansum(values[train], axis=0) / present)
    if scaled:
        spread = np.sqrt((centred[train] ** 2).sum(axis=0) / present)
        centred /= np.where(spread > 1e-12, spread, np.inf)
    return centred
