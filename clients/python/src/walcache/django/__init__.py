"""Serves Django's ORM reads from walcache, with no change to models, managers or views."""

from ._middleware import CacheMiddleware
from ._runtime import stats
from ._scope import cached, uncached

__all__ = ["CacheMiddleware", "cached", "stats", "uncached"]
