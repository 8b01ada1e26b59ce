"""Mean reward on real data with many actions or with drift, against Vowpal Wabbit's best."""

from functools import partial

import numpy as np
import polars as pl

import kwikbandit as kb
from benchmarks.common import arguments, print_table
from benchmarks.peers import LINEAR, QUADRATIC, REGCB, VW, run_peer
from kwikbandit.simulation import LabelledTable, Round, World, play


class Scored(World):
    """Contexts in a random order, with the reward of every action in each."""

    def __init__(self, contexts, actions, rewards, reward="unit"):
        self.contexts, self.actions, self.rewards, self.reward = contexts, actions, rewards, reward

    def __len__(self):
        return len(self.contexts)

    def rounds(self, seed):
        columns = {action: column for column, action in enumerate(self.actions)}
        for row in np.random.default_rng(seed).permutation(len(self)):
            rewards = self.rewards[row]
            yield Round(self.contexts[row], lambda a, r=rewards: (float(r[columns[a]]),) * 2, rewards.max())


def tagging(name, data):
    """A document's words are the context, and any of its tags is a right answer."""
    rows = pl.read_csv(data / "many-actions" / name / "rows.csv.gz", infer_schema=False).fill_null("")
    tags = pl.read_csv(data / "many-actions" / name / "labels.csv.gz")["name"].to_list()
    rewards = np.zeros((rows.height, len(tags)), np.float32)
    for row, labels in enumerate(rows["label_ids"]):
        rewards[row, list(map(int, labels.split()))] = 1
    return Scored([{"words": words.split()} for words in rows["feature_ids"]], tags, rewards)


def llm_routing(data):
    prompts = pl.read_csv(data / "many-actions/llm-routing/llmrouter.csv.gz")
    scores = prompts.select(pl.selectors.starts_with("score:"))
    contexts = [{"task": task, "prompt": kb.Text(text)} for task, text in prompts["task", "prompt"].rows()]
    return Scored(contexts, [name.removeprefix("score:") for name in scores.columns], scores.to_numpy())


def jester(data):
    """The users who rated every joke: their ratings of the first 32 are the context."""
    ratings = pl.read_csv(data / "many-actions/jester/ratings.csv.gz").sort("item_id")
    matrix = ratings.pivot("item_id", index="user_id").drop_nulls().drop("user_id").to_numpy()
    contexts = [{f"joke {joke}": value for joke, value in enumerate(row)} for row in matrix[:, :32].tolist()]
    return Scored(contexts, list(range(32, 100)), matrix[:, 32:], (-10, 10))


def in_time_order(name, data):
    return LabelledTable(pl.read_csv(data / "tables" / f"{name}.csv.gz"), "label", shuffle=False)


WORLDS = {
    "bibtex": partial(tagging, "bibtex"),
    "delicious": partial(tagging, "delicious"),
    "llm-routing": llm_routing,
    "jester": jester,
    "electricity": partial(in_time_order, "electricity"),
    "weather": partial(in_time_order, "weather"),
}
WIDER_SEARCH = {
    "bibtex": 0.281,
    "delicious": 0.342,
    "llm-routing": 0.630,
    "jester": 3.08,
    "electricity": 0.884,
    "weather": 0.796,
}
"""VW's best mean reward in a wider search of settings than this script makes."""

_SQUARECB = "--squarecb --gamma_scale 1000"
_MANY = [
    VW(f"{LINEAR} {_SQUARECB}"),
    VW(f"{LINEAR} --squarecb --gamma_scale 100", offset=1),
    VW(f"{LINEAR} --epsilon 0.05"),
    VW("--squarecb --gamma_scale 100"),
    VW(f"{LINEAR} {REGCB}"),
]
_DRIFT = [
    VW(f"{features} {exploration} {rate}".strip())
    for features in (LINEAR, QUADRATIC)
    for exploration in (_SQUARECB, REGCB)
    for rate in ("", "--power_t 0 -l 0.1", "--power_t 0 -l 0.5")
]


def main():
    parser = arguments(__doc__, data=True)
    parser.add_argument("sets", nargs="*", help=f"of {', '.join(WORLDS)}; all by default")
    parser.add_argument("--policy", default="default")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--peers", action="store_true", help="also run VW with a few likely settings")
    parser.add_argument("--no-peers", dest="peers", action="store_false", help="the default")
    options = parser.parse_args()
    rows, seeds = [], range(options.seeds)
    for name in options.sets or WORLDS:
        world = WORLDS[name](options.data)
        bandit = partial(kb.Bandit, world.actions, policy=options.policy, reward=world.reward)
        runs = [play(bandit(seed=seed), world, seed) for seed in seeds]
        ours, seconds = float(np.mean([run.mean_reward for run in runs])), runs[-1].seconds
        settings = (_DRIFT if isinstance(world, LabelledTable) else _MANY) if options.peers else []
        theirs = {vw: np.mean([run_peer(vw, world, seed).mean_reward for seed in seeds]) for vw in settings}
        winner = max(theirs, key=theirs.get, default=None)
        best = max([WIDER_SEARCH[name], *theirs.values()])
        rows.append([name, ours, seconds, WIDER_SEARCH[name], theirs.get(winner), ours / best, winner])
    print_table(["mean reward", "ours", "seconds", "VW, wider search", "VW here", "ratio", "setting"], rows)


if __name__ == "__main__":
    main()
