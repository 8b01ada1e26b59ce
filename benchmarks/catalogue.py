"""Time, memory and reward with up to a million actions of 32 features. Each case gets its own process."""

import multiprocessing
import resource
import time

import numpy as np
import polars as pl

import kwikbandit as kb
from benchmarks.common import Timing, arguments, print_table, record
from kwikbandit.catalogue import index

FEATURES, FIELDS = 32, 20


def vectors(count):
    return np.random.default_rng(0).standard_normal((count, FEATURES), np.float32)


def faiss_alone(count):
    """Seconds to build a plain inverted-file index with as many lists as ours."""
    import faiss

    data, started = vectors(count), time.perf_counter()
    lists = faiss.index_factory(FEATURES, f"IVF{index.list_count(count)},Flat", faiss.METRIC_INNER_PRODUCT)
    lists.train(data)
    lists.add(data)
    return time.perf_counter() - started


def run(count, scan, rounds, seed):
    """Rewards are bilinear in the context and the features, with noise as large as the signal."""
    if scan:
        index.is_available = lambda: False
    warm = kb.Bandit({1: {"a": 1}, 2: {"a": 2}})
    warm.learn_many([warm.choose({"x": x}) for x in range(9)], [0] * 9)
    table = pl.DataFrame(vectors(count)).insert_column(0, pl.Series("id", np.arange(count)))
    started = time.perf_counter()
    bandit = kb.Bandit(table, reward="real", seed=seed)
    loading, rng = time.perf_counter() - started, np.random.default_rng(seed + 1)
    weights, means, times = rng.normal(size=(FIELDS, FEATURES)) / np.sqrt(FIELDS * FEATURES), [], []
    for numbers in rng.normal(size=(rounds, FIELDS)):
        context, started = (
            {f"field {place}": x for place, x in enumerate(numbers.tolist())},
            time.perf_counter(),
        )
        decision = bandit.choose(context)
        choosing = time.perf_counter() - started
        means.append(numbers @ weights @ np.array(table.row(decision.action)[1:]))
        reward, started = means[-1] + rng.normal(), time.perf_counter()
        bandit.learn(decision, reward)
        times.append(choosing + time.perf_counter() - started)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return (
        loading,
        1e6 * float(np.mean(times[-rounds // 4 :])),
        1e3 * max(times[20:]),
        peak,
        float(np.mean(means)),
    )


def main():
    parser = arguments(__doc__)
    parser.add_argument("--rounds", type=int, default=3000)
    parser.add_argument("--seed", type=int, default=0)
    options, rows = parser.parse_args(), []
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for count, scan in ((10**4, False), (10**6, False), (10**6, True)):
            measured = pool.apply(run, (count, scan, options.rounds, options.seed))
            rows.append([f"{count:,}{', scanned' if scan else ''}", *measured])
        alone = pool.apply(faiss_alone, (10**6,))
    print_table(
        ["actions", "load, s", "choose + learn, us", "slowest round, ms", "peak MB", "mean reward"], rows
    )
    indexed, scanned = rows[1:]
    record(Timing("add a million actions", "batches", indexed[1], alone, "FAISS building its index", 1))
    record(
        Timing("default, a million actions", "single calls", indexed[2] / 1e6, scanned[2] / 1e6, "our scan")
    )
    print(f"FAISS alone builds the index of a million in {alone:.1f} s.")


if __name__ == "__main__":
    main()
