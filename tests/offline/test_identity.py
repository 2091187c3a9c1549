"""One log, written in many ways, gives one report; and nothing is lost in silence."""

import csv
import gzip
import os
import pty
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from skevalopt import evaluate

MOMENTS = [datetime(2026, 3, 1) + timedelta(seconds=x) for x in (0, 0.25, 86_400, 90_000)]
VALUES = {
    "integers": pa.array([0, -5, 2**53 + 1, 2**53]),
    "whole floats": pa.array([-0.0, 7, 2.0**60, 1e23]),
    "fractions": pa.array([0.1, 1e-7, -2.5, 1 / 3]),
    "decimals": pa.array(map(Decimal, ["0", "7", "100", "-3"]), pa.decimal128(38, 2)),
    "booleans": pa.array([True, False]),
    "dates": pa.array([moment.date() for moment in MOMENTS[1:3]]),
    "instants": pa.array(MOMENTS, pa.timestamp("ms")),
    "zoned": pa.array(MOMENTS, pa.timestamp("ns", "Asia/Kolkata")),
    "text": pa.array(["007", "7", "1.10", "1.1", "NA", 'a "b", c', "two\nlines", "é"]),
}


def with_csv(table, path, **options):
    with open(path, "w", newline="", encoding="utf-8") as file:
        rows = csv.writer(file, **options)
        rows.writerows([table.column_names, *zip(*table.to_pydict().values(), strict=True)])


def with_duckdb(options):
    return lambda table, path: duckdb.from_arrow(table).query(
        "t", f"COPY t TO '{path}' ({options})"
    )


WRITERS = [
    ("csv", lambda table, path: table.to_pandas().to_csv(path, index=False)),
    ("csv.gz", lambda table, path: table.to_pandas().to_csv(path, sep="\t", quoting=1)),
    ("csv", lambda table, path: pl.from_arrow(table).write_csv(path, separator=";")),
    ("csv", pyarrow.csv.write_csv),
    ("csv", with_csv),
    ("csv", with_duckdb("FORMAT csv")),
    ("jsonl", with_duckdb("FORMAT json")),
    ("parquet", with_duckdb("FORMAT parquet, PARQUET_VERSION v2")),
    ("parquet", lambda table, path: pl.from_arrow(table).write_parquet(path)),
    ("parquet", lambda table, path: table.to_pandas().to_parquet(path)),
    ("parquet", lambda table, path: pq.write_table(table, path, 7, use_dictionary=False)),
]


def make_table(values, seed, n_rows=60):
    generator = np.random.default_rng(seed)
    prose = pa.array(["plain", 'say "hi"', "a,b,c\n" * 3, "", "C:\\", '{"a": "\\"b\\""}'])
    return pa.table(
        {
            "y": generator.integers(2, size=n_rows),
            "s": generator.random(n_rows),
            "v": values.take(generator.integers(len(values), size=n_rows)),
            "prose": prose.take(generator.integers(len(prose), size=n_rows)),
        }
    )


def numbers_of(data):
    """Return the numbers with the column as segments and as clusters, without the names."""
    options = {"label": "y", "scores": "s", "metrics": "brier_score"}
    rows = (
        evaluate(data, **options, by="v").to_dicts()
        + evaluate(data, **options, groups="v").to_dicts()
    )
    return np.array([[row[key] for key in ("n", "estimate", "low")] for row in rows], float)


@settings(max_examples=50)
@given(
    st.sampled_from(list(VALUES)),
    st.lists(st.sampled_from(WRITERS), min_size=1, max_size=4),
    st.integers(0, 99),
)
def test_a_log_cut_into_files_of_any_writers(tmp_path_factory, kind, writers, seed):
    table, folder = make_table(VALUES[kind], seed), tmp_path_factory.mktemp("parts")
    for part, (suffix, write) in enumerate(writers):
        size = 60 // len(writers)
        write(table.slice(part * size, size), str(folder / f"{part}.{suffix}"))
    np.testing.assert_allclose(numbers_of(folder), numbers_of(table), rtol=1e-9)


@pytest.mark.parametrize(
    "columns",
    [
        [pa.array([10**17, 3], kind) for kind in ("int64", "uint64", pa.decimal128(38, 4))]
        + [pa.array([1e17, 3.0])],
        [[2**70, 1], pa.array([2.0**70, 1]), pa.array([2.0**70, 1], pa.float32())],
        [pa.array(MOMENTS[2:], pa.timestamp(unit)) for unit in ("s", "us", "ns")],
        [
            pa.array([x.replace(tzinfo=UTC) for x in MOMENTS[:2]], pa.timestamp("us", zone))
            for zone in ("UTC", "+02:00")
        ],
        [pa.array([60, 90], pa.duration("s")), pa.array([60_000, 90_000], pa.duration("ms"))],
        [
            pa.array(["a", "b"], kind)
            for kind in ("string", "large_string", pa.dictionary("int8", "string"))
        ],
    ],
)
def test_one_value_in_several_types(columns, tmp_path):
    for part, column in enumerate(columns):
        log = {"y": [0, 1], "s": [0.2, 0.7], "v": column}
        report = repr(evaluate(log, label="y", scores="s", by="v"))
        assert report == repr(evaluate(log | {"v": columns[0]}, label="y", scores="s", by="v"))
        if isinstance(column, pa.Array):
            pq.write_table(pa.table(log), tmp_path / f"{part}.parquet")
    assert len(evaluate(tmp_path, label="y", scores="s", by="v", metrics="f1").to_dicts()) == 3


@pytest.mark.parametrize(
    "column",
    [
        pd.period_range("2024-01", periods=4, freq="M"),
        pd.interval_range(0, 4),
        pd.to_timedelta([-1, 1.5, 2, 2], "s"),
        pd.date_range("2026-03-28", periods=4, tz="Europe/Berlin", unit="s"),
        pd.array([1, None, 2, 2], "Int64"),
        pd.Categorical([1.0, 2.0, 2.0, None]),
    ],
)
def test_pandas_types_survive_parquet(column, tmp_path):
    log = pd.DataFrame({"y": [0, 1, 0, 1], "s": [0.1, 0.4, 0.5, 0.9], "v": column})
    log.to_parquet(tmp_path / "log.parquet")
    stored, held = (evaluate(x, label="y", scores="s", by="v") for x in (tmp_path, log))
    assert stored.to_dicts() == held.to_dicts()


@pytest.mark.parametrize("encoding", ["PLAIN", "DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"])
def test_every_encoding_of_strings(encoding, tmp_path):
    table = make_table(VALUES["text"], 0)
    encodings = {"v": encoding, "y": "DELTA_BINARY_PACKED", "s": "BYTE_STREAM_SPLIT"}
    pq.write_table(table, tmp_path / "log.parquet", use_dictionary=False, column_encoding=encodings)
    np.testing.assert_array_equal(numbers_of(tmp_path), numbers_of(table))


def test_decimals_are_classes_and_nearest_floats():
    log = {
        "y": pa.array([0, 1], pa.decimal128(38, 18)),
        "s": pa.array([Decimal("0.1"), Decimal("0.8")], pa.decimal128(10, 6)),
    }
    assert (
        evaluate(log, label="y", scores="s", threshold=0.8, metrics="f1").to_dicts()[0]["estimate"]
        == 1
    )


def read(tmp_path, text, name="log.csv", **options):
    (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
    return evaluate(tmp_path / name, **{"label": "y", "scores": "s"} | options)


def n_rows(report):
    return report.to_dicts()[0]["n"]


def test_multi_line_cells_across_many_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "absent"))  # No copy may be made.
    text = pd.DataFrame({"y": [0, 1] * 10000, "s": 0.5, "t": "a,b,c\n" * 80}).to_csv(index=False)
    text = text.replace('"\n', '"\r\n', 9000).replace('"\n', '"\n  \n', 5000)
    assert n_rows(read(tmp_path, text)) == 20_000
    assert n_rows(read(tmp_path, gzip.compress(text.encode(), 1), "log.csv.gz")) == 20_000


def test_bare_quotes(tmp_path):
    cells = ['"so', "b", 'end"', "d", "e"]
    text = "y\ts\tt\n" + "".join(f"{i % 2}\t0.5\t{cell}\n" for i, cell in enumerate(cells))
    assert n_rows(read(tmp_path, text, quote=None)) == 5
    for each in text, text.replace('end"', "end"):
        with pytest.raises(ValueError, match="line 2: a quoted value does not end.*--quote none"):
            read(tmp_path, each)


@pytest.mark.parametrize("cell", ['say \\"hi\\" ok', 'a \\"b,c\\"'])
def test_sparks_escapes(cell, tmp_path):
    text = f'y,s,t\n0,0.1,"{cell}"\n1,0.5,x\n'
    report = read(tmp_path, text, escape="\\", by="t", metrics="f1")
    assert report.to_dicts()[1]["segment"] == {"t": cell.replace("\\", "")}
    with pytest.raises(ValueError, match="--escape"):
        read(tmp_path, text)


@pytest.mark.parametrize("end", ["", "\n", "\n0,0.1,x\n"])
def test_a_row_is_read_up_to_the_limit_and_refused_far_past_it(end, tmp_path):
    text = "y,s,t\n0,0.1,a\n1,0.5,b\n1,0.7,{}" + end
    assert n_rows(read(tmp_path, text.format("x" * 2_000_000))) == 3 + ("x" in end)
    with pytest.raises(ValueError, match="at most 2 MiB"):
        read(tmp_path, text.format("x" * 17_000_000))


def test_a_decimal_comma_is_no_row_name(tmp_path):
    with pytest.raises(ValueError, match="line 2: the row has more than"):
        read(tmp_path, "id,y,s\n1,0,0,5\n2,1,0,7\n")


def test_json_parts(tmp_path):
    folder = tmp_path / "a\\[1]"
    folder.mkdir()
    with pytest.raises(ValueError, match="row 1: the value is missing"):
        read(folder, '{"y": NaN, "p": "a"}\n', "0.jsonl", scores=None, predictions="p")
    with pytest.raises(ValueError, match="has no column 'v'"):
        read(folder, '{"y": 1, "s": 0.5}\n', "0.jsonl", by="v")
    (folder / "1.csv").write_text("y,s,v\n0,0.1,x\n")
    (folder / "2.csv").touch()
    rows = evaluate(folder, label="y", scores="s", by="v", metrics="f1").to_dicts()
    assert [row["segment"] for row in rows] == [None, {"v": "x"}, {"v": None}]


def test_damaged_and_unsuitable_parquet(tmp_path):
    path = tmp_path / "log.parquet"
    pq.write_table(make_table(VALUES["text"], 0, 3000), path)
    data, count = path.read_bytes(), b"\x16\xf0\x2e"  # 3000, as the footer writes it.
    at = data.rindex(count)
    with pytest.raises(ValueError, match=r"log\.parquet is damaged: its counts of rows disagree"):
        read(tmp_path, data[:at] + b"\x16\xf0\x26" + data[at + 3 :], path.name)
    pq.write_table(pa.table({"y": [[0], [1]], "s": [0.1, 0.2]}), path)
    with pytest.raises(ValueError, match=r"log\.parquet, column 'y' has type list"):
        evaluate(path, label="y", scores="s")


@pytest.mark.parametrize(
    ("log", "options", "note"),
    [
        (
            {"v": ["south", "SOUTH", "south."]},
            {"scores": "s", "by": "v"},
            "'SOUTH', 'south', 'south.'",
        ),
        ({"v": ["1", "1.0", "2"]}, {"scores": "s", "by": "v"}, "written otherwise: '1.0'"),
        ({}, {"scores": "s", "metrics": "f1"}, "No score of 's' reaches"),
        ({"y": [0, 3, 1], "p": [1, 2, 1]}, {"predictions": "p"}, "taken for classes"),
    ],
)
def test_notes(log, options, note):
    report = evaluate({"y": [0, 1, 1], "s": [0.1, 0.2, 0.3]} | log, label="y", **options)
    assert note in " ".join(report.notes)


def test_appending_and_escapes_on_a_terminal(tmp_path):
    name = "m\x1b[2J"
    assert "\x1b" not in repr(read(tmp_path, f"y,{name}\n0,0.1\n1,0.7\n", scores=name))
    code = "from skevalopt.offline._command import main; main()"
    command = [sys.executable, "-P", "-c", code, "evaluate", tmp_path / "log.csv"]
    command += ["--label", "y", "--score", name, "--format", "csv"]
    (kept := tmp_path / "kept.txt").write_text("before\n")
    with open(kept, "a") as file:
        subprocess.run([*command, "--output", "/dev/stdout"], stdout=file, check=True)
    assert kept.read_text().startswith("before\nmodel,")
    screen, terminal = pty.openpty()
    subprocess.run(command, stdout=terminal, check=True)
    assert b"m\\x1b[2J" in os.read(screen, 4096)
