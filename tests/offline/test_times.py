"""Times as other programs write them, and the zones in which they count."""

from datetime import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from skevalopt import evaluate


def report_of(times, unit="hour", **options):
    data = times
    if not hasattr(times, "exists"):
        data = {"y": np.arange(len(times)) % 2, "a": np.full(len(times), 0.5), "ts": times}
    options |= {"slices": [f"ts:{unit}"], "metrics": "brier_score", "confidence_level": None}
    return evaluate(data, label="y", scores="a", **options)


def sizes(*arguments, **options):
    rows = report_of(*arguments, **options).to_dicts()[1:]
    return {next(iter(row["segment"].values())): row["n"] for row in rows}


SPELLINGS = {
    "2026-03-14 20:00": [
        "2026-03-14 08:00:00.000000 PM +00:00",
        "2026-03-14 8:59pm",
        "2026-03-14 12:00:00.000 -0800",
        "2026-03-14 12:59:59.9999999 -0800 PST",
        "2026-03-15T01:30:00+05:30[Asia/Kolkata]",
        "2026-03-14T20:00:00,5Z",
        "20260314T203000Z",
        "2026/3/14 20:10",
        "14/03/2026 20:10",
        "3/14/2026, 8:10:00\u202fPM",
        "14/Mar/2026:21:00:00 +0100",
        "Sat, 14 Mar 2026 20:00:00 GMT",
        "Sat Mar 14 2026 21:00:00 GMT+0100 (Central European Standard Time)",
        "March 14th, 2026 at 8:00 p.m.",
    ],
    "2026-03-14 00:00": [
        *("2026/03/14", "2026.03.14", "14 Mar 2026", "14-MAR-2026", "14MAR2026", "14.03.2026"),
        "2026-03-14 12:30 AM",
    ],
    "2026-03-14 12:00": ["2026-03-14 12:30 PM", "2026-03-14T12", "2026-03-14T1230"],
    "9999-12-31 23:00": ["9999-12-31 23:59:59"],
    None: ["", "NaT", "NULL"],
}


def test_spellings_with_one_meaning():
    for hour, texts in SPELLINGS.items():
        for text in texts:
            assert sizes([text]) == {hour: 1}, text
    mixed = [text for texts in SPELLINGS.values() for text in texts]
    assert sizes(mixed) == {hour: len(texts) for hour, texts in SPELLINGS.items()}


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("03/04/2026", "time_format .*'%d/%m/%Y'"),
        ("03.04.2026 10:30", "time_format .*'%d.%m.%Y %H:%M'"),
        ("14/03/26", "time_format .*'%d/%m/%y'"),
        ("2026-03-14 20:00 CST", "no day, time or zone"),
        ("2026-03-14 20:00 AM", "no day, time or zone"),
        ("2026-03-14 25:00", "no day, time or zone"),
        ("20260314", "epoch_s, epoch_ms or %Y%m%d"),
    ],
)
def test_spellings_with_two_meanings_or_none(text, advice):
    with pytest.raises(ValueError, match=f"column 'ts', row 1: .*{advice}"):
        sizes(["2026-03-14", text])


@pytest.mark.parametrize(
    ("value", "pattern", "hour"),
    [
        ("03/04/2026", "%d/%m/%Y", "2026-04-03 00:00"),
        ("03/04/26 8:15 PM", "%m/%d/%y %I:%M %p", "2026-03-04 20:00"),
        ("03/04/2026 00:15:00.25 +0100", "%d/%m/%Y %H:%M:%S.%f %z", "2026-04-02 23:00"),
        ("2026-04-03T10:00", "%d/%m/%Y", "2026-04-03 10:00"),
        (20260403, "%Y%m%d", "2026-04-03 00:00"),
        (1772326799, "%s", "2026-03-01 00:00"),
        ("1772326800000", "epoch_ms", "2026-03-01 01:00"),
        (1772326799_999_999_999, "epoch_ns", "2026-03-01 00:00"),
    ],
)
def test_time_format(value, pattern, hour):
    assert sizes([value, None], time_format=pattern) == {hour: 1, None: 1}
    where = f"ts >= '{hour}' and ts < timestamp '{hour}' + interval 1 hour"
    assert sizes([value, None], time_format=pattern, where=where) == {hour: 1}


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        (["03/04/2026", "03/14/2026"], {"time_format": "%d/%m/%Y"}, "row 1: .* does not fit"),
        (["03/04/26"], {"time_format": "%d/%m/%Y"}, "does not fit"),
        (["30/02/2026"], {"time_format": "%d/%m/%Y"}, "does not fit"),
        ([1772326800000], {"time_format": "epoch_s"}, "check the unit"),
        (["x"], {"time_format": "%Y %I:%M"}, "misread the afternoon"),
        (["x"], {"time_format": "dd/MM/yyyy"}, "has no year"),
        (["x"], {"time_format": "%Y %Q"}, "cannot be used"),
        (["x"], {"timezone": "Europe/Berln"}, "did you mean 'Europe/Berlin'"),
    ],
)
def test_bad_formats_and_zones(values, options, message):
    with pytest.raises(ValueError, match=message):
        sizes(values, **options)


@pytest.mark.parametrize("zone", ["Europe/Berlin", "Asia/Kolkata", "America/Los_Angeles"])
def test_periods_in_a_zone_equal_those_of_pandas(zone):
    times = pd.Series(pd.date_range("2026-03-01", periods=300, freq="247min", tz="Asia/Tokyo"))
    for unit, pattern in ("hour", "%Y-%m-%d %H:00"), ("day", "%Y-%m-%d"):
        expected = times.dt.tz_convert(zone).dt.strftime(pattern).value_counts().to_dict()
        for stored in times, times.astype(str), times.dt.strftime("%d %b %Y %I:%M %p %z"):
            assert sizes(stored, unit, timezone=zone) == expected


def test_the_report_names_the_zone():
    zoned, plain = "2026-03-01T23:30Z", "2026-03-01T23:30"
    assert "count in UTC" in report_of([zoned]).notes[0]
    assert "count in Asia/Tokyo" in report_of([zoned], timezone="Asia/Tokyo").notes[0]
    assert "have no zone" in report_of([plain], timezone="Asia/Tokyo").notes[0]
    assert report_of([plain]).notes == ()
    assert sizes([zoned, plain], "day", timezone="Asia/Tokyo") == {"2026-03-01": 1, "2026-03-02": 1}


def test_far_dates_as_spark_writes_them(tmp_path):
    times = [datetime(1, 1, 1), datetime(2026, 3, 1, 23, 30), datetime(9999, 12, 31)]
    table = pa.table({"y": [0, 1, 0], "a": [0.5] * 3, "ts": times})
    with pq.ParquetWriter(
        path := tmp_path / "log.parquet", table.schema, use_deprecated_int96_timestamps=True
    ) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata({"org.apache.spark.version": "3.5.0"})
    assert list(sizes(path, "day")) == ["0001-01-01", "2026-03-01", "9999-12-31"]
    assert sizes(path, "day", timezone="Asia/Tokyo", where="year(ts) = 2026") == {"2026-03-02": 1}
