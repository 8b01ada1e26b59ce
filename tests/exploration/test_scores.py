import numba
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from kwikbandit.exploration.scores import rank, take_leader


@numba.njit
def leaders(scores, first):
    ranks = np.empty(len(scores), np.int64)
    rank(scores, ranks, first)
    return [take_leader(ranks) for _ in scores]


SCORES = st.sampled_from([-1.0, 1.0]) | st.floats(allow_nan=False, width=32).map(lambda score: score + 0.0)


@given(st.lists(SCORES, min_size=1, max_size=40), st.integers(0, 99))
def test_leaders_come_best_first_and_ties_take_turns(scores, turn):
    count = len(scores)
    expected = sorted(range(count), key=lambda index: (-scores[index], (index - turn) % count))
    assert leaders(np.array(scores, np.float32), turn % count) == expected
