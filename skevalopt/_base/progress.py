"""A progress bar on stderr."""

import sys
from collections.abc import Iterable, Iterator
from typing import TypeVar

Item = TypeVar("Item")

_BAR_WIDTH = 30


def with_progress(items: Iterable[Item], *, total: int, label: str, show: bool) -> Iterator[Item]:
    """Yield `items`, redrawing the bar each time that it grows."""
    if not show:
        yield from items
        return
    drawn = -1
    try:
        for done, item in enumerate(items, start=1):
            filled = min(_BAR_WIDTH, _BAR_WIDTH * done // max(total, 1))
            if filled != drawn:
                drawn = filled
                bar = ("#" * filled).ljust(_BAR_WIDTH, ".")
                print(f"\r{label} [{bar}] {done}/{total}", end="", file=sys.stderr, flush=True)
            yield item
    finally:
        print(file=sys.stderr)
