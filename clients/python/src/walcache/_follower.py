"""What a reader knows of its database, and when it asks again."""

import time
from functools import partial

from ._backoff import Backoff
from ._catalog import read_layout
from ._errors import ConfigError
from ._freshness import Token
from ._local import Local
from ._manifest import Manifest, is_installed, read_manifest
from ._memo import Memo
from ._names import quote
from ._relation import Relation
from ._session import SETTINGS, Session
from ._stats import Counters, Route
from ._steps import Connection, Steps, borrow, scalar

NEWS_SECONDS = 0.25
"""The least time between two readings of the manifest that fresh keys have prompted."""
_STUCK_SECONDS = 30


class ManifestCopy:
    """One manifest under one session's settings, and all that was worked out from them."""

    def __init__(self, manifest: Manifest, session: Session, local_bytes: int) -> None:
        self.manifest, self.session = manifest, session
        self.local = Local(local_bytes) if local_bytes else None
        self.backoff = Backoff()
        self.relations: dict[tuple[str, ...], Relation | None] = {}
        self.refused: dict[type, Route] = {}
        """The models whose own table rules the cache out."""
        self.plans = Memo(2000)
        """How to serve each statement, and each shape of queryset."""
        self.last_members = Memo(4 << 20, lambda keys: 300 + sum(len(key) + 60 for key in keys))

    def is_stuck(self) -> bool:
        """A migration that was undone before the daemon saw it leaves a layout that no manifest will come to match."""
        unmatched = [r.read_at for r in tuple(self.relations.values()) if r and r.refusal is Route.NOT_FRESH]
        return bool(unmatched) and time.monotonic() - min(unmatched) > _STUCK_SECONDS

    def relation(self, candidates: tuple[str, ...]) -> Steps[Relation | None]:
        if candidates not in self.relations:
            return (yield from self.reread(candidates))
        return self.relations[candidates]

    def reread(self, candidates: tuple[str, ...]) -> Steps[Relation | None]:
        outdated = self.relations.get(candidates)

        def read(connection: Connection) -> Steps[Relation | None]:
            # Of many reads that queue for a connection, only the first need ask.
            if (newer := self.relations.get(candidates)) is not outdated:
                return newer
            layout = yield from read_layout(candidates, connection)
            relation = Relation(layout, self.manifest, self.session, connection) if layout else None
            self.relations[candidates] = relation
            return relation

        return (yield from borrow(read))


class Follower:
    def __init__(self, name: str, local_bytes: int, counters: Counters, *, has_redis: bool) -> None:
        self.schema, self.counters, self.has_redis = name, counters, has_redis
        self.copy: ManifestCopy | None = None
        self.is_cluster: bool | None = None
        self.has_news = False
        self._local_bytes = local_bytes
        self._read_at = 0.0
        self._is_installed = False

    def known(self) -> ManifestCopy | None:
        """What to read Redis by, unless the manifest must be read first."""
        return None if self.has_news and self.is_due() else self.copy

    def is_due(self) -> bool:
        if self.copy is None:
            return True
        age = time.monotonic() - self._read_at
        return age > self.copy.manifest.lifetime or (self.has_news and age > NEWS_SECONDS)

    def current(self, *, force: bool = False) -> Steps[ManifestCopy]:
        """For reads on their way to Postgres. A hit needs no such check, as its fresh key names the manifest."""
        if self.copy and not force and not self.is_due():
            return self.copy
        return (yield from borrow(partial(self._read, force)))

    def _read(self, force: bool, connection: Connection) -> Steps[ManifestCopy]:
        if self.copy and not force and not self.is_due():
            return self.copy
        began, known = time.monotonic(), self.copy
        settings = (yield from scalar(connection, SETTINGS)) or ""
        manifest = yield from read_manifest(self.schema, known.manifest if known else Manifest(), connection)
        if not known or manifest is not known.manifest or settings != known.session.settings or known.is_stuck():
            known = ManifestCopy(manifest, Session(settings, connection), self._local_bytes)
        self.copy, self._read_at, self.has_news = known, began, False
        return known

    def token(self) -> Steps[tuple[Token, float] | None]:
        """A token and the seconds for which it is needed, or None where walcache is not set up."""
        return borrow(partial(self._token, quote(self.schema)))

    def _token(self, schema: str, connection: Connection) -> Steps[tuple[Token, float] | None]:
        was_installed, self._is_installed = self._is_installed, False
        if not was_installed and not (yield from is_installed(self.schema, connection)):
            return None
        sql = f"SELECT {schema}.token() || ' ' || (settings ->> 'max_staleness_ms') FROM {schema}.manifest"
        answer = yield from scalar(connection, sql)
        if answer is None:
            return None
        self._is_installed = True
        text, bound_ms = answer.split()
        return Token.parse(text), int(bound_ms) / 1000


def check_options(name: object, local: object) -> None:
    if not isinstance(name, str) or not name or "\0" in name:
        raise ConfigError("the name must be that of the daemon, such as 'walcache'")
    if not isinstance(local, int) or isinstance(local, bool) or local < 0:
        raise ConfigError("local must be a number of bytes, such as 64 << 20, or 0 for none")
