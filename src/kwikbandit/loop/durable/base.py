"""What the parts of `DurableBandit` share."""

from kwikbandit.loop.bandit_runtime import BanditRuntime


class DurableBase:
    def __init__(self, runtime: BanditRuntime, connection: object) -> None:
        self.name = runtime.name
        self._runtime, self._follower, self._database = runtime, runtime.follower, runtime.database
        # The connection's background thread must go on for as long as this bandit is in use.
        self._connection = connection

    def catch_up(self) -> None:
        """Close every window that has ended and learn it, now and in this process."""
        self._follower.close_and_learn_all()
