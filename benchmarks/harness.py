"""Timing beside peers in one run, with results checked equal."""

import math
import platform
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from skevalopt import get_config
from skevalopt._kernels import LEVEL

Job = Callable[[], Any]


def best_time(job: Job, *, budget: float = 1.0, rounds: int = 3) -> tuple[float, Any]:
    """Return the shortest time of a job, and its result.

    The job runs `rounds` times, and on until `budget` seconds are spent; one that has taken five
    budgets stops early. The first run warms the caches for the others.
    """
    times: list[float] = []
    spent = 0.0
    while spent < budget or (len(times) < rounds and spent < 5 * budget):
        result = None  # Free the last result outside the timed part.
        start = time.perf_counter()
        result = job()
        times.append(time.perf_counter() - start)
        spent += times[-1]
    return min(times), result


def assert_close(ours: Any, theirs: Any, rtol: float = 1e-9) -> None:
    """Check that two numbers, arrays or tuples of them agree."""
    if isinstance(ours, tuple):
        for our_part, their_part in zip(ours, theirs, strict=True):
            assert_close(our_part, their_part, rtol)
    else:
        np.testing.assert_allclose(ours, theirs, rtol=rtol, atol=1e-12)


def format_time(seconds: float) -> str:
    """Write a duration with a unit that suits it."""
    if seconds >= 1:
        return f"{seconds:.2f} s"
    return f"{seconds * 1e3:.1f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.1f} µs"


def selected(work: str) -> bool:
    """Say whether the command line, which may list parts of names, asks for this work."""
    return len(sys.argv) == 1 or any(part in work for part in sys.argv[1:])


def print_header(title: str) -> None:
    """Print the hardware, vector level and thread count, then the head of the table."""
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    models = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    processor = models[0] if models else platform.processor() or platform.machine()
    print(f"\n## {title}\n\n{processor}, level {LEVEL}, {get_config()['n_threads']} threads\n")
    print("| Work | skevalopt | Peer | Peer's time | Ratio | Target |")
    print("| --- | ---: | --- | ---: | ---: | ---: |")


def race(
    work: str,
    ours: Job,
    peers: Mapping[str, tuple[Job, float | None]],
    *,
    check: Callable[[Any, Any], None] = assert_close,
    turns: int = 1,
) -> None:
    """Time our job and each ``name: (job, target ratio)``, check the results and print rows.

    The jobs take `turns`, so that a spell of noise cannot fall on one of them alone.
    """
    if not selected(work):
        return
    our_time, their_times = math.inf, dict.fromkeys(peers, math.inf)
    for _ in range(turns):
        seconds, our_result = best_time(ours)
        our_time = min(our_time, seconds)
        for name, (job, _) in peers.items():
            seconds, their_result = best_time(job)
            their_times[name] = min(their_times[name], seconds)
            check(our_result, their_result)
    for name, (_, target) in peers.items():
        their_time = their_times[name]
        ratio = their_time / our_time
        goal = "" if target is None else f"{target:g}×" + (" MISSED" if ratio < target else "")
        print(
            f"| {work} | {format_time(our_time)} | {name} | {format_time(their_time)} "
            f"| {ratio:.1f}× | {goal} |",
            flush=True,
        )


def print_cost_header() -> None:
    """Print the head of the table that `cost` fills."""
    print("\n| Work | Time | Yardstick | Its time | Cost | At most |")
    print("| --- | ---: | --- | ---: | ---: | ---: |")


def cost(
    work: str, job: Job, name: str, yardstick: Job, most: float | None, check: Callable[[Any], None]
) -> None:
    """Time a job as a multiple of a simpler one of ours, in turns, and check its result."""
    if not selected(work):
        return
    runs = [(best_time(job), best_time(yardstick)[0]) for _ in range(2)]
    check(runs[0][0][1])
    seconds, unit = min(run[0][0] for run in runs), min(run[1] for run in runs)
    goal = "" if most is None else f"{most:.3g}×" + (" MISSED" if seconds > most * unit else "")
    times = f"{format_time(seconds)} | {name} | {format_time(unit)}"
    print(f"| {work} | {times} | {seconds / unit:.2f}× | {goal} |", flush=True)
