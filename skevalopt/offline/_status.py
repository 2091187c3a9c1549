"""One line on stderr that says what a long evaluation is doing."""

import sys
import time

_SECONDS_BETWEEN_DRAWS = 0.1


class Status:
    """A line that is redrawn in place. Unlike a bar, it needs no total known beforehand."""

    def __init__(self, show: bool) -> None:
        self._show = show
        self._stage = ""
        self._width = 0
        self._drawn_at = 0.0

    def begin(self, stage: str) -> None:
        """Name the work that starts now."""
        self._stage = stage
        self._draw(stage)

    def advance(self, done: int, total: int | None = None) -> None:
        """Say how far the work has come."""
        if self._show and time.monotonic() - self._drawn_at > _SECONDS_BETWEEN_DRAWS:
            self._draw(f"{self._stage}: {done:,}" + (f" of {total:,}" if total else ""))

    def close(self) -> None:
        """Leave the line empty."""
        self._draw("")

    def _draw(self, text: str) -> None:
        if self._show:
            print(text.ljust(self._width), end="\r", file=sys.stderr, flush=True)
            self._width, self._drawn_at = len(text), time.monotonic()
