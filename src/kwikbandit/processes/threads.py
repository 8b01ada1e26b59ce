"""Pools of threads, and dividing rows among them for kernels and NumPy calls that release the GIL."""

import functools
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

MOST_THREADS = 4


@functools.cache
def usable_cores() -> int:
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(usable or 1, MOST_THREADS)


def thread_pool(name: str, size: int) -> ThreadPoolExecutor:
    """Return this process's pool of that name. A forked child lacks its parent's threads, so gets its own."""
    return _pool_of_process(os.getpid(), name, size)


@functools.cache
def _pool_of_process(process: int, name: str, size: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(size, name)


def in_parallel(work: Callable[[int, int], object], count: int, least: int) -> None:
    """Call `work(start, stop)` for ranges that cover `range(count)`, each of at least `least` rows.

    This thread takes the range that starts at 0. The result must not depend on where the ranges end.
    """
    threads = min(usable_cores(), count // least)
    if threads < 2:
        work(0, count)
        return
    first, *rest = pairwise(count * part // threads for part in range(threads + 1))
    futures, own = [], [first]
    for bounds in rest:
        try:
            futures.append(thread_pool("kwikbandit", MOST_THREADS - 1).submit(work, *bounds))
        except RuntimeError:
            # The pool takes no work once the main thread has ended, though other threads may go on.
            own.append(bounds)
    try:
        for bounds in own:
            work(*bounds)
    finally:
        wait(futures)
    for future in futures:
        future.result()


@functools.cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Keep NumPy's BLAS to one thread. With OpenBLAS, that holds for the whole process meanwhile.

    Its threads gain nothing on small matrices. They also wait for each other by spinning, which makes a
    refit ten times slower on a busy machine.
    """
    with _blas().limit(limits=1):
        yield
