import copy

import pytest
import torch
from torch import nn

from odin_fast.nn import MLP, Conv, DendriticDecoder, PrefixLinear, layers
from odin_fast.nn.corrected import CorrectedDecoder, Ensemble, FixedAxes, LinearPath, Scales
from tests import paper

K, N = 6, 36


def corrected():
    path = LinearPath(FixedAxes(torch.empty(N, K)), Scales.neutral(N, K))
    for scale in (path.weight, path.spread, path.output_gain):
        scale.normal_()
    return CorrectedDecoder(path, MLP((5,)).decoder(N, K))


def hooked():
    first = nn.Linear(K, 8)
    first.register_forward_hook(lambda module, inputs, output: 2 * output)
    return nn.Sequential(first, nn.ReLU(), nn.Linear(8, N))


DECODERS = {
    "linear": lambda: nn.Linear(K, N),
    "narrow": lambda: MLP((5,), "relu").decoder(N, K),  # the last-layer identity pays
    "wide": lambda: MLP((80, 9)).decoder(N, K),
    "no-bias": lambda: nn.Sequential(
        nn.Linear(K, 5, bias=False), nn.Tanh(), nn.Linear(5, N, bias=False)
    ),
    "in-place": lambda: nn.Sequential(nn.Linear(K, 5), nn.ELU(inplace=True), nn.Linear(5, N)),
    "sigmoid": lambda: MLP((5,), sigmoid=True).decoder(N, K),
    "conv": lambda: Conv((6, 6), (2, 3)).decoder(N, K),
    "batch-norm": lambda: nn.Sequential(nn.Linear(K, 5), nn.BatchNorm1d(5), nn.Linear(5, N)),
    "opaque": lambda: nn.Sequential(nn.Tanh(), nn.Linear(K, N)),
    "hooked": hooked,
    "corrected": corrected,
}
each_decoder = pytest.mark.parametrize("make", DECODERS.values(), ids=DECODERS)


def data(device, rows=24):
    return [
        torch.randn(rows, w, dtype=torch.float64, device=device, requires_grad=True) for w in (N, K)
    ]


def masked_loop(decoder, z):
    return torch.stack([decoder(z * (torch.arange(K, device=z.device) <= j)) for j in range(K)])


def masked_errors(decoder, x, z):
    return (masked_loop(decoder, z) - x).square().sum((1, 2))


def flat_gradient(loss, *inputs, **options):
    return torch.cat([g.flatten() for g in torch.autograd.grad(loss, inputs, **options)])


@each_decoder
@pytest.mark.parametrize("chunk_bytes", [None, 40, 1500])
@pytest.mark.parametrize("weights", [None, [3, 0.5, 1, 2, 0.1, 1], [0, 2, 0, 0, 1, 0]])
def test_exact_training_is_the_masked_loop(make, chunk_bytes, weights, device):
    decoder, (x, z) = make().to(device, torch.float64), data(device)
    dendritic = DendriticDecoder(decoder, K, weights=weights, chunk_bytes=chunk_bytes).to(device)
    errors = masked_errors(decoder, x, z)
    paper.assert_near(dendritic(z), masked_loop(decoder, z), 1e-12)
    paper.assert_near(dendritic.errors(x, z), errors, 1e-12)

    ours, theirs = dendritic.loss(x, z), errors @ x.new_tensor(weights or [1] * K)
    paper.assert_near(ours, theirs, 1e-12)
    paper.assert_near(
        *(flat_gradient(3 * loss, x, z, *decoder.parameters()) for loss in (ours, theirs)), 1e-11
    )


def test_a_second_derivative_is_right_or_refused():
    decoder, (x, z) = MLP((5,), "tanh").decoder(N, K).double(), data("cpu")

    def second(loss):
        first = flat_gradient(loss, z, *decoder.parameters(), create_graph=True)
        return flat_gradient(first.square().sum(), z, *decoder.parameters())

    whole, chunked = (DendriticDecoder(decoder, K, chunk_bytes=size) for size in (None, 1500))
    paper.assert_near(second(whole.loss(x, z)), second(masked_errors(decoder, x, z).sum()), 1e-11)
    with pytest.raises(RuntimeError, match="chunk_bytes=None"):
        second(chunked.loss(x, z))


@pytest.mark.parametrize(
    "options",
    [{}, {"weights": [3, 0, 0.25, 1.75, 0, 1]}, {"sizes": [2, 5], "weights": [5, 1]}],
    ids=str,
)
@pytest.mark.parametrize("rows", [1, 4])
def test_the_sampled_gradient_is_unbiased(options, rows, monkeypatch):
    """Exactly so: the one draw that does not just shuffle goes through a grid that is finer than
    every prefix's share."""
    decoder, (x, z) = DECODERS["wide"]().double(), data("cpu", rows)
    dendritic = DendriticDecoder(decoder, K, **options, sampled=True)
    inputs, draws, count = (z, *decoder.parameters()), [], 8 * 31 if len(options) == 1 else 24
    for place in range(count):
        torch.manual_seed(0)
        monkeypatch.setattr(torch, "rand", lambda *_, at=place, **__: (at + 0.5) / count)
        draws.append(flat_gradient(dendritic.loss(x, z), *inputs))
    exact = flat_gradient(dendritic.eval().loss(x, z), *inputs)
    paper.assert_near(torch.stack(draws).mean(0), exact, 1e-12)
    assert not torch.allclose(draws[0], exact)


def test_sampling_takes_one_pass_and_spreads_the_prefixes_evenly():
    decoder, seen = DECODERS["wide"]().double(), []
    decoder.register_forward_pre_hook(lambda module, inputs: seen.append(inputs[0]))
    DendriticDecoder(decoder, K, sampled=True).loss(*data("cpu"))
    (latents,) = seen
    assert latents.count_nonzero(1).bincount().tolist() == [0] + [24 // K] * K


def test_the_largest_activation_does_not_grow_with_k():
    def largest_saved(k):
        sizes = []
        dendritic = DendriticDecoder(MLP((64,)).decoder(300, k), k, chunk_bytes=2**17)
        with torch.autograd.graph.saved_tensors_hooks(
            lambda t: sizes.append(t.nbytes) or t, lambda t: t
        ):
            dendritic.loss(torch.randn(512, 300), torch.randn(512, k))
        return max(sizes)

    assert max(largest_saved(4), largest_saved(64)) <= 2**17


def test_the_last_layer_identity_keeps_a_tiny_residual():
    decoder, z = DECODERS["narrow"](), torch.randn(500, K)
    x = decoder(z).detach()
    x = x + 1e-4 * x.std() * torch.randn_like(x)
    exact = masked_errors(copy.deepcopy(decoder).double(), x.double(), z.double())
    torch.testing.assert_close(
        DendriticDecoder(decoder, K).errors(x, z).double(), exact, rtol=2e-4, atol=0
    )


@each_decoder
@pytest.mark.parametrize("sampled", [False, True])
def test_bfloat16_sums_in_float32(make, sampled, device):
    dendritic = DendriticDecoder(make(), K, sampled=sampled, chunk_bytes=1500).to(device)
    x, z = (value.float() for value in data(device))
    results = []
    for enabled in (True, False):
        torch.manual_seed(0)
        with torch.autocast(device.type, torch.bfloat16, enabled=enabled):
            loss = dendritic.loss(x, z)
        assert loss.dtype == torch.float32
        results.append((loss, flat_gradient(loss, *dendritic.parameters())))
    for got, wanted in zip(*results, strict=True):
        paper.assert_near(got, wanted, 0.1)


@pytest.mark.parametrize("name", ["linear", "narrow", "wide"])
@pytest.mark.parametrize("sampled", [False, True])
def test_an_empty_batch_costs_nothing(name, sampled):
    assert (
        DendriticDecoder(DECODERS[name]().double(), K, sampled=sampled).loss(*data("cpu", 0)) == 0
    )


@pytest.mark.parametrize("name", ["linear", "narrow", "wide"])
def test_it_compiles_whole(name):
    dendritic, (x, z) = DendriticDecoder(DECODERS[name]().double(), K), data("cpu")
    compiled = torch.compile(dendritic.loss, fullgraph=True, backend="aot_eager")
    paper.assert_near(*(flat_gradient(loss(x, z), z) for loss in (compiled, dendritic.loss)), 1e-12)


def test_an_ensemble_gives_each_prefix_its_own_decoder():
    ensemble, (x, z) = Ensemble([nn.Linear(j + 1, N) for j in range(K)]).double(), data("cpu")
    wanted = torch.stack([(ensemble[j](z[:, : j + 1]) - x).square().sum() for j in range(K)])
    paper.assert_near(DendriticDecoder(ensemble, K).errors(x, z), wanted, 1e-12)


@pytest.mark.parametrize("relu", [False, True])
def test_prefix_linear(relu, device):
    layer, (x, z) = PrefixLinear(K, N, relu=relu, device=device, dtype=torch.float64), data(device)
    wanted = paper.prefix_decode(z, layer.weight, layer.bias, relu=relu)[0]
    paper.assert_near(layer(z), wanted, 1e-12)
    paper.assert_near(layer.errors(x, z), (wanted - x).square().sum((1, 2)), 1e-12)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
def test_the_onednn_route_gives_the_same_numbers(monkeypatch):
    monkeypatch.setattr(layers, "onednn_is_faster", lambda: True)
    inputs = [
        torch.randn(shape, requires_grad=True) for shape in ((2, 300, 400), (350, 400), (350,))
    ]
    ours, theirs = layers.fast_linear(*inputs), nn.functional.linear(*inputs)
    assert "OneDnn" in ours.grad_fn.next_functions[0][0].name()
    paper.assert_near(ours, theirs, 1e-5)
    paper.assert_near(*(flat_gradient(out.square().sum(), *inputs) for out in (ours, theirs)), 1e-5)


@pytest.mark.parametrize("name", ["linear", "narrow", "wide"])
def test_wrong_shapes_are_named(name):
    dendritic = DendriticDecoder(DECODERS[name](), K)
    with pytest.raises(ValueError, match=r"z must have shape \(4, 6\)"):
        dendritic.loss(torch.ones(4, N), torch.ones(4, K + 1))
    with pytest.raises(ValueError, match=r"\bx\b"):
        dendritic.loss(torch.ones(4, 1), torch.ones(4, K))


@pytest.mark.parametrize("weights", [[1, 1], [0, 0, 0], [1, -1, 1], [1, float("nan"), 1]])
def test_bad_weights(weights):
    with pytest.raises(ValueError, match="weights must be 3"):
        DendriticDecoder(nn.Linear(3, 4), 3, weights=weights)
