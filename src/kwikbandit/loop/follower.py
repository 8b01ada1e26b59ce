"""Keeping this process's replica of a model up to date with the journal."""

import contextlib
import logging
import math
import threading
import time

from msgspec import structs
from xxhash import xxh3_64_intdigest

from kwikbandit.bandit import Bandit
from kwikbandit.core.errors import InputError, brief
from kwikbandit.loop import action_changes, catalogue_history, closing, history, journal, snapshots
from kwikbandit.loop.database import Database, Queries, Session
from kwikbandit.loop.deadlines import new_deadline
from kwikbandit.loop.errors import UnavailableError
from kwikbandit.loop.formats import ActionChange, write_document
from kwikbandit.loop.replica import Replica
from kwikbandit.loop.settings import Settings
from kwikbandit.loop.state import State, lock_state, read_state, update_state
from kwikbandit.protocol.policy import Policy
from kwikbandit.rules import feasibility
from kwikbandit.rules.settings import RuleSet

FEW_EXAMPLES = 25
"""So few can be learned without keeping a caller waiting."""

_LEARNING_SHARE = 0.05
"""The share of the time for which a follower may learn in the background."""
_LONGEST_REST_SECONDS = 2.0
_LARGE_BACKLOG, _SNAPSHOT_WAIT_SECONDS = 250, 2.0
_LEARNER_WAIT_SECONDS = 0.5
logger = logging.getLogger("kwikbandit")


class Follower:
    """Loads the model when first needed, then learns the journal, and loads any snapshot that is ahead."""

    def __init__(self, database: Database, state: State, policy: Policy | None) -> None:
        self.database, self.name, self.policy = database, state.name, policy
        self.state = state
        """The bandit's row, as of the latest change that `replica` has."""
        self.reset()

    def reset(self) -> None:
        """Drop the replica, as a forked process must, or it would repeat its parent's draws."""
        self.lock = threading.RLock()
        """Held while the replica is advanced or replaced. Decisions do not need it."""
        self.replica: Replica | None = None
        self._process_number = self._loads = 0
        self._rest_until = 0.0
        self._behind_since = self._learner_wait_ends = math.inf
        self._exposure_seen = 0.0, 0

    def background_step(self, state: State) -> None:
        """Do in the background what `state` calls for."""
        replica = self.replica
        if replica is None:
            return
        if (state.exposure, state.closed) != self._exposure_seen:
            replica.update_pending_exposure(self.database, state)
            self._exposure_seen = state.exposure, state.closed
        if state.revision != self.state.revision:
            self.refresh()
        elif state.snapshot > replica.position:
            self.refresh(FEW_EXAMPLES)
        elif (state.position, state.journal_nonce) == (replica.position, self.state.journal_nonce):
            self._behind_since = self._learner_wait_ends = math.inf
        else:
            self._learn_sparingly(state, state.lessons - replica.examples)

    def _learn_sparingly(self, state: State, backlog: int) -> None:
        """Learn for a small share of the time, so that deciding keeps the rest."""
        now = time.monotonic()
        self._behind_since = min(self._behind_since, now)
        # Loading a snapshot is far cheaper than learning a large backlog. One comes in time only if traffic
        # is heavy for the model's size (see `learner`), so the wait is bounded.
        awaits_snapshot = backlog > _LARGE_BACKLOG and now < self._behind_since + _SNAPSHOT_WAIT_SECONDS
        if now >= self._rest_until and not awaits_snapshot and not self._awaits_learner(state, now):
            started, self._learner_wait_ends = time.thread_time(), math.inf
            self.learn_next_run()
            rest = (time.thread_time() - started) / _LEARNING_SHARE
            self._rest_until = time.monotonic() + min(rest, _LONGEST_REST_SECONDS)

    def _awaits_learner(self, state: State, now: float) -> bool:
        """Whether to let the learner finish the latest windows first.

        Every copy of a model refits at the same example. If the learner and a follower did so at once, they
        could take all the cores from requests. Rewards that are learned on arrival are not held back.
        """
        is_learning = state.applied < state.position and state.now < state.lease_ends
        if not is_learning or state.settings.default_reward is None:
            return False
        self._learner_wait_ends = min(self._learner_wait_ends, now + _LEARNER_WAIT_SECONDS)
        return now < self._learner_wait_ends

    def refresh(self, max_backlog: int = journal.MAX_RUN) -> Replica:
        """Take the latest snapshot, settings and actions, and any later examples up to `max_backlog`.

        A larger backlog is left unlearned, except on the first load.
        """
        deadline = new_deadline()
        with self.lock:
            self._claim_process_number(deadline)
            return self._refresh(self.database, read_state(self.database, self.name), max_backlog)

    def _refresh(self, queries: Queries, state: State, max_backlog: int) -> Replica:
        replica, is_first = self._usable_replica(queries, state), self.replica is None
        if replica is None:
            replica, state = self._load(queries, state)
        if replica.is_in_order and (is_first or state.lessons - replica.examples <= max_backlog):
            while not replica.advance(queries, state):
                pass
        replica.apply_changes_only(queries, state)
        replica.update_pending_exposure(queries, state)
        self.replica, self.state = replica, state
        return replica

    def _usable_replica(self, queries: Queries, state: State) -> Replica | None:
        """Return the replica, unless a snapshot is ahead of it or the database has lost what it learned."""
        replica = self.replica
        if replica is None or state.snapshot > replica.position or state.generation != self.state.generation:
            return None
        if not journal.leads_to(queries, self.state, state):
            logger.warning(
                "The bandit %s has lost its latest commits, so its model is reloaded.", brief(self.name)
            )
            self.replica = None
            return None
        if state.snapshot != self.state.snapshot:
            replica.unsaved_seconds = 0.0
        # Whatever is learned from here on, even in part, belongs to this version of the journal.
        self.state = self.state.replace(
            position=state.position, journal_nonce=state.journal_nonce, snapshot=state.snapshot
        )
        return replica

    def learn_next_run(self) -> tuple[Replica, bool]:
        """Learn the journal's next entries in order. Returns the replica, and whether it has them all."""
        deadline = new_deadline()
        with self.lock:
            self._claim_process_number(deadline)
            state = read_state(self.database, self.name)
            replica = self._usable_replica(self.database, state)
            if replica is None or not replica.is_in_order:
                replica, state = self._load(self.database, state)
            done = replica.advance(self.database, state)
            # A model that lacks a change of actions must not serve in the place of one that has it.
            while not done and replica.position < state.changed:
                done = replica.advance(self.database, state)
            replica.last_change_position = state.changed
            if state.settings.max_loss is not None:
                # The row is read again, to count the decisions that were made during a slow refit.
                replica.update_pending_exposure(self.database, read_state(self.database, self.name))
            self.replica, self.state = replica, state
            return replica, done

    def close_and_learn_all(self) -> Replica:
        """Close the windows that have ended by now, and learn them."""
        goal = read_state(self.database, self.name)
        head = goal.head
        while goal.closed < head and closing.is_due(self.database, goal):
            closing.close_windows(self.database, self.name)
            goal = read_state(self.database, self.name)
        while True:
            replica, done = self.learn_next_run()
            if done or replica.position >= goal.position:
                return replica

    def change_actions(
        self, kind: str, change: ActionChange, declared: str | None = None, upcoming: Settings | None = None
    ) -> None:
        """Try a change of actions or challengers on the replica, and add it to the journal if it is accepted.

        `declared` is the digest of actions that were given on opening. `upcoming` are settings that are about
        to be stored, which the change must suit in place of the present ones.
        """
        deadline = new_deadline()
        with self.lock, contextlib.ExitStack() as held:
            self._claim_process_number(deadline)
            model, present = self.refresh().model, self.state.settings
            _check_rules_allow(model, kind, change, present, upcoming or present)
            with self.database.transaction(deadline) as session:
                before = lock_state(session, self.name)
                replica = self._refresh(session, before, FEW_EXAMPLES)
                difference = action_changes.difference(kind, change, replica.actions)
                # No decision may see the change before it is on disk, and if the commit fails the replica
                # stays dropped.
                held.enter_context(replica.model._write_lock)
                held.enter_context(replica.lock)
                self.replica = None
                try:
                    replica.change(kind, change, before.position + 1)
                except InputError:
                    self.replica = replica
                    raise
                after = _store_change(session, before, kind, change, declared)
                catalogue_history.record(session, after, replica.model, difference)
            if replica.position == before.position:
                replica.position = after.position
            else:
                replica.is_in_order = False
            self.replica, self.state = replica, after

    def _load(self, queries: Queries, state: State) -> tuple[Replica, State]:
        """Load the latest snapshot, and return it with a state that is no older."""
        try:
            replica = Replica.load(queries, snapshots.listing(queries, state.number)[-1], self.policy)
        except UnavailableError:
            # The learner may have deleted that one meanwhile.
            replica = Replica.load(queries, snapshots.listing(queries, state.number)[-1], self.policy)
        seed, self._loads, self._behind_since = state.recipe.seed, self._loads + 1, math.inf
        stream = f"{seed} {self._process_number} {self._loads}".encode()
        replica.model.reseed(None if seed is None else xxh3_64_intdigest(stream) >> 8)
        later = read_state(queries, self.name)
        return (replica, later) if later.generation == state.generation else self._load(queries, later)

    def _claim_process_number(self, deadline: float) -> None:
        """Number this process, so that seeded draws repeat between runs but not between processes."""
        if self.state.recipe.seed is not None and not self._process_number:
            with self.database.transaction(deadline) as session:
                state = lock_state(session, self.name)
                update_state(session, state, processes=state.processes + 1)
            self._process_number = state.processes + 1


def _check_rules_allow(
    model: Bandit, kind: str, change: ActionChange, present: Settings, upcoming: Settings
) -> None:
    """Refuse new actions with which the rules could not be kept."""
    if kind not in (action_changes.ADD, action_changes.SET) or upcoming.rules == RuleSet():
        return
    offer = action_changes.resulting_offer(model, kind, change)
    feasibility.check_arrivals(upcoming.rules.as_settings(), model.actions, offer)
    if upcoming.rules == present.rules:
        feasibility.check_actions(upcoming.rules.as_settings(), offer)
    else:
        feasibility.check_rules(upcoming.rules, upcoming.rollout, offer)


def _store_change(
    session: Session, state: State, kind: str, change: ActionChange, declared: str | None
) -> State:
    after = journal.append_change(session, state, kind, change)
    history_kind, details = action_changes.describe(kind, change)
    history.record(session, state, history_kind, **details)
    if declared is not None:
        update_state(session, state, declared=declared, declared_at=after.position)
    if kind == action_changes.PROMOTE:
        update_state(session, state, recipe=write_document(structs.replace(state.recipe, promoted=True)))
    return after
