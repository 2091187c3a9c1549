"""What ``y_true`` holds: one label a row or an indicator matrix, and which label is positive."""

from numbers import Real
from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse

from skevalopt._base.arrays import Array, as_numbers, check_finite
from skevalopt._base.checks import InvalidOptionError
from skevalopt._base.factorize import as_column
from skevalopt._base.labels import (
    Labels,
    as_class_list,
    as_labels,
    class_indices,
    classes_of,
    describe_classes,
    positions_in,
    present_codes,
)
from skevalopt._base.reuse import reusable
from skevalopt._base.warn import warn


def as_targets(values: Any, name: str) -> Any:
    """Return `Labels`, or for several columns a boolean matrix, which may be sparse."""
    if isinstance(values, (list, tuple)):
        values = as_column(values, name)
    shape: Any = getattr(values, "shape", ())
    if len(shape) == 2 and shape[1] > 1:
        return _as_indicator(values, name)
    return as_labels(values, name)


@reusable
def _as_indicator(values: Any, name: str) -> Any:
    if issparse(values):
        matrix = csr_array(values, copy=True)
        matrix.check_format(full_check=True)
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        if matrix.nnz:
            _positive_entries(matrix.data, name, has_zeros=True)
        return matrix.astype(bool)
    return _positive_entries(as_numbers(values, name), name, has_zeros=False)


def _positive_entries(entries: Array, name: str, *, has_zeros: bool) -> Array:
    check_finite(entries, name)
    found = set(present_codes(Labels(entries.ravel("K"), None, name))[:3].tolist())
    if len(found | {0} if has_zeros else found) > 2:
        raise ValueError(
            f"{name} has several columns with more than two values, which is not supported. Pass "
            "one label a row, or an indicator matrix of zeros and ones."
        )
    return entries != 0 if 0 in found or has_zeros else entries >= max(*found, 1)


def check_pos_label(pos_label: Any) -> None:
    """Refuse a ``pos_label`` that cannot be a label."""
    if not (pos_label is None or isinstance(pos_label, (int, str, Real, np.bool_))):
        raise InvalidOptionError(f"pos_label must be a number or a string, got {pos_label!r}.")


def positive_position(classes: Array, pos_label: Any) -> int | None:
    """Return the position of `pos_label`; None if a lone other class hides it, else refuse."""
    check_pos_label(pos_label)
    found = classes.tolist()
    if pos_label in found:
        return found.index(pos_label)
    if len(found) > 1:
        raise ValueError(
            f"pos_label={pos_label!r} is not among the labels {describe_classes(classes)}; "
            "pass one of them."
        )
    return None


def positive_code(labels: Labels, pos_label: Any) -> int:
    """Return the code of the positive class, which no row has if that class is absent."""
    codes = present_codes(labels)
    classes = labels.decode(codes)
    if pos_label is None:
        found = set(classes[:3].tolist())
        if not (found <= {0, 1} or found <= {-1, 1}):
            raise ValueError(
                f"{labels.argument} has the labels {describe_classes(classes)}, so the positive "
                "class is unclear. Pass pos_label, or use 0 and 1, or -1 and 1."
            )
        pos_label = 1
    position = positive_position(classes, pos_label)
    return int(codes[0]) ^ 1 if position is None else int(codes[position])


def check_binary(labels: Labels, remedy: str) -> None:
    """Refuse more than two classes."""
    if len(present_codes(labels)) > 2:
        found = describe_classes(classes_of(labels))
        raise ValueError(f"{labels.argument} is multiclass, with the labels {found}. {remedy}")


def column_classes(
    y_true: Labels, labels: Any, n_columns: int, name: str, *, sort_labels: bool = False
) -> Array:
    """Return each row's column in the per-class matrix `name`, whose columns are in label order."""
    classes = present = classes_of(y_true)
    if labels is not None:
        listed = as_class_list(labels, y_true.is_text)
        classes = np.unique(listed)
        if not np.array_equal(classes, listed):
            if not sort_labels:
                raise ValueError("labels must be sorted and distinct, as the columns are.")
            warn(f"labels is not sorted; the columns of {name} are read in sorted order.")
        unlisted = present[positions_in(classes, present) < 0]
        if len(unlisted):
            raise ValueError(f"y_true has {describe_classes(unlisted)}; add them to labels.")
    if len(classes) != n_columns:
        raise ValueError(
            f"{name} is for {n_columns} classes but {'y_true' if labels is None else 'labels'} has "
            f"{describe_classes(classes)}. Pass one column a class, and list them all in labels."
        )
    return class_indices(y_true, classes)
