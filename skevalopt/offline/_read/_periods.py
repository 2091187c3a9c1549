"""From a column of times to the names of the hours, days, weeks and so on that they lie in."""

from typing import Any

import numpy as np

from skevalopt._base.arrays import Array
from skevalopt.offline._libraries import pa
from skevalopt.offline._options import Clock
from skevalopt.offline._read._batch import Batch
from skevalopt.offline._read._times import in_zone, note_zone, read_times

_TICKS_IN_AN_HOUR = {"s": 3600, "ms": 3600 * 10**3, "us": 3600 * 10**6, "ns": 3600 * 10**9}
# Up to this many hours or days apart, naming all between them is cheaper than finding those used.
_SHORT_SPAN = 4096


def read_periods(batch: Batch, name: str, unit: str, clock: Clock) -> Any:
    """Return a dictionary column of each row's period. Times with a zone are cut in the clock's."""
    times, step = read_times(batch, name, clock), "h" if unit == "hour" else "D"
    note_zone(batch, name, times, clock)
    times = in_zone(times, clock)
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
