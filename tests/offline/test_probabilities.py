"""Logs with a probability for each class."""

from functools import partial

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.special import softmax
from sklearn import metrics as sk

from skevalopt import evaluate
from skevalopt.offline import Report
from skevalopt.stats import compare_predictions, confidence_interval

CLASSES = ["fox", "cat", "émeu", "dog"]
SORTED = sorted(CLASSES)
MODELS = {"label": "kind", "probabilities": {"old": "p_old_", "new": "p_"}, "baseline": "old"}


def matrix(log, start="p_"):
    return log[[start + name for name in SORTED]].to_numpy()


def of_top(function, **options):
    return lambda y, p, **weights: function(
        y, np.take(SORTED, p.argmax(axis=1)), **options, **weights
    )


def top_class_gap(y, p, sample_weight):
    weights = np.ones(len(y)) if sample_weight is None else np.asarray(sample_weight)
    top, is_hit = p.max(axis=1), np.take(SORTED, p.argmax(axis=1)) == np.asarray(y)
    bins = np.searchsorted(np.linspace(0, 1, 11)[1:-1], top)
    return abs(np.bincount(bins, weights * (is_hit - top))).sum() / weights.sum()


def brier(y, p, sample_weight):
    return np.average(
        ((p - np.equal.outer(list(y), SORTED)) ** 2).sum(axis=1), weights=sample_weight
    )


REFERENCES = {
    "log_loss": sk.log_loss,
    "brier_score": brier,
    "top_k_accuracy(k=3)": partial(sk.top_k_accuracy_score, k=3),
    "accuracy": of_top(sk.accuracy_score),
    "f1_macro": of_top(sk.f1_score, average="macro"),
    "roc_auc_ovr": partial(sk.roc_auc_score, multi_class="ovr"),
    "roc_auc_ovr_weighted": partial(sk.roc_auc_score, multi_class="ovr", average="weighted"),
    "average_precision": sk.average_precision_score,
    "calibration_error": top_class_gap,
}


@pytest.fixture(scope="module")
def log(make_log):
    log, rng = make_log(1500), np.random.default_rng(1)
    is_own = np.equal.outer(log.kind.tolist(), CLASSES)
    for start, skill in ("p_", 1.5), ("p_old_", 1):
        logits = skill * is_own + rng.normal(size=is_own.shape)
        log[[start + name for name in CLASSES]] = softmax(logits, axis=1)
    return log


@pytest.mark.parametrize("weight", [None, "w"])
def test_estimates_equal_the_references(log, weight):
    options = {"weight": weight, "by": "region", "confidence_level": None}
    for row in evaluate(log, **MODELS, metrics=list(REFERENCES), **options).to_dicts():
        own = log if row["segment"] is None else log[log.region == row["segment"]["region"]]
        shares = matrix(own, MODELS["probabilities"][row["model"]])
        expected = REFERENCES[row["metric"]](own.kind, shares, sample_weight=weight and own[weight])
        assert row["estimate"] == pytest.approx(expected), row


@pytest.mark.parametrize("metric", ["roc_auc_ovr", "roc_auc_ovo_weighted", "log_loss"])
def test_intervals_equal_those_of_arrays(log, metric):
    report = evaluate(log, **MODELS, metrics=metric, groups="day", by="region")
    own = log[log.region == "NA"]
    options = {"groups": own.day}
    single = confidence_interval(metric, own.kind, matrix(own), **options)
    paired = compare_predictions(metric, own.kind, matrix(own), matrix(own, "p_old_"), **options)
    for rows, expected in (report.to_dicts(), single), (report.differences, paired):
        (row,) = (x for x in rows if (x["model"], x["segment"]) == ("new", {"region": "NA"}))
        assert (row["low"], row["high"]) == pytest.approx((expected.low, expected.high))


@pytest.mark.parametrize("average", ["macro", "weighted"])
@pytest.mark.parametrize("pairing", ["ovr", "ovo"])
def test_the_error_of_a_mean_area_is_that_of_its_slopes(log, pairing, average):
    own = log[:60]
    codes, shares = np.searchsorted(SORTED, own.kind), matrix(own)
    wins = np.sign(shares[:, None] - shares[None]) / 2 + 0.5

    def mean_area(weights):
        by_class = (codes == np.arange(4)[:, None]) * weights
        pairs = [(k, by_class[j]) for k in range(4) for j in range(4) if j != k]
        if pairing == "ovr":
            pairs = [(k, weights - by_class[k]) for k in range(4)]
        areas = [by_class[k] @ wins[:, :, k] @ x / by_class[k].sum() / x.sum() for k, x in pairs]
        sizes = [by_class[k].sum() + (pairing == "ovo") * x.sum() for k, x in pairs]
        return np.average(areas, weights=sizes if average == "weighted" else None)

    slopes = [(mean_area(1 + x) - mean_area(1 - x)) / 2e-5 for x in 1e-5 * np.eye(60)]
    metric = f"roc_auc_{pairing}" + "_weighted" * (average == "weighted")
    error = confidence_interval(metric, own.kind, shares).standard_error
    assert error == pytest.approx(np.sqrt(np.sum(np.square(slopes)) * 60 / 59), rel=1e-6)


@pytest.mark.parametrize(
    ("engine", "design"), [("disk", {}), ("disk", {"weight": "w", "groups": "day"}), ("dask", {})]
)
def test_engines_agree(engine, design, log, assert_same, request, scratch):
    metrics = ["roc_auc_ovr", "log_loss", "f1_macro"]
    if engine == "disk":
        metrics += ["roc_auc_ovo_weighted", "calibration_error", "d2_log_loss_score"]
    options = MODELS | design | {"metrics": metrics, "by": "region" if engine == "disk" else None}
    if engine == "disk":
        report = evaluate(log, **options, memory_limit="400kB")
        assert not any(scratch.iterdir())
    else:
        report = evaluate(
            dd.from_pandas(log, 2), **options, client=request.getfixturevalue("client")
        )
    assert_same(report, expected := evaluate(log, **options))
    np.testing.assert_allclose(report.confusion_matrices["new"], expected.confusion_matrices["new"])


def test_a_segment_averages_over_the_classes_that_it_has(log):
    log = log.assign(part=np.where(log.kind == "cat", "cats", "others"))
    rows = evaluate(log, **MODELS, metrics="roc_auc_ovr", by="part").to_dicts()
    own = log[log.kind != "cat"]
    areas = [sk.roc_auc_score(own.kind == x, own[f"p_{x}"]) for x in set(own.kind)]
    assert [rows[3]["estimate"], rows[5]["estimate"]] == [None, pytest.approx(np.mean(areas))]
    assert rows[5]["low"] < np.mean(areas) < rows[5]["high"]


def test_every_layout_gives_the_same_report(log, tmp_path, assert_same, command):
    expected = evaluate(log, label="kind", probabilities={"m": {x: f"p_{x}" for x in CLASSES}})
    shares = log[[f"p_{name}" for name in CLASSES]].to_numpy()
    lists = pd.DataFrame({"kind": log.kind, "m": shares.tolist()})
    lists.to_csv(tmp_path / "log.csv")
    lists.to_parquet(tmp_path / "log.parquet")
    lists.to_json(tmp_path / "log.jsonl", orient="records", lines=True, double_precision=15)
    tables = (
        lists,
        {"kind": log.kind, "m": shares},
        pl.DataFrame({"kind": [*log.kind], "m": shares}),
    )
    for data in (*tables, *tmp_path.iterdir()):
        assert_same(
            evaluate(data, label="kind", probabilities={"m": "m"}, classes=CLASSES), expected
        )
    arguments = tmp_path / "log.parquet", "--label=kind", "--probabilities=m=m"
    assert (
        command.json(*arguments, "--classes", ",".join(CLASSES))["results"] == expected.to_dicts()
    )
    assert "name their classes" in command.error(*arguments)


def test_whole_numbers_as_classes_keep_their_order():
    rng = np.random.default_rng(0)
    y, shares = rng.choice([2, 10, -1], 200), rng.dirichlet([1, 1, 1], 200)
    data = {"y": y, "p-1": shares[:, 0], "p2": shares[:, 1], "p10": shares[:, 2]}
    report = evaluate(data, label="y", probabilities={"m": "p"}, metrics="log_loss")
    assert report.to_dicts()[0]["estimate"] == pytest.approx(sk.log_loss(y, shares))
    assert report.classes == ("-1", "2", "10")


@pytest.mark.parametrize(("names", "positive"), [([0, 1], None), (["spam", "ham"], "ham")])
def test_two_classes_are_measured_as_scores(log, names, positive, assert_same):
    data = {
        "y": np.take(names, log.y),
        f"p{names[0]}": 1 - log.a,
        f"p{names[1]}": log.a,
        "m": log.a,
    }
    report = evaluate(data, label="y", probabilities={"m": "p"}, pos_label=positive)
    assert_same(report, expected := evaluate(data, label="y", scores="m", pos_label=positive))
    for kind in "roc", "calibration":
        curves = (getattr(x._numbers.curves["m"], kind) for x in (report, expected))
        np.testing.assert_allclose(*curves)


@pytest.mark.parametrize("weight", [None, "w"])
def test_tables_by_class(log, weight, tmp_path):
    report = evaluate(log, **MODELS, predictions="kind_a", weight=weight)
    report.to_json(path := tmp_path / "report.json")
    weights = {"sample_weight": weight and log[weight]}
    for each in report, Report.from_json(path):
        assert list(each.classes) == SORTED
        for model, found in ("kind_a", log.kind_a), ("new", np.take(SORTED, matrix(log).argmax(1))):
            expected = sk.confusion_matrix(log.kind, found, **weights)
            np.testing.assert_allclose(each.confusion_matrices[model], expected)
            rows = each.by_class.to_frame().query("model == @model")
            expected = sk.precision_recall_fscore_support(log.kind, found, **weights)
            np.testing.assert_allclose(rows[["precision", "recall", "f1", "support"]].T, expected)
    assert "By class" in repr(report) and "Calibration of the top class" in report.to_html()


@pytest.mark.parametrize("decimals", [2, 3])
def test_rounded_probabilities_are_accepted(log, decimals):
    assert evaluate(log.round(decimals), **MODELS).differences[0]["outcome"] == "better"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"kind": "wolf"}, r"row 7: 'old' has no probability for the class 'wolf'"),
        (
            dict.fromkeys([f"p_{x}" for x in CLASSES], 0.23),
            r"row 7: .*'p_fox'.* sum to 0.92, not 1",
        ),
        ({"p_cat": 1.5}, r"column 'p_cat', row 7: 1.5 is no probability"),
        ({"p_cat": np.nan}, r"column 'p_cat', row 7: the value is missing"),
    ],
)
def test_a_bad_row_is_named(log, change, message):
    log = log.copy()
    log.loc[7, list(change)] = list(change.values())
    with pytest.raises(ValueError, match=message):
        evaluate(log, **MODELS)


@pytest.mark.parametrize(
    ("row", "message"),
    [([0.5, 0.5], "has 2 numbers"), (None, "missing"), ([0.5, None, 0.5], "missing")],
)
def test_a_bad_list_is_named(row, message):
    data = {"y": ["a", "b", "c"], "m": [[0.2, 0.3, 0.5], [0.2, 0.3, 0.5], row]}
    with pytest.raises(ValueError, match=f"row 2: .*{message}"):
        evaluate(data, label="y", probabilities="m", classes=["a", "b", "c"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"probabilities": {"m": "q_"}}, "neither a column nor the start"),
        ({"probabilities": {"m": {"cat": "p_cat", "dog": "p_cat"}}}, "1 distinct columns for 2"),
        ({"probabilities": {"m": "p_old_", "n": {"cat": "a", "dog": "b"}}}, "Only one of"),
        ({"probabilities": {"m": "p_old_"}, "scores": "a"}, "do not go together"),
        ({"probabilities": {"m": "p_old_"}, "metrics": "roc_auc"}, "roc_auc_ovr"),
        ({"probabilities": {"m": "p_old_"}, "metrics": "ks_statistic"}, "ks_statistic"),
        ({"predictions": "kind_a", "classes": CLASSES}, "needs probabilities"),
    ],
)
def test_bad_options(log, options, message):
    with pytest.raises(ValueError, match=message):
        evaluate(log, label="kind", **options)
