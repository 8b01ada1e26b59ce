"""The scores that exploration rules weigh."""

import numpy as np

from kwikbandit.core.arrays import Ints, Singles
from kwikbandit.core.jit import hot_step

_LOGISTIC_STEP = 1.702 / 256
_LAST_INDEX, _TAKEN = 2**31 - 1, -(2**63)


@hot_step
def hopeful(
    mean: np.float32, variance: np.float32, doubt: np.float32, optimism: np.float32, link: np.float32
) -> np.float32:
    """An optimistic score. Under the probit link (`link` = 1) it is the normal quantile of a chance."""
    return np.float32((mean + optimism * np.sqrt(doubt)) / np.sqrt(np.float32(1) + link * variance))


@hot_step
def rank(scores: Singles, ranks: Ints, first: int) -> None:
    """Integers in the order of the scores, for `take_leader`. Ties go to the soonest from `first`."""
    patterns = scores.view(np.int32)
    for index in range(len(ranks)):
        pattern = np.int64(patterns[index])
        ordered = pattern ^ ((pattern >> 31) & _LAST_INDEX)
        ranks[index] = (ordered << 32) | (np.int64(index >= first) << 31) | (_LAST_INDEX - index)


@hot_step
def take_leader(ranks: Ints) -> int:
    """The index of the highest score that has not been taken yet, of which there must be one."""
    top = _TAKEN
    for index in range(len(ranks)):
        top = max(top, ranks[index])
    leader = _LAST_INDEX - (top & _LAST_INDEX)
    ranks[leader] = _TAKEN
    return leader


@hot_step
def to_chances(scores: Singles) -> None:
    """Normal quantiles to chances, by a logistic curve whose exponential is cheap to vectorise."""
    for index in range(len(scores)):
        odds = np.float32(1) - min(max(scores[index], np.float32(-8)), np.float32(8)) * np.float32(
            _LOGISTIC_STEP
        )
        for _ in range(8):
            odds *= odds
        scores[index] = np.float32(1) / (np.float32(1) + odds)
