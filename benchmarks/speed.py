"""Speed and memory beside the peers. Run it on an idle machine.

Vowpal Wabbit is timed through each interface that can do the job, and its fastest counts.
"""

import os
import tempfile
import time
from contextlib import chdir
from pathlib import Path

import numpy as np

from benchmarks.common import Timing, arguments, print_timings, record
from benchmarks.jobs import FIRST_DECISION, GROUPS, python

_TURNS = 3
_MEMORY = """
import numpy as np, psutil, kwikbandit as kb
numbers = np.random.default_rng(0).normal(size=(999, 20)).tolist()
rows = [{f"f{place}": value for place, value in enumerate(row)} for row in numbers]
for count in (2, 1000):
    before, bandit = psutil.Process().memory_info().rss, kb.Bandit(range(count), seed=0)
    for step in range(max(500, 30 * count)):
        bandit.learn(bandit.choose(rows[step % 999], among=[step % count]), step % 7 == 0)
print((psutil.Process().memory_info().rss - before) / 1e6)
"""


def footprint():
    megabytes = float(python("-c", _MEMORY)()().stdout)
    print(f"Memory at 1,000 actions and 20 features, each played 30 times: {megabytes:.0f} MB (goal: 150)")
    started = time.perf_counter()
    empty_cache = os.environ | {"NUMBA_CACHE_DIR": str(Path("cache").resolve())}
    python("-c", f"{FIRST_DECISION}; b.learn(d, 1)")()(env=empty_cache)
    print(f"The first choose and learn ever, compiling included: {time.perf_counter() - started:.1f} s")


def mean_seconds(step, clock, budget):
    """The mean time of a call over a stretch, so that occasional work is counted."""
    started, calls, stride = clock(), 0, 1
    while (spent := clock() - started) < budget:
        for _ in range(stride):
            step()
        calls += stride
        stride = 1 + calls // 4
    return spent / calls


def race(job, clock, budget):
    """The sides take turns, so that a slow spell of the machine falls on all alike. Medians count."""
    steps = [set_up() for set_up in (job.ours, *job.theirs.values())]
    for step in steps:
        step()
    turns = [[mean_seconds(step, clock, budget / _TURNS) for step in steps] for _ in range(_TURNS)]
    ours, *theirs = (np.median(turns, axis=0) / job.units).tolist()
    return Timing(job.name, job.interface, ours, *min(zip(theirs, job.theirs, strict=True)), job.goal)


def cpu_time():
    return time.process_time() + sum(os.times()[2:4])


def main():
    parser = arguments(__doc__)
    parser.add_argument("groups", nargs="*", help=f"of {', '.join(GROUPS)} and footprint; all by default")
    parser.add_argument("--seconds", type=float, default=0.6, help="spent on each side of each job")
    parser.add_argument("--cpu", action="store_true", help="count CPU time, on a machine that is not idle")
    options = parser.parse_args()
    clock, wanted = cpu_time if options.cpu else time.perf_counter, options.groups or [*GROUPS, "footprint"]
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        jobs = (job for name in wanted if name != "footprint" for job in GROUPS[name]())
        timings = [race(job, clock, options.seconds) for job in jobs]
        for timing in timings:
            record(timing)
        print_timings(timings)
        if "footprint" in wanted:
            footprint()


if __name__ == "__main__":
    main()
