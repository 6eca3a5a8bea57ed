"""Reads are generators that yield the I/O they need, so that blocking and async callers share all the logic."""

from collections.abc import Awaitable, Callable, Generator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

from psycopg import BaseConnection
from psycopg.pq.abc import PGresult

T = TypeVar("T")
Steps: TypeAlias = Generator[Any, Any, T]
Connection: TypeAlias = BaseConnection[Any]
Command: TypeAlias = tuple[str | bytes | int, ...]
Params: TypeAlias = Sequence[Any] | Mapping[str, Any] | None


@dataclass(slots=True)
class Connect:
    """Answered with whether Redis is a Cluster, or None if it is down."""


@dataclass(slots=True)
class Read:
    """Redis commands for one round trip. Answered with their replies, or None if Redis is down."""

    commands: list[Command]


@dataclass(slots=True)
class Write:
    """A Redis command that may be lost or refused."""

    command: Command


@dataclass(slots=True)
class Borrow:
    """Runs `use` on one Postgres connection. It yields only `Sql`."""

    use: Callable[[Connection], Steps[Any]]
    may_repeat: bool = True
    """Whether it is run again if the connection breaks."""


@dataclass(slots=True)
class Sql:
    """Answered with the statement's first result, unparsed."""

    text: str
    params: Params = None


def borrow(use: Callable[[Connection], Steps[T]], *, may_repeat: bool = True) -> Steps[T]:
    result: T = yield Borrow(use, may_repeat)
    return result


def scalar(connection: Connection, text: str, params: Params = None) -> Steps[str | None]:
    """The first value as text, untouched by any loader that the application has registered."""
    result: PGresult = yield Sql(text, params)
    value = result.get_value(0, 0) if result.ntuples else None
    return None if value is None else bytes(value).decode(connection.info.encoding)


def run(steps: Steps[T], perform: Callable[[Any], Any]) -> T:
    try:
        step = next(steps)
        while True:
            try:
                answer = perform(step)
            except Exception as error:
                step = steps.throw(error)
            else:
                step = steps.send(answer)
    except StopIteration as stop:
        result: T = stop.value
        return result


async def run_async(steps: Steps[T], perform: Callable[[Any], Awaitable[Any]]) -> T:
    try:
        step = next(steps)
        while True:
            try:
                answer = await perform(step)
            except Exception as error:
                step = steps.throw(error)
            else:
                step = steps.send(answer)
    except StopIteration as stop:
        result: T = stop.value
        return result
