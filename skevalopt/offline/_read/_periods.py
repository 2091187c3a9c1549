"""From a column of times to the names of the hours, days, weeks and so on that they lie in."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import numpy as np

from skevalopt._base.arrays import Array
from skevalopt.offline._libraries import pa
from skevalopt.offline._read._batch import Batch
from skevalopt.offline._read._identity import spelled
from skevalopt.offline._read._values import MISSING_WORDS, is_text

_TICKS_IN_AN_HOUR = {"s": 3600, "ms": 3600 * 10**3, "us": 3600 * 10**6, "ns": 3600 * 10**9}
_ISO = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d.*)?", re.ASCII)
_NUMBER = re.compile(r"-?\d+(\.\d*)?")
_DAY_OR_MONTH_FIRST = re.compile(r"\d\d?[-/.]\d\d?[-/.]\d\d.*")
_AS_ISO = "write it as 2026-03-01 or 2026-03-01T14:30:00"
_UNKNOWN_UNIT = (
    "a number may count seconds, days or anything else; store a timestamp, or " + _AS_ISO
)
# Up to this many hours or days apart, naming all between them is cheaper than finding those used.
_SHORT_SPAN = 4096


def read_periods(batch: Batch, name: str, unit: str) -> Any:
    """Return a dictionary column of each row's period. Times with a zone are cut in UTC."""
    times, step = _as_timestamps(batch, name), "h" if unit == "hour" else "D"
    ticks, is_missing = times.cast(pa.int64()), None
    if ticks.null_count:
        is_missing = ticks.is_null().to_numpy(zero_copy_only=False)
        ticks = ticks.fill_null(ticks[int(is_missing.argmin())].as_py() or 0)
    steps = ticks.to_numpy() // (_TICKS_IN_AN_HOUR[times.type.unit] * (1 if step == "h" else 24))
    first, last = int(steps.min()), int(steps.max())
    if last - first < _SHORT_SPAN:
        distinct = np.arange(first, last + 1)
        codes = np.subtract(steps, first, out=np.empty(len(steps), np.int32), casting="unsafe")
    else:
        coded = pa.array(steps).dictionary_encode()
        distinct, codes = coded.dictionary.to_numpy(), coded.indices.to_numpy()
    names = pa.array(_period_names(distinct.astype(f"M8[{step}]"), unit), pa.string())
    return pa.DictionaryArray.from_arrays(pa.array(codes, mask=is_missing), names, safe=False)


def _period_names(moments: Array, unit: str) -> list[str]:
    if unit == "week":  # Day 0 was a Thursday, three days after a Monday.
        moments = moments - ((moments.astype(np.int64) + 3) % 7).astype("m8[D]")
    if unit == "quarter":
        months = moments.astype("M8[M]").astype(np.int64).tolist()
        return [f"{1970 + month // 12:04}-Q{month % 12 // 3 + 1}" for month in months]
    precision = {"hour": "m", "day": "D", "week": "D", "month": "M", "year": "Y"}[unit]
    return [text.replace("T", " ") for text in moments.astype(f"M8[{precision}]").astype(str)]


def _as_timestamps(batch: Batch, name: str) -> Any:
    column = batch.columns[name]
    if pa.types.is_dictionary(column.type):
        column = spelled(column) if is_text(column.dictionary) else column.dictionary_decode()
    if pa.types.is_timestamp(column.type):
        return column
    if pa.types.is_date(column.type) or pa.types.is_null(column.type):
        return column.cast(pa.timestamp("ms"))
    if is_text(column):
        return _parse(batch, name, spelled(column))
    is_number = pa.types.is_integer(column.type) or pa.types.is_floating(column.type)
    raise ValueError(
        f"{batch.origin}, column {name!r} has type {column.type}, which cannot be cut into "
        f"periods: {_UNKNOWN_UNIT if is_number else 'it needs timestamps, dates or ISO text'}."
    )


def _parse(batch: Batch, name: str, texts: Any) -> Any:
    # Arrow is fast, but wants a zone on every value or on none, and no word for a missing one.
    for kind in pa.timestamp("ns"), pa.timestamp("ns", "UTC"):
        with suppress(pa.ArrowInvalid):
            return texts.cast(kind)
    distinct, moments = texts.dictionary_encode(), list[datetime | None]()
    for code, text in enumerate(map(str.strip, distinct.dictionary.to_pylist())):
        try:
            moments.append(_moment(text))
        except (ValueError, OverflowError):
            position = distinct.indices.index(code).as_py()
            batch.refuse(name, position, f"{text[:60]!r} is not an ISO date: {_cause(text)}.")
    return pa.array(moments, pa.timestamp("us")).take(distinct.indices)


def _moment(text: str) -> datetime | None:
    if text.casefold() in ("", "nat", *MISSING_WORDS):
        return None
    if not _ISO.fullmatch(text):  # Python would take some counts of milliseconds for dates.
        raise ValueError(text)
    moment = datetime.fromisoformat(re.sub(r" ?UTC$", "Z", text).replace(" +", "+"))
    return moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment


def _cause(text: str) -> str:
    if _NUMBER.fullmatch(text):
        return _UNKNOWN_UNIT
    if _DAY_OR_MONTH_FIRST.fullmatch(text):
        return f"the day or the month may come first; {_AS_ISO}"
    return f"no such day, time or zone is known; {_AS_ISO}" if _ISO.fullmatch(text) else _AS_ISO
