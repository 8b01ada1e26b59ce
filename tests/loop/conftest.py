import contextlib
import time

import pytest

import kwikbandit as kb
from benchmarks.servers import Postgres, postgres_programs
from kwikbandit.loop import drivers, window_clock
from kwikbandit.loop.internals import runtime_of
from kwikbandit.loop.state import read_state


@pytest.fixture(scope="session")
def postgres():
    if postgres_programs() is None:
        pytest.skip("PostgreSQL's server is not installed (on Debian: apt-get install postgresql)")
    with Postgres() as cluster:
        yield cluster


@pytest.fixture(params=["sqlite", "postgres"])
def database(request, tmp_path):
    if request.param == "sqlite":
        return tmp_path / "shop.db"
    return request.getfixturevalue("postgres").new_database()


@pytest.fixture
def opener(database):
    """Each call stands for another process. It learns in the background only if asked."""
    with contextlib.ExitStack() as stack:

        def open_bandit(*arguments, learn=False, name="home", **settings):
            return stack.enter_context(kb.connect(database, learn=learn)).bandit(name, *arguments, **settings)

        yield open_bandit


@pytest.fixture
def slot(opener):
    return opener(["a", "b", "c"], seed=0)


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr("kwikbandit.loop.database.PAUSE", 0)


@pytest.fixture
def no_background_work(monkeypatch):
    monkeypatch.setattr("kwikbandit.loop.connection_runtime.TICK", 1000)


class Wall:
    """The database's clock, which moves only when told."""

    def __init__(self, monkeypatch):
        self.now, self._monkeypatch = 1e9, monkeypatch
        self.jump(0)

    def jump(self, seconds):
        self.now += seconds
        for driver in (drivers.SQLite, drivers.PostgreSQL):
            self._monkeypatch.setattr(driver, "now", f"CAST({self.now!r} AS DOUBLE PRECISION)")

    def run(self, slot, seconds):
        """Let time pass with a process ready for rewards."""
        step = 3 * window_clock.heartbeat_interval(state_of(slot))
        while seconds > 0:
            window_clock.heartbeat(runtime_of(slot).database, state_of(slot))
            self.jump(min(step, seconds))
            seconds -= step


@pytest.fixture
def wall(monkeypatch, no_background_work):
    return Wall(monkeypatch)


def state_of(slot):
    return read_state(runtime_of(slot).database, slot.name)


def step(slot):
    return runtime_of(slot).learner.step(state_of(slot))


def close_windows(slot):
    window = slot.settings.reward_window
    slot.configure(reward_window=0)
    slot.catch_up()
    slot.configure(reward_window=window)


def totals(model):
    """The plays and the total reward that a bandit has learned."""
    rows = model.report().rows()
    return sum(row[1] for row in rows), pytest.approx(sum(row[1] * (row[2] or 0) for row in rows))


def teach(slot, best, rounds=3, size=100):
    for _ in range(rounds):
        decisions = slot.choose_many([{"x": n / size} for n in range(size)])
        slot.reward_many(decisions.ids, [action == best for action in decisions.actions])
        close_windows(slot)


def eventually(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return result
