"""A refit that is given an earlier model."""

from unittest import mock

import numpy as np
import pytest

from odin_fast import ODIN, Autoencoder, LinearODIN, analysis, load
from odin_fast.data.rows import numbers_in
from odin_fast.data.spectra import Spectra
from odin_fast.fitting import gradient
from tests.estimators.test_odin import quick, split
from tests.estimators.test_ridge import moving_peak, ridge

MODELS = {
    "linear": lambda: LinearODIN(3, scaling="channel"),
    "stiefel": lambda: LinearODIN(3, solver="stiefel"),
    "ridge": lambda: ridge(3),
    "trained": lambda: quick(3, epochs=3),
    "random": lambda: quick(3, init="random", epochs=3),
}


def agreement(first, second, x):
    z = [(z - z.mean(0)) / z.std(0) for z in (m.transform(x)[:, :2] for m in (first, second))]
    return (z[0] * z[1]).mean(0)


@pytest.mark.parametrize("make", MODELS.values(), ids=MODELS)
def test_it_keeps_the_signs_and_changes_nothing_else(make, curved):
    plain, earlier = make().fit(curved), LinearODIN(2).fit(curved[:300])
    earlier.components_ *= -np.sign(agreement(plain, earlier, curved))[:, None]
    model = make().fit(curved, start_from=earlier)
    assert (agreement(model, earlier, curved) > 0).all()
    assert model.score(curved) == pytest.approx(plain.score(curved), rel=0.2)
    assert analysis.outliers(model, curved)["t2_high"].mean() < 0.03


@pytest.mark.parametrize("model", [LinearODIN(6), ridge(6)], ids=["linear", "ridge"])
def test_no_sign_flips_as_real_data_arrive(model, indian_pines):
    x = np.random.default_rng(0).permutation(indian_pines)[:1200]
    before = model.fit(x[:200]).transform(x)
    for count in (400, 800, 1200):
        after = model.fit(x[:count], start_from=model).transform(x)
        assert (((before - before.mean(0)) * after).sum(0) > 0).all()
        before = after


@pytest.mark.parametrize(
    "options", [{}, {"subspace": None}, {"ensemble": True}, {"init": "random"}], ids=str
)
def test_training_starts_from_the_earlier_weights(options, curved):
    earlier = quick(epochs=40, **options).fit(curved[:1000])
    warm, cold = (quick(epochs=1, **options).fit(curved, start_from=m) for m in (earlier, None))
    assert warm.history_[0]["errors"][0] < 0.7 * cold.history_[0]["errors"][0]
    assert warm.prefix_errors_[0] < 1.3 * earlier.prefix_errors_[0]
    assert warm.decoders_[0] == "network"


def test_rows_that_the_earlier_weights_know_by_heart_are_not_held_out(indian_pines, tmp_path):
    x = np.random.default_rng(0).permutation(indian_pines)
    ODIN(4, solver="adam", epochs=1000, random_state=0).fit(x[:550]).save(tmp_path / "earlier")
    model = ODIN(4, solver="adam", epochs=1, random_state=0)
    with mock.patch.object(gradient, "prepare", wraps=gradient.prepare) as prepare:
        model.fit(
            x[:600].astype(float),
            start_from=load(tmp_path / "earlier"),
            checkpoint=tmp_path / "state",
        )
    held_out, trained = prepare.call_args.args[0].held_out, split(x[:550])[0]
    assert held_out.total > 50
    assert not set(numbers_in(held_out.spans)) & set(numbers_in(trained.spans))
    assert model.history_[0]["score"] < 0.9
    with pytest.raises(ValueError, match="different start_from"):
        model.fit(x[:600], checkpoint=tmp_path / "state", resume=True)


def test_with_no_fresh_row_the_earlier_weights_are_left(curved):
    model = quick(epochs=1).fit(curved, start_from=quick(validation_fraction=0).fit(curved))
    assert model.history_[0]["score"] == pytest.approx(1, rel=1e-4)


def test_weights_that_no_longer_suit_are_left(curved):
    earlier, x = quick().fit(curved), np.random.default_rng(0).normal(size=(500, 36))
    model = quick(epochs=1).fit(x, start_from=earlier)
    np.testing.assert_allclose(model.history_[0]["errors"], model.pca_prefix_errors_, rtol=1e-4)


@pytest.mark.parametrize("solver", ["krylov", "stiefel"])
def test_a_new_component_is_not_missed(solver):
    x = np.random.default_rng(0).normal(size=(400, 30)) * np.geomspace(3, 0.1, 30)
    x = np.r_[np.c_[x, np.zeros(400)], 90 * np.eye(31)[[30, 30]] * [[1], [-1]]]
    model = LinearODIN(2, solver=solver).fit(x, start_from=LinearODIN(2).fit(x[:400]))
    np.testing.assert_allclose(model.singular_values_, LinearODIN(2).fit(x).singular_values_, 1e-4)


def test_the_earlier_axes_save_passes():
    x = moving_peak(500)
    earlier = LinearODIN(2).fit(x[:450])
    warm, cold = (
        LinearODIN(2, solver="adam", tol=1e-2).fit(x, start_from=m) for m in (earlier, None)
    )
    assert warm.n_iter_ < cold.n_iter_


@pytest.mark.parametrize("model", [LinearODIN(2), ridge()], ids=["linear", "ridge"])
def test_an_unsuitable_one_is_named(model):
    x, axis = moving_peak(50), np.arange(100.0)
    for earlier, message in [
        (ODIN(), "must be a fitted model"),
        ("a.model", "must be a fitted model"),
        (LinearODIN(2).fit(x[:, :9]), "has 9 channels"),
        (LinearODIN(2).fit(Spectra(x, axis + 5)), "axis differs"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.fit(Spectra(x, axis), start_from=earlier)


def test_rows_known_by_heart_pass_from_any_network_through_every_refit(curved):
    old, new = curved[:120], curved[120:180]
    first = Autoencoder(2, epochs=1, random_state=0).fit(old)
    second = ODIN(2, init="random", epochs=1).fit(new, start_from=first)
    with mock.patch.object(gradient, "prepare", wraps=gradient.prepare) as prepare:
        ODIN(2, init="random", epochs=1).fit(curved[:240], start_from=second)
    held_out = set(numbers_in(prepare.call_args.args[0].held_out.spans))
    trained = {*numbers_in(split(old)[0].spans), *120 + numbers_in(split(new)[0].spans)}
    assert len(held_out) > 10
    assert not held_out & trained
