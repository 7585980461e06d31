import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

from odin_fast import ODIN, LinearODIN, load
from odin_fast.data import simulate_nv
from odin_fast.training import feed
from tests.estimators.test_odin import quick


@pytest.fixture(scope="module")
def planted():
    """Two known causes that correlate, one of which bends the spectrum; and two unknown ones."""
    random = np.random.default_rng(0)
    heat, other, strong, weak = random.standard_normal((4, 1500))
    power = 0.6 * heat + 0.8 * other
    sizes = np.column_stack([heat, 3 * power, 0.7 * heat**2, 0.5 * strong, 0.2 * weak])
    x = sizes @ random.standard_normal((5, 40)) + 0.02 * random.standard_normal((1500, 40))
    return x, np.column_stack([300 + 20 * heat, 1.7e9 + power]), np.column_stack([strong, weak])


def sparse(y, share):
    return np.where(np.random.default_rng(1).random(y.shape) < share, y, np.nan)


def size(first, second):
    return abs(np.corrcoef(first, second)[0, 1])


def test_the_simulated_fibre_drift_lands_in_the_first_free_latent():
    data = simulate_nv(3000)
    x, y = data.values[:, ::4], sparse(np.column_stack([data.intensity, data.temperature]), 0.1)
    model = quick(4, anchors=[0, 1], epochs=30).fit(x, y)
    z = model.transform(x)
    assert size(z[:, 2], data.drift) > 0.95
    assert np.std(z[:, 1] - data.temperature) < 3
    assert size(LinearODIN(4).fit_transform(x)[:, 2], data.drift) < 0.3


@pytest.mark.parametrize(
    "options",
    [{}, {"anchors": [3, 1]}, {"subspace": None}, {"ensemble": True}, {"scaling": "channel"}],
    ids=str,
)
def test_anchors_come_in_their_units_and_the_rest_in_order(options, planted, tmp_path, device):
    x, y, hidden = planted
    model = quick(4, anchors=[0, 1], epochs=6, device=device).set_params(**options)
    z = model.fit(x, pd.DataFrame(sparse(y, 0.2))).transform(x)
    misses = np.sqrt(np.mean((z[:, model.anchors] - y) ** 2, 0))
    assert (misses < 0.05 * y.std(0)).all()
    np.testing.assert_allclose(model.anchor_errors_, misses, rtol=0.6)
    for latent, cause in zip(np.delete(z, model.anchors, 1).T, hidden.T, strict=True):
        assert size(latent, cause) > 0.95
    assert np.mean((model.inverse_transform(z) - x) ** 2) < 0.12 * x.var(0).mean()
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(load(tmp_path / "model").transform(x), z)


def test_a_random_start_learns_its_anchors(planted):
    x, y, _ = planted
    z = quick(3, anchors=[1], init="random").fit_transform(x, -y[:, 0])
    assert np.std(z[:, 1] + y[:, 0]) < 0.15 * y[:, 0].std()


def test_streamed_rows_keep_their_labels(planted, monkeypatch):
    x, y, _ = planted
    cached = quick(2, anchors=[0], epochs=2).fit_transform(x, sparse(y[:, 0], 0.5))
    monkeypatch.setattr(feed, "_MOST_RESIDENT_VALUES", 0)
    streamed = quick(2, anchors=[0], epochs=2).fit_transform(x, sparse(y[:, 0], 0.5))
    np.testing.assert_allclose(streamed, cached, atol=1e-3)


def test_a_checkpoint_with_other_labels_is_refused(planted, tmp_path):
    (x, y, _), where = planted, {"checkpoint": tmp_path / "state", "resume": True}
    quick(anchors=[0], epochs=1).fit(x, y[:, 0], **where)
    with pytest.raises(ValueError, match="different data"):
        quick(anchors=[0], epochs=1).fit(x, y[:, 1], **where)


@pytest.mark.parametrize(
    ("y", "cause"),
    [
        (None, "fit needs y"),
        (np.ones((1500, 2)), r"shape \(1500, 1\)"),
        (np.full(1500, 7.1), "constant"),
        (np.full(1500, np.nan), "0 labels"),
        (np.full(1500, np.inf), "infinity"),
        (["hot"] * 1500, "must hold numbers"),
    ],
)
def test_bad_labels_are_named(y, cause, planted):
    with pytest.raises(ValueError, match=cause):
        ODIN(anchors=[0]).fit(planted[0], y)


def test_nearly_equal_anchors_still_leave_a_good_first_prefix(planted):
    x, y, hidden = planted
    twins = np.column_stack([y[:, 1], y[:, 1] + 0.1 * hidden[:, 0]])
    model = quick(3, anchors=[0, 1], epochs=1).fit(x, twins)
    assert model.prefix_errors_[0] < 1.1 * model.pca_prefix_errors_[0]
    z = model.transform(x.astype(np.float32))
    assert np.std(z[:, :2] - twins) < 0.03  # float32 would round 1.7e9 to 128


def test_an_anchor_that_is_no_linear_function_is_learned_and_a_useless_one_is_named(planted):
    x, y, _ = planted
    square = (y[:, 1] - 1.7e9) ** 2
    z = quick(3, anchors=[2], epochs=25).fit_transform(x, square)
    assert np.std(z[:, 2] - square) < 0.5 * square.std()
    with pytest.warns(UserWarning, match="hardly predict column 0"):
        model = quick(3, anchors=[2], epochs=2).fit(x, np.random.default_rng(5).random(1500))
    assert model.prefix_errors_[1] < 1.05 * model.pca_prefix_errors_[1]


def test_the_start_decodes_as_well_as_least_squares_however_noisy_the_labels(planted):
    x, y, _ = planted
    noisy = y + 0.5 * y.std(0) * np.random.default_rng(2).standard_normal(y.shape)
    model = quick(5, anchors=[0, 1], epochs=1, learning_rate=1e-12).fit(x, noisy)
    z = model.transform(x)
    best = LinearRegression().fit(z, x).predict(z)
    assert np.mean((model.inverse_transform(z) - x) ** 2) < 1.02 * np.mean((best - x) ** 2)
