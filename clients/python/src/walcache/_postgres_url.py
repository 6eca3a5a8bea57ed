"""Postgres URLs, as docs/connections.md has them. No message shows a value, since it could be a password."""

import os
import re

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from ._dialect import Dialect, split_query
from ._errors import ConfigError

_URL = re.compile(
    r"(?:jdbc:)?(?:postgres|postgresql|postgis|pgsql|psql|pg|timescale|timescalegis|ecto|pdo-pgsql|asyncpg|psycopg)"
    r"(?:\+\w+)?://(?P<base>(?:[^@/]*@)?[^?]*)\??(?P<query>.*)",
    re.IGNORECASE,
)
_MODES = ("disable", "allow", "prefer", "require", "verify-ca", "verify-full")
_DIALECT = Dialect(
    ignored="""
        schema pgbouncer connection_limit pool_timeout socket_timeout statement_cache_size max_connection_lifetime
        max_idle_connection_lifetime uselibpqcompat statement_timeout query_timeout lock_timeout
        idle_in_transaction_session_timeout max idle_timeout prepare conn_max_age conn_health_checks atomic_requests
        autocommit disable_server_side_cursors server_side_binding prepared_statement_cache_size command_timeout pool
        pool_size timeout checkout_timeout reaping_frequency prepared_statements advisory_locks schema_search_path
        encoding charset serverVersion pool_max_conns pool_min_conns pool_max_conn_lifetime pool_max_conn_idle_time
        default_query_exec_mode search_path timezone TimeZone statement-cache-capacity currentSchema prepareThreshold
        reWriteBatchedInserts socketTimeout stringtype tcpKeepAlive supa workaround
    """,
    renamed={
        "ApplicationName": "application_name",
        "channelBinding": "channel_binding",
        "connectTimeout": "connect_timeout",
        "database": "dbname",
        "ssl-ca": "sslrootcert",
        "ssl-cert": "sslcert",
        "ssl-key": "sslkey",
        "ssl-mode": "sslmode",
        "ssl-root-cert": "sslrootcert",
    },
    phrases={
        "ssl": {"0 false": "sslmode=disable", "1 true no-verify": "sslmode=require"}
        | {mode: f"sslmode={mode}" for mode in _MODES},
        "sslaccept": {"strict": "sslmode=verify-full", "accept_invalid_certs": ""},
        "targetServerType": {"any primary master": ""},
    },
    strictness=(*_MODES[:3], "no-verify", *_MODES[3:]),
)


def postgres_params(text: str) -> dict[str, str]:
    """What the text says, under libpq's names."""
    text, extra = text.strip(), {}
    if url := _URL.fullmatch(text):
        text, extra = f"postgresql://{url['base']}", _translate(split_query(url["query"]))
    elif re.match(r"[\w+:-]+://", text):
        raise ConfigError("the Postgres URL must start with postgres://")
    try:
        params = {name: str(value) for name, value in conninfo_to_dict(text).items()} | extra
        make_conninfo("", **params)
    except psycopg.ProgrammingError as error:
        # libpq's other messages quote the whole string.
        unknown = re.search(r'invalid connection option ("[\w-]+")', str(error))
        cause = f"has an unknown parameter {unknown[1]}" if unknown else "cannot be parsed"
        raise ConfigError(f"the Postgres URL {cause}: it should look like postgres://user:PASSWORD@host/name") from None
    if params.get("sslmode") == "no-verify":
        params["sslmode"] = "require"
    if params.get("sslmode", "prefer") not in _MODES:
        raise ConfigError(f"sslmode in the Postgres URL must be one of: {' '.join(_MODES)}")
    return params


def _translate(pairs: list[tuple[str, str]]) -> dict[str, str]:
    given = dict(pairs)
    # To Prisma, which alone has `sslaccept`, `sslcert` is the authority's certificate.
    if "sslaccept" in given and not given.keys() & {"sslkey", "sslrootcert"}:
        pairs = [("sslrootcert" if name == "sslcert" else name, value) for name, value in pairs]
    roots = {"sslrootcert": "system"} if given.get("sslaccept", "").lower() == "strict" else {}
    return roots | _DIALECT.translate(pairs)


def parse_postgres_url(text: str) -> str:
    """Gives a connection string that libpq takes."""
    params, defaults = postgres_params(text), {"fallback_application_name": "walcache"}
    if "PGCONNECT_TIMEOUT" not in os.environ:
        defaults["connect_timeout"] = "5"
    if "," in params.get("host", "") + params.get("hostaddr", ""):
        defaults["target_session_attrs"] = "primary"
    return make_conninfo("", **(defaults | params))
