import bz2
import gzip
import lzma
import os
import sys
import uuid

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import roc_auc_score

from skevalopt.offline import Gate, evaluate
from skevalopt.stats import confidence_interval

OPTIONS = {"label": "y", "scores": "a", "by": "region", "metrics": ["roc_auc", "log_loss"]}
ARGUMENTS = ["--label", "y", "--score", "a", "--by", "region"]
COMPRESS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda data: pa.compress(data, "zstd", asbytes=True),
}


@pytest.fixture(scope="module")
def log(make_log):
    return make_log(300)[["y", "a", "region"]]


@pytest.fixture(scope="module")
def expected(log):
    return evaluate(log, **OPTIONS).to_dicts()


def as_csv(log, **options):
    return log.to_csv(**{"index": False, "lineterminator": "\n", **options})


def with_labels(negative, positive):
    return lambda log: as_csv(log.assign(y=np.where(log.y, positive, negative)))


AS_SAVED = {
    "clean": as_csv,
    "bom": lambda log: "\ufeff" + as_csv(log),
    "crlf": lambda log: as_csv(log, lineterminator="\r\n"),
    "decimal commas": lambda log: as_csv(log, sep=";", decimal=","),
    "quoted decimal commas": lambda log: as_csv(log, decimal=","),
    "tabs": lambda log: as_csv(log, sep="\t"),
    "title": lambda log: "Scores, week 3\n\n" + as_csv(log),
    "padded title": lambda log: "Scores,,\r\n,,\r\n" + as_csv(log, lineterminator="\r\n"),
    "empty rows": lambda log: "\n" + as_csv(log).replace("\n", "\n\n,,\n", 5) + ",,\n\n",
    "mixed line ends": lambda log: as_csv(log).replace("\n", "\r\n", 9),
    "lines of spaces": lambda log: as_csv(log).replace("\n", "\n  \n", 2) + " ",
    "index": lambda log: as_csv(log, index=True),
    "header case": lambda log: as_csv(log, header=[" Y", "A ", "Region"]),
    "spaces": lambda log: as_csv(log).replace(",", ", "),
    "spaces before quotes": lambda log: as_csv(log.assign(t="a,b"), quoting=1).replace(
        '","', '", "'
    ),
    "delimiters at the ends": lambda log: as_csv(log).replace("\n", ",\n").replace(",\n", "\n", 1),
    "some delimiters at the ends": lambda log: as_csv(log).replace("h\n", "h,,\n"),
    "R's write.table": lambda log: as_csv(log, sep=" ", index=True, index_label=False, quoting=2),
    "R with tabs": lambda log: as_csv(log, sep="\t", index=True, index_label=False),
    "all quoted": lambda log: as_csv(log, quoting=1),
    "no last newline": lambda log: as_csv(log).rstrip(),
    "1.0": with_labels("0.0", "1.0"),
    "savetxt": with_labels("0.000000e+00", "1.000000e+00"),
    "minus one": with_labels("-1", "+1"),
    "minus sign": with_labels("\N{MINUS SIGN}1", "1"),
    "TRUE": with_labels("FALSE", "TRUE"),
    "yes": with_labels("no", "Yes"),
}


@pytest.mark.parametrize("form", AS_SAVED)
def test_csv_as_people_save_it(form, log, expected, tmp_path):
    path = tmp_path / "log.csv"
    path.write_bytes(AS_SAVED[form](log).encode())
    assert evaluate(path, **OPTIONS).to_dicts() == expected


def test_segment_names_stay_as_typed(expected):
    names = [row["segment"] and row["segment"]["region"] for row in expected[::2]]
    assert names == [None, "007", "NA", "north"]


@pytest.mark.parametrize("suffix", COMPRESS)
def test_compressed_files_whole_and_cut_off(suffix, log, expected, tmp_path, scratch, command):
    path = tmp_path / f"log.csv.{suffix}"
    data = COMPRESS[suffix](as_csv(log).encode())
    path.write_bytes(data)
    assert evaluate(path, **OPTIONS).to_dicts() == expected
    path.write_bytes(data[:-9])
    assert f"{path} is cut off" in command.error(path, *ARGUMENTS)
    assert not list(scratch.iterdir())


def test_json_lines(log, expected, tmp_path, command):
    path = tmp_path / "log.jsonl"
    frame = pl.from_pandas(log).with_columns(pl.col("y") == 1, other=pl.lit([1, 2]))
    path.write_text(text := frame.rename({"a": "A"}).write_ndjson())
    assert evaluate(path, **OPTIONS).to_dicts() == expected
    path.write_text(text + '{"y": true, "region": "x"}\n')
    assert "column 'a', row 301: the value is missing" in command.error(path, *ARGUMENTS)
    path.write_text(text[:-9])
    assert "cut off" in command.error(path, *ARGUMENTS)


@pytest.mark.parametrize(
    "convert",
    [
        pl.from_pandas,
        lambda log: pl.from_pandas(log).cast({"region": pl.Categorical, "y": pl.Boolean}),
        pa.Table.from_pandas,
        lambda log: pa.concat_tables(map(pa.Table.from_pandas, [log[:7], log[7:]])),
        lambda log: log.astype({"y": "Int8", "a": "Float64", "region": "category"}),
        lambda log: log.astype({"y": "float32", "a": object}),
        lambda log: log.assign(region=pd.Categorical(log.region, ["x", "north", "NA", "007"])),
        lambda log: {name: log[name].to_numpy().repeat(2)[::2] for name in log},
    ],
)
def test_tables(convert, log, expected):
    assert evaluate(convert(log), **OPTIONS).to_dicts() == expected


def test_lists_globs_and_partitioned_folders(log, tmp_path, assert_same):
    expected = evaluate(log, **OPTIONS)
    log[:100].to_parquet(tmp_path / "part-0.parquet", row_group_size=30)
    (tmp_path / "part-1.csv").write_text(as_csv(log[100:][["region", "a", "y"]]))
    (tmp_path / "part-2.csv").write_text(as_csv(log[:0]))
    (tmp_path / "_SUCCESS").touch()
    (tmp_path / "_temporary").mkdir()
    (tmp_path / "_temporary" / "part-3.csv").write_text(as_csv(log[:50]))
    pattern = str(tmp_path / "part-*")
    for data in tmp_path, pattern, tmp_path / "**" / "part-*", [pattern, tmp_path / "part-1.csv"]:
        assert_same(evaluate(data, **OPTIONS), expected)
    log.to_parquet(tmp_path / "hive", partition_cols=["region"])
    assert_same(evaluate(tmp_path / "hive", **OPTIONS), expected)


def test_a_folder_with_unknown_files_is_not_read_in_part(log, tmp_path, command):
    (tmp_path / "one.csv").write_text(as_csv(log))
    (tmp_path / "two.dat").write_text(as_csv(log))
    assert "two.dat is not named as" in command.error(tmp_path, *ARGUMENTS)


@pytest.mark.parametrize("suffix", ["csv", "parquet", "jsonl"])
def test_odd_names_and_paths(suffix, log, expected, tmp_path):
    name = 'modèle "2"; it\'s.*'
    odd = pl.from_pandas(log).rename({"a": name})
    path = tmp_path / f"l'été [1]?.{suffix}"
    with open(path, "wb") as file:
        {"csv": odd.write_csv, "parquet": odd.write_parquet, "jsonl": odd.write_ndjson}[suffix](
            file
        )
    rows = evaluate(path, **{**OPTIONS, "scores": name}).to_dicts()
    assert rows == [{**row, "model": name} for row in expected]


@pytest.mark.parametrize("row", ["1,0.5,Zürich €", "1,0.5,Zürich €,", f"1,{0.5:.200f},Zürich €,"])
@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_encodings(encoding, row, log, tmp_path, command):
    path = tmp_path / "log.csv"
    path.write_text(f"{as_csv(log)}{row}\n", encoding=encoding)
    assert "--encoding" in command.error(path, *ARGUMENTS)
    results = command.json(path, *ARGUMENTS, "--encoding", encoding)["results"]
    assert {"region": "Zürich €"} in [row["segment"] for row in results]


@pytest.mark.parametrize("n_before", [3, 140_000])
@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("1,,x", "column 'a', row {row}: the value is missing"),
        ("1,NaN,x", "column 'a', row {row}: the value is missing"),
        ("1,high,x", "column 'a', row {row}: 'high' is not a plain number"),
        ("1,inf,x", "column 'a', row {row}: the value is infinite"),
        ("NA,0.5,x", "column 'y', row {row}: the value is missing"),
        (
            "2,0.5,x",
            "column 'y', row {row}: scores need two classes, but the log has '0', '1', '2'",
        ),
        ("1,0.", "line {line}: the row has 2 of the header's 3 columns"),
        ("1,0,5,x", "line {line}: the row has more than"),
        ('1,0.5,"x', "line {line}: a quoted value does not end"),
    ],
)
def test_a_bad_row_is_named_wherever_it_comes(row, message, n_before, tmp_path, command):
    path = tmp_path / "log.csv"
    path.write_text("y,a,region\n0,0.1,x\n" + "1,0.5,x\n" * n_before + row + "\n0,0.2,x\n")
    message = message.format(row=n_before + 2, line=n_before + 3)
    assert f"{path}, {message}" in command.error(path, *ARGUMENTS)


def test_a_row_with_only_other_columns_is_not_an_empty_row(tmp_path, command):
    path = tmp_path / "log.csv"
    path.write_text("id,y,a\n1,0,0.1\n,,\n3,,\n4,1,0.5\n")
    assert "row 3: the value is missing" in command.error(path, *ARGUMENTS[:4])


@pytest.mark.parametrize(
    ("text", "mean"),
    [
        ("y;p\n0;1,234\n0;2\n", 1.617),
        ("y\tp\n0\t1,234\n0\t0,5\n", 0.867),
        ("y;p\n0;1.234\n0;0.5\n", 0.867),
        ('y,p\n0,"1,234"\n0,2\n', None),
        ("y;p\n0;1.234\n0;900\n", None),
        ("y;p\n0;1.234\n0;0,5\n", None),
        ("y;p\n0;1,234\n0;0.5\n", None),
    ],
)
def test_thousands_separators_are_never_guessed(text, mean, tmp_path, command):
    path = tmp_path / "log.csv"
    path.write_text(text)
    arguments = [path, "--label", "y", "--prediction", "p", "--metric", "mean_absolute_error"]
    if mean is None:
        assert "column 'p', row 1: '1" in command.error(*arguments)
    else:
        assert command.json(*arguments)["results"][0]["estimate"] == pytest.approx(mean)


def test_bad_files(log, tmp_path, command):
    path = tmp_path / "log.csv"
    assert "no file or folder matches" in command.error(path, *ARGUMENTS)
    for text, message in [
        ("", "is empty"),
        ("y,a,region\n", "no rows"),
        (
            "Title\ny;score;region\n1;0,5;x\n",
            "no column 'a'. Its columns are: 'y', 'score', 'region'",
        ),
        ("y,a,a,region\n1,0.5,0.2,x\n", "2 columns named 'a'"),
    ]:
        path.write_text(text)
        assert message in command.error(path, *ARGUMENTS)


def test_bad_parquet(log, tmp_path, command):
    path = tmp_path / "log.parquet"
    pq.write_table(pa.Table.from_pandas(log.assign(a=log.a.mask(log.index == 250))), path, 100)
    assert f"{path}, column 'a', row 251: the value is missing" in command.error(path, *ARGUMENTS)
    path.write_bytes(path.read_bytes()[:-100])
    assert f"{path} is cut off" in command.error(path, *ARGUMENTS)


@pytest.mark.parametrize(
    ("column", "values", "message"),
    [
        ("w", [1, -1, 1], "column 'w', row 1: the weight is negative"),
        ("w", [0, 0, 0], "all zero"),
        ("g", ["u", "v", None], "column 'g', row 2: the value is missing"),
        ("y", [1, None, 0], "column 'y', row 1: the value is missing"),
        ("y", pa.array([1, np.nan, 1], pa.float32()), "column 'y', row 1: the value is missing"),
        ("a", [0, 2**60, 2**60 + 1], "column 'a', row 1: whole scores from 2"),
        ("a", 0.5, "column 'a' cannot be read"),
        ("g", pl.Series([object()] * 3, dtype=pl.Object), "column 'g' cannot be read"),
        ("y", [1, "x", 0], "column 'y' cannot be read"),
        ("y", [0.2, 0.4, 0.3], "0.2 is not a class"),
        ("a", [[0.1], [0.2], [0.3]], "column 'a' has type list"),
        ("a", [0.1], "differ in length"),
    ],
)
def test_bad_columns(column, values, message):
    table = {"y": [0, 1, 0], "a": [0.1, 0.2, 0.3], "w": [1, 1, 1], "g": [1, 2, 3], column: values}
    with pytest.raises(ValueError, match=message):
        evaluate(table, label="y", scores="a", weight="w", groups="g")


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize(
    "top",
    [
        '"Scores\nweek 3",,,{end}id,y,a,region',
        '\ufeff"Scores\n\nweek 3"{end}id,y,a,region',
        '"Week 3" scores{end}id,y,a,region',
        '"Week 3{end}"id","y","a","region"',
        "Scores{end}{end}id,y,a,region",
        "Scores\n\n{end}id,y,a,region",
        '"row\nnumber",y,a,region',
        '"row" number,y,a,region',
        '\ufeff"row, number","y","a","region"',
    ],
)
def test_quotes_at_the_top_cost_no_row(top, line_end, log, expected, tmp_path):
    rows = as_csv(log, index=True, header=False, lineterminator=line_end)
    path = tmp_path / "log.csv"
    path.write_bytes(data := (top.format(end=line_end) + line_end + rows).encode())
    assert evaluate(path, **OPTIONS).to_dicts() == expected
    assert path.read_bytes() == data


@pytest.mark.parametrize("bom", ["", "\ufeff"])
def test_a_repeated_header_is_not_a_row_of_classes(bom, tmp_path, command):
    path = tmp_path / "log.csv"
    arguments = path, "--label", "y", "--prediction", "p"
    path.write_bytes(f"{bom}y,p\ncat,cat\ndog,cat\n".encode() * 2)
    assert "row 3: the row repeats the header" in command.error(*arguments)
    path.write_text("y,p\ny,y\np,p\np,y\ny,y\n")
    assert command.json(*arguments)["results"][0]["estimate"] == 0.75


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[{"y": 0, "a": 0.1},\n{"y": 1, "a": 0.3},\n', "is cut off"),
        ('{"y": 0, "a": 0.1}\n3\n', "line 2: the line is not a JSON object"),
        ('{"y": 0, "a": 0.1, "a": 0.2}\n', 'line 1: the object has the key "a" twice'),
        ("\n\n", "no rows"),
    ],
)
def test_bad_json(text, message, tmp_path, command):
    path = tmp_path / "log.json"
    path.write_text(text)
    assert message in command.error(path, *ARGUMENTS[:4])


@pytest.mark.parametrize("writer", ["csv", "parquet", "ndjson"])
def test_a_folder_names_only_columns_that_the_file_lacks(writer, log, expected, tmp_path):
    folder = tmp_path / "a=0.5" / "region=all"
    folder.mkdir(parents=True)
    path, frame = folder / f"log.{writer}", pl.from_pandas(log)
    getattr(frame, f"write_{writer}")(path)
    assert evaluate(path, **OPTIONS).to_dicts() == expected
    getattr(frame.drop("region"), f"write_{writer}")(path)
    row = evaluate(path, **OPTIONS).to_dicts()[2]
    assert row["segment"] == {"region": "all"}
    assert row["estimate"] == pytest.approx(roc_auc_score(log.y, log.a))


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_a_parquet_path_that_is_not_utf8(log, expected, tmp_path):
    path = tmp_path / os.fsdecode(b"caf\xe9.parquet")
    path.write_bytes(log.to_parquet())
    assert evaluate(path, **OPTIONS).to_dicts() == expected


@pytest.mark.parametrize(
    ("column", "names"),
    [
        (pd.cut([1, 1, 7, 20], [0, 5, 10]), ["(0, 5]", "(5, 10]", None]),
        (pd.period_range("2024-01", periods=2, freq="M").repeat(2), ["2024-01", "2024-02"]),
        (pd.to_timedelta([1, 1, 2, 2], "D"), ["1 days 00:00:00", "2 days 00:00:00"]),
        (np.round([-0.2, 0.2, 0.9, 1.1]), ["0", "1"]),
        (np.float32([0.1, 0.1, np.nan, np.nan]), ["0.1", None]),
    ],
)
def test_segments_that_pandas_makes(column, names):
    table = pd.DataFrame({"y": [0, 1, 0, 1], "a": [0.1, 0.4, 0.5, 0.9], "region": column})
    rows = evaluate(table, **OPTIONS).to_dicts()[2::2]
    assert [row["segment"]["region"] for row in rows] == names
    assert [row["n"] for row in rows] == table.groupby("region", dropna=False).size().tolist()


@pytest.mark.parametrize("kind", [pa.binary(), pa.binary(16), "uuid"])
def test_clusters_named_by_bytes(kind, log, tmp_path):
    if kind == "uuid" and not hasattr(pa, "uuid"):
        pytest.skip("this PyArrow has no UUID type")
    users = np.arange(len(log)) % 30
    ids = [uuid.uuid5(uuid.NAMESPACE_OID, str(user)).bytes for user in users]
    column = pa.array(ids, pa.uuid() if kind == "uuid" else kind)
    pq.write_table(pa.table({"y": log.y, "a": log.a, "user": column}), tmp_path / "log.parquet")
    row = evaluate(tmp_path / "log.parquet", label="y", scores="a", groups="user").to_dicts()[0]
    interval = confidence_interval("roc_auc", log.y, log.a, groups=users)
    assert (row["low"], row["high"]) == pytest.approx((interval.low, interval.high))


@pytest.mark.parametrize("form", ["table", "integers", "csv", "jsonl", "parquet"])
def test_in_a_ranked_list_a_missing_score_is_an_item_not_returned(form, tmp_path):
    data = {"y": [0, 1, 0, 1], "q": [1] * 4, "s": pa.array([2, None, np.nan, -np.inf])}
    path = tmp_path / f"log.{form}"
    if form == "integers":
        data["s"] = [2, None, None, None]
    elif form == "parquet":
        pq.write_table(pa.table(data), path)
    elif form == "csv":
        path.write_text("y,q,s\n0,1,2\n1,1,\n0,1,NA\n1,1,-inf\n")
    elif form == "jsonl":
        ends = ', "s": 2', "", ', "s": null', ', "s": NaN'
        path.write_text("".join(f'{{"y": {i % 2}, "q": 1{x}}}\n' for i, x in enumerate(ends)))
    data, options = path if path.exists() else data, {"label": "y", "scores": "s"}
    with pytest.raises(ValueError, match="the value is missing"):
        evaluate(data, **options)
    with pytest.raises(ValueError, match=r"row [12]: .* not returned.* roc_auc needs a score"):
        evaluate(data, **options, query="q", metrics="roc_auc")
    with pytest.raises(ValueError, match="row 1: the value is infinite"):
        evaluate({"y": [0, 1], "q": [1, 1], "s": [None, np.inf]}, **options, query="q")
    # Only the first item is returned, and it is not relevant.
    assert {row["estimate"] for row in evaluate(data, **options, query="q").to_dicts()} == {0}


def test_a_ranker_that_returns_nothing_fails_its_gate():
    y = np.tile([0, 1, 0, 2], 50)
    log = {"y": y, "q": np.arange(200) // 4, "old": np.arange(200) % 7, "new": [None] * 200}
    report = evaluate(log, label="y", scores=["old", "new"], baseline="old", query="q")
    assert {row["estimate"] for row in report.to_dicts() if row["model"] == "new"} == {0}
    assert report.check(Gate("grouped_ndcg", no_worse_by=0.05)).status == "fail"


@pytest.mark.parametrize("suffix", ["csv", "csv.gz"])
@pytest.mark.parametrize("row", ['1,0.5,"x"', "1,0.5,x,", "", "1,NA,y", "1,0,5,x", "1,high,x"])
def test_the_careful_reader_takes_over_at_any_row(row, suffix, tmp_path, monkeypatch):
    def outcome():
        try:
            return evaluate(path, **OPTIONS, where="region <> 'y'").to_dicts()
        except ValueError as error:
            return str(error)

    rows = "".join(f"{i % 2},0.{i + 1}, x\r\n" for i in range(50))
    data = f"Title\r\ny,a,region\r\n{rows}{row}\r\n{rows.strip()}".encode()
    (path := tmp_path / f"log.{suffix}").write_bytes(
        gzip.compress(data) if "gz" in suffix else data
    )
    expected = outcome()
    assert expected[0]["n"] in (100, 101) if isinstance(expected, list) else " 5" in expected
    monkeypatch.setattr("skevalopt.offline._read._formats._unquoted._RUN_BYTES", 100)
    assert outcome() == expected


def test_a_late_word_among_the_scores_of_json(tmp_path):
    lines = ['{"y": 1, "a": 0.5, "ok": 1}'] * 300_000 + ['{"y": 0, "a": "none", "ok": 0}']
    (path := tmp_path / "log.jsonl").write_text("\n".join([*lines, lines[0]]))
    options = {"label": "y", "scores": "a", "metrics": "brier_score"}
    assert evaluate(path, **options, where="ok = 1").to_dicts()[0]["n"] == 300_001
    with pytest.raises(ValueError, match="row 300001: 'none' is not a plain number"):
        evaluate(path, **options)
