"""What every method of inference does."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from skevalopt._base.arrays import Array, Floats

SIDES = np.array([[-1.0], [1.0]])  # The lower bound, then the upper.
Plain = dict[str, Any]  # Only what JSON can hold.


@dataclass(frozen=True, eq=False)
class ByScope:
    """Fields that are arrays, or of this class, have a row for each scope. Others are shared."""

    kinds: ClassVar[dict[str, type["ByScope"]]] = {}

    def __init_subclass__(cls) -> None:
        ByScope.kinds[cls.__name__] = cls

    def _by_scope(self) -> dict[str, Any]:
        return {name: x for name, x in vars(self).items() if isinstance(x, np.ndarray | ByScope)}

    def __getitem__(self, scopes: Array) -> Self:
        return replace(self, **{name: x[scopes] for name, x in self._by_scope().items()})

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Return the scopes of all the parts, in their order."""
        joined = {}
        for name, first in parts[0]._by_scope().items():
            join = first.concatenate if isinstance(first, ByScope) else np.concatenate
            joined[name] = join([getattr(part, name) for part in parts])
        return replace(parts[0], **joined)

    def to_plain(self) -> Plain:
        """Return the fields as lists and numbers. Stored reports name the class and its fields."""
        return self._plain_fields()

    def _plain_fields(self, skipped: Sequence[str] = ()) -> Plain:
        fields = {name: _plain(x) for name, x in vars(self).items() if name not in skipped}
        return {"kind": type(self).__name__} | fields

    @classmethod
    def from_plain(cls, plain: Plain) -> Any:
        """Return what `to_plain` was called on."""
        fields = {name: x for name, x in plain.items() if name != "kind"}
        return cls.kinds[plain["kind"]]._from_fields(fields)

    @classmethod
    def _from_fields(cls, fields: Plain) -> Self:
        return cls(**{name: _restored(x) for name, x in fields.items()})


def _plain(field: Any) -> Any:
    if isinstance(field, ByScope):
        return field.to_plain()
    if isinstance(field, tuple):
        return {"tuple": list(field)}
    numbers = np.asarray(field, float)
    plain, is_odd = numbers.astype(object), ~np.isfinite(numbers)
    plain[is_odd] = numbers[is_odd].astype(str)  # JSON has no NaN or infinity.
    return plain.tolist()


def _restored(plain: Any) -> Any:
    if isinstance(plain, dict):
        return ByScope.from_plain(plain) if "kind" in plain else tuple(map(float, plain["tuple"]))
    return np.array(plain, float) if isinstance(plain, list) else float(plain)


@dataclass(frozen=True, eq=False)
class Method(ByScope, ABC):
    """One way to bound the truth. Its results have a row for each of the `SIDES`."""

    # An estimate has the widest bounds of its methods, but a method that is valid by itself,
    # whatever the data, may draw them in.
    sharpens: ClassVar[bool] = False

    @abstractmethod
    def bounds(self, tail: Floats) -> Floats:
        """Return the bounds that the truth lies beyond with the chance `tail` each."""

    @abstractmethod
    def tails(self, null: Floats) -> Floats:
        """Return the tails at which each bound reaches `null`; a half or more if it starts past."""
