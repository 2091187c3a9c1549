"""From batches of raw columns to checked blocks, and what is learnt of the log on the way."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from operator import itemgetter
from typing import Any, NoReturn

import numpy as np

from skevalopt._base.arrays import Array
from skevalopt._base.threads import map_tasks
from skevalopt._summaries import Block, count_parts
from skevalopt.offline._libraries import pa, pc
from skevalopt.offline._names import feature_key, list_names, model_key, natural_order, segment_key
from skevalopt.offline._read._batch import Batch, naming_damage
from skevalopt.offline._read._cells import (
    MISSING_WORDS,
    THOUSANDS,
    class_key,
    find_top,
    is_vector,
    name_key,
    passes_as_numbers,
    pick_from_vectors,
    read_clusters,
    read_names,
    read_numbers,
    read_probabilities,
    refuse_missing,
)
from skevalopt.offline._read._decoding._counts import COUNT
from skevalopt.offline._read._decoding._features import Feature, read_feature
from skevalopt.offline._read._query import UNLABELLED, Account
from skevalopt.offline._read._schema import Schema
from skevalopt.offline._roles import Kind, Roles

MAX_SEGMENTS = 250_000
MAX_CLASSES = 100_000

_ROWS_TO_JUDGE_BY = 65_536
MOST_NUMBERED_CLASSES = 10  # More different whole numbers may well be counts.
_TRUTH_LETTERS = {"t": "f", "T": "F"}  # As PostgreSQL and R write them.
_FRACTION = re.compile(rf"(?!{THOUSANDS}$)[+-]?(\d*[.,]\d+([eE][+-]?\d+)?|\d+[eE]-\d+)")

Segment = tuple[str | None, ...]


@dataclass
class Survey:
    """What some rows show of a log. Codes follow the order in which names first appear."""

    n_rows: int = 0
    n_counted: float = 0  # The sum of the counts, if rows stand for many.
    has_weight: bool = False
    classes: dict[str, int] = field(default_factory=dict)
    spellings: dict[str, dict[str, str]] = field(default_factory=dict)  # By column and class.
    segments: dict[int, dict[Segment, int]] = field(default_factory=dict)  # By slicing.
    not_probabilities: dict[str, str] = field(default_factory=dict)  # By column: the first place.
    # By column of numbers: the lowest and the highest, each with its place.
    extremes: dict[str, list[tuple[float, str]]] = field(default_factory=dict)
    names: dict[str, dict[str, str]] = field(default_factory=dict)  # By column: each text's key.
    notes: dict[str, str] = field(default_factory=dict)
    features: dict[str, Feature] = field(default_factory=dict)
    # By column of measurements: the first word such as "pass", and the first number but 0 and 1.
    words: dict[str, str] = field(default_factory=dict)
    amounts: dict[str, str] = field(default_factory=dict)

    def __add__(self, other: "Survey") -> "Survey":
        merged = Survey(
            self.n_rows + other.n_rows,
            self.n_counted + other.n_counted,
            self.has_weight or other.has_weight,
            dict(self.classes),
            {
                column: other.spellings.get(column, {}) | self.spellings.get(column, {})
                for column in self.spellings | other.spellings
            },
            {slicing: dict(codes) for slicing, codes in self.segments.items()},
            other.not_probabilities | self.not_probabilities,
            dict(self.extremes),
            {x: self.names.get(x, {}) | other.names.get(x, {}) for x in self.names | other.names},
            other.notes | self.notes,
            self.features
            | other.features
            | {
                x: own + other.features[x]
                for x, own in self.features.items()
                if x in other.features
            },
            other.words | self.words,
            other.amounts | self.amounts,
        )
        for column, ends in other.extremes.items():
            merged.note_extremes(column, ends)
        merged.code_classes(list(other.classes))
        for slicing, codes in other.segments.items():
            merged.code_segments(slicing, list(codes))
        return merged

    @property
    def is_pass_or_fail(self) -> bool:
        """Whether every measurement is 0 or 1."""
        return not self.amounts

    def finish(self, account: Account, kind: Kind) -> None:
        """Refuse, or keep from `explore`, what only all the rows together show to be unfit."""
        roles = account.roles
        for name, feature in self.features.items():
            if name in account.unsuited or (feature.form == "names" and not feature.codes):
                feature.form = "other"
        if not self.n_rows:
            counts = roles.count or roles.out_of
            raise ValueError(
                f"The counts in {counts!r} are all zero, so the log stands for no rows."
            )
        if kind == "binary" and len(self.classes) > 2:  # No one piece had them all.
            raise NotAClassError(f"scores need two classes, but the log has {self.list_classes()}.")
        for name in (name for name in self.words if name in self.amounts):
            raise ValueError(
                f"{self.words[name]} would count as 0 or 1, among other numbers "
                f"({self.amounts[name]}); replace the word, or leave its row out with where."
            )

    def shown_names(self, column: str) -> dict[str | None, str | None]:
        """Return each key's name: the log's spelling of it or, if there are several, the key."""
        shown: dict[str | None, str | None] = {None: None}
        for text, key in self.names.get(column, {}).items():
            shown[key] = key if key in shown else text
        return shown

    def note_extremes(self, column: str, found: list[tuple[float, str]]) -> None:
        """Keep the lowest and the highest of these values and the earlier ones."""
        found = self.extremes.get(column, []) + found
        self.extremes[column] = [pick(found, key=itemgetter(0)) for pick in (min, max)]

    def code_classes(self, keys: list[str]) -> Array:
        """Return the codes of classes, adding the new ones."""
        codes = [self.classes.setdefault(key, len(self.classes)) for key in keys]
        if len(self.classes) > MAX_CLASSES:
            raise ValueError(
                f"The log has more than {MAX_CLASSES:,} classes, which is the limit. If these are "
                "values, name a regression metric, such as mean_squared_error."
            )
        return np.array(codes, np.int32)

    def code_segments(self, slicing: int, segments: list[Segment]) -> Array:
        """Return the codes of one slicing's segments, adding the new ones."""
        known = self.segments.setdefault(slicing, {})
        codes = [known.setdefault(segment, len(known)) for segment in segments]
        if len(known) > MAX_SEGMENTS:
            raise ValueError(
                f"by (--by) or one of slices (--slice) makes more than {MAX_SEGMENTS:,} segments, "
                "which is the limit; choose a coarser column, or a period such as ts:day. For rows "
                "that depend on each other, use groups (--groups) instead."
            )
        return np.array(codes, np.int32)

    def list_classes(self) -> str:
        """Quote the classes as the log spells them, for a message."""
        spelt = {key: text for column in self.spellings.values() for key, text in column.items()}
        return list_names(sorted(spelt.values()))


def positive_key(roles: Roles, classes: Collection[str]) -> str:
    """Return the key of the positive class."""
    if roles.pos_label is not None:
        return class_key(roles.pos_label)
    return next((x for x, y in _TRUTH_LETTERS.items() if {*classes} <= {x, y}), "1")


def are_usual(keys: Collection[str]) -> bool:
    """Say whether classes are 0 and 1, or -1 and 1, however they are written, or t and f."""
    return any({*keys} <= {*pair} for pair in [("0", "1"), ("-1", "1"), *_TRUTH_LETTERS.items()])


def are_grades(keys: Collection[str]) -> bool:
    """Say whether classes are other whole numbers than the usual two."""
    return not are_usual(keys) and all(key.lstrip("-").isdecimal() for key in keys)


def refuse_whole_numbers(n_distinct: int) -> NoReturn:
    """Ask what the models predict, since the metrics of classes would mislead on counts."""
    raise ValueError(
        f"The labels and predictions are {n_distinct:,} different whole numbers, which may be "
        "classes or values. Say which by naming metrics, such as --metric accuracy or --metric "
        "mean_absolute_error."
    )


class NotAClassError(ValueError):
    """A column of classes holds a fraction, or a third class where scores need two."""


@dataclass
class Guess:
    """Tells classes from values or grades by a log's first rows, however it is cut."""

    roles: Roles
    rows_left: int = _ROWS_TO_JUDGE_BY
    keys: set[str] = field(default_factory=set)
    has_fraction: bool = False

    def is_settled_by(self, batch: Batch) -> bool:
        """Look at more rows, and say whether that was enough."""
        head = batch.slice(0, self.rows_left)
        self.rows_left -= min(self.rows_left, len(batch))
        for name in (*self.roles.predictions, self.roles.label):
            with naming_damage(batch):
                texts = read_names(head, name)[1]
            for text in filter(None, texts):
                self.keys.add(key := class_key(text))
                if _FRACTION.fullmatch(key):
                    self.has_fraction, self.rows_left = True, 0
                    return True
        return not self.rows_left

    def kind(self) -> Kind:
        """Return "values" after a fraction. Later ones raise `NotAClassError` in `decode`."""
        if self.roles.scores:
            return "grades" if self.has_fraction or are_grades(self.keys) else "binary"
        return "values" if self.has_fraction else "classes"


def decode(batch: Batch, schema: Schema, roles: Roles, kind: Kind, survey: Survey) -> Block:
    """Check a batch's values, note them in the survey, and return them as a block.

    Its keys are "label", a `model_key` for each model, and perhaps "weight", "count",
    "cluster", "query", a `segment_key` for each slicing and a `feature_key` for each feature.
    """
    with naming_damage(batch):
        block = _decode(batch, schema, roles, kind, survey)
    survey.notes = batch.notes | survey.notes
    return block


def _decode(batch: Batch, schema: Schema, roles: Roles, kind: Kind, survey: Survey) -> Block:
    def read_outcomes(name: str, rows: Batch = batch) -> Array:
        if kind in ("values", "grades"):
            return _read_values(rows, name, survey)
        return _read_classes(rows, name, roles, kind, survey)

    def read_labels() -> Array:
        """In a ranked list, an item that no table has a label for is not relevant."""
        if UNLABELLED not in batch.columns or not pc.any(batch.columns[UNLABELLED]).as_py():
            return read_outcomes(roles.label)
        is_known = ~batch.columns[UNLABELLED].to_numpy(zero_copy_only=False)
        labels = np.zeros(len(batch), np.float64 if kind == "grades" else np.uint8)
        survey.spellings.setdefault(roles.label, {})
        if kind == "grades":
            survey.note_extremes(roles.label, [(0.0, "an item without a label")])
        if is_known.any():
            labels[is_known] = read_outcomes(roles.label, batch.filter(is_known))
        return labels

    for own in roles.probabilities.values():  # Their classes get the same codes in every piece.
        survey.code_classes(sorted(map(class_key, own.classes), key=natural_order))
    # Each measurement is held against a label of 1, so that a pass counts as a right prediction.
    block = {"label": read_labels() if roles.label else np.ones(len(batch), "u1")}
    for position, name in enumerate(roles.models):
        if name in roles.scores:
            if is_vector(batch.columns[name].type):  # Its places are those of the numbered labels.
                spelt = survey.spellings.get(roles.label, {})
                is_numbered = all(x in "01" and not y.isalpha() for x, y in spelt.items())
                batch = pick_from_vectors(batch, name, positive_key(roles, "01") * is_numbered)
            block[model_key(position)] = _read_scores(batch, name, survey, roles.query is not None)
        elif name in roles.measurements:
            block[model_key(position)] = _read_measurements(batch, roles.measurements[name], survey)
        elif name in roles.predictions:
            block[model_key(position)] = read_outcomes(name)
        else:
            parts = _read_class_columns(batch, roles, name, block["label"], survey)
            block |= {model_key(position, part): column for part, column in parts.items()}
    if roles.weight is not None:
        block["weight"], lowest, highest = read_numbers(batch, roles.weight)
        if lowest < 0:
            position = int((block["weight"] < 0).argmax())
            batch.refuse(roles.weight, position, "the weight is negative; use 0 or more.")
        survey.has_weight |= highest > 0
    if roles.is_counted:
        block["count"] = batch.columns[COUNT].to_numpy()
        survey.n_counted += float(block["count"].sum())
    if roles.groups is not None:
        block["cluster"] = read_clusters(batch, roles.groups)
    if roles.query not in (None, roles.groups):
        block["query"] = read_clusters(batch, str(roles.query))
    keys = {name: _read_keys(batch, name, survey) for name in roles.dimensions}
    for slicing, names in enumerate(roles.slicings):
        codes, segments = _cross([keys[name] for name in names if name in keys], len(batch))
        block[segment_key(slicing)] = survey.code_segments(slicing, segments).take(codes)
    pairs = [
        (name, survey.features.setdefault(name, Feature(schema.forms[name])))
        for name in roles.features
    ]
    features = map_tasks(lambda pair: read_feature(batch, pair[0], schema, pair[1]), pairs)
    block |= {feature_key(position): column for position, column in enumerate(features)}
    survey.n_rows += len(batch)
    return block


def _read_values(batch: Batch, name: str, survey: Survey, may_lack: bool = False) -> Array:
    """Return a column of numbers, and note its extremes."""
    values, lowest, highest = read_numbers(batch, name, may_lack=may_lack)
    known = survey.extremes.get(name)
    if not known or lowest < known[0][0] or highest > known[1][0]:
        positions = int(values.argmin()), int(values.argmax())
        survey.note_extremes(name, [(float(values[i]), batch.describe(name, i)) for i in positions])
    return values


def _read_measurements(batch: Batch, name: str, survey: Survey) -> Array:
    numbers, position = passes_as_numbers(column := batch.columns[name])
    if position >= 0:
        word = f"{batch.describe(name, position)}: {column[position].as_py()!r}"
        survey.words.setdefault(name, word)
    values = _read_values(replace(batch, columns=batch.columns | {name: numbers}), name, survey)
    if name not in survey.amounts and (is_amount := (values != 0) & (values != 1)).any():
        position = int(is_amount.argmax())
        survey.amounts[name] = f"{batch.describe(name, position)}: {values[position]:g}"
    return values


def _read_scores(batch: Batch, name: str, survey: Survey, is_ranked: bool) -> Array:
    """In a ranked list, a missing score is an item that was not returned, and becomes -inf."""
    scores = _read_values(batch, name, survey, may_lack=is_ranked)
    (lowest, _), (highest, _) = survey.extremes[name]
    is_whole = pa.types.is_integer(batch.columns[name].type)
    if is_whole and max(-lowest, highest) >= 2**53:
        sizes = np.nan_to_num(abs(scores), posinf=0)
        if sizes.max() >= 2**53:
            batch.refuse(
                name,
                int(sizes.argmax()),
                "whole scores from 2**53 on would tie in float64; subtract the lowest, or use "
                "ranks.",
            )
    if (lowest < 0 or highest > 1) and name not in survey.not_probabilities:
        position = int(((scores < 0) | (scores > 1)).argmax())
        survey.not_probabilities[name] = f"{batch.describe(name, position)}: {scores[position]}"
    return scores


def _read_classes(batch: Batch, name: str, roles: Roles, kind: Kind, survey: Survey) -> Array:
    """Return class codes or, beside scores, 1 for the positive class and 0 for the other."""
    codes, texts = read_names(batch, name)
    keys = [class_key(text or "") for text in texts]

    def first_row(faulty: list[bool]) -> int:
        return int(np.array(faulty).take(codes).argmax())

    words = MISSING_WORDS if batch.is_delimited else ()
    if any(missing := [not key or key.casefold() in words for key in keys]):
        refuse_missing(batch, name, first_row(missing))
    if any(fractions := [bool(_FRACTION.fullmatch(key)) for key in keys]):
        position = first_row(fractions)
        raise NotAClassError(
            f"{batch.describe(name, position)}: {texts[codes[position]]} is not a class. Name "
            "columns of scores with --score; for predicted values, use --prediction with a metric "
            "such as mean_squared_error."
        )
    spellings = survey.spellings.setdefault(name, {})
    spellings.update(zip(keys, map(str, texts), strict=True))
    table = survey.code_classes(keys)
    if kind == "classes":
        return table.take(codes)
    if len(survey.classes) > 2:
        _refuse_third_class(batch, name, codes, table, survey)
    is_positive = np.array([key == positive_key(roles, [key]) for key in keys], np.uint8)
    if codes.dtype == np.uint8 and is_positive.tolist() == [0, 1]:
        return codes
    return is_positive.take(codes)


def _refuse_third_class(
    batch: Batch, name: str, codes: Array, table: Array, survey: Survey
) -> None:
    counts = count_parts(table.take(codes), len(survey.classes))
    rarest = np.where(counts > 0, counts, len(codes) + 1)[::-1].argmin()
    position = int((table.take(codes) == len(counts) - 1 - rarest).argmax())
    raise (NotAClassError if are_grades(survey.classes) else ValueError)(
        f"{batch.describe(name, position)}: scores need two classes, but the log has "
        f"{survey.list_classes()}; correct the labels, or name columns of predicted classes with "
        "--prediction. Graded relevance needs numbers, --query, only metrics of lists, and no "
        "--pos-label."
    )


def _read_class_columns(
    batch: Batch, roles: Roles, model: str, labels: Array, survey: Survey
) -> dict[Any, Array]:
    """Return the parts of `model_key`."""
    own = roles.probabilities[model]
    if len(survey.classes) > len(own.classes):
        keys = set(map(class_key, own.classes))
        for name in (roles.label, *roles.predictions):
            codes, texts = read_names(batch, name)
            if any(lacking := [class_key(str(text)) not in keys for text in texts]):
                position = int(np.take(lacking, codes).argmax())
                batch.refuse(
                    name,
                    position,
                    f"{model!r} has no probability for the class {texts[codes[position]]!r:.60}, "
                    f"only for {list_names(own.classes)}; add its column, or correct the name.",
                )
    order = survey.code_classes(list(map(class_key, own.classes))).argsort()
    columns = read_probabilities(batch, own)
    best, top = find_top(batch, own, columns := [columns[position] for position in order])
    return {
        None: best,
        "top": top,
        "hit": (best == labels).view(np.uint8),
        **dict(enumerate(columns)),
    }


def _read_keys(batch: Batch, name: str, survey: Survey) -> tuple[Array, list[str | None]]:
    (codes, texts), known = read_names(batch, name), survey.names.setdefault(name, {})
    known.update((text, name_key(text)) for text in texts if text and text not in known)
    return codes, [text and known[text] for text in texts]


def _cross(
    columns: list[tuple[Array, list[str | None]]], n_rows: int
) -> tuple[Array, list[Segment]]:
    """Return a code for each row's combination of keys, and the combinations."""
    if not columns:
        return np.zeros(n_rows, np.int32), [()]
    (codes, keys), *others = columns
    segments: list[Segment] = [(key,) for key in keys]
    for more_codes, more_keys in others:
        width, n_possible = len(more_keys), len(segments) * len(more_keys)
        if n_possible <= len(codes):
            codes = codes * np.int32(width) + more_codes
            is_used = count_parts(codes, n_possible) > 0
            pairs, codes = np.flatnonzero(is_used), (is_used.cumsum(dtype=np.int32) - 1).take(codes)
        else:
            coded = pa.array(codes.astype(np.int64) * width + more_codes).dictionary_encode()
            pairs, codes = coded.dictionary.to_numpy(), coded.indices.to_numpy()
        segments = [(*segments[pair // width], more_keys[pair % width]) for pair in pairs.tolist()]
    return codes, segments
