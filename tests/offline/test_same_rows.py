"""However a table is stored and read, an expression and a join keep the rows that Python keeps."""

import csv
import json
import math
import os
import random
from collections import Counter
from datetime import UTC, datetime, timedelta
from itertools import count
from zoneinfo import ZoneInfo

import deltalake
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from skevalopt import evaluate

N_SEEDS = int(os.environ.get("SAME_ROWS_SEEDS", "12"))  # Raise it for a longer search.
BERLIN = ZoneInfo("Europe/Berlin")
START = datetime(2026, 3, 27, 22, 30, tzinfo=UTC)  # The clocks change two nights later.
FORMS = "frame", "csv", "jsonl", "parquet", "folders", "delta"


def null_if_any(function):
    def of(*values):
        return None if any(x is None or x != x for x in values) else function(*values)

    return of


less, equal = null_if_any(lambda a, b: a < b), null_if_any(lambda a, b: a == b)
negate = null_if_any(lambda a: not a)
divide = null_if_any(lambda a, b: a / b if b else math.copysign(math.inf, a) if a else None)
day = null_if_any(lambda time: str(time.astimezone(BERLIN).date()))


def known(*values):
    return [x for x in values if x is not None and x == x]


def both(a, b):
    return False if a is False or b is False else a and b


def either(a, b):
    return negate(both(negate(a), negate(b)))


# The columns of the log, then of the joined table, then of the lookup.
TESTS = {
    "region is not null": lambda r: r["region"] is not None,
    "region = '007'": lambda r: equal(r["region"], "007"),
    "region <> 'NA'": lambda r: negate(equal(r["region"], "NA")),
    "region.lower() like 'n%'": lambda r: r["region"] and r["region"].lower().startswith("n"),
    "a < 10": lambda r: less(r["a"], 10),
    "a < b": lambda r: less(r["a"], r["b"]),
    "b is null": lambda r: not known(r["b"]),
    "a / b > 0.5": lambda r: less(0.5, divide(r["a"], r["b"])),
    "a // 2 = 4": lambda r: null_if_any(lambda a: a // 2 == 4)(r["a"]),
    "greatest(a, b) = b": lambda r: equal(max(known(r["a"], r["b"]), default=None), r["b"]),
    "coalesce(b, a, 0) >= 9": lambda r: known(r["b"], r["a"], 0)[0] >= 9,
    "big % 2 = 1": lambda r: r["big"] % 2 == 1,
    "ts::date = '2026-03-29'": lambda r: equal(day(r["ts"]), "2026-03-29"),
    "ts < '2026-03-30'": lambda r: less(day(r["ts"]), "2026-03-30"),
    "paid": lambda r: r["paid"],
    "c <> 'DE'": lambda r: negate(equal(r["c"], "DE")),
    "n > a": lambda r: less(r["a"], r["n"]),
    "age < 30": lambda r: less(r["age"], 30),
    "age > n": lambda r: less(r["n"], r["age"]),
}
NEEDS = {
    "c <> 'DE'": {"join"},
    "n > a": {"join"},
    "age < 30": {"lookup"},
    "age > n": {"join", "lookup"},
}


def make_expression(rng, tables, depth):
    if not depth or rng.random() < 0.3:
        return rng.choice([pair for pair in TESTS.items() if NEEDS.get(pair[0], set()) <= tables])
    (left, first), (right, second) = (make_expression(rng, tables, depth - 1) for _ in "ab")
    return rng.choice(
        [
            (f"({left}) and ({right})", lambda r: both(first(r), second(r))),
            (f"({left}) or ({right})", lambda r: either(first(r), second(r))),
            (f"({left}) and not ({right})", lambda r: both(first(r), negate(second(r)))),
        ]
    )


def make_tables(rng):
    ids = rng.choice([list(range(90)), ["NA", "007", *map(str, range(88))]])
    log = [
        {
            "id": key,
            "m": rng.random(),
            "region": rng.choice(["APAC", "EU", "NA", "007", "7", None]),
            "a": rng.choice([0, 2, 9, 10, 30, None]),
            "b": rng.choice([0.0, 4.0, 10.0, 9.5, math.nan, None]),
            "big": 2**60 + rng.randrange(4),
            "ts": rng.choice([None, *(START + timedelta(hours=x) for x in (0, 1, 24, 25, 47, 48))]),
            "paid": rng.choice([True, False, None]),
            "user": rng.randrange(8),
            "stray": "?" if key == ids[50] else str(rng.randrange(12)),
        }
        for key in ids
    ]
    labels = [{"id": x, "c": rng.choice(["DE", "NA", None]), "n": rng.randrange(12)} for x in ids]
    users = [{"user": user, "age": rng.choice([9, 25, 40, 40, None])} for user in range(8)]
    return log, labels, users


def as_cell(value):
    return value.astimezone(BERLIN).isoformat() if isinstance(value, datetime) else value


def write(rows, form, folder, rng):
    """Return the rows in one form: in one part or several, and sorted by some column or not."""
    name, n_parts = rng.choice(list(rows[0])), rng.choice([1, 3])
    rows = rng.choice([rng.sample(rows, len(rows)), sorted(rows, key=lambda r: str(r[name]))])
    table, size = pa.Table.from_pylist(rows), -(-len(rows) // n_parts)
    if form == "frame":
        return table.to_pandas(integer_object_nulls=True)
    if form == "folders":
        pq.write_to_dataset(table, folder, [x for x in ("region", "c", "age") if x in rows[0]])
        return folder
    folder.mkdir()
    for start in range(0, len(rows), size):
        path, own = folder / f"{start:02}.{form}", rows[start : start + size]
        cells = [{key: as_cell(value) for key, value in row.items()} for row in own]
        if form == "parquet":
            pq.write_table(table[start : start + size], path, row_group_size=10)
        elif form == "delta":
            deltalake.write_deltalake(folder, table[start : start + size], mode="append")
        elif form == "jsonl":
            path.write_text("".join(json.dumps(row) + "\n" for row in cells))
        else:
            with open(path, "w", newline="") as file:
                csv.writer(file).writerows([list(rows[0]), *(row.values() for row in cells)])
    return folder


def check(seed, forms, tmp_path, **engine):
    rng = random.Random(seed)
    log, labels, users = make_tables(rng)
    tables = {name for name in ("join", "lookup") if rng.random() < 0.5}
    sql, test = make_expression(rng, tables, 2)
    fault = rng.choice(
        [None] * 4 + ["stray"] + ["repeated", "unmatched", "drop"] * ("join" in tables)
    )
    options = {"measurements": "m", "by": ["region", "ts:day"], "timezone": "Europe/Berlin"}
    options |= rng.choice([{"where": sql}, {"where": "kept", "columns": {"kept": sql}}])
    refusal = {"stray": r"'\?'", "repeated": "1 key repeats", "unmatched": "no partner"}.get(fault)
    if fault == "stray":
        options["where"] = "stray < a"
    elif fault == "repeated":
        labels, options["where"] = [*labels, labels[7]], None
    elif fault == "unmatched":  # The filter removes nothing, and so excuses nothing.
        labels, options["where"] = labels[9:], "n >= 0"
    elif fault == "drop":
        labels, options["unmatched"] = labels[9:], "drop"

    partners = {row["id"]: row for row in labels}
    joined = [
        row | partners[row["id"]] | users[row["user"]] for row in log if row["id"] in partners
    ]
    kept = [row for row in joined if test(row)]
    segments = Counter((row["region"], day(row["ts"])) for row in kept)
    folders = (tmp_path / str(number) for number in count())
    for form in forms:
        given = dict(options, memory_limit=rng.choice([None, "100kB"]), **engine)
        if "join" in tables:
            given |= {
                "join": {"t": write(labels, rng.choice(FORMS), next(folders), rng)},
                "on": "id",
            }
        if "lookup" in tables:
            given["lookup"] = {"u": (write(users, rng.choice(FORMS), next(folders), rng), "user")}
        data = write(log, form, next(folders), rng)
        if refusal or not kept:
            with pytest.raises(ValueError, match=refusal or "keeps none|No row is left"):
                evaluate(data, **given)
            continue
        whole, *parts = evaluate(data, **given, confidence_level=None).to_dicts()
        assert {tuple(row["segment"].values()): row["n"] for row in parts} == segments, (form, sql)
        assert whole["estimate"] == pytest.approx(sum(row["m"] for row in kept) / len(kept))


@pytest.fixture
def small_batches(monkeypatch):
    """A limit cuts even these few rows into batches, and puts a join's rows into DuckDB."""
    monkeypatch.setattr(
        "skevalopt.offline._request.ReadSpec.rows_within", lambda _, limit: limit // 2500
    )
    monkeypatch.setattr("skevalopt.offline._read._query._database._FEWEST_HELD", 0)
    monkeypatch.setattr("skevalopt.offline._read._query._database._ARROW_SHARE", 0.01)
    monkeypatch.setattr("skevalopt.offline._read._schema._tables._BATCH_ROWS", 16)


@pytest.mark.parametrize("seed", range(N_SEEDS))
def test_on_one_machine(seed, tmp_path, small_batches):
    check(seed, FORMS, tmp_path)


@pytest.mark.parametrize("seed", range(1000, 1000 + N_SEEDS // 2))
def test_on_dask(seed, tmp_path, client):
    check(seed, [FORMS[seed % len(FORMS)]], tmp_path, client=client)
