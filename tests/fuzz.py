"""Calls public functions with odd input. Each must answer, or refuse with a documented error.

`python tests/fuzz.py SECONDS` prints the seed of every case that does neither.
"""

import inspect
import re
import signal
import sys
import tempfile
import time
import traceback
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from reference.layouts import LAYOUTS
from scipy.sparse import csr_array

from skevalopt import evaluate, linear_model, metrics, model_selection, optim, stats
from skevalopt.metrics import CATALOG

PATIENCE = 120  # seconds for one case
EXTREMES = [0, -0.0, 1, -1, 0.5, 1e-320, 1e308, -1e308, 2.0**63, 1e18, np.nan, np.inf]
DTYPES = ["?", "i1", "u1", "i2", "i4", "u4", "i8", "u8", "f2", "f4", "f8", "g", "O", "U3"]
NUMBERS = [0, 1, 2, 0.5, 0.9, -1, 1e300, np.nan, "a", None]
OPTIONS = {
    "average": [None, "micro", "macro", "weighted", "samples", "binary", "macro_harmonic"],
    "labels": [None, [0, 1], [2, 0], [1], [], ["0", "1"], [0, 1, 2], [0.5], [2**63 - 1, -(2**63)]],
    "pos_label": [None, 0, 1, 2, "1", True],
    "zero_division": [0, 1, np.nan, "warn"],
    "normalize": [True, False, "true", None],
    "multi_class": ["ovr", "ovo"],
    "multioutput": ["raw_values", "variance_weighted", [1, 2], [0, 0]],
    "weights": ["linear", None],
    "strategy": ["quantile"],
    "cost": [None, [[0, 1], [2, 0]], np.eye(3), [1]],
    "method": ["auto", "percentile", "bca", "analytic", "exact", "chi2"],
    "alternative": ["less", "greater"],
    **{
        name: [True, False]
        for name in ("drop_intermediate", "samplewise", "adjusted", "output_dict")
    },
    **dict.fromkeys(
        ["beta", "k", "max_fpr", "n_bins", "recall", "precision", "error_rate"], NUMBERS
    ),
    **dict.fromkeys(["alpha", "power", "fpr", "share", "log_base"], NUMBERS),
    "gain": ["linear", "exponential"],
    "metric_func": [metrics.f1_score, metrics.confusion_matrix, metrics.matthews_corrcoef],
}
BYTES = [*b'\0\n\r ",;\\1e', 0x16, 0x80, 0xFF]
FUNCTIONS = [
    *(f for name in metrics.__all__ if inspect.isfunction(f := vars(metrics).get(name))),
    metrics.row_metric("above", lambda y, p: (y.T > p.T).reshape(-1, len(y))[0]).function,
    *(
        getattr(stats, name)
        for name in ("threshold_for", "delong_test", "mcnemar_test", "binomial_test")
    ),
    *(getattr(stats, name) for name in ("cv_ttest", "friedman_test", "ttest_5x2cv")),
    *[stats.confidence_interval, stats.compare_predictions] * 8,
]


def pick(generator, choices):
    return choices[generator.integers(len(choices))]


def column(generator, n_rows, width=None):
    """Return mostly ordinary values, in any dtype and layout."""
    shape = [n_rows + (generator.random() < 0.02)] + ([width] if width else [])
    kind = generator.integers(10)
    if kind < 6:
        values = generator.integers(pick(generator, [1, 2, 2, 2, 2, 3, 50]), size=shape)
    elif kind < 9:
        values = generator.random(shape)
        values = values / values.sum(axis=1, keepdims=True) if width else values
    else:
        values = generator.choice(generator.choice(EXTREMES, 2), shape)
    if generator.random() < 0.3:
        values = values.astype(pick(generator, DTYPES))
    if values.dtype.kind in "biuf":
        values = pick(generator, LAYOUTS)(values)
    wrap = pick(generator, [np.asarray] * 5 + [np.ndarray.tolist, pd.DataFrame])
    return wrap(values) if values.dtype.isnative else values


def call_function(generator, n_rows):
    function, width = pick(generator, FUNCTIONS), pick(generator, [None] * 6 + [1, 2, 3])
    arguments = {}
    for name, parameter in inspect.signature(function).parameters.items():
        needed = parameter.default is parameter.empty or name == "y_proba"
        if name == "metric":
            arguments |= {"metric": pick(generator, list(CATALOG)), "n_resamples": 9}
        elif parameter.kind is parameter.VAR_KEYWORD or not (needed or generator.random() < 0.3):
            continue
        elif name in OPTIONS:
            arguments[name] = pick(generator, OPTIONS[name])
        elif name in ("sample_weight", "groups"):
            arguments[name] = column(generator, n_rows)
        elif needed:
            arguments[name] = column(generator, n_rows, pick(generator, [width, width, None]))
    function(**arguments)


def call_estimator(generator, n_rows):
    kind = pick(
        generator, [linear_model.GradientDescentRegressor, linear_model.GradientDescentClassifier]
    )
    model = kind(
        update_rule=pick(generator, ["sgd", "nesterov", "adagrad", "adadelta", "rmsprop", "adam"]),
        penalty=pick(generator, ["l2", "l1", "elasticnet", None]),
        batch_size=pick(generator, ["auto", 1, 7, None]),
        precondition=generator.random() < 0.7,
        average=generator.random() < 0.2,
        early_stopping=generator.random() < 0.2,
        max_iter=3,
        random_state=0,
    )
    if generator.random() < 0.5:
        model = kind(penalty=model.penalty, alpha=pick(generator, [1e-4, "auto"]), max_iter=30)
    if kind is linear_model.GradientDescentRegressor:
        model.set_params(loss=pick(generator, ["squared_error", "huber", "poisson", "tweedie"]))
    X = column(generator, n_rows, pick(generator, [1, 3, 17]))
    if generator.random() < 0.4:
        X = csr_array(np.asarray(X, float))
        X.resize(*X.shape[:-1], X.shape[-1] * pick(generator, [1, 100]))
        if X.nnz and generator.random() < 0.3:
            pick(generator, [X.indices, X.indptr])[-1] = pick(generator, [-1, 17, 2**31 - 1])
    weights = column(generator, n_rows) if generator.random() < 0.3 else None
    y = column(generator, n_rows)
    model.fit(X, y, sample_weight=weights).partial_fit(X, y).predict(X)


def call_search(generator, n_rows):
    model = pick(
        generator,
        [
            linear_model.GradientDescentClassifier(),
            linear_model.GradientDescentRegressor(),
            linear_model.GradientDescentRegressor(loss="poisson"),
        ],
    )
    X, y = column(generator, n_rows, pick(generator, [1, 3, 17])), column(generator, n_rows)
    if generator.random() < 0.3:
        X = csr_array(np.asarray(X, float))
    params = {"sample_weight": column(generator, n_rows)} if generator.random() < 0.3 else {}
    grid = {"alpha": [pick(generator, [0, 1e-4, 1, 1e300, "auto"]) for _ in range(2)]}
    cv = model_selection.BootstrapSplit(2, random_state=0)
    model_selection.GridSearchCV(model, grid, cv=cv, error_score="raise").fit(X, y, **params)


def call_rule(generator, n_rows):
    rule = pick(generator, [optim.SGD, optim.Momentum, optim.Adagrad, optim.Adadelta, optim.Adam])()
    params, other = (np.asarray(column(generator, n_rows)) for _ in range(2))
    state = rule.init(pick(generator, [params, other]))
    rule.step(params, column(generator, n_rows), state, learning_rate=0.1)


def call_summaries(generator, n_rows):
    kind = pick(
        generator, [metrics.ThresholdSweep.from_scores, metrics.ConfusionMatrix.from_predictions]
    )
    a, b = (kind(column(generator, n_rows), column(generator, n_rows)) for _ in range(2))
    (a + b).at(0.5).fbeta() if isinstance(a, metrics.ThresholdSweep) else (
        a + b
    ).matthews_corrcoef()


def call_evaluate(generator, n_rows):
    log = {name: np.asarray(column(generator, n_rows)).ravel() for name in "yabwgs"}
    options = {"weight": "w", "groups": "g", "by": "s", "baseline": "a", "memory_limit": "100kB"}
    options = {name: value for name, value in options.items() if generator.random() < 0.4}
    options[pick(generator, ["scores", "predictions"])] = ["a", "b"]
    if generator.random() < 0.3:
        log["ts"] = np.asarray(column(generator, n_rows), float).ravel().astype("i8").view("M8[s]")
        options["slices"] = [pick(generator, ["ts:hour", "ts:week", "g"]), ("s", "w")]
    if generator.random() < 0.2:
        shares = np.asarray(column(generator, n_rows, 3))
        log |= {f"p{number}": own for number, own in enumerate(shares.T)}
        options |= {"scores": None, "predictions": None, "probabilities": {"a": "p", "b": "p"}}
    evaluate(log, label="y", metrics=pick(generator, [None, *CATALOG]), **options).to_json()


def call_readers(generator, n_rows):
    """A damaged file is read, or refused in one line that names it."""
    words = ["a", "b c", "é", 'say "hi"', "x,y\nz", "", "1.0", "2026-03-01T00:00:00Z"]
    frame = pd.DataFrame({"y": np.arange(n_rows) % 2, "s": generator.random(n_rows)})
    frame["g"] = generator.choice(words, n_rows)
    suffix = pick(generator, ["csv", "csv", "csv.gz", "csv.xz", "jsonl", "parquet", "parquet"])
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"log.{suffix}")
        if suffix == "parquet":
            frame.to_parquet(path, compression=pick(generator, [None, "snappy"]))
        elif suffix == "jsonl":
            frame.to_json(path, orient="records", lines=True)
        else:
            frame.to_csv(path, sep=pick(generator, ",;\t"))
        data = bytearray(path.read_bytes())
        for _ in range(generator.integers(4)):
            at = generator.integers(len(data) + 1)
            data[at : at + pick(generator, [0, 1, 1, 1, 9])] = [pick(generator, BYTES)]
        path.write_bytes(data[: pick(generator, [None] * 5 + [len(data) // 2])])
        try:
            evaluate(path, label="y", scores="s", by="g", metrics="roc_auc").to_json()
        except ValueError as error:
            assert "\n" not in str(error) and re.search("log|Column", str(error)), error
            raise ValueError from None


def run_case(seed):
    """Say whether the case was answered. Anything but an answer or a refusal is raised."""
    generator = np.random.default_rng(seed)
    n_rows = pick(generator, [0, 1, 2, 3, 10, 10, 21, 40, 513] * 30 + [33_000])
    call = pick(
        generator,
        [call_function] * 12
        + [call_estimator, call_search, call_rule, call_summaries, call_evaluate, call_readers],
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            call(generator, n_rows)
        except (ValueError, TypeError, NotImplementedError) as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            is_ours = "skevalopt" in frame.filename and frame.filename != __file__
            if is_ours and not frame.line.startswith("raise"):
                raise  # An accident inside our code, not a refusal.
            return False
    return True


def give_up(*_):
    sys.exit(f"seed {seed}: no end after {PATIENCE} s")  # No `except Exception` swallows this.


if __name__ == "__main__":
    signal.signal(signal.SIGALRM, give_up)
    stop, seed, seen = time.monotonic() + float(sys.argv[1]), 0, set()
    while time.monotonic() < stop:
        signal.alarm(PATIENCE)
        try:
            run_case(seed)
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            if (place := (frame.filename, frame.lineno)) not in seen:
                seen.add(place)
                print(f"seed {seed}: {error!r:.150} at {frame.filename}:{frame.lineno}", flush=True)
        seed += 1
    print(f"{seed} cases, {len(seen)} findings")
    sys.exit(bool(seen))
