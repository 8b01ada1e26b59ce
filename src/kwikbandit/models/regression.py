"""One Bayesian regression: schedules and runs the refits of its posterior.

A click model starts under the *wide prior*, whose large variances suit a context that all but determines the
click. Early on that looks just like rare clicks, and it is the costlier case to miss. Until there are enough
clicks to confirm it, its variances are not tuned, and it is only compared with the *narrow prior*.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from kwikbandit.core.arrays import Flags, Floats
from kwikbandit.core.stateful import Schema, Stateful
from kwikbandit.features.basis import CLOSED, IS_NOVEL, KERNEL, Basis, constant_basis, featurise_all
from kwikbandit.models import transfer
from kwikbandit.models.calibration import CalibrationCheck
from kwikbandit.models.context_basis import (
    InputRelevance,
    find_relevance,
    fit_contexts,
    is_curve,
    kernel_inputs,
)
from kwikbandit.models.design import DesignMatrix, Layout, MeanWeights
from kwikbandit.models.drift import Drift
from kwikbandit.models.eviction import evict_blocks
from kwikbandit.models.forgetting import affordable, fade
from kwikbandit.models.history import POSITION, REWARD, History
from kwikbandit.models.hyperparameters import Hyperparameters
from kwikbandit.models.likelihoods import Likelihood
from kwikbandit.models.links import GAUSSIAN, PROBIT
from kwikbandit.models.posterior import (
    ACTION_COLUMNS,
    BIAS_INFORMATION,
    BIAS_PRECISION,
    MAX_SLOTS,
    NOVEL_CONTEXTS,
    Posterior,
    Totals,
    action_width,
)
from kwikbandit.models.priors import Tuning, are_alike, carried, first_variances, tune
from kwikbandit.models.refilter import likeliest_variances, refilter, refilter_from_prior
from kwikbandit.models.solving import Solution, Variances, solve
from kwikbandit.models.sufficient_statistics import Statistics, UnpooledRows
from kwikbandit.models.tokens import RareTokens
from kwikbandit.models.write_back import write_solution
from kwikbandit.processes.threads import one_blas_thread

_FIRST_FIT = 8
"""The reward count of the first refit."""
_SHORTEST_PERIOD = 32
"""Later refits are at least this many rewards apart, unless the rewards have doubled."""
_HEADROOM = 4
"""`Regression.variance_cap` is this many times the variance under which the history was last learned."""
_PATIENCE = 32
"""This many novel contexts, beyond the usual share of them, trigger a new basis."""
_PERIOD_UNDER_CHANGE = 1024
"""After a covariate shift or under a half-life, refits may come this often."""
_MOST_WINDOWS_UNSOLVED = 2
"""However costly solving is, it happens once in this many windows of the history."""


class RefitSettings(NamedTuple):
    """What a refit needs to know of the bandit."""

    hyper: Hyperparameters
    with_kernel: bool
    actions: int
    action_basis: Basis
    half_life: float
    """Infinite if nothing is forgotten."""


class Regression(Stateful):
    """A posterior with its sufficient statistics and its prior variances.

    Kernels learn rewards one by one. A refit adds them to the statistics and solves for all weights. When the
    rewards have doubled, or many contexts are novel, it may also fit a new basis to the history. What the
    history no longer holds is carried over in the statistics.
    """

    saved_as = "models.Regression"
    variances: Variances

    class Saved(Schema):
        posterior: Posterior
        stats: Statistics
        variances: tuple[Floats, Floats, Floats]
        pending_fade: float
        """The fading that the next refit must apply to the statistics."""
        summed: int
        """How many rows of the history are in the statistics."""
        has_full_history: bool
        """Whether the history holds every reward."""
        solve_at: int
        """Until this many rewards, a full history is added to the statistics without solving again."""
        fitted_at: int
        """The reward count when a new basis was last considered."""
        resolved_cells: int
        """The history's `Spreads.resolved_cells` at that time."""
        patience: int
        novel_share: float
        """It takes `patience` novel contexts, beyond this usual share of them, to fit a new basis."""
        assumes_wide_prior: bool
        """Whether the wide prior is still assumed, and not yet tuned."""
        variance_cap: float
        """The most variance that the context may add to a probit score, until the next basis."""

    def __init__(
        self, likelihood: Likelihood, totals: Totals, settings: RefitSettings, *, try_wide_prior: bool = True
    ) -> None:
        hyper = settings.hyper
        posterior = Posterior()
        layout = Layout(constant_basis(), 0, settings.action_basis)
        posterior.link, posterior.centre, posterior.scale = likelihood
        posterior.noise = 1.0
        posterior.outlier = hyper.outlier
        posterior.learns_tokens = hyper.rare_tokens
        posterior.totals = totals
        posterior.actions = np.zeros((len(totals.arrivals), ACTION_COLUMNS), np.float32)
        posterior.drift = Drift(hyper)
        posterior.history = History()
        posterior.calibration = CalibrationCheck(np.zeros(0, np.int64))
        posterior.tokens = RareTokens(action_width(layout.actions))
        posterior.novel_counts = np.zeros(2, np.int64)
        posterior.next_refit = posterior.novel_limit = _FIRST_FIT
        self.posterior = posterior
        self.has_full_history = True
        # A memory with less than a play of each action could never confirm the wide prior.
        self.assumes_wide_prior = (
            try_wide_prior and likelihood.link == PROBIT and settings.half_life >= settings.actions
        )
        self.summed = 0
        self.fitted_at = self.resolved_cells = 0
        self.patience = _PATIENCE
        self.novel_share = 0.0
        self.pending_fade = 1.0
        self.solve_at = 0
        self.variance_cap = hyper.variance_cap
        stats = Statistics.empty(0, layout.size, layout.action_size)
        variances = first_variances(layout, np.ones(layout.size), hyper.narrow_prior)
        # Solving with no data gives the prior.
        solution = solve(stats, np.zeros((1, layout.action_size)), stats.no_rows(), variances, 1.0)
        self.adopt(layout, solution, stats)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"variances": tuple(self.variances)}

    def restored(self) -> None:
        posterior = self.posterior
        layout = Layout.of(self.posterior)
        self.variances = Variances(*self.variances)
        shape = (layout.size, layout.action_size)
        blocks = len(self.stats.grams)
        if not (
            self.stats.crossed_information.shape == self.variances.crossed.shape == shape
            and self.stats.grams.shape == (blocks, layout.size, layout.size)
            and blocks <= posterior.weights.own.count + 1
            and 0 <= self.summed <= posterior.history.count
        ):
            raise ValueError("the statistics and the posterior disagree")

    @property
    def has_doubled(self) -> bool:
        return self.posterior.learned >= 2 * self.fitted_at

    @property
    def has_covariate_shift(self) -> bool:
        return bool(self.posterior.novel_counts[NOVEL_CONTEXTS] > self.posterior.novel_limit)

    @property
    def is_mostly_novel(self) -> bool:
        """Whether most of the latest contexts are novel."""
        if not self.has_covariate_shift:
            return False
        history, basis = self.posterior.history, self.posterior.weights.contexts
        return bool(
            featurise_all(basis, *history.contexts(history.latest(_PATIENCE)))[1][:, IS_NOVEL].mean() > 0.5
        )

    @property
    def is_due(self) -> bool:
        return self.posterior.learned >= self.posterior.next_refit

    def adopt(
        self, layout: Layout, solution: Solution, stats: Statistics, omitted: Floats | None = None
    ) -> None:
        """Make this solution the posterior, and keep the statistics that it came from.

        `omitted` is each feature's variance from the weights that the solution leaves out.
        """
        self.stats = stats
        self.variances = solution.variances
        write_solution(
            self.posterior, layout, solution, stats, np.zeros(layout.size) if omitted is None else omitted
        )

    def fade(self, keep: float, pause: Callable[[], None]) -> None:
        """Make all the past count `keep` times as much. The shared weights follow at the next refit."""
        posterior = self.posterior
        weights = self.posterior.weights
        row = 0
        room = np.zeros((4, max(weights.own.means.shape[1], weights.block_embeddings.shape[1])), np.float32)
        while (row := fade(posterior, keep, room, row)) < len(posterior.actions):
            pause()
        if lines := posterior.tokens.crossed.count:
            posterior.tokens.crossed.weights[:lines] *= np.float32(keep)
        self.pending_fade *= keep

    @one_blas_thread()
    def refit(self, settings: RefitSettings) -> None:
        """Add the new rewards to the statistics, solve, change the basis if needed, and plan ahead.

        There are three cases. Under the wide prior, nothing is tuned, and the history is relearned in a new
        basis. If the history is full but a solve is not due, the rewards are only added to the statistics.
        Otherwise it solves, tunes the priors and considers a new basis.

        *Unpooled* rows are those of actions without a block. A full history is *thinned*: it drops two thirds
        of its older rows.
        """
        posterior, history, hyper = self.posterior, self.posterior.history, settings.hyper
        if self.pending_fade < 1:
            self.stats = self.stats.times(self.pending_fade)
            self.pending_fade = 1.0
            posterior.tokens.drop_faded_lines()
        layout, mean_weights = Layout.of(posterior), MeanWeights.of(posterior)
        doubled = self.has_doubled
        # Digits that the history has begun to keep are as new to the basis as novel contexts are.
        many_novel = self.has_covariate_shift or history.spreads.resolved_cells > self.resolved_cells
        is_full = history.count >= hyper.history_rows or history.is_full
        considers_basis = doubled or many_novel or settings.action_basis is not layout.actions
        # A young model always gets a new basis on doubling; an older one only if it lacks something.
        # The 3 / 4 leaves a margin, so that a fit just short of `new_basis_until` is the last.
        is_young = self.fitted_at < hyper.new_basis_until * 3 / 4 or self._is_wide_prior_unconfirmed(
            settings.actions, hyper
        )
        needed = many_novel or (doubled and self.has_full_history and is_young)
        if self.assumes_wide_prior and (considers_basis or is_full):
            self._refit_basis(np.ones(layout.size, bool), self.variances, settings, needed=True)
        elif not self.assumes_wide_prior:
            stats = self._with_biases(self.stats, mean_weights)
            unpooled = stats.add(history, DesignMatrix.of(posterior, layout, self.summed), mean_weights)
            if is_full and not considers_basis and posterior.learned < self.solve_at:
                # The history must be thinned, but solving is costly and can wait.
                self.stats = stats.with_unpooled(unpooled, mean_weights.shared, mean_weights.crossed)
            else:
                tuning = self._solve(
                    layout,
                    stats,
                    mean_weights,
                    unpooled,
                    self.variances,
                    settings,
                    solve_with_tuned_priors=not needed,
                )
                if considers_basis:
                    self._refit_basis(tuning.matters, tuning.variances, settings, needed=needed)
                self._relearn_if_shrunk(settings)
                self.solve_at = posterior.learned + min(
                    self._min_refit_period, _MOST_WINDOWS_UNSOLVED * hyper.history_rows
                )
        if considers_basis:
            # Back off if new bases follow each other closely.
            novel_contexts_awaited = _PATIENCE if posterior.learned > 1.1 * self.fitted_at else self.patience
            self.fitted_at, self.resolved_cells = posterior.learned, history.spreads.resolved_cells
            self.patience = _PATIENCE if doubled else 2 * novel_contexts_awaited
        if is_full:
            history.thin()
            self.summed = history.count
            self.has_full_history = False
            self.assumes_wide_prior = False
        self._plan(settings)

    def _relearn_if_shrunk(self, settings: RefitSettings) -> None:
        """Learn clicks again if they were last learned under much larger own weights than now seem likely.

        A click's target is on the scale sqrt(1 + the variance of the score) of the time when it was learned.
        Under a smaller variance, old targets would put the rates of rarely played actions far too low.
        """
        posterior, hyper = self.posterior, settings.hyper
        context_variance = float(self.variances.own[1:] @ self.stats.mean_squares[1:])
        # The cap over its headroom is the variance at the last relearning. A fall of under 0.3 is ignored.
        if not (
            self.has_full_history
            and posterior.link == PROBIT
            and context_variance < min(self.variance_cap / _HEADROOM - 0.3, 1)
        ):
            return
        layout, mean_weights = Layout.of(posterior), MeanWeights.of(posterior)
        if layout.action_size or not math.isnan(posterior.first_reward):
            return
        rows = DesignMatrix.of(posterior, layout)
        posterior.history.outcomes[rows.rows] = refilter_from_prior(posterior, layout, rows, self.variances)[
            1
        ]
        self._restart_drift(hyper)
        self.variance_cap = max(hyper.variance_cap, _HEADROOM * context_variance)
        stats = self._with_biases(Statistics.empty(0, layout.size, layout.action_size), mean_weights)
        self._solve(
            layout,
            stats,
            mean_weights,
            stats.add(posterior.history, rows, mean_weights),
            self.variances,
            settings,
        )

    def _restart_drift(self, hyper: Hyperparameters) -> None:
        drift = Drift(hyper)
        drift.reserve(len(self.posterior.weights.own.means))
        self.posterior.drift = drift

    def _is_wide_prior_unconfirmed(self, actions: int, hyper: Hyperparameters) -> bool:
        """Whether the prior is wide, but rests on too few clicks to be trusted."""
        posterior = self.posterior
        is_wide = posterior.link == PROBIT and self.variances.own @ self.stats.mean_squares > 1
        return bool(is_wide and self._clicks < hyper.wide_prior_plays * actions)

    @property
    def _clicks(self) -> int:
        history = self.posterior.history
        return int(np.count_nonzero(history.outcomes[: history.count, REWARD] > self.posterior.centre))

    @property
    def _min_refit_period(self) -> int:
        """The fewest rewards over which to spread the work of solving. An older model can wait longer."""
        weights = self.posterior.weights
        return int(weights.own.count * (4 + len(weights.active) / 4) * (1 + self.posterior.learned / 4096))

    def _plan(self, settings: RefitSettings) -> None:
        """Prepare for the rewards to come, and schedule the next refit: the costlier it is, the later."""
        posterior, hyper = self.posterior, settings.hyper
        posterior.drift.catch_up(max(self.variances.own[0], hyper.least_drift))
        posterior.follows_drift = not self.assumes_wide_prior and posterior.learned >= hyper.drift_from
        posterior.tokens.grow()
        shortest = self._min_refit_period
        period = int(max(hyper.refit_growth * posterior.learned, shortest, _SHORTEST_PERIOD))
        if self.patience > _PATIENCE:
            # After a covariate shift, refits are as frequent as for a new model.
            period = min(period, int(max(posterior.learned - self.fitted_at, shortest, _PERIOD_UNDER_CHANGE)))
        # Under a half-life, the period follows the length of the memory and not the count of all rewards.
        period = int(min(period, max(settings.half_life / 4, shortest, _PERIOD_UNDER_CHANGE)))
        period = min(
            period, hyper.history_rows - posterior.history.count, 2 * self.fitted_at - posterior.learned
        )
        posterior.next_refit = posterior.learned + max(period, 1)
        posterior.novel_counts[NOVEL_CONTEXTS] = 0
        posterior.novel_limit = self.patience + int(period * (1.5 * self.novel_share + 0.01))

    def _with_biases(self, stats: Statistics, mean_weights: MeanWeights) -> Statistics:
        """A copy of the statistics in which each new block starts with the data of its action's bias."""
        first = len(stats.grams)
        stats = stats.with_blocks(len(mean_weights.own) - 1)
        if first < len(stats.grams):
            actions = self.posterior.actions[self.posterior.owners()[first - 1 :]]
            noise = self.posterior.noise
            inherited = (
                mean_weights.shared[0] + mean_weights.block_embeddings[first:] @ mean_weights.crossed[0]
            )
            stats.grams[first:, 0, 0] = noise * actions[:, BIAS_PRECISION]
            stats.information[first:, 0] = noise * (
                actions[:, BIAS_INFORMATION] + actions[:, BIAS_PRECISION] * inherited
            )
        return stats

    def _solve(
        self,
        layout: Layout,
        stats: Statistics,
        mean_weights: MeanWeights,
        unpooled: UnpooledRows,
        variances: Variances,
        settings: RefitSettings,
        *,
        solve_with_tuned_priors: bool = True,
    ) -> Tuning:
        """Solve, tune the priors to that solution, solve again under them if asked, and adopt the result."""
        posterior, hyper = self.posterior, settings.hyper
        variances = affordable(variances, stats, settings.half_life)
        solution = solve(stats, mean_weights.block_embeddings, unpooled, variances, posterior.noise)
        tuning = Tuning(variances, np.ones(layout.size, bool), np.zeros(layout.size))
        if not self.assumes_wide_prior:
            tuning = tune(solution, posterior.actions, layout, hyper)
            if posterior.link != GAUSSIAN:
                own = tuning.variances.own[1:]
                own *= min(1, self.variance_cap / float(own @ stats.mean_squares[1:] + 1e-9))
            tuning = tuning._replace(variances=affordable(tuning.variances, stats, settings.half_life))
            # A small change of the priors can wait for the next refit.
            if solve_with_tuned_priors and not are_alike(variances, tuning.variances):
                solution = solve(
                    stats, mean_weights.block_embeddings, unpooled, tuning.variances, posterior.noise
                )
        stats = stats.with_unpooled(unpooled, solution.shared, solution.crossed)
        if len(solution.means) >= posterior.most_blocks:
            stats, block_embeddings = evict_blocks(posterior, solution, stats)
            self.has_full_history = self.assumes_wide_prior = False
            solution = solve(stats, block_embeddings, stats.no_rows(), solution.variances, posterior.noise)
        self.adopt(layout, solution, stats, tuning.omitted)
        if solve_with_tuned_priors:
            self.variances = tuning.variances
        self.summed = posterior.history.count
        return tuning

    def _refit_basis(
        self, affects_best_action: Flags, variances: Variances, settings: RefitSettings, *, needed: bool
    ) -> None:
        """Fit the basis again if that is `needed`, or if its kernel lacks inputs that have come to matter."""
        posterior, history, hyper = self.posterior, self.posterior.history, settings.hyper
        old, mean_weights = Layout.of(posterior), MeanWeights.of(posterior)
        before = DesignMatrix.of(posterior, old)
        actions = max(settings.actions, posterior.weights.own.count)
        relevant = InputRelevance({}, is_dense=self.assumes_wide_prior)
        if settings.with_kernel and old.contexts.size > 1:
            affects_best_action = affects_best_action | (
                (old.groups == KERNEL) & (self.variances.own > hyper.variance_cap)
            )
            relevant = find_relevance(
                posterior,
                before,
                mean_weights,
                affects_best_action,
                pairs=hyper.pairs and not self.assumes_wide_prior,
                hyper=hyper,
            )
        same_actions = settings.action_basis is old.actions
        # A basis from an older file does not list its fields.
        needed |= old.contexts.unlisted != CLOSED
        if not needed and same_actions and relevant.wanted <= kernel_inputs(old.contexts):
            return
        positions = int(
            min(history.entries[: history.count, POSITION].max(initial=old.positions), MAX_SLOTS - 1)
        )
        new = Layout(
            fit_contexts(posterior, relevant, actions, settings.with_kernel, hyper),
            positions,
            settings.action_basis,
        )
        self._move_to(new, before, mean_weights, variances, actions, settings)

    def _move_to(
        self,
        new: Layout,
        before: DesignMatrix,
        mean_weights: MeanWeights,
        variances: Variances,
        actions: int,
        settings: RefitSettings,
    ) -> None:
        """Carry the weights, the priors and the statistics into a new layout, and solve there."""
        posterior, history, hyper = self.posterior, self.posterior.history, settings.hyper
        old = Layout.of(posterior)
        same_actions = new.actions is old.actions
        after = DesignMatrix.of(posterior, new)
        mapping = transfer.action_map(old, new, before, after)
        moved = transfer.move_weights(mean_weights, before, after, mapping, same_actions=same_actions)
        if not same_actions:
            transfer.move_token_weights(posterior, new, mapping)
        variances = carried(variances, old, new, moved)
        if not self.has_full_history and old.contexts.unlisted == CLOSED:
            # Poor actions are now rarely played, so a late field needs a generous prior to get them tried.
            is_new = ~np.isin(new.groups, old.groups) & (np.arange(new.size) < new.contexts.linear_size)
            variances.own[is_new] = np.maximum(variances.own[is_new], (4 * hyper.usual_effect) ** 2)
        if (old.contexts.size == 1 and self.has_full_history) or old.action_size < 2 <= new.action_size:
            variances = first_variances(new, after.mean_squares, hyper.narrow_prior)
        # Rebuild the statistics from the history, on top of those of any rewards that it has dropped.
        if self.has_full_history:
            variances = self._relearn(new, after, moved, variances, actions, hyper)
            stats = self._with_biases(Statistics.empty(0, new.size, new.action_size), moved)
        else:
            stats = transfer.retired_statistics(posterior, self.stats, before, mean_weights)
            stats = transfer.move_statistics(stats, before, after, mapping, moved.crossed)
        self.variance_cap = max(
            hyper.variance_cap, _HEADROOM * float(variances.own[1:] @ after.mean_squares[1:])
        )
        self._solve(new, stats, moved, stats.add(history, after, moved), variances, settings)
        # The calibration check cuts its grids along the features that explain the most.
        strengths = (self.variances.own + self.variances.shared / 16 + 1e-9) * after.mean_squares
        plain = np.flatnonzero(~is_curve(new.contexts))[1:]
        posterior.calibration.set_axes(plain[np.argsort(-strengths[plain], kind="stable")])
        self.novel_share = float(
            featurise_all(new.contexts, *history.contexts(history.latest()))[1][:, IS_NOVEL].mean()
        )

    def _relearn(
        self,
        layout: Layout,
        rows: DesignMatrix,
        mean_weights: MeanWeights,
        variances: Variances,
        actions: int,
        hyper: Hyperparameters,
    ) -> Variances:
        """Recompute the history's Gaussian observations in a new basis, and return the variances to use.

        While a click model is young, this also chooses between the wide and the narrow prior.
        """
        posterior, outcomes, mean_squares = self.posterior, self.posterior.history.outcomes, rows.mean_squares
        searches = posterior.link == PROBIT and not layout.action_size and layout.contexts.size > 1
        # With too many actions the search would end before the wide prior had been tested.
        searches &= hyper.wide_prior_plays * actions <= hyper.search_until
        if not (
            searches
            and (posterior.learned <= hyper.search_until or self._is_wide_prior_unconfirmed(actions, hyper))
        ):
            fixed = rows.features @ mean_weights.shared + mean_weights.crossed_scores(
                rows.features, rows.embeddings
            )
            kept = outcomes[rows.rows]
            none = np.zeros(layout.size)
            outcomes[rows.rows] = refilter(posterior, layout, rows, kept, fixed, variances.own, none)[1]
            self.assumes_wide_prior = False
            return variances
        if self.assumes_wide_prior:
            variances = first_variances(layout, mean_squares, hyper.wide_prior)
        best, outcomes[rows.rows] = likeliest_variances(posterior, layout, rows, variances, actions, hyper)
        context_variance = best.own @ mean_squares
        is_early = posterior.learned < hyper.wide_prior_plays * actions
        self.assumes_wide_prior = bool(
            self.assumes_wide_prior
            and (is_early or (context_variance > 1 and self._clicks < hyper.wide_prior_clicks))
        )
        # Drift and tokens were learned on the old scale.
        self._restart_drift(hyper)
        if not 1 / 3 < context_variance / (variances.own @ mean_squares) < 3:
            posterior.tokens = RareTokens(0)
        return best
