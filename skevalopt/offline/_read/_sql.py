"""Connections to DuckDB."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache
from typing import Any

from skevalopt._base.config import thread_count
from skevalopt.offline._libraries import duckdb
from skevalopt.offline._read._batch import Reading


def connect(
    n_threads: int, *, reads_files: bool = False, keeps_order: bool = True, zone: str = "UTC"
) -> Any:
    """Return a database in memory that loads no extension, and whose settings cannot change."""
    database = duckdb.connect(
        config={
            "threads": n_threads,
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
            "temp_directory": "",
            "preserve_insertion_order": keeps_order,
        }
    )
    database.execute("SET enable_progress_bar = false")
    database.execute("SET GLOBAL TimeZone = '{}'".format(zone.replace("'", "''")))
    if not reads_files:
        database.execute("SET enable_external_access = false")
    database.execute("SET lock_configuration = true")
    return database


def file_reader(reading: Reading) -> Any:
    """Return the connection that reads files. Starting one takes longer than a small file does."""
    if not reading.connections:
        reading.connections.append(connect(thread_count(), reads_files=True))
    return reading.connections[0]


@cache
def _shared(zone: str) -> Any:
    """Starting a database takes longer than a small query. With one thread, it starts none."""
    return connect(1, zone=zone)


@contextmanager
def sandbox(zone: str | None = None) -> Iterator[Any]:
    """Yield a connection that can reach no file and no network."""
    with interruptible(), _shared(zone or "UTC").cursor() as connection:
        yield connection


@contextmanager
def interruptible() -> Iterator[None]:
    """DuckDB reports Ctrl-C, and an exit from a signal's handler, as errors of its own."""
    try:
        yield
    except Exception as error:
        cause: BaseException | None = error
        while isinstance(cause, Exception):
            cause = cause.__cause__ or cause.__context__
        if isinstance(cause, (KeyboardInterrupt, SystemExit)):
            raise cause from None
        if str(error).startswith(("Query interrupted", "INTERRUPT Error")):
            raise KeyboardInterrupt from None
        raise


def fetch(database: Any, query: str, parameters: Any = None) -> Any:
    """Return a long query's rows as an Arrow table.

    It runs on another thread, since DuckDB may not see Ctrl-C while it waits for its own.
    """

    def run() -> Any:
        return arrow_reader(database.sql(query, params=parameters)).read_all()

    with ThreadPoolExecutor(1) as helper:
        rows = helper.submit(run)
        try:
            return rows.result()
        finally:
            while wait([rows], 0.01).not_done:
                database.interrupt()


def arrow_reader(relation: Any, batch_rows: int = 1 << 20) -> Any:
    """Return a query's rows as an Arrow stream."""
    is_recent = hasattr(type(relation), "to_arrow_reader")
    return (relation.to_arrow_reader if is_recent else relation.fetch_arrow_reader)(batch_rows)


def quoted(name: str) -> str:
    """Return a column's name as SQL."""
    return '"{}"'.format(name.replace('"', '""'))
