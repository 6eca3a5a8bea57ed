"""What a process knows of one database, and when it asks again."""

import math
import time
from typing import TypeAlias

from ._catalog import read_layout
from ._errors import ConfigError
from ._flights import Flights
from ._fresh_keys import FreshKeys
from ._manifest import Manifest, read_manifest
from ._memo import Memo
from ._plans import Plans
from ._positions import Positions
from ._postgres import Link
from ._redis import Redis
from ._relation import Relation
from ._session import Questions, Session
from ._stats import Counters
from ._wants import Wants

RelationKey: TypeAlias = tuple[tuple[str, ...], str]
"""The SQL names that a table may have, and the session's digest or the role, if those can differ."""
DEFAULT_LOCAL_BYTES = 32 << 20
MIN_REREAD_SECONDS, MAX_REREAD_SECONDS = 0.25, 5.0


class Database:
    def __init__(self, schema: str, redis: Redis, local_bytes: int, counters: Counters | None = None) -> None:
        self.schema, self.redis, self.counters = schema, redis, counters or Counters()
        self.store = Memo(local_bytes, lambda kept: kept.size)
        """Rows and entries, as Postgres's text and never as the objects that a caller was given and may change."""
        self.keys = FreshKeys(redis, keeps_young=local_bytes > 0, doubt_manifest=self.doubt_manifest)
        self.wants, self.plans, self.positions, self.flights = Wants(redis), Plans(), Positions(), Flights(redis.io)
        self.questions = Questions(schema, self.positions)
        self.usual_session: Session | None = None
        """What a connection that nobody has altered would answer."""
        self.manifest, self.manifest_read_at, self.read_sets_resume_at = Manifest(), -math.inf, -math.inf
        self._is_doubted, self._pause = True, MIN_REREAD_SECONDS
        self._relations = Memo(4096)
        self._shown_columns: dict[tuple[str, str], set[str]] = {}

    def doubt_manifest(self) -> None:
        """Call it when Redis disagrees with the manifest, or does not confirm it."""
        self._is_doubted = True

    def is_manifest_due(self) -> bool:
        return self._is_doubted and time.monotonic() - self.manifest_read_at > self._pause

    async def read_manifest(self, link: Link) -> Manifest:
        began, known = time.monotonic(), self.manifest
        self.manifest = manifest = await read_manifest(self.schema, known, link)
        # A doubt that the manifest does not settle, as while no daemon runs, is followed up less and less often.
        is_in_vain = manifest is known and began - self.manifest_read_at < 2 * MAX_REREAD_SECONDS
        self._pause = min(2 * self._pause, MAX_REREAD_SECONDS) if is_in_vain else MIN_REREAD_SECONDS
        self.manifest_read_at, self._is_doubted = began, not manifest.salt
        return manifest

    def known_relation(self, key: RelationKey, catalog: str | None) -> Relation | None:
        """It has the role's privileges, so it holds only under the catalog epoch that was read before it."""
        relation: Relation | None = self._relations.get(key)
        return relation if relation and relation.manifest is self.manifest and relation.catalog == catalog else None

    async def read_relation(self, key: RelationKey, catalog: str | None, link: Link) -> Relation | None:
        manifest = self.manifest
        if not (layout := await read_layout(key[0], link)):
            return None
        shown = self._shown_columns.get((layout.schema, layout.name))
        relation = Relation(layout, manifest, catalog, shown, link)
        if manifest.is_installed:
            self._shown_columns[layout.schema, layout.name] = set(relation.columns)
        self._relations.put(key, relation)
        return relation


def check_options(name: object, local: object, allow_stale: object) -> None:
    if not isinstance(name, str) or not name or "\0" in name:
        raise ConfigError("the name must be that of the daemon, such as 'walcache'")
    if not isinstance(local, int) or isinstance(local, bool) or local < 0:
        raise ConfigError("local must be a number of bytes, such as 64 << 20, or 0 for none")
    if not isinstance(allow_stale, int | float) or isinstance(allow_stale, bool) or not allow_stale >= 0:
        raise ConfigError("allow_stale must be a number of seconds, such as 0.5, or 0 for none")
