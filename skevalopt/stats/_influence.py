"""What a shard does with the influence values of cells and of their differences."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

from skevalopt._base.arrays import Floats
from skevalopt._summaries import (
    Rows,
    Spread,
    spreads_of,
    sum_clusters,
)
from skevalopt.stats._cells import Source


@dataclass(frozen=True)
class Job:
    """What a shard needs to find one cell's influence values."""

    summary: Any
    slope: Any
    key: str
    baseline: int | None
    has_tail: bool = False

    def values(self, rows: Rows) -> Iterator[Floats]:
        own = rows.columns.get(self.key)
        yield (own := self.summary.influence(rows, self.slope) if own is None else own)
        if self.baseline is not None:
            yield own - rows.columns[carried_key(self.baseline)]

    def last_values(self, is_paired: bool, rows: Rows) -> Floats:
        return list(islice(self.values(rows), 1 + is_paired))[-1]


def swap_effects(job: Job, baseline: Source, baseline_slope: Any, rows: Rows) -> Floats:
    """Return, in proportion, what each row adds to a difference by its two predictions.

    Influence values would not do: each has its own model's slope, and a part from the truth alone.
    """
    theirs, influence = baseline.view(False, rows, rows.position), job.summary.influence
    first, second = (influence(rows, x) - influence(theirs, x) for x in (job.slope, baseline_slope))
    return (first + second) / 2


def carried_key(position: int) -> str:
    return f"influence {position}"


def carry(jobs: list[Job], rows: Rows) -> Rows:
    return rows.having({job.key: job.summary.influence(rows, job.slope) for job in jobs})


def row_spreads(jobs: list[Job], rows: Rows) -> list[Spread]:
    spreads = []
    for job in jobs:
        baseline = None if job.baseline is None else carried_key(job.baseline)
        if job.key in rows.columns:
            spreads += spreads_of(rows.columns[job.key], rows, baseline)
        else:
            spreads += job.summary.spreads(rows, job.slope, baseline)
    return spreads


def cluster_sums(jobs: list[Job], with_weights: bool, rows: Rows) -> Rows:
    values = (own for job in jobs for own in job.values(rows))
    return sum_clusters(rows, chain(values, [rows.weights] * with_weights))
