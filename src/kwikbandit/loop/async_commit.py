"""Group commit for asyncio programs: no call blocks the event loop, and those that wait share one commit."""

import asyncio
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

from kwikbandit.loop.deadlines import new_deadline
from kwikbandit.loop.group_commit import Committer
from kwikbandit.loop.writes import STALE, Decider, DecisionCall, DecisionWrite, Write
from kwikbandit.processes.threads import thread_pool

if TYPE_CHECKING:
    from kwikbandit.loop.bandit_runtime import BanditRuntime

_THREADS = 8


def commit_threads() -> ThreadPoolExecutor:
    """Return the threads that are kept for commits, so that slow reports cannot hold those up."""
    return thread_pool("kwikbandit-commit", _THREADS)


class _Group:
    """The calls that share a commit, each known by the future that its caller awaits."""

    def __init__(self) -> None:
        self.deadline = 0.0
        self.requests: dict[asyncio.Future[Any], DecisionCall] = {}
        self.writes: list[Write] = []
        self.results: dict[asyncio.Future[Any], Any] = {}

    def commit(self, committer: Committer) -> None:
        """Decide and store, in a thread. An error becomes the result of each call that it concerns."""
        for future, request in self.requests.items():
            # A decision that nobody waits for would be learned as one that was shown and ignored.
            if not future.cancelled():
                try:
                    write = self.results[future] = committer.prepare_decision(*request)
                except Exception as error:
                    self.results[future] = error
                else:
                    if write.error is None:
                        self.writes.append(write)
        try:
            committer.commit(self.writes, self.deadline)
        except Exception as error:
            self.results = dict.fromkeys(self.results, error)

    def wake_callers(self) -> None:
        for future, result in self.results.items():
            if future.cancelled():
                continue
            if isinstance(result, Exception):
                future.set_exception(result)
            else:
                future.set_result(result)


class AsyncCommitter:
    """While one group of a bandit's calls is decided and stored in a thread, the next one gathers."""

    def __init__(self, runtime: "BanditRuntime") -> None:
        self._runtime = runtime
        self._gathering: dict[asyncio.AbstractEventLoop, _Group] = {}
        """The next group of each event loop that has calls under way."""

    async def decide(self, decider: Decider, own_id: str | None, defer: bool) -> DecisionWrite:
        """Make and store one request's decisions."""
        group, future = self._join_group()
        request = group.requests[future] = decider, own_id, defer
        write: DecisionWrite = await future
        # An error that has a result came from the transaction, which had found the model to be current.
        if write.result is STALE or (write.error is not None and write.result is None):
            # This process's model may be behind a change. `decide_all` catches up, and tries again.
            [write] = await asyncio.to_thread(self._runtime.committer.decide_all, [request])
        return write

    def store(self, writes: Sequence[Write]) -> asyncio.Future[None]:
        """Return a future that is done once each write has its result."""
        group, future = self._join_group()
        group.writes += writes
        return future

    def _join_group(self) -> tuple[_Group, asyncio.Future[Any]]:
        loop = asyncio.get_running_loop()
        if loop not in self._gathering:
            self._gathering[loop] = _Group()
            loop.call_soon(self._start_next, loop, _Group())
        group, future = self._gathering[loop], loop.create_future()
        if not group.results:
            group.deadline = new_deadline()
        group.results[future] = None
        return group, future

    def _start_next(self, loop: asyncio.AbstractEventLoop, stored: _Group) -> None:
        """Start the next commit and answer the last. This is a callback, since a task could be cancelled."""
        group = self._gathering.pop(loop)
        if group.results:
            self._gathering[loop] = _Group()
            committing = loop.run_in_executor(commit_threads(), group.commit, self._runtime.committer)
            committing.add_done_callback(lambda _: self._start_next(loop, group))
        stored.wake_callers()
