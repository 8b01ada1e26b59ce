"""Everything that the kernels know about rewards.

The latent score of action a in context x is the sum of

    shared     x . u                  what the context does to all actions alike
    general    e(a) . v               what the action's embedding e(a) does in all contexts alike
    crossed    x . V e(a)             a block of V for each context feature
    own        x . w(a)               a block for each action that has earned one, else one bias
    sparse     hashed weights, shared and own, for the tokens that the basis has no place for
    position   one weight a slot
    trend      one weight times the action's latest residuals

where x is the context in `Belief.contexts`. The parts are taken to be independent Gaussians.
"""

from typing import Annotated

import numpy as np

from kwikbandit.core.arrays import Floats, Ints, Singles
from kwikbandit.core.jit import hot_kernel
from kwikbandit.core.record import Record
from kwikbandit.features.basis import Basis, Point
from kwikbandit.models.audit import Audit
from kwikbandit.models.blocks import Blocks
from kwikbandit.models.weights import Weights

BIAS, BIAS_PRECISION, BLOCK, PLAYS, LEARNED_SHARE, LEVEL, NOISE, SKEW, LAST_PLAY, WINS = range(10)
RISE, FALL, RISE_RUN, FALL_RUN = range(10, 14)
"""The columns of `Belief.actions`. Zeros describe an action never played, so BLOCK counts from 1."""
ACTION_COLUMNS = FALL_RUN + 1
POSITIONS = 64
TREND_SPAN = 8
MOST_ASSESSED = 32
_MOST_NEIGHBOURS = 4096


class Workspace(Record):
    """What is worked out once for a context, or for one action in it."""

    context: Point
    action: Point
    query: Annotated[Singles, "embedding"]
    """The general and crossed mean of an action is its embedding times this."""
    crossed_spreads: Annotated[Singles, "crossed", "embedding"]
    general_spread: Annotated[Singles, "embedding"]
    featured_variance: float
    own_variance: float
    """These, like the two spreads above, are of the action assessed last."""
    shared_spread: Annotated[Singles, "shared"]
    own_spreads: Annotated[Singles, "assessed", "width"]
    assessed_rows: Annotated[Ints, "assessed"]
    assessed_count: int
    own_prior: float
    """The variance of an own block that has seen nothing."""
    token_share: float
    """The share of a sparse prior that each spilled token has."""
    common_mean: float
    common_variance: float
    """Of the parts that are the same for every action."""
    scratch: Annotated[Singles, "widest"]
    sparse_sums: Annotated[Singles, "neighbours"]


class Belief(Record):
    transient = ("work",)

    contexts: Basis
    traits: Basis
    """The basis of the actions' features."""
    own: Blocks
    shared: Blocks
    general: Blocks
    crossed: Blocks
    """Block i stands for context feature i + 1. Both are empty if actions have no features."""
    most_blocks: int
    actions: Annotated[Singles, "rows", "action_columns"]
    """One row more than the catalogue: the last stands for any action that has no row."""
    own_sparse: Weights
    shared_sparse: Weights
    """Their priors are of the sum over a context's spilled tokens."""
    spilled: int
    spilling_rows: int
    positions: Weights
    trend: Weights
    recent_rows: Annotated[Ints, "recent"]
    recent_residuals: Annotated[Singles, "recent"]
    priors: Annotated[Singles, "groups"]
    curved_prior: float
    pool: Annotated[Singles, "action_columns"]
    """The change detectors of all actions together, laid out like an action."""
    typical_featured_variance: float
    concentration: float
    """How often two rewards that are close in time have lately been of the same action."""
    audit: Audit

    binary: int
    """Whether the link is probit. Either way a reward is `centre + scale * y`."""
    baseline: float
    """The prior mean of every score."""
    centre: float
    scale: float
    noise: float
    noise_weight: float
    """How many rewards the first value of `noise` is worth."""
    lowest: float
    highest: float
    moments: Annotated[Floats, "moments"]
    """The mean of y and its variance."""
    epsilon: float
    """In reward units; 0 stands for a tenth of the rewards' standard deviation."""
    width: float
    """The half-width of an interval, in standard deviations."""
    half_life: float

    learned: int
    clock: float
    """Rewards learned, wound back when the world changes."""
    evidence: float
    """The log likelihood of each reward before it was learned, summed."""
    alarms: int
    upheaval: int
    """If real rewards have just moved by far more than their noise, how many rewards ago. Otherwise 0."""
    novelties: Annotated[Ints, "sides", "kinds"]
    """For contexts, then actions: how many were strange, and how many had new tokens, since the last fit."""

    work: Workspace

    def restored(self) -> None:
        width, embedding, shared = len(self.contexts.offset), len(self.traits.offset), len(self.shared.prior)
        if not (
            len(self.own.prior) == width >= max(shared, self.crossed.count + 1)
            and len(self.crossed.prior) == len(self.general.prior) == embedding
            and self.novelties.shape == (2, 2)
            and self.shared.count == 1
            and len(self.actions) > 0
            and self.actions.shape[1] == ACTION_COLUMNS
            and np.all((self.actions[:, BLOCK] >= 0) & (self.actions[:, BLOCK] <= self.own.count))
            and len(self.positions.table) == POSITIONS
            and (len(self.recent_rows), len(self.moments)) == (TREND_SPAN, 2)
            and np.all((self.recent_rows >= -1) & (self.recent_rows < len(self.actions)))
            and len(self.audit.totals) > self.own.count
            and len(self.audit.scales) < width
        ):
            raise ValueError("the belief has inconsistent shapes")
        work = Workspace()
        work.context, work.action = Point(width), Point(len(self.traits.offset))
        work.query = np.zeros(len(self.traits.offset), np.float32)
        work.crossed_spreads = np.zeros((self.crossed.count, embedding), np.float32)
        work.general_spread = np.zeros(embedding, np.float32)
        work.shared_spread = np.zeros(shared, np.float32)
        work.own_spreads = np.zeros((MOST_ASSESSED + 1, width), np.float32)
        work.assessed_rows = np.zeros(MOST_ASSESSED + 1, np.int64)
        work.scratch = np.zeros(max(width, embedding), np.float32)
        work.sparse_sums = np.zeros(2 * _MOST_NEIGHBOURS, np.float32)
        self.work = work


@hot_kernel
def usual_token_share(belief: Belief) -> float:
    """`Workspace.token_share` for a context that spills as many tokens as is usual."""
    return (belief.spilling_rows + 1) / (belief.spilled + 1)
