"""Reads Postgres through the Redis cache that the walcache daemon keeps in step."""

from ._cache import AsyncCache, AsyncTable, Cache, Table
from ._errors import ConfigError, Error, TableError
from ._stats import Stats

__all__ = ["AsyncCache", "AsyncTable", "Cache", "ConfigError", "Error", "Stats", "Table", "TableError"]
