"""How honest `known` is where the truth is known, and how soon the default recovers from a change."""

import numpy as np

import kwikbandit as kb
from benchmarks.common import arguments, print_table


def _pair(first):
    return np.column_stack([first, 1 - first])


WORLDS = {
    "no effect of context": (3, lambda x: np.tile([0.3, 0.5, 0.7], (len(x), 1))),
    "linear": (3, lambda x: _pair(0.5 + 0.2 * x[:, 0] - 0.1 * x[:, 1])),
    "smooth": (2, lambda x: _pair(0.5 + 0.3 * np.sin(2 * x[:, 0]) * np.cos(x[:, 1]))),
    "interaction": (5, lambda x: _pair(0.5 + 0.4 * x[:, 0] * x[:, 1])),
    "exclusive or": (10, lambda x: _pair(0.5 + 0.3 * np.sign(x[:, 0] * x[:, 1]))),
    "step": (2, lambda x: _pair(0.3 + 0.4 * (x[:, 0] > 0.3))),
    "ring": (2, lambda x: _pair(0.3 + 0.4 * (np.sum(x**2, axis=1) < 0.6))),
    "chessboard": (2, lambda x: _pair(0.3 + 0.4 * (np.floor(8 * x).sum(axis=1) % 2))),
    "ripples": (1, lambda x: _pair(0.5 + 0.2 * np.sin(150 * x[:, 0]))),
    "rare clicks": (3, lambda x: 0.04 * _pair(0.5 + 0.4 * x[:, 0])),
}
"""The number of features, and the mean reward of each action."""


def honesty(world, policy=None, *, noise=None, rounds=30_000, seed=0):
    """The share of predictions that are known along a run, at its end, and the share of the known that miss.

    Rewards are clicks, or real with Gaussian `noise`. Epsilon is the default.
    """
    (width, truth), rng = WORLDS[world], np.random.default_rng(seed)
    actions = range(truth(np.zeros((1, width))).shape[1])
    bandit = kb.Bandit(actions, policy=policy, reward="real" if noise else "unit", seed=seed)
    known, missed, rewards = [], [], []
    for _ in range(rounds // 100):
        contexts = rng.uniform(-1, 1, (100, width))
        batch = bandit.choose_many(contexts)
        means = truth(contexts)[np.arange(100), batch.actions]
        rewards.append(rng.normal(means, noise) if noise else rng.random(100) < means)
        known.append(batch.known)
        missed.append(batch.known & (abs(batch.estimates - means) > bandit.epsilon))
        bandit.learn_many(batch, rewards[-1])
    return float(np.mean(known)), float(np.mean(known[-20:])), float(np.sum(missed) / max(np.sum(known), 1))


CHANGES = {
    "the best two swap": (lambda x: (0.7, 0.3, 0.2), lambda x: (0.3, 0.7, 0.2)),
    "another overtakes the best": (lambda x: (0.5, 0.3, 0.2), lambda x: (0.5, 0.3, 0.8)),
    "the best slips to second": (lambda x: (0.7, 0.3, 0.3), lambda x: (0.5, 0.3, 0.7)),
    "rare clicks swap": (lambda x: (0.06, 0.02, 0.02), lambda x: (0.02, 0.06, 0.02)),
    "tastes reverse": (
        lambda x: (0.5 + 0.4 * x[0], 0.5 - 0.4 * x[0], 0.3),
        lambda x: (0.5 - 0.4 * x[0], 0.5 + 0.4 * x[0], 0.3),
    ),
    "sure answers rotate": (
        lambda x: np.eye(3)[int(1.5 + 1.5 * x[0])],
        lambda x: np.eye(3)[int(1.5 + 1.5 * x[0]) - 1],
    ),
}
"""The mean reward of each action before and after."""


def recovery(change, *, steady=20_000, noise=None, seed=0, **settings):
    """The rounds after a change until 200 in a row get the best action nine times in ten."""
    rng = np.random.default_rng(seed)
    bandit = kb.Bandit(range(3), reward="real" if noise else "unit", seed=seed, **settings)
    hits = []
    for start in range(-steady, steady, 20):
        contexts = rng.uniform(-1, 1, (20, 2))
        means = np.array([CHANGES[change][start >= 0](context) for context in contexts])
        batch = bandit.choose_many(contexts)
        taken = means[np.arange(20), batch.actions]
        bandit.learn_many(batch, rng.normal(taken, noise) if noise else rng.random(20) < taken)
        hits.append(np.mean(taken >= 0.9 * means.max(axis=1)))
        if start >= 180 and np.mean(hits[-10:]) >= 0.9:
            return start + 20
    return steady


def main():
    parser = arguments(__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("parts", nargs="*", default=["honesty", "recovery"])
    options = parser.parse_args()
    seeds = range(options.seeds)
    if "honesty" in options.parts:
        settings = {
            "clicks": (None, None),
            "real": (None, 0.1),
            "clicks, linear": ("linear", None),
            "real, linear": ("linear", 0.1),
        }
        rows = []
        for world in WORLDS:
            rows.append([world])
            for policy, noise in settings.values():
                shares, ends, misses = np.transpose(
                    [honesty(world, policy, noise=noise, seed=seed) for seed in seeds]
                )
                missed = shares @ misses / shares.sum() if shares.any() else 0
                rows[-1].append(f"{shares.mean():.1%}, {ends.mean():.0%}, {missed:.1%}")
        print("Known over the run, known at its end, and the known that miss by more than epsilon:\n")
        print_table(["world", *settings], rows)
    if "recovery" in options.parts:
        rows = [
            [
                change,
                *(
                    sorted(recovery(change, noise=noise, seed=seed) for seed in seeds)
                    for noise in (None, 0.2)
                ),
            ]
            for change in CHANGES
        ]
        print("Rounds to recover after 20,000 steady ones, for each seed:\n")
        print_table(["change", "clicks", "real"], rows)


if __name__ == "__main__":
    main()
