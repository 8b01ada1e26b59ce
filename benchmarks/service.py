"""Durable decisions a second: over HTTP against FastAPI around Vowpal Wabbit, and through `connect`."""

import contextlib
import json
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import kwikbandit as kb
from benchmarks.by_hand import StoredVowpalWabbit
from benchmarks.common import Timing, arguments, print_table, print_timings, record
from benchmarks.servers import KEY, Postgres, Server, kwikbandit_server, postgres_programs
from benchmarks.workloads import ACTIONS, CONTEXTS

# Sends a reward for the given share of decisions, as soon as each is answered.
SCRIPT = """
local requests, owed, turn = {}, {}, 0
local headers = {["Authorization"] = "Bearer KEY", ["Content-Type"] = "application/json"}
function init(args)
  path, share = args[2], tonumber(args[3])
  for line in io.lines(args[1]) do
    requests[#requests + 1] = wrk.format("POST", path .. "/choose", headers, line)
  end
  decisions = 0
end
function request()
  local id = table.remove(owed)
  if id then
    local body = '{"id":"' .. id .. '","reward":' .. math.random(0, 1) .. '}'
    return wrk.format("POST", path .. "/reward", headers, body)
  end
  turn = turn % #requests + 1
  return requests[turn]
end
function response(status, _, body)
  local id = body:match('"id":"([^"]+)"')
  if id then
    decisions = decisions + 1
    if math.random() < share then owed[#owed + 1] = id end
  end
end
local threads = {}
function setup(thread) threads[#threads + 1] = thread end
function done(summary, latency)
  local e = summary.errors
  print(threads[1]:get("decisions"), summary.duration, latency:percentile(50), latency:percentile(99),
        e.status + e.connect + e.read + e.write + e.timeout)
end
""".replace("KEY", KEY)


def load(server: Server, folder: Path, name: str, share: float, seconds: int) -> list[Any]:
    """Decisions a second, median and p99 milliseconds, CPU microseconds a decision, and errors."""
    before = server.cpu_seconds()
    command = f"wrk -t1 -c64 -d{seconds}s -s load.lua {server.url} -- bodies /v1/bandits/{name} {share}"
    output = subprocess.run(command.split(), cwd=folder, check=True, capture_output=True, text=True).stdout
    decisions, duration, median, p99, errors = map(float, output.splitlines()[-1].split())
    cpu = server.cpu_seconds() - before
    return [decisions / duration * 1e6, median / 1000, p99 / 1000, cpu / decisions * 1e6, int(errors)]


def over_http(folder: Path, databases: dict[str, Any], seconds: int, rounds: int) -> None:
    (folder / "load.lua").write_text(SCRIPT)
    (folder / "bodies").write_text("".join(json.dumps({"context": each}) + "\n" for each in CONTEXTS))
    peer = (
        "uvicorn benchmarks.vw_server:app --no-access-log --no-proxy-headers --loop uvloop --http httptools"
    )
    servers = {"FastAPI + VW": Server(peer.split())}
    servers |= {f"kwikbandit, {kind}": kwikbandit_server(database) for kind, database in databases.items()}
    rows = []
    with contextlib.ExitStack() as stack:
        for server in servers.values():
            stack.enter_context(server)
        for workload, share, window in (
            ("decisions", 0, 600),
            ("10% rewarded", 0.1, 1),
            ("all rewarded", 1, 1),
        ):
            name, runs = f"share{share}", {label: [] for label in servers}
            for server in list(servers.values())[1:]:
                definition = {"actions": ACTIONS, "reward_window": 1}
                server.client.put(f"/v1/bandits/{name}", json=definition).raise_for_status()
                _train(server, name)
                server.client.put(f"/v1/bandits/{name}", json={"reward_window": window}).raise_for_status()
            # Turns are taken so that a slow spell of the machine falls on all alike.
            for _ in range(rounds):
                for label, server in servers.items():
                    figures = load(server, folder, name, share, seconds)
                    runs[label].append([*figures, _settle(server, name) if "kwik" in label else 0.0])
            medians = {label: np.median(run, axis=0).tolist() for label, run in runs.items()}
            for label, (rate, median, p99, cpu, _, lag) in medians.items():
                ratio, errors = rate / medians["FastAPI + VW"][0], sum(run[4] for run in runs[label])
                rows.append(
                    [workload, label, rate, ratio, median, p99, cpu, errors, lag if "kwik" in label else None]
                )
                if "kwik" in label:
                    job = f"{workload}, {label.removeprefix('kwikbandit, ')}"
                    record(Timing(job, "HTTP", 1 / rate, ratio / rate, "FastAPI + VW, storing nothing"))
    header = ["load", "server", "decisions/s", "ratio", "p50 ms", "p99 ms", "CPU us", "errors", "lag s"]
    print_table(header, rows)


def _train(server: Server, name: str) -> None:
    """A model that has learned something is slower to ask than a blank one, and is what users run."""
    for start in range(0, len(CONTEXTS), 500):
        contexts = CONTEXTS[start : start + 500]
        batch = {"requests": [{"context": context} for context in contexts]}
        decisions = server.client.post(f"/v1/bandits/{name}/choose_many", json=batch).json()["decisions"]
        rewards = [
            {"id": decision["id"], "reward": float(context[f"f{ACTIONS.index(decision['action'])}"] > 0.5)}
            for decision, context in zip(decisions, contexts, strict=True)
        ]
        server.client.post(f"/v1/bandits/{name}/reward_many", json={"rewards": rewards}).raise_for_status()
    _settle(server, name)
    time.sleep(0.5)


def _settle(server: Server, name: str) -> float:
    """The learner's lag as the load ends. Then waits for it, so that it does not slow the next run."""
    summary = server.client.get(f"/v1/bandits/{name}").json()
    lag = summary["status"]["lag"]
    while summary["status"]["open"] and summary["settings"]["reward_window"] < 10:
        time.sleep(0.2)
        summary = server.client.get(f"/v1/bandits/{name}").json()
    return lag


CALLS = {
    "choose": (1, 1, lambda slot: slot.choose(CONTEXTS[0])),
    "choose, reward": (1, 1, lambda slot: slot.reward(slot.choose(CONTEXTS[0]).id, 1.0)),
    "choose, 16 threads": (16, 1, lambda slot: slot.choose(CONTEXTS[0])),
    "choose_many of 500": (1, 500, lambda slot: slot.choose_many(CONTEXTS[:500])),
}
"""The number of threads, the decisions in a call, and the call."""


def in_process(databases: dict[str, Any], seconds: float) -> None:
    timings = []
    for kind, database in databases.items():
        with kb.connect(database) as connection, contextlib.closing(StoredVowpalWabbit(database)) as peer:
            slots = connection.bandit("direct", actions=ACTIONS), peer
            for label, (threads, size, call) in CALLS.items():
                turns = [
                    [_seconds(partial(call, slot), threads, seconds) for slot in slots] for _ in range(3)
                ]
                pair = (np.median(turns, axis=0) / size).tolist()
                timings.append(Timing(f"{label}, {kind}", "connect", *pair, "VW and a commit"))
                record(timings[-1])
    print_timings(timings)


def _seconds(call: Any, threads: int, seconds: float) -> float:
    call()
    started = time.perf_counter()
    with ThreadPoolExecutor(threads) as pool:
        count = sum(pool.map(_repeat, [call] * threads, [started + seconds] * threads))
    return (time.perf_counter() - started) / count


def _repeat(call: Any, deadline: float) -> int:
    count = 0
    while time.perf_counter() < deadline:
        call()
        count += 1
    return count


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--seconds", type=int, default=2, help="of each run")
    parser.add_argument("--rounds", type=int, default=3, help="runs of each server; the median is shown")
    parser.add_argument("--sqlite-only", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        databases: dict[str, Any] = {"SQLite": Path(folder, "bench.db")}
        if postgres_programs() and not options.sqlite_only:
            databases["PostgreSQL"] = stack.enter_context(Postgres()).new_database()
        over_http(Path(folder), databases, options.seconds, options.rounds)
        in_process(databases, 0.4)


if __name__ == "__main__":
    main()
