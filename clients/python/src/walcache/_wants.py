"""Asks the daemon to fill what was missed."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec.json import encode

from ._hit import Found
from ._keys import ListSpec, Parts
from ._manifest import TableEntry
from ._stats import Route
from ._steps import Steps, Write

MAX_BYTES = 64 * 1024


def want_rows(table_entry: TableEntry, lookup: str | None, found: Mapping[Parts, Found]) -> Steps[None]:
    """Only a plain miss was vouched for by a fresh key, so only that is wanted."""
    keys = [key for key, outcome in found.items() if outcome is Route.MISS]
    if keys and not (lookup is None and table_entry.has_secret_key):
        head = {"table": table_entry.name} | ({"by": lookup} if lookup else {})
        yield from _publish(table_entry, messages(head, keys))


def want_list(table_entry: TableEntry, spec: ListSpec) -> Steps[None]:
    yield from _publish(table_entry, iter([encode({"table": table_entry.name, "list": spec._asdict()})]))


def messages(head: Mapping[str, str], keys: Sequence[Parts]) -> Iterator[bytes]:
    message = encode({**head, "keys": keys})
    if len(message) <= MAX_BYTES or len(keys) == 1:
        yield message
    else:
        yield from messages(head, keys[: len(keys) // 2])
        yield from messages(head, keys[len(keys) // 2 :])


def _publish(table_entry: TableEntry, wants: Iterator[bytes]) -> Steps[None]:
    if table_entry.settings.wants is not False:
        for want in wants:
            if len(want) <= MAX_BYTES:
                yield Write(("PUBLISH", f"{table_entry.settings.prefix}:~want", want))
