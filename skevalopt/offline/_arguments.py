"""The options of the ``skevalopt`` command, and how they become arguments of `evaluate`."""

import argparse
import csv
import sys
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any, NoReturn

from skevalopt.offline._gates import Gate
from skevalopt.offline._names import printable
from skevalopt.offline._options import DEFAULT_THRESHOLD
from skevalopt.offline._request import describe_metrics

_BAD_USAGE = 2
_STATUSES = (
    "exit status:\n  0 done or passed, 1 error, 2 usage, 3 a gate failed, 4 a gate is inconclusive"
)


def parse_arguments(arguments: Sequence[str] | None) -> dict[str, Any]:
    """Return `evaluate`'s arguments, with "format", "output", "html" and "scheduler"."""
    options = vars(_build_parser().parse_args(arguments))
    for key in "given", "command":
        options.pop(key, None)
    if options.pop("no_intervals"):
        options["confidence_level"] = None
    thresholds = options["threshold"]
    shared = thresholds.pop(None, DEFAULT_THRESHOLD)
    options["threshold"] = dict.fromkeys(options["scores"] or (), shared) | thresholds
    return options


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(_BAD_USAGE, f"{self.prog}: {printable(message)} (see {self.prog} --help)\n")


def _warn_if_repeated(namespace: Any, key: Any, option: str) -> None:
    if key in (given := vars(namespace).setdefault("given", set())):
        problem = f"{printable(option)} is given more than once; the last one counts."
        print(f"skevalopt: warning: {problem}", file=sys.stderr)
    given.add(key)


class _Once(argparse.Action):
    """Stores an option's last value, and says so if there was an earlier one."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option: Any = None) -> None:
        _warn_if_repeated(namespace, self.dest, option)
        setattr(namespace, self.dest, values)


class _ByModel(argparse.Action):
    """Gathers pairs of a model and a value in a dict."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option: Any = None) -> None:
        model, value = values
        named = option if model is None else f"{option} for {model!r}"
        _warn_if_repeated(namespace, (self.dest, model), named)
        setattr(namespace, self.dest, (getattr(namespace, self.dest) or {}) | {model: value})


class _AddGate(argparse.Action):
    """Appends a gate. `const` is the name of its limit, and whether it judges segments."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option: Any = None) -> None:
        (metric, limit), (name, segments) = values, self.const
        try:
            limits: dict[str, Any] = {name: limit if "%" in limit else float(limit)}
            gate = Gate(metric, **limits, segments=segments)
        except ValueError as error:
            parser.error(f"{option} takes a metric and then a number: {error}")
        namespace.gates = [*namespace.gates, gate]


def _threshold(text: str) -> tuple[str | None, float]:
    model, sign, number = text.rpartition("=")
    try:
        return model if sign else None, float(number)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is neither as in 0.3 nor new=0.3") from None


def _probabilities(text: str) -> tuple[str, str]:
    model, sign, columns = text.partition("=")
    return model, columns if sign else model


def _names(text: str) -> list[str]:
    return next(csv.reader([text], skipinitialspace=True), [])


def _character(text: str) -> str | None:
    return {"none": None, "tab": "\t", "\\t": "\t"}.get(text.lower(), text)


def _build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="skevalopt", description="Evaluate models from their prediction logs.")
    parser.add_argument("--version", action="version", version=f"skevalopt {version('skevalopt')}")
    command = parser.add_subparsers(dest="command", required=True).add_parser(
        "evaluate",
        help="report metrics by model and segment, with intervals",
        usage="%(prog)s LOG... --label COL (--score COL | --prediction COL | --probabilities "
        "MODEL=START)... [options]",
        description="Report metrics by model and segment, with intervals and paired differences."
        "\n\n  skevalopt evaluate log.parquet --label y --score a --score b --baseline a"
        " \\\n    --slice country --slice ts:week --no-worse roc_auc 0.005",
        epilog=f"{describe_metrics()}\n\n{_STATUSES}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )

    command.register("action", None, _Once)
    add = command.add_argument_group("input").add_argument
    add(
        "data", nargs="+", metavar="LOG", help="Parquet, CSV, TSV or JSON Lines: file, glob, folder"
    )
    add("--label", required=True, metavar="COL", help="the true classes or values")
    columns: dict[str, Any] = {"action": "append", "metavar": "COL"}
    add("--score", dest="scores", **columns, help="a model's binary scores; repeatable")
    add(
        "--prediction",
        dest="predictions",
        **columns,
        help="predicted classes or values; repeatable",
    )
    add(
        "--probabilities",
        action=_ByModel,
        type=_probabilities,
        metavar="MODEL=START",
        help="a model's columns START<class>, or its one column of lists; repeatable",
    )
    add("--classes", type=_names, metavar="A,B,C", help="the classes in a column of lists")
    add("--weight", metavar="COL", help="importance weights")
    add("--by", **columns, help="report each value too; repeat for each combination")
    add(
        "--slice",
        dest="slices",
        **columns,
        help="report these segments too: a column, a crossing a,b or periods as in ts:week (hour, "
        "day, week, month, quarter, year); repeatable",
    )
    add("--min-rows", type=int, default=1, metavar="N", help="hide smaller segments")
    add("--groups", metavar="COL", help="clusters of dependent rows, such as users or days")
    add("--query", metavar="COL", help="each row's ranked list; the label may then be graded")
    add("--pos-label", metavar="V", help="the positive class, unless it is 1, true or yes")
    add(
        "--delimiter",
        type=_character,
        metavar="C",
        help="between cells (default: as the header shows)",
    )
    add(
        "--quote",
        type=_character,
        default='"',
        metavar="C",
        help='around cells, or none (default: ")',
    )
    add("--escape", type=_character, metavar="C", help="before a quote within a cell, such as \\")
    add("--encoding", metavar="NAME", help="of text files, such as cp1252 (default: UTF-8)")

    add = command.add_argument_group("numbers").add_argument
    add("--metric", dest="metrics", action="append", metavar="NAME", help="see below; repeatable")
    add("--baseline", metavar="COL", help="report each other model minus this one")
    add(
        "--threshold",
        action=_ByModel,
        type=_threshold,
        default={},
        metavar="[MODEL=]X",
        help="least positive score (0.5), of all models or of one; repeatable",
    )
    add("--confidence-level", type=float, default=0.95, metavar="P", help="of intervals (0.95)")
    add("--no-intervals", action="store_true", help="give estimates only")

    add = command.add_argument_group("gates, each repeatable").add_argument
    gates: dict[str, Any] = {"action": _AddGate, "dest": "gates", "nargs": 2, "default": []}
    for prefix, where in ("", "on all rows"), ("segments-", "in any segment"):
        for flag, limit, words in [
            ("at-least", "at_least", "below X"),
            ("at-most", "at_most", "above X"),
            ("no-worse", "no_worse_by", "worse than the baseline by more than X (0.01, or 1%%)"),
            ("better", "better_by", "not better than the baseline by X (0.01, or 1%%)"),
        ]:
            add(
                f"--{prefix}{flag}",
                **gates,
                const=(limit, bool(prefix)),
                metavar=("METRIC", "X"),
                help=f"fail if it is {words} {where}",
            )

    add = command.add_argument_group("resources").add_argument
    add("--memory-limit", metavar="SIZE", help="such as 1GB (default: half the free memory)")
    add("--scheduler", metavar="ADDRESS", help="run on this Dask cluster")

    add = command.add_argument_group("output").add_argument
    forms = ["table", "markdown", "json", "csv"]
    add("--format", choices=forms, default="table", help="(default: table)")
    add("--title", metavar="TEXT", help="the heading of the report")
    add("--output", metavar="FILE", help="write here instead of to standard output")
    add("--html", metavar="FILE", help="also write a page with tables and plots")
    return parser
