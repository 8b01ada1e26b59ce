import copy
import subprocess
import sys
from collections import Counter

import numpy as np
import polars as pl
import pytest

import kwikbandit as kb
from kwikbandit.policies.names import NAMES
from tests.rollout.conftest import Fixed, users
from tests.test_interruptions import check_all_or_nothing


def test_the_logged_probability_is_that_of_the_whole_chain():
    bandit = kb.Bandit(["a", "b"], policy=Fixed(a=0.25, b=0.75), control=0.2, max_loss=0.5, seed=0)
    # Of the 80% outside the control group, 0.7 x 0.5 may leave the baseline.
    expected = {"a": 0.2 + 0.8 * 0.65, "b": 0.8 * 0.35}
    assert bandit.probabilities() == pytest.approx(expected)
    batch = bandit.choose_many([None] * 4000)
    assert batch.probabilities == pytest.approx([expected[action] for action in batch.actions])
    assert batch.actions.count("b") / 4000 == pytest.approx(0.28, abs=0.02)
    assert batch.groups.count("control") / 4000 == pytest.approx(0.2, abs=0.02)


def test_a_policy_that_mostly_picks_the_baseline_is_not_held_back():
    bandit = kb.Bandit(["a", "b"], policy=Fixed(a=0.9, b=0.1), max_loss=0.5, seed=0)
    assert bandit.probabilities() == pytest.approx({"a": 0.9, "b": 0.1})
    assert {it.assignment.exposure for it in bandit.choose_many([None] * 50)} == {0}


@pytest.mark.parametrize("context", [{"x": 1.0}, {"user": "ann"}, {"user": "bob"}, {"user": "eve"}])
def test_decisions_agree_with_probabilities_under_every_stage(context):
    bandit = kb.Bandit(list("abcd"), control=0.2, max_loss=0.9, subject="user", seed=0)
    bandit.challenge("v2", "uniform", share=0.5)
    request = {"exclude": ["d"], "baseline": "b"}
    probabilities = bandit.probabilities(context, **request)
    made = [bandit.choose(context, **request) for _ in range(1500)]
    assert sum(probabilities.values()) == pytest.approx(1)
    assert [d.probability for d in made] == pytest.approx([probabilities[d.action] for d in made])
    counts = Counter(d.action for d in made)
    assert {action: counts[action] / 1500 for action in probabilities} == pytest.approx(
        probabilities, abs=0.04
    )


def test_a_subject_keeps_a_group_in_every_process_and_when_the_share_grows():
    bandit = kb.Bandit(["a", "b"], control=0.1, subject="user")
    groups = bandit.choose_many(users(3000)).groups
    assert groups.count("control") == pytest.approx(300, abs=50)
    script = (
        "import kwikbandit.rollout.subjects as s; cuts = s.group_thresholds({'control': 0.1, 'bandit': 0.9});"
        "print([n for n in range(3000) "
        "if s.group_of(s.subject_key({'user': f'u{n}'}, 'user'), cuts) == 'control'])"
    )
    held_out = [number for number, group in enumerate(groups) if group == "control"]
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == str(held_out)
    bandit.configure(control=0.3)
    wider = bandit.choose_many(pl.DataFrame(users(3000))).groups
    assert {wider[number] for number in held_out} == {"control"}
    for number in range(30):
        assert (
            len({bandit.choose({"user": same}).group for same in (number, str(number), float(number))}) == 1
        )


def test_a_baseline_outside_the_catalogue_is_served_and_counted_but_never_becomes_an_action():
    bandit = kb.Bandit(["a", "b"], control=0.5, seed=0)
    batch = bandit.choose_many([None] * 100, baseline="legacy")
    assert {d.group for d in batch if d.action == "legacy"} == {"control"}
    bandit.learn_many(batch, np.ones(100))
    while (decision := bandit.choose(baseline="legacy")).group != "control":
        pass
    bandit.learn(kb.Decision.from_json(decision.to_json()), 1.0)
    assert dict(bandit.report()["action", "plays"].rows())["legacy"] == batch.actions.count("legacy") + 1
    assert bandit.setup.catalogue.ids == ["a", "b"]
    assert bandit.probabilities(baseline="legacy")["legacy"] == 0.5
    with pytest.raises(kb.InputError, match="already learned"):
        bandit.learn(decision, 1.0)


def test_the_baseline_is_the_requests_else_the_setting_else_the_first_eligible():
    bandit = kb.Bandit(list("abcd"), control=1, baseline="b")
    assert bandit.choose(baseline="c").action == "c"
    assert bandit.choose(baseline="c", exclude=["c"]).action == "b"
    assert bandit.choose(among=["d", "a"]).action == "d"
    assert bandit.choose(k=3, baseline=["old", "d", "d"]).actions == ["old", "d", "b"]
    assert bandit.choose_many([None] * 2, baseline=pl.Series(["d", None])).actions == ["d", "b"]
    assert bandit.choose().estimate == pytest.approx(bandit.predict()["b"].estimate)


def test_the_slots_of_a_request_share_a_group():
    bandit = kb.Bandit(list("abc"), control=0.5, seed=0)
    groups = Counter(tuple({slot.group for slot in bandit.choose(k=3)}) for _ in range(100))
    assert set(groups) == {("control",), ("bandit",)}


def test_a_policy_that_needs_its_own_draws_gets_only_those_with_its_own_probabilities():
    bandit = kb.Bandit(["a", "b"], policy=Fixed(a=0.25, b=0.75), control=0.3, max_loss=0.5, seed=0)
    bandit.learn_many(bandit.choose_many([None] * 300), np.ones(300))
    assert set(bandit.policy.taught) == {("a", 0.25, "memo"), ("b", 0.75, "memo")}
    assert len(bandit.policy.taught) == pytest.approx(300 * 0.7 * 0.35 / 0.75, abs=20)
    assert bandit.report()["plays"].sum() == 300


@pytest.mark.parametrize("policy", [name for name in NAMES if not name.startswith(("spanner", "smooth"))])
def test_any_policy_rolls_out_and_continues_after_loading(policy):
    bandit = kb.Bandit(["a", "b"], policy=policy, control=0.2, max_loss=0.5, subject="user", seed=0)
    contexts = [{"x": n / 60, "user": n} for n in range(60)]
    for context in contexts:
        decision = bandit.choose(context)
        bandit.learn(decision, float(decision.action == "b"))
    twins = [kb.Bandit.from_bytes(bandit.to_bytes()), copy.deepcopy(bandit), bandit]
    for twin in twins:
        batch = twin.choose_many(contexts)
        twin.learn_many(batch, [action == "b" for action in batch.actions])
    assert twins[0].lift() == twins[1].lift() == bandit.lift()
    assert bandit.lift().decisions + bandit.lift().decisions_against == bandit.choose().model_version == 120


@pytest.mark.usefixtures("default_handler")
def test_ctrl_c_leaves_the_models_and_the_evidence_together():
    bandit = kb.Bandit(["a", "b"], control=0.2, max_loss=0.5, seed=0)
    bandit.challenge("v2", "linear")
    batch = bandit.choose_many([{"x": 1.0}] * 3)
    # The two models of a copy share no constants, so its bytes differ from the original's.
    bandit = bandit.copy()
    check_all_or_nothing(bandit, lambda twin: twin.learn(batch[0], 1.0), 20)
    check_all_or_nothing(bandit, lambda twin: twin.learn_many(batch, [0, 1, 0]), 8)
    check_all_or_nothing(bandit, lambda twin: twin.promote("v2"), 8)


def test_a_space_rolls_out_from_a_point():
    bandit = kb.Bandit(kb.Box([0], [1]), control=0.5, seed=0)
    with pytest.raises(kb.InputError, match="give each request a baseline"):
        bandit.choose()
    made = [kb.Decision.from_json(bandit.choose(baseline=(0.25,)).to_json()) for _ in range(40)]
    bandit.learn_many(made, np.ones(40))
    assert {d.action for d in made if d.group == "control"} == {(0.25,)}
    assert bandit.lift().decisions == sum(d.group == "bandit" for d in made) > 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda bandit: bandit.configure(control=5), "control"),
        (lambda bandit: bandit.configure(max_loss=0), "max_loss"),
        (lambda bandit: bandit.configure(subject=3), "subject"),
        (lambda bandit: bandit.configure(baseline="z"), "not one of the actions"),
        (lambda bandit: bandit.configure(contrl=0.1), "not a setting"),
        (lambda bandit: bandit.choose(baseline=float("nan")), "baseline"),
        (lambda bandit: bandit.choose_many([None] * 3, baseline=["a"]), "one a row"),
        (lambda bandit: bandit.choose_many([{"user": 1}, {"user": ["x"]}]), "names the subject"),
        (lambda bandit: bandit.lift("v9"), "no challenger"),
        (lambda bandit: bandit.promote("v9"), "no challenger"),
        (lambda bandit: bandit.challenge("control", "linear"), "name of a group"),
        (lambda bandit: bandit.challenge("v2", "linear", share=0.999), "add up"),
        (lambda bandit: bandit.challenge("v2", kb.Bandit(["a"], reward="real")), "reward="),
        (lambda bandit: bandit.challenge("v2", Fixed(a=1)), "cannot take new actions"),
    ],
)
def test_bad_input_is_refused_and_changes_nothing(call, message):
    bandit = kb.Bandit(["a", "b"], control=0.1, max_loss=0.05, subject="user", seed=0)
    before = bandit.to_bytes()
    with pytest.raises(kb.InputError, match=message):
        call(bandit)
    assert bandit.to_bytes() == before


@pytest.mark.parametrize("policy", [None, "uniform"])
@pytest.mark.usefixtures("default_handler")
def test_ctrl_c_leaves_a_reward_counted_everywhere_or_nowhere(policy):
    bandit = kb.Bandit(["a", "b"], policy=policy, control=0.2, max_loss=0.5, subject="user", seed=0)
    for decision in bandit.choose_many(users(41)):
        bandit.learn(decision, 1.0)
    decision = bandit.choose_many(users(5))[1]
    assert decision.assignment.exposure
    check_all_or_nothing(bandit, lambda twin: twin.learn(decision, 1.0), points=80)


@pytest.mark.parametrize("as_batch", [False, True])
def test_a_failing_challenger_cannot_make_the_champion_learn_twice(as_batch, monkeypatch):
    bandit = kb.Bandit(["a", "b"], seed=0)
    bandit.challenge("v2", "linear", share=0.3)
    rival, decision = bandit.rollout.challengers["v2"].model.policy, bandit.choose()
    monkeypatch.setattr(rival, "learn_many" if as_batch else "learn", lambda *_: 1 / 0)
    for error in (ZeroDivisionError, kb.InputError):
        with pytest.raises(error):
            bandit.learn_many([decision], [1.0]) if as_batch else bandit.learn(decision, 1.0)
    assert bandit.policy.model.totals.count == bandit.report()["plays"].sum() == 1
