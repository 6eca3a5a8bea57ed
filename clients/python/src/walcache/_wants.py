"""Asks the daemon to fill what was missed."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec.json import encode

from ._keys import ListSpec, Parts
from ._manifest import Listing
from ._peek import Found
from ._stats import Route
from ._steps import Steps, Write

MAX_BYTES = 64 * 1024


def want_rows(listing: Listing, lookup: str | None, found: Mapping[Parts, Found]) -> Steps[None]:
    """Only a plain miss was vouched for by a fresh key, so only that is wanted."""
    keys = [key for key, outcome in found.items() if outcome is Route.MISS]
    if keys and not (lookup is None and listing.has_secret_key):
        head = {"table": listing.name} | ({"by": lookup} if lookup else {})
        yield from _publish(listing, messages(head, keys))


def want_list(listing: Listing, spec: ListSpec) -> Steps[None]:
    yield from _publish(listing, iter([encode({"table": listing.name, "list": spec._asdict()})]))


def messages(head: Mapping[str, str], keys: Sequence[Parts]) -> Iterator[bytes]:
    message = encode({**head, "keys": keys})
    if len(message) <= MAX_BYTES or len(keys) == 1:
        yield message
    else:
        yield from messages(head, keys[: len(keys) // 2])
        yield from messages(head, keys[len(keys) // 2 :])


def _publish(listing: Listing, wants: Iterator[bytes]) -> Steps[None]:
    if listing.settings.wants is not False:
        for want in wants:
            if len(want) <= MAX_BYTES:
                yield Write(("PUBLISH", f"{listing.settings.prefix}:~want", want))
