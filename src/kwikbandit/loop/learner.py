"""The work of whichever process holds a bandit's lease: close windows, learn, save, tidy."""

import os
import socket
import time

from kwikbandit.loop import changes, journal, periods, snapshots
from kwikbandit.loop.follower import SHORT_TAIL, Follower
from kwikbandit.loop.state import State, lock_state, read_state, update_state

LEASE = 2.0
"""Seconds after a learner's last sign of life at which another takes over."""

_LONGEST_SAVE = 60.0
_COST_SHARE = 0.05
_SOONEST, _LATEST, _LATEST_IF_QUIET = 0.2, 10.0, 600.0
_PRUNED_AT_ONCE = 2000


class Learner:
    """The lease only saves work. Two learners at once would learn the same journal to the same model."""

    def __init__(self, follower: Follower) -> None:
        self.follower, self.database, self.name = follower, follower.database, follower.name
        self.identity = f"{socket.gethostname()}:{os.getpid()}:{os.urandom(3).hex()}"
        self._snapshot_cost = 0.0
        self._next_pruning = 0.0

    def step(self, state: State) -> bool:
        """Do a little of what is due, if no other learner is at it. Returns whether more is waiting."""
        if self._is_anothers(state):
            return False
        due = journal.last_due(self.database, state) - state.closed
        if due or state.applied < state.position or self._wants_snapshot(state):
            return self._learn(state, due)
        return self._prune(state)

    @property
    def _allowance(self) -> float:
        """Extra time on the lease, since writing a large snapshot is no sign of death."""
        return min(2 * self._snapshot_cost, _LONGEST_SAVE - 1)

    def _is_anothers(self, state: State) -> bool:
        # A lease that ends far ahead was written by a clock that has since been set back.
        return (
            state.learner != self.identity
            and state.now < state.lease_ends < state.now + LEASE + _LONGEST_SAVE
        )

    def _learn(self, state: State, due: int) -> bool:
        # A process that cannot load the model must fail before it takes the lease from one that can.
        replica, done = self.follower.learn()
        if not self._hold_lease(state, replica.position, idle=done and not due):
            return False
        if done and due and journal.close_windows(self.database, self.name):
            _, done = self.follower.learn()
        state = read_state(self.database, self.name)
        if self._wants_snapshot(state):
            self.save()
        return self._prune(state) or not done or due == journal.RUN

    def _hold_lease(self, state: State, applied: int, *, idle: bool) -> bool:
        fresh = (
            state.learner == self.identity and state.lease_ends - state.now > LEASE * 2 / 3 + self._allowance
        )
        if fresh and not (idle and applied != state.applied):
            return True
        with self.database.transaction() as session:
            state = lock_state(session, self.name)
            if self._is_anothers(state):
                return False
            ends = state.now + LEASE + self._allowance
            update_state(session, state, learner=self.identity, lease_ends=ends, applied=applied)
            return True

    def _wants_snapshot(self, state: State) -> bool:
        """Often while the model is young and changes fast, and never for more than a share of the time."""
        age, fresh = abs(state.now - state.snapshot_time), state.lessons - state.snapshot_lessons
        if state.snapshot == state.position or age < max(_SOONEST, self._snapshot_cost / _COST_SHARE):
            return False
        if fresh > SHORT_TAIL:
            return age >= _LATEST or fresh >= 0.02 * min(
                state.lessons, state.recipe.half_life or state.lessons
            )
        return age >= (_LATEST if state.changed > state.snapshot else _LATEST_IF_QUIET)

    def save(self) -> int:
        """Publish this process's model, unless a later one is there. Returns the latest snapshot's number."""
        with self.follower.lock:
            replica, _ = self.follower.learn()
            started, state = time.monotonic(), self.follower.state
            place = replica.position, replica.lessons, replica.closed
            if replica.position <= state.snapshot:
                return state.snapshot
            data = replica.model.to_bytes()
        token = snapshots.upload(self.database, state.number, data)
        with self.database.transaction() as session:
            state = lock_state(session, self.name)
            if place[0] > state.snapshot:
                snapshots.publish(session, state, token, *place)
            else:
                snapshots.discard(session, token)
            snapshots.thin(session, state)
            periods.prune(session, state.number, state.now)
        self._snapshot_cost = time.monotonic() - started
        return max(place[0], state.snapshot)

    def _prune(self, state: State) -> bool:
        """Delete some decisions that are past retention and inside a snapshot. Returns whether more wait."""
        retention = state.settings.retention
        if retention is None or state.pruned == state.closed or time.monotonic() < self._next_pruning:
            return False
        with self.database.transaction() as session:
            state = lock_state(session, self.name)
            if state.snapshot == state.position:
                sql = "UPDATE kwik_snapshots SET closed = ? WHERE bandit = ? AND position = ? AND closed < ?"
                session.send(sql, state.closed, state.number, state.snapshot, state.closed)
            kept = snapshots.listing(session, state.number)
            limit = min(kept[-1].closed, state.pruned + _PRUNED_AT_ONCE)
            young = session.run(
                "SELECT seq FROM kwik_decisions WHERE seq > ? AND seq <= ? AND time > ? ORDER BY seq LIMIT 1",
                *(state.pruned, limit, state.now - retention),
            )
            last = young[0][0] - 1 if young else limit
            if last > state.pruned:
                base = next(each.number for each in kept if each.number >= state.base and each.closed >= last)
                changes.prune_catalogues(session, state.number, state.pruned + 1)
                session.send("DELETE FROM kwik_decisions WHERE seq > ? AND seq <= ?", state.pruned, last)
                # Rolling back to a snapshot needs every change of actions since.
                session.send(
                    "DELETE FROM kwik_journal WHERE bandit = ? AND position <= ? "
                    "AND (actions IS NULL OR position <= ?)",
                    *(state.number, base, kept[0].number),
                )
                update_state(session, state, pruned=last, base=base)
        more = bool(last - state.pruned == _PRUNED_AT_ONCE)
        self._next_pruning = 0.0 if more else time.monotonic() + min(60.0, retention)
        return more

    def resign(self) -> None:
        """Save what would take the next learner a while to learn again, and free the lease."""
        state, replica = read_state(self.database, self.name), self.follower.replica
        if state.learner != self.identity:
            return
        if replica is not None and replica.exact and replica.lessons - state.snapshot_lessons > SHORT_TAIL:
            self.save()
        with self.database.transaction() as session:
            state = lock_state(session, self.name)
            if state.learner == self.identity:
                update_state(session, state, lease_ends=0.0)
