import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from reference.descent import stepper
from sklearn.base import clone

from skevalopt import config_context
from skevalopt.optim import SGD, Adadelta, Adagrad, Adam, Momentum, RMSprop, UpdateRule

CASES = [
    (SGD(), "sgd", {}),
    (Momentum(), "momentum", {}),
    (Momentum(0.5, nesterov=True), "nesterov", {"momentum": 0.5}),
    (Adagrad(), "adagrad", {}),
    (Adagrad(eps=0.1), "adagrad", {"eps": 0.1}),
    (Adadelta(), "adadelta", {}),
    (Adadelta(0.5, 1e-2), "adadelta", {"rho": 0.5, "eps": 1e-2}),
    (RMSprop(), "rmsprop", {}),
    (RMSprop(0.3, 0.1), "rmsprop", {"rho": 0.3, "eps": 0.1}),
    (Adam(), "adam", {}),
    (Adam(0.0, 0.5, weight_decay=0.3), "adam", {"beta1": 0, "beta2": 0.5, "weight_decay": 0.3}),
    (Adam(beta2=0.6, amsgrad=True), "amsgrad", {"beta2": 0.6}),
]


@pytest.mark.parametrize(("rule", "name", "settings"), CASES)
@given(
    shape=st.sampled_from([(), (0,), (1,), (7,), (3, 5), (2, 3, 4), (513,)]),
    seed=st.integers(0, 999),
)
def test_steps_equal_the_formulas(rule, name, settings, shape, seed):
    rng = np.random.default_rng(seed)
    params = np.array(rng.normal(size=shape))
    expected, advance, state = params.copy(), stepper(name, **settings), rule.init(params)
    for _ in range(6):
        gradient = rng.normal(size=shape) * 10.0 ** rng.integers(-6, 2)
        rule.step(params, gradient, state, learning_rate=0.1)
        expected = advance(expected, gradient, 0.1)
    assert_allclose(params, expected, rtol=1e-12, atol=1e-14)
    assert state.t == 6


def unaligned(array):
    shifted = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    shifted[...] = array
    return shifted


@pytest.mark.parametrize(
    "layout",
    [
        np.asfortranarray,
        unaligned,
        lambda a: np.repeat(a, 2, axis=1)[:, ::2],
        lambda a: a.astype(">f8"),
        lambda a: a.astype(np.float32),
    ],
)
def test_any_layout_changes_in_place(layout):
    start, gradient = np.random.default_rng(0).normal(size=(2, 4, 5))
    params, rule = layout(start), Adam()
    state = rule.init(params)
    state.slots = unaligned(state.slots)
    advance, expected = stepper("adam"), params.astype(float)
    for given_gradient in (layout(gradient), gradient.tolist()):
        rule.step(params, given_gradient, state)
        expected = advance(expected, gradient, 0.01)
    assert_allclose(params, expected, rtol=1e-6 if params.itemsize == 4 else 1e-12)


def test_large_arrays_give_the_same_on_any_threads():
    gradient = np.random.default_rng(0).normal(size=600_001)
    for n_threads in (1, 3):
        params = np.zeros_like(gradient)
        with config_context(n_threads=n_threads):
            Momentum().step(params, gradient, Momentum().init(params))
        assert_array_equal(params, -0.01 * gradient)


def test_gradient_may_be_a_view_of_the_parameters():
    params = np.arange(2000.0)
    SGD().step(params[1:], params[:-1], SGD().init(params[1:]), learning_rate=1)
    assert_array_equal(params[1:], 1)


def test_pickled_state_continues():
    rule, params = clone(Adam(beta1=0.5)), np.ones(3)
    state = rule.init(params)
    rule.step(params, [1, 2, 3], state)
    twin_rule, twin_params, twin_state = pickle.loads(pickle.dumps((rule, params, state)))
    rule.step(params, [3, -2, 0], state)
    twin_rule.step(twin_params, [3, -2, 0], twin_state)
    assert_array_equal(params, twin_params)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"gradient": [1, np.nan, 1]}, "gradient contains NaN"),
        ({"gradient": [1, 2]}, "gradient has shape"),
        ({"gradient": ["a", "b", "c"]}, "gradient has dtype"),
        ({"params": [1.0, 2.0, 3.0]}, "params must be a NumPy array"),
        ({"params": np.ones(3, int)}, "params must be a NumPy array"),
        ({"params": np.array([1, np.inf, 1])}, "params contains infinity"),
        ({"params": np.broadcast_to(1.0, 3)}, "read-only"),
        ({"state": Adam().init(np.ones(4))}, "slots of shape"),
        ({"state": Adadelta().init(np.ones(3))}, "rule 'adadelta'"),
        ({"state": None}, "state must come from"),
        ({"learning_rate": -1}, "learning_rate"),
    ],
)
def test_bad_input_is_refused_and_changes_nothing(change, message):
    params = np.ones(3)
    state = Adam().init(params)
    with pytest.raises(ValueError, match=message):
        Adam().step(**{"params": params, "gradient": np.ones(3), "state": state} | change)
    assert (state.t, state.slots.any(), params.tolist()) == (0, False, [1, 1, 1])


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (Momentum(1.0), "momentum"),
        (Momentum(nesterov="yes"), "nesterov"),
        (Adagrad(0), "eps"),
        (RMSprop(-0.1), "rho"),
        (Adam(beta2=np.nan), "beta2"),
        (Adam(weight_decay=-1), "weight_decay"),
        (UpdateRule(), "no compiled formula"),
    ],
)
def test_bad_settings_are_named(rule, message):
    with pytest.raises(ValueError, match=message):
        rule.init(np.ones(2))
