"""What the benchmarks share."""

import argparse
import json
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

DATA = Path("../shared/data")
RESULTS = "BENCHMARK_RESULTS"
"""The environment variable that names the file to which `record` adds."""


class Timing(NamedTuple):
    """One job, in seconds, beside its fastest peer."""

    job: str
    interface: str
    ours: float
    theirs: float
    peer: str
    goal: float = 2
    """How many times faster we mean to be."""

    @property
    def speed_up(self) -> float:
        return self.theirs / self.ours


class Loss(NamedTuple):
    """The loss or regret in one world, beside a peer's."""

    world: str
    group: str
    ours: float
    theirs: float
    peer: str = "Vowpal Wabbit's best setting"


def record(result: Timing | Loss) -> None:
    """Hand a result to `python -m benchmarks`, if that is what runs this."""
    if RESULTS in os.environ:
        with open(os.environ[RESULTS], "a") as file:
            print(json.dumps([type(result).__name__, *result]), file=file)


def read_results(paths: Iterable[Path], kind: type) -> list:
    rows = [json.loads(line) for path in paths for line in path.read_text().splitlines()]
    return [kind(*fields) for name, *fields in rows if name == kind.__name__]


def arguments(description: str, *, data: bool = False) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    if data:
        parser.add_argument("--data", type=Path, default=DATA, help="the folder of data sets")
    return parser


def run_parts(parser: argparse.ArgumentParser, parts: dict[str, Callable], wanted: Sequence[str]) -> None:
    """Run the parts that were named, or all."""
    for unknown in set(wanted) - parts.keys():
        parser.error(f"there is no part {unknown}")
    for name in wanted or parts:
        parts[name]()


def geometric_mean(values: Iterable[float]) -> float:
    return float(np.exp(np.mean(np.log(list(values)))))


def successive_halving(settings: Iterable, trials: Sequence, loss: Callable, stages: Iterable) -> list:
    """The settings that are left, best first, after dropping the worst in stages (Karnin et al., 2013).

    A stage (n, k) plays the first n trials and keeps k settings. `loss(setting, trial)` is positive.
    Each trial counts alike, however large its losses.
    """
    losses = {setting: [] for setting in settings}
    for played, kept in stages:
        for setting, row in losses.items():
            row += [loss(setting, trial) for trial in trials[len(row) : played]]
        table = np.array(list(losses.values()))
        scores = dict(zip(losses, (table / table.mean(axis=0)).mean(axis=1).tolist(), strict=True))
        losses = {setting: losses[setting] for setting in sorted(scores, key=scores.get)[:kept]}
        print_table(
            [f"after {table.shape[1]} trials", "relative loss"], [[each, scores[each]] for each in losses]
        )
    return list(losses)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, with floats to three significant figures."""
    cells = [list(header), *([_cell(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    for row in cells:
        print("| " + " | ".join(map(str.ljust, row, widths)) + " |", flush=True)
    print()


def print_timings(timings: Iterable[Timing]) -> None:
    """Print the slowest against its peer first."""
    print_table(
        ["job", "interface", "ours", "peer", "fastest peer", "times as fast", "goal"],
        [
            [*each[:2], _duration(each.ours), _duration(each.theirs), each.peer, each.speed_up, each.goal]
            for each in sorted(timings, key=lambda each: each.speed_up)
        ],
    )


def _duration(seconds: float) -> str:
    unit, size = next(pair for pair in (("us", 1e-6), ("ms", 1e-3), ("s", 1)) if seconds < 999.5 * pair[1])
    return f"{seconds / size:.3g} {unit}"


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 999.5 else f"{value:.3g}"
    return "" if value is None else str(value)


def default_with(hyper):
    """The default policy with other hyperparameters."""
    from kwikbandit.policies import Default

    return type("Ablated", (Default,), {"hyperparameters": hyper})()
