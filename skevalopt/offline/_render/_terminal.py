"""The report as tables for a terminal."""

import shutil
import sys

from skevalopt.offline._findings import Findings
from skevalopt.offline._libraries import rich_console, rich_table, rich_text
from skevalopt.offline._render._display import (
    Grid,
    describe_method,
    format_result,
    lay_out,
    printable,
    shown_scopes,
)

_SEGMENTS_SHOWN = 50
_WIDTH_IN_A_FILE = 10_000
_NAME_WIDTH = 36
_MODEL_WIDTH = 22


def render_tables(report: Findings, *, for_terminal: bool) -> str:
    """Return the results, the differences and the notes. Only a terminal gets colour and wraps."""
    width = shutil.get_terminal_size().columns if for_terminal else _WIDTH_IN_A_FILE
    console = rich_console.Console(
        file=sys.stdout, width=width, force_terminal=for_terminal, force_jupyter=False
    )
    scopes, left_out = shown_scopes(report, _SEGMENTS_SHOWN)
    titles = {False: f"Against {report.label!r}", True: f"Each model minus {report.baseline!r}"}
    with console.capture() as capture:
        for differences, title in titles.items():
            grid = lay_out(report, scopes, differences=differences)
            abreast = max(1, (width - _NAME_WIDTH) // _MODEL_WIDTH)
            for start in range(0, len(grid.models), abreast):
                console.print(_text(title, "bold"))
                console.print(_table(grid, grid.models[start : start + abreast]))
                console.print()
        for sentence in describe_method(report) + left_out:
            console.print(_text(sentence, "dim"))
    return "".join(line.rstrip() + "\n" for line in capture.get().splitlines())


def _text(words: str, style: str = "") -> object:
    # A Text is never read as markup.
    return rich_text.Text(printable(words), style=style)


def _table(grid: Grid, models: list[str]) -> object:
    table = rich_table.Table(box=None, pad_edge=False, header_style="underline")
    for heading in ["segment", "metric", *models]:
        table.add_column(_text(heading), overflow="fold")
    for position, (segment, n_rows, by_metric) in enumerate(grid.sections):
        if position:
            table.add_row()
        captions = [_text(segment, "bold"), _text(f"n={n_rows:,}", "dim")]
        shown = {metric: rows for metric, rows in by_metric.items() if rows.keys() & models}
        if len(shown) == 1:
            captions = [rich_text.Text(" ").join(captions)]
        for metric, rows in shown.items():
            cells = [format_result(rows[model]) if model in rows else ("", "") for model in models]
            table.add_row(
                captions.pop(0) if captions else "",
                _text(metric),
                *(rich_text.Text.assemble(value, " ", (more, "dim")) for value, more in cells),
            )
    return table
