"""A sparse stream that release 0.2.0 stored goes on as it would have then."""

import pickle

import pytest
from compatibility.data import make_sparse_table
from compatibility.streams import FOLDER, OPTIONS
from numpy.testing import assert_allclose


@pytest.mark.parametrize("name", OPTIONS)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_a_stored_stream_goes_on(name):
    model, before, after = pickle.loads((FOLDER / f"{name}.pickle").read_bytes())
    X, y = make_sparse_table()
    assert_allclose(model.predict(X), before, atol=1e-12)
    assert (model.penalty_factor, model.offset_column) == (None, None)
    model = pickle.loads(data := pickle.dumps(model))
    assert_allclose(model.partial_fit(X, y).predict(X), after, atol=1e-6)
    assert data.count(b"skevalopt") == 1  # Only the estimator's own class is named.
