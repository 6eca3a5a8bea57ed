"""The settings and the loaders that shape what the application's own connections answer."""

from collections.abc import Callable, Iterable
from datetime import date, datetime, timezone
from decimal import Decimal
from typing import Annotated, Any, TypeAlias
from uuid import UUID

import msgspec
from msgspec import Struct
from psycopg.adapt import AdaptersMap, Transformer
from psycopg.postgres import types
from psycopg.pq import Format

from ._steps import Connection

Load: TypeAlias = Callable[[bytes], Any]

SETTINGS = """
SELECT json_build_object(
    'database', current_database(), 'role', current_user, 'standby', pg_is_in_recovery(),
    'search_path', current_setting('search_path'), 'encoding', current_setting('client_encoding'),
    'time_zone', current_setting('TimeZone'), 'date_style', current_setting('DateStyle'),
    'interval_style', current_setting('IntervalStyle'), 'bytea_output', current_setting('bytea_output'),
    'float_digits', current_setting('extra_float_digits')::int, 'monetary', current_setting('lc_monetary'),
    'isolation', current_setting('default_transaction_isolation'),
    'others', ARRAY[current_setting('lc_numeric'), current_setting('lc_time'),
        current_setting('default_text_search_config'), current_setting('standard_conforming_strings')])
"""
SHARED_SETTINGS = SETTINGS + "WHERE pg_my_temp_schema() = 0"
"""Gives no row on a connection whose temporary tables may hide the real ones."""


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
_TIMESTAMPTZ = types["timestamptz"].oid


class _Settings(Struct):
    encoding: str
    time_zone: str
    date_style: str
    interval_style: str
    bytea_output: str
    float_digits: int
    monetary: str
    isolation: str


class Session:
    """It outlives the connection that it was read from, so that a hit needs none."""

    def __init__(self, settings: str, connection: Connection) -> None:
        self.settings = settings
        self.adapters = AdaptersMap(connection.adapters)
        self.loaders: dict[int, Load] = {}
        self._values = values = msgspec.json.decode(settings, type=_Settings)
        self.is_read_committed = values.isolation in ("read committed", "read uncommitted")
        differing = [
            (_DATES, not values.date_style.startswith("ISO")),
            (oids("interval"), values.interval_style != "postgres"),
            (oids("bytea"), values.bytea_output != "hex"),
            (oids("money"), values.monetary.partition(".")[0] not in ("C", "POSIX", "en_US")),
            (_FLOATS, values.float_digits < 1),
            (_NAMES, True),
        ]
        self._spelled_otherwise = {oid for kinds, differs in differing if differs for oid in kinds}

    def prepare(self, connection: Connection, type_oids: Iterable[int]) -> None:
        """Makes loaders. That reads the connection's state, so the caller must hold it."""
        transformer = Transformer(connection)
        for oid in set(type_oids) - self.loaders.keys():
            loader = transformer.get_loader(oid, Format.TEXT)
            # An array's loader would make its element's only at first use.
            transformer.get_loader(getattr(loader, "base_oid", oid), Format.TEXT)
            self.loaders[oid] = loader.load

    def plain_type(self, oid: int, form: object) -> Any:
        """The type that psycopg's own loader gives, if a JSON parser makes the very same value of this form."""
        loader = self.adapters.get_loader(oid, Format.TEXT)
        if oid == _TIMESTAMPTZ and self._is_stock(oid) and self._values.time_zone == "UTC":
            is_utc = self.loaders[oid](b"2000-01-01 00:00:00+00").tzinfo is timezone.utc
            return Annotated[datetime, msgspec.Meta(tz=True)] if is_utc else None
        if loader and loader.__module__.startswith("psycopg") and isinstance(form, str):
            return _PLAIN_TYPES.get((loader.__name__, form))
        return None

    def parses_arrays(self, oid: int) -> bool:
        return hasattr(self.adapters.get_loader(oid, Format.TEXT), "base_oid")

    def loads_alike(self, oid: int, innermost: int) -> bool:
        """Whether the text under the daemon's settings loads as the text under these would."""
        if self._values.encoding != "UTF8" or innermost in self._spelled_otherwise:
            return False
        if innermost != _TIMESTAMPTZ or self._values.time_zone in ("UTC", "Etc/UTC", "GMT"):
            return True
        # psycopg's loaders move a time to the connection's zone, whatever its offset. Another may keep the text.
        return oid in _ZONED and self._is_stock(oid) and self._is_stock(_TIMESTAMPTZ)

    def _is_stock(self, oid: int) -> bool:
        loader = self.adapters.get_loader(oid, Format.TEXT)
        module = getattr(loader, "__module__", "")
        return module.startswith(("psycopg", "django.db.")) and not getattr(loader, "__name__", "").startswith("Text")
