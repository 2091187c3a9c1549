"""From a prediction log to its report."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from functools import partial
from typing import Any

from skevalopt._base.checks import check_confidence_level, check_number
from skevalopt._base.warn import warn
from skevalopt.offline._measure import measure_log
from skevalopt.offline._notes import make_notes
from skevalopt.offline._plan import make_plan
from skevalopt.offline._read import NotAClassError, are_grades, find_pieces
from skevalopt.offline._report import Report
from skevalopt.offline._request import Dialect, Kind, Request, as_metrics, as_names
from skevalopt.offline._status import Status
from skevalopt.offline._storage import (
    Log,
    is_dask_frame,
    load,
    load_on_cluster,
    local_pieces,
    parse_limit,
    working_client,
)
from skevalopt.stats import UnreliableResultWarning

Names = str | Sequence[str] | None


def evaluate(
    data: Any,
    *,
    label: str,
    scores: Names = None,
    predictions: Names = None,
    weight: str | None = None,
    by: Names = None,
    groups: str | None = None,
    query: str | None = None,
    metrics: Any = None,
    baseline: str | None = None,
    pos_label: Any = None,
    threshold: float = 0.5,
    confidence_level: float | None = 0.95,
    memory_limit: int | str | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    quote: str | None = '"',
    escape: str | None = None,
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
    query : str, optional
        The column that names each row's ranked list, for the ``grouped_`` metrics; by default
        `groups`. With it, the label may be a graded relevance, and the default metrics rank.
    metrics : str, metric or list of them, optional
        Catalog names without sign, perhaps with options as in ``"fbeta(beta=2)"``, or metrics from
        ``row_metric``. By default, a few that suit each model.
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
    delimiter : str, optional
        The character between the cells of delimited text. By default the header shows it.
    quote : str or None
        The character around a cell. None makes quotes ordinary characters.
    escape : str, optional
        The character that takes the meaning from the next one, such as Spark's backslash.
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
        query=query,
        metrics=as_metrics(metrics),
        baseline=baseline,
        pos_label=None if pos_label is None else str(pos_label),
        threshold=check_number(threshold, "threshold"),
        confidence_level=None
        if confidence_level is None
        else check_confidence_level(confidence_level),
        memory_limit=parse_limit(memory_limit),
        encoding=encoding,
        dialect=Dialect(delimiter, quote, escape).checked(),
    )
    with closing(Status(verbose)) as status, ExitStack() as cleanup:
        if (client := cleanup.enter_context(working_client(client, data))) is not None:
            read = partial(load_on_cluster, data, request, status, client)
        else:
            pieces = local_pieces(data, request) if is_dask_frame(data) else find_pieces(data)
            read = partial(load, pieces, request, status, cleanup)
        log = _read_as_it_fits(read, request)
        log.survey.check_lacking()
        plan = make_plan(request, log.kind, log.survey)
        numbers, counts = measure_log(plan, log, status)
    notes = make_notes(request, log.survey, plan, counts)
    if count := numbers.count_caveats():
        warn(
            f"{count:,} of the report's intervals may not hold their level; see the caveats in its "
            f"rows, such as: {numbers.caveats[1][0]}",
            UnreliableResultWarning,
        )
    return Report(
        label, request.by, weight, groups, baseline, request.confidence_level, (*notes,), numbers
    )


def _read_as_it_fits(read: Callable[[Kind | None], Log], request: Request) -> Log:
    """Read the labels as their first rows suggest and, if later ones differ, again as numbers."""
    try:
        log = read(None if request.allows_grades else request.kind)
    except NotAClassError:
        if request.kind and not request.allows_grades:
            raise
        return read("grades" if request.kind else "values")
    return read("grades") if request.allows_grades and are_grades(log.survey.classes) else log
