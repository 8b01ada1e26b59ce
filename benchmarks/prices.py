"""Regret with one continuous action, against the best setting of Vowpal Wabbit's --cats in each world."""

from functools import partial

import numpy as np

import kwikbandit as kb
from benchmarks.common import arguments, print_table
from benchmarks.peers import Standardiser, VowpalWabbitContinuous
from kwikbandit.simulation import Round, World, play

SETTINGS = [
    (f"--cats {bins} --bandwidth {bandwidth} --epsilon {epsilon}{optimiser}", offset)
    for bins, bandwidth in ((8, 0.06), (32, 0.05), (16, 0.1))
    for epsilon in (0.1, 0.3)
    for optimiser in ("", " --coin")
    for offset in (0, 1)
]


def revenue(price, ideal, luck):
    chance = 1 / (1 + np.exp((price / ideal - 1) / 0.15))
    return price * (luck < chance), price * chance


def clicks(action, ideal, luck):
    chance = 0.1 + 0.8 * np.maximum(0, 1 - 4 * abs(action - ideal))
    return 1.0 * (luck < chance), chance


def dose(action, ideal, luck):
    mean = 0.8 - (action - ideal) ** 2
    return np.maximum(mean + 0.2 * (luck - 0.5), 0), mean


class Continuous(World):
    """The ideal action in [0, 1] depends on age, income and segment."""

    actions = kb.Box(0, 1)

    def __init__(self, payoff):
        self.payoff = payoff

    def __len__(self):
        return 5000

    def rounds(self, seed):
        rng, grid = np.random.default_rng(seed), np.linspace(0, 1, 401)
        for _ in range(len(self)):
            age, wealth, segment, luck = rng.uniform(18, 80), rng.normal(), rng.integers(3), rng.random()
            context = {"age": age, "income": 36_000 * np.exp(wealth / 2), "segment": "abc"[segment]}
            ideal = (0.15 + 0.2 * segment + 0.25 * (age - 18) / 62) * np.exp(0.1 * wealth)
            payoff = partial(self.payoff, ideal=ideal, luck=luck)
            yield Round(context, lambda action, payoff=payoff: payoff(action[0]), payoff(grid)[1].max())


def main():
    parser = arguments(__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    seeds, rows = range(parser.parse_args().seeds), []
    for world in map(Continuous, (revenue, clicks, dose)):
        ours = np.mean([play(kb.Bandit(world.actions, seed=seed), world, seed).loss for seed in seeds])
        text, theirs = Standardiser(each.context for each in world.rounds(0)).text, {}
        for options, offset in SETTINGS:
            make = partial(VowpalWabbitContinuous, text, options, cost=lambda reward, at=offset: at - reward)
            theirs[f"{options}, cost = {offset} - reward"] = np.mean(
                [play(make(), world, s).loss for s in seeds]
            )
        winner = min(theirs, key=theirs.get)
        rows.append([world.payoff.__name__, ours, theirs[winner], ours / theirs[winner], winner])
    print_table(["regret a round", "ours", "VW's best", "ratio", "its setting"], rows)


if __name__ == "__main__":
    main()
