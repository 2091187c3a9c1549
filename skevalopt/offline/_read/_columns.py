"""Which of the joined tables each name is read from, and which conditions each can apply."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

from skevalopt.offline._names import fold_name, list_names
from skevalopt.offline._read._batch import find_columns, matching_columns
from skevalopt.offline._read._where import all_of, parse_where
from skevalopt.offline._request import Input, Request


class Tables:
    """The columns of the log and of the joined tables. Each is looked at only when needed."""

    def __init__(self, request: Request, looks: Sequence[Callable[[], Sequence[str]]]) -> None:
        self._request, self._looks = request, looks
        self._names = None, *request.joined

    @cached_property
    def _columns(self) -> list[Sequence[str]]:
        return [look() for look in self._looks]

    @cached_property
    def present(self) -> list[str]:
        """Every name that stands for a column."""
        joined = list(zip(self._request.joined, self._columns[1:], strict=True))
        seen = set(map(fold_name, self._columns[0]))
        plain = dict.fromkeys(x for _, own in joined for x in own if fold_name(x) not in seen)
        return [*self._columns[0], *plain, *(f"{name}.{x}" for name, own in joined for x in own)]

    def _find(self, name: str) -> tuple[int, str]:
        """Return a name's table, and its name there. A plain name is the log's, if that has it."""
        prefix, _, rest = name.partition(".")
        for table, own in enumerate(self._request.joined, start=1):
            if rest and fold_name(own) == fold_name(prefix):
                if matching_columns(name, self._columns[0]):
                    raise ValueError(
                        f"{name!r} is a column of the log, and also names one of the table "
                        f"{own!r}; give that table another name in join (--join)."
                    )
                return table, rest
        owners = [i for i, own in enumerate(self._columns) if matching_columns(name, own)]
        if owners[1:] and owners[0]:
            both = list_names([f"{self._names[table]}.{name}" for table in owners])
            raise ValueError(f"Several joined tables have a column {name!r}; write one of {both}.")
        if not owners and self._request.joined and all(self._columns):
            shown = [x for x in self.present if x in self._columns[0] or "." in x]
            raise ValueError(f"No table has a column {name!r}. They have: {list_names(shown)}.")
        # An empty table may be the one that would have it, and is refused when it is read.
        return (owners or [i for i, own in enumerate(self._columns) if not own] or [0])[0], name

    def unused(self, request: Request) -> tuple[str, ...]:
        """Return a name for each column that is no key, outcome, model, weight or cluster."""
        others = replace(request, by=(), slices=(), bins={})
        whole = (
            x for x in (*others.values, request.model_column) if x and x not in request.periods
        )
        used = {(table, fold_name(name)) for table, name in map(self._find, whole)}
        used |= {(table, fold_name(key)) for key in request.on for table in range(len(self._names))}
        times = Counter(fold_name(name) for own in self._columns for name in own)
        return tuple(
            f"{self._names[table]}.{name}" if table and times[fold_name(name)] > 1 else name
            for table, own in enumerate(self._columns)
            for name in own
            if name.strip() and own.count(name) == 1 and (table, fold_name(name)) not in used
        )

    def _find_in_where(self, parts: list[str]) -> tuple[str, int]:
        for n_parts in range(len(parts), 0, -1):
            if matching_columns(name := ".".join(parts[:n_parts]), self.present):
                return name, n_parts
        if self.present and all(self._columns):
            raise ValueError(
                f"where names the column {'.'.join(parts)!r}, but the columns are: "
                f"{list_names(self.present)}. Put text in single quotes, as in country = 'DE'."
            )
        return parts[0], 1

    def assign(self, request: Request) -> Request:
        """Return the request with its condition, and with what to read of each table."""
        conditions = (
            [] if request.where is None else parse_where(request.where, self._find_in_where)
        )
        if not request.on:
            return replace(request, condition=all_of(conditions))
        for name, own in zip(self._names, self._columns, strict=True):
            if own:
                find_columns(request.on, own, "The log" if name is None else f"The table {name!r}")
        tested = {x.column: self._find(x.column) for y in conditions for x in y.operands.values()}
        homes = [
            {tested[x.column][0] for x in each.operands.values()} or {0} for each in conditions
        ]
        pairs = list(zip(conditions, homes, strict=True))
        request = replace(request, condition=all_of([x for x, home in pairs if len(home) > 1]))
        found = {name: self._find(name) for name in request.columns}
        renamed = {name: stored for name, (_, stored) in tested.items()}
        inputs = tuple(
            Input(
                name,
                {key: stored for key, (home, stored) in found.items() if home == table},
                all_of([x for x, home in pairs if home == {table}], renamed),
            )
            for table, name in enumerate(self._names)
        )
        if request.model_column and (
            apart := [
                x
                for x in request.columns_of_model("")
                if found[x][0] != found[request.model_column][0]
            ]
        ):
            raise ValueError(
                f"{apart[0]!r} and model_column={request.model_column!r} are in different tables; "
                "a long table needs both."
            )
        return replace(request, inputs=inputs, shadowed=self._shadowed(found))

    def _shadowed(self, found: dict[str, tuple[int, str]]) -> tuple[tuple[str, str], ...]:
        """Return the log's columns whose namesake in a joined table goes unread."""
        read = {(table, fold_name(stored)) for table, stored in found.values()}
        return tuple(
            (name, f"{joined}.{name}")
            for name, (home, _) in found.items()
            for table, joined in enumerate(self._request.joined, start=1)
            if home == 0 and name not in self._request.on and (table, fold_name(name)) not in read
            if matching_columns(name, self._columns[table])
        )
