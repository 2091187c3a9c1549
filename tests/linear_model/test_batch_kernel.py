"""One read of X gives the outputs, the losses and the gradient that plain NumPy gives."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from reference.descent import losses
from scipy import sparse
from scipy.special import expit

from skevalopt._base.features import Model, linear_outputs
from skevalopt._kernels.fitting import batch, lasso
from skevalopt.linear_model._problem import LOSSES as KINDS

PARAMETERS = {"epsilon": 0.1, "quantile": 0.5, "power": 1.5}
LOSSES = {
    name: kind(PARAMETERS[kind.option]) if kind.option else kind() for name, kind in KINDS.items()
}
CLASSIFICATION_LOSSES = [name for name, loss in LOSSES.items() if loss.of_classes]


def wide_indices(X):
    X = sparse.csr_array(X)
    X.indices, X.indptr = X.indices.astype(np.int64), X.indptr.astype(np.int64)
    return X


FORMS = [
    np.array,
    np.float32,
    np.asfortranarray,
    lambda X: np.asfortranarray(np.float32(X)),
    lambda X: np.float32(X[::-1, ::-1].repeat(2, axis=1))[::-1, ::-2],
    sparse.csr_array,
    lambda X: sparse.csr_array(np.float32(X)),
    wide_indices,
]
SHAPES = {
    "n_rows": st.integers(1, 600),
    "n_columns": st.integers(1, 21).map(lambda n: 515 if n == 21 else n),
    "n_outputs": st.sampled_from([1, 3, 8, 11]),
    "form": st.sampled_from(FORMS),
    "shuffled": st.booleans(),
}


def draw_table(n_rows, n_columns, shuffled):
    rng = np.random.default_rng(n_rows)
    X = np.float32(rng.normal(size=(n_rows, n_columns))).astype(float)
    X *= rng.random(X.shape) < 0.6
    return X, rng.integers(n_rows, size=2 * n_rows) if shuffled else None, rng


def kernel_loss(name):
    kind, parameter = batch.LOSSES[LOSSES[name].kernel], LOSSES[name].parameter
    unused = {"offset": 0, "steepest": np.inf, "barrier": 0}
    return {"kind": kind, "parameter": parameter, "gain": 1} | unused


@given(**SHAPES)
def test_outputs(n_rows, n_columns, n_outputs, form, shuffled):
    X, rows, rng = draw_table(n_rows, n_columns, shuffled)
    model = Model(rng.normal(size=(n_outputs, n_columns)), rng.normal(size=n_outputs))
    expected = (X if rows is None else X[rows]) @ model.coef.T + model.intercept
    assert_allclose(linear_outputs(form(X), model, rows), expected, atol=1e-12)


@pytest.mark.parametrize("name", LOSSES)
@given(**SHAPES, weighted=st.booleans())
def test_losses_and_gradients(name, n_rows, n_columns, n_outputs, form, shuffled, weighted):
    X, rows, rng = draw_table(n_rows, n_columns, shuffled)
    loss = LOSSES[name]
    n_outputs = n_outputs if loss.of_classes else 1
    y = rng.integers(max(n_outputs, 2), size=n_rows) if loss.of_classes else rng.gamma(2, 1, n_rows)
    weights = rng.integers(3, size=n_rows) / 2 if weighted else np.ones(n_rows)
    columns = np.flatnonzero(rng.random(n_columns) < 0.8)
    scale, shift = rng.normal(size=(2, len(columns) + 1))
    params = rng.normal(size=(len(scale), n_outputs)) / max(3, n_columns / 7)
    read = np.arange(n_rows) if rows is None else rows

    seen = np.column_stack([X[:, columns], np.zeros(n_rows)]) * scale + shift
    values, slopes = losses(name, seen @ params, y)
    if (constants := loss.constant_terms(y)) is not None:
        values -= constants
    reader, gradient = (
        batch.Reader(form(X), n_outputs, columns, scale, shift),
        np.empty_like(params),
    )
    arguments = (
        params,
        kernel_loss(name),
        y * 1.0,
        weights if weighted else None,
        rows,
        0,
        len(read),
    )
    for _ in range(2):  # A reader is used again.
        total, _ = reader.differentiate(*arguments, gradient, None)
        assert total == pytest.approx(values[read] @ weights[read], rel=1e-11, abs=1e-11)
        expected = seen[read].T @ (slopes * weights[:, None])[read]
        assert_allclose(gradient, expected, atol=1e-11 * max(1, abs(expected).max()))

    lengths = np.empty(n_rows)
    batch.Reader(form(X), 1, columns, scale, shift, expand=n_columns > 20).measure(
        0, n_rows, lengths
    )
    assert_allclose(lengths, (seen**2).sum(axis=1), atol=1e-11)


@given(
    **{key: SHAPES[key] for key in ("n_rows", "n_columns", "n_outputs", "form")},
    name=st.sampled_from(sorted(LOSSES)),
    n_models=st.sampled_from([8, 24, 64, 256]),
)
def test_several_models_in_one_read(name, n_rows, n_columns, n_outputs, form, n_models):
    X, _, rng = draw_table(n_rows, n_columns, False)
    loss = LOSSES[name]
    n_outputs = n_outputs if loss.of_classes else 1
    y = rng.integers(max(n_outputs, 2), size=n_rows) if loss.of_classes else rng.gamma(2, 1, n_rows)
    weights, weighting = rng.integers(3, size=(3, n_rows)) / 2, rng.integers(3, size=n_models)
    columns = np.flatnonzero(rng.random(n_columns) < 0.8)
    scale, shift = rng.normal(size=(2, len(columns) + 1))
    params = rng.normal(size=(len(scale), n_models, n_outputs)) / max(3, n_columns / 7)
    start = int(rng.integers(n_rows))

    gradient, flat = np.empty_like(params), (len(scale), -1)
    reader = batch.Reader(form(X), n_models * n_outputs, columns, scale, shift)
    arguments = params.reshape(flat), kernel_loss(name), y * 1.0, weights, weighting, start, n_rows
    for _ in range(2):  # A reader is used again.
        totals, curvatures = reader.differentiate_models(*arguments, gradient.reshape(flat))

    seen = np.column_stack([X[:, columns], np.zeros(n_rows)]) * scale + shift
    constants = loss.constant_terms(y)
    for model in 0, n_models // 2, n_models - 1:
        own, outputs = (
            weights[weighting[model]] * (np.arange(n_rows) >= start),
            seen @ params[:, model],
        )
        values, slopes = losses(name, outputs, y)
        values -= 0 if constants is None else constants
        assert totals[model] == pytest.approx(values @ own, rel=1e-11, abs=1e-11)
        expected = seen.T @ (slopes * own[:, None])
        assert_allclose(gradient[:, model], expected, atol=1e-11 * max(1, abs(expected).max()))
        by_row = batch.differentiate_outputs(kernel_loss(name), outputs, y)[2]
        assert_allclose(curvatures.reshape(n_models, -1)[model], own @ by_row, rtol=1e-7)


@pytest.mark.parametrize("name", ["log_loss", "poisson"])
def test_the_vector_exponential_over_its_whole_range(name):
    outputs = np.linspace(-700, 700, 20_001)[:, None]
    y = np.zeros(len(outputs), dtype=int)
    values, slopes, _ = batch.differentiate_outputs(kernel_loss(name), outputs, y)
    assert_allclose(values, losses(name, outputs, y)[0], rtol=2e-15)
    expected_slopes = expit(outputs) if name == "log_loss" else np.exp(outputs)
    assert_allclose(slopes, expected_slopes, rtol=2e-15)


@pytest.mark.parametrize("name", ["squared_error", "log_loss", "poisson", "squared_hinge"])
def test_curvatures_are_the_slopes_of_the_slopes(name):
    outputs, y = np.linspace(-0.9, 3.03, 50)[:, None], np.ones(50, dtype=int)
    rise = losses(name, outputs + 1e-6, y)[1] - losses(name, outputs - 1e-6, y)[1]
    curvatures = batch.differentiate_outputs(kernel_loss(name), outputs, y)[2]
    assert_allclose(curvatures, rise / 2e-6, atol=1e-7)


def test_arrays_that_do_not_match_are_refused():
    X, columns, two = np.ones((4, 3)), np.array([1]), np.ones(2)
    with pytest.raises(ValueError, match="do not match"):
        batch.Reader(X, 1, np.array([3]), two, two)
    reader, params = batch.Reader(X, 1, columns, two, two), np.ones((2, 1))
    good = [params, kernel_loss("huber"), np.ones(4), None, None, 0, 4, params.copy(), None]
    for place, bad in [
        (0, np.ones((3, 1))), (2, two), (3, two), (4, np.arange(1, 5)), (6, 5), (7, params[:1]),
        (8, two),
    ]:  # fmt: skip
        with pytest.raises(ValueError, match="match|outside"):
            reader.differentiate(*good[:place], bad, *good[place + 1 :])
    with pytest.raises(ValueError, match="do not fit"):
        lasso.minimise(np.eye(3), two, two.copy(), two.copy(), 0.0)


@given(size=st.integers(1, 12))
def test_coordinate_descent_meets_the_conditions_of_the_optimum(size):
    rng = np.random.default_rng(size)
    rows, pull, thresholds = (
        rng.normal(size=(30, size)),
        5 * rng.normal(size=size),
        rng.random(size),
    )
    matrix, point, slopes = rows.T @ rows, np.zeros(size), pull.copy()
    lasso.minimise(matrix, 4 * thresholds, point, slopes, 0.0)
    assert_allclose(slopes, pull + matrix @ point, atol=1e-10)
    assert_allclose(slopes[point != 0], -(4 * thresholds * np.sign(point))[point != 0], atol=1e-10)
    assert (abs(slopes) <= 4 * thresholds + 1e-10).all()
