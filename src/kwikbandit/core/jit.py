"""How kernels are compiled and cached."""

import contextlib
import functools
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from xxhash import xxh3_64_hexdigest

_Function = TypeVar("_Function", bound=Callable[..., Any])

ZERO = cast(int, np.int64(0))
"""Passing a literal 0 would make Numba compile the callee once more, for that value."""
_REORDERING = {"reassoc", "contract", "nsz"}
_kernel_modules: set[str] = set()


@functools.cache
def _digest(path: str) -> str:
    return xxh3_64_hexdigest(Path(path).read_bytes())


def _kernel_files(module: str, found: set[str]) -> set[str]:
    """`module` and every module of kernels from which it imports, directly or not."""
    found.add(module)
    for value in list(vars(sys.modules[module]).values()):
        home = value.__name__ if isinstance(value, type(sys)) else getattr(value, "__module__", None)
        if isinstance(home, str) and home in _kernel_modules and home not in found:
            _kernel_files(home, found)
    return found


class _Cache(FunctionCache):  # type: ignore[misc]
    """Numba's disk cache, which by itself misses edits to a callee in another file and changed flags."""

    def __init__(self, function: Any, allocates: bool) -> None:
        super().__init__(function)
        self.allocates = allocates

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        modules = sorted(_kernel_files(self._py_func.__module__, set()))
        digests = tuple(_digest(str(sys.modules[module].__file__)) for module in modules)
        return signature, codegen.magic_tuple(), digests, _digest(__file__), os.getenv("NUMBA_BOUNDSCHECK")

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        # Numba would first import its whole compiler, which triples the time to a first decision.
        if self.allocates:
            rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, target_context)


def watch(module: str) -> None:
    """Recompile the kernels that import from `module` whenever its source changes."""
    _kernel_modules.add(module)


def _compiler(**options: Any) -> Callable[[_Function], _Function]:
    def compile_lazily(function: _Function) -> _Function:
        compiled = numba.njit(function, error_model="numpy", no_cfunc_wrapper=True, **options)
        watch(function.__module__)
        if compiled is not function and not options.get("no_cpython_wrapper"):
            # Numba raises if no cache folder can be written, as in a read-only install.
            with contextlib.suppress(RuntimeError):
                compiled._cache = _Cache(function, options.get("_nrt", True))
        return cast(_Function, compiled)

    return compile_lazily


def kernel(function: _Function) -> _Function:
    """Compile with exact floating point. Kernels check no bounds, so callers check what they pass."""
    return _compiler(fastmath=False)(function)


def vector_kernel(function: _Function) -> _Function:
    """Compile so that sums may be reordered and so vectorised. NaN and infinity keep their meaning."""
    return _compiler(fastmath=_REORDERING)(function)


def hot_kernel(function: _Function) -> _Function:
    """A `vector_kernel` that makes no arrays, and so is spared Numba's reference counting."""
    return _compiler(fastmath=_REORDERING, _nrt=False)(function)


def hot_step(function: _Function) -> _Function:
    """A `hot_kernel` that only other kernels call. Having no Python wrapper, it compiles sooner."""
    return _compiler(fastmath=_REORDERING, _nrt=False, no_cpython_wrapper=True)(function)


@functools.cache
def compiled_for(function: Callable[..., Any], *kinds: Any) -> Callable[..., Any]:
    """A kernel compiled for these Numba types, without the dispatch on types that each call would cost."""
    return cast(Callable[..., Any], cast(Any, function).compile(kinds))


def entry_point(function: _Function, *arguments: Any) -> _Function:
    """`compiled_for` the types of these arguments."""
    return cast(_Function, compiled_for(function, *map(numba.typeof, arguments)))
