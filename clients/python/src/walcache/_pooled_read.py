"""The explicit calls' reads, whose misses run on a pool."""

from contextlib import suppress
from functools import partial

import psycopg
from psycopg import errors

from ._engine import Engine
from ._entry_read import Fill, Result
from ._freshness import UNCOVERED, Epoch, Token
from ._io import T
from ._names import quote
from ._postgres import Link, Params, Use
from ._query import Query
from ._read import Read
from ._select import load_rows
from ._session import Session
from ._statement import Statement, bind
from ._stats import Route
from ._values import Row


class PooledRead(Read):
    def __init__(self, engine: Engine, given: Token | None) -> None:
        super().__init__(engine.database, given, is_exact=engine.exact, allow_stale=engine.allow_stale)
        self._engine, self._role = engine, ""

    async def borrow(self, use: Use[T]) -> T:
        return await self._engine.pool.borrow(use)

    async def session(self, epoch: Epoch) -> Session:
        usual = self.database.usual_session
        if usual and usual.epoch == epoch and not self._engine.shares_pool:
            return usual
        ask = partial(self.borrow, partial(self.session_of, epoch=epoch))
        session = await (ask() if self._engine.shares_pool else self.database.flights.share(epoch, ask))
        self.database.usual_session = session
        return session

    async def role(self) -> str:
        """Tells apart the roles that a pool's hook sets. It is asked for once in a call."""
        if self._engine.has_hook and not self._role:
            (self._role,) = await self.borrow(lambda link: link.values("SELECT current_user"))
        return self._role

    async def take_token(self) -> Token:
        database = self.database
        if token := database.positions.token(self.arrived, self.allow_stale()):
            return token
        with database.questions.guarded(Route.NO_TOKEN):
            ask = partial(self._engine.token_pool.borrow, database.questions.token)
            return await database.flights.share("token", ask, since=self.arrived, seconds=1)

    async def token_for_caller(self) -> str:
        sql = f"SELECT {quote(self.database.schema)}.token()"
        with suppress(errors.InvalidSchemaName, errors.UndefinedFunction):
            if self.database.manifest.marker or (await self.borrow(self.database.read_manifest)).marker:
                return (await self.borrow(lambda link: link.values(sql)))[0]
        return str(UNCOVERED)

    async def query(self, sql: str, params: Params) -> list[Row]:
        if not isinstance(sql, str):
            raise TypeError("the statement must be a string: call as_string() on a composed one")
        query, statement = Query(self, "a statement"), bind(sql, params)

        async def fetch(link: Link, fill: Fill | None = None) -> Result:
            result = await link.execute(sql, params)
            if fill:
                fill.complete(result, link)
            names = [(result.fname(n) or b"").decode(link.connection.info.encoding) for n in range(result.nfields)]
            return Result(names, load_rows(result, link))

        async def send(fill: Fill | None, link: Link) -> Result:
            if await fill.begin(self, link) if fill else query.is_planned:
                return await fetch(link, fill)
            await link.execute("BEGIN ISOLATION LEVEL READ COMMITTED READ ONLY")
            try:
                return await fetch(link)
            finally:
                # This also undoes whatever the statement has set.
                with suppress(psycopg.Error):
                    await link.execute("ROLLBACK")

        async def commit(link: Link) -> Result:
            # No rollback undoes what it sets.
            link.sessions.clear()
            self.database.usual_session = None
            return await fetch(link)

        async def execute(fill: Fill | None) -> Result:
            try:
                return await self.borrow(partial(send, fill))
            except errors.ReadOnlySqlTransaction as error:
                # Postgres counts a row lock as a write. Only a statement that begins with WITH can hold both.
                is_select = isinstance(statement, Statement) and statement.text.lstrip("( ")[0] not in "Ww"
                if not (is_select and "SELECT FOR " in str(error)):
                    raise
            return await self._engine.pool.borrow(commit, may_repeat=False)

        names, rows = await query.run(statement if self._engine.redis else Route.UNMANAGED, execute)
        return [dict(zip(names, row, strict=True)) for row in rows]
