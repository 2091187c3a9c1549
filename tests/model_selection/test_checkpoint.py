"""A checkpoint spares finished fits, and never serves a stale or damaged one."""

import os
import subprocess
import sys
import threading
from importlib import import_module
from types import ModuleType

import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.exceptions import FitFailedWarning
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.tree import DecisionTreeClassifier

from skevalopt.linear_model import GradientDescentRegressor
from skevalopt.model_selection import GridSearchCV, RandomizedSearchCV

X, Y = make_classification(60, 4, random_state=0)
MODEL = Pipeline([("step", StandardScaler()), ("model", Ridge())])


@pytest.fixture
def search(tmp_path):
    return GridSearchCV(MODEL, {"model__alpha": [1, 9]}, cv=3, checkpoint=tmp_path / "a" / "b")


def assert_equal_results(first, second):
    for key in (key for key in first.cv_results_ if "_test_" in key):
        assert_array_equal(first.cv_results_[key], second.cv_results_[key])
    assert_array_equal(first.out_of_fold(), second.out_of_fold())


@pytest.mark.parametrize("n_jobs", [1, 2])
@pytest.mark.parametrize("last", [Ridge(), GradientDescentRegressor()])
def test_only_what_is_missing_is_fitted(search, last, n_jobs):
    search.set_params(estimator=clone(MODEL).set_params(model=last), n_jobs=n_jobs)
    with joblib.parallel_config(backend="threading"):
        first, second = clone(search).fit(X, Y), clone(search).fit(X, Y)
        grown = search.set_params(param_grid={"model__alpha": [9, 5, 1]}).fit(X, Y)
    assert [(x.n_fits_, x.n_restored_) for x in (first, second, grown)] == [(6, 0), (0, 6), (3, 6)]
    assert_equal_results(first, second)
    assert_array_equal(grown.rescore("r2")[[2, 0]], first.rescore("r2"))
    plain = clone(first).set_params(checkpoint=None).fit(X, Y)
    np.testing.assert_allclose(second.out_of_fold(), plain.out_of_fold(), atol=1e-3)


@pytest.mark.parametrize("container", [pd.DataFrame, sparse.csr_array, np.ndarray.tolist])
def test_text_labels_and_other_containers(search, container):
    search.set_params(estimator=DecisionTreeClassifier(), param_grid={"max_depth": [1, 2]})
    data, labels = container(X), pd.Series(np.where(Y, "sí", "no"))
    first, second = clone(search).fit(data, labels), search.fit(data, labels)
    assert second.n_fits_ == 0
    assert_array_equal(first.rescore("neg_log_loss"), second.rescore("neg_log_loss"))
    assert second.out_of_fold(method="predict").dtype == object
    changed = container(X + np.eye(60, 4, -59))
    assert search.fit(changed, labels).n_fits_ == 6


def defined(source):
    exec(source, namespace := {"__name__": "__main__", "Ridge": Ridge})
    return namespace["it"]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("def it(x): return x + 1", "def it(x): return x * 1"),
        ("k = 1\ndef it(x): return x + k", "k = 2\ndef it(x): return x + k"),
        ("it = (lambda k: lambda x: x + k)(1)", "it = (lambda k: lambda x: x + k)(2)"),
        *(
            (source.format(1), source.format(2))
            for source in (
                "import functools, numpy\nit = functools.wraps(numpy.isreal)(lambda x: x + {})",
                "import functools\nk = functools.cache(lambda: {})\ndef it(x): return x + k()",
                "import sklearn.preprocessing as p\nit = p.Binarizer(threshold={}).transform",
            )
        ),
        ("def it(x, k=1): return x + k", "def it(x, k=2): return x + k"),
        ("f = lambda x: x + 1\nit = lambda x: f(x)", "f = lambda x: x + 2\nit = lambda x: f(x)"),
        (
            "class it(Ridge):\n  def fit(s, X, y): return Ridge.fit(s, X, y)",
            "class it(Ridge):\n  def fit(s, X, y): return Ridge.fit(s, X, -y)",
        ),
    ],
)
def test_edited_code_is_run_again(search, before, after):
    counts = []
    for it in map(defined, (before, before, after)):
        change = {"model": it()} if isinstance(it, type) else {"step": FunctionTransformer(it)}
        search.set_params(estimator=clone(MODEL).set_params(**change))
        counts.append(search.fit(X, Y).n_fits_)
    assert counts == [6, 0, 6]


@pytest.mark.parametrize(
    ("options", "arguments"),
    [
        ({}, {"y": 1 - Y}),
        ({}, {"X": X.astype(np.float32)}),
        ({}, {"sample_weight": np.arange(60.0)}),
        ({"cv": KFold(3, shuffle=True, random_state=0)}, {}),
        ({"scoring": "neg_max_error"}, {}),
        ({"return_train_score": True}, {}),
        ({"estimator": clone(MODEL).set_params(step__with_std=False)}, {}),
    ],
)
def test_nothing_stale_is_used(search, options, arguments):
    search.fit(X, Y)
    assert search.set_params(**options).fit(**{"X": X, "y": Y} | arguments).n_restored_ == 0


def test_versions_and_frozen_models_count(search, monkeypatch):
    for rows, restored in (50, 0), (50, 6), (40, 0):
        frozen = FrozenEstimator(StandardScaler().fit(X[:rows]))
        search.set_params(estimator=clone(MODEL).set_params(step=frozen))
        assert search.fit(X, Y).n_restored_ == restored
    monkeypatch.setattr(sklearn, "__version__", "1.99")
    assert search.fit(X, Y).n_restored_ == 0


def test_damaged_entries_are_fitted_again(search):
    first = clone(search).fit(X, Y)
    paths = sorted(search.checkpoint.iterdir())
    flipped = bytearray(paths[2].read_bytes())
    flipped[flipped.index(b'"score": ') + 12] ^= 1
    for path, data in zip(
        paths, [b"", paths[1].read_bytes()[:-30], flipped, paths[5].read_bytes()], strict=False
    ):
        path.write_bytes(data)
    assert search.fit(X, Y).n_fits_ == 4
    assert_equal_results(first, search)
    assert search.fit(X, Y).n_fits_ == 0 and sorted(search.checkpoint.iterdir()) == paths


def test_predictions_are_stored_only_if_kept(search):
    search.set_params(keep_predictions=False).fit(X, Y)
    for path in search.checkpoint.iterdir():
        with np.load(path, allow_pickle=False) as entry:
            assert entry.files == ["facts"]
    assert search.set_params(keep_predictions=True).fit(X, Y).n_fits_ == 6
    assert search.set_params(keep_predictions=False).fit(X, Y).n_fits_ == 0


@pytest.mark.filterwarnings("ignore:One or more")
def test_failures_are_tried_again_and_a_race_resumes(search):
    search.set_params(param_grid={"model__alpha": [-1, 1, 1e9]}, race=True, cv=6)
    with pytest.warns(FitFailedWarning):
        first, second = clone(search).fit(X, Y), search.fit(X, Y)
    assert (second.n_fits_, second.n_restored_) == (3, first.n_fits_ - 3)
    assert_equal_results(first, second)


def test_what_cannot_be_stored_says_why(search, tmp_path, monkeypatch):
    (tmp_path / "file").write_text("kept")
    with pytest.raises(ValueError, match="checkpoint must be a folder"):
        clone(search).set_params(checkpoint=tmp_path / "file").fit(X, Y)
    with pytest.raises(ValueError, match="can be pickled"):
        search.fit(X, Y, model__lock=threading.Lock())

    def full(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "replace", full)
    with pytest.warns(UserWarning, match="No space left"):
        assert search.fit(X, Y).n_fits_ == 6
    assert not list(search.checkpoint.iterdir())


SCRIPT = """
import os, sys
from sklearn.datasets import load_diabetes
from sklearn.linear_model import Ridge
from skevalopt.model_selection import GridSearchCV

WORDS = {"a", "set", "has", "no", "order"}

class Mortal(Ridge):
    def fit(self, X, y):
        if self.alpha == len(WORDS) and os.path.exists("die"):
            os.remove("die")
            os._exit(9)
        return super().fit(X, y)

search = GridSearchCV(Mortal(), {"alpha": [1, 2, 5]}, cv=2, checkpoint="runs")
print(search.fit(*load_diabetes(return_X_y=True)).n_fits_, search.n_restored_)
"""


def test_a_killed_search_goes_on_in_another_process(tmp_path, monkeypatch, capsys):
    (tmp_path / "die").touch()
    monkeypatch.chdir(tmp_path)
    assert subprocess.run([sys.executable, "-c", SCRIPT]).returncode == 9
    exec(SCRIPT, {"__name__": "__main__"})
    assert capsys.readouterr().out == "2 4\n"


@pytest.mark.parametrize(
    "source",
    [
        "import configparser\nc = configparser.ConfigParser()\nc['a'] = {{'k': {}}}\n"
        "def it(x): return x + c.getint('a', 'k')",
        "import types\nc = types.MappingProxyType({{'k': {}}})\ndef it(x): return x + c['k']",
        "import os\nos.environ['A_K'] = '{}'\ndef it(x): return x + int(os.environ['A_K'])",
        "import os\nos.environ['A_K'] = '{}'\nk = 'K'\n"
        "it = lambda x: x + int(os.getenv(f'A_{{k}}'))",
        "import os\nos.environ['A_K'] = '{}'\nk = 'A_K'\nit = lambda x: x + int(os.environ.get(k))",
        "import os\nos.environ['A_K'] = '{}'\ndef it(x, e=os.environ): return x + int(e['A_K'])",
        "import sys\nsys.modules['a_k'].k = {}\ndef it(x):\n  from a_k import k\n  return x + k",
    ],
)
def test_changed_settings_are_run_again(search, source, monkeypatch):
    monkeypatch.setenv("A_K", "")
    monkeypatch.setitem(sys.modules, "a_k", ModuleType("a_k"))
    counts = []
    for value in 1, 1, 2:
        step = FunctionTransformer(defined(source.format(value)))
        counts.append(
            search.set_params(estimator=clone(MODEL).set_params(step=step)).fit(X, Y).n_fits_
        )
    assert counts == [6, 0, 6]


def test_other_environment_variables_do_not_count(search, monkeypatch):
    step = FunctionTransformer(defined("import os\nit = lambda x: x + int(os.environ.get('A', 0))"))
    search.set_params(estimator=clone(MODEL).set_params(step=step)).fit(X, Y)
    monkeypatch.setenv("OLDPWD", "elsewhere")
    assert search.fit(X, Y).n_fits_ == 0


@pytest.mark.parametrize(
    ("source", "name"),
    [
        (
            "import threading\nc = {'k': 1, 'l': threading.Lock()}\ndef it(x): return x + c['k']",
            "'c' of it",
        ),
        ("k = 1\ndef it(x): return x + globals()['k']", r"globals\(\) in it"),
    ],
)
def test_what_cannot_be_digested_is_named(search, source, name):
    step = FunctionTransformer(defined(source))
    with pytest.raises(ValueError, match=name):
        search.set_params(estimator=clone(MODEL).set_params(step=step)).fit(X, Y)


def test_a_package_counts_by_its_files_and_not_by_its_version(search, tmp_path, monkeypatch):
    (folder := tmp_path / "site-packages" / "own_steps").mkdir(parents=True)
    monkeypatch.syspath_prepend(folder.parent)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    source = "import os\n__version__ = '1'\ndef it(x): return x + {} + int(os.getenv('A_K'))"
    counts = []
    for constant, variable in (1, "0"), (1, "0"), (2, "0"), (2, "1"):
        (folder / "__init__.py").write_text(source.format(constant))
        monkeypatch.setenv("A_K", variable)
        step = FunctionTransformer(import_module("own_steps").it)
        counts.append(
            search.set_params(estimator=clone(MODEL).set_params(step=step)).fit(X, Y).n_fits_
        )
        del sys.modules["own_steps"]
    assert counts == [6, 0, 6, 6]


def test_draws_without_a_seed_say_that_nothing_resumes(search):
    with pytest.warns(UserWarning, match="KFold has no random_state.*nothing can be resumed"):
        search.set_params(cv=KFold(3, shuffle=True)).fit(X, Y)
    with pytest.warns(UserWarning, match="other candidates"):
        RandomizedSearchCV(Ridge(), {"alpha": [1, 2]}, n_iter=1, checkpoint=search.checkpoint).fit(
            X, Y
        )
