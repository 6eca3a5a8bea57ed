"""Postgres URLs, as docs/connections.md has them. No message shows a value, since it could be a password."""

import os
import re
from urllib.parse import unquote

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from ._errors import ConfigError

_SCHEME = re.compile(r"(?:jdbc:)?(?:postgres|postgresql|postgis|pgsql|psql)(?:\+\w+)?://", re.IGNORECASE)
_TRANSLATIONS = {
    "sslmode=no-verify": "sslmode=require",
    "sslaccept=strict": "sslmode=verify-full",
    "sslaccept=accept_invalid_certs": "",
}
_IGNORED = {"schema", "pgbouncer", "connection_limit", "pool_timeout", "socket_timeout", "statement_cache_size"}


def parse_postgres_url(text: str) -> str:
    """Gives a connection string that libpq takes."""
    text = text.strip()
    if scheme := _SCHEME.match(text):
        base, _, query = text[scheme.end() :].partition("?")
        pairs = [_TRANSLATIONS.get(pair, pair) for pair in query.split("&")]
        kept = [pair for pair in pairs if pair and unquote(pair.partition("=")[0]) not in _IGNORED]
        text = f"postgresql://{base}?{'&'.join(kept)}"
    try:
        params = conninfo_to_dict(text)
    except psycopg.ProgrammingError as error:
        # libpq's other messages quote the whole string.
        unknown = re.search(r'invalid (?:URI query parameter:|connection option) ("\w+")', str(error))
        cause = f"has an unknown parameter {unknown[1]}" if unknown else "cannot be parsed"
        raise ConfigError(f"the Postgres URL {cause}: see docs/connections.md") from None
    defaults = {"fallback_application_name": "walcache"}
    if "PGCONNECT_TIMEOUT" not in os.environ:
        defaults["connect_timeout"] = "5"
    if "," in str(params.get("host", "")) + str(params.get("hostaddr", "")):
        defaults["target_session_attrs"] = "primary"
    return make_conninfo("", **(defaults | params))
