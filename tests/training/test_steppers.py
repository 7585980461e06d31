"""The rule that chooses a stepper on a CPU."""

import numpy as np
import pytest

from odin_fast import ODIN, POLCA, Autoencoder, BetaVAE, load
from odin_fast.nn import MLP, Conv
from odin_fast.ops import backend
from odin_fast.training import budget, steppers
from tests.estimators.test_odin import quick
from tests.training.test_loop import with_dropout


@pytest.mark.parametrize(
    ("model", "stepper"),
    [
        (ODIN(), "native, on the"),
        (ODIN(anchors=[0], subspace=None, scaling="channel"), "native"),
        (ODIN(init="random", penalty="gram", prefix_weights=[0, 1]), "native"),
        (Autoencoder(), "native"),
        (ODIN(prefixes="exact"), "eager, as every prefix"),
        (ODIN(ensemble=True), "eager, as every prefix"),
        (ODIN(stiefel=True), "eager, as the linear path"),
        (ODIN(precision="bfloat16", network=MLP((4,))), "eager, as it trains in bfloat16"),
        (ODIN(network=Conv((6, 6))), "eager, as the network is not a plain MLP"),
        (ODIN(network=MLP((1200, 1200)), precision="float32"), "eager, as the network has over"),
        (ODIN(network=with_dropout()), "eager, as the network is your own"),
        (POLCA(), "eager"),
        (BetaVAE(), "eager"),
        (ODIN(solver="ridge"), "none"),
    ],
)
def test_the_choice_and_its_reason(model, stepper, curved, capsys):
    model.set_params(epochs=1, device="cpu", verbose=True).fit(curved[:200], curved[:200, 22])
    assert model.stepper_.startswith(stepper)
    assert (f"Stepper: {model.stepper_}." in capsys.readouterr().err) == (stepper != "none")


def test_few_rows_are_not_trained_on_unless_that_is_asked_for(curved):
    assert ODIN().fit(curved[:200]).stepper_.startswith("none, as so few independent rows")
    assert ODIN(prefix_weights=[0, 1], device="cpu").fit(curved[:60]).stepper_.startswith("native")


def test_resuming_a_finished_run_says_so(curved, tmp_path):
    model, where = quick(epochs=1), {"checkpoint": tmp_path / "state", "resume": True}
    model.fit(curved, **where).fit(curved, **where)
    assert model.stepper_ == "none, as the checkpoint had taken every step"


def test_a_saved_model_remembers_it(curved, tmp_path):
    quick(epochs=1, device="cpu").fit(curved).save(tmp_path / "model")
    assert load(tmp_path / "model").stepper_.startswith("native")


def test_a_whole_fit_is_the_same_by_either_stepper_and_on_the_twins(curved, monkeypatch):
    def fit():
        return quick(epochs=3, device="cpu").fit(curved)

    native = fit()
    monkeypatch.setattr(steppers, "_MOST_NATIVE_WEIGHTS", 0)
    eager = fit()
    monkeypatch.setenv("ODIN_FAST_BACKEND", "torch")
    backend.kernels.cache_clear()
    try:
        on_twins = fit()
    finally:
        backend.kernels.cache_clear()
    assert on_twins.stepper_ == "eager, as the native kernels are not in use"
    np.testing.assert_allclose(eager.prefix_errors_, native.prefix_errors_, rtol=5e-4)
    # The subspace's last axes are noise, and so depend on rounding.
    np.testing.assert_allclose(on_twins.prefix_errors_, native.prefix_errors_, rtol=0.02)


@pytest.mark.parametrize(
    ("held_out", "schedule", "between"),
    [(100, "cosine", 80), (6144, "cosine", 120), (30_000, "cosine", 200), (30_000, "step", 80)],
)
def test_validations_are_fewer_where_they_are_dear(held_out, schedule, between):
    assert budget.steps_per_round(2000, 512, held_out, 5, schedule) == between
