"""The cost of each route and command of the service. `python -m benchmarks.service` runs these."""

import asyncio
import json
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import kwikbandit as kb
from benchmarks.common import print_table
from benchmarks.servers import KEY, Server, kwikbandit_server
from benchmarks.workloads import ACTIONS, CONTEXTS

SIZES = {"small": (3, 3, 500), "large": (1000, 40, 15_000)}
"""The numbers of actions, of fields in a context, and of logged decisions."""
_CONCURRENCY = 64


def cpu_per_request(folder: Path, rounds: int) -> None:
    """Call the ASGI application with no server, and compare it with the same work through `slot.aio`."""
    service = kb.service.app(folder / "direct.db", key=KEY, learn=False)
    slot = service.connection.bandit("home", ACTIONS)
    bodies = [json.dumps({"context": context}).encode() for context in CONTEXTS]

    async def measure() -> list[float]:
        replies, choose = await _cpu(partial(_post, service, "choose"), bodies)
        rewards = [json.dumps({"id": json.loads(it)["id"], "reward": 1}).encode() for it in replies]
        _, reward = await _cpu(partial(_post, service, "reward"), rewards)
        decisions, bare_choose = await _cpu(slot.aio.choose, CONTEXTS)
        _, bare_reward = await _cpu(lambda decision: slot.aio.reward(decision.id, 1), decisions)
        return [choose, bare_choose, reward, bare_reward]

    # Other work on the machine only ever adds time, so the least is the best estimate.
    least = np.min([asyncio.run(measure()) for _ in range(3 * rounds)], axis=0).tolist()
    service.close()
    print_table(["request", "CPU us", "through slot.aio"], [["choose", *least[:2]], ["reward", *least[2:]]])


async def _cpu(call: Callable, inputs: list) -> tuple[list, float]:
    """The results of `call` for all inputs, and its CPU microseconds for each."""

    async def client(share: list) -> list:
        return [await call(each) for each in share]

    started = time.process_time()
    shares = await asyncio.gather(*(client(inputs[first::_CONCURRENCY]) for first in range(_CONCURRENCY)))
    return [each for share in shares for each in share], 1e6 * (time.process_time() - started) / len(inputs)


async def _post(service: Any, route: str, body: bytes) -> bytes:
    path, sent = f"/v1/bandits/home/{route}", []
    headers = [(b"authorization", b"Bearer " + KEY.encode()), (b"content-length", b"%d" % len(body))]

    async def receive() -> dict[str, Any]:
        return {"type": "http.request", "body": body}

    async def send(message: dict[str, Any]) -> None:
        sent.append(message)

    await service({"type": "http", "method": "POST", "path": path, "headers": headers}, receive, send)
    assert sent[0]["status"] == 200, sent
    return sent[1]["body"]


def routes_and_commands(folder: Path, rounds: int) -> None:
    """Time each route on a running server, and each command on that server's database."""
    columns = []
    for label, size in SIZES.items():
        database = folder / f"{label}.db"
        context = _fill(database, *size)
        with kwikbandit_server(database) as server:
            jobs = _routes(server, context) | _commands(database)
            columns.append({job: _milliseconds(run, rounds) for job, run in jobs.items()})
    header = [f"{label}: {n:,} actions, {f} fields, {d:,} decisions" for label, (n, f, d) in SIZES.items()]
    print_table(["median ms", *header], [[job, *(column[job] for column in columns)] for job in columns[0]])


def _fill(database: Path, actions: int, fields: int, decisions: int) -> dict[str, Any]:
    """Make three bandits: one with a rollout and a log, a plain one and one with rules. Returns a context."""
    rng = np.random.default_rng(1)
    items = {f"item{n}": {"kind": f"kind{n % 7}", "price": float(5 + n % 50)} for n in range(actions)}
    contexts = [
        {"user": f"u{n}"} | {f"f{k}": f"v{int(5 * x)}" if k % 2 else x for k, x in enumerate(row)}
        for n, row in enumerate(rng.random((decisions, fields - 1)).round(3).tolist())
    ]
    with kb.connect(database, learn=False) as connection:
        slot = connection.bandit("home", items, control=0.1, max_loss=0.2, subject="user", seed=0)
        for start in range(0, decisions, 500):
            batch = contexts[start : start + 500]
            liked = [
                decision.id
                for decision, context in zip(slot.choose_many(batch), batch, strict=True)
                if rng.random() < 0.1 + 0.4 * (items[decision.action]["kind"][-1] == context["f1"][-1])
            ]
            slot.reward_many(liked, [1.0] * len(liked))
            slot.configure(reward_window=0)
            slot.catch_up()
            slot.configure(reward_window=600)
        slot.checkpoint()
        no_rollout = {"control": 0, "max_loss": None}
        rules = {"value": "price", "cost": 1.0, "budget": 2.0, "max_share": {"item1": 0.4}}
        connection.bandit("plain", model=slot.model(), **no_rollout)
        connection.bandit(
            "rules", model=slot.model(), subject="user", subject_cap=10**6, **no_rollout, **rules
        )
    return contexts[0]


def _routes(server: Server, context: dict[str, Any]) -> dict[str, Callable]:
    def get(path: str) -> None:
        server.client.get(f"/v1/bandits/{path}").raise_for_status()

    def post(path: str, **body: Any) -> None:
        server.client.post(f"/v1/bandits/{path}", json=body).raise_for_status()

    return {
        "POST /choose": partial(post, "plain/choose", context=context),
        "POST /choose, control and loss limit": partial(post, "home/choose", context=context),
        "POST /choose, budget, share and cap": partial(post, "rules/choose", context=context),
        "GET /lift": partial(get, "home/lift"),
        "POST /standings": partial(post, "home/standings"),
        "POST /explain": partial(post, "home/explain", context=context),
        "GET /importance": partial(get, "home/importance"),
        "GET /segments": partial(get, "home/segments"),
        "GET /log": partial(get, "home/log"),
        "GET /model": partial(get, "home/model"),
    }


def _commands(database: Path) -> dict[str, Callable]:
    backup, restored = database.with_suffix(".backup"), database.with_suffix(".restored")

    def run(*arguments: object) -> None:
        command = [sys.executable, "-m", "kwikbandit", *map(str, arguments)]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)

    return {
        "kwikbandit --version": partial(run, "--version"),
        "kwikbandit export": partial(run, "export", database, database.with_suffix(".parquet")),
        "kwikbandit backup": partial(run, "backup", database, backup),
        "kwikbandit restore": lambda: run("restore", backup, f"{restored}{time.time_ns()}"),
    }


def _milliseconds(run: Callable, rounds: int) -> float:
    """The median of `rounds` calls, or of as many as fit in half a second."""
    times = []
    while len(times) < rounds or sum(times) < 0.5:
        started = time.perf_counter()
        run()
        times.append(time.perf_counter() - started)
    return 1000 * float(np.median(times))
