"""One query of the ORM from start to end: a cached row, else its statement's entry, else the ORM's own execution."""

from collections.abc import Callable
from functools import partial
from typing import Any

from django.db import DataError
from django.db.models.sql.constants import MULTI

from .._entry_read import Fill, Result
from .._keys import MAX_KEY_BYTES, to_text
from .._memo import Memo
from .._query import Query
from .._rows import read_rows
from .._stats import Bypass, Route
from ._by_key import ByKey, recognize
from ._orm_read import OrmRead

_MAX_RECOGNIZED = 8 << 10


class OrmQuery:
    def __init__(self, read: OrmRead, refused: Memo, compiler: Any, execute_sql: Callable[[str], Any]) -> None:
        self._read, self._refused, self._compiler, self._execute_sql = read, refused, compiler, execute_sql
        self._query = Query(read, f"a query of {getattr(compiler.query.model, '__name__', 'no model')}")

    async def run(self, sql: str, params: Any, result_type: str) -> Any:
        """Gives what the compiler's own `execute_sql` would."""
        send, shape = partial(self._send, sql, params, result_type), (sql, *map(type, params or ()))
        # Sending it to Postgres is always right, so a statement that was refused need not even be bound.
        if (text := self._refused.get(shape)) and (refusal := self._query.standing_refusal(text)):
            return await self._query.pass_by(refusal, send)
        result = await self._serve(sql, params, result_type, send)
        if text := self._query.refused_text():
            self._refused.put(shape, text)
        return result

    async def _serve(self, sql: str, params: Any, result_type: str, send: Callable[[Fill | None], Any]) -> Any:
        try:
            if refusal := Route.LOCKING if self._compiler.query.select_for_update else self._read.begin():
                raise Bypass(refusal)
            by_key = recognize(sql) if len(sql) <= _MAX_RECOGNIZED else None
            rows = await self._by_key(by_key, params) if by_key else None
        except Bypass as bypass:
            route = bypass.route
        else:
            if rows is None:
                result = await self._query.run(self._read.bind(sql, params), send)
                if not isinstance(result, Result):
                    return result
                rows = result.rows
            if result_type != MULTI or getattr(self._compiler, "has_extra_select", False):
                rows = [row[: self._compiler.col_count] for row in rows]
            return ([rows] if rows else []) if result_type == MULTI else next(iter(rows), None)
        return await self._query.pass_by(route, send)

    async def _by_key(self, by_key: ByKey, params: Any) -> list[tuple[Any, ...]] | None:
        """Gives None if the query must be served as any other."""
        read, query, value = self._read, self._query, params[by_key.key_param]
        statement = read.bind(by_key.sql, [value])
        if isinstance(statement, Route) or (by_key.times and not self._compiler.connection.timezone):
            return None
        # The plan shows that the table is all that the name means, and has the daemon watch that name.
        _, session, plan = await query.prepare(statement)
        relation = await read.relation(((by_key.table,), session.digest), plan.catalog)
        if not relation or relation.refusal or plan.tables != [relation.name] or not by_key.fits(relation, params):
            return None
        rows, key = None, (to_text(value),)
        if relation.columns.keys() >= set(by_key.columns) and len(key[0]) <= MAX_KEY_BYTES // 4:
            found = (await read_rows(read, relation, None, [key]))[key]
            if found is Route.COLD:
                read.database.wants.rows(relation.table, None, [key])
            elif isinstance(found, Route) and found is not Route.NOT_FRESH:
                raise Bypass(found)
            elif (row := relation.decode(found)) or found is None:
                rows = [tuple([row[name] for name in by_key.columns])] if row else []
                read.note_hit((relation.name, None, key), plan)
                query.count(None)
        if rows is None and by_key.times:
            try:
                result = await query.run(statement, partial(self._send, by_key.sql, [value], MULTI))
            except DataError:
                # The driver refuses a value, such as `infinity`, of a row that the times may rule out.
                return None
            rows = result.rows if isinstance(result, Result) else [row for chunk in result for row in chunk]
        return rows and [row for row in rows if by_key.meets_times(row, params)]

    async def _send(self, sql: str, params: Any, result_type: str, fill: Fill | None) -> Any:
        execute = partial(self._execute_sql, result_type)
        self._compiler.as_sql = lambda: (sql, params)
        try:
            return self._read.execute_planned(execute, sql, params, fill) if self._query.is_planned else execute()
        finally:
            del self._compiler.as_sql
