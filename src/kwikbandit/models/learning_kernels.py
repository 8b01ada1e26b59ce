"""The kernels that update every posterior of a model with a reward, in one uninterruptible call."""

import math
from collections.abc import Callable

from kwikbandit.core.arrays import Floats, Ints, Uint64s
from kwikbandit.kernels.jit import FALSE, TRUE, batch_kernel, entry_point, hot_kernel, hot_step, inlined_step
from kwikbandit.kernels.memory import as_words
from kwikbandit.kernels.record import Record
from kwikbandit.models.filtering import lacks_room, learn_reward
from kwikbandit.models.links import GAUSSIAN
from kwikbandit.models.posterior import Posterior, Totals

_RECENT = 4096
"""The recent mean averages about this many rewards."""
_SLACK = 0.05
"""The CUSUM ignores a drop of fewer than this many standard deviations."""
_LARGEST_FALL = 3.0
"""One reward adds at most this many standard deviations."""
_ALARM = 90.0
"""It signals at this many standard deviations, which steady rewards reach about once in millions."""
_LARGEST_LOG_RATIO = 3.0
"""The most that one reward adds to a restarted posterior's lead, in log odds."""


class PosteriorPair(Record):
    """The posteriors of a `ChangeDetector`, and the bounds within which it needs no attention from Python."""

    incumbent: Posterior
    restarted: Posterior
    count: int
    """2 if there is a restarted posterior, or else 1."""
    restarted_serves: int
    wake_below: float
    wake_above: float
    lead_cap: float
    deadline: int
    """The incumbent's reward count at which the trial ends."""


class ModelPosteriors(Record):
    """All the posteriors of a model. `amount` learns only the rewards that are not the base."""

    first: PosteriorPair
    amount: PosteriorPair
    two_parts: int
    totals: Totals
    next_maintenance: int
    """The `totals.count` at which Python has work to do, whatever the rewards are."""


@hot_step
def _parts(posteriors: ModelPosteriors, reward: float) -> int:
    """How many parts of the model learn this reward."""
    return 1 + (posteriors.two_parts != 0 and reward != posteriors.first.incumbent.centre)


@hot_step
def _needs_python(
    posteriors: ModelPosteriors, context: Uint64s, features: Uint64s, reward: float, fast_path: bool
) -> bool:
    """Whether a posterior lacks room for this reward, or with `fast_path`, would need Python after it."""
    totals = posteriors.totals
    waits = fast_path and (totals.shortfall >= 1 or totals.count + 1 >= posteriors.next_maintenance)
    for part in range(_parts(posteriors, reward)):
        pair = posteriors.amount if part else posteriors.first
        for number in range(pair.count):
            posterior = pair.restarted if number else pair.incumbent
            waits |= lacks_room(posterior, context, features)
            waits |= fast_path and posterior.learned + 1 >= posterior.next_refit
            waits |= fast_path and abs(reward - posterior.first_reward) > 0
        if fast_path and pair.count > 1:
            waits |= not pair.wake_below <= pair.restarted.lead <= pair.wake_above
            waits |= pair.incumbent.learned >= pair.deadline
    return waits


@hot_step
def _compare(pair: PosteriorPair) -> None:
    """Add the last reward's log likelihood ratio to the restarted posterior's lead: a CUSUM (Page, 1954)."""
    incumbent, restarted = pair.incumbent, pair.restarted
    log_ratio = restarted.log_likelihood - incumbent.log_likelihood
    if incumbent.link == GAUSSIAN:
        # With one variance for both, a model gains nothing by not having seen the tail of the rewards yet.
        log_ratio /= max(incumbent.scale * incumbent.scale * incumbent.noise, 1e-100)
    restarted.lead = min(max(restarted.lead + min(log_ratio, _LARGEST_LOG_RATIO), 0.0), pair.lead_cap)


@inlined_step
def _learn_in_all(
    posteriors: ModelPosteriors,
    context: Uint64s,
    features: Uint64s,
    row: int,
    position: int,
    reward: float,
    weight: float,
    is_loaded: bool,
    is_alone: bool,
) -> None:
    for part in range(_parts(posteriors, reward)):
        pair = posteriors.amount if part else posteriors.first
        for number in range(pair.count):
            posterior = pair.restarted if number else pair.incumbent
            serves = number == pair.restarted_serves
            learn_reward(
                posterior, context, features, row, position, reward, weight, is_loaded and serves, is_alone
            )
        if pair.count > 1:
            _compare(pair)
    _add_to_totals(posteriors.totals, reward, weight)


@hot_kernel
def learn_one(
    posteriors: ModelPosteriors,
    context: bytes,
    features: bytes,
    row: int,
    position: int,
    reward: float,
    is_loaded: bool,
    fast_path: bool,
) -> bool:
    """Learn one reward, unless Python has to make room first. Returns whether it was learned.

    `is_loaded` says that the serving posteriors have just loaded this context and position. With
    `fast_path`, the reward is learned only if that leaves Python nothing to do.
    """
    words, action_words = as_words(context), as_words(features)
    if _needs_python(posteriors, words, action_words, reward, fast_path):
        return False
    _learn_in_all(posteriors, words, action_words, row, position, reward, 1.0, is_loaded, TRUE)
    posteriors.totals.count += 1
    return True


def compiled_learn_one() -> Callable[..., bool]:
    """`learn_one`, compiled or read from the cache."""
    return entry_point(learn_one, ModelPosteriors(), b"", b"", 0, 0, 0.0, False, False)


@batch_kernel
def learn_rows(
    posteriors: ModelPosteriors,
    words: Uint64s,
    starts: Ints,
    action_words: Uint64s,
    action_starts: Ints,
    entries: Ints,
    rewards: Floats,
    weights: Floats,
) -> int:
    """Learn the rows of an `Examples` while there is room. Returns how many were learned.

    They count as having come at the same time, so the caller advances `totals.count`.
    """
    for index in range(len(entries)):
        entry, reward = entries[index], rewards[index]
        context = words[starts[entry[0]] : starts[entry[0] + 1]]
        described = action_words[action_starts[entry[1]] : action_starts[entry[1] + 1]]
        if _needs_python(posteriors, context, described, reward, FALSE):
            return index
        _learn_in_all(
            posteriors, context, described, entry[2], entry[3], reward, weights[index], FALSE, FALSE
        )
    return len(entries)


@hot_step
def _add_to_totals(totals: Totals, reward: float, weight: float) -> None:
    """Welford's (1962) update of the mean and variance, and the CUSUM of rewards below their recent mean."""
    totals.least, totals.greatest = min(totals.least, reward), max(totals.greatest, reward)
    totals.weight = totals.weight + weight
    deviation = reward - totals.mean
    totals.mean += deviation * weight / totals.weight
    totals.variance += (deviation * (reward - totals.mean) - totals.variance) * weight / totals.weight
    deviation = reward - totals.recent_mean
    totals.recent_count = min(totals.recent_count + 1, _RECENT)
    totals.recent_mean += deviation / totals.recent_count
    if totals.variance > 0 and totals.shortfall < 1:
        fall = min(-deviation / math.sqrt(totals.variance), _LARGEST_FALL)
        totals.shortfall = max(totals.shortfall + (fall - _SLACK) / _ALARM, 0.0)
