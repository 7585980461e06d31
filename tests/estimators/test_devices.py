"""Rows on a GPU, latents apart from their batch, and the names of devices."""

import numpy as np
import pytest
import torch

from odin_fast import ODIN, POLCA, LinearODIN, ODINRegressor, analysis
from odin_fast.cli import main
from odin_fast.commands import fit
from odin_fast.data import simulate_nv
from odin_fast.nn import MLP, Conv, dense
from odin_fast.rows import source as rows
from tests.estimators.test_odin import quick


@pytest.fixture(scope="module")
def spectra():
    return simulate_nv(3000).values[:, ::5].copy()


@pytest.mark.parametrize(
    "options", [{}, {"solver": "stiefel"}, {"n_components": 0.999, "whiten": True}], ids=str
)
def test_a_linear_fit_of_rows_on_the_gpu_is_the_cpus(options, gpu, spectra):
    x, options = torch.tensor(spectra).cuda(), {"n_components": 3} | options
    there, here = LinearODIN(**options).fit(x), LinearODIN(device="cpu", **options).fit(spectra)
    np.testing.assert_allclose(there.components_, here.components_, atol=3e-4)
    np.testing.assert_allclose(there.q_limit_, here.q_limit_, rtol=1e-3)
    z = here.transform(spectra)
    np.testing.assert_allclose(there.transform(x) / z.std(0), z / z.std(0), atol=1e-2)
    np.testing.assert_allclose(*(analysis.outliers(m, x)["q"] for m in (there, here)), rtol=1e-3)


def test_rows_on_the_gpu_are_fitted_and_transformed_where_they_lie(card, spectra, monkeypatch):
    monkeypatch.setattr(rows, "BLOCK_BYTES", 10_000)  # on a CPU that would be hundreds of blocks
    x = torch.tensor(spectra).cuda()
    whole = len(x), x.data_ptr()
    card.forget()
    model = LinearODIN(3).fit(x)
    assert card.sweeps[3:] == [whole] * model.n_iter_  # after three on a sample
    assert len(card.waits) <= 20 + 5 * model.n_iter_
    assert card.values_sent + card.values_fetched < x.numel() / 20

    card.forget()
    model.transform(x)
    assert card.sweeps == [whole]
    assert len(card.waits) <= 8
    assert card.values_fetched == 3 * len(x)


def test_rows_on_the_host_go_to_the_gpu_once(card, spectra):
    ODIN(3, epochs=1, device="cuda").fit(spectra)
    assert spectra.size < card.values_sent < 1.3 * spectra.size
    assert card.values_fetched < spectra.size / 2


def test_memory_that_torch_keeps_cached_counts_as_free(card, monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (100, 2000))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda device: 1900)
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda device: 1000)
    assert [rows.fits_on_gpu(size, torch.device("cuda", 0)) for size in (499, 501)] == [True, False]


def test_the_linear_path_does_not_follow_the_tf32_setting(gpu):
    x, weight = torch.randn(64, 512), torch.randn(8, 512)
    # Only a product in float64 is right to the last bit of a float32.
    wanted = (x.double() @ weight.double().T).float()
    torch.backends.cuda.matmul.allow_tf32 = True
    try:
        got = dense.product(x.cuda(), weight.cuda()).cpu()
    finally:
        torch.backends.cuda.matmul.allow_tf32 = False
    torch.testing.assert_close(got, wanted, rtol=2e-7, atol=0)


ON_THE_CARD = {
    "tensor": lambda values: torch.tensor(values).cuda().requires_grad_(),
    "dict": lambda values: {"lean": torch.tensor(values).cuda()},
    "list": lambda values: list(torch.tensor(values).cuda()),
}


@pytest.mark.parametrize("form", ON_THE_CARD)
def test_variables_may_lie_on_the_gpu(form, gpu, curved):
    x, lean = curved[:120], (curved[:120, 22] - curved[:120, 13]).astype(float)
    there, here = ON_THE_CARD[form](lean), {"lean": lean} if form == "dict" else lean
    model = LinearODIN(2, device="cpu").fit(x)
    assert analysis.association(model, x, there).equals(analysis.association(model, x, here))
    model, weights = ODINRegressor(1, device="cpu").fit(x, there), np.linspace(0.1, 1, len(x))
    assert (
        model.score(x, there, torch.tensor(weights).cuda()) == model.score(x, here, weights) > 0.8
    )


def test_so_may_anchors_classes_groups_and_an_images_variables(gpu, curved):
    x, short = curved[:120], {"network": MLP((4,)), "epochs": 1, "device": "cpu", "random_state": 0}
    given = (x[:, 22] > x[:, 13]).astype(float), np.arange(120) // 4
    for model, data in (
        (ODIN(2, anchors=[0], **short), x.reshape(10, 12, -1)),
        (POLCA(2, classification_weight=1, **short), x),
    ):
        there, here = (
            model.fit(data, {"side": y}, groups=groups).transform(x)
            for y, groups in ([torch.tensor(part).cuda() for part in given], given)
        )
        np.testing.assert_array_equal(there, here)


@pytest.mark.parametrize(
    ("cards", "device", "current", "library"),
    [
        (1, "auto", [0], "gloo"),
        (2, "cuda", [1], "nccl"),
        (2, "cuda:0", [0], "gloo"),
        (2, "cpu", [], "gloo"),
    ],
)
def test_the_second_of_two_ranks_takes_a_gpu_that_is_there(
    cards, device, current, library, card, monkeypatch
):
    for name, value in {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "LOCAL_RANK": "1"}.items():
        monkeypatch.setenv(name, value)
    calls = []
    monkeypatch.setattr(torch.cuda, "device_count", lambda: cards)
    monkeypatch.setattr(torch.cuda, "set_device", calls.append)
    monkeypatch.setattr(fit.dist, "init_process_group", calls.append)
    monkeypatch.setattr(fit.dist, "destroy_process_group", lambda: None)
    with fit._process_group(device):
        assert calls == [*current, library]


def test_a_few_wide_rows_on_the_gpu(gpu, spectra):
    there, here = (quick(epochs=1, device=d).fit(spectra[::100]) for d in ("cuda", "cpu"))
    np.testing.assert_allclose(there.pca_prefix_errors_, here.pca_prefix_errors_, rtol=1e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "model",
    [
        LinearODIN(3, whiten=True),
        quick(3, epochs=2),
        quick(3, epochs=2, subspace=None, remove_mean=True),
        quick(3, epochs=2, anchors=[1]),
    ],
    ids=["linear", "default", "all channels", "anchored"],
)
def test_a_rows_latents_have_the_same_bits_in_any_batch(model, dtype, spectra, instruction_set):
    x = spectra.astype(dtype)
    whole = model.set_params(device="cpu").fit(x, np.arange(len(x))).transform(x)
    for part in (slice(77, 78), slice(5, 36), slice(2000, 10, -7)):
        np.testing.assert_array_equal(model.transform(x[part]), whole[part])
    np.testing.assert_array_equal(model.transform(np.asfortranarray(x)), whole)


def test_through_torch_they_differ_only_by_float64s_rounding(curved, device):
    model = quick(network=Conv((6, 6), (4,)), epochs=2, device=device).fit(curved)
    x = curved.astype(float)
    np.testing.assert_allclose(model.transform(x[7:8]), model.transform(x)[7:8], atol=1e-12)
    np.testing.assert_array_equal(model.transform(curved), model.transform(x).astype(np.float32))


@pytest.mark.parametrize("factor", [1.0, 1e-31, 1e30])
@pytest.mark.parametrize(
    "model",
    [LinearODIN(3, whiten=True), quick(3), quick(3, remove_mean=True, scaling="channel")],
    ids=["linear", "default", "own mean"],
)
def test_float32_latents_lose_nothing_to_an_offset_or_a_scale(model, factor, spectra):
    x = ((spectra + 1e7) * factor / 1e4).astype(np.float32)
    narrow = model.set_params(device="cpu").fit_transform(x)
    np.testing.assert_allclose(narrow, model.transform(x.astype(float)), atol=5e-5)


def test_a_latent_far_weaker_than_the_first_is_worked_out_in_float64():
    random = np.random.default_rng(0)
    x = (random.normal(size=(500, 3)) * (1e4, 10, 0.1) @ random.normal(size=(3, 200))).astype("f4")
    model = quick(3, epochs=1).fit(x)
    np.testing.assert_allclose(model.transform(x), model.transform(x.astype(float)), atol=1e-6)


@pytest.mark.parametrize("name", ["gpu", "cdua", "cuda:x", "meta", 0, None])
@pytest.mark.parametrize("model", [LinearODIN(2), quick(epochs=1)], ids=["linear", "odin"])
def test_a_mistyped_device_is_an_error_everywhere(model, name, curved):
    model.set_params(device="cpu").fit(curved).set_params(device=name)
    for use in (
        lambda: model.fit(curved),
        lambda: model.transform(curved),
        lambda: model.inverse_transform([[1.0]]),
        lambda: analysis.outliers(model, curved),
        lambda: analysis.modes(model, curved),
    ):
        with pytest.raises(ValueError, match="device must be"):
            use()


def test_the_command_line_says_so_before_it_reads(capsys):
    assert main(["fit", "unread.npy", "-o", "model", "--device", "gpu"]) == 1
    assert "device must be" in capsys.readouterr().err


@pytest.mark.parametrize("solver", ["ridge", "auto"])
def test_the_default_fit_leaves_the_rows_on_the_gpu_and_seldom_waits(solver, card, monkeypatch):
    monkeypatch.setattr("odin_fast.estimators.odin.ENCODER_STEPS", 10)
    seen = []
    for count in (8000, 24_000):
        x = torch.tensor(simulate_nv(count).values[:, ::5].copy()).cuda()
        card.forget()
        ODIN(2, solver=solver, random_state=0).fit(x)
        seen.append((len(card.waits), card.values_sent + card.values_fetched))
        assert card.sweeps[-1] == (count, x.data_ptr())
    (waits, moved), (more_waits, more_moved) = seen
    assert waits == more_waits < (40 if solver == "ridge" else 120)
    assert more_moved < 1.2 * moved < x.numel() / 5  # mostly the solve's sample
