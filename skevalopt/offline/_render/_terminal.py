"""The report as text: in colour for a terminal, and plain for ``print``."""

import shutil
import sys
from collections.abc import Iterator
from typing import Any

from skevalopt._base.tables import format_lines
from skevalopt.offline._findings import Findings
from skevalopt.offline._gates import FAIL, INCONCLUSIVE, PASS, Verdict
from skevalopt.offline._libraries import rich_console, rich_table, rich_text
from skevalopt.offline._names import printable
from skevalopt.offline._render._display import Entry, Sheet, describe_method
from skevalopt.offline._render._summary import Summary
from skevalopt.offline._render._tables import class_sheet, confusion_sheets, segment_sheets

_SEGMENTS_SHOWN, _SEGMENTS_IN_REPR = 50, 10
# With these, the opening fits a screen of 24 lines.
_GATES_FIRST, _DIFFERENCES_FIRST, _SEGMENTS_FIRST = 3, 5, 4
_WIDTH_IN_A_FILE = 10_000
_NAME_WIDTH, _MODEL_WIDTH, _CLASS_WIDTH = 36, 26, 8
_MOST_CLASSES_ACROSS = 20
_COLOURS = {"better": "green", PASS: "green", "worse": "red", FAIL: "red", INCONCLUSIVE: "yellow"}


def _sheets(summary: Summary, limit: int, width: int) -> Iterator[Sheet]:
    """Yield the opening's tables, then the full ones."""
    report, numbers = summary.report, summary.report._numbers
    abreast = max(1, (width - _NAME_WIDTH) // _MODEL_WIDTH)
    if summary.verdict is not None:
        first = summary.gates(_GATES_FIRST)
        yield Sheet("", [], [row[:2] for row in first.rows], first.footnote)
    if fits := bool(numbers.pairs) or len(summary.models) <= abreast:
        yield summary.whole_log(_DIFFERENCES_FIRST)
    if numbers.segments:
        yield summary.segments(_SEGMENTS_FIRST)
    if summary.verdict is not None:
        yield summary.gates()
    if numbers.pairs or numbers.segments or not fits:
        yield from segment_sheets(report, limit, abreast)
    if numbers.classes:
        yield class_sheet(report, limit)
        yield from confusion_sheets(report, min(_MOST_CLASSES_ACROSS, width // _CLASS_WIDTH - 1))


def render_plain(report: Findings) -> str:
    """Return what a terminal shows, with fewer segments, and without any library."""
    summary = Summary(report, None)
    blocks = [[f"{summary.title}: {summary.byline}", summary.sentence]]
    for sheet in _sheets(summary, _SEGMENTS_IN_REPR, _WIDTH_IN_A_FILE):
        rows = [[printable(str(entry)) for entry in row] for row in sheet.rows]
        lines = format_lines([[*map(printable, sheet.headings)], *rows], _to_the_right(sheet))
        blocks.append([sheet.caption, *(lines if rows else ()), sheet.footnote])
    blocks.append(describe_method(report))
    texts = ("\n".join(printable(line) for line in block if line) for block in blocks)
    return "\n\n".join(filter(None, texts))


def _to_the_right(sheet: Sheet) -> list[bool]:
    return (
        [entry.is_number for entry in sheet.rows[0]]
        if sheet.rows
        else [False] * len(sheet.headings)
    )


def render_tables(report: Findings, verdict: Verdict | None, *, for_terminal: bool) -> str:
    """Return the summary, the tables and the notes. Only a terminal gets colour and wraps."""
    width = shutil.get_terminal_size().columns if for_terminal else _WIDTH_IN_A_FILE
    console = rich_console.Console(
        file=sys.stdout, width=width, force_terminal=for_terminal, force_jupyter=False
    )
    summary = Summary(report, verdict)
    with console.capture() as capture:
        if summary.sentence:
            colour = "" if verdict is None else _COLOURS[verdict.status]
            console.print(_text(summary.sentence, f"bold {colour}"))
        console.print(_text(f"{summary.title}: {summary.byline}", "dim"))
        for sheet in _sheets(summary, _SEGMENTS_SHOWN, width):
            if sheet.caption:
                console.print()
                console.print(_text(sheet.caption, "bold"))
            if sheet.rows:
                console.print(_table(sheet))
            if sheet.footnote:
                console.print(_text(sheet.footnote, "dim"))
        console.print()
        for sentence in describe_method(report):
            console.print(_text(sentence, "dim"))
    return "".join(line.rstrip() + "\n" for line in capture.get().rstrip().splitlines())


def _text(words: str, style: str = "") -> Any:
    # A Text is never read as markup.
    return rich_text.Text(printable(words), style=style.strip())


def _cell(entry: Entry) -> Any:
    colour = _COLOURS.get(entry.tone, "")
    parts = _text(entry.text, colour), _text(f" {entry.detail}".rstrip(), colour or "dim")
    return rich_text.Text.assemble(*parts)


def _table(sheet: Sheet) -> Any:
    table = rich_table.Table(
        box=None, pad_edge=False, header_style="underline", show_header=bool(sheet.headings)
    )
    for heading, is_right in zip(sheet.headings, _to_the_right(sheet), strict=False):
        table.add_column(_text(heading), overflow="fold", justify="right" if is_right else "left")
    for row in sheet.rows:
        table.add_row(*map(_cell, row))
    return table
