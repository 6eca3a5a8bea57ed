class Error(Exception):
    """The base of walcache's own errors. Those of Postgres are psycopg's, and Redis causes none."""


class ConfigError(Error, ValueError):
    """A URL or a setting cannot be used, or the manifest is newer than this package."""


class TableError(Error, LookupError):
    """A table, column or lookup does not exist, or cannot be read in that way."""
