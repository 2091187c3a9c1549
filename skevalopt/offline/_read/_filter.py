"""Finding the rows, or the row groups, that meet a condition."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice, product
from typing import Any

import numpy as np

from skevalopt._base.arrays import Array
from skevalopt.offline._libraries import duckdb, pa, pc
from skevalopt.offline._names import first_line
from skevalopt.offline._options import Clock, Condition, Operand
from skevalopt.offline._read._batch import Batch
from skevalopt.offline._read._sql import arrow_reader, sandbox
from skevalopt.offline._read._times import note_zone, read_times
from skevalopt.offline._read._values import (
    is_text,
    null_where,
    parse_numbers,
    without_missing_words,
)
from skevalopt.offline._read._where import ALIAS

_MOST_TRIALS = 64


def keep_rows(batch: Batch, condition: Condition, clock: Clock) -> Batch:
    """Return the rows for which the condition is true."""
    operands = {alias: (batch, operand) for alias, operand in condition.operands.items()}
    try:
        is_kept = _evaluate(condition.sql, operands, len(batch), clock)
    except (duckdb.Error, pa.ArrowException, OSError) as error:
        cause = ALIAS.sub(lambda x: condition.operands[x[0]].column, first_line(error))
        raise ValueError(
            f"where fails on {batch.origin} ({cause}); correct it, or cast a column, as in "
            "try_cast(age as double)."
        ) from None
    return batch if is_kept.all() else batch.take(np.flatnonzero(is_kept))


def may_hold(lows: Batch, highs: Batch, condition: Condition, clock: Clock) -> Array:
    """Say which sets of rows may meet the condition, given their extremes or null for unknown."""
    operands = {}
    for alias, operand in condition.operands.items():
        ends = [each.columns[operand.column] for each in (lows, highs)]
        if is_text(ends[0]) and operand.role != "text":  # The order of texts is not their values'.
            ends = [null_where(pc.not_equal(*ends), ends[0])] * 2
        for key, end in zip((alias, f"{alias}_max"), ends, strict=True):
            operands[key] = replace(lows, columns={operand.column: end}, notes={}), operand
    with suppress(duckdb.Error, pa.ArrowException, OSError, ValueError):  # The rows will tell why.
        return _evaluate(condition.bounds, operands, len(lows), clock)
    return np.ones(len(lows), bool)


def _evaluate(
    sql: str, operands: dict[str, tuple[Batch, Operand]], n_rows: int, clock: Clock
) -> Array:
    """Text may stand for numbers or times. The likeliest types that suit the expression count."""

    def choices(is_thorough: bool) -> Iterator[tuple[Any, ...]]:
        each = (_readings(batch, operand, clock) for batch, operand in operands.values())
        return product(*(islice(readings, 1 + is_thorough) for readings in each))

    errors = []
    with sandbox(clock.zone) as database:
        for columns in (x for flag in (False, True) for x in islice(choices(flag), _MOST_TRIALS)):
            table = pa.table([pa.nulls(n_rows), *columns], ["nothing", *operands])
            try:
                rows = database.from_arrow(table)
                rows.filter(sql)  # Refuses aggregates, and whatever else is no test of one row.
                found = rows.project(f"CASE WHEN {sql} THEN true ELSE false END")
            except duckdb.BinderException as error:
                errors.append(error)
            else:
                return arrow_reader(found).read_all()[0].to_numpy()
    raise errors[0]


def _readings(batch: Batch, operand: Operand, clock: Clock) -> Iterator[Any]:
    name, role = operand
    column = batch.columns[name]
    column = column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
    if column.null_count == len(column):
        yield pa.nulls(len(column))
    elif role == "time" or pa.types.is_timestamp(column.type):
        note_zone(batch, name, times := read_times(batch, name, clock), clock)
        yield times
    elif not is_text(column):
        yield _without_nan(column)
    elif role == "number":
        yield _as_numbers(batch, name, without_missing_words(column))
    else:
        if name in batch.untyped:
            column = null_where(pc.equal(column, ""), column)
        if role != "any":
            yield column
        if role != "text":
            yield _inferred(batch, name, column, clock)
            yield column


def _without_nan(column: Any) -> Any:
    """NaN is a missing value here, where SQL would put it above every number."""
    if not pa.types.is_floating(column.type):
        return column
    values = column.to_numpy(zero_copy_only=False)
    return pa.array(values.astype(np.float32) if values.itemsize < 4 else values, from_pandas=True)


def _as_numbers(batch: Batch, name: str, texts: Any) -> Any:
    if not pc.any(pc.match_substring_regex(texts, r"[^-\d]")).as_py():
        for kind in pa.int64(), pa.decimal128(38):  # As floats, long ids would run together.
            with suppress(pa.ArrowInvalid):
                return texts.cast(kind)
    return _without_nan(parse_numbers(batch, name, texts))


def _inferred(batch: Batch, name: str, column: Any, clock: Clock) -> Any:
    texts = without_missing_words(column)
    if texts.null_count == len(texts):
        return pa.nulls(len(texts))
    sample = replace(batch, columns=batch.columns | {name: texts.drop_null()[:1]})
    for read in (
        lambda rows: _as_numbers(rows, name, without_missing_words(rows.columns[name])),
        lambda rows: without_missing_words(rows.columns[name]).cast(pa.bool_()),
        lambda rows: read_times(rows, name, clock),
    ):
        with suppress(ValueError):
            read(sample)
            return read(replace(batch, columns=batch.columns | {name: texts}))
    return column
