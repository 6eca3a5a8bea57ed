"""Each of a page's reads would take a trip to Redis once anything has been written. This takes one for them all.

It reads the fresh keys behind the latest hits, then their entries' marks, and their rows. What is unchanged moves up to
the present stamps, just as its own read would have moved it.
"""

from collections import deque
from typing import Any

from .._database import Database
from .._entries import Dependency, Entry
from .._freshness import FreshKey
from .._manifest import CachedTable
from .._plans import Plan
from .._rows import StoredRow
from .._values import with_key

_REMEMBERED_HITS, _MOST_TABLES, _MOST_MARKS, _MOST_ROW_BYTES = 128, 48, 64, 8 << 10
# In tables, rows and sets of marks. Most may not be read again, so hits must earn what a trip checks.
_EARNED_BY_HIT, _COST_OF_TRIP, _MOST_CREDIT = 4, 16, 256


class RecentHits:
    """Threads share it without a lock: a lost count only moves a trip."""

    def __init__(self) -> None:
        self._hits: deque[tuple[Any, Plan]] = deque(maxlen=_REMEMBERED_HITS)
        self._credit = 0

    def note(self, key: object, plan: Plan) -> None:
        self._hits.appendleft((key, plan))
        self._credit = min(self._credit + _EARNED_BY_HIT, _MOST_CREDIT)

    async def recheck(self, database: Database) -> bool:
        """Gives whether it took the trip."""
        if self._credit <= 0:
            return False
        manifest, keys, hits = database.manifest, database.keys, dict(self._hits.copy())
        latest_first = list(dict.fromkeys(name for plan in hits.values() for name in plan.tables))[:_MOST_TABLES]
        tables = {name: table for name in latest_first if (table := manifest.tables.get(name)) and table.is_understood}
        rows: list[tuple[Any, StoredRow, CachedTable]] = []
        marked: list[tuple[Entry, int, str, Dependency]] = []
        for key, plan in hits.items():
            written = [(n, tables[t]) for n, t in enumerate(plan.tables) if t in keys.written and t in tables]
            kept = written and database.store.get(key)
            if isinstance(kept, StoredRow):
                if kept.tag == keys.home and kept.size <= _MOST_ROW_BYTES and written[0][1].accepts(kept.fresh):
                    rows.append((key, kept, written[0][1]))
            elif kept and kept.entry.catalog == plan.catalog:
                read = kept.entry.tables
                few = [(n, table) for n, table in written if 0 < len(read[n].marks or ()) <= _MOST_MARKS]
                marked += [(kept.entry, n, table.name, read[n]) for n, table in few]
        self._credit -= _COST_OF_TRIP + len(tables) + len(rows) + len(marked)
        row_keys = [table.shape.pattern.key(key[2]) + keys.home for key, _, table in rows]
        checks = [each.check(manifest.settings.prefix, name, keys.home) for _, _, name, each in marked]
        ((sightings, values),), replies = await keys.read(
            manifest.settings, list(tables.values()), {keys.home: row_keys}, last=checks
        )
        if not sightings:
            return True
        fresh: dict[str, FreshKey] = {name: seen.fresh for name, seen in zip(tables, sightings, strict=True)}
        for (key, kept, table), row in zip(rows, values, strict=True):
            if row and kept.row == (with_key(row, table.shape, key[2]) if table.has_keyless_rows else row):
                database.store.put(key, kept._replace(fresh=fresh[table.name]))
        for (entry, n, name, each), reply in zip(marked, replies, strict=True):
            if each.may_survive(fresh[name]) and each.survives(fresh[name], reply):
                moved = each._replace(stamp=fresh[name].stamp)
                entry.tables = [*entry.tables[:n], moved, *entry.tables[n + 1 :]]
        return True
