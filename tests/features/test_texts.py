import numpy as np
import pytest
from scipy.sparse import csr_array
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.utils.extmath import randomized_svd

from sac_analysis.features.contexts import leading_directions, likeness
from sac_analysis.terms import terms


def test_likeness_is_the_cosine_of_tf_idf():
    texts = ["search the the docs", "find docs", "", "sendMail to the team", "search mail"]
    vectors = TfidfVectorizer(analyzer=terms, sublinear_tf=True).fit_transform(texts)
    assert likeness(texts) == pytest.approx((vectors @ vectors.T).toarray())
    assert not likeness(["", "?"]).any()
    assert likeness([]).shape == (0, 0)


@pytest.mark.parametrize("shape", [(200, 60), (60, 200), (9, 4), (3, 40)])
@pytest.mark.parametrize("kind", [np.asarray, csr_array])
def test_directions_agree_with_scikit_learn(shape, kind):
    matrix = kind(np.random.default_rng(0).standard_normal(shape))
    expected = randomized_svd(matrix, min(15, *shape), n_iter=3, random_state=0)[2].T
    assert leading_directions(matrix, 15) == pytest.approx(expected, abs=1e-8)


def test_directions_that_no_row_takes_are_left_out():
    line = np.array([3.0, 0, 4]) / 5
    assert leading_directions(np.outer([1, 2, -1, 0], line), 15) == pytest.approx(line[:, None])
