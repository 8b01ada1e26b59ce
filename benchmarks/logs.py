"""Time of `fit` and of the estimators against Vowpal Wabbit's tools, and growth with the size of the log."""

import compileall
import itertools
import json
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import vowpalwabbit
from estimators.bandits import cressieread, ips, snips

import kwikbandit as kb
from benchmarks.common import Timing, arguments, print_table, print_timings, record
from benchmarks.logged_worlds import draw
from kwikbandit.offline import estimate
from kwikbandit.offline.rows import from_json, read_candidates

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
COMMAND = """
from kwikbandit.cli.main import main
sys.argv[1:] = {words!r}
try:
    main()
except SystemExit as end:
    assert not end.code
"""
VW = "import vowpalwabbit; vowpalwabbit.Workspace('{options} --quiet').finish()"
VW_SETTINGS = (f"--cb {ACTIONS}", f"--cb {ACTIONS} --cb_force_legacy --cb_type ips")
VW_EVALUATES = """
from estimators.bandits import cressieread, ips
methods = ips.Estimator(), cressieread.Interval()
for row, action in zip(open("{log}"), open("{predictions}")):
    logged, cost, probability = row.partition(" ")[0].split(":")
    for method in methods:
        method.add_example(float(probability), -float(cost), float(int(logged) == int(action)))
print([method.get() for method in methods])
"""


def command(*words):
    return COMMAND.format(words=list(map(str, words)))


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


def write_dsjson(table, path):
    def ranked(first):
        return [first, *(other for other in range(1, ACTIONS + 1) if other != first)]

    candidates = [{"a": {"id": f"item{place}"}} for place in range(ACTIONS)]
    with path.open("w") as file:
        for *numbers, action, reward, probability in table.iter_rows():
            label = {"_label_cost": -reward, "_label_probability": probability, "_label_Action": action}
            context = {"s": dict(zip(FEATURES, numbers, strict=True)), "_multi": candidates}
            rest = {
                "_labelIndex": action - 1,
                "a": ranked(action),
                "c": context,
                "p": [probability] * ACTIONS,
            }
            print(json.dumps(label | rest, separators=(",", ":")), file=file)


WRITERS = {
    "csv": pl.DataFrame.write_csv,
    "parquet": pl.DataFrame.write_parquet,
    "jsonl": pl.DataFrame.write_ndjson,
    "vw": write_vw,
    "xlsx": pl.DataFrame.write_excel,
    "dsjson": write_dsjson,
}


def compare_commands(folder, rows, repeats):
    """VW reads its own format whatever ours is, and its times leave out the conversion."""
    model, timings = folder / "model", []

    def time_fit(count, kinds, policies=("linear",)):
        table = random_log(count, 0)
        for kind in {*kinds, "vw"}:
            WRITERS[kind](table, folder / f"log.{kind}")
        settings = [f"{options} -d {folder}/log.vw" for options in VW_SETTINGS]
        if "dsjson" in kinds:
            settings = [f"--cb_adf --dsjson -q sa -d {folder}/log.dsjson"]
        theirs = min(measure(VW.format(options=f"{each} -f {model}.vw"), repeats)[0] for each in settings)
        for policy, kind in itertools.product(policies, kinds):
            ours = measure(
                command("fit", folder / f"log.{kind}", "--out", model, "--policy", policy), repeats
            )
            timings.append(
                Timing(f"fit {policy}, {count:,} rows of {kind}", "command line", ours[0], theirs, "VW")
            )

    def time_evaluate(count):
        table, log, predictions = random_log(count, 1), folder / "log.vw", folder / "predictions"
        table.write_csv(folder / "log.csv")
        write_vw(table, log)
        peer = VW.format(options=f"-i {model}.vw -t -d {log} -p {predictions}")
        theirs = measure(peer + VW_EVALUATES.format(log=log, predictions=predictions), repeats)[0]
        ours = measure(command("evaluate", folder / "log.csv", "--model", model), repeats)[0]
        timings.append(
            Timing(f"evaluate, {count:,} rows", "command line", ours, theirs, "VW and vw-estimators")
        )

    time_fit(rows // 10, ["dsjson"])
    time_fit(rows, ["dsjson"])
    time_fit(rows // 100, ["csv", "xlsx"])
    time_evaluate(rows // 100)
    time_fit(rows, ["csv"], ["default"])
    time_fit(rows, ["csv", "parquet", "jsonl", "vw"])
    time_evaluate(rows)
    for timing in timings:
        record(timing)
    print_timings(timings)


def mixed_log(rows):
    """Numbers with gaps, categories, an id and a time."""
    rng, table = np.random.default_rng(1), random_log(rows, 1).drop(FEATURES[6:])
    kinds = {f"c{size}": np.char.add("v", rng.integers(size, size=rows).astype(str)) for size in (3, 20, 500)}
    return table.with_columns(
        pl.when(pl.col("f0") < 1).then("f0"),
        **kinds,
        user_id=rng.integers(rows, size=rows),
        timestamp=1.7e9 + pl.int_range(rows),
    )


def write_nested(table, path):
    context = pl.struct(user=pl.struct(FEATURES[:10]), page=pl.struct(FEATURES[10:]))
    table.select("action", "reward", "probability", context=context).write_ndjson(path)


def write_personalizer(table, path, item=lambda place, it: (it, it)):
    """`item` gives the number and the price of each line's candidates."""
    with path.open("w") as file:
        for place, row in enumerate(table.iter_rows(named=True)):
            action, reward, probability = (row.pop(name) for name in ("action", "reward", "probability"))
            items = (item(place, it) for it in range(ACTIONS))
            multi = [{"_tag": f"item{number}", "j": [{"price": price}]} for number, price in items]
            user = {name: value for name, value in row.items() if value is not None}
            context = {"FromUrl": [{"user": user}], "_multi": multi}
            label = {"_label_cost": -reward, "_label_probability": probability, "_labelIndex": action - 1}
            print(json.dumps(label | {"EventId": f"e{place}", "c": context}), file=file)


def compare_stages(folder, rows):
    """CPU time of each stage of a fit, over all threads and without imports."""
    numbers = partial(random_log, seed=0)
    shapes = {f"20 numbers, {kind}": (numbers, kind, WRITERS[kind]) for kind in WRITERS if kind != "xlsx"}
    shapes |= {f"mixed, {kind}": (mixed_log, kind, WRITERS[kind]) for kind in ("csv", "parquet", "jsonl")}
    shapes["nested context, jsonl"] = numbers, "jsonl", write_nested
    shapes["mixed, Personalizer"] = mixed_log, "dsjson", write_personalizer
    for name, item in {
        "other items in each line": lambda place, it: (100 * it + hash((place, it)) % 100, it),
        "new action features in each line": lambda place, it: (it, place + it / ACTIONS),
    }.items():
        shapes[f"the same, {name}"] = mixed_log, "dsjson", partial(write_personalizer, item=item)
    lines = []
    for name, (make, kind, write) in shapes.items():
        # The first run loads the kernels.
        for count in (2000, 2000, rows):
            write(make(count), path := folder / f"log.{kind}")
            times = [time.process_time()]
            log = kb.read_log(path)
            times.append(time.process_time())
            batches = list(log.training_batches())
            times.append(time.process_time())
            log.training_batches = batches.__iter__
            kb.Bandit(policy="linear").fit(log)
            lines.append([name, len(log), *(np.diff([*times, time.process_time()]) * 1e6 / len(log))])
        del lines[-3]
    print_table(["log", "rows", "reading, µs a row", "ordering and packing", "learning"], lines)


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
    timing = Timing(
        f"IPS, SNIPS and an interval, {rows:,} rows", "batches", min(ours), theirs, "vw-estimators"
    )
    record(timing)
    print_timings([timing])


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
    kind = "ccb" if "_outcomes" in first or first.startswith("ccb") else "cb"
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
    offered, repeats_ids = [], '"i":{"constant"' in path.read_text()
    for row in kb.read_log(path).to_polars().iter_rows(named=True):
        offered = offered if row.get("position") else list(read_candidates(row["candidates"]))
        seen = offered.index(row["action"]), row["reward"], row["probability"]
        context, features = (from_json(row.get(name)) or {} for name in ("context", "features"))
        # Personalizer's logs repeat the id as two features, and Rank has the slot's id as one.
        context.get("_slot", {}).pop("id", None)
        features |= {"i": {"constant": 1, "id": str(row["action"])}} if repeats_ids else {}
        yield seen, list(flattened(context)), list(flattened(features))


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
    for name, options in (("evaluate", ["--model", out]), ("fit", ["--out", out, "--policy", "linear"])):
        small, large = (measure(command(name, path, *options), 1) for path in paths)
        lines.append([name, small[0], large[0], large[0] / small[0], small[2], large[2], large[2] / small[2]])
    print_table([f"CSV of {rows:,} rows", "seconds", "at 10x", "ratio", "MB", "at 10x", "ratio"], lines)


def main():
    parser = arguments(__doc__, data=True)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--only", choices=["open-bandit", "vw-files", "timed", "stages", "sizes"])
    asked = parser.parse_args()
    # An installed package has bytecode. A checkout under PYTHONDONTWRITEBYTECODE would compile at each start.
    compileall.compile_dir(kb.__path__[0], quiet=1)
    with tempfile.TemporaryDirectory() as name:
        parts = {
            "open-bandit": lambda: compare_open_bandit(asked.data / "logs" / "obd"),
            "vw-files": lambda: compare_vw_files(asked.data / "logs" / "vw"),
            "timed": lambda: (
                compare_estimators(asked.rows),
                compare_commands(Path(name), asked.rows, asked.repeats),
            ),
            "stages": lambda: compare_stages(Path(name), asked.rows),
            "sizes": lambda: compare_sizes(Path(name), asked.rows),
        }
        for part, run in parts.items():
            if asked.only in (None, part):
                run()


if __name__ == "__main__":
    main()
