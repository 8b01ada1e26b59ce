"""What a team would write in place of `connect`: Vowpal Wabbit, and a commit before each answer."""

import json
import sqlite3
import threading
import uuid
from typing import NamedTuple

from benchmarks.peers import VowpalWabbitFixed
from benchmarks.workloads import vw_text


class Stored(NamedTuple):
    id: str
    action: int
    probability: float
    context: str


class StoredVowpalWabbit:
    """It only stores rewards: it has no reward window, no learner, and no model shared among processes."""

    def __init__(self, database):
        if str(database).startswith("postgresql"):
            import psycopg

            self.connection, self.mark = psycopg.connect(database, autocommit=True), "%s"
        else:
            file = sqlite3.connect(f"{database}.peer", isolation_level=None, check_same_thread=False)
            self.connection, self.mark = file, "?"
            self.connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")
        columns = "id TEXT PRIMARY KEY, action INT, probability FLOAT, context TEXT, reward FLOAT"
        self.connection.execute(f"CREATE TABLE by_hand ({columns})")
        self.model, self.lock = VowpalWabbitFixed(range(10), vw_text), threading.Lock()

    def choose(self, context):
        return self.choose_many([context])[0]

    def choose_many(self, contexts):
        with self.lock:
            rows = [
                Stored(uuid.uuid4().hex, pick.action, pick.memo[1], json.dumps(context))
                for context, pick in zip(contexts, map(self.model.choose, contexts), strict=True)
            ]
            self._commit("INSERT INTO by_hand VALUES (?, ?, ?, ?, NULL)", rows)
        return rows

    def reward(self, decision_id, reward):
        with self.lock:
            self._commit("UPDATE by_hand SET reward = ? WHERE id = ?", [(reward, decision_id)])

    def _commit(self, sql, rows):
        sql, cursor = sql.replace("?", self.mark), self.connection.cursor()
        if len(rows) == 1:
            # A statement that commits by itself saves two more, and on PostgreSQL their round trips.
            cursor.execute(sql, rows[0])
        else:
            cursor.execute("BEGIN")
            cursor.executemany(sql, rows)
            cursor.execute("COMMIT")

    def close(self):
        self.connection.close()
