"""Time of `fit` and of the estimators against Vowpal Wabbit's tools, and growth with the size of the log."""

import json
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import polars as pl
import vowpalwabbit
from estimators.bandits import cressieread, ips, snips

import kwikbandit as kb
from benchmarks.common import arguments, print_table
from benchmarks.logged_worlds import draw
from kwikbandit.offline import estimate
from kwikbandit.offline.rows import from_json, read_offered

ACTIONS = 10
FEATURES = [f"f{place}" for place in range(20)]
# Run in a process of its own: imports are counted, and so is its peak memory.
MEASURED = """
import json, resource, sys, time
start = time.perf_counter()
{code}
usage = resource.getrusage(resource.RUSAGE_SELF)
peak = int(next(line for line in open("/proc/self/status") if line.startswith("VmHWM")).split()[1])
print(json.dumps([time.perf_counter() - start, usage.ru_utime + usage.ru_stime, peak / 1024]))
"""
FIT = "import kwikbandit as kb; kb.Bandit(policy={policy!r}).fit(kb.read_log({path!r})).save({out!r})"
EVALUATE = "import kwikbandit as kb; kb.evaluate(kb.read_log({path!r}), kb.load({out!r}))"
VW = "import vowpalwabbit; vowpalwabbit.Workspace('{options} -d {path} -f {out} --quiet').finish()"
VW_SETTINGS = (f"--cb {ACTIONS}", f"--cb {ACTIONS} --cb_force_legacy --cb_type ips")


def measure(code, repeats):
    """Seconds, CPU seconds and peak megabytes of the quickest run."""
    command = [sys.executable, "-c", MEASURED.format(code=code)]
    runs = [subprocess.run(command, capture_output=True, text=True, check=True) for _ in range(repeats)]
    return min(json.loads(run.stdout.splitlines()[-1]) for run in runs)


def random_log(rows, seed):
    rng = np.random.default_rng(seed)
    contexts, actions = rng.normal(size=(rows, len(FEATURES))).round(4), rng.integers(ACTIONS, size=rows)
    rewards = rng.random(rows) < 1 / (1 + np.exp(2 - contexts[np.arange(rows), actions]))
    table = pl.DataFrame(contexts, FEATURES)
    return table.with_columns(action=actions + 1, reward=rewards * 1, probability=1 / ACTIONS)


def write_vw(table, path):
    label = pl.format("{}:{}:{} |", "action", -pl.col("reward"), "probability")
    line = pl.concat_str(label, *(pl.format(f"{name}:{{}}", name) for name in FEATURES), separator=" ")
    table.select(line).write_csv(path, include_header=False, quote_style="never")


def compare_fit(folder, rows, repeats):
    table, out = random_log(rows, 0), str(folder / "model")
    table.write_csv(folder / "log.csv")
    table.write_parquet(folder / "log.parquet")
    write_vw(table, folder / "log.vw")
    kb.Bandit().fit(kb.read_log(table.head(1000)))
    peers = {
        options: measure(VW.format(options=options, path=folder / "log.vw", out=out), repeats)
        for options in VW_SETTINGS
    }
    best = min(peers.values())[0]
    lines = [[f"vw {options}", "log.vw", *found, best / found[0]] for options, found in peers.items()]
    for policy, name in [
        (policy, name) for policy in ("linear", "default") for name in ("csv", "parquet", "vw")
    ]:
        found = measure(FIT.format(policy=policy, path=str(folder / f"log.{name}"), out=out), repeats)
        lines.append([policy, f"log.{name}", *found, best / found[0]])
    print_table([f"fit on {rows:,} rows", "file", "seconds", "CPU seconds", "MB", "speed against VW"], lines)


def peer_estimates(rewards, logged, target, methods):
    rows = list(zip(logged.tolist(), rewards.tolist(), target.tolist(), strict=True))
    start = time.perf_counter()
    for method in methods:
        add = method.add_example
        for probability, reward, wanted in rows:
            add(probability, reward, wanted)
    return [method.get() for method in methods], time.perf_counter() - start


def compare_estimators(rows):
    rng = np.random.default_rng(0)
    chances = rng.dirichlet(np.ones(ACTIONS), rows) * 0.9 + 0.01
    logged = chances[np.arange(rows), draw(rng, chances)]
    rewards, target = (rng.random(rows) < 0.1) * 1.0, (rng.random(rows) < 0.1) * 1.0
    methods = [ips.Estimator(), snips.Estimator(), cressieread.Interval()]
    theirs, ours = peer_estimates(rewards, logged, target, methods)[1], []
    for _ in range(4):
        start = time.perf_counter()
        estimate(rewards, logged, target)
        ours.append(time.perf_counter() - start)
    line = ["IPS, SNIPS and an interval", theirs, min(ours), theirs / min(ours)]
    print_table([f"{rows:,} rows", "vw-estimators, s", "kwikbandit, s", "speed-up"], [line])


def compare_open_bandit(folder):
    """Both libraries evaluate a policy that prefers items with low ids."""
    lines = []
    for path in sorted(folder.glob("*/*/[amw]*.csv.gz")):
        table, log = pl.read_csv(path), kb.read_log(path)
        chances = 1 / np.arange(1, len(log.actions) + 1)
        chances /= chances.sum()
        columns = table["click"].to_numpy(), table["propensity_score"].to_numpy(), chances[table["item_id"]]
        theirs = peer_estimates(*columns, [ips.Estimator(), snips.Estimator()])[0]
        ours = kb.evaluate(log, dict(enumerate(chances)), estimator="ips").estimates
        differences = abs(ours["ips"] - theirs[0]), abs(ours["snips"] - theirs[1])
        lines.append([str(path.parent.relative_to(folder)), ours["ips"], ours["snips"], max(differences)])
    print_table(["Open Bandit file", "IPS", "SNIPS", "largest difference from vw-estimators"], lines)


def decisions_by_vw(path):
    """The examples of each decision, as Vowpal Wabbit parses the file."""
    first = path.read_text().partition("\n")[0]
    flag = "--dsjson" if '"c":' in first else "--json" if first.startswith("{") else ""
    kind = "ccb" if "_outcomes" in first else "cb"
    workspace = vowpalwabbit.Workspace(f"--{kind}_explore_adf {flag} --chain_hash --noconstant -b 26 --quiet")
    for text in filter(str.strip, re.split(r"\n" if flag else r"\n\s*\n", path.read_text())):
        yield workspace.parse(text.strip())


def rows_by_vw(path):
    """Each label's place, reward and probability, then the features of its context and of its action."""
    for examples in decisions_by_vw(path):
        labels = [example.get_label() for example in examples]
        features = [list(example.iter_features()) for example in examples]
        if isinstance(labels[0], vowpalwabbit.CCBLabel):
            for label, slot in zip(labels, features, strict=True):
                if label.outcome:
                    taken = label.outcome.action_probs[0]
                    seen = taken.action, -label.outcome.cost, taken.score
                    yield seen, features[0] + slot, features[1 + taken.action]
            continue
        shared = bool(labels[0].costs) and labels[0].costs[0].probability == -1
        for place, label in enumerate(labels[shared:]):
            for cost in label.costs:
                seen = place, -cost.cost, cost.probability
                yield seen, features[0] if shared else [], features[shared + place]


def rows_by_us(path):
    offered = []
    for row in kb.read_log(path).to_polars().iter_rows(named=True):
        offered = offered if row.get("position") else list(read_offered(row["candidates"]))
        seen = offered.index(row["action"]), row["reward"], row["probability"]
        yield seen, *(list(flattened(from_json(row.get(name)) or {})) for name in ("context", "features"))


def flattened(value, path=()):
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from flattened(inner, (*path, name))
    elif isinstance(value, str):
        yield (*path, value), 1.0
    elif isinstance(value, int | float):
        yield path, value
    else:
        for place, inner in enumerate(value):
            yield from flattened(inner, path if isinstance(inner, str) else (*path, place))


def feature_columns(rows):
    """The rows and values of each feature. Names are left out, since the two sides hash them differently."""
    columns = defaultdict(Counter)
    for place, (_, *parts) in enumerate(rows):
        for part, features in enumerate(parts):
            for name, value in features:
                if value:
                    columns[part, name][place] += value
    return sorted(
        (part, [(place, f"{value:.5g}") for place, value in column.items()])
        for (part, _), column in columns.items()
    )


def compare_vw_files(folder):
    lines = []
    for path in sorted(set(folder.iterdir()) - {folder / "LICENSE.txt"}):
        ours, theirs = list(rows_by_us(path)), list(rows_by_vw(path))
        labels = len(ours) == len(theirs) and np.allclose(
            *([row[0] for row in rows] for rows in (ours, theirs))
        )
        columns = feature_columns(ours)
        lines.append(
            [path.name, len(ours), len(theirs), labels, len(columns), columns == feature_columns(theirs)]
        )
    same = "same action, cost and probability"
    print_table(["VW sample", "our rows", "VW's rows", same, "features", "same features"], lines)


def compare_sizes(folder, rows):
    out, lines = str(folder / "model"), []
    kb.Bandit(policy="linear").fit(kb.read_log(random_log(50_000, 99))).save(out)
    paths = [folder / "small.csv", folder / "large.csv"]
    for path, parts in zip(paths, (1, 10), strict=True):
        with path.open("wb") as file:
            for part in range(parts):
                random_log(rows, part).write_csv(file, include_header=not part)
    for name, code in (("evaluate", EVALUATE), ("fit", FIT)):
        small, large = (measure(code.format(policy="linear", path=str(path), out=out), 1) for path in paths)
        lines.append([name, small[0], large[0], large[0] / small[0], small[2], large[2], large[2] / small[2]])
    print_table([f"CSV of {rows:,} rows", "seconds", "at 10x", "ratio", "MB", "at 10x", "ratio"], lines)


def main():
    parser = arguments(__doc__, data=True)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--only", choices=["open-bandit", "vw-files", "estimators", "fit", "sizes"])
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        parts = {
            "open-bandit": lambda: compare_open_bandit(asked.data / "logs" / "obd"),
            "vw-files": lambda: compare_vw_files(asked.data / "logs" / "vw"),
            "estimators": lambda: compare_estimators(asked.rows),
            "fit": lambda: compare_fit(Path(name), asked.rows, asked.repeats),
            "sizes": lambda: compare_sizes(Path(name), asked.rows),
        }
        for part, run in parts.items():
            if asked.only in (None, part):
                run()


if __name__ == "__main__":
    main()
