"""The kernels that take in rewards, and say when Python has to step in."""

from kwikbandit.core.arrays import Floats, Ints, Words
from kwikbandit.core.jit import hot_kernel, hot_step
from kwikbandit.core.memory import as_words
from kwikbandit.core.record import Record
from kwikbandit.models.belief import Belief
from kwikbandit.models.history import SURPRISE, History, remember
from kwikbandit.models.learning import is_cramped, learn_read
from kwikbandit.models.scale import is_outlandish
from kwikbandit.models.scoring import read

LEARNED, DUE, UNREADY = range(3)
"""A reward was learned; it was, and a review is now due; or Python must prepare for it first."""
HISTORY_WORDS = 1 << 22


class Intake(Record):
    belief: Belief
    history: History
    next_review: int
    """Counted in rewards learned."""
    only_reward: float
    """While real rewards have all been this one their scale is unknown, and any other needs Python.

    It is infinite before the first, and NaN once the scale is known.
    """


@hot_step
def _take(
    intake: Intake, context: Words, features: Words, row: int, position: int, reward: float, was_read: bool
) -> int:
    belief, history = intake.belief, intake.history
    words = history.used + len(context) + len(features)
    full = history.count == len(history.entries) or words > len(history.words)
    unscaled = abs(reward - intake.only_reward) > 0 or is_outlandish(belief, reward)
    if full or unscaled or is_cramped(belief, len(context)):
        return UNREADY
    remember(history, context, features, row, position, reward)
    if not was_read:
        read(belief, context, position)
    history.outcomes[history.count - 1, SURPRISE] = learn_read(belief, features, row, position, reward)
    due = belief.learned >= intake.next_review or words >= HISTORY_WORDS or belief.upheaval > 0
    return DUE if due else LEARNED


@hot_kernel
def take(
    intake: Intake, context: bytes, features: bytes, row: int, position: int, reward: float, was_read: bool
) -> int:
    """Learn one reward. `was_read` says that the belief has just read this context and position."""
    return _take(intake, as_words(context), as_words(features), row, position, reward, was_read)


@hot_kernel
def take_many(
    intake: Intake,
    contexts: tuple[Words, Ints],
    features: tuple[Words, Ints],
    rows: Ints,
    codes: Ints,
    positions: Ints,
    rewards: Floats,
    first: int,
) -> tuple[int, int]:
    """Learn from row `first` on, until Python is needed. Returns the next row, and why it stopped."""
    (words, starts), (traits, trait_starts) = contexts, features
    for index in range(first, len(rewards)):
        code, context = codes[index], words[starts[index] : starts[index + 1]]
        described = traits[trait_starts[code] : trait_starts[code + 1]]
        # A literal False would compile all of learning a second time.
        status = _take(intake, context, described, rows[code], positions[index], rewards[index], first < 0)
        if status != LEARNED:
            return index + (status == DUE), status
    return len(rewards), LEARNED
