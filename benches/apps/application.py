"""What the benchmark needs of an application, and the seeded sequence of requests that it is sent."""

import itertools
import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Protocol

LOGGED_IN = 40
PASSWORD = "not-a-secret"


@dataclass(frozen=True)
class Request:
    kind: str
    path: str
    user: int = 0
    """From 1 to `LOGGED_IN`, or 0 for a guest."""
    form: Mapping[str, object] | None = None
    """Makes it a write."""
    sql: str | None = None
    """A write that goes straight to Postgres, just before the request."""

    @property
    def is_write(self) -> bool:
        return self.form is not None or self.sql is not None


@dataclass(frozen=True)
class Site:
    """Where one copy of an application finds what it needs."""

    files: Path
    postgres_port: int
    redis_url: str = ""
    library: str = ""
    """The cache to use inside the application, if any."""

    @property
    def database_url(self) -> str:
        return f"postgres://app@127.0.0.1:{self.postgres_port}/app?sslmode=disable"


class Server(Protocol):
    def __enter__(self) -> "Server": ...
    def __exit__(self, *_: Any) -> None: ...
    def ask(self, request: Request, cookies: dict[str, str]) -> str: ...


class Dice(random.Random):
    def __init__(self, seed: int, skew: float) -> None:
        super().__init__(seed)
        self.skew = skew

    def popular(self, count: int) -> int:
        """One of 1 to `count`, by Zipf's law. The popular ones are spread over the table, not side by side."""
        (rank,) = self.choices(range(count), cum_weights=_zipf(count, self.skew))
        return rank * 7919 % count + 1

    def user(self) -> int:
        return self.randint(1, LOGGED_IN)

    def weighted(self, *pages: tuple[int, str, str]) -> tuple[str, str]:
        """The kind and path of one of the pages, each of which begins with its weight."""
        return self.choices(pages, [page[0] for page in pages])[0][1:]


@cache
def _zipf(count: int, skew: float) -> list[float]:
    return list(itertools.accumulate(rank**-skew for rank in range(1, count + 1)))


class Application(ABC):
    title: str
    contenders: tuple[str, ...]
    pace = 1
    """How many requests it is sent for each that a slow application is."""
    varying = r"(?!)"
    """What differs between two uncached copies of a page, such as a CSRF token."""

    @abstractmethod
    def load(self, site: Site) -> None:
        """Makes the tables and their rows, and whatever belongs in `site.files`."""

    @abstractmethod
    def server(self, site: Site) -> Server: ...

    def log_in(self, user: int) -> list[Request]:
        return []

    @abstractmethod
    def read(self, dice: Dice) -> Request: ...

    @abstractmethod
    def write(self, dice: Dice) -> list[Request]:
        """Ends with a page that shows the change."""

    @abstractmethod
    def write_in_sql(self, dice: Dice) -> Request:
        """A page that shows the change."""

    def requests(self, dice: Dice, count: int, writes_in_100: int, with_sql: bool = False) -> list[Request]:
        def in_sql(dice: Dice) -> list[Request]:
            return [self.write_in_sql(dice)]

        writers: list[Callable[[Dice], list[Request]]] = [in_sql, self.write] if with_sql else [self.write]
        writer, writes = itertools.cycle(writers), 0
        requests: list[Request] = []
        while len(requests) < count:
            more = next(writer)(dice) if (writes + 0.5) * 100 < writes_in_100 * len(requests) else [self.read(dice)]
            requests += more
            writes += sum(request.is_write for request in more)
        return requests
