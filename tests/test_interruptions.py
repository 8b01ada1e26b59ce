"""An exception or Ctrl-C at any point leaves a bandit as it was before the call, or as it is after."""

import contextlib
import signal
import sys

import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import SGDRegressor

import kwikbandit as kb
from kwikbandit.processes.interrupts import HeldInterrupts
from tests.persistence.released.samples import ADS, SAMPLES, Averages, Sample, person

PACKAGE = kb.__path__[0]
pytestmark = pytest.mark.usefixtures("default_handler")


def run_with_ctrl_c(call, line):
    """Send SIGINT before this line of ours, if so many are run, and return how many were."""
    count = 0

    def trace(frame, event, _):
        nonlocal count
        if not frame.f_code.co_filename.startswith(PACKAGE):
            return None
        count += event == "line"
        if count == line:
            sys.settrace(None)
            signal.raise_signal(signal.SIGINT)
        return trace

    sys.settrace(trace)
    try:
        call()
    finally:
        sys.settrace(None)
    return count


def check_all_or_nothing(bandit, change, points=40):
    before, done = bandit.to_bytes(), bandit.copy()
    change(bandit.copy())
    lines = run_with_ctrl_c(lambda: change(done), None)
    after = done.to_bytes()
    assert before != after
    early_and_late = [*range(1, min(lines, points // 2)), *range(max(lines - points // 2, 1), lines)]
    for line in sorted({*early_and_late, *np.linspace(1, lines - 1, points // 2, dtype=int).tolist()}):
        twin = bandit.copy()
        with contextlib.suppress(KeyboardInterrupt):
            # Caches make a few runs shorter than the first.
            assert run_with_ctrl_c(lambda twin=twin: change(twin), line) < line, "Ctrl-C was lost"
        assert twin.to_bytes() in (before, after), f"line {line} of {lines}"


class Counter(kb.policies.Uniform):
    count = 0

    def learn(self, decision, reward):
        self.count += 1

    def update_count(self, decision):
        return self.count


YOUNG = {
    # Each of these is one reward short of a refit.
    "default": Sample(None, ADS, rounds=15),
    "regressor": SAMPLES["regressor"]._replace(rounds=15),
    "smooth-igw": SAMPLES["smooth-igw"]._replace(rounds=15),
    "doubling": SAMPLES["doubling"]._replace(rounds=15),
    "monster": SAMPLES["monster"]._replace(rounds=15),
    **{name: SAMPLES[name]._replace(rounds=15) for name in ("uniform", "third-party", "green-exp4")},
    "one step": Sample(Counter, rounds=15),
    "known": SAMPLES["span"],
    **{name: SAMPLES[name]._replace(rounds=3) for name in ("strehl-littman", "myga", "ftpl")},
    "new raw columns": SAMPLES["walsh"]._replace(policy=kb.kwik.ArrivingActions, rounds=1),
}


@pytest.mark.parametrize("name", YOUNG)
def test_ctrl_c_while_learning(name):
    sample = YOUNG[name]
    bandit = sample.trained()[0]
    batch = bandit.choose_many(sample.probes()[:3])
    rewards = [sample.payoff(each.context, each.action) for each in batch]
    points = 8 if name in ("regressor", "smooth-igw") else 40
    check_all_or_nothing(bandit, lambda twin: twin.learn(batch[0], rewards[0]), points)
    check_all_or_nothing(bandit, lambda twin: twin.learn_many(batch, rewards), 8)


def test_ctrl_c_while_changing_actions_or_fitting():
    bandit = YOUNG["default"].trained()[0]
    rows = {"action": ["a", "new"] * 20, "reward": [0, 1] * 20, "probability": 0.5, "x": range(40)}
    log = kb.read_log(pl.DataFrame(rows))
    check_all_or_nothing(bandit, lambda twin: twin.add_actions({"a": {"p": 2}, "c": {"q": 3}}), 20)
    check_all_or_nothing(bandit, lambda twin: twin.remove_actions(["a"]), 20)
    check_all_or_nothing(bandit, lambda twin: twin.fit(log), 12)


def test_a_second_ctrl_c_is_not_held_back():
    reached = []

    def stubborn():
        with HeldInterrupts():
            for count in (1, 2):
                signal.raise_signal(signal.SIGINT)
                reached.append(count)

    with pytest.raises(KeyboardInterrupt):
        stubborn()
    assert reached == [1]


class Fussy(kb.policies.Uniform):
    def actions_changed(self, rows):
        if len(rows) == 2:
            raise kb.InputError("not two at once")


@pytest.mark.parametrize(
    "change",
    [
        lambda bandit: bandit.add_actions({"a": None, "new": {"p": 1}}),
        lambda bandit: bandit.add_actions(pl.DataFrame({"id": ["b", "new"], "p": [1, 2]})),
        lambda bandit: bandit.remove_actions(["a", "b"]),
    ],
)
def test_a_change_of_actions_that_the_policy_refuses_is_taken_back(change):
    bandit = kb.Bandit({"b": {"q": 1}, 1: None, "a": {"p": 0.5}}, policy=Fussy())
    before = bandit.copy()
    with pytest.raises(kb.InputError, match="two at once"):
        change(bandit)
    for each in (bandit, before):
        each.add_actions(["other"])
    assert bandit.actions == before.actions
    features = [
        [each.choose(among=[a]).to_dict()["features"] for a in each.actions] for each in (bandit, before)
    ]
    assert features[0] == features[1]


class Failing(SGDRegressor):
    calls_left = np.inf

    def partial_fit(self, rows, targets):
        super().partial_fit(rows, targets)
        Failing.calls_left -= 1
        if Failing.calls_left < 0:
            raise FloatingPointError


def test_a_regressor_that_fails_in_a_batch_leaves_nothing_learned(monkeypatch, rng):
    bandit = Sample(lambda: kb.policies.SquareCB(Failing(random_state=0)), rounds=40).trained()[0]
    batch = bandit.choose_many([person(rng) for _ in range(10)])
    before = bandit.to_bytes()
    with monkeypatch.context() as patch:
        patch.setattr(Failing, "calls_left", 5)
        with pytest.raises(FloatingPointError):
            bandit.learn_many(batch, [1] * 10)
    assert bandit.to_bytes() == before


class Picky(Averages):
    def learn(self, decision, reward):
        if reward == 0.5:
            raise kb.InputError("no halves")
        super().learn(decision, reward)


def test_a_policy_without_learn_many_has_each_row_recorded_as_it_is_learned():
    bandit = kb.Bandit(["a"], policy=Picky(lambda context: "a"))
    batch = bandit.choose_many([None] * 20)
    with pytest.raises(kb.InputError, match="no halves"):
        bandit.learn_many(batch, [0.5] + [1] * 19)
    recorded = sum(map(bandit.has_learned, batch.ids))
    assert 0 < recorded == bandit.policy.totals["a"][1] == bandit.report()["plays"].sum()


def test_a_model_that_was_left_half_way_does_not_replace_a_good_file(tmp_path, monkeypatch):
    def half_way(policy, *_):
        policy.weights.entries = np.ones(1)
        raise MemoryError

    sample = SAMPLES["myga"]._replace(rounds=5)
    bandit = sample.trained()[0]
    bandit.save(path := tmp_path / "model.kwik")
    monkeypatch.setattr(type(bandit.policy), "learn", half_way)
    with pytest.raises(MemoryError):
        sample.play(bandit, 1, seed=1)
    with pytest.raises(kb.ModelFileError):
        bandit.save(path)
    assert kb.load(path).report()["plays"].sum() == 5
