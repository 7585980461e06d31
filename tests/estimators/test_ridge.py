"""The closed-form decoders, and how `solver` combines them with training."""

import numpy as np
import pytest
import torch
from sklearn.decomposition import PCA

from odin_fast import ODIN, load
from odin_fast.estimators.base import model_of
from odin_fast.io import archive
from odin_fast.nn import Conv
from tests.estimators.test_odin import HARD, errors, over_pca, quick


def moving_peak(count=3000, seed=0):
    """Simulated: one band moves and grows, and another only grows."""
    random, t = np.random.default_rng(seed), np.linspace(0, 1, 100)
    a = random.standard_normal((3, count, 1))
    moving = (1 + 0.2 * a[1]) * np.exp(-0.5 * ((t - 0.4 - 0.03 * a[0]) / 0.05) ** 2)
    fixed = (0.5 + 0.1 * a[2]) * np.exp(-0.5 * ((t - 0.75) / 0.08) ** 2)
    return moving + fixed + 0.01 * random.standard_normal((count, 100))


def ridge(k=2, **options):
    return ODIN(k, solver="ridge", **options)


@pytest.fixture(scope="module")
def solved():
    return ridge(3).fit(moving_peak(400))


@pytest.mark.parametrize(("count", "most"), [(100, 0.93), (300, 0.75)])
def test_a_few_real_spectra_beat_pca_on_fresh_ones(count, most, indian_pines):
    shuffled = np.random.default_rng(0).permutation(indian_pines)
    ratios = over_pca(ridge(6).fit(shuffled[:count]), shuffled[:count], shuffled[-3000:])
    assert ratios.prod() ** (1 / 6) < most
    assert ratios.max() < 1.05


def test_the_seed_does_not_decide_the_moving_peak():
    train, test = moving_peak(), moving_peak(1000, 1)
    models = [ODIN(5, epochs=100, random_state=seed).fit(train) for seed in range(3)]
    third = [over_pca(model, train, test)[2] for model in models]
    assert max(third) < min(0.2, 1.1 * min(third))


def test_ridge_has_no_seed_and_takes_no_step(solved):
    x = moving_peak(400)
    z = solved.transform(x)
    np.testing.assert_array_equal(ridge(3, random_state=5).fit_transform(x), z)
    np.testing.assert_allclose(z[:, 0], PCA(1, whiten=True).fit_transform(x)[:, 0], atol=0.02)
    np.testing.assert_allclose(np.cov(z.T), np.eye(3), atol=0.15)
    assert solved.decoders_ == ["ridge"] * 3
    assert (len(solved.history_), solved.best_step_, solved.stop_reason_) == (1, 0, "finished")
    assert solved.stepper_.startswith("none")


def test_far_from_the_data_it_is_the_linear_decoder(solved):
    far = np.array([[30.0, 0.1, 0.1], [-9, 9, -9], [1e200, 1, 1]])
    steps = np.diff(solved.inverse_transform(np.r_[far[:2], 2 * far[:2], 3 * far[:2]])[::2], 2, 0)
    np.testing.assert_allclose(steps, 0, atol=1e-12)
    np.testing.assert_allclose(solved.transform(solved.inverse_transform(far[:2])), far[:2])
    assert np.isfinite(solved.inverse_transform(far)).all()


@pytest.mark.parametrize("make", HARD.values(), ids=HARD)
def test_where_there_is_no_bend_it_does_no_harm(make):
    train, test = np.split(make(np.random.default_rng(1)), 2)
    assert over_pca(ridge(3).fit(train), train, test).max() < 1.02


def test_gaussian_rows_give_pca_exactly():
    x = np.random.default_rng(0).standard_normal((500, 3)) * (9, 3, 1)
    model = ridge().fit(x)
    assert model.decoders_ == ["linear"] * 2
    np.testing.assert_allclose(over_pca(model, x, x), 1, rtol=1e-5)


@pytest.mark.parametrize(
    "x",
    [
        np.zeros((200, 5)),
        np.outer(np.arange(200.0), np.arange(5)),
        np.eye(3),
        np.eye(4).repeat(9, 0),
    ],
)
def test_degenerate_data_is_reconstructed(x):
    model = ridge(3).fit(x)
    np.testing.assert_allclose(model.inverse_transform(model.transform(x)), x, atol=1e-3)


OPTIONS = {
    "all-channels": {"subspace": None},
    "small-subspace": {"subspace": 4},
    "scaled": {"scaling": "channel"},
    "no-validation": {"validation_fraction": 0},
    "anchored": {"anchors": [0]},
    "auto": {"solver": "auto", "epochs": 40},
    "auto-anchored": {"solver": "auto", "epochs": 40, "anchors": [0], "subspace": None},
    "auto-stiefel": {"solver": "auto", "epochs": 5, "stiefel": True},
}


@pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)
def test_every_option_beats_pca_and_survives_saving(options, curved, tmp_path):
    train, test = curved[:600], curved[1200:].astype(float)
    model = ridge(random_state=0).set_params(**options).fit(train, train[:, 22] - train[:, 13])
    assert over_pca(model, train, test)[0] < 0.6
    model.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert (loaded.decoders_, loaded.solver) == (model.decoders_, model.solver)
    np.testing.assert_array_equal(errors(loaded, test), errors(model, test))


@pytest.mark.parametrize(
    "key", ["prefix.2.heights", "expected.2.centres", "innovations.mixing", "readers"]
)
def test_a_saved_part_of_the_wrong_shape_is_refused(key, solved, tmp_path):
    solved.save(path := tmp_path / "model")
    header, tensors = archive.read(path, "model")
    archive.write(path, "model", header, tensors | {f"network.{key}": torch.ones(2, 7).double()})
    with pytest.raises(ValueError, match="do not fit"):
        load(path)


@pytest.mark.parametrize(
    "model",
    [
        quick(network=Conv((6, 6), (8,))),
        *(
            ODIN(2, epochs=20, **o)
            for o in ({"solver": "adam"}, {"ensemble": True}, {"init": "random"})
        ),
    ],
    ids=["network", "adam", "ensemble", "random"],
)
def test_these_keep_their_trained_decoders(model, curved):
    assert model.set_params(random_state=0).fit(curved).decoders_[0] == "network"
    assert "ridge" not in model.decoders_


def test_on_many_rows_ridge_decodes_the_trained_latents_and_its_errors_are_true(indian_pines):
    x = indian_pines[::4]
    model = ODIN(3, epochs=60, random_state=0).fit(x)
    assert model.best_step_ > 0
    assert model.decoders_[-1] == "ridge"
    np.testing.assert_allclose(model.prefix_errors_, errors(model, indian_pines[2::4]), rtol=0.15)


def test_the_module_decodes_alike_and_can_be_tuned_and_exported(solved):
    x, module = moving_peak(50, 1), solved.to_module()
    z = solved.transform(x)
    for length in (1, 2, 3):
        decoded = module.decode(torch.tensor(z[:, :length]).float())
        np.testing.assert_allclose(
            decoded.detach(), solved.inverse_transform(z[:, :length]), atol=1e-3
        )
    decoded.square().sum().backward()
    assert all(p.grad.isfinite().all() for p in module.parameters() if p.grad is not None)
    given, any_batch = torch.tensor(z).float(), ({0: torch.export.Dim("rows")},)
    program = torch.export.export(module.decoder, (given[:8],), dynamic_shapes=any_batch)
    torch.testing.assert_close(program.module()(given), decoded)


@pytest.mark.parametrize("solver", ["ridge", "auto"])
def test_on_a_gpu(solver, gpu):
    x = moving_peak(400)
    there, here = (ODIN(3, solver=solver, epochs=5, device=d).fit(x) for d in ("cuda", "cpu"))
    np.testing.assert_allclose(errors(there, x), errors(here, x), rtol=0.02)


def test_a_first_call_in_inference_mode_does_not_spoil_later_gradients(curved):
    used, fresh = (ODIN(2, solver="ridge").fit(curved.astype(float)) for _ in range(2))
    with torch.inference_mode():
        used.transform(curved.astype(float))
    slopes = []
    for model in (used, fresh):
        x = torch.tensor(curved[:3], dtype=torch.float64, requires_grad=True)
        slopes += torch.autograd.grad(model_of(model).encode(x).sum(), x)
    assert torch.equal(*slopes)


def test_huge_offsets_that_are_removed_do_not_change_the_count(curved):
    offsets = 1e9 * np.random.default_rng(0).standard_normal((len(curved), 1))
    plain, shifted = (
        ODIN(0.999, remove_mean=True, solver="ridge").fit(x) for x in (curved, curved + offsets)
    )
    assert plain.n_components_ == shifted.n_components_ > 2
