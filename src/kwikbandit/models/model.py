"""The reward model of a bandit: routes rewards to its regressions, and runs their refits when due."""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from kwikbandit.catalogue.offer import Offer
from kwikbandit.core.arrays import Floats, Ints, with_room
from kwikbandit.core.context import Context
from kwikbandit.core.decision import Batch
from kwikbandit.core.stateful import Schema, Stateful
from kwikbandit.models import learning_kernels
from kwikbandit.models.action_features import ActionFeatures
from kwikbandit.models.change_detection import NEVER, ChangeDetector, posteriors_of
from kwikbandit.models.drift import pass_rounds
from kwikbandit.models.embedding import LARGE
from kwikbandit.models.examples import from_batch
from kwikbandit.models.forgetting import load_fade
from kwikbandit.models.history import ROW
from kwikbandit.models.hyperparameters import Hyperparameters
from kwikbandit.models.intervals import Predictor
from kwikbandit.models.likelihoods import Likelihood, first_likelihood, likelihood_of
from kwikbandit.models.posterior import Totals
from kwikbandit.models.refitting import refit, rows_between_refits
from kwikbandit.models.regression import RefitSettings, Regression
from kwikbandit.models.retraining import change_likelihood
from kwikbandit.models.top_actions import TopActions
from kwikbandit.processes.interrupts import HeldInterrupts
from kwikbandit.processes.locks import Pauses, released
from kwikbandit.protocol.policy import Setup

_FADES_PER_HALF_LIFE = 4
_HALF_LIVES_KEPT = 8
"""Under a half-life, the history covers this many of them."""
_SHORTEST_WINDOW = 4096
"""The history's limit is never below this many rows."""
_LONGEST_WITHOUT_RESTARTS, _PLAYS_TO_RESTART = 256, 16
"""With a half-life up to this, or to so many plays of each action, there are no restarts."""
_MOST_AT_ONCE, _MOST_WORDS_AT_ONCE = 256, 1 << 15
"""A batch is learned in pieces of this size, between which other threads may decide."""


class Loaded:
    """Records what the kernels have already loaded, so that the next call can skip loading it."""

    __slots__ = ("context", "offer", "room")

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self.offer: Offer | None = None
        self.context: Context | None = None
        """The context that was loaded last, for slot 0, if nothing has been learned since."""
        self.room = 0
        """The workspaces can hold a packed context of this many bytes."""


class RewardModel(Stateful):
    """Expected rewards with their uncertainty, for the actions of one catalogue."""

    saved_as = "models.RewardModel"
    transient = (
        "hyper",
        "predictor",
        "embedding",
        "loaded",
        "lock",
        "_posteriors",
        "_learn_one",
        "_has_batch_kernels",
    )

    class Saved(Schema):
        setup: Setup
        with_kernel: bool
        """Whether it has kernel features."""
        probit: bool
        """Whether clicks get the probit link and revenue two parts, rather than square loss."""
        totals: Totals
        actions: ActionFeatures
        parts: list[ChangeDetector]
        """Each part's detector, which holds its regressions. The first part learns all rewards and, if many
        equal a base such as 0, a second learns the amount of the others."""
        top_actions: TopActions
        rows: int
        """How many rows of the catalogue have arrived."""
        faded_at: int
        """The reward count when the half-life was last applied."""

    def __init__(self, setup: Setup, hyper: Hyperparameters, *, with_kernel: bool, probit: bool) -> None:
        self.setup = setup
        self.with_kernel = with_kernel
        self.probit = probit
        self.rows = 0
        self.faded_at = 0
        self.totals = Totals()
        self.actions = ActionFeatures(setup.catalogue)
        self.top_actions = TopActions()
        self.totals.least = math.inf
        self.totals.greatest = -math.inf
        self.totals.arrivals = np.zeros(1)
        self.hyper = self._within_memory(hyper)
        self.parts = [ChangeDetector(self._regression(first_likelihood(setup.rewards, probit=probit)))]
        self._prepare()

    def finish_loading(self, hyper: Hyperparameters) -> None:
        """Supply the hyperparameters. They are not saved, so that a loaded model has the present ones."""
        self.hyper = self._within_memory(hyper)
        self._prepare()

    def _within_memory(self, hyper: Hyperparameters) -> Hyperparameters:
        """Shorten the history's window to what the half-life leaves relevant."""
        memory = max(_HALF_LIVES_KEPT * (self.setup.half_life or math.inf), _SHORTEST_WINDOW)
        return replace(hyper, history_rows=int(min(hyper.history_rows, memory)))

    def restored(self) -> None:
        count = len(self.setup.catalogue.ids)
        embedding = self.actions.embedding
        posteriors = [regression.posterior for regression in self.regressions]
        rows = np.concatenate(
            [self.top_actions.kept, *(each.history.entries[: each.history.count, ROW] for each in posteriors)]
        )
        if not (
            np.all((rows >= -1) & (rows < count))
            and embedding.done == count
            and all(each.action_basis is embedding.basis and len(each.actions) > count for each in posteriors)
        ):
            raise ValueError("the model and its catalogue disagree")

    def _prepare(self) -> None:
        self.predictor = Predictor(self.setup, self.totals, with_kernel=self.with_kernel)
        self.loaded = Loaded()
        self.lock: threading.RLock | None = None
        """The lock of decisions, which is held during learning but let go for its slow parts."""
        self._has_batch_kernels = False
        if self.setup.half_life:
            load_fade(self.parts[0].incumbent.posterior)
        self._learn_one: Any = None
        """The kernel of single rewards, compiled when it is first needed."""
        self._point_kernels_at_posteriors()

    def _point_kernels_at_posteriors(self) -> None:
        """Point the kernels' records at the current posteriors."""
        predictor, parts, half_life = self.predictor, self.parts, self.setup.half_life
        predictor.first = parts[0].serving.posterior
        predictor.amount = parts[-1].serving.posterior
        predictor.two_parts = len(parts) > 1
        predictor.suspects_change = parts[0].needs_exploration
        self.embedding = self.actions.embedding
        """The actions' features in the basis of the serving posteriors."""
        self._posteriors = posteriors_of(parts, self.totals, self.hyper.takeover)
        if self.actions.next_embedding is not None:
            self._posteriors.next_maintenance = 0
        elif half_life:
            self._posteriors.next_maintenance = min(
                self.faded_at + math.ceil(half_life / _FADES_PER_HALF_LIFE), NEVER
            )
        self.loaded.clear()

    @contextmanager
    def _unlocked(self) -> Iterator[None]:
        """Release the lock for a refit. Other threads decide meanwhile, from stand-ins for the posteriors."""
        predictor = self.predictor
        predictor.first, predictor.amount = predictor.first.stand_in(), predictor.amount.stand_in()
        try:
            with released(self.lock):
                yield
        finally:
            self._point_kernels_at_posteriors()

    @property
    def regressions(self) -> list[Regression]:
        return [regression for part in self.parts for regression in part.regressions]

    @property
    def settings(self) -> RefitSettings:
        actions, basis = self.setup.catalogue.active_count, self.actions.embedding.basis
        return RefitSettings(self.hyper, self.with_kernel, actions, basis, self.setup.half_life or math.inf)

    def _regression(self, likelihood: Likelihood) -> Regression:
        return Regression(likelihood, self.totals, self.settings)

    def prepare_to_load(self, packed_size: int) -> None:
        """Make room to load a context of this many bytes, which replaces the one that was loaded last."""
        self.loaded.context = None
        if packed_size > self.loaded.room:
            for posterior in (self.predictor.first, self.predictor.amount):
                posterior.work.context.make_room(packed_size // 8)
            self.loaded.room = packed_size

    def actions_changed(self, rows: Ints) -> None:
        totals = self.totals
        count = len(self.setup.catalogue.ids)
        if len(totals.arrivals) <= count:
            totals.arrivals = with_room(totals.arrivals, count + 1)
            for regression in self.regressions:
                regression.posterior.actions = with_room(regression.posterior.actions, count + 1)
        totals.arrivals[self.rows : count] = totals.count or -math.inf
        self.rows = count
        self.loaded.clear()
        if self.actions.changed(rows, self.predictor.first.history, self.hyper):
            self._follow_basis()
            self._point_kernels_at_posteriors()
        elif self.actions.next_embedding is not None:
            self._posteriors.next_maintenance = 0

    def _follow_basis(self) -> None:
        """Move every regression to the basis that the actions' features now have."""
        for part in self.parts:
            for regression in part.regressions:
                if regression.posterior.learned:
                    refit(regression, self.settings)
                else:
                    part.replace(regression, self._regression(likelihood_of(regression.posterior)))

    def learn(self, context: Context, features: bytes, row: int, position: int, reward: float) -> None:
        """Learn one reward, for the action that has this catalogue row and these packed features."""
        loaded, packed = self.loaded, context.packed
        is_loaded = context is loaded.context and not position
        loaded.context = None
        # The fast path: the kernel learns the reward only if no maintenance follows from it.
        learn_one = self._learn_one
        if learn_one and learn_one(
            self._posteriors, packed, features, row, position, reward, is_loaded, True
        ):
            return
        if not learn_one:
            with released(self.lock):
                learn_one = self._learn_one = learning_kernels.compiled_learn_one()
        with HeldInterrupts():
            self._fade(1)
            loaded.context = None
            while not learn_one(self._posteriors, packed, features, row, position, reward, False, False):
                self._make_room_to_learn((len(packed) + len(features)) // 8)
            self._maintain()

    def _make_room_to_learn(self, words: int) -> None:
        for regression in self.regressions:
            if regression.posterior.history.is_full:
                with self._unlocked():
                    refit(regression, self.settings)
            if regression.posterior.needs_blocks:
                # With wide contexts this copies hundreds of megabytes.
                with self._unlocked():
                    regression.posterior.add_blocks()
            regression.posterior.make_room(words)

    def learn_many(self, batch: Batch, rewards: Floats) -> None:
        """The rewards of a batch count as having come at the same time."""
        rows = np.array([self.setup.catalogue.row_of.get(each, -1) for each in batch.distinct], np.int64)
        if len(batch) > _MOST_AT_ONCE or not self._has_batch_kernels:
            with released(self.lock):
                examples = from_batch(batch, rewards, rows)
                # Learning no rows loads the kernels, which decisions need not wait for.
                examples.learn_into(self._posteriors, 0, 0)
                pass_rounds(self.parts[0].incumbent.posterior.drift, 0)
            self._has_batch_kernels = True
        else:
            examples = from_batch(batch, rewards, rows)
        examples.weights[:] *= self._fade(len(batch))
        done = 0
        count = len(examples.rewards)
        longest = examples.longest
        most = max(min(_MOST_AT_ONCE, _MOST_WORDS_AT_ONCE // max(longest, 1)), 1)
        pause = Pauses(self.lock)
        self._pass_rounds(rewards)
        watched = [each.posterior for each in self.regressions] if count > _MOST_AT_ONCE else []
        means = [posterior.drift.means(posterior.weights.own.count) for posterior in watched]
        while done < count:
            stop = min(done + rows_between_refits(self.parts[0].incumbent, self.hyper), count)
            while done < stop:
                self.loaded.context = None
                end = min(done + most, stop)
                done += examples.learn_into(self._posteriors, done, end)
                if done < end:
                    self._make_room_to_learn(longest)
                pause()
            self.totals.count += len(batch) * (done == count)
            self._maintain()
        for posterior, before in zip(watched, means, strict=True):
            posterior.drift.review_batch(*before)

    def _pass_rounds(self, rewards: Floats) -> None:
        """Let a round pass in each part for each reward of a batch that it will learn."""
        for number, part in enumerate(self.parts):
            rounds = int(np.count_nonzero(rewards != self.predictor.first.centre)) if number else len(rewards)
            for regression in part.regressions:
                if regression.posterior.follows_drift:
                    pass_rounds(regression.posterior.drift, rounds)

    def _fade(self, incoming: int) -> float:
        """Apply the half-life, four times per half-life. Returns the weight of the rewards to come."""
        half_life = self.setup.half_life
        age = self.totals.count + incoming - self.faded_at
        if not half_life or age < half_life / _FADES_PER_HALF_LIFE:
            return 1.0
        if self._posteriors.next_maintenance:
            self._posteriors.next_maintenance += age
        self.faded_at += age
        for regression in self.regressions:
            regression.fade(max(0.5 ** (age / half_life), 1e-12), Pauses(self.lock))
        # The mean of 2^(-age / half_life) over ages from 0 to `incoming`.
        halvings = math.log(2) * incoming / half_life
        return -math.expm1(-halvings) / halvings if incoming > 1 else 1.0

    def _maintain(self) -> None:
        """Run the refits that are due, and start or resolve restarts."""
        takeover = self.hyper.takeover
        if not (
            self.totals.shortfall >= 1
            or self.actions.next_embedding is not None
            or any(regression.is_due for regression in self.regressions)
            or any(part.is_due(takeover) for part in self.parts)
        ):
            return
        with self._unlocked():
            for part in self.parts:
                part.resolve(takeover)
            self._refit_all()

    def _refit_all(self) -> None:
        first = self.parts[0].incumbent
        is_due = first.is_due
        renew = is_due and first.has_full_history and first.has_doubled
        if (is_due or self.actions.next_embedding) and self.actions.refit(
            first.posterior, self.hyper, renew=renew
        ):
            self._follow_basis()
        if mean_has_fallen := self.totals.shortfall >= 1:
            self.totals.shortfall = 0
        # A short half-life drops the past sooner than a restart would.
        may_restart = (self.setup.half_life or math.inf) > max(
            _LONGEST_WITHOUT_RESTARTS, _PLAYS_TO_RESTART * self.setup.catalogue.active_count
        )
        rewards = self.setup.rewards if self.probit else None
        for number, part in enumerate(self.parts):
            if (
                may_restart
                and (mean_has_fallen or (part.incumbent.is_due and part.incumbent.is_mostly_novel))
                and part.may_start
            ):
                part.start(self._regression(likelihood_of(part.incumbent.posterior)))
            for regression in part.regressions:
                if (
                    regression.is_due
                    and regression in self.regressions
                    and not change_likelihood(self.parts, number, regression, self.settings, rewards)
                ):
                    refit(regression, self.settings)
        if is_due and len(self.setup.catalogue.ids) >= LARGE:
            self.top_actions.update(self.parts[0].serving.posterior)
