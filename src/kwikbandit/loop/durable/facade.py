"""The class `DurableBandit`, assembled from its mixins."""

from functools import cached_property
from typing import TYPE_CHECKING

from kwikbandit.loop.durable.changing import ChangingMixin
from kwikbandit.loop.durable.deciding import DecidingMixin
from kwikbandit.loop.durable.erasing import ErasingMixin
from kwikbandit.loop.durable.experiments import ExperimentsMixin
from kwikbandit.loop.durable.inspecting import InspectingMixin

if TYPE_CHECKING:
    from kwikbandit.loop.awaitable import AwaitableBandit


class DurableBandit(DecidingMixin, ChangingMixin, ErasingMixin, InspectingMixin, ExperimentsMixin):
    """A bandit whose decisions, rewards and model are kept in a database. `Connection.bandit` returns one.

    Whatever a method has acknowledged is on disk. Threads may share the object, and any number of processes
    may open the same bandit. A method that needs the database raises `UnavailableError` if it cannot be used.

    Attributes:
        name: The bandit's name in its database.

    Examples:
        >>> with kb.connect("shop.db") as connection:
        ...     bandit = connection.bandit("home", ["boots", "sandals"], default_reward=None)
        ...     decision = bandit.choose({"country": "NZ"})
        ...     print(bandit.reward(decision.id, 1.0), bandit.report()["plays"].sum())
        accepted 1
    """

    def __repr__(self) -> str:
        return f"DurableBandit({self.name!r} in {self._database.driver.name})"

    @cached_property
    def aio(self) -> "AwaitableBandit":
        """The same calls, to be awaited: `await slot.aio.choose(context)`."""
        from kwikbandit.loop.awaitable import AwaitableBandit

        return AwaitableBandit(self)
