"""Finds the limit of any cache: the reads whose answer was the same as that statement's last. It reads the wire."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

# Neither the catalog nor a cache's own questions. It suits both Python and Postgres.
APPLICATION_READ = r"^\W*(select|with)(?![\w\W]*(walcache|pg_|pgpool))[\w\W]*\sfrom\s"
_IS_READ = re.compile(APPLICATION_READ.encode(), re.IGNORECASE)


@dataclass
class Repeats:
    reads: int = 0
    unchanged: int = 0
    unchanged_cpu: int = 0
    """The microseconds that Postgres spent on those."""
    answers: dict[int, int] = field(default_factory=dict)

    def reset_counts(self) -> None:
        self.reads = self.unchanged = self.unchanged_cpu = 0


def _take_messages(pending: bytearray) -> Iterator[tuple[bytes, bytes]]:
    while len(pending) >= 5 and len(pending) >= (end := 1 + int.from_bytes(pending[1:5], "big")):
        yield bytes(pending[:1]), bytes(pending[5:end])
        del pending[:end]


class Watch:
    """Follows one connection, whose client waits for each answer before it asks again."""

    def __init__(self, repeats: Repeats) -> None:
        self._repeats = repeats
        # A client's first message has no letter for its kind, so it is given one.
        self._sent, self._received = bytearray(b"\0"), bytearray()
        self._prepared: dict[bytes, bytes] = {}
        self._rows: list[bytes] = []
        self._text = self._values = b""
        self._backend = self._cpu = 0
        self._was_unchanged: bool | None = None
        """Of the last statement, until its CPU has been counted."""

    def from_client(self, data: bytes) -> None:
        # Not at the answer, since Linux updates the figure when the backend has gone to sleep.
        if self._was_unchanged is not None:
            cpu = int(Path(f"/proc/{self._backend}/schedstat").read_text().split()[0]) // 1000
            self._repeats.unchanged_cpu += cpu - self._cpu if self._was_unchanged else 0
            self._cpu, self._was_unchanged = cpu, None
        self._sent += data
        for kind, body in _take_messages(self._sent):
            if kind == b"Q":
                self._text, self._values = body, b""
            elif kind == b"P":
                name, text, _ = body.split(b"\0", 2)
                self._prepared[name] = text
            elif kind == b"B":
                _, name, self._values = body.split(b"\0", 2)
                self._text = self._prepared[name]

    def from_server(self, data: bytes) -> None:
        self._received += data
        for kind, body in _take_messages(self._received):
            if kind == b"K":
                self._backend = int.from_bytes(body[:4], "big")
            elif kind == b"D":
                self._rows.append(body)
            elif kind == b"Z":
                self._was_unchanged = bool(_IS_READ.match(self._text)) and self._count_read()
                self._text, self._rows = b"", []

    def _count_read(self) -> bool:
        statement, answer = hash((self._text, self._values)), hash(tuple(self._rows))
        is_unchanged = self._repeats.answers.get(statement) == answer
        self._repeats.answers[statement] = answer
        self._repeats.reads += 1
        self._repeats.unchanged += is_unchanged
        return is_unchanged
