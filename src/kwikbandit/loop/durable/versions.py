"""Copies and snapshots of a durable bandit's model, and going back to them."""

from kwikbandit.bandit import Bandit
from kwikbandit.loop import action_changes, history, lineage, snapshots
from kwikbandit.loop.durable.base import DurableBase
from kwikbandit.loop.rule_counters import StoredCounters
from kwikbandit.loop.snapshots import Snapshot
from kwikbandit.loop.state import lock_state, refuse_while_relearning
from kwikbandit.rollout.settings import checked_rollout_settings
from kwikbandit.rollout.stages import Rollout
from kwikbandit.rules.stages import Rules


class VersionsMixin(DurableBase):
    def model(self) -> Bandit:
        """Learn every closed window, and return a copy of the model to save or evaluate.

        The copy has no rollout, and so none of the rules that need a subject.
        """
        with self._follower.lock:
            copy = self._follower.close_and_learn_all().model.copy()
        copy.reseed()
        return self._standalone(copy)

    def rebuild(self) -> Bandit:
        """Make the model again by replaying the log. On the same machine and version it equals `model()`."""
        return self._standalone(lineage.rebuild(self._follower))

    def _standalone(self, model: Bandit) -> Bandit:
        """Give a model its own rules and counts, so that it works without the database."""
        state = self._runtime.read_state()
        rule_set = state.settings.rules.updated({"subject_cap": None, "sticky": None})
        model.rollout = Rollout(checked_rollout_settings())
        model.rules = Rules(rule_set, checks_new_actions=True)
        model.rules.own_counters.meter = StoredCounters(self._database, state).meter
        return model

    def checkpoint(self) -> int:
        """Save a snapshot now, and return its number. The last ten checkpoints are kept."""
        seen = self._runtime.read_state()
        refuse_while_relearning(seen, seen.generation)
        self.catch_up()
        snapshot = self._runtime.learner.save()
        with self._database.transaction() as session:
            state = lock_state(session, self.name)
            refuse_while_relearning(state, seen.generation)
            snapshots.pin(session, state.number, snapshot)
            history.record(session, state, "checkpoint", snapshot=snapshot)
        return snapshot

    def snapshots(self) -> list[Snapshot]:
        """Return the snapshots that are kept, oldest first."""
        return snapshots.listing(self._database, self._runtime.read_state().number)

    def roll_back(self, snapshot: int) -> int:
        """Forget what was learned since a snapshot, in every process. The actions and the log stay.

        A checkpoint is taken first, so that this can itself be undone.

        Args:
            snapshot: The number of a snapshot that is kept.

        Returns:
            The number of the new snapshot.

        Examples:
            >>> with kb.connect("shop.db") as connection:
            ...     bandit = connection.bandit("home", ["boots", "sandals"], default_reward=None)
            ...     good = bandit.checkpoint()
            ...     _ = bandit.reward(bandit.choose().id, 1.0)
            ...     _ = bandit.roll_back(good)
            ...     bandit.report()["plays"].sum()
            0
        """
        state, source = self._runtime.read_state(), lineage.find(self._follower, snapshot)
        # It is read before the checkpoint, which may delete it and the changes since.
        earlier = lineage.load(self._follower, source)
        earlier.apply_changes_only(
            self._database, self._runtime.read_state(), action_changes.CHALLENGER_KINDS
        )
        self.checkpoint()
        return lineage.restart(self._follower, state.generation, source, earlier)

    def reset(self) -> int:
        """Forget all that was learned, as `roll_back` does, and return the number of the new snapshot."""
        self.checkpoint()
        return lineage.restart(self._follower, self._runtime.read_state().generation, None, None)
