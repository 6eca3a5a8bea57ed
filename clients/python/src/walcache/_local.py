"""What has been read, kept in the process for as long as a young fresh key has the same stamps."""

import threading
import time
from collections.abc import Hashable
from typing import Any, NamedTuple, TypeAlias

from ._freshness import Token, Verdict
from ._memo import Memo

YOUNG_SECONDS = 0.010
_OVERHEAD = 500
"""Roughly what an entry's key, proof and bookkeeping take."""

Proof: TypeAlias = tuple[tuple[str, bytes | None], ...]
"""Each fresh key that vouched for a value, with the stamps that it had."""


class _Sighting(NamedTuple):
    sent: float
    young_until: float
    stamps: bytes | None
    reached: Token


class Kept(NamedTuple):
    value: Any
    """Bytes, never the objects that a caller was given and may change."""
    proof: Proof
    size: int


class Local:
    """It belongs to one manifest, against which all its fresh keys were judged."""

    def __init__(self, max_bytes: int) -> None:
        self._lock = threading.Lock()
        self._kept = Memo(max_bytes, lambda kept: kept.size)
        self._sightings: dict[str, _Sighting] = {}

    def see(self, fresh_key: str, verdict: Verdict, sent: float, ttl_ms: int) -> None:
        """Notes a fresh key, and what `PTTL` gave for it. Both were asked for at `sent`."""
        # Redis counts whole milliseconds, so the key may have up to one less to live.
        young_until = sent + min(YOUNG_SECONDS, (ttl_ms - 1) / 1000)
        with self._lock:
            newest = self._sightings.get(fresh_key)
            if newest is None or newest.sent <= sent:
                self._sightings[fresh_key] = _Sighting(sent, young_until, verdict.stamps, verdict.reached)

    def keep(self, key: Hashable, value: Any, size: int, proof: Proof) -> None:
        if all(stamps for _, stamps in proof):
            self._kept.put(key, Kept(value, proof, size + _OVERHEAD + 150 * len(proof)))

    def get(self, key: Hashable, token: Token | None) -> Kept | None:
        kept: Kept | None = self._kept.get(key)
        if kept is None:
            return None
        now = time.monotonic()
        for fresh_key, stamps in kept.proof:
            seen = self._sightings[fresh_key]
            if now >= seen.young_until or seen.stamps != stamps or (token and not seen.reached.covers(token)):
                return None
        return kept
