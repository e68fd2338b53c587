"""The main directions of a table, by Halko, Martinsson and Tropp's randomised SVD.

Every verdict on a log with requests needs them, and importing scikit-learn for this one function
takes longer than most fits.
"""

from __future__ import annotations

import numpy as np
from scipy.linalg import lu
from scipy.sparse import csr_array

from sac_analysis.arrays import Floats

SPARE, PASSES = 10, 3


def leading_directions(matrix: Floats | csr_array, most: int) -> Floats:
    """(columns, at most ``most``) the leading right singular vectors, strongest first."""
    most, wide = min(most, *matrix.shape), matrix.shape[0] < matrix.shape[1]
    tall = matrix.T if wide else matrix
    probe = np.random.RandomState(0).normal(size=(tall.shape[1], most + SPARE))
    for side in (tall, tall.T) * PASSES:
        probe = lu(side @ probe, permute_l=True, check_finite=False)[0]  # keeps columns apart
    basis = np.linalg.qr(tall @ probe)[0]
    inner, strength, outer = np.linalg.svd(basis.T @ tall, full_matrices=False)
    left, right = (outer.T, basis @ inner) if wide else (basis @ inner, outer.T)
    # A sign is arbitrary, so each is set by the row that lies furthest along it.
    right = right * np.sign(left[np.abs(left).argmax(axis=0), np.arange(len(strength))])
    return right[:, :most][:, strength[:most] > 1e-8 * strength[0]]
