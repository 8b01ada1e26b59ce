"""An irregular log gives one model, whichever way its JSON is laid out."""

import json

import numpy as np
import pytest

import kwikbandit as kb

FIELDS = {
    "absent fields": lambda row: ({"x": row / 7} if row % 3 else {}) | ({"late": "y"} if row > 500 else {}),
    "nulls and booleans": lambda row: {"v": [True, 0, 1.5, None][row % 4]},
    "tags": lambda row: {"v": ["p", ["p", "q"], []][row % 3]},
    "objects among strings": lambda row: {"v": {"a": row % 5 / 2} if row % 2 else "none"},
    "integer ids": lambda row: {"shop_id": row % 7},
    "integer and string ids": lambda row: {"shop_id": row % 7 if row % 2 else f"s{row % 7}"},
}


def nested(context, action, reward):
    return {"context": context, "action": "ab"[action], "reward": reward, "probability": 0.5}


def flat(context, action, reward):
    return {"action": "ab"[action], "reward": reward, "probability": 0.5} | context


def dsjson(context, action, reward):
    label = {"_label_cost": -reward, "_label_probability": 0.5, "_labelIndex": action}
    return label | {"c": context | {"_multi": [{"_tag": "a"}, {"_tag": "b"}]}}


@pytest.mark.parametrize("name", FIELDS)
def test_every_layout_gives_the_same_estimates(name, rng, tmp_path):
    contexts = [
        {"town": "NA"[rng.integers(2)], "age": rng.random()} | FIELDS[name](row) for row in range(600)
    ]
    actions, rewards = rng.integers(2, size=(2, 600)).tolist()
    estimates = []
    for layout in (nested, flat, dsjson):
        records = enumerate(map(layout, contexts, actions, rewards))
        path = tmp_path / "log.json"
        path.write_text("\n".join(json.dumps(record, sort_keys=row % 2 == 0) for row, record in records))
        bandit = kb.Bandit(["a", "b"], seed=0).fit(kb.read_log(path))
        estimates.append(bandit.estimates_many(contexts[-20:]))
    assert np.ptp(estimates, axis=0).max() < 1e-4
