"""A refit that is given an earlier model."""

import numpy as np
import pytest

from odin_fast import ODIN, LinearODIN, analysis
from odin_fast.rows.spectra import Spectra
from tests.estimators.test_odin import quick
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
        old, new = before[:count], after[:count]  # a late latent may be a wholly different one
        assert (((old - old.mean(0)) * new).sum(0) > 0).all()
        before = after


def test_two_latents_of_like_strength_keep_their_order():
    white = np.linalg.qr(np.random.default_rng(0).normal(size=(400, 5))).Q
    before, after = white * (9, 3.06, 3, 1, 0.5), white * (9, 3, 3.06, 1, 0.5)
    earlier = ODIN(3).fit(before)
    assert abs(agreement(ODIN(3).fit(after), earlier, after)[1]) < 0.7
    assert agreement(ODIN(3).fit(after, start_from=earlier), earlier, after)[1] > 0.9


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
