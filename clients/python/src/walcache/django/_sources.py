"""The tables that a queryset reads, as the compiler tells them while it writes each `FROM`, subqueries' too."""

import re
from contextvars import ContextVar
from typing import Any

from .._follower import ManifestCopy
from .._manifest import TableEntry
from .._statement import examine
from .._stats import Route
from .._steps import Steps
from ._effects import effects
from ._projection import relation_of

_OWN_FROM = re.compile(r"\bextract\s*\(\s*\w+\s+from\b|\bis\s+(?:not\s+)?distinct\s+from\b|\bfrom\s*\(")
_COLUMN = re.compile(r'"[^"]+"\."[^"]+"')
_ANY_FROM = re.compile(r"\b(?:from|join|table)\b")


class Sources:
    def __init__(self) -> None:
        self.tables: set[str] = set()
        self.clauses: list[str] = []
        self.has_raw_sql = False

    def note(self, query: Any, clause: list[str]) -> None:
        self.tables.update(
            join.table_name for alias, join in query.alias_map.items() if query.alias_refcount.get(alias)
        )
        self.clauses.append(" ".join(["FROM", *clause]))
        self.has_raw_sql |= bool(query.extra_tables or query.extra_order_by)

    def note_raw(self, sql: str) -> None:
        # Django's own prefetch of a many-to-many relation selects one column by `extra`.
        self.has_raw_sql |= not _COLUMN.fullmatch(sql)

    def are_all_of(self, sql: str) -> bool:
        """Whether the compiler wrote every `FROM`. An expression's own template can hold one too."""
        for clause in sorted(self.clauses, key=len, reverse=True):
            sql = re.sub(re.escape(clause) + r"(?!\s*,|\w)", " ", sql)
        return not _ANY_FROM.search(_OWN_FROM.sub(" ", examine(sql).code))


collecting: ContextVar[Sources | None] = ContextVar("walcache.sources", default=None)


def table_entries_of(
    copy: ManifestCopy, database: Any, sql: str, sources: Sources
) -> Steps[tuple[TableEntry, ...] | Route]:
    """The tables on whose stamps the result depends, or why it cannot be cached."""
    statement = examine(sql)
    if statement.locks:
        return Route.LOCKING
    # A function that is not known to be pure counts as a write, and could read any table.
    if statement.is_volatile or effects(sql).may_write:
        return Route.VOLATILE
    if not sources.are_all_of(sql):
        return Route.UNMANAGED
    table_entries = {}
    for table in sources.tables:
        relation = yield from relation_of(copy, database, table)
        if not (relation and relation.table_entry) or relation.refusal:
            return (relation and relation.refusal) or Route.UNMANAGED
        if relation.table_entry.is_restricted:
            return Route.RESTRICTED
        table_entries[relation.name] = relation.table_entry
    return tuple(table_entries[name] for name in sorted(table_entries)) or Route.NO_TABLE
