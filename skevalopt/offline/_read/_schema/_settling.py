"""From the options and a look at the tables to the schema."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from skevalopt.offline._libraries import duckdb, pa
from skevalopt.offline._names import list_names
from skevalopt.offline._read._batch import Piece, Reading, matching_columns
from skevalopt.offline._read._cells import Column, check_zone, is_number, zone_of
from skevalopt.offline._read._schema._evidence import Evidence, Scatter, examine
from skevalopt.offline._read._schema._expressions import Parsed, parse_sql
from skevalopt.offline._read._schema._mentions import Mention
from skevalopt.offline._read._schema._notation import resolve_notation
from skevalopt.offline._read._schema._schema import Expression, Lists, Schema, Table
from skevalopt.offline._read._schema._tables import Home, Tables
from skevalopt.offline._read._schema._typing import (
    Form,
    form_of_column,
    type_of_key,
    type_of_mention,
)
from skevalopt.offline._request import ReadSpec

_JOINED = -1  # The position of the joined rows among the tables.


def settle_schema(
    spec: ReadSpec, pieces: Sequence[Sequence[Piece]], scatters: Sequence[Scatter | None]
) -> Schema:
    """Return the schema of tables with these pieces."""
    check_zone(spec.clock.zone)
    conditions, computed = parse_sql(spec.where, spec.columns)
    tables = Tables(spec, pieces, computed)
    for parsed in (*conditions, *computed.values()):
        tables.check_mentions(parsed)
    draft = _Draft(replace(spec, roles=resolve_notation(spec, tables)), tables, conditions)
    for position, found in enumerate(draft.evidence):
        reading = draft.reading(position)
        reading = replace(reading, numeric=tuple(x for x in found if found[x].uses - _KEYS))
        examine(pieces[position], found, reading, spec.clock, scatters[position])
    return draft.finish()


_KEYS = {"key", "time key"}


class _Draft:
    """Gives each name and condition its table, asks for evidence, and then fixes the types."""

    def __init__(self, spec: ReadSpec, tables: Tables, conditions: list[Parsed]) -> None:
        self.spec, self.tables, roles = spec, tables, spec.roles
        self.evidence: list[dict[str, Evidence]] = [{} for _ in tables.names]
        self._read: list[list[str]] = [[] for _ in tables.names]
        # By table and name: the stored column, or what is computed.
        self._sources: dict[tuple[int, str], str | Parsed] = {}
        self._values = [x for x in (*roles.values, spec.model_column) if x is not None]
        self._homes = {name: self._place(roles.column_of(name)) for name in self._values}
        self._numeric_roles = {
            tables.find(x)
            for x in (*roles.scores, *roles.measurements.values(), *roles.amounts)
            if not tables.computed(x)
        }
        for name in roles.periods:
            self._ask(self._homes[name], roles.column_of(name), "time")
        for name in roles.explore:
            if name == roles.column_of(name):
                self._ask(self._homes[name], name, "explore")
        self._shared = self._place_keys()
        self._conditions = [(table, x) for x in conditions for table in self._place_condition(x)]
        computed = [(i, x) for (i, _), x in self._sources.items() if isinstance(x, Parsed)]
        for table, parsed in (*computed, *self._conditions):
            for mention in parsed.mentions.values():
                home, stored = self._find(mention.column, table)
                self._read[home].append(stored)
                self._evidence(home, stored).uses.add(self._use(mention, table))

    def _is_key(self, name: str) -> bool:
        return self.tables.is_key(0, name) and not self.tables.computed(name)

    def _find(self, name: str, table: int) -> Home:
        """Return the home of a column in one of this table's expressions. All have the keys."""
        if table != _JOINED and matching_columns(
            name, self.tables.inputs(*self.tables.keys(table))
        ):
            return table, name
        return self.tables.find(name)

    def _table_of(self, parsed: Parsed) -> int:
        homes = {self.tables.find(x)[0] for x in parsed.columns if not self._is_key(x)}
        if any(map(self._is_key, parsed.columns)) and max(homes, default=0) >= self.tables.n_joined:
            return _JOINED
        return _JOINED if len(homes) > 1 else min(homes, default=0)

    def _place(self, name: str, table: int | None = None) -> int:
        """Make a name in its own table, or in this one, and return the table."""
        if parsed := self.tables.computed(name):
            table = self._table_of(parsed) if table is None else table
            self._sources[table, name] = parsed
            return table
        table, stored = self.tables.find(name) if table is None else (table, name)
        self._sources[table, name] = stored
        self._read[table].append(stored)
        return table

    def _place_keys(self) -> dict[int, list[tuple[int, str]]]:
        """Return, for `on` and for each lookup, the table and the name of every key in it."""
        main = range(self.tables.n_joined)
        shared = {0: [(table, name) for name in self.spec.on for table in main]}
        for lookup in range(len(main), len(self.tables.names)):
            shared[lookup] = []
            for name in self.tables.keys(lookup):
                owners = main if name in self.spec.on else [self._place(name)]
                if not 0 <= owners[0] < len(main):
                    raise ValueError(
                        f"The key {name!r} of lookup[{self.tables.names[lookup]!r}] must be a "
                        "column of the log, or of a table in join."
                    )
                shared[lookup] += [(table, name) for table in (*owners, lookup)]
        for table, name in (pair for own in shared.values() for pair in own):
            self._ask(self._place(name, table), name, "time key" if self.spec.clock.zone else "key")
        return shared

    def _place_condition(self, parsed: Parsed) -> Sequence[int]:
        if parsed.columns and all(map(self._is_key, parsed.columns)):
            return range(self.tables.n_joined)
        return [self._table_of(parsed)]

    def _evidence(self, table: int, stored: str) -> Evidence:
        return self.evidence[table].setdefault(stored, Evidence(set()))

    def _ask(self, table: int, name: str, use: str) -> None:
        if isinstance(stored := self._sources[table, name], str):
            self._evidence(table, stored).uses.add(use)

    def _use(self, mention: Mention, table: int) -> str:
        """Among numbers such as scores, NA is known to be missing."""
        is_known = (
            mention.use == "null" and self._find(mention.column, table) in self._numeric_roles
        )
        return "cast" if is_known else mention.use

    def reading(self, table: int) -> Reading:
        """Return how to read a table, but for what depends on the types."""
        roles = self.spec.roles
        names = *roles.dimensions, *roles.features, *(roles.scores if roles.query else ())
        nullable = [*self._stored(table, *map(roles.column_of, names)), *self.evidence[table]]
        reading = self.tables.reading(table, self._read[table] or self.tables.present[:1])
        return replace(reading, nullable=tuple(nullable), may_repeat=self.spec.kind is None)

    def _stored(self, table: int, *names: str | None) -> list[str]:
        found = (self._sources.get((table, name or "")) for name in names)
        return [stored for stored in found if isinstance(stored, str)]

    def finish(self) -> Schema:
        """Return the schema, now that the evidence is in."""
        spec, roles = self.spec, self.spec.roles
        self._made = made = [Table(name) for name in (*self.tables.names, None)]
        self._numeric: list[list[str]] = [[] for _ in made]
        for (table, name), source in self._sources.items():
            made[table].sources[name] = (
                source if isinstance(source, str) else self._expression([source], table)
            )
        forms: dict[str, Form] = dict.fromkeys(roles.bins, "numbers")
        clocks = {}
        for name in (*roles.periods, *(x for x in roles.explore if x == roles.column_of(x))):
            evidence = self._evidence_on(self._homes[name], roles.column_of(name))
            clocks[name] = spec.clock._replace(zone=spec.clock.zone or zone_of(evidence.stored))
            forms[name] = "names" if name in roles.periods else form_of_column(evidence)
            if forms[name] == "other" and not roles.explores_all:
                raise ValueError(
                    f"The column {name!r} has type {evidence.stored}; explore needs text, numbers "
                    "or times."
                )
        for name, table in self._homes.items():
            if name in roles.periods:
                made[table].periods[name] = roles.periods[name]
            if forms.get(name) != "other" and name in roles.values:
                made[table].values.append(name)
        self._fix_keys()
        self._fix_conditions()
        long, lists = self._find_long(), self._find_lists()
        readings = [self._final_reading(table, forms) for table in range(len(made) - 1)]
        notes = self.tables.note_namesakes([roles.column_of(name) for name in self._values])
        return Schema(spec, made[:-1], readings, made[-1], long, lists, forms, clocks, notes)

    def _expression(self, parts: list[Parsed], table: int) -> Expression:
        """Return conditions that all hold, or one computed column, with its operands typed."""
        operands, zones = {}, set()
        for alias, mention in (pair for part in parts for pair in part.mentions.items()):
            home, stored = self._find(mention.column, table)
            peers = [self._evidence(*self._find(name, table)) for name in mention.peers]
            column = type_of_mention(mention, stored, self._evidence(home, stored), peers)
            if self._use(mention, table) != mention.use:
                column = column._replace(drops_words=True)
            if is_number(column.type) or mention.use == "cast":
                self._numeric[home].append(stored)
            zones.add(None if peers and mention.use == "any" else zone_of(column.type))
            if table == _JOINED:  # Its own table gives it its type, and it goes by its alias.
                self._made[home].sources[alias] = column
                self._made[home].values.append(alias)
            operands[alias] = column._replace(name=alias) if table == _JOINED else column
        clock, named = self.spec.clock, sorted(filter(None, zones))
        if clock.zone is None and named[1:]:
            raise ValueError(
                f"{parts[0].argument} has times in the zones {list_names(named)}; name the one "
                "that it counts in with timezone (--timezone)."
            )
        return Expression(
            parts[0].argument,
            " AND ".join(f"({part.sql})" for part in parts),
            operands,
            clock._replace(zone=clock.zone or min(named, default=None)),
            " AND ".join(f"({part.bounds})" for part in parts if part.bounds),
        )

    def _evidence_on(self, table: int, name: str) -> Evidence:
        """A computed column shows its type on no rows."""
        if not isinstance(source := self._made[table].sources[name], Expression):
            return self._evidence(table, str(source))
        empty = {alias: pa.nulls(0, column.type) for alias, column in source.operands.items()}
        evidence = Evidence(set())
        with suppress(duckdb.Error):  # The first batch will tell why.
            kind = source.apply(empty, 0).type
            evidence.stored = pa.large_string() if kind == pa.string() else kind
            evidence.origin = f"{kind} in {source.argument}"
        return evidence

    def _fix_keys(self) -> None:
        for partner, pairs in self._shared.items():
            for place, name in enumerate(self.tables.keys(partner)):
                owners = [table for table, own in pairs if own == name]
                kind = type_of_key(name, [self._evidence_on(table, name) for table in owners])
                for table in owners:
                    self._made[table].keys[partner, place] = Column(name, kind)

    def _fix_conditions(self) -> None:
        """Removing a key from every table, or a whole model, leaves no partner to excuse."""
        for table, made in zip([*range(len(self._made) - 1), _JOINED], self._made, strict=True):
            plain, excusing = list[Parsed](), list[Parsed]()
            for parsed in (x for home, x in self._conditions if home == table):
                chooses = [*self.tables.inputs(self.spec.model_column or "")]
                is_plain = all(
                    self._is_key(x) or matching_columns(x, chooses) for x in parsed.columns
                )
                is_plain = (
                    is_plain or table == _JOINED or (table == 0 and self.tables.n_joined == 1)
                )
                (plain if is_plain else excusing).append(parsed)
            made.condition = self._expression(plain, table) if plain else None
            made.excusing = self._expression(excusing, table) if excusing else None

    def _find_long(self) -> int | None:
        if (column := self.spec.model_column) is None:
            return None
        for name in (column, *self.spec.roles.columns_of_model("")):
            if self._homes[name] not in (self._homes[column], _JOINED) or not (
                0 <= self._homes[column] < self.tables.n_joined
            ):
                raise ValueError(
                    f"{name!r} and model_column={column!r} are in different tables; a long table "
                    "needs both."
                )
        return self._homes[column]

    def _find_lists(self) -> Lists | None:
        roles, on = self.spec.roles, self.spec.on
        if roles.query is None or not (self.tables.n_joined > 1 or self.spec.model_column):
            return None
        blank = set(roles.outcomes)
        for source in map(self._made[_JOINED].sources.get, roles.outcomes):
            blank.update(source.operands if isinstance(source, Expression) else ())
        main = self._made[: self.tables.n_joined]
        keys = {
            name: position
            for table in main
            for name in set(table.values) - table.periods.keys()
            for position in matching_columns(table.stored_name(name), on)
        }
        optional = frozenset(
            i for i, table in enumerate(main) if not blank.isdisjoint(table.values)
        )
        labels = None if (home := self._homes[roles.label]) not in optional else home
        return Lists(keys.get(roles.query), labels, optional, frozenset(blank), keys)

    def _final_reading(self, table: int, forms: dict[str, Form]) -> Reading:
        roles = self.spec.roles
        features = (roles.column_of(x) for x, form in forms.items() if form == "numbers")
        numeric = (
            *roles.outcomes,
            *roles.amounts,
            *(x for x in features if x not in roles.dimensions),
        )
        lists = [own.columns[0] for own in roles.probabilities.values() if not own.columns[1:]]
        shares = [x for own in roles.probabilities.values() for x in own.columns if x not in lists]
        are_floats = self.spec.kind == "values"
        floats = [
            x
            for x in numeric
            if x in roles.outcomes and (are_floats or x in (*roles.scores, *shares))
        ]
        others = self._stored(table, *set(self._values).difference(floats), *roles.dimensions)
        named = roles.label, self.spec.model_column, *roles.dimensions
        named += tuple(name for name in roles.explore if forms.get(name) == "names")
        return replace(
            self.reading(table),
            numeric=(
                *self._stored(table, *(x for x in numeric if x not in lists)),
                *self._numeric[table],
            ),
            floats=tuple({*self._stored(table, *floats)}.difference(others, self.evidence[table])),
            repetitive=tuple(self._stored(table, *named)),
        )
