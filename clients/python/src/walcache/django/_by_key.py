"""Recognizes the compiler's statement for one row by its primary key, which a cached row can answer.

It may also compare columns with a time, as a session's `expire_date__gt=now` does. Such a statement never recurs, so
the row is read by its key alone, and the times are compared here.
"""

import operator
import re
from datetime import datetime, timezone
from functools import lru_cache
from typing import Any, NamedTuple
from uuid import UUID

from .._loaders import TIMESTAMPTZ, oids
from .._relation import Relation

_NAME = r'"[^"%]+"'
_COLUMN = rf"(?P=table)\.{_NAME}"
_CONDITION = rf"{_COLUMN} (?:=|[<>]=?) %s"
_SORT_KEY = rf"(?:{_COLUMN}|\d+) (?:ASC|DESC)"
_GET = re.compile(
    rf"(?P<head>SELECT (?=(?P<table>{_NAME}))(?:{_COLUMN}(?: AS {_NAME})?(?:, )?)+ FROM (?P=table) WHERE )"
    rf"\(?(?P<where>{_CONDITION}(?: AND {_CONDITION})*)\)?(?: ORDER BY (?:{_SORT_KEY}(?:, )?)+)?(?: LIMIT [1-9]\d*)?"
)
_COMPARISONS = {">": operator.gt, ">=": operator.ge, "<": operator.lt, "<=": operator.le}
_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
# For these, equal values have one text.
_KEY_TYPES = [(int, oids("int2 int4 int8")), (str, oids("text varchar")), (UUID, oids("uuid"))]


class ByKey(NamedTuple):
    sql: str
    """With only the condition on the key, if there were others."""
    table: str
    columns: list[str]
    key_column: str
    key_param: int
    times: list[tuple[int, int, Any]]
    """The position of a column among those selected, that of a parameter, and how the two must compare."""

    def fits(self, relation: Relation, params: Any) -> bool:
        """Whether Python compares the key and the times as Postgres would."""
        key, types = params[self.key_param], relation.comparable_types
        return (
            bool(relation.table and relation.table.shape.primary_key == [self.key_column])
            and any(isinstance(key, kind) and types.get(self.key_column) in fitting for kind, fitting in _KEY_TYPES)
            and all(types.get(self.columns[column]) == TIMESTAMPTZ for column, _, _ in self.times)
            and all(type(params[param]) is datetime and params[param].tzinfo for _, param, _ in self.times)
        )

    def meets_times(self, row: tuple[Any, ...], params: Any) -> bool:
        # Two times of one zone compare by their clocks, and moving one to UTC can overflow.
        return all(
            row[column] and compare(row[column] - _EPOCH, params[param] - _EPOCH)
            for column, param, compare in self.times
        )


@lru_cache(maxsize=1024)
def recognize(sql: str) -> ByKey | None:
    if not (match := _GET.fullmatch(sql)):
        return None
    table, columns = match["table"], re.findall(rf'{_NAME}\."([^"]+)"', match["head"])
    conditions = list(enumerate(re.findall(rf'{_NAME}\."([^"]+)" (\S+) %s', match["where"])))
    keys = [(column, param) for param, (column, sign) in conditions if sign == "="]
    times = [
        (columns.index(c), param, _COMPARISONS[sign]) for param, (c, sign) in conditions if sign != "=" and c in columns
    ]
    if len(keys) != 1 or len(times) != len(conditions) - 1:
        return None
    return ByKey(f'{match["head"]}{table}."{keys[0][0]}" = %s' if times else sql, table, columns, *keys[0], times)
