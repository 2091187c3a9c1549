"""The columns that describe a row, kept as numbers for `explore` and for numeric bins.

A block holds each as floats, with NaN where it is missing: a number, a time in microseconds, or the
code of a name. Text without a type is read batch by batch as whichever of the three it spells.
"""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from skevalopt._base.arrays import Array
from skevalopt.offline._libraries import pa, pc
from skevalopt.offline._options import Binning, Clock
from skevalopt.offline._read._batch import Batch
from skevalopt.offline._read._identity import name_key, spelled
from skevalopt.offline._read._times import in_zone, note_zone, read_times
from skevalopt.offline._read._values import (
    NUMBER,
    is_bytes,
    is_text,
    read_names,
    read_numbers,
    without_missing_words,
)
from skevalopt.offline._request import Request

# "blank" is text that holds only words such as NA, and "other" what has no place in a condition.
Form = Literal["numbers", "times", "names", "blank", "other"]

MAX_NAMES = 250_000
_MOST_FOUND_NAMES = 10_000  # A column that the user did not name holds ids or text beyond this.
_FEW_SPELLINGS = 250
_LARGEST = np.finfo(np.float64).max
_HAS_YEAR = re.compile(r"(?=.*\d{4}).*\d[-/., T].*\d|.*\d[-/.]\d\d?[-/.]\d\d")


@dataclass
class Feature:
    """What some rows show of one column."""

    forms: set[Form] = field(default_factory=set)
    codes: dict[str, int] = field(default_factory=dict)  # By the key of each name.
    spellings: set[str] = field(default_factory=set)  # Of numbers in text, until they are many.

    def __add__(self, other: "Feature") -> "Feature":
        merged = Feature(
            self.forms | other.forms, dict(self.codes), self.spellings | other.spellings
        )
        merged.code(list(other.codes))
        return merged

    def code(self, keys: list[Any]) -> Array:
        """Return the codes of names, adding the new ones. None is missing."""
        codes = self.codes
        return np.array([codes.setdefault(x, len(codes)) if x else np.nan for x in keys], "f4")

    @property
    def form(self) -> Form:
        """The form of the whole column, unless it `is_misread`."""
        return "other" if "other" in self.forms else min(self.forms - {"blank"}, default="blank")

    @property
    def is_misread(self) -> bool:
        """Whether some text was parsed that must be names, such as 007, or 7.10 beside 7.9."""
        if "other" in self.forms:
            return False
        if len(self.forms - {"blank"}) > 1 or {"names", "blank"} <= self.forms:
            return True
        texts = self.spellings if len(self.spellings) <= _FEW_SPELLINGS else ()
        decimals = [text.partition(".")[2] for text in texts if "." in text]
        is_padded = any(x.endswith("0") and x.strip("0") for x in decimals)
        has_zeros = any(re.match(r"0\d", text) for text in texts)
        return has_zeros or (is_padded and len(set(map(len, decimals))) > 1)


def read_feature(batch: Batch, name: str, request: Request, feature: Feature) -> Array:
    """Return one of the request's features, and note what it shows."""
    if name in request.bins:
        feature.forms.add("numbers")
        return _binned_numbers(batch, request.bins[name])
    column = batch.columns[name]
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    if column.null_count == len(column) or "other" in feature.forms:
        return _blank(batch)
    if pa.types.is_nested(kind) or (is_bytes(kind) and request.explores_all):
        if not request.explores_all:
            batch.refuse_type(name, "; explore needs text, numbers or times.")
        feature.forms.add("other")
        return _blank(batch)
    is_parsed = name not in request.categorical and name not in request.periods
    if is_parsed and (found := _parsed(batch, name, request.clock, feature)):
        feature.forms.update(found[0])
        return found[1]
    feature.forms.add("names")
    codes, texts = read_names(batch, name)
    most = _MOST_FOUND_NAMES if request.explores_all else MAX_NAMES
    table = feature.code([text and name_key(text) for text in texts[: 3 * most]])
    if len(feature.codes) <= most:
        return table.take(codes)
    if not request.explores_all:
        raise ValueError(
            f"explore names {name!r}, which has more than {most:,} different values, the limit; "
            "leave out ids and free text."
        )
    feature.forms.add("other")
    return _blank(batch)


def _blank(batch: Batch) -> Array:
    return np.full(len(batch), np.nan, np.float32)


def _binned_numbers(batch: Batch, binning: Binning) -> Array:
    values = read_numbers(batch, binning.column, may_lack=True)[0]
    values[values == -np.inf] = np.nan
    if batch.columns[binning.column].type == pa.float32():  # Its 0.7 is a little below 0.7.
        for edge in binning.edges:
            with np.errstate(over="ignore"):
                values[values == np.float32(edge)] = edge
    return values


def _parsed(
    batch: Batch, name: str, clock: Clock, feature: Feature
) -> tuple[list[Form], Array] | None:
    """Return a column's form and values, unless it holds names."""
    column = batch.columns[name]
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        return ["times"], _microseconds(batch, name, clock)
    if pa.types.is_decimal(column.type):  # Arrow's own cast may miss the nearest float.
        return ["numbers"], _floats(column.cast(pa.string()))
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        return ["numbers"], _floats(column)
    is_coded = pa.types.is_dictionary(column.type)
    if not is_text(column.dictionary if is_coded else column):
        return None
    # Most columns of names show it in their first values, which spares them all the rest.
    if not _may_be_parsed(spelled(column[:100])):
        return None
    texts = pc.utf8_trim_whitespace(spelled(column))
    known = without_missing_words(texts)
    if known.null_count == len(known):
        return ["blank"] if pc.any(pc.not_equal(texts, "")).as_py() else [], _blank(batch)
    if batch.is_delimited or name in batch.untyped:
        with suppress(pa.ArrowInvalid):
            values = _floats(known)
            if len(feature.spellings) <= _FEW_SPELLINGS:
                feature.spellings.update(
                    known.drop_null().unique()[: _FEW_SPELLINGS + 1].to_pylist()
                )
            return ["numbers"], values
    if _HAS_YEAR.match(known.drop_null()[0].as_py()):
        with suppress(ValueError):
            return ["times"], _microseconds(batch, name, clock)
    return None


def _may_be_parsed(texts: Any) -> bool:
    known = without_missing_words(texts).drop_null().to_pylist()
    return all(
        re.fullmatch(f"{NUMBER}|[-+]?inf.*", x.strip().lower()) or _HAS_YEAR.match(x) for x in known
    )


def _floats(column: Any) -> Array:
    values = column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    if not pa.types.is_integer(column.type) and np.isinf(values).any():
        values = values.clip(-_LARGEST, _LARGEST)
    return np.require(values, requirements="A")


def _microseconds(batch: Batch, name: str, clock: Clock) -> Array:
    note_zone(batch, name, times := read_times(batch, name, clock), clock)
    factor = np.timedelta64(1, times.type.unit) / np.timedelta64(1, "us")
    return _floats(in_zone(times, clock).cast(pa.int64())) * factor
