"""Trains a regression afresh on its history, when the rewards turn out to need another likelihood."""

import math

import numpy as np

from kwikbandit.core.rewards import Rewards
from kwikbandit.models.change_detection import ChangeDetector, posteriors_of
from kwikbandit.models.examples import Examples, from_history
from kwikbandit.models.history import REWARD
from kwikbandit.models.likelihoods import Likelihood, gaussian, likelihood_of, suited_likelihood
from kwikbandit.models.links import GAUSSIAN, OCCURRENCE
from kwikbandit.models.posterior import Totals
from kwikbandit.models.refitting import refit, rows_between_refits
from kwikbandit.models.regression import RefitSettings, Regression


def change_likelihood(
    parts: list[ChangeDetector],
    number: int,
    regression: Regression,
    settings: RefitSettings,
    declared: Rewards | None,
) -> bool:
    """Replace a regression if its rewards call for another likelihood. Returns whether it did.

    It belongs to `parts[number]`. Without the `declared` rewards, only square loss is considered.
    """
    posterior = regression.posterior
    rewards = posterior.history.outcomes[: posterior.history.count, REWARD]
    now = likelihood_of(posterior)
    varies_now = not math.isnan(posterior.first_reward) and rewards.min() < rewards.max()
    if varies_now:
        posterior.first_reward = math.nan
    elif not (regression.has_full_history and regression.has_doubled):
        return False
    is_first = regression is parts[0].incumbent
    wanted = gaussian(rewards, now) if now.link == GAUSSIAN else now
    if is_first and declared is not None:
        wanted = suited_likelihood(rewards, declared, now, two_parts=settings.hyper.two_parts)
    if wanted == now:
        return False
    examples = from_history(posterior.history)
    parts[number].replace(regression, _retrained(wanted, examples, posterior.totals, settings))
    if is_first:
        del parts[1:]
        parts[0] = ChangeDetector(parts[0].incumbent)
    if is_first and wanted.link == OCCURRENCE:
        amounts = examples.only(examples.rewards != wanted.centre)
        parts.append(
            ChangeDetector(_retrained(gaussian(amounts.rewards, None), amounts, posterior.totals, settings))
        )
    return True


def _retrained(
    likelihood: Likelihood, examples: Examples, totals: Totals, settings: RefitSettings
) -> Regression:
    """A new regression with this likelihood, trained on these examples."""
    regression = Regression(likelihood, totals, settings)
    done = 0
    longest = examples.longest
    # These rewards are in the totals already, so they are added to a copy.
    posteriors = posteriors_of([ChangeDetector(regression)], totals.shallow_copy(), settings.hyper.takeover)
    while done < len(examples.rewards):
        stop = min(done + rows_between_refits(regression, settings.hyper), len(examples.rewards))
        while done < stop and not regression.posterior.history.is_full:
            regression.posterior.make_room(longest)
            done += examples.learn_into(posteriors, done, stop)
        refit(regression, settings)
    if np.ptp(examples.rewards) > 0:
        regression.posterior.first_reward = math.nan
    return regression
