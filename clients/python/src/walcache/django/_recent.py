"""A page reads many tables, each of whose fresh keys would take a trip to Redis. This reads them in one."""

import math
import time
from collections import deque

from .._database import Database

PAUSE_SECONDS = 0.025
"""Between two such trips. Under many writes, every key is always behind."""
_REMEMBERED_READS, _MOST_TABLES = 256, 48


class RecentTables:
    def __init__(self) -> None:
        self._names: deque[str] = deque(maxlen=_REMEMBERED_READS)
        self._read_at = -math.inf

    async def refresh(self, database: Database, needed: list[str]) -> None:
        """If a needed table's key must be read, reads those of the tables that were used lately as well."""
        self._names.extend(needed)
        if time.monotonic() - self._read_at < PAUSE_SECONDS or all(_is_current(database, name) for name in needed):
            return
        self._read_at, manifest = time.monotonic(), database.manifest
        latest_first = list(dict.fromkeys(reversed(self._names.copy())))[:_MOST_TABLES]
        if len(latest_first) > len(needed):
            tables = [table for table in map(manifest.tables.get, latest_first) if table and table.is_understood]
            await database.keys.read(manifest.settings, tables, {database.keys.home: []})


def _is_current(database: Database, name: str) -> bool:
    table, token = database.manifest.tables.get(name), database.positions.token(-math.inf, 0)
    seen = table and database.keys.young(table, database.keys.home, is_exact=True)
    return bool(seen and (not token or seen.reached.covers(token)))
