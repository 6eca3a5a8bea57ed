"""A table as one reader sees it: the catalog's layout, the manifest's entry and the driver's loaders."""

import re
import time

from ._catalog import Attribute, Index, Layout
from ._errors import TableError
from ._manifest import Manifest, TableEntry
from ._names import spell_table
from ._session import Session, oids
from ._stats import Route
from ._steps import Connection
from ._values import LoadField, field_loader, row_decoder

_DATE = r"\d{4}-\d\d-\d\d"
_TIME = r"\d\d:\d\d:\d\d(\.\d+)?"
_UNAMBIGUOUS = {
    oid: re.compile(pattern)
    for name, pattern in [
        ("date", _DATE),
        ("time", _TIME),
        ("timetz", rf"{_TIME}[-+][\d:]+"),
        ("timestamp", f"{_DATE}T{_TIME}"),
        ("timestamptz", rf"{_DATE}T{_TIME}\+00:00"),
    ]
    for oid in oids(name)
}


class Relation:
    def __init__(self, layout: Layout, manifest: Manifest, session: Session, connection: Connection) -> None:
        self.layout, self.read_at = layout, time.monotonic()
        self.name = spell_table(layout.schema, layout.name)
        self.table_entry = table_entry = manifest.tables.get(self.name)
        self.columns = {column.name: column for column in allowed_columns(layout, table_entry)}
        """Those that may be selected, in the table's order."""
        self.types = {name: layout.base_type(column.type_oid) for name, column in self.columns.items()}
        self.primary_key = next((index for index in layout.indexes if index.primary), None)
        self.refusal = self._refusal()
        """Why its rows cannot come from the cache."""
        self.loaders: dict[str, LoadField] = {}
        self.plain: dict[str, type] = {}
        self.plain_lookups: set[str] = set()
        """The cached lookups that compare one whole column as it is."""
        if table_entry and not self.refusal:
            self.plain_lookups = set(filter(self._is_plain_lookup, table_entry.options.lookups))
            forms = {column.name: column.form for column in table_entry.shape.columns}
            session.prepare(connection, self.types.values())
            for name, column in self.columns.items():
                oid = self.types[name]
                loads_alike = session.loads_alike(oid, layout.innermost_type(oid))
                if loads_alike and (kind := session.plain_type(oid, forms[name])):
                    self.plain[name] = kind
                self.loaders[name] = field_loader(
                    forms[name],
                    session.loaders[oid],
                    loads_alike=loads_alike,
                    parses_arrays=session.parses_arrays(oid),
                    not_null=column.not_null,
                )
        self.decode = row_decoder(self.plain, self.loaders)

    def _refusal(self) -> Route | None:
        if not (self.table_entry and self.table_entry.is_understood):
            return Route.UNMANAGED
        if self.layout.row_security:
            return Route.RESTRICTED
        shape = self.table_entry.shape
        listed = [(c.name, c.number, c.type_oid) for c in shape.columns if c.cached]
        present = [(c.name, c.number, c.type_oid) for c in self.columns.values()]
        names = {column.number: column.name for column in self.layout.columns}
        key = [names[term.number] for term in self.primary_key.terms] if self.primary_key else []
        return None if (shape.oid, listed, shape.primary_key) == (self.layout.oid, present, key) else Route.NOT_FRESH

    def _is_plain_lookup(self, name: str) -> bool:
        index, column = self.layout.lookup(name), self.columns.get(name)
        return bool(index and column and not index.predicate and [t.number for t in index.terms] == [column.number])

    def type_of(self, column: str) -> int:
        if column not in self.columns:
            raise TableError(f"{self.name} has no column {column!r}, or it is not cached: use one that a read gives")
        return self.types[column]

    def index(self, lookup: str | None) -> Index:
        """The primary key, or a lookup's index."""
        if lookup is None:
            if not self.primary_key:
                raise TableError(f"{self.name} has no primary key: add one, or read it with query()")
            return self.primary_key
        index = self.layout.lookup(lookup)
        if not index:
            raise TableError(f"{self.name} has no unique index named {lookup!r}, nor one on such a column alone")
        if not index.columns() <= {column.number for column in self.columns.values()}:
            raise TableError(f"the lookup {lookup!r} of {self.name} depends on a column that is not cached")
        return index

    def is_unambiguous(self, type_oid: int, text: str) -> bool:
        """Whether the daemon would read the value as this session does. `today` and local times it would not."""
        pattern = _UNAMBIGUOUS.get(self.layout.innermost_type(type_oid))
        return pattern is None or pattern.fullmatch(text) is not None


def allowed_columns(layout: Layout, table_entry: TableEntry | None) -> list[Attribute]:
    if table_entry is None:
        # With no column to read, Postgres is left to say so.
        return [column for column in layout.columns if column.readable] or layout.columns
    options, shape = table_entry.options, table_entry.shape
    if options.columns is not None:
        return [column for column in layout.columns if column.name in options.columns]
    hidden = {column.number for column in shape.columns if not column.cached and shape.oid == layout.oid}
    allowed = [
        column for column in layout.columns if column.name not in options.exclude and column.number not in hidden
    ]
    if {column.name for column in layout.columns}.issuperset(options.exclude):
        return allowed
    # An excluded column is missing, so it may be here under a new name.
    cached = {column.name for column in shape.columns if column.cached}
    return [column for column in allowed if column.name in cached]
