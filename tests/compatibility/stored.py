"""What users store.

Once a release, in tests/, `python -m compatibility.stored` writes its fixtures.
"""

import json
import pickle
from pathlib import Path
from unittest import mock

from compatibility.data import CLASSES, VALUES, X, make_report
from compatibility.results import contents, make_results
from sklearn.linear_model import Ridge

import skevalopt
from skevalopt import optim
from skevalopt.linear_model import GradientDescentClassifier, GradientDescentRegressor
from skevalopt.metrics import ConfusionMatrix, ThresholdSweep
from skevalopt.model_selection import GridSearchCV, one_standard_error
from skevalopt.model_selection._search._checkpoint import Checkpoint
from skevalopt.scoring import get_scorer

RULES = optim.SGD, optim.Momentum, optim.Adagrad, optim.Adadelta, optim.RMSprop, optim.Adam


def make_objects():
    options = {"max_iter": 5, "tol": None, "random_state": 0}
    objects = {
        "regressor": GradientDescentRegressor(**options).fit(X, VALUES),
        "streamed-regressor": GradientDescentRegressor(
            update_rule=optim.Adam(amsgrad=True), average=True, random_state=0
        ).partial_fit(X, VALUES),
        "classifier": GradientDescentClassifier(penalty="elasticnet", **options).fit(X, CLASSES),
        "confusion-matrix": ConfusionMatrix.from_predictions(
            CLASSES.astype(str), CLASSES[::-1].astype(str)
        ),
        "threshold-sweep": ThresholdSweep.from_scores(CLASSES > 0, X[:, 2], None, 1 + X[:, 0] ** 2),
        "default-classifier": GradientDescentClassifier(random_state=0).fit(X, CLASSES),
        "poisson-regressor": GradientDescentRegressor("poisson", alpha="auto", random_state=0).fit(
            X, abs(VALUES)
        ),
        "lasso-with-offset": GradientDescentRegressor(
            penalty="l1", penalty_factor=[0, 1, 1], offset_column=2, random_state=0
        ).fit(X, VALUES),
        "search": GridSearchCV(
            GradientDescentRegressor(random_state=0),
            {"alpha": [0.001, 0.1, 10]},
            refit=one_standard_error({"alpha": "largest"}),
            race=True,
            keep_predictions=True,
        ).fit(X, VALUES),
    }
    for kind in RULES:
        rule, params = kind(), X[0].copy()
        state = rule.init(params)
        rule.step(params, X[1], state)
        objects[f"{kind.__name__.lower()}-state"] = rule, params, state
    objects["scorer"] = get_scorer("fbeta_macro", beta=2), objects["classifier"]
    return objects


def use(stored):
    """Return numbers that depend on all of an object's state."""
    if isinstance(stored, ConfusionMatrix):
        return [*(stored + stored).counts.ravel().tolist(), stored.fbeta(2, "macro")]
    if isinstance(stored, ThresholdSweep):
        return [(stored + stored).roc_auc(), stored.at(0).precision()]
    if isinstance(stored, GridSearchCV):
        scores = stored.rescore("neg_mean_absolute_error")[stored.best_index_]
        return [*stored.predict(X[:5]), *stored.out_of_fold(), *scores, stored.n_fits_]
    if isinstance(stored, tuple) and len(stored) == 2:
        return [stored[0](stored[1], X, CLASSES)]
    if isinstance(stored, tuple):
        rule, params, state = stored
        rule.step(params, X[2], state)
        return params.tolist()
    y = abs(VALUES) if stored.loss == "poisson" else VALUES
    y = CLASSES if isinstance(stored, GradientDescentClassifier) else y
    return stored.predict(X[:5]).tolist() + stored.partial_fit(X, y).coef_.ravel().tolist()


def store(objects, read, folder):
    folder.mkdir()
    expected = {}
    for name, made in objects.items():
        (folder / f"{name}.pickle").write_bytes(data := pickle.dumps(made, protocol=4))
        expected[name] = read(pickle.loads(data))
    (folder / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


def make_search(checkpoint):
    return GridSearchCV(Ridge(), {"alpha": [1, 9]}, cv=2, checkpoint=checkpoint)


def store_checkpoint(folder):
    entries, find = [[None, None], [None, None]], Checkpoint._path

    def noted(checkpoint, candidate, split):
        entries[candidate][split] = (path := find(checkpoint, candidate, split)).name
        return path

    with mock.patch.object(Checkpoint, "_path", noted):
        search = make_search(folder).fit(X, VALUES)
    scores, out_of_fold = search.cv_results_["mean_test_score"], search.out_of_fold()
    expected = {"entries": entries, "scores": scores.tolist(), "out_of_fold": out_of_fold.tolist()}
    (folder / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    release = Path(__file__).parent / f"release-{skevalopt.__version__}"
    store(make_objects(), use, release)
    store(make_results(), contents, release / "results")
    store_checkpoint(release / "checkpoint")
    (release / "report.json").write_text(make_report().to_json())
