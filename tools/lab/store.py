"""Keeps the real providers' answers on disk, safely for several processes at once."""

import functools
import json
import sqlite3
import zlib
from collections.abc import Callable
from typing import Any

from tools.lab.targets import HOME


def remembered(key: str, ask: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    row = _database().execute("SELECT answer FROM answers WHERE key = ?", (key,)).fetchone()
    if row:
        return dict(json.loads(zlib.decompress(row[0])))
    answer = ask()
    packed = zlib.compress(json.dumps(answer).encode())
    _database().execute("INSERT OR REPLACE INTO answers VALUES (?, ?)", (key, packed))
    return answer


@functools.cache
def _database() -> sqlite3.Connection:
    HOME.mkdir(parents=True, exist_ok=True)
    database = sqlite3.connect(HOME / "answers-1.sqlite", timeout=120, isolation_level=None)
    database.execute("PRAGMA journal_mode = WAL")
    database.execute("PRAGMA synchronous = NORMAL")
    database.execute("CREATE TABLE IF NOT EXISTS answers (key TEXT PRIMARY KEY, answer BLOB)")
    return database
