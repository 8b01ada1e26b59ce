"""The jobs that `speed` times. Both sides start from the same raw values."""

import itertools
import os
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl
import vowpalwabbit

import kwikbandit as kb
from benchmarks import peers
from benchmarks.workloads import CONTEXT_KINDS, items, labelled_table, requests, vw_text

POLICIES = ("linucb", "thompson", "epsilon-greedy", "squarecb", "fastcb")
WARM_UP = 4500
"""Our model is fitted afresh several times in its first rounds, which are timed as jobs of their own."""


class Job(NamedTuple):
    """Each side is a function that sets up, and returns a function that does `units` of work."""

    name: str
    ours: Callable
    theirs: dict[str, Callable]
    goal: float = 2
    """How many times faster than the fastest peer we mean to be."""
    units: int = 1
    interface: str = "single calls"


def rounds(make, actions, kind="20 mixed fields", warm_up=0, noise=False):
    """One choose and one learn. The first field decides the right action, or with `noise`, a tenth click."""

    def set_up():
        agent, stream = make(actions), itertools.cycle(requests(kind, list(actions)))
        clicks = itertools.cycle((np.random.default_rng(0).random(100_003) < 0.1).astype(float).tolist())

        def step():
            context, right = next(stream)
            decision = agent.choose(context)
            agent.learn(decision, next(clicks) if noise else 1.0 if decision.action == right else 0.0)

        for _ in range(warm_up):
            step()
        return step

    return set_up


def ours(policy=None, **settings):
    return partial(kb.Bandit, policy=policy, seed=0, **settings)


def vw_reusing(actions):
    agent = peers.VowpalWabbit("-q sa --squarecb", vw_text, vw_text)
    agent.add_actions(actions)
    return agent


def race(name, actions, policy=None, kind="20 mixed fields", goal=2, others=None, noise=False, **settings):
    makers = {"VW ADF, parsed once": vw_reusing, **(others or {})}
    if not isinstance(actions, dict):
        makers["VW --cb_explore"] = partial(peers.VowpalWabbitFixed, text=vw_text)
    theirs = {peer: rounds(make, actions, kind, 20, noise) for peer, make in makers.items()}
    return Job(name, rounds(ours(policy, **settings), actions, kind, WARM_UP, noise), theirs, goal)


def single_calls():
    row = peers.Standardiser(context for context, _ in requests("20 mixed fields", [0])).row
    kinds = (peers.Mabwiser, peers.ContextualBandits, peers.BayesianBandits)
    others = {kind.__name__: partial(kind, row=row) for kind in kinds}
    for count, goal in ((10, 5), (100, 8), (1000, 20)):
        yield race(f"default, {count:,} actions", range(count), goal=goal, others=count < 1000 and others)
        yield race(f"default, {count:,} actions, rewards of pure noise", range(count), goal=goal, noise=True)
    yield race("linear, 10 actions", range(10), "linear", goal=8)
    yield race("default, 1,000 actions with features", items(1000))
    as_text = {"VW ADF, text": rounds(partial(peers.VowpalWabbitText, text=vw_text), items(1000))}
    yield Job(
        "default, 1,000 actions with features, against text",
        rounds(ours(), items(1000), warm_up=WARM_UP),
        as_text,
        50,
    )


def first_rounds():
    def from_new(make, actions):
        return lambda: rounds(make, actions, warm_up=WARM_UP)

    for name, actions in (("10 actions", range(10)), ("100 actions with features", items(100))):
        theirs = {"VW ADF, parsed once": from_new(vw_reusing, actions)}
        yield Job(
            f"default, first {WARM_UP:,} rounds, {name}", from_new(ours(), actions), theirs, 1.5, WARM_UP
        )


def half_lives():
    """The peer is our own model without a half-life."""
    for count, half_life in itertools.product((10, 100, 1000), (100, 1000)):
        plain = {"no half-life": rounds(ours(), range(count), warm_up=WARM_UP)}
        forgetful = rounds(ours(half_life=half_life), range(count), warm_up=WARM_UP)
        yield Job(f"half_life={half_life:,}, {count:,} actions", forgetful, plain, 0.5)


def settings():
    """Rollouts and business rules. Vowpal Wabbit has neither, so it makes plain decisions."""
    for count in (10, 1000):
        actions, prices = range(count), {action: 1 + action % 7 for action in range(count)}
        rollout = {"control": 0.05, "max_loss": 0.05, "baseline": 0, "subject": "c0"}
        yield race(f"control group and loss limit, {count:,} actions", actions, noise=True, **rollout)
        rules = {"cost": prices, "budget": 3.5, "min_share": {0: 0.05}, "daily_cap": {1: 10**9}}
        yield race(f"budget, share and cap, {count:,} actions", actions, noise=True, **rules)


def policies():
    for name, count in itertools.product(POLICIES, (10, 300)):
        yield race(f"{name}, {count} actions", range(count), name)
    yield race("spanner-igw, 300 actions with features", items(300), "spanner-igw")

    def prices(make):
        agent, stream = make(), itertools.cycle(requests("20 mixed fields", [0.2, 0.5, 0.8]))

        def step():
            context, best = next(stream)
            decision = agent.choose(context)
            agent.learn(decision, 1 - abs(decision.action[0] - best))

        for _ in range(WARM_UP):
            step()
        return step

    cats = {"VW --cats": partial(prices, partial(peers.VowpalWabbitContinuous, vw_text))}
    yield Job("smooth-igw, a price", partial(prices, partial(ours(), kb.Box(0, 1))), cats)


def contexts():
    for kind in list(CONTEXT_KINDS)[1:]:
        yield race(f"{kind}, 30 actions", range(30), kind=kind)


def requests_with_options():
    """Top-k, candidates that come with the request, and questions that change nothing."""

    def warmed_up(make, actions, call):
        agent, stream = make(actions), itertools.cycle(requests("20 mixed fields", [0]))
        for context, _ in itertools.islice(stream, 20 if make is as_text else WARM_UP):
            call(agent, context)
        return lambda: call(agent, next(stream)[0])

    def on_trained(make, actions, call):
        agent, stream = make(actions), itertools.cycle(requests("20 mixed fields", list(actions)))
        for context, right in itertools.islice(stream, WARM_UP):
            agent.learn(decision := agent.choose(context), float(decision.action == right))
        return lambda: call(agent, next(stream)[0])

    def slate(agent, context):
        slots = agent.choose(context, k=3)
        agent.learn_many(slots, [float(slot.action == 0) for slot in slots])

    def per_request(among, agent, context):
        agent.learn(decision := agent.choose(context, among=among), float(decision.action == 0))

    as_text = partial(peers.VowpalWabbitText, text=vw_text)
    for count in (20, 500):
        mine, reusing = (partial(on_trained, make, items(count)) for make in (ours(), vw_reusing))
        ccb = {"VW --ccb_explore_adf": lambda n=count: _ccb(items(n))}
        yield Job(f"top 3 of {count} with features", partial(warmed_up, ours(), items(count), slate), ccb)
        call = partial(per_request, items(count))
        text = {"VW ADF, text": partial(warmed_up, as_text, items(count), call)}
        yield Job(f"{count} candidates in the request", partial(warmed_up, ours(), items(1), call), text)
        ask = {"VW ADF, parsed once": partial(reusing, peers.VowpalWabbit.probabilities)}
        yield Job(f"probabilities of {count} with features", partial(mine, kb.Bandit.probabilities), ask)


def _ccb(actions):
    workspace = vowpalwabbit.Workspace("--ccb_explore_adf -q sa --quiet")
    lines = [f"ccb action |a id{action} {vw_text(features)}" for action, features in actions.items()]
    stream = itertools.cycle(requests("20 mixed fields", [0]))

    def step():
        head = [f"ccb shared |s {vw_text(next(stream)[0])}", *lines]
        slots = workspace.predict([*head, *["ccb slot |"] * 3])
        workspace.learn(
            [*head, *(f"ccb slot {slot[0][0]}:{-(slot[0][0] == 0)}:{slot[0][1]} |" for slot in slots)]
        )

    return step


def _write_for_vw(table, path):
    fields = [pl.format(f"{name}:{{}}", pl.col(name)) for name in table.columns[:-1]]
    lines = pl.concat_str([pl.format("{} |", pl.col("label") + 1), *fields], separator=" ")
    table.select(lines).write_csv(path, include_header=False, quote_style="never")


def batches():
    table = labelled_table(50_000)

    def native():
        _write_for_vw(table, "rows.vw")
        return lambda: vowpalwabbit.Workspace("--cbify 10 -d rows.vw --quiet").finish()

    def in_batches(policy, convert, size):
        bandit = ours(policy)(range(10))
        parts = [(convert(part.drop("label")), part["label"].to_numpy()) for part in table.iter_slices(size)]

        def step():
            for rows, labels in parts:
                batch = bandit.choose_many(rows)
                bandit.learn_many(batch, np.array(batch.actions) == labels)

        return step

    frame = pl.DataFrame
    for policy, name, convert, size, goal in (
        ("linear", "Polars", frame.clone, 5000, 3),
        ("linear", "pandas", frame.to_pandas, 5000, 2),
        ("linear", "Arrow", frame.to_arrow, 5000, 2),
        ("linear", "NumPy", frame.to_numpy, 5000, 2),
        ("linear", "dicts", frame.to_dicts, 5000, 2),
        ("linear", "Polars", frame.clone, 100, 2),
        ("default", "Polars", frame.clone, 5000, 2),
    ):
        mine, theirs = partial(in_batches, policy, convert, size), {"VW on its own file": native}
        yield Job(
            f"{policy}, a row in batches of {size:,}, {name}", mine, theirs, goal, table.height, "batches"
        )


def upkeep():
    """Changing the catalogue, and the model file."""

    def churn(make, count):
        agent, fresh = make(items(count)), itertools.count(count)
        features = itertools.cycle(items(1000).values())
        step = rounds(lambda _: agent, range(count), noise=True)()

        def change_and_decide():
            agent.add_actions({(action := next(fresh)): next(features)})
            agent.remove_actions([action - count])
            step()

        for _ in range(2 if make is vw_reusing else WARM_UP):
            change_and_decide()
        return change_and_decide

    def swap_actions():
        bandit, fresh = ours()(range(100)), itertools.count(100)
        return lambda: (bandit.add_actions([action := next(fresh)]), bandit.remove_actions([action - 100]))

    def swap_arms():
        agent, fresh = peers.Mabwiser(range(100), lambda _: np.ones((1, 20))), itertools.count(100)
        agent.learn(agent.choose(None), 1.0)
        return lambda: (agent.model.add_arm(action := next(fresh)), agent.model.remove_arm(action - 100))

    def saved(count):
        bandit = ours()(range(count))
        rounds(lambda _: bandit, range(count), warm_up=3000)()
        return lambda: (bandit.save("model.kwik"), kb.load("model.kwik"))

    def saved_by_vw(count):
        agent = vw_reusing(range(count))
        rounds(lambda _: agent, range(count), warm_up=1000)()

        def step():
            agent.workspace.save("model.vw")
            with open("model.vw", "rb") as file:
                os.fsync(file.fileno())
            vowpalwabbit.Workspace("-i model.vw --quiet").finish()

        return step

    for count in (100, 20_000):
        theirs = {"VW ADF, parsed once": partial(churn, vw_reusing, count)}
        yield Job(
            f"replace one of {count:,} with features, then decide", partial(churn, ours(), count), theirs
        )
    theirs = {"Mabwiser": swap_arms}
    yield Job("replace one of 100 without features", swap_actions, theirs)
    for count in (10, 1000):
        yield Job(
            f"save and load, {count:,} actions", partial(saved, count), {"VW": partial(saved_by_vw, count)}
        )


def python(*words):
    return lambda: partial(subprocess.run, [sys.executable, *words], check=True, capture_output=True)


FIRST_DECISION = "import kwikbandit as kb; b = kb.Bandit(['a', 'b']); d = b.choose({'age': 31, 'town': 'x'})"
_VW_FROM_CSV = """
import csv, sys, vowpalwabbit
with open(sys.argv[1]) as rows, open("rows.vw", "w") as out:
    for row in csv.DictReader(rows):
        print(int(row.pop("label")) + 1, "|", *(f"{name}:{value}" for name, value in row.items()), file=out)
vowpalwabbit.Workspace("--cbify 10 --cb_explore_adf --squarecb -q :: -d rows.vw --quiet").finish()
"""


def commands():
    numba = {"import numba": python("-c", "import numba")}
    yield Job("import and first decision", python("-c", FIRST_DECISION), numba, 0.5, interface="command line")
    for count in (2000, 100_000):
        labelled_table(count).write_csv(name := f"{count}.csv")
        script = {"a script around VW": python("-c", _VW_FROM_CSV, name)}
        mine = python("-m", "kwikbandit", "simulate", name, "--label", "label")
        yield Job(f"simulate, {count:,} rows", mine, script, interface="command line")


GROUPS = {
    each.__name__: each
    for each in (
        single_calls,
        first_rounds,
        batches,
        half_lives,
        settings,
        policies,
        contexts,
        requests_with_options,
        upkeep,
        commands,
    )
}
