"""Whether a statement's new entries tend to be read again. A read set is wasted on one that is read once."""

_MEMORY = 32


class Reuse:
    """A balance that stays above zero while half of them are. A count that threads lose does no harm."""

    __slots__ = ("_balance",)

    def __init__(self) -> None:
        self._balance = _MEMORY

    def note_new_entry(self) -> None:
        self._balance = max(self._balance - 1, -_MEMORY)

    def note_second_read(self) -> None:
        self._balance = min(self._balance + 2, _MEMORY)

    def is_likely(self) -> bool:
        return self._balance > 0
