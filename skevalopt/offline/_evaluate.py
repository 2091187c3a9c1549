"""From a prediction log to its report."""

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from functools import partial
from typing import Any

import numpy as np

from skevalopt._base.checks import check_confidence_level, check_number
from skevalopt.offline._blocks import Block
from skevalopt.offline._cluster import current_client, is_dask_frame, load_on_cluster, local_pieces
from skevalopt.offline._decoding import Segment
from skevalopt.offline._in_memory import SegmentResults, evaluate_block, evaluate_segments
from skevalopt.offline._loading import Log, load
from skevalopt.offline._memory import parse_limit
from skevalopt.offline._plan import Plan, has_closed_form, make_plan
from skevalopt.offline._report import Numbers, Report
from skevalopt.offline._request import OFFERED, Request, as_names
from skevalopt.offline._routing import by_segment
from skevalopt.offline._sharded import evaluate_shards
from skevalopt.offline._shards import Layout, Shards
from skevalopt.offline._sources import find_pieces
from skevalopt.offline._status import Status

Names = str | Sequence[str] | None

_NUMBER = re.compile(r"-?\d+(\.\d+)?")


def evaluate(
    data: Any,
    *,
    label: str,
    scores: Names = None,
    predictions: Names = None,
    weight: str | None = None,
    by: Names = None,
    groups: str | None = None,
    metrics: Names = None,
    baseline: str | None = None,
    pos_label: Any = None,
    threshold: float = 0.5,
    confidence_level: float | None = 0.95,
    memory_limit: int | str | None = None,
    encoding: str | None = None,
    client: Any = None,
    verbose: bool = False,
) -> Report:
    """Measure models on a log of their predictions, overall and by segment, with intervals.

    Parameters
    ----------
    data : path, list of paths, glob, table or Dask DataFrame
        Parquet, CSV, TSV or JSON Lines files or folders; or a pandas, Polars or Arrow table, or a
        dict of columns.
    label : str
        The column of true classes or values.
    scores : str or list of str, optional
        Columns of binary scores, one a model. Higher means more likely positive.
    predictions : str or list of str, optional
        Columns of predicted classes or values, one a model.
    weight : str, optional
        The column of importance weights.
    by : str or list of str, optional
        Each value of this column, or combination of these, is reported as a segment too.
    groups : str, optional
        The column of clusters, such as users or days, whose rows depend on each other.
    metrics : str or list of str, optional
        Catalog names without sign. By default, a few that suit each model.
    baseline : str, optional
        A model to subtract from each other model, with paired intervals and p-values.
    pos_label : optional
        The positive class, unless it is 1, true or yes.
    threshold : float
        The least score that metrics of classes, such as ``"f1"``, count as positive.
    confidence_level : float or None
        The level of the intervals. None skips them.
    memory_limit : int or str, optional
        Working memory, such as ``"1GB"``; by default half of what is free. A larger log goes
        through temporary files, with the same results. On a cluster, the limit of one task.
    encoding : str, optional
        The encoding of text files, if not UTF-8.
    client : distributed.Client, optional
        The Dask cluster to run on. A Dask DataFrame uses the current client by default.
    verbose : bool
        Show progress on stderr.

    Returns
    -------
    Report

    Examples
    --------
    >>> from skevalopt.offline import evaluate
    >>> log = {"y": [0, 0, 1, 1], "model": [0.1, 0.6, 0.4, 0.9]}
    >>> evaluate(log, label="y", scores="model", metrics="roc_auc").to_dicts()[0]["estimate"]
    0.75
    """
    request = Request(
        label=label,
        scores=as_names(scores, "scores"),
        predictions=as_names(predictions, "predictions"),
        weight=weight,
        by=as_names(by, "by"),
        groups=groups,
        metrics=as_names(metrics, "metrics"),
        baseline=baseline,
        pos_label=None if pos_label is None else str(pos_label),
        threshold=check_number(threshold, "threshold"),
        confidence_level=None
        if confidence_level is None
        else check_confidence_level(confidence_level),
        memory_limit=parse_limit(memory_limit),
        encoding=encoding,
    )
    with closing(Status(verbose)) as status, ExitStack() as cleanup:
        if client is None and is_dask_frame(data):
            client = current_client()
        if client is not None:
            _refuse_unsharded(request, "on one machine; run it without the cluster")
            log = load_on_cluster(data, request, status, client)
        else:
            pieces = local_pieces(data, request) if is_dask_frame(data) else find_pieces(data)
            log = load(pieces, request, status, cleanup)
        if isinstance(log.rows, Shards):
            _refuse_unsharded(request, "in memory, and they exceed memory_limit; raise the limit")
        plan, notes = make_plan(request, log.kind, log.survey)
        numbers = _measure(plan, log, status)
    return Report(
        label, request.by, weight, groups, baseline, request.confidence_level, (*notes,), numbers
    )


def _refuse_unsharded(request: Request, where: str) -> None:
    for name in request.metrics:
        if not has_closed_form(OFFERED[name]):
            raise ValueError(f"{name} needs all the rows {where}, or leave this metric out.")


def _measure(plan: Plan, log: Log, status: Status) -> Numbers:
    segments = sorted(log.survey.segments, key=_natural_order)
    scopes = np.empty(len(segments), np.int64)
    scopes[[log.survey.segments[segment] for segment in segments]] = range(1, len(segments) + 1)
    n_rows = np.full(len(segments) + 1, log.survey.n_rows)
    estimates = np.empty((len(n_rows), len(plan.cells), 3))
    differences = np.empty((len(n_rows), len(plan.pairs), 4))

    status.begin("Measuring all rows")
    if isinstance(log.rows, Shards):
        (layout,) = log.rows.select([0]).collect(_layout_of)
        whole = evaluate_shards(plan, log.rows, layout, log.shard_rows, with_curves=True)
    else:
        whole = evaluate_block(plan, log.rows, with_curves=True)
    estimates[0], differences[0] = whole.estimates, whole.differences

    if segments:
        status.begin("Measuring segments")
        for codes, *results in (
            _sharded_segments(plan, log.rows, layout, len(segments), log.shard_rows)
            if isinstance(log.rows, Shards)
            else [evaluate_segments(plan, len(segments), log.rows, status.advance)]
        ):
            n_rows[scopes[codes]], estimates[scopes[codes]], differences[scopes[codes]] = results
    curves = {m.name: whole.curves[m.name] for m in plan.models if m.name in whole.curves}
    return Numbers(segments, n_rows, [*plan.cells], estimates, [*plan.pairs], differences, curves)


def _sharded_segments(
    plan: Plan, shards: Shards, layout: Layout, n_segments: int, shard_rows: int
) -> Iterator[SegmentResults]:
    routed = by_segment(shards, layout, n_segments, shard_rows)
    shards.release()
    yield from routed.shards.select(routed.shared).collect(
        partial(evaluate_segments, plan, n_segments)
    )
    for code, parts in routed.large.items():
        scope = evaluate_shards(plan, routed.shards.select(parts), layout, shard_rows)
        yield np.array([code]), routed.sizes[code], scope.estimates, scope.differences


def _layout_of(block: Block) -> Layout:
    return {key: column.dtype for key, column in block.items()}


def _natural_order(segment: Segment) -> list[tuple[int, float, str]]:
    """Numbers by their value, then words, then the missing name."""
    return [
        (2, 0, "")
        if name is None
        else (0, float(name), name)
        if _NUMBER.fullmatch(name)
        else (1, 0, name)
        for name in segment
    ]
