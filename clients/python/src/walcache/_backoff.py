"""Leaves the cache out for what keeps being stored and never read."""

MAX_UNREAD = 64
TRIAL_EVERY = 16
MAX_OUTDATED = 8
MAX_PAUSE_SECONDS = 8
_RECENT = 16384


class Recent:
    """Hashes that were seen lately, in two generations. One serves all statements, which bounds its memory."""

    def __init__(self) -> None:
        self._new: set[int] = set()
        self._old: set[int] = set()

    def recurs(self, value: int) -> bool:
        was_seen = value in self._new or value in self._old
        self._new.add(value)
        if len(self._new) > _RECENT:
            self._new, self._old = set(), self._new
        return was_seen


class Backoff:
    """Threads share it without a lock: a lost count only moves the moment at which it acts."""

    __slots__ = ("_last_stamps", "_outdated", "_pause", "_paused_until", "_skipped", "_trial_every", "_unread")

    def __init__(self, trial_every: int = TRIAL_EVERY) -> None:
        self._trial_every = trial_every
        self._last_stamps: object = None
        self._skipped = 0
        self.hit()

    def hit(self) -> None:
        self._unread, self._outdated, self._pause, self._paused_until = 0.0, 0, 1, 0.0

    def repay(self, stores: float) -> None:
        """For a hit that makes up for only that many stores."""
        self._unread = max(0, min(self._unread, MAX_UNREAD + 1) - stores)

    def stored(self) -> None:
        self._unread += 1

    def outdated(self, stamps: object, now: float) -> None:
        # One change counts once, however many entries it has outdated.
        if stamps != self._last_stamps:
            self._outdated, self._last_stamps = self._outdated + 1, stamps
        if self._outdated >= MAX_OUTDATED:
            self._outdated, self._paused_until = 0, now + self._pause
            self._pause = min(2 * self._pause, MAX_PAUSE_SECONDS)

    def admits(self, values_recur: bool, now: float) -> bool:
        if now < self._paused_until:
            return False
        if self._unread < MAX_UNREAD or values_recur:
            return True
        self._skipped += 1
        return self._skipped % self._trial_every == 0
