"""Shows progress while kernels compile on a machine's first use, and compiles some on a second core."""

import gc
import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from numba.core import event

from kwikbandit.processes.threads import usable_cores

_READS_A_CONTEXT = "kwikbandit.features.packing._pack"
_LEARNS_A_REWARD = "kwikbandit.models.learning_kernels.learn_one"
_HELPER = """
import sys
sys.path[:] = sys.argv[1:]
from kwikbandit.models.learning_kernels import compiled_learn_one
compiled_learn_one()
"""
_LONGEST_WAIT = 60
_FUNCTIONS_PER_DOT = 4

_helpers: "dict[int, subprocess.Popen[bytes]]" = {}
"""By the id of the process that started them."""


def _name(function: Callable[..., Any]) -> str:
    return f"{function.__module__}.{function.__qualname__}"


def wait_for(function: Callable[..., Any]) -> bool:
    """Handle a kernel's cache miss. Returns whether another process may have cached it since.

    A program that reads its first context will soon learn its first reward. So while this process compiles
    the decision kernel, another compiles the learning kernel. If that one fails, this one compiles both.
    """
    name, helper = _name(function), _helpers.get(os.getpid())
    is_python = os.path.basename(sys.executable).lower().startswith("python")
    if name == _READS_A_CONTEXT and helper is None and usable_cores() > 1 and is_python:
        with suppress(OSError):
            _helpers[os.getpid()] = subprocess.Popen(
                [sys.executable, "-c", _HELPER, *map(str, sys.path)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )
    if name != _LEARNS_A_REWARD or helper is None:
        return False
    with suppress(subprocess.TimeoutExpired):
        helper.wait(_LONGEST_WAIT)
    return True


class _Progress(event.Listener):  # type: ignore[misc]
    """Says once on standard error that kernels are compiling, and on a terminal adds a dot now and then.

    It also pauses the garbage collector meanwhile, which would take a sixth of the time.
    """

    def __init__(self) -> None:
        self.depth = self.functions = self.dots = 0
        self.was_collecting = False

    def _write(self, text: str) -> None:
        with suppress(OSError, ValueError, AttributeError):
            print(text, end="", file=sys.stderr, flush=True)

    def on_start(self, started: Any) -> None:
        if not _name(started.data["dispatcher"].py_func).startswith("kwikbandit."):
            return
        if not self.functions:
            self._write("kwikbandit: compiling for this machine, which takes some seconds and happens once\n")
        if not self.depth:
            self.was_collecting = gc.isenabled()
            gc.disable()
        self.depth, self.functions = self.depth + 1, self.functions + 1
        if self.functions % _FUNCTIONS_PER_DOT == 0 and sys.stderr is not None and sys.stderr.isatty():
            self._write(".")
            self.dots += 1

    def on_end(self, ended: Any) -> None:
        if not _name(ended.data["dispatcher"].py_func).startswith("kwikbandit."):
            return
        self.depth -= 1
        if self.was_collecting and not self.depth:
            gc.enable()
        if self.dots and not self.depth:
            self._write("\r" + " " * self.dots + "\r")
            self.dots = 0


event.register("numba:compile", _Progress())
