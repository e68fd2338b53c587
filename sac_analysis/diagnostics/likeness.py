"""How alike two requests, or two tools' descriptions, are in their words."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from sac_analysis.arrays import Floats
from sac_analysis.terms import terms


def likeness(texts: Iterable[str]) -> Floats:
    """(n, n) cosines of TF-IDF vectors, from 0 to 1. For a few thousand texts at most."""
    from sklearn.feature_extraction.text import TfidfVectorizer  # slow to import

    split = [terms(text) for text in texts]
    if not any(split):
        return np.zeros((len(split), len(split)))
    vectors = TfidfVectorizer(analyzer=list, sublinear_tf=True).fit_transform(split)
    return np.minimum((vectors @ vectors.T).toarray(), 1)
