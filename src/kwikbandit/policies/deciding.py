"""The kernels that Python calls, once for a decision or for a batch."""

import numpy as np

from kwikbandit.core.arrays import Floats, Ints, Words
from kwikbandit.core.jit import hot_kernel, hot_step
from kwikbandit.core.memory import as_words
from kwikbandit.exploration.sampling import sample_favourite_first
from kwikbandit.models.belief import LEARNED_SHARE, Belief
from kwikbandit.models.intervals import describe, expected_reward
from kwikbandit.models.scoring import read, survey
from kwikbandit.policies.rule import Candidates, assess_candidate
from kwikbandit.policies.weighing import weigh


@hot_step
def _decide(
    candidates: Candidates, context: Words, position: int, draw: float
) -> tuple[int, int, float, float, bool]:
    best = weigh(candidates, context, position)
    index = sample_favourite_first(candidates.chances[: len(candidates.rows)], best, draw)
    row, (mean, variance) = candidates.rows[index], assess_candidate(candidates, index)
    estimate, _, _, known = describe(candidates.belief, row, mean, variance)
    return index, row, candidates.chances[index], estimate, known


@hot_kernel
def decide(
    candidates: Candidates, context: bytes, position: int, draw: float
) -> tuple[int, int, float, float, bool]:
    """The index and row of the drawn candidate, its chance, its estimate and whether that is known."""
    return _decide(candidates, as_words(context), position, draw)


@hot_kernel
def decide_many(
    candidates: Candidates, words: Words, starts: Ints, position: int, draws: Floats, out: Floats
) -> None:
    """Fill the rows of `out` with each decision's index, chance, estimate and known."""
    for line in range(len(draws)):
        decided = _decide(candidates, words[starts[line] : starts[line + 1]], position, draws[line])
        out[0, line], _, out[1, line], out[2, line], out[3, line] = decided


@hot_kernel
def distributions(candidates: Candidates, words: Words, starts: Ints, position: int, out: Floats) -> None:
    for line in range(len(out)):
        weigh(candidates, words[starts[line] : starts[line + 1]], position)
        for index in range(out.shape[1]):
            out[line, index] = candidates.chances[index]


@hot_kernel
def estimates(candidates: Candidates, words: Words, starts: Ints, position: int, out: Floats) -> None:
    for line in range(len(out)):
        read(candidates.belief, words[starts[line] : starts[line + 1]], position)
        for index in range(out.shape[1]):
            mean, variance = assess_candidate(candidates, index)
            out[line, index] = expected_reward(candidates.belief, mean, variance)


@hot_kernel
def predict(candidates: Candidates, context: bytes, position: int, first: int, out: Floats) -> None:
    """Fill the rows of `out` with the estimate, low, high and known of each candidate from `first` on."""
    read(candidates.belief, as_words(context), position)
    for index in range(out.shape[1]):
        mean, variance = assess_candidate(candidates, first + index)
        described = describe(candidates.belief, candidates.rows[first + index], mean, variance)
        out[0, index], out[1, index], out[2, index], out[3, index] = described


@hot_kernel
def guesses(candidates: Candidates, context: bytes, position: int, out: Floats) -> None:
    """`estimates` for one context, with the variance that is typical in place of each candidate's own."""
    belief = candidates.belief
    read(belief, as_words(context), position)
    survey(belief, candidates.rows, candidates.embeddings, candidates.by_row != 0, candidates.means)
    variance = belief.work.common_variance + belief.typical_featured_variance
    for index, row in enumerate(candidates.rows):
        own = belief.work.own_prior * (1 - belief.actions[row, LEARNED_SHARE])
        out[index] = expected_reward(belief, np.float64(candidates.means[index]), variance + own)


@hot_kernel
def read_only(belief: Belief, context: bytes, position: int) -> None:
    """Leave a context's query in the belief's workspace."""
    read(belief, as_words(context), position)
