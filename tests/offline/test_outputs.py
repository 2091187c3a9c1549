import csv
import io
import json
import os
import pickle
import subprocess
import sys
from html.parser import HTMLParser

import numpy as np
import pytest
from sklearn.calibration import calibration_curve
from sklearn.metrics import roc_curve

from skevalopt.offline import evaluate
from skevalopt.offline._command import main

ODD = ["<script>alert(1)</script>", "[bold]x[/red]", "=1+1", '\x1b[2J"\r']
ARGUMENTS = ["--label", "y", "--score", "a", "--score", "b", "--baseline", "a", "--by", "region"]
OPTIONS = {"label": "y", "scores": ["a", "b"], "baseline": "a", "by": "region"}


@pytest.fixture(scope="module")
def log(make_log):
    return make_log(400)


@pytest.fixture(scope="module")
def report(log):
    return evaluate(log, **OPTIONS)


@pytest.fixture
def path(log, tmp_path):
    log.to_parquet(tmp_path / "log.parquet")
    return tmp_path / "log.parquet"


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.text += data


def test_json(report, path, command):
    expected = {
        "format_version": 1,
        "results": report.to_dicts(),
        "differences": report.differences,
        "notes": list(report.notes),
    }
    assert json.loads(report.to_json()) == expected == command.json(path, *ARGUMENTS)
    assert " ".join(report.to_dicts()[0]) == "model segment metric estimate low high n caveats"
    keys = "model baseline segment metric estimate low high pvalue caveats"
    assert " ".join(report.differences[0]) == keys


def test_csv(report, path, command):
    rows = list(csv.DictReader(io.StringIO(command.output(path, *ARGUMENTS, "--format", "csv"))))
    expected = report.to_dicts() + report.differences
    assert [float(row["estimate"]) for row in rows] == [row["estimate"] for row in expected]
    assert {row["segment"] for row in rows} == {"", "region=007", "region=NA", "region=north"}


def test_frames_text_and_pickle(report):
    frame = report.to_frame()
    assert frame.estimate.tolist() == [row["estimate"] for row in report.to_dicts()]
    assert set(frame.region.dropna()) == {"007", "NA", "north"}
    assert set(report.differences.to_frame().baseline) == {"a"}
    assert "region=007" in repr(report)
    assert pickle.loads(pickle.dumps(report)).to_html() == report.to_html()


def test_table(report, path, command):
    row = report.to_dicts()[0]
    table = command.output(path, *ARGUMENTS)
    assert f"{row['estimate']:.4f} [{row['low']:.4f}, {row['high']:.4f}]" in table
    assert "Each model minus 'a'" in table
    assert "[0." not in command.output(path, *ARGUMENTS, "--no-intervals")


def test_a_perfect_score_has_as_many_decimals_as_the_others(tmp_path, command):
    (tmp_path / "log.csv").write_text("y,a\n0,0.1\n1,0.9\n")
    assert " 1.0000 [" in command.output(tmp_path / "log.csv", *ARGUMENTS[:4])


def test_page_is_self_contained(report):
    page = Page(report.to_html())
    assert page.tags.count("polyline") == 6
    assert {"table", "circle"} <= set(page.tags)
    assert not {"src", "href"} & page.attributes


@pytest.mark.parametrize("memory_limit", [None, "200kB"])
def test_curves_lie_on_scikit_learns(memory_limit, make_log):
    log = make_log(5000)
    curves = evaluate(log, label="y", scores="a", memory_limit=memory_limit)._numbers.curves["a"]
    exact = np.column_stack(roc_curve(log.y, log.a, drop_intermediate=False)[:2])
    drawn = np.column_stack(curves.roc)
    assert len(drawn) > 100
    assert drawn[[0, -1]].tolist() == [[0, 0], [1, 1]]
    assert {*map(tuple, drawn.round(12))} <= {*map(tuple, exact.round(12))}
    np.testing.assert_allclose(curves.calibration[::-1], calibration_curve(log.y, log.a, n_bins=10))


def test_names_stay_text(log, tmp_path, command):
    odd = log.assign(**dict.fromkeys(ODD, log.a), **{"@by": np.resize(ODD, len(log))})
    odd.to_parquet(path := tmp_path / "log.parquet")
    arguments = [path, "--label", "y", "--by", "@by", *(f"--score={name}" for name in ODD)]
    table = command.output(*arguments, "--baseline", ODD[0], "--html", tmp_path / "page.html")
    assert ODD[1] in table
    assert "\x1b" not in table
    page = Page((tmp_path / "page.html").read_text(encoding="utf-8"))
    assert "script" not in page.tags
    assert f"@by={ODD[0]}" in page.text
    rows = list(csv.reader(io.StringIO(command.output(*arguments, "--format", "csv"))))
    assert {row[0] for row in rows[1:]} == {*ODD[:2], "'=1+1", ODD[3]}
    assert {row[2][:5] for row in rows[1:]} == {"", "'@by="}


def test_a_failed_write_leaves_the_old_file(report, tmp_path, monkeypatch):
    def fail(descriptor):
        raise OSError(28, "No space left on device")

    (target := tmp_path / "page.html").write_text("old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match=r"No space.*page\.html"):
        report.to_html(target)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_destinations(path, report, command):
    assert "is part of the log" in command.error(path, *ARGUMENTS, "--output", path)
    assert "cannot be written" in command.error(path, *ARGUMENTS, "--html", path / "page.html")
    target = path.with_name("report.csv")
    assert "both name" in command.error(path, *ARGUMENTS, "--output", target, "--html", target)
    assert command.output(path, *ARGUMENTS, "--format", "csv", "--output", target) == ""
    assert target.read_text() == report.to_csv()


def test_progress_shows_on_a_terminal(path, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert main(["evaluate", str(path), *ARGUMENTS, "--format", "json"]) == 0
    output, errors = capsys.readouterr()
    assert "Reading rows" in errors
    assert json.loads(output)["format_version"] == 1


def test_help_lists_the_metrics(capsys):
    with pytest.raises(SystemExit):
        main(["evaluate", "--help"])
    assert "average_precision" in capsys.readouterr().out


def test_the_extra_is_loaded_late_and_named_when_missing(path):
    program = """
import sys
sys.modules.update(dict.fromkeys(["duckdb", "pyarrow", "rich", "jinja2", "dask", "distributed"]))
sys.modules["pandas"] = None
from skevalopt.offline._command import main
sys.exit(main())
"""
    command = [sys.executable, "-P", "-c", program, "evaluate", path, *ARGUMENTS]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1
    assert result.stderr.count("\n") == 1
    assert 'pip install "skevalopt[offline]"' in result.stderr
