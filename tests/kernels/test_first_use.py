import gc
import os
import sys

import pytest

from kwikbandit.features.packing import _pack
from kwikbandit.kernels import first_use
from kwikbandit.models.learning_kernels import learn_one


@pytest.fixture
def helpers(monkeypatch):
    monkeypatch.setattr(first_use, "_helpers", started := {})
    monkeypatch.setattr(first_use, "usable_cores", lambda: 2)
    return started


def test_another_process_compiles_learning_while_this_one_compiles_deciding(helpers):
    assert not first_use.wait_for(learn_one.py_func)
    assert not first_use.wait_for(_pack.py_func)
    assert first_use.wait_for(learn_one.py_func)
    assert helpers[os.getpid()].returncode == 0


def test_a_program_that_embeds_python_is_not_started_again(helpers, monkeypatch):
    monkeypatch.setattr(sys, "executable", "/usr/bin/uwsgi")
    first_use.wait_for(_pack.py_func)
    assert not helpers


def test_compiling_is_announced_once_and_a_terminal_gets_dots(capsys, monkeypatch):
    class Compiling:
        data = {"dispatcher": learn_one}  # noqa: RUF012

    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    progress = first_use._Progress()
    for step in [progress.on_start] * 8 + [progress.on_end] * 8:
        step(Compiling)
    notice, dots = capsys.readouterr().err.split("\n")
    assert "compiling" in notice
    assert dots == "..\r  \r"


def test_garbage_collection_pauses_only_while_compiling():
    class Compiling:
        data = {"dispatcher": learn_one}  # noqa: RUF012

    progress, collecting = first_use._Progress(), []
    for step in [progress.on_start] * 2 + [progress.on_end] * 2:
        step(Compiling)
        collecting.append(gc.isenabled())
    assert collecting == [False, False, False, True]
