"""What a statement on Django's connection may do besides reading its tables. In doubt, it may write."""

import re
from functools import lru_cache
from typing import NamedTuple

from .._statement import MAX_REMEMBERED, VOLATILE_FUNCTIONS, examine

# The keywords and types that a bracket can follow, then the built-in functions that read nothing but their arguments.
_PURE = frozenset(
    """
    all and any array as at between by case cast cube distinct else escape except exists filter from group grouping
    having ilike in intersect is join lateral like limit materialized not offset on operator or over recursive rollup
    row select sets some then to union using values when where with zone
    bit char character decimal interval numeric time timestamp timestamptz varchar varying

    array_agg avg bit_and bit_or bit_xor bool_and bool_or corr count covar_pop covar_samp every max min mode
    percentile_cont percentile_disc stddev stddev_pop stddev_samp string_agg sum var_pop var_samp variance any_value
    cume_dist dense_rank first_value lag last_value lead nth_value ntile percent_rank rank row_number
    coalesce greatest least nullif abs acos asin atan atan2 cbrt ceil ceiling cos cot degrees div exp floor ln log mod
    pi power radians round sign sin sqrt tan trunc width_bucket
    ascii btrim char_length chr concat concat_ws decode digest encode format host initcap left length lower lpad ltrim
    md5 octet_length position repeat replace reverse right rpad rtrim sha224 sha256 sha384 sha512 split_part
    starts_with string_to_array strpos substr substring translate trim unaccent upper
    date date_bin date_part date_trunc extract make_date make_interval timezone to_char to_date to_timestamp
    array_append array_cat array_length array_position array_remove array_to_string cardinality generate_series unnest
    daterange int4range int8range isempty lower_inc lower_inf numrange tsrange tstzrange upper_inc upper_inf
    akeys avals row_to_json to_json to_jsonb similarity strict_word_similarity word_similarity
    phraseto_tsquery plainto_tsquery setweight to_tsquery to_tsvector websearch_to_tsquery
    ts_headline ts_rank ts_rank_cd
    """.split()  # noqa: SIM905
)
_PURE_FAMILIES = re.compile(
    r"(?:jsonb?_(?:agg|array|build|each|extract|object|path|set|strip|typeof)|regexp_|regr_|st_)\w*"
)
_READ = re.compile(r"[\s(]*(?:select|with|values|table|show|explain)\b[^;]*[;\s]*")
_CONTROL = re.compile(r"\s*(?:savepoint|release|rollback|begin|start|commit|end|set|reset)\b[^;]*[;\s]*")
_MAY_SET = re.compile(r"(?:^|;)\s*(?:set|reset|discard|begin|start|do)\b|\bset_config\b")
_RUNS_CODE = re.compile(r"(?:^|;)\s*(?:call|do|execute)\b")
_CHANGES_ROWS = re.compile(r"\s*(?:insert|update|delete)\b[^;]*[;\s]*")
_SHAPING = re.compile(
    r"\b(?:search_path|schema|role|authorization|time\s*zone|datestyle|intervalstyle|bytea_output|extra_float_digits"
    r"|lc_\w+|names|client_encoding|row_security|default_text_search_config|\w*isolation|reset\s+all|discard)\b",
    re.IGNORECASE,
)
_TEMPORARY = re.compile(r"\b(?:create|into)\s+(?:\w+\s+){0,2}temp(?:orary)?\b|\bpg_temp\b")
_FOR_TRANSACTION = re.compile(r"\s*(?:set\s+(?:local|transaction)|begin|start)\b[^;]*[;\s]*")


class Effects(NamedTuple):
    may_write: bool
    may_set: bool
    """It may change a setting."""
    runs_code: bool
    """It runs a procedure or an unknown function, so only Postgres can tell whether a setting has changed."""
    shadows: bool
    """It makes a temporary table or view, which can hide a cached table."""
    ends_with_transaction: bool


def _effects(sql: str) -> Effects:
    statement = examine(sql)
    calls_unknown = not all(map(_is_harmless, statement.calls))
    is_read = _READ.fullmatch(statement.code) and not (statement.writes or statement.locks or calls_unknown)
    # In a write, a table before its list of columns looks like a call. `set_config` shows what it sets.
    calls_code = not (
        _CHANGES_ROWS.fullmatch(statement.code) or all(map(_is_harmless, statement.calls - {"set_config"}))
    )
    return Effects(
        may_write=not (is_read or _CONTROL.fullmatch(statement.code)),
        may_set=bool(_MAY_SET.search(statement.code)),
        runs_code=calls_code or bool(_RUNS_CODE.search(statement.code)),
        shadows=bool(_TEMPORARY.search(statement.code)),
        ends_with_transaction=bool(_FOR_TRANSACTION.fullmatch(statement.code)),
    )


def _is_harmless(name: str) -> bool:
    return name in _PURE or bool(_PURE_FAMILIES.fullmatch(name) or VOLATILE_FUNCTIONS.fullmatch(name))


_effects_again = lru_cache(maxsize=1024)(_effects)
_PLAIN_WRITE = Effects(may_write=True, may_set=False, runs_code=False, shadows=False, ends_with_transaction=False)


def effects(sql: str) -> Effects:
    if len(sql) <= MAX_REMEMBERED:
        return _effects_again(sql)
    # A bulk write of the ORM is long, and not worth reading.
    return _PLAIN_WRITE if sql.startswith(('INSERT INTO "', 'UPDATE "')) else _effects(sql)


def shapes_results(sql: str, params: object) -> bool:
    """Whether a statement that sets something names a setting that results depend on."""
    return _SHAPING.search(f"{sql} {params}") is not None
