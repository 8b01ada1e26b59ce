"""Decisions go on while another thread learns, and using several cores changes no result."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import kwikbandit as kb
from kwikbandit.models import blocks, model, regression, write_back
from kwikbandit.processes import locks, threads
from tests.test_interruptions import check_all_or_nothing


def teach(bandit, rng, rounds, *, batch=1, shift=0):
    for rows in rng.uniform(-1, 1, (rounds // batch, batch, 3)):
        decisions = bandit.choose_many(rows)
        rewards = (np.array(decisions.actions) + shift) % 2 == (rows[:, 0] > 0)
        if batch == 1:
            bandit.learn(decisions[0], rewards[0])
        else:
            bandit.learn_many(decisions, rewards)


def after_each_call(monkeypatch, owner, name, then):
    original = getattr(owner, name)

    def wrapped(*arguments, **options):
        result = original(*arguments, **options)
        then()
        return result

    monkeypatch.setattr(owner, name, wrapped)


@pytest.fixture
def other_thread():
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        yield pool


@pytest.mark.parametrize("batch", [1, 100])
@pytest.mark.parametrize("featured", [False, True])
def test_another_thread_decides_at_every_step_of_a_refit(batch, featured, other_thread, monkeypatch, rng):
    monkeypatch.setattr(write_back, "MOST_BLOCKS", 8)
    actions = {action: {"size": action, "odd": action % 2} for action in range(12)}
    bandit, seen = kb.Bandit(actions if featured else list(actions), seed=0), []

    def ask():
        seen.append(other_thread.submit(bandit.probabilities, np.array([0.5, 0, 0])).result(timeout=30))

    after_each_call(monkeypatch, model, "refit", ask)
    for step in ("solve", "evict_blocks", "write_solution"):
        after_each_call(monkeypatch, regression, step, ask)
    teach(bandit, rng, 300, batch=batch)
    assert len(seen) > 10
    assert [sum(each.values()) for each in seen] == pytest.approx([1] * len(seen))


def test_the_refit_for_many_new_actions_waits_for_a_reward_and_lets_others_decide(
    other_thread, monkeypatch, rng
):
    bandit, seen = kb.Bandit({action: {"size": action} for action in range(3)}, seed=0), []
    teach(bandit, rng, 100)

    def ask():
        seen.append(other_thread.submit(bandit.probabilities, np.zeros(3)).result(timeout=5))

    after_each_call(monkeypatch, regression, "write_solution", ask)
    bandit.add_actions({action: {"size": action, "colour": str(action % 3)} for action in range(3, 30)})
    assert not seen
    teach(bandit, rng, 1)
    assert {len(each) for each in seen} == {30}


def test_another_thread_decides_while_the_actions_weights_move_to_more_room(other_thread, monkeypatch, rng):
    bandit, seen = kb.Bandit(range(200), seed=0), []
    teach(bandit, rng, 50)

    def ask():
        seen.append(other_thread.submit(bandit.probabilities, np.zeros(3)).result(timeout=5))

    after_each_call(monkeypatch, blocks.Blocks, "reserve", ask)
    teach(bandit, rng, 300)
    assert seen
    assert [sum(each.values()) for each in seen] == pytest.approx([1] * len(seen))


def test_a_refit_shows_nothing_until_it_ends(other_thread, monkeypatch, rng):
    bandit, seen = kb.Bandit(range(4), seed=0), []
    teach(bandit, rng, 100)

    def ask():
        seen.append(other_thread.submit(bandit.estimates_many, np.ones((1, 3))).result(timeout=30).tolist())

    for step in ("solve", "write_solution"):
        after_each_call(monkeypatch, regression, step, ask)
    while not seen:
        teach(bandit, rng, 1)
    assert len(seen) > 1
    assert all(each == seen[0] for each in seen)
    assert bandit.estimates_many(np.ones((1, 3))).tolist() != seen[0]


def test_saving_waits_for_a_refit(other_thread, monkeypatch, rng):
    bandit, saves = kb.Bandit(range(4), seed=0), []

    def save():
        saves.append(other_thread.submit(bandit.to_bytes))
        with pytest.raises(TimeoutError):
            saves[-1].result(timeout=0.05)

    after_each_call(monkeypatch, regression, "write_solution", save)
    while not saves:
        teach(bandit, rng, 1)
    saved = kb.Bandit.from_bytes(saves[0].result(timeout=30))
    assert saved.predict(np.ones(3)) == bandit.predict(np.ones(3))


@pytest.mark.parametrize("options", [{}, {"half_life": 200}, {"control": 0.1, "baseline": 0}])
def test_questions_from_other_threads_do_not_change_what_is_learned(options, monkeypatch):
    monkeypatch.setattr(locks, "_LONGEST_HOLD", 0)

    def learned(ask):
        bandit, rng, done = (
            kb.Bandit(range(6), seed=0, **options),
            np.random.default_rng(0),
            threading.Event(),
        )

        def keep_asking():
            while ask and not done.wait(0.0005):
                assert sum(bandit.probabilities({"tags": ["a", "b"], "x": 1}).values()) == pytest.approx(1)

        with ThreadPoolExecutor(1) as pool:
            asking = pool.submit(keep_asking)
            try:
                teach(bandit, rng, 300)
                teach(bandit, rng, 3000, batch=1000)
            finally:
                done.set()
            asking.result()
        return bandit.estimates_many(np.eye(3)).tolist()

    assert learned(ask=True) == learned(ask=False)


def test_results_do_not_depend_on_the_number_of_cores(monkeypatch):
    found = []
    for cores in (1, 3):
        monkeypatch.setattr(threads, "usable_cores", lambda cores=cores: cores)
        bandit, rng = kb.Bandit(range(30), seed=0), np.random.default_rng(0)
        teach(bandit, rng, 4000, batch=2000)
        rows = rng.normal(size=(3000, 3))
        found.append((bandit.choose_many(rows).actions, bandit.probabilities_many(rows).tolist()))
    assert found[0] == found[1]


def test_an_error_in_another_thread_is_raised(monkeypatch):
    monkeypatch.setattr(threads, "usable_cores", lambda: 2)
    with pytest.raises(ZeroDivisionError):
        threads.in_parallel(lambda first, _: 1 / (first - 5), 10, 1)


def test_blas_has_one_thread_in_the_refits_of_any_thread_and_not_after(other_thread, monkeypatch, rng):
    def counts():
        return {library["num_threads"] for library in threads._blas().info()}

    before, during = counts(), []
    after_each_call(monkeypatch, regression, "solve", lambda: during.append(counts()))
    for run in (teach, lambda *arguments: other_thread.submit(teach, *arguments).result()):
        bandit = kb.Bandit(range(2), seed=0)
        during.clear()
        run(bandit, rng, 20)
        assert set().union(*during) == {1}
    assert counts() == before


@pytest.mark.usefixtures("other_thread", "default_handler")
def test_ctrl_c_while_the_lock_is_let_go_leaves_a_reward_learned_or_not(rng):
    bandit = kb.Bandit(range(2), seed=0)
    teach(bandit, rng, 3)
    decision = bandit.choose(np.ones(3))
    check_all_or_nothing(bandit, lambda twin: twin.learn(decision, 1.0), points=120)
