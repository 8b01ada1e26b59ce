"""Lets decisions go on during slow learning and long questions."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from time import monotonic, sleep
from typing import TypeVar

from kwikbandit.processes.interrupts import HeldInterrupts

_Item = TypeVar("_Item")
_LONGEST_HOLD = 0.004


def _release(lock: "threading.RLock") -> bool:
    try:
        lock.release()
    except RuntimeError:
        return False
    return True


@contextmanager
def released(lock: "threading.RLock | None") -> Iterator[None]:
    """Let other threads have a lock, if this one holds it, and take it back at the end."""
    if threading.active_count() == 1:
        yield
        return
    # Ctrl-C between the two steps would leave the caller without a lock that it means to release.
    with HeldInterrupts():
        held = lock if lock is not None and _release(lock) else None
        try:
            # Locks are not fair: without a pause this thread could take it back before a waiting one wakes.
            sleep(0)
            yield
        finally:
            if held is not None:
                held.acquire()


class Pauses:
    """Call it between the steps of a long job. Every 4 ms it lets other threads have the lock and GIL."""

    def __init__(self, lock: "threading.RLock | None" = None) -> None:
        self._lock, self._since = lock, monotonic()

    def __call__(self) -> None:
        if monotonic() - self._since > _LONGEST_HOLD:
            with released(self._lock):
                pass
            self._since = monotonic()


def taking_turns(items: Iterable[_Item]) -> Iterator[_Item]:
    """Yield `items` with `Pauses`, for a job that takes and releases the lock for each item."""
    pause = Pauses()
    for item in items:
        yield item
        pause()
