"""The ``where`` argument: one SQL expression, which DuckDB parses, as conditions on columns."""

import json
import re
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

from skevalopt._base.checks import InvalidOptionError
from skevalopt.offline._libraries import duckdb
from skevalopt.offline._names import first_line
from skevalopt.offline._options import Condition, Operand
from skevalopt.offline._read._sql import sandbox
from skevalopt.offline._read._values import NUMBER

Node = dict[str, Any]

MAX_LENGTH = 1_000_000
# Columns enter queries under these names, and the highest value in a row group with _max added.
ALIAS = re.compile(r"\b__column_\d+\b")

_REFUSED = {
    "SUBQUERY": "a query",
    "WINDOW": "a window",
    "STAR": "a star",
    "PARAMETER": "a parameter",
    "POSITIONAL_REFERENCE": "a column's position",
}
_KEYWORDS = "current_date", "current_timestamp", "localtimestamp"
_TEXT, _NUMBER = re.compile(r"'(?:[^']|'')*'"), re.compile(rf"{NUMBER}")
_TIME = re.compile(r"'\d{4}-\d\d?-\d\d?([T ]\d.*)?'")
_TEMPORAL = r"(?:date|timestamp|timestamptz|timestamp with time zone)"
_OF_TIME = re.compile(rf" AS {_TEMPORAL}\)|\b(now\(|today\(|current_date|current_timestamp)", re.I)
# A column, or a function of its times that never falls as they rise.
_RISING = re.compile(
    r"X|CAST\(X AS date\)|(\w+\.)?(\"?(year|date)\"?\(|date_trunc\('\w+', "
    r"|date_part\('year', )X\)".replace("X", ALIAS.pattern),
    re.I,
)
_MAY_HOLD = {
    "EQUAL": "({low} <= {value} AND {high} >= {value})",
    "NOTEQUAL": "({low} <> {value} OR {high} <> {value})",
    "LESSTHAN": "{low} < {value}",
    "LESSTHANOREQUALTO": "{low} <= {value}",
    "GREATERTHAN": "{high} > {value}",
    "GREATERTHANOREQUALTO": "{high} >= {value}",
}


def parse_where(text: str, find_column: Callable[[list[str]], tuple[str, int]]) -> list[Condition]:
    """Return the conditions that AND joins.

    `find_column` takes the parts of a dotted name, and returns the column and how many parts
    name it. The other parts are fields of that column.
    """
    if len(text) > MAX_LENGTH:
        raise InvalidOptionError(
            f"where has more than {MAX_LENGTH:,} characters, which is the limit; to choose many "
            "rows by their ids, join a table of them with unmatched='drop'."
        )
    with sandbox() as database:
        try:
            return _Parser(database, find_column).parse(text)
        except (duckdb.Error, RecursionError) as error:
            raise _not_an_expression(text, first_line(error)) from None


def all_of(conditions: list[Condition], renamed: dict[str, str] | None = None) -> Condition | None:
    """Return conditions as one, perhaps on columns of other names."""
    if not conditions:
        return None
    operands: dict[str, Operand] = {}
    for alias, operand in (pair for each in conditions for pair in each.operands.items()):
        operands[alias] = operand._replace(column=(renamed or {}).get(x := operand.column, x))
    bounds = " AND ".join(f"({each.bounds})" for each in conditions if each.bounds)
    return Condition(" AND ".join(f"({each.sql})" for each in conditions), operands, bounds)


def _not_an_expression(text: str, cause: str) -> Exception:
    return InvalidOptionError(
        f"where={text!r:.200} is not one SQL expression over the columns ({cause}); write it as "
        "in \"country = 'DE' and age >= 18\"."
    )


class _Parser:
    """Trees differ between DuckDB's releases, so constants and functions are read as SQL."""

    def __init__(self, database: Any, find_column: Callable[[list[str]], tuple[str, int]]) -> None:
        self._database, self._find_column = database, find_column
        self._frame = self._tree("1")
        self._columns: dict[str, str] = {}  # By alias. Each mention has its own.
        self._roles: dict[str, str] = {}

    def _ask(self, function: str, text: str) -> str:
        return self._database.execute(f"SELECT {function}(?)", [text]).fetchall()[0][0]

    def _tree(self, text: str) -> Node:
        return json.loads(self._ask("json_serialize_sql", f"SELECT {text}\n"))

    def _sql(self, node: Node) -> str:
        self._frame["statements"][0]["node"]["select_list"] = [node]
        return self._ask("json_deserialize_sql", json.dumps(self._frame)).removeprefix("SELECT ")

    def parse(self, text: str) -> list[Condition]:
        if (tree := self._tree(text))["error"]:
            raise _not_an_expression(text, tree["error_message"][:200])
        selected = tree["statements"][0]["node"].get("select_list", ())
        if len(selected) != 1 or selected[0]["alias"] or _outline(tree) != _outline(self._frame):
            raise _not_an_expression(text, "it has further clauses or statements")
        self._check(selected[0], text, ())
        return list(map(self._condition, _conjuncts(selected[0])))

    def _check(self, node: Node, text: str, bound: tuple[str, ...]) -> None:
        """Refuse what is more than a function of the row, and give each column its alias."""
        kind, names = node["class"], node.get("column_names", ())
        if kind in _REFUSED:
            raise _not_an_expression(text, f"it has {_REFUSED[kind]}")
        if kind == "FUNCTION" and (name := node["function_name"].lower()) in _volatile_functions():
            raise _not_an_expression(text, f"{name}() may differ each time")
        if kind == "LAMBDA":  # Or JSON's arrow, whose right side does not mention its left.
            left, right = (
                {x["column_names"][0] for x in _walk(node[side]) if "column_names" in x}
                for side in ("lhs", "expr")
            )
            bound += tuple(left) * bool(left & right)
        if kind == "COLUMN_REF" and names[0].lower() not in _KEYWORDS and names[0] not in bound:
            column, n_parts = self._find_column(names)
            self._columns[alias := f"__column_{len(self._columns)}"] = column
            names[:n_parts] = [alias]
        for child in _children(node):
            self._check(child, text, bound)

    def _condition(self, node: Node) -> Condition:
        for each in _walk(node):
            self._note_roles(each)
        aliases = filter(None, map(self._alias, _walk(node)))
        operands = {x: Operand(self._columns[x], self._roles.get(x, "")) for x in aliases}
        return Condition(self._sql(node), operands, self._bounds(node))

    def _alias(self, node: Node) -> str | None:
        first = node.get("column_names", [None])[0]
        return first if first in self._columns else None

    def _note_roles(self, node: Node) -> None:
        """What a column is compared with tells what its text stands for."""
        sides = _sides(node) or [*_children(node)] * node["type"].endswith("_NULL")
        if node["class"] == "CAST" and (alias := self._alias(node["child"])):
            self._roles[alias] = "time" if _OF_TIME.search(self._sql(node)) else ""
        for alias in filter(None, map(self._alias, sides)):
            others = [self._sql(x) for x in sides[:4] if self._alias(x) != alias] or [""]
            is_ordered = not node["type"].endswith(("_EQUAL", "_NOTEQUAL", "_IN", "DISTINCT_FROM"))
            if all(_TIME.fullmatch(x) or _OF_TIME.search(x) for x in others):
                self._roles[alias] = "time"
            elif all(_NUMBER.fullmatch(x.strip("'") if is_ordered else x) for x in others):
                self._roles[alias] = "number" if "'" not in others[0] else "any"
            else:
                self._roles[alias] = "text" if _TEXT.fullmatch(others[0]) else "any"

    def _bounds(self, node: Node) -> str:
        """Return what holds of the extremes of any rows among which one meets the condition."""
        kind = node["type"].removeprefix("COMPARE_")
        if node["class"] == "CONJUNCTION":
            parts = list(map(self._bounds, node["children"]))
            word = kind.removeprefix("CONJUNCTION_")
            known = [] if word == "OR" and not all(parts) else filter(None, parts)
            return f" {word} ".join(f"({part})" for part in known)
        sides = _sides(node)
        if kind in _MAY_HOLD and any(map(self._alias, _walk(sides[1]))):
            sides.reverse()
            kind = re.sub("LESS|GREATER", lambda x: "GREATER" if x[0] == "LESS" else "LESS", kind)
        if not sides or any(self._alias(x) for side in sides[1:] for x in _walk(side)):
            return ""
        if not _RISING.fullmatch(low := self._sql(sides[0])) or len(sides) > 1000:
            return ""
        high = ALIAS.sub(r"\g<0>_max", low)
        ends = ["GREATERTHANOREQUALTO", "LESSTHANOREQUALTO"]
        kinds = {"IN": ["EQUAL"] * len(sides[1:]), "BETWEEN": ends}.get(kind, [kind])
        tests = [
            _MAY_HOLD[each].format(low=low, high=high, value=self._sql(side))
            for each, side in zip(kinds, sides[1:], strict=False)
            if each in _MAY_HOLD
        ]
        joined = (" OR " if kind == "IN" else " AND ").join(tests)
        return joined and f"coalesce({joined}, true)"


@cache
def _volatile_functions() -> frozenset[str]:
    with sandbox() as database:
        query = "SELECT function_name FROM duckdb_functions() WHERE has_side_effects"
        return frozenset(name for (name,) in database.execute(query).fetchall())


def _outline(tree: Any) -> Any:
    """Return a tree of statements without what they select."""
    if isinstance(tree, dict):
        return {key: _outline(value) for key, value in tree.items() if key != "select_list"}
    return list(map(_outline, tree)) if isinstance(tree, list) else tree


def _children(tree: Any) -> Iterator[Node]:
    for value in tree.values() if isinstance(tree, dict) else tree:
        if isinstance(value, dict) and "class" in value:
            yield value
        elif isinstance(value, (dict, list)):
            yield from _children(value)


def _walk(node: Node) -> Iterator[Node]:
    yield node
    for child in _children(node):
        yield from _walk(child)


def _conjuncts(node: Node) -> list[Node]:
    if node["type"] != "CONJUNCTION_AND":
        return [node]
    return [each for child in node["children"] for each in _conjuncts(child)]


def _sides(node: Node) -> list[Node]:
    """Return what a node compares."""
    if not node["type"].startswith("COMPARE_"):
        return []
    named = [node[key] for key in ("left", "right", "input", "lower", "upper") if key in node]
    return named or list(node["children"])
