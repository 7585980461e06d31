"""Modes, sweeps, ablation and prefix errors, against plain NumPy on every estimator."""

import numpy as np
import pytest
from sklearn.decomposition import PCA

from odin_fast import ODIN, LinearODIN, analysis
from odin_fast.estimators.base import model_of
from odin_fast.rows import source as rows
from odin_fast.rows.spectra import LazyArray, Spectra


@pytest.fixture
def x(curved):
    return curved[1000:].astype(float)


def target(model, x):
    return x - x.mean(1, keepdims=True) * getattr(model, "remove_mean", False)


def scale(model):
    return model_of(model).affine.scale.numpy()


def error(model, x, z):
    misses = (model.inverse_transform(z) - target(model, x)) / scale(model)
    return np.mean(misses**2)


def test_a_data_sets_modes_are_equation_7_centred(model, x):
    z = model.transform(x)
    wanted = ((z - z.mean(0)) / z.std(0)).T @ target(model, x) / len(x)
    np.testing.assert_allclose(analysis.cross_encode(model, x).modes, wanted, atol=1e-8)


def test_a_models_modes_are_its_own_whatever_the_batch(model, x):
    assert analysis.modes(model, x[:20]).equals(analysis.modes(model, 2 * x))


@pytest.mark.parametrize("model", [LinearODIN(3), LinearODIN(3, whiten=True), ODIN(2)])
def test_modes_are_those_of_the_training_rows(model, x):
    theirs = analysis.cross_encode(model.fit(x), x).modes.to_numpy()
    within = 0.15 if isinstance(model, ODIN) else 0.005
    misses = np.linalg.norm(analysis.modes(model) - theirs, axis=1)
    assert (misses < within * np.linalg.norm(theirs, axis=1)).all()


def test_a_sweep_moves_one_latent(model, x):
    table, z = analysis.sweep(model, x, 1, steps=3), model.transform(x)
    np.testing.assert_allclose(table.index[[0, -1]], np.percentile(z[:, 1], [2, 98]))
    code = [[z[:, 0].mean(), table.index[0], z[:, 2].mean()]]
    np.testing.assert_allclose(table.iloc[:1], model.inverse_transform(code))
    with pytest.raises(ValueError, match="latent must be from 0 to 2"):
        analysis.sweep(model, x, 3)


def test_ablation(model, x):
    z = model.transform(x)
    wanted = [error(model, x, np.where(np.arange(3) == j, z.mean(0), z)) for j in range(3)]
    table = analysis.ablation(model, x)
    np.testing.assert_allclose(table["error"], wanted)
    np.testing.assert_allclose(table["error"] - table["increase"], error(model, x, z))


def test_prefix_errors_beside_pca(model, curved, x):
    table, z = analysis.prefix_errors(model, x), model.transform(x)
    np.testing.assert_allclose(table["model"], [error(model, x, z[:, :j]) for j in (1, 2, 3)])
    train, test = (target(model, v) / scale(model) for v in (curved[:1000], x))
    fits = [PCA(j).fit(train) for j in (1, 2, 3)]
    wanted = [np.mean((p.inverse_transform(p.transform(test)) - test) ** 2) for p in fits]
    np.testing.assert_allclose(table["pca"], wanted, rtol=0.05)
    np.testing.assert_allclose(analysis.prefix_errors(model), table, rtol=0.5)


def test_data_is_streamed_and_keeps_its_axis(curved, monkeypatch):
    axis, sizes = np.linspace(900, 400, 36), []
    model = LinearODIN(2).fit(Spectra(curved + np.float32(30_000), axis))

    def read(start, stop):
        sizes.append(stop - start)
        return curved[start:stop] + np.float32(30_000)

    calls = analysis.modes, analysis.ablation, analysis.prefix_errors, analysis.outliers
    whole = [call(model, read(0, 1500)) for call in calls]
    monkeypatch.setattr(rows, "BLOCK_BYTES", 200 * 36 * 4)
    sizes.clear()
    lazy = LazyArray(read, curved.shape, curved.dtype)
    for call, wanted in zip(calls, whole, strict=True):
        np.testing.assert_allclose(
            call(model, lazy).astype(float), wanted.astype(float), 1e-4, 1e-6
        )
    analysis.verdicts(model, lazy)
    assert max(sizes) <= 200
    np.testing.assert_array_equal(whole[0].columns, axis)
