"""`to_module`, on a saved model of every kind."""

import numpy as np
import pytest
import torch

from odin_fast import ODIN, LinearODIN
from odin_fast.nn import Conv
from tests.estimators import released
from tests.estimators.test_odin import quick
from tests.estimators.test_released import opened

X = released.spectra(n=24)[0]
ANY_BATCH = ({0: torch.export.Dim("rows")},)


def assert_same(model, x, dtype, tolerance):
    module, z = model.to_module(dtype), model.transform(x.astype(float))
    with torch.no_grad():
        got = module(torch.tensor(x, dtype=dtype)).numpy()
        np.testing.assert_allclose(got / z.std(0), z / z.std(0), atol=tolerance)
        for length in (1, z.shape[1]):
            decoded = module.decode(torch.tensor(z[:, :length], dtype=dtype))
            wanted = model.inverse_transform(z[:, :length])
            np.testing.assert_allclose(decoded, wanted, atol=tolerance * np.abs(x).max())


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-11), (torch.float32, 1e-4)])
@pytest.mark.parametrize("name", released.models())
def test_it_encodes_and_decodes_as_the_model_does(name, dtype, tolerance):
    assert_same(opened(name), X, dtype, tolerance)


@pytest.mark.parametrize(
    "model",
    [
        LinearODIN(2, scaling="channel"),
        quick(epochs=2, ensemble=True),
        quick(epochs=2, network=Conv((4, 6), (3,))),
        quick(epochs=2, solver="adam", remove_mean=True, scaling="channel"),
    ],
    ids=["linear", "ensemble", "conv", "own mean"],
)
def test_a_large_offset_costs_float32_nothing(model):
    assert_same(model.fit(X + 1e6), X + 1e6, torch.float32, 1e-4)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-9), (torch.float32, 1e-4)])
@pytest.mark.parametrize(
    "model",
    [ODIN(3), quick(3, remove_mean=True), quick(3, anchors=[1], subspace=None)],
    ids=["solved", "trained", "anchored"],
)
def test_so_does_the_default_fits(model, dtype, tolerance):
    model.fit(X + 1e6, released.spectra()[1])
    assert "ridge" in model.decoders_
    assert_same(model, X + 1e6, dtype, tolerance)


@pytest.mark.parametrize("name", ["linear", "odin", "own"])
def test_fine_tuning_it_leaves_the_model_alone(name):
    model, x = opened(name), torch.tensor(X[:, ::-1] * np.linspace(0.9, 1.1, 24, dtype="f4"))
    before, state = model.transform(X), torch.get_rng_state()
    module, losses = model.to_module().train(), []
    assert torch.equal(torch.get_rng_state(), state)
    optimiser = torch.optim.Adam(module.parameters(), 0.01)
    for _ in range(60):
        optimiser.zero_grad()
        loss = (module.decode(module(x)) - x).square().mean()
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    assert losses[-1] < 0.3 * losses[0]
    np.testing.assert_array_equal(model.transform(X), before)


@pytest.mark.parametrize("name", ["linear", "scaled", "anchored", "random", "vae"])
def test_torch_export_with_any_batch(name):
    module, x = opened(name).to_module(), torch.tensor(X)
    with torch.no_grad():
        for part, given in ((module, x), (module.decoder, module(x))):
            program = torch.export.export(part, (given[:5],), dynamic_shapes=ANY_BATCH)
            assert "odin_fast" not in str(program.graph)
            torch.testing.assert_close(program.module()(given), part(given))


@pytest.mark.parametrize("kind", ["trained", "solved"])
def test_onnx_with_any_batch(kind):
    from onnx.reference import ReferenceEvaluator

    model = opened("anchored") if kind == "trained" else ODIN(2, solver="ridge").fit(X)
    assert model.decoders_[-1] == ("network" if kind == "trained" else "ridge")
    module = model.to_module()
    both_ways = torch.nn.Sequential(module.encoder, module.decoder).eval()
    program = torch.onnx.export(both_ways, (torch.tensor(X[:5]),), dynamic_shapes=ANY_BATCH)
    graph = ReferenceEvaluator(program.model_proto)
    (decoded,) = graph.run(None, {graph.input_names[0]: X})
    np.testing.assert_allclose(decoded, both_ways(torch.tensor(X)).detach(), rtol=1e-4)


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="dtype must be"):
        opened("odin").to_module(torch.int32)
    with pytest.raises(ValueError, match="3 latents, but the model has 2"):
        opened("odin").to_module().decode(torch.zeros(1, 3))
