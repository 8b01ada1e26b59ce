"""How much more the decisions earned than uniform choice or the baseline would have, told in two ways.

The log alone assumes nothing, but says little about actions that the bandit has all but stopped
playing, which is what a good bandit does. The model speaks of those too, but may be wrong.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from kwikbandit import offline
from kwikbandit.bandit import Bandit
from kwikbandit.core import codec
from kwikbandit.core.arrays import Floats
from kwikbandit.core.policy import Capability
from kwikbandit.core.rewards import Rewards
from kwikbandit.loop.changes import read_catalogue
from kwikbandit.loop.follower import Follower
from kwikbandit.loop.recent import Play, records_of
from kwikbandit.loop.records import Record

_CONTEXTS, _ACTIONS = 300, 30


class Lift(NamedTuple):
    """A difference in reward for each decision, with its 95% interval."""

    value: float
    low: float
    high: float


class Lifts(NamedTuple):
    by_log: Lift | None = None
    by_model: Lift | None = None


def lifts(follower: Follower, model: Bandit, plays: list[Play]) -> tuple[Lifts, Lifts]:
    """Over uniform choice, and over the baseline."""
    if len(plays) < 2:
        return Lifts(), Lifts()
    earned, logged = np.array([(play.reward, play.probability) for play in plays]).T
    targets = [1 / play.eligible for play in plays], [play.action == play.baseline for play in plays]
    uniform, baseline = (by_log(earned, logged, target, model.setup.rewards) for target in targets)
    firsts = [play for play in plays if not play.position]
    has_actions = model.setup.catalogue.active_count or model.setup.catalogue.guest_count
    if Capability.PREDICTIONS not in model.policy.capabilities or len(firsts) < 2 or not has_actions:
        return Lifts(uniform), Lifts(baseline)
    rng, earned = np.random.default_rng(0), np.array([play.reward for play in firsts])
    sample = [firsts[place] for place in rng.permutation(len(firsts))[:_CONTEXTS]]
    seen = np.array([_predicted(follower, model, it, rng) for it in records_of(follower.database, sample)])
    return Lifts(uniform, _by_model(earned, seen[:, 0])), Lifts(baseline, _by_model(earned, seen[:, 1]))


def by_log(earned: Floats, logged: Floats, target: Any, rewards: Rewards) -> Lift:
    bounds = (rewards.low, rewards.high) if rewards.bounded else None
    other = offline.estimate(earned, logged, target, reward_range=bounds)
    low, high = other.lift_interval
    return Lift(-other.lift, -high, -low)


def _predicted(follower: Follower, model: Bandit, record: Record, rng: np.random.Generator) -> Floats:
    """The estimate and its bounds in one context: averaged over its candidates, and for its baseline."""
    listed = record.among or read_catalogue(follower.database, follower.state.number, record.catalogue)
    catalogue, excluded = model.setup.catalogue, set(record.exclude or ())
    if listed is None:
        listed = [catalogue.ids[row] for row in rng.choice(catalogue.active_rows(), _ACTIONS).tolist()]
    features = dict(zip(listed, codec.decode(record.among_features or []), strict=False))
    baseline: Any = record.baseline
    eligible = [action for action in listed if action not in excluded] or [baseline]
    some = [eligible[place] for place in rng.permutation(len(eligible))[:_ACTIONS]]
    # As a mapping, the candidates may include actions that have been removed since.
    among = {action: features.get(action) for action in [*some, baseline]}
    takes_any = Capability.GUESTS in model.policy.capabilities
    found = model.predict(codec.decode(record.context), among=among if takes_any else None)
    rows = np.array([found.get(action, (None,) * 3)[:3] for action in [*some, baseline]], float)
    return np.array([rows[:-1].mean(axis=0), rows[-1]])


def _by_model(earned: Floats, predicted: Floats) -> Lift | None:
    """The model's errors are taken to agree in every context, and sampling error is added to them."""
    if not np.isfinite(predicted).all():
        return None
    estimate, low, high = (float(earned.mean()) - predicted.mean(axis=0)).tolist()
    margin = 1.96 * math.sqrt(earned.var() / len(earned) + predicted[:, 0].var() / len(predicted))
    return Lift(estimate, high - margin, low + margin)
