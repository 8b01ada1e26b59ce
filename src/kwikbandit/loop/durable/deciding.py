"""Choosing actions and taking rewards: the calls that go through group commit."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, overload

from kwikbandit.core.decision import Action, Decision, Slate
from kwikbandit.core.rewards import Rewards
from kwikbandit.features.tables import read_contexts
from kwikbandit.loop.decision_records import decide_slots, reusable
from kwikbandit.loop.durable.base import DurableBase
from kwikbandit.loop.errors import UnavailableError
from kwikbandit.loop.follower import FEW_EXAMPLES
from kwikbandit.loop.writes import Decider, DecisionCall, Outcome, Write, as_batch, result_of
from kwikbandit.rollout.baselines import read_baselines
from kwikbandit.rules.settings import by_row


class DecisionList(list[Decision]):
    """A list of stored decisions, which gives their `actions` and `ids` as a `Batch` does.

    Examples:
        >>> with kb.connect("shop.db") as connection:
        ...     bandit = connection.bandit("home", ["boots", "sandals"])
        ...     decisions = bandit.choose_many([{"age": 31}, {"age": 58}])
        ...     outcomes = bandit.reward_many(decisions.ids, [1, 0])
        >>> [outcome.value for outcome in outcomes]
        ['accepted', 'accepted']
    """

    @property
    def actions(self) -> list[Action]:
        """Each decision's action."""
        return [decision.action for decision in self]

    @property
    def ids(self) -> list[str]:
        """Each decision's id."""
        return [decision.id for decision in self]


class DecidingMixin(DurableBase):
    @overload
    def choose(
        self,
        context: Any = None,
        *,
        among: Any = None,
        exclude: Any = None,
        k: None = None,
        baseline: Any = None,
        value: Any = None,
        cost: Any = None,
        id: str | None = None,
        defer: bool = False,
    ) -> Decision: ...

    @overload
    def choose(
        self,
        context: Any = None,
        *,
        among: Any = None,
        exclude: Any = None,
        k: int,
        baseline: Any = None,
        value: Any = None,
        cost: Any = None,
        id: str | None = None,
        defer: bool = False,
    ) -> Slate: ...

    def choose(
        self,
        context: Any = None,
        *,
        among: Any = None,
        exclude: Any = None,
        k: int | None = None,
        baseline: Any = None,
        value: Any = None,
        cost: Any = None,
        id: str | None = None,
        defer: bool = False,
    ) -> Decision | Slate:
        """Pick an action as `Bandit.choose` does, and store the decision before returning it.

        Args:
            context: What is known about the request.
            among: The ids to pick from, or a mapping of ids to their features for this request.
            exclude: Ids not to pick.
            k: How many slots to fill, up to 100. With this the result is a `Slate`.
            baseline: What today's rule would show.
            value: Maps ids to what a unit of their reward is worth.
            cost: Maps ids to what choosing them costs.
            id: An id of your own, of up to 256 printable characters. Asking again with the same id returns
                the stored decision, whose `removed` is true if its action has been removed since.
            defer: Whether the decision counts only if `activate` is called within its reward window.

        Examples:
            >>> with kb.connect("shop.db") as connection:
            ...     bandit = connection.bandit("home", ["boots", "sandals"])
            ...     first, retry = bandit.choose(id="request-81"), bandit.choose(id="request-81")
            ...     retry.id, retry.action == first.action
            ('request-81', True)
        """
        self._runtime.serving_model()
        decider = _decider(context, reusable(among), reusable(exclude), k, baseline, value, cost)
        [write] = self._runtime.committer.decide_all([(decider, id, defer)])
        return write.decisions()[0] if k is None else Slate(tuple(write.decisions()))

    def choose_many(
        self,
        contexts: Any,
        *,
        among: Any = None,
        exclude: Any = None,
        baseline: Any = None,
        value: Any = None,
        cost: Any = None,
    ) -> DecisionList:
        """Make one decision for each context, and store them all in one commit or none at all.

        Args:
            contexts: A table, a 2-D array or a list of contexts.
            among: The ids to pick from, or a mapping of ids to their features for this request.
            exclude: Ids not to pick.
            baseline: As for `choose`, or a list of one for each row.
            value: As for `choose`, or a list of one for each row.
            cost: As for `choose`, or a list of one for each row.

        Returns:
            A list of decisions, which also has their `actions` and `ids`.

        Examples:
            >>> with kb.connect("shop.db") as connection:
            ...     bandit = connection.bandit("home", ["boots", "sandals"])
            ...     bandit.choose_many([{"age": 31}, {"age": 58}], among=["boots"]).actions
            ['boots', 'boots']
        """
        space, rows = self._runtime.serving_model().setup.space, read_contexts(contexts)
        among, exclude, count = reusable(among), reusable(exclude), len(rows)
        baselines = read_baselines(baseline, count, space, "a row")
        values = by_row("value", value, count) or [value] * count
        costs = by_row("cost", cost, count) or [cost] * count
        requests: list[DecisionCall] = [
            (_decider(rows.value(n), among, exclude, None, baselines[n], values[n], costs[n]), None, False)
            for n in range(count)
        ]
        return DecisionList(write.decisions()[0] for write in self._runtime.committer.decide_all(requests))

    def reward(
        self, id: str, reward: float | None = None, *, event: str | None = None, receipt: str | None = None
    ) -> Outcome:
        """Store a decision's reward, from any process. It is learned when the decision's window closes.

        Args:
            id: The decision's id.
            reward: The reward, or the value of the `event`, which is 1 by default.
            event: One of the names in the setting `events`.
            receipt: A name for this reward, which makes a retry safe where rewards are summed.

        Returns:
            "accepted", "duplicate", "late", "early" or "unknown".

        Examples:
            >>> with kb.connect("shop.db") as connection:
            ...     bandit = connection.bandit("home", ["boots", "sandals"], events={"purchase": 0.1})
            ...     decision = bandit.choose()
            ...     print(bandit.reward(decision.id, 59.0, event="purchase"))
            accepted
        """
        return self._commit([self._runtime.committer.prepare_reward(id, reward, receipt, event=event)])[0]

    def reward_many(
        self, ids: Iterable[str], rewards: Any = None, *, event: str | None = None
    ) -> list[Outcome]:
        """Store a reward for each id, in one commit, and return their outcomes.

        Args:
            ids: The decisions' ids.
            rewards: One reward for each id. With an `event`, its values, which are 1 by default.
            event: One of the names in the setting `events`.
        """
        ids, prepare = list(ids), self._runtime.committer.prepare_reward
        scale = self._follower.state.recipe.rewards if event is None else Rewards("real")
        given = [1.0] * len(ids) if rewards is None and event is not None else rewards
        pairs = zip(ids, scale.check_many(given, len(ids)).tolist(), strict=True)
        return self._commit(as_batch([prepare(*pair, event=event) for pair in pairs]))

    def activate(self, id: str) -> Outcome:
        """Say that a deferred decision, with all of its slots, was shown.

        Args:
            id: The decision's id.
        """
        return self._commit([self._runtime.committer.prepare_activation(id)])[0]

    def _commit(self, writes: Sequence[Write]) -> list[Outcome]:
        follower, has_examples = self._follower, self._runtime.committer.commit(writes)
        # Rewards that are learned on arrival should reach the caller's next decision, so this thread learns
        # them, unless another is learning already.
        if has_examples and follower.replica and follower.lock.acquire(blocking=False):
            try:
                with suppress(UnavailableError):
                    follower.refresh(FEW_EXAMPLES)
            finally:
                follower.lock.release()
        return list(map(result_of, writes))


def _decider(*request: Any) -> Decider:
    """Bind the arguments of `decide_slots` that come from the caller."""
    return lambda replica, settings: decide_slots(replica, settings, *request)
