"""The learner: the process that holds a bandit's lease. It closes windows, learns, saves and prunes."""

import os
import socket
import time
from collections.abc import Iterator

from kwikbandit.loop import closing, journal, lift_history, periods, relearning, retention, snapshots
from kwikbandit.loop.follower import Follower
from kwikbandit.loop.replica import Replica
from kwikbandit.loop.state import State, lock_state, read_state, update_state

LEASE = 2.0
"""Seconds after a learner last renewed its lease at which another takes over."""
_LONGEST_SAVE_SECONDS = 60.0
_LONGEST_PRUNING_INTERVAL = 60.0

# When to save a snapshot.
_SAVING_SHARE = 0.05
"""The share of the learner's time that saving may take."""
_SHORTEST_INTERVAL, _MIN_AGE_WITH_FEW_EXAMPLES = 0.2, 60.0
_BYTES_PER_EXAMPLE, _BYTES_PER_SECOND = 400, 100
"""The budget of bytes that snapshots may write."""
_MAX_UNSAVED_SECONDS = 10.0
"""CPU time that a restart may have to spend on the journal. Past it, a snapshot ignores that budget."""


class Learner:
    """The lease only saves work: two learners at once would learn the same journal to the same model."""

    def __init__(self, follower: Follower) -> None:
        self.follower, self.database, self.name = follower, follower.database, follower.name
        self.identity = f"{socket.gethostname()}:{os.getpid()}:{os.urandom(3).hex()}"
        self._save_seconds = 0.0
        self._model_size = 0
        """The size of the model's file when it was last made, which can be many times the last snapshot's."""
        self._next_closing = self._next_pruning = 0.0
        self._job_steps: Iterator[None] | None = None

    def step(self, state: State) -> bool:
        """Do a little of what is due, unless another process has the lease. Returns whether more waits."""
        if self._is_leased_to_another(state):
            return False
        has_job = self._continue_abandoned_job(state)
        closing_is_due = time.monotonic() >= self._next_closing and closing.is_due(self.database, state)
        if closing_is_due or state.applied < state.position or self._wants_snapshot(state):
            return self._learn(state, closing_is_due) or has_job
        return self._prune(state) or has_job

    def _continue_abandoned_job(self, state: State) -> bool:
        """Take a step of a `relearning` job whose owner has died. Returns whether there may be more."""
        # A step that raises ends this attempt at the job.
        steps, self._job_steps = self._job_steps, None
        if steps is None and (owner := relearning.take_over(self.follower, state)):
            steps = relearning.Attempt(self.follower, owner).steps()
        for _ in steps or ():
            self._job_steps = steps
            break
        return steps is not None

    def _learn(self, state: State, closing_is_due: bool) -> bool:
        # A process that cannot load the model must fail before it takes the lease from one that can.
        replica, done = self.follower.learn_next_run()
        if not self._renew_lease(state, replica, is_idle=done and not closing_is_due):
            return False
        if done and closing_is_due:
            closing_is_due = closing.close_windows(self.database, self.name)
            self._next_closing = time.monotonic() + (0.0 if closing_is_due else closing.interval(state))
            replica, done = self.follower.learn_next_run()
        state = read_state(self.database, self.name)
        # Followers wait for this report before they learn the same windows.
        if done and not closing_is_due and not self._renew_lease(state, replica, is_idle=True):
            return False
        if self._wants_snapshot(state):
            self.save(only_if_wanted=True)
        return self._prune(state) or not done or closing_is_due

    def _is_leased_to_another(self, state: State) -> bool:
        # A lease that ends far ahead was written by a clock that has since been set back.
        return (
            state.learner != self.identity
            and state.now < state.lease_ends < state.now + LEASE + _LONGEST_SAVE_SECONDS
        )

    def _renew_lease(self, state: State, replica: Replica, *, is_idle: bool) -> bool:
        """Take or renew the lease, and report progress. Returns False if another process has it."""
        applied = replica.position
        # Writing a large snapshot must not be taken for death.
        allowance = min(2 * self._save_seconds, _LONGEST_SAVE_SECONDS - 1)
        is_fresh = state.learner == self.identity and state.lease_ends - state.now > LEASE * 2 / 3 + allowance
        if is_fresh and not (is_idle and applied != state.applied):
            return True
        lifts = lift_history.current_lifts(replica.model) if applied != state.applied else {}
        with self.database.transaction() as session:
            state = lock_state(session, self.name)
            if self._is_leased_to_another(state):
                return False
            lease_ends = state.now + LEASE + allowance
            update_state(session, state, learner=self.identity, lease_ends=lease_ends, applied=applied)
            lift_history.record(session, state, lifts)
            return True

    def release_lease(self) -> None:
        """Free the lease, so that another learner need not wait for it to end."""
        if read_state(self.database, self.name).learner != self.identity:
            return
        with self.database.transaction() as session:
            state = lock_state(session, self.name)
            if state.learner == self.identity:
                update_state(session, state, lease_ends=0.0)

    def _wants_snapshot(self, state: State) -> bool:
        """Whether a snapshot is within the budget of bytes, or is needed whatever it costs."""
        age, new_examples = state.snapshot_age, state.lessons - state.snapshot_lessons
        is_too_soon = age < max(_SHORTEST_INTERVAL, self._save_seconds / _SAVING_SHARE)
        if state.snapshot == state.position or is_too_soon or state.is_relearning:
            return False
        replica, kept_for = self.follower.replica, state.settings.retention
        if replica and replica.unsaved_seconds >= _MAX_UNSAVED_SECONDS:
            return True
        # A decision cannot be pruned until a snapshot holds it.
        if kept_for is not None and age >= kept_for:
            return True
        budget = _BYTES_PER_EXAMPLE * new_examples + _BYTES_PER_SECOND * age
        is_affordable = max(state.snapshot_size, self._model_size) <= budget
        return is_affordable and (new_examples >= journal.MAX_RUN or age >= _MIN_AGE_WITH_FEW_EXAMPLES)

    def save(self, *, only_if_wanted: bool = False) -> int:
        """Publish this process's model, unless a later one is there. Returns the latest snapshot's number."""
        with self.follower.lock:
            replica, _ = self.follower.learn_next_run()
            started, seen = time.monotonic(), self.follower.state
            position, examples, closed = replica.position, replica.examples, replica.learned_through_seq
            if position <= seen.snapshot:
                return seen.snapshot
            data = replica.model.to_bytes()
        self._model_size = len(data)
        if only_if_wanted and not self._wants_snapshot(seen):
            return seen.snapshot
        token = snapshots.upload(self.database, seen, data)
        with self.database.transaction() as session:
            state = lock_state(session, self.name)
            is_valid = state.generation == seen.generation and journal.leads_to(session, seen, state)
            is_latest = is_valid and position > state.snapshot
            if is_latest:
                snapshots.publish(session, state, token, position, examples, closed)
            else:
                snapshots.discard(session, token)
            snapshots.thin(session, state)
            periods.prune(session, state.number, state.now)
        snapshots.purge(self.database)
        self._save_seconds = time.monotonic() - started
        return position if is_latest else state.snapshot

    def _prune(self, state: State) -> bool:
        """Delete some decisions that are past retention, and free their space. Returns whether more wait."""
        kept_for = state.settings.retention
        if kept_for is None or time.monotonic() < self._next_pruning:
            return False
        more = state.pruned < state.closed and retention.prune(self.database, self.name)
        more = more or self.database.shrink()
        self._next_pruning = 0.0 if more else time.monotonic() + min(_LONGEST_PRUNING_INTERVAL, kept_for)
        return more
