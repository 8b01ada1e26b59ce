"""A durable bandit's lift and challengers."""

from kwikbandit.bandit import Bandit
from kwikbandit.core.checks import number
from kwikbandit.loop import action_changes
from kwikbandit.loop.durable.versions import VersionsMixin
from kwikbandit.protocol.policy import Policy
from kwikbandit.rollout.challengers import check_name
from kwikbandit.rollout.lift import Lift


class ExperimentsMixin(VersionsMixin):
    def lift(self, challenger: str | None = None) -> Lift:
        """Learn every closed window, and return the lift over the control group.

        Args:
            challenger: The name of a challenger, to return its lift over the present model instead.
        """
        return self._follower.close_and_learn_all().configured(self._follower.state.settings).lift(challenger)

    @property
    def challengers(self) -> dict[str, float]:
        """The share of each challenger that is running."""
        return self._follower.refresh().model.challengers

    def challenge(self, name: str, model: Bandit | Policy | str | None = None, *, share: float = 0.1) -> None:
        """Give part of the traffic to another model, in every process.

        Args:
            name: The challenger's name, which becomes the `group` of its decisions.
            model: A bandit, or a policy to start untrained. Leave it out to change a running one's share.
            share: Its share of the traffic outside any control group.

        Examples:
            >>> with kb.connect("shop.db") as connection:
            ...     bandit = connection.bandit("home", ["boots", "sandals"])
            ...     bandit.challenge("v2", "linear", share=0.2)
            ...     bandit.challengers
            {'v2': 0.2}
        """
        share = number("share", share, 0, 1, strict=True)
        champion = self._follower.refresh().configured(self._follower.state.settings)
        challenger = None if model is None else champion._make_challenger(model)
        change = action_changes.pack_challenge(name, share, challenger)
        self._follower.change_actions(action_changes.CHALLENGE, change)

    def promote(self, name: str) -> None:
        """Put a challenger in the place of the present model. A checkpoint is taken first, for `roll_back`.

        Args:
            name: The challenger's name.
        """
        if check_name(name) in self.challengers:
            self.checkpoint()
        self._follower.change_actions(action_changes.PROMOTE, action_changes.pack_challenge(name))

    def drop(self, name: str) -> None:
        """End a challenger, in every process.

        Args:
            name: The challenger's name.
        """
        self._follower.change_actions(action_changes.DROP, action_changes.pack_challenge(name))
