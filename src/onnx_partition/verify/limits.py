"""How long a check may run, and how much it may hold."""

import math
import time

SECONDS = 600.0
BYTES = 4 << 30
HOW_TO_LIFT = "--no-check-limit lifts the limit"


class OverLimit(Exception):
    """The check has stopped. The message names the limit, and the flag that lifts it."""


class Limits:
    def __init__(self, enforced: bool = True) -> None:
        self._seconds = SECONDS if enforced else math.inf
        self._bytes = float(BYTES) if enforced else math.inf
        self.restart()

    def restart(self) -> None:
        self._started = time.monotonic()

    @property
    def seconds_left(self) -> float:
        return self._seconds - (time.monotonic() - self._started)

    def allow_more(self, seconds_spent: float, held_bytes: int = 0) -> bool:
        """Whether there is room for more of a kind of work, such as input sets, which each pass must run."""
        return seconds_spent <= self._seconds / 20 and held_bytes <= self._bytes / 4

    def out_of_time(self) -> OverLimit:
        return OverLimit(f"it was stopped after {self._seconds:g} s; {HOW_TO_LIFT}")

    def check_size(self, what: str, size: int) -> None:
        if size > self._bytes:
            raise OverLimit(
                f"{what} would take {size / 2**30:.3g} GiB, over {self._bytes / 2**30:.3g}; {HOW_TO_LIFT}"
            )
