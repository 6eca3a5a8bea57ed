"""Plans, and what else this process has learnt of each statement's text."""

import math
import re
from collections.abc import Sequence

import msgspec
from msgspec import Struct

from ._backoff import Backoff
from ._keys import parse, short
from ._lexer import Value
from ._loaders import oids
from ._memo import Memo
from ._reuse import Reuse

MAX_BYTES = 32 << 20
_TIME_TYPES = oids("date time timetz timestamp timestamptz")
_RELATIVE_TIME = re.compile("(?<![a-z])(?:now|today|tomorrow|yesterday)(?![a-z])", re.ASCII | re.IGNORECASE)


class KeyRanges(Struct):
    """Every row of a table that the statement reads has its integer primary key in one of the ranges."""

    column: str
    ranges: list[tuple[int, int]]


class ReadSet(Struct):
    tables: list[str]
    inputs: list[int]
    eager: bool
    scans: msgspec.Raw


class Plan(Struct):
    format: int
    catalog: str
    refusal: str | None = None
    detail: str = ""
    tables: list[str] = []
    shared: bool = False
    ttl_ms: int = 0
    max_size: int = 0
    times: list[int] | None = None
    keys: dict[str, KeyRanges] = {}
    read_set: ReadSet | None = None

    def names_the_clock(self, params: Sequence[Value], constants: Sequence[Value]) -> bool:
        values = [value_of(number, params, constants) for number in self.times or ()]
        # The daemon does not see the types that parameters are declared with.
        values += [value for value in params if value[0] in _TIME_TYPES]
        # An array or a range may quote or escape any letter.
        return any(not v or _RELATIVE_TIME.search((v[1] or "").replace('"', "").replace("\\", "")) for v in values)


_PLAN = msgspec.json.Decoder(Plan)


def parse_plan(stored: bytes | None, catalog: str) -> Plan | None:
    plan: Plan | None = parse(_PLAN, stored)
    is_whole = plan and (plan.refusal or (plan.tables and plan.times is not None and plan.ttl_ms > 0))
    return plan if plan and is_whole and (plan.format, plan.catalog) == (1, catalog) else None


def plan_key(prefix: str, salt: str, text: str, schemas: Sequence[str]) -> str:
    return f"{prefix}:~plan:{short([salt, text, *schemas])}"


def value_of(number: int, params: Sequence[Value], constants: Sequence[Value]) -> Value | None:
    """A plan counts parameters from 1 upwards, and constants from -1 downwards."""
    values = params if number > 0 else constants
    return values[abs(number) - 1] if 0 < abs(number) <= len(values) else None


class KnownText:
    """One text under one list of schemas."""

    def __init__(self, text: str, schemas: tuple[str, ...]) -> None:
        self.text, self.schemas = text, schemas
        self.plan: Plan | None = None
        self.plan_size = 0
        self.plan_read_at = self.wanted_at = -math.inf
        self.want_pause = 0.0
        self.backoff, self.reuse = Backoff(), Reuse()
        self.was_outdated = False
        """Then its misses take a read set."""
        self.running_unplanned: set[object] = set()


class Plans:
    def __init__(self) -> None:
        self._texts = Memo(MAX_BYTES, lambda known: 1500 + len(known.text) + 2 * known.plan_size)
        self.schemas: tuple[str, ...] | None = None
        """Those of the first session."""
        self._schemas_vary = False

    def guess(self, text: str) -> KnownText | None:
        """Spares a question about the session for a text that would not be cached, while all sessions seem alike."""
        known: KnownText | None = None if self._schemas_vary else self._texts.get((text, self.schemas))
        return known

    def find(self, text: str, schemas: tuple[str, ...]) -> KnownText:
        self.schemas = self.schemas or schemas
        self._schemas_vary |= schemas != self.schemas
        known: KnownText | None = self._texts.get((text, schemas))
        return known or self.keep(KnownText(text, schemas))

    def keep(self, known: KnownText) -> KnownText:
        self._texts.put((known.text, known.schemas), known)
        return known
