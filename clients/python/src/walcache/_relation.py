"""A table as one reader sees it: the catalog's layout, the manifest's entry and the driver's loaders."""

import re
import time

from ._catalog import Attribute, Index, Layout
from ._errors import TableError
from ._keys import Parts
from ._loaders import Loaders, oids
from ._manifest import CachedTable, Manifest
from ._names import table_in_keys
from ._postgres import Link
from ._stats import Route
from ._values import LoadField, Row, field_loader, row_decoder

_DATE = r"\d{4}-\d\d-\d\d"
_TIME = r"\d\d:\d\d:\d\d(\.\d+)?"
_PATTERNS = {"date": _DATE, "time": _TIME, "timetz": rf"{_TIME}[-+][\d:]+", "timestamp": f"{_DATE}T{_TIME}"}
_PATTERNS["timestamptz"] = rf"{_DATE}T{_TIME}\+00:00"
_UNAMBIGUOUS = {oid: re.compile(pattern) for name, pattern in _PATTERNS.items() for oid in oids(name)}


class Relation:
    def __init__(
        self, layout: Layout, manifest: Manifest, catalog: str | None, shown: set[str] | None, link: Link
    ) -> None:
        """`shown` has the columns that the table last had under a manifest."""
        self.layout, self.manifest, self.catalog, self.read_at = layout, manifest, catalog, time.monotonic()
        self.name = table_in_keys(layout.schema, layout.name)
        self.table = table = manifest.tables.get(self.name)
        # Until a daemon has first started, the grants of an administrator's script say what is hidden.
        is_hidden_by_grants = manifest.has_schema and not all(column.readable for column in layout.columns)
        self.knows_hidden_columns = manifest.is_installed or shown is not None or is_hidden_by_grants
        allowed = _allowed_columns(layout, table)
        self.columns = {c.name: c for c in allowed if manifest.is_installed or shown is None or c.name in shown}
        """Those that may be selected, in the table's order."""
        self.types = {name: layout.base_type(column.type_oid) for name, column in self.columns.items()}
        self.comparable_types = {c.name: layout.base_type(c.type_oid) for c in layout.columns if c.deterministic}
        """Of all columns whose collation tells apart what differs."""
        self.primary_key = next((index for index in layout.indexes if index.primary), None)
        self.refusal = self._refusal()
        """Why its rows cannot come from the cache."""
        fields: dict[str, LoadField] = {}
        plain: dict[str, type] = {}
        if table and not self.refusal:
            forms, loaders = {column.name: column.form for column in table.shape.columns}, Loaders(link.connection)
            loaders.prepare(link.connection, self.types.values())
            for name, column in self.columns.items():
                oid = self.types[name]
                loads_alike = loaders.loads_alike(oid, layout.innermost_type(oid), layout.output)
                if loads_alike and (kind := loaders.plain_type(oid, forms[name], layout.output)):
                    plain[name] = kind
                fields[name] = field_loader(
                    forms[name],
                    loaders.by_type[oid],
                    loads_alike=loads_alike,
                    parses_arrays=loaders.parses_arrays(oid),
                    not_null=column.not_null,
                )
        self._decode = row_decoder(plain, fields)

    def decode(self, found: object) -> Row | None:
        """Gives None unless it is a row, and one whose values are certain."""
        try:
            return self._decode(found) if isinstance(found, bytes) else None
        except Exception:
            # Redis can hold anything and a loader can raise anything. If the error is real, Postgres's row repeats it.
            return None

    def _refusal(self) -> Route | None:
        if not (self.table and self.table.is_understood):
            return Route.UNMANAGED
        shape = self.table.shape
        needed = (c for c in self.layout.columns if c.name in self.columns or c.name in shape.primary_key)
        if self.layout.row_security or not all(column.readable for column in needed):
            return Route.RESTRICTED
        listed = [(c.name, c.number, c.type_oid) for c in shape.columns if c.cached]
        present = [(c.name, c.number, c.type_oid) for c in self.columns.values()]
        names = {column.number: column.name for column in self.layout.columns}
        key = [names[term.number] for term in self.primary_key.terms] if self.primary_key else []
        return None if (shape.oid, listed, shape.primary_key) == (self.layout.oid, present, key) else Route.NOT_FRESH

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

    def refusal_of(self, lookup: str | None, keys: list[Parts]) -> Route | None:
        """Why these keys cannot be looked for in the cache."""
        index = self.layout.lookup(lookup) if lookup else self.primary_key
        if self.refusal or not (self.table and index) or any(len(key) != len(index.terms) for key in keys):
            return self.refusal or Route.UNMANAGED
        if not lookup or self.table.has_keyless_rows:
            return Route.RESTRICTED if lookup else None
        # The daemon would not read `today` or a local time as this session does.
        patterns = [_UNAMBIGUOUS.get(self.layout.innermost_type(term.type_oid)) for term in index.terms]
        are_plain = all(not p or p.fullmatch(part) for key in keys for p, part in zip(patterns, key, strict=True))
        return None if are_plain and lookup in self.table.options.lookups else Route.UNMANAGED


def _allowed_columns(layout: Layout, table: CachedTable | None) -> list[Attribute]:
    if table is None:
        # With no column to read, Postgres is left to say so.
        return [column for column in layout.columns if column.readable] or layout.columns
    options, shape = table.options, table.shape
    if options.columns is not None:
        return [column for column in layout.columns if column.name in options.columns]
    hidden = {column.number for column in shape.columns if not column.cached and shape.oid == layout.oid}
    allowed = [c for c in layout.columns if c.name not in options.exclude and c.number not in hidden]
    if {column.name for column in layout.columns}.issuperset(options.exclude):
        return allowed
    # An excluded column is missing, so it may be here under a new name.
    cached = {column.name for column in shape.columns if column.cached}
    return [column for column in allowed if column.name in cached]
