"""Maintains the basis of the action features, and the catalogue's embeddings in that basis."""

from itertools import pairwise

import numpy as np

from kwikbandit.catalogue.catalogue import Catalogue
from kwikbandit.core.arrays import Ints
from kwikbandit.core.stateful import Schema, Stateful
from kwikbandit.features.basis import IS_NOVEL, constant_basis, featurise_all
from kwikbandit.features.fitting import fit_basis
from kwikbandit.features.reading import EMPTY
from kwikbandit.features.vocabulary import Sample
from kwikbandit.models.embedding import LARGE, Embedding
from kwikbandit.models.history import History
from kwikbandit.models.hyperparameters import Hyperparameters
from kwikbandit.models.posterior import NOVEL_ACTIONS, Posterior
from kwikbandit.processes.threads import one_blas_thread

_SAMPLE = 1024
"""The most catalogue rows that a basis is fitted to."""
_STEP = 4096
"""A new embedding gains this many rows at a change of the catalogue, and a sixteenth of it at a reward."""
_PATIENCE = 16
"""This many novel actions, beyond the usual share of them, trigger a new basis."""
_GROWTH = 4
"""The basis is fitted again when this many times as many actions have features."""


class ActionFeatures(Stateful):
    """The embedding in use, and the one that will replace it once all its rows are computed."""

    saved_as = "models.ActionFeatures"

    class Saved(Schema):
        embedding: Embedding
        next_embedding: Embedding | None
        """The embedding in a new basis, while it is being filled."""
        fitted_actions: int
        fitted_at: int
        """How many actions had features, and how many rewards had been learned, by the last fit."""
        novel_share: float
        """The share of recent actions that were novel even to the basis just fitted."""

    def __init__(self, catalogue: Catalogue) -> None:
        self.embedding = Embedding(catalogue, constant_basis())
        self.next_embedding: Embedding | None = None
        self.fitted_actions = 0
        self.fitted_at = 0
        self.novel_share = 0.0

    def changed(self, rows: Ints, history: History, hyper: Hyperparameters) -> bool:
        """Follow a change to these rows of the catalogue. Returns whether the basis is now another."""
        catalogue = self.embedding.catalogue
        featured = min(len(catalogue.feature_store), catalogue.kept_count)
        if featured > _GROWTH * self.fitted_actions or featured >= LARGE > self.fitted_actions:
            self.fitted_actions = featured
            self._renew(history, hyper)
        if self.next_embedding is not None:
            self.next_embedding.update(rows)
            # Moving what was learned is slow, so it waits for the next reward, when others can still decide.
            waits = history.count and len(catalogue.ids) <= _STEP
            if not waits and self._advance(_STEP + 4 * len(rows)):
                return True
        self.embedding.update(rows)
        self.embedding.advance(len(rows))
        return False

    def refit(self, posterior: Posterior, hyper: Hyperparameters, *, renew: bool) -> bool:
        """Fit a new basis if many actions were novel, or with `renew` if any was.

        Returns whether a new basis is now in use.
        """
        since = max(posterior.learned - self.fitted_at, 0)
        count = posterior.novel_counts[NOVEL_ACTIONS]
        many_novel = count > _PATIENCE + since * (1.5 * self.novel_share + 0.01)
        small = len(self.embedding.catalogue.ids) <= _STEP
        if self.next_embedding is None and (many_novel or (renew and small and count)):
            self._renew(posterior.history, hyper)
            self.fitted_at = posterior.learned
            posterior.novel_counts[NOVEL_ACTIONS] = 0
        return self._advance(_STEP if small else _STEP // 16)

    def _advance(self, rows: int) -> bool:
        """Embed this many more rows in the new basis, and switch to it if that completes it."""
        if self.next_embedding is None or not self.next_embedding.advance(rows):
            return False
        self.embedding = self.next_embedding
        self.next_embedding = None
        return True

    @one_blas_thread()
    def _renew(self, history: History, hyper: Hyperparameters) -> None:
        """Start to move to a basis for the distinct features of some of the catalogue and of the history."""
        catalogue = self.embedding.catalogue
        rng = np.random.default_rng(history.count)
        latest = history.action_features(history.latest())
        parts = [latest, history.action_features(rng.permutation(history.count)[: _SAMPLE // 4])]
        if catalogue.has_features:
            active = catalogue.active_rows()
            rows = np.sort(rng.choice(active, min(len(active), _SAMPLE), replace=False))
            parts += [Sample(seen.words, seen.starts) for _, seen in catalogue.packed_features(rows)]
        distinct = dict.fromkeys(
            words[start:end].tobytes() for words, starts in parts for start, end in pairwise(starts.tolist())
        )
        distinct.pop(EMPTY.packed, None)
        if distinct:
            starts = np.cumsum([0, *(len(packed) // 8 for packed in distinct)])
            sample = Sample(np.frombuffer(bytearray().join(distinct), np.uint64), starts)
            basis = fit_basis(sample, hyper.most_action_features, rng, curves=False, rotate=False)
            self.next_embedding = Embedding(catalogue, basis)
            self.novel_share = float(
                featurise_all(basis, *latest)[1][:, IS_NOVEL].sum() / max(len(latest.starts) - 1, 1)
            )
