import numpy as np
import pytest
from scipy.sparse import csr_array

from sac_analysis.errors import SacError
from sac_analysis.features.problems import ChoiceProblem, OutcomeProblem

GOOD = {"context": np.ones((2, 1)), "used": csr_array([[1, 0, 0], [0, 1, 1]])}
OFFERS = csr_array([[1, 1, 0], [1, 1, 1]])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"context": np.ones(2)}, r"\(T, q\) array"),
        ({"context": [[1.0], [np.nan]]}, "NaN or infinite"),
        ({"used": [[2, 0, 0], [0, 1, 0]]}, "1 where a row called"),
        ({"used": [[np.nan, 0, 0], [0, 1, 0]]}, "1 where a row called"),
        ({"used": [[0.5, 0, 0], [0, 1, 0]]}, "whole number"),
        ({"used": [1, 0]}, "a row for each"),
        ({"weights": [1, -1]}, "at least 0"),
        ({"tasks": [1]}, "tasks must hold"),
        ({"budget": 1}, "a row calls 2 tools"),
        ({"references": -1}, "references must"),
        ({"references": 0.5}, "references must"),
        ({"references": [1, 2]}, "references must"),
        ({"offers": OFFERS}, "together"),
        ({"offers": OFFERS, "offer": [0, 2]}, "row number of offers"),
        ({"offers": OFFERS, "offer": [1, 0]}, "Row 1 calls tool 2"),
    ],
)
def test_a_bad_choice_problem_is_refused_with_its_cause(change, message):
    with pytest.raises(SacError, match=message):
        ChoiceProblem(**GOOD | change)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"reward": [1, np.inf]}, "reward must hold"),
        ({"effects": (np.arange(3),)}, "effects must hold"),
        ({"used": [[np.inf, 0, 0], [0, 1, 0]], "signed": True}, "NaN or infinite"),
    ],
)
def test_a_bad_outcome_problem_is_refused_with_its_cause(change, message):
    with pytest.raises(SacError, match=message):
        OutcomeProblem(**GOOD | {"reward": [0, 1]} | change)


def test_the_callers_table_is_left_as_it_was():
    used = csr_array(([1.0, 0.0, 1.0], [2, 1, 0], [0, 3]), shape=(1, 3))
    assert ChoiceProblem(np.ones((1, 1)), used).used.indices.tolist() == [0, 2]
    assert used.indices.tolist() == [2, 1, 0]
