"""The ``skevalopt`` command."""

import argparse
import os
import signal
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from importlib.metadata import version
from importlib.util import find_spec
from typing import Any, NoReturn

from skevalopt._base.extras import require
from skevalopt._base.warn import silenced
from skevalopt.offline._evaluate import evaluate
from skevalopt.offline._read import find_files
from skevalopt.offline._render import csv_pieces, json_pieces, printable, render_tables
from skevalopt.offline._report import Report
from skevalopt.offline._request import describe_metrics
from skevalopt.offline._storage import connect
from skevalopt.offline._temporary import write_atomically

_BAD_INPUT, _BAD_USAGE, _SIGNALLED = 1, 2, 128


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(_BAD_USAGE, f"{self.prog}: {printable(message)} (see {self.prog} --help)\n")


class _Once(argparse.Action):
    """Stores an option's last value, and says so if there was an earlier one."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option: Any = None) -> None:
        if self.dest in (given := vars(namespace).setdefault("given", set())):
            print(
                f"skevalopt: warning: {option} is given more than once; the last one counts.",
                file=sys.stderr,
            )
        given.add(self.dest)
        setattr(namespace, self.dest, values)


def _character(text: str) -> str | None:
    return {"none": None, "tab": "\t", "\\t": "\t"}.get(text.lower(), text)


def _build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="skevalopt", description="Evaluate models from their prediction logs.")
    parser.add_argument("--version", action="version", version=f"skevalopt {version('skevalopt')}")
    command = parser.add_subparsers(dest="command", required=True).add_parser(
        "evaluate",
        help="report metrics by model and segment, with intervals",
        usage="%(prog)s LOG... --label COL (--score COL | --prediction COL)... [options]",
        description="Report metrics by model and segment, with intervals and paired differences."
        "\n\n  skevalopt evaluate log.parquet --label y --score a --score b --baseline a",
        epilog=describe_metrics(),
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
    add("--weight", metavar="COL", help="importance weights")
    add("--by", **columns, help="report each value too; repeat for each combination")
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
    add("--threshold", type=float, default=0.5, metavar="X", help="least positive score (0.5)")
    add("--confidence-level", type=float, default=0.95, metavar="P", help="of intervals (0.95)")
    add("--no-intervals", action="store_true", help="give estimates only")

    add = command.add_argument_group("resources").add_argument
    add("--memory-limit", metavar="SIZE", help="such as 1GB (default: half the free memory)")
    add("--scheduler", metavar="ADDRESS", help="run on this Dask cluster")

    add = command.add_argument_group("output").add_argument
    add("--format", choices=["table", "json", "csv"], default="table", help="(default: table)")
    add("--output", metavar="FILE", help="write here instead of to standard output")
    add("--html", metavar="FILE", help="also write a page with tables and plots")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status."""
    options = vars(_build_parser().parse_args(arguments))
    options.pop("given", None)
    try:
        with _exit_when_terminated(), _without_arrows_echo():
            _run(options)
    except KeyboardInterrupt:
        print("skevalopt: interrupted", file=sys.stderr)
        return _SIGNALLED + signal.SIGINT
    except BrokenPipeError:
        # The reader has gone, as `head` does. Python must not try to flush again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _BAD_INPUT
    except (ValueError, OSError, ImportError, MemoryError) as error:
        print(f"skevalopt: {printable(_explain(error))}", file=sys.stderr)
        return _BAD_INPUT
    return 0


def _run(options: dict[str, Any]) -> None:
    for library in ("pyarrow", "duckdb", "rich", "jinja2"):  # Fail before the work, not after.
        if find_spec(library) is None:
            require(library, extra="offline")
    form, output, html, scheduler, no_intervals, _ = map(
        options.pop, ["format", "output", "html", "scheduler", "no_intervals", "command"]
    )
    for path in filter(None, [output, html]):
        _check_destination(path, options["data"])
    if output and html and os.path.realpath(output) == os.path.realpath(html):
        raise ValueError(f"--output and --html both name {html}; give each its own file.")
    if no_intervals:
        options["confidence_level"] = None
    # Every form of the output has the caveats, so no warning repeats them.
    with connect(scheduler) if scheduler else nullcontext() as client, silenced():
        report = evaluate(**options, client=client, verbose=sys.stderr.isatty())
    if html:
        report.to_html(html)
    pieces = _render(report, form, for_terminal=not output and sys.stdout.isatty())
    if output:
        write_atomically(output, pieces)
        return
    if reconfigure := getattr(sys.stdout, "reconfigure", None):
        reconfigure(encoding=None if form == "table" else "utf-8", errors="backslashreplace")
    sys.stdout.writelines(pieces)
    sys.stdout.flush()


def _check_destination(path: str, logs: Sequence[str]) -> None:
    if os.path.isdir(path) or not os.path.isdir(os.path.dirname(path) or "."):
        raise ValueError(f"{path} cannot be written; name a file in a folder that exists.")
    if os.path.realpath(path) in find_files(logs):
        raise ValueError(f"{path} is part of the log; write the report to another file.")


def _render(report: Report, form: str, *, for_terminal: bool) -> Iterable[str]:
    if form == "table":
        return [render_tables(report, for_terminal=for_terminal)]
    if form == "json":
        return json_pieces(report)
    return (printable(x[:-1]) + "\n" if for_terminal else x for x in csv_pieces(report))


def _explain(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return "Memory ran out; pass a lower --memory-limit."
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error)


@contextmanager
def _without_arrows_echo() -> Iterator[None]:
    """Arrow prints a traceback for a ragged row that is not UTF-8, before our own error."""
    previous = sys.unraisablehook
    sys.unraisablehook = lambda x: None if x.exc_type is UnicodeDecodeError else previous(x)
    try:
        yield
    finally:
        sys.unraisablehook = previous


@contextmanager
def _exit_when_terminated() -> Iterator[None]:
    """Turn SIGTERM and SIGHUP into an exception, so that temporary files are removed."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = {
        kind: signal.signal(kind, lambda number, _: sys.exit(_SIGNALLED + number))
        for kind in signal.Signals
        # `nohup` ignores SIGHUP so that the run goes on.
        if kind.name in ("SIGTERM", "SIGHUP") and signal.getsignal(kind) != signal.SIG_IGN
    }
    try:
        yield
    finally:
        for kind, handler in previous.items():
            signal.signal(kind, handler)
