import signal
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from kwikbandit.cli.main import main

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


class Finished(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def default_handler():
    """Ctrl-C raises, even in a run that a shell started in the background, which ignores it."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    assert signal.signal(signal.SIGINT, previous) is signal.default_int_handler


@pytest.fixture
def cli(capsys):
    """Runs the `kwikbandit` command in this process: `cli("simulate", path, "--json").out`."""

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return Finished(stop.value.code or 0, *capsys.readouterr())

    return run
