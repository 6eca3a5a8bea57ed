"""The loaders with which the application's own connections make Python values of Postgres's text."""

from collections.abc import Callable, Iterable, Sequence
from datetime import date, datetime, timezone
from decimal import Decimal
from typing import Annotated, Any, TypeAlias
from uuid import UUID

import msgspec
from psycopg.adapt import AdaptersMap, Transformer
from psycopg.postgres import types
from psycopg.pq import Format

from ._catalog import OutputSettings

Load: TypeAlias = Callable[[bytes], Any]


def oids(names: str) -> frozenset[int]:
    return frozenset(types[name].oid for name in names.split())


_DATES = oids("date timestamp timestamptz")
_FLOATS = oids("float4 float8 point lseg line box path polygon circle")
_NAMES = oids("regclass regcollation regconfig regdictionary regoper regoperator regproc regprocedure regtype")
_NAMES |= oids("regrole regnamespace aclitem")
_ZONED = {oid for info in map(types.__getitem__, ["timestamptz", "tstzrange", "tstzmultirange"])
          for oid in (info.oid, info.array_oid)}  # fmt: skip
_PLAIN_TYPES = {
    ("BoolLoader", "bool"): bool,
    ("DateLoader", "text"): date,
    ("IntLoader", "number"): int,
    ("NumericLoader", "number"): Decimal,
    ("TextLoader", "text"): str,
    ("UUIDLoader", "text"): UUID,
}
TIMESTAMPTZ = types["timestamptz"].oid


class Loaders:
    """They outlive the connection that they were made on, so that a hit needs none."""

    def __init__(self, connection: Any) -> None:
        self.adapters = AdaptersMap(connection.adapters)
        self.by_type: dict[int, Load] = {}

    def prepare(self, connection: Any, type_oids: Iterable[int]) -> None:
        """Makes loaders. That reads the connection's state, so the caller must hold it."""
        for oid in set(type_oids) - self.by_type.keys():
            transformer = Transformer(connection)
            loader = transformer.get_loader(oid, Format.TEXT)
            # An array's loader would make its element's only at first use.
            transformer.get_loader(getattr(loader, "base_oid", oid), Format.TEXT)
            self.by_type[oid] = loader.load

    def load_rows(self, type_oids: Sequence[int], rows: Iterable[Sequence[bytes | None]]) -> list[tuple[Any, ...]]:
        loads = [self.by_type[oid] for oid in type_oids]
        return [
            tuple([None if text is None else load(text) for load, text in zip(loads, row, strict=True)]) for row in rows
        ]

    def plain_type(self, oid: int, form: object, settings: OutputSettings) -> Any:
        """The type that psycopg's own loader gives, if a JSON parser makes the very same value of this form."""
        loader = self.adapters.get_loader(oid, Format.TEXT)
        if oid == TIMESTAMPTZ and self._is_stock(oid) and settings.time_zone == "UTC":
            is_utc = self.by_type[oid](b"2000-01-01 00:00:00+00").tzinfo is timezone.utc
            return Annotated[datetime, msgspec.Meta(tz=True)] if is_utc else None
        if loader and loader.__module__.startswith("psycopg") and isinstance(form, str):
            return _PLAIN_TYPES.get((loader.__name__, form))
        return None

    def parses_arrays(self, oid: int) -> bool:
        return hasattr(self.adapters.get_loader(oid, Format.TEXT), "base_oid")

    def loads_alike(self, oid: int, innermost: int, settings: OutputSettings) -> bool:
        """Whether the text under the daemon's settings loads as the text under these would."""
        differing = [
            (_DATES, not settings.date_style.startswith("ISO")),
            (oids("interval"), settings.interval_style != "postgres"),
            (oids("bytea"), settings.bytea_output != "hex"),
            (oids("money"), settings.monetary.partition(".")[0] not in ("C", "POSIX", "en_US")),
            (_FLOATS, settings.float_digits < 1),
            (_NAMES, True),
        ]
        if settings.encoding != "UTF8" or any(differs and innermost in kinds for kinds, differs in differing):
            return False
        if innermost != TIMESTAMPTZ or settings.time_zone in ("UTC", "Etc/UTC", "GMT"):
            return True
        # psycopg's loaders move a time to the connection's zone, whatever its offset. Another may keep the text.
        return oid in _ZONED and self._is_stock(oid) and self._is_stock(TIMESTAMPTZ)

    def _is_stock(self, oid: int) -> bool:
        loader = self.adapters.get_loader(oid, Format.TEXT)
        module = getattr(loader, "__module__", "")
        return module.startswith(("psycopg", "django.db.")) and not getattr(loader, "__name__", "").startswith("Text")
