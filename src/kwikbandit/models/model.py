"""The reward model as Python sees it: a belief, its history, and the reviews that keep it fitted."""

import math

import numpy as np

from kwikbandit.core.arrays import Floats, Ints, with_room
from kwikbandit.core.decision import Batch
from kwikbandit.core.policy import Setup
from kwikbandit.core.stateful import Stateful
from kwikbandit.features.basis import locate_all
from kwikbandit.features.reading import EMPTY
from kwikbandit.features.tables import ListedContexts
from kwikbandit.models.bases import Shape, fit_contexts, fit_traits, trait_sample
from kwikbandit.models.belief import BIAS, BLOCK, Belief
from kwikbandit.models.embedding import LARGE, Embedding
from kwikbandit.models.history import REWARD, ROW, History
from kwikbandit.models.intake import DUE, HISTORY_WORDS, UNREADY, Intake, take_many
from kwikbandit.models.pooling import pool
from kwikbandit.models.priors import tune_priors
from kwikbandit.models.relearning import is_hopeful, judged_from, relearn
from kwikbandit.models.scale import fit_link, is_outlandish, rescale, scale_for
from kwikbandit.models.staleness import has_lost_sight
from kwikbandit.models.storage import first_belief, free_blocks, grow_sparse, make_room
from kwikbandit.models.transfer import rebase

_CAPACITY = 4096
_FIRST_FIT = 8
_PATIENCE = 32
_REVIEW_PERIOD, _LONGEST_PERIOD = 256, 4096
_EMBEDDING_STEP, _EMBEDDING_PERIOD = 4096, 16
"""A new embedding gains this many rows after each so many rewards."""
_FAVOURITES = 128
_POOLING_GROWTH = 1.2
_OUTGROWN, _LEAST_FITTED_NOISE = 1.5, 0.5


class RewardModel(Stateful):
    """Expected rewards with their uncertainty, for the actions of one catalogue.

    While the history holds every reward, the bases are fitted again each time that it doubles, and
    all is learned afresh. After that only the priors keep being tuned, unless contexts or actions
    stray from what the bases know; then the belief is carried over to new ones.
    """

    def __init__(self, setup: Setup, shape: Shape) -> None:
        self.setup, self.shape = setup, shape
        intake = self.intake = Intake()
        intake.belief, intake.history = first_belief(setup, probit=shape.probit), History()
        intake.next_review, intake.only_reward = _FIRST_FIT, math.nan if setup.rewards.bounded else math.inf
        self.capacity = int(min(_CAPACITY, max(8 * (setup.half_life or math.inf), 256)))
        """How many rewards are learned afresh at most."""
        self.complete = True
        """Whether the history holds every reward."""
        self.next_fit = _FIRST_FIT
        self.fitted_at = self.pooled_at = self.fitted_actions = 0
        self.fitted_noise = 1.0
        self.usual_novelty = np.zeros((2, 2))
        """What `belief.novelties` gains a row if nothing changes."""
        self.patience = _PATIENCE
        """How many unusual rows it takes to fit again."""
        self.embedding = Embedding(setup.catalogue, self.belief.traits)
        self.coming: Embedding | None = None
        """The embedding in a new basis, while it is being filled."""
        self.favourites: Ints = np.zeros(0, np.int64)

    @property
    def belief(self) -> Belief:
        return self.intake.belief

    @property
    def history(self) -> History:
        return self.intake.history

    def restored(self) -> None:
        rows = self.history.entries[: self.history.count, ROW]
        count, belief = len(self.setup.catalogue.ids), self.belief
        if not (
            np.all((rows >= -1) & (rows < count))
            and np.all((self.favourites >= 0) & (self.favourites < count))
            and self.embedding.traits is belief.traits
            and self.embedding.done == count < len(belief.actions)
        ):
            raise ValueError("the model and its catalogue disagree")

    def actions_changed(self, rows: Ints) -> None:
        catalogue = self.setup.catalogue
        if len(self.belief.actions) <= len(catalogue.ids):
            self.belief.actions = with_room(self.belief.actions, len(catalogue.ids) + 1)
        featured = min(len(catalogue.mapped) + sum(map(len, catalogue.tables.values())), len(catalogue.ids))
        if featured > 4 * self.fitted_actions or featured >= LARGE > self.fitted_actions:
            self.fitted_actions, self.coming = featured, None
            self._renew_traits()
        older = self.embedding
        if self.coming is not None:
            self.coming.update(rows)
            self._refit(contexts=False, budget=_EMBEDDING_STEP + 4 * len(rows))
            self._plan_review()
        if self.embedding is older:
            self.embedding.update(rows)
            self.embedding.advance(len(rows))

    def proven_rows(self) -> Ints:
        """Actions that their own rewards speak for: the favourites, and those that did well just now."""
        history, belief = self.history, self.belief
        latest = history.latest()
        rows = history.entries[latest, ROW]
        good = history.outcomes[latest, REWARD] > belief.centre + belief.scale * belief.moments[0]
        return np.concatenate([self.favourites, rows[good & (rows >= 0)]])

    def _choose_favourites(self) -> None:
        belief, rows = self.belief, np.unique(self.proven_rows())
        blocks = belief.actions[rows, BLOCK].astype(np.int64)
        merits = belief.actions[rows, BIAS]
        merits[blocks > 0] = belief.own.means[blocks[blocks > 0] - 1, 0]
        self.favourites = rows[np.argsort(-merits, kind="stable")[:_FAVOURITES]]

    def learn_many(self, batch: Batch, rewards: Floats) -> None:
        contexts, row_of = batch.contexts, self.setup.catalogue.row_of
        features = ListedContexts([seen or EMPTY for seen in batch.features or [None] * len(batch.distinct)])
        rows = np.array([row_of.get(action, -1) for action in batch.distinct], np.int64)
        codes = np.array(batch.codes, np.int64)
        positions = (
            np.zeros(len(batch), np.int64) if batch.positions is None else np.array(batch.positions, np.int64)
        )
        packed, done = [(seen.words, seen.starts) for seen in (contexts, features)], 0
        while done < len(batch):
            done, status = take_many(self.intake, packed[0], packed[1], rows, codes, positions, rewards, done)
            if status == UNREADY:
                words = np.diff(contexts.starts[done : done + 2]) + np.diff(features.starts).max()
                self.prepare(int(words[0]), float(rewards[done]))
            elif status == DUE:
                self.review()

    def prepare(self, words: int, reward: float) -> None:
        """Get ready for a reward that a kernel would not take."""
        make_room(self.belief, words)
        self.history.make_room(words)
        intake = self.intake
        if intake.only_reward == math.inf:
            self.belief.centre = intake.only_reward = reward
        elif abs(reward - intake.only_reward) > 0 or is_outlandish(self.belief, reward):
            rescale(self.belief, scale_for(self.belief, reward))
            intake.only_reward = math.nan

    def review(self) -> None:
        """Do whatever upkeep is due."""
        if self.belief.upheaval:
            self._start_over()
        belief, history = self.belief, self.history
        if belief.noise > _OUTGROWN * self.fitted_noise:
            rescale(belief, belief.scale * math.sqrt(belief.noise / self.fitted_noise))
            belief.noise = self.fitted_noise
        full = history.used >= HISTORY_WORDS or self._rows_until_full() <= 0
        doubled, strayed = belief.learned >= self.next_fit, self._has_strayed()
        if not self.complete and has_lost_sight(belief.contexts, history):
            history.keep(history.latest())
            strayed[0] = True
        afresh = self.complete and (any(strayed) or doubled or full)
        if strayed[1] or (afresh and len(self.setup.catalogue.ids) <= _EMBEDDING_STEP):
            self._renew_traits()
        self._refit(contexts=afresh or strayed[0], budget=_EMBEDDING_STEP)
        if belief is self.belief and belief.learned >= _POOLING_GROWTH * self.pooled_at:
            self._pool()
        if doubled and not afresh:
            tune_priors(belief)
        if doubled:
            self.next_fit, self.patience = 2 * belief.learned, _PATIENCE
        elif any(strayed):
            self.patience *= 2
        if full:
            history.thin()
            self.complete = False
        grow_sparse(self.belief)
        free_blocks(self.belief)
        if len(self.setup.catalogue.ids) >= LARGE:
            self._choose_favourites()
        self._plan_review()

    def _start_over(self) -> None:
        """Learn only the rewards since an upheaval, after which the old ones and their scale mislead."""
        history = self.history
        history.keep(np.arange(max(history.count - self.belief.upheaval * 3 // 4, 0), history.count))
        self.complete = True
        self._refit(contexts=True, budget=0)
        self.next_fit, self.intake.next_review = 2 * history.count, 0

    def _pool(self) -> None:
        # Hopeful actions must not take after the favourite, or they would never find their niches.
        if not is_hopeful(self.belief, self.belief.traits, self.setup.catalogue.active_count):
            pool(self.belief, self.history, self.embedding.vectors)
        self.pooled_at = self.belief.learned

    def _rows_until_full(self) -> int:
        return self.capacity * (1 if self.complete else 2) - self.history.count

    def _plan_review(self) -> None:
        learned, large = self.belief.learned, len(self.setup.catalogue.ids) >= LARGE
        period = _REVIEW_PERIOD if large else min(max(learned // 16, _REVIEW_PERIOD), _LONGEST_PERIOD)
        due = learned + (period if self.coming is None else _EMBEDDING_PERIOD)
        filled = learned + self._rows_until_full()
        pending = self.intake.next_review if self.intake.next_review > learned else due
        self.intake.next_review = min(self.next_fit, due, filled, pending)

    def _has_strayed(self) -> list[bool]:
        """Whether contexts, and whether actions, have often been new to their basis."""
        allowed = self.patience + (self.belief.learned - self.fitted_at) * (1.5 * self.usual_novelty + 0.02)
        return list(np.any(self.belief.novelties > allowed, axis=1))

    def _renew_traits(self) -> None:
        """Start to move the catalogue to a new basis, unless that is under way."""
        catalogue = self.setup.catalogue
        if self.coming is None:
            traits = fit_traits(self.belief, self.history, catalogue, keep_tokens=not self.complete)
            self.coming = None if traits is self.belief.traits else Embedding(catalogue, traits)
            self.belief.novelties[1] = 0

    def _refit(self, *, contexts: bool, budget: int) -> None:
        """Move to a new basis of contexts if asked, and of actions if `budget` rows complete it."""
        belief, history, catalogue = self.belief, self.history, self.setup.catalogue
        if self.coming is not None and self.coming.advance(budget):
            self.embedding, self.coming = self.coming, None
        elif not contexts:
            return
        actions, basis = catalogue.active_count, belief.contexts
        if contexts:
            basis = fit_contexts(belief, history, actions, self.shape, keep_tokens=not self.complete)
        if self.complete:
            fit_link(belief, history, may_be_probit=self.shape.probit)
            belief = self.intake.belief = relearn(belief, history, basis, self.embedding.traits, actions)
            self._pool()
            if belief.learned >= judged_from(belief, belief.traits, actions):
                tune_priors(belief)
            self.fitted_noise = max(belief.noise, _LEAST_FITTED_NOISE)
        else:
            seen = history.contexts(np.arange(history.count))
            rebase(belief, basis, self.embedding.traits, seen, trait_sample(belief, history, catalogue))
        if history.count:
            latest = history.latest()
            samples = (
                (belief.contexts, history.contexts(latest)),
                (belief.traits, history.action_features(latest)),
            )
            notes = np.array([locate_all(basis, *sample)[1] for basis, sample in samples])
            self.usual_novelty = np.mean(notes[:, :, 1:] > 0, axis=1)
        self.fitted_at, belief.novelties[:] = belief.learned, 0
