"""Shuffles that leave every shard within the memory limit: by segment and by score range."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from skevalopt._base.arrays import Array, Floats
from skevalopt._base.randomness import stream
from skevalopt._kernels import partitioning
from skevalopt.offline._blocks import Block, count_parts, count_rows
from skevalopt.offline._shards import Layout, Shards

# Shards that chance fills are planned to half their room. With this many sampled rows to a score
# range, and up to half as many again tied at its edge, it is over 10 standard errors from full.
_PLANNED_SHARE = 0.5
_SAMPLES_PER_RANGE = 1024


@dataclass(frozen=True)
class _Spread:
    """Sends the rows of code `c` to `counts[c]` parts from `firsts[c]` on, at random."""

    firsts: Array
    counts: Array

    def parts(self, codes: Array, seed: int) -> Array:
        parts = self.firsts.take(codes)
        if self.counts.max() > 1:
            draws = stream(1, seed).integers(2**31, size=len(codes), dtype=np.int32)
            parts += draws % self.counts.take(codes)
        return parts


@dataclass(frozen=True)
class Ranges:
    """Shards in descending order of score. One score that is too common has several shards."""

    shards: Shards
    ties: dict[int, float]  # The single score of each such shard.


@dataclass(frozen=True)
class Segments:
    """Shards that hold whole small segments, and each large segment's own shards."""

    shards: Shards
    sizes: Array
    shared: list[int]
    large: dict[int, range]


def by_segment(shards: Shards, layout: Layout, n_segments: int, shard_rows: int) -> Segments:
    """Bring each segment's rows together."""
    sizes = shards.total(partial(_count_segments, n_segments))
    firsts, counts = np.zeros(n_segments, np.int32), np.ones(n_segments, np.int32)
    shared: list[int] = []
    large = {}
    n_parts = room = 0
    for segment, size in enumerate(sizes.tolist()):
        if size > shard_rows:
            count = math.ceil(size / (_PLANNED_SHARE * shard_rows))
            firsts[segment], counts[segment] = n_parts, count
            large[segment] = range(n_parts, n_parts + count)
            n_parts += count
            continue
        if size > room:
            shared.append(n_parts)
            n_parts, room = n_parts + 1, shard_rows
        firsts[segment] = shared[-1]
        room -= size
    routed = shards.transform(partial(_route_segments, _Spread(firsts, counts)), range(len(shards)))
    return Segments(routed.shuffle(n_parts, layout), sizes, shared, large)


def _count_segments(n_segments: int, block: Block) -> Array:
    return count_parts(block["segment"], n_segments)


def _route_segments(spread: _Spread, block: Block, seed: int) -> Block:
    return {**block, "part": spread.parts(block["segment"], seed)}


def sample_scores(shards: Shards, key: str, shard_rows: int) -> tuple[Floats, int]:
    """Return an ascending random sample of a column, and how many of its values fill a range."""
    planned_rows = int(_PLANNED_SHARE * shard_rows)
    step = min(_SAMPLES_PER_RANGE, max(16, planned_rows // 16))
    samples = shards.collect(partial(_sample, key, step / planned_rows), range(len(shards)))
    return np.sort(np.concatenate(list(samples))), step


def _sample(key: str, rate: float, block: Block, seed: int) -> Floats:
    size = math.ceil(rate * count_rows(block))
    return block[key][stream(0, seed).choice(count_rows(block), size, replace=False)]


def by_score(shards: Shards, layout: Layout, key: str, sample: tuple[Floats, int]) -> Ranges:
    """Divide the rows into ranges of one model's score, cut at the quantiles of its sample."""
    scores, step = sample
    candidates = np.unique(scores[:: max(1, step // 2)])
    copies = np.searchsorted(scores, candidates, "right") - np.searchsorted(scores, candidates)
    common, copies = candidates[2 * copies >= step], copies[2 * copies >= step]
    # A range takes in its upper edge, so these two edges enclose exactly one common score.
    with np.errstate(over="ignore", under="ignore"):
        edges = np.unique(np.r_[scores[step::step], common, np.nextafter(common, -np.inf), np.inf])
    tied = np.searchsorted(edges, common)
    counts = np.ones(len(edges), np.int32)
    counts[tied] = -(-copies // step)
    firsts = (counts.sum() - counts.cumsum()).astype(np.int32)
    ties = {
        part: score
        for score, code in zip(common.tolist(), tied, strict=True)
        for part in range(firsts[code], firsts[code] + counts[code])
    }
    route = partial(_route_scores, key, edges, _Spread(firsts, counts))
    routed = shards.transform(route, range(len(shards)))
    return Ranges(routed.shuffle(int(counts.sum()), layout), ties)


def _route_scores(key: str, edges: Floats, spread: _Spread, block: Block, seed: int) -> Block:
    codes = np.empty(count_rows(block), np.int32)
    partitioning.count_below(block[key], edges, codes)
    return {**block, "part": spread.parts(codes, seed)}
