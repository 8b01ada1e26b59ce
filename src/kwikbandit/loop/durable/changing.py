"""Reading and changing a durable bandit's actions and settings."""

from collections.abc import Iterable
from typing import Any

from kwikbandit.catalogue.ids import action_ids
from kwikbandit.core.decision import ActionId
from kwikbandit.loop import action_changes, configuring, reopening
from kwikbandit.loop.durable.base import DurableBase
from kwikbandit.loop.formats import Unlogged
from kwikbandit.loop.settings import RECIPE, Settings


class ChangingMixin(DurableBase):
    @property
    def actions(self) -> list[ActionId]:
        """The actions that may be chosen, in order of arrival."""
        return self._follower.refresh().model.actions

    def add_actions(self, actions: Any) -> None:
        """Add actions, or update their features, in every process.

        Args:
            actions: A list of ids, a mapping of ids to features, or a table whose first column is the id.

        Examples:
            >>> with kb.connect("shop.db") as connection:
            ...     bandit = connection.bandit("home", ["boots", "sandals"])
            ...     bandit.add_actions({"clogs": {"price": 40.0}})
            ...     bandit.actions
            ['boots', 'sandals', 'clogs']
        """
        self._follower.change_actions(action_changes.ADD, action_changes.pack(actions))

    def remove_actions(self, actions: Iterable[ActionId]) -> None:
        """Remove actions. Once this returns, no process answers a new request with one of them.

        Args:
            actions: Their ids. What was learned about them is kept, and their late rewards still count.
        """
        ids = action_ids(actions, "actions")
        self._follower.change_actions(action_changes.REMOVE, action_changes.pack(ids))

    def set_actions(self, actions: Any) -> None:
        """Add these actions and remove all others. Nothing that was learned is lost.

        Args:
            actions: As for `add_actions`.
        """
        self._follower.change_actions(action_changes.SET, action_changes.pack(actions))

    @property
    def settings(self) -> Settings:
        """The settings as they are stored now."""
        return self._runtime.read_state().settings

    def configure(self, *, unlogged: Unlogged | None = None, **settings: Any) -> None:
        """Change the settings that are named, in every process.

        New weights in `events`, or new fields in `ignore`, change the log, and the model is relearned from
        it before this returns.

        Args:
            unlogged: As for `forget`, if the model must be relearned.
            **settings: Any of `Settings`.

        Examples:
            >>> with kb.connect("shop.db") as connection:
            ...     bandit = connection.bandit("home", ["boots", "sandals"])
            ...     bandit.configure(reward_window=30, control=0.05)
            ...     bandit.settings.control
            0.05
        """
        fixed = {name: settings.pop(name) for name in RECIPE if name in settings}
        reopening.check_unchanged(self._database, self._runtime.read_state(), fixed, self._follower.policy)
        configuring.configure(self._follower, settings, unlogged)
