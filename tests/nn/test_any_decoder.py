"""The wrapper around sequences, conditions and thousands of latents."""

import pytest
import torch
from torch import nn

from odin_fast.nn import DendriticDecoder, PrefixLinear
from tests import paper
from tests.nn.test_dendritic import (
    DECODERS,
    K,
    N,
    data,
    each_decoder,
    flat_gradient,
    masked_errors,
    masked_loop,
)
from tests.ops.cases import largest_tensor


class Conditional(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(K, K)

    def forward(self, z, *, shift, gain=1):
        return (self.layer(z) + shift).tanh() * gain


def assert_is_the_masked_loop(decoder, x, z, others=(), **arguments):
    weights, inputs = [0, 2, 0, 0.5, 1, 0], (x, z, *decoder.parameters(), *others)
    wanted = masked_loop(lambda masked: decoder(masked, **arguments), z)
    errors = (wanted - x).square().flatten(1).sum(1)
    gradient = flat_gradient(errors @ z.new_tensor(weights), *inputs)
    for chunk_bytes in (None, 1):
        dendritic = DendriticDecoder(decoder, K, weights=weights, chunk_bytes=chunk_bytes)
        paper.assert_near(dendritic(z, **arguments), wanted, 1e-12)
        paper.assert_near(dendritic(z, size=2, **arguments), wanted[1], 1e-12)
        paper.assert_near(dendritic.errors(x, z, **arguments), errors, 1e-12)
        loss = dendritic(z, target=x, **arguments)
        paper.assert_near(flat_gradient(loss, *inputs), gradient, 1e-11)
    one = DendriticDecoder(decoder, K, sizes=[4], sampled=True)
    paper.assert_near(one.loss(x, z, **arguments), errors[3], 1e-12)


@pytest.mark.parametrize("batch_first", [True, False])
def test_a_transformer_sees_the_shape_that_it_was_given(batch_first):
    layer = nn.TransformerEncoderLayer(K, 2, 8, dropout=0, batch_first=batch_first).double()
    x, z = (torch.randn(8, 12, K, dtype=torch.float64, requires_grad=True) for _ in range(2))
    assert_is_the_masked_loop(layer, x, z)


def test_tokens_may_be_decoded_to_an_image():
    decoder = nn.Sequential(nn.Flatten(), nn.Linear(3 * K, 20), nn.Unflatten(1, (4, 5))).double()
    x, z = (torch.randn(7, *s, dtype=torch.float64, requires_grad=True) for s in ((4, 5), (3, K)))
    assert_is_the_masked_loop(decoder, x, z)


def test_a_sampled_sequence_has_one_prefix_throughout():
    decoder, seen = nn.LayerNorm(K), []
    decoder.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    DendriticDecoder(decoder, K, sampled=True).loss(*torch.randn(2, K, 12, K))
    (lengths,) = (z.count_nonzero(2) for z in seen)
    assert lengths.sort(0).values.T.tolist() == [list(range(1, K + 1))] * 12


def test_keywords_reach_the_decoder_and_get_their_gradients():
    x, z, shift = (torch.randn(9, K, dtype=torch.float64, requires_grad=True) for _ in range(3))
    assert_is_the_masked_loop(Conditional().double(), x, z, [shift], shift=shift, gain=2)


def test_a_criterion_has_its_extras_beside_them():
    (x, z, shift), seen = torch.randn(3, 9, K), torch.rand(9, K) < 0.5
    dendritic = DendriticDecoder(Conditional(), K, criterion=lambda d, x, s: (d - x).abs() * s)
    wanted = ((dendritic(z, shift=shift) - x).abs() * seen).sum()
    paper.assert_near(dendritic(z, target=x, extras=[seen], shift=shift), wanted, 1e-6)


def test_mistakes_are_named():
    z = torch.ones(4, 3, K)
    for given in (z, z[0]):
        with pytest.raises(TypeError, match=r"not a tuple.*prefix_mask"):
            DendriticDecoder(nn.GRU(K, K), K).loss(given, given)
    dendritic = DendriticDecoder(nn.LayerNorm(K), K)
    with pytest.raises(ValueError, match=r"z must have shape \(4, 3, 6\)"):
        dendritic.loss(z, z[..., 1:])
    with pytest.raises(TypeError, match="by keyword"):
        dendritic.loss(z, z, z)
    with pytest.raises(TypeError, match="not both"):
        dendritic(z, size=1, target=z)
    with pytest.raises(ValueError, match="at most 2"):
        dendritic(z[..., :2], size=3)
    with pytest.raises(ValueError, match="weights must be 2"):
        DendriticDecoder(nn.LayerNorm(K), K, sizes=[1, K], weights=[1] * K)


@each_decoder
@pytest.mark.parametrize("chunk_bytes", [None, 1500])
def test_sizes_are_those_prefixes(make, chunk_bytes):
    decoder, (x, z) = make().double(), data("cpu")
    options = {"sizes": [1, 3, 5], "weights": [2, 0, 1], "chunk_bytes": chunk_bytes}
    dendritic, errors = DendriticDecoder(decoder, K, **options), masked_errors(decoder, x, z)[::2]
    paper.assert_near(dendritic(z), masked_loop(decoder, z)[::2], 1e-12)
    paper.assert_near(dendritic(z[:, :4], size=4), masked_loop(decoder, z)[3], 1e-12)
    paper.assert_near(dendritic.errors(x, z), errors, 1e-12)
    losses = dendritic.loss(x, z), 2 * errors[0] + errors[2]
    paper.assert_near(*(flat_gradient(loss, z, *decoder.parameters()) for loss in losses), 1e-11)


@pytest.mark.parametrize("relu", [False, True])
def test_a_layer_with_sizes(relu):
    every, some = (PrefixLinear(K, N, relu=relu, sizes=s).double() for s in (None, [2, 4, 6]))
    some.load_state_dict(every.state_dict())
    x, z = data("cpu")
    paper.assert_near(some(z), every(z)[1::2], 1e-12)
    paper.assert_near(some.errors(x, z), every.errors(x, z)[1::2], 1e-12)


@pytest.mark.parametrize("first", [[], [nn.Tanh()]], ids=["linear first", "opaque"])
@pytest.mark.parametrize("last", [[], [nn.ReLU(), nn.Linear(9, 9)]], ids=["shallow", "deep"])
@pytest.mark.parametrize(
    "options",
    [{"sizes": [8, 500]}, {"weights": [0] * 7 + [1] + [0] * 491 + [1]}, {"sampled": True}],
    ids=["sizes", "zeros", "sampled"],
)
def test_nothing_has_k_by_k_values(first, last, options):
    layers = [*first, nn.Linear(500, 9), *last]
    decoder = nn.Sequential(*layers) if layers[1:] else layers[0]
    with largest_tensor() as seen:
        z = torch.randn(10, 500, requires_grad=True)
        DendriticDecoder(decoder, 500, **options).loss(torch.randn(10, 9), z).backward()
    assert seen.values <= 2 * z.numel()


def test_learned_weights_have_an_unbiased_gradient_when_sampled():
    weights, (x, z) = nn.Parameter(torch.tensor([9.0, 0, 1])), data("cpu", 3000)
    dendritic = DendriticDecoder(
        DECODERS["wide"](), K, sizes=[1, 2, K], weights=weights, sampled=True
    ).double()
    dendritic.loss(x, z).backward()
    paper.assert_near(weights.grad, dendritic.errors(x, z), 0.05)


def test_one_prefix_exports_for_any_batch_of_its_own_latents():
    dendritic, z = DendriticDecoder(DECODERS["wide"](), K).eval(), torch.randn(30, K)
    shapes = {"z": {0: torch.export.Dim("rows")}, "size": None}
    program = torch.export.export(
        dendritic, (z[:5, :3].clone(),), {"size": 3}, dynamic_shapes=shapes
    )
    assert "odin_fast" not in str(program.graph)
    paper.assert_near(program.module()(z[:, :3], size=3), dendritic(z)[2], 1e-5)


@pytest.mark.parametrize("sampled", [False, True])
def test_a_sequence_compiles_whole(sampled):
    dendritic = DendriticDecoder(nn.LayerNorm(K), K, sizes=[3], sampled=sampled)
    x, z = torch.randn(2, 4, 5, K)
    compiled = torch.compile(dendritic, fullgraph=True, backend="aot_eager")
    paper.assert_near(compiled(z, target=x), dendritic.errors(x, z)[0], 1e-6)


def test_a_criterion_sees_the_same_shapes_whatever_the_decoder():
    layer, x, z = nn.Linear(K, 3), torch.randn(4, 5, 3), torch.randn(4, 5, K)
    wanted = (masked_loop(layer, z) - x).diff(dim=2).square().sum()
    for decoder in (layer, nn.Sequential(layer, nn.Flatten(2))):
        dendritic = DendriticDecoder(decoder, K, criterion=lambda d, x: (d - x).diff(dim=1) ** 2)
        paper.assert_near(dendritic.loss(x, z), wanted, 1e-6)


def test_a_lone_vector_is_sampled_with_keywords():
    (x, z, shift), dendritic = torch.randn(3, K), DendriticDecoder(Conditional(), K, sizes=[2])
    wanted, dendritic.sampled = dendritic.loss(x, z, shift=shift), True
    paper.assert_near(dendritic.loss(x, z, shift=shift), wanted, 1e-6)


@pytest.mark.parametrize("norm", [nn.utils.spectral_norm, nn.utils.parametrizations.spectral_norm])
def test_a_chunk_runs_again_on_the_buffers_that_it_first_met(norm):
    (x, z), results = data("cpu"), []
    for is_recomputed in (False, True):
        torch.manual_seed(0)
        decoder = nn.Sequential(norm(nn.Linear(K, 40)), nn.Tanh(), norm(nn.Linear(40, N))).double()
        dendritic = DendriticDecoder(decoder, K, chunk_bytes=8000)
        loss = dendritic.loss(x, z) if is_recomputed else dendritic.errors(x, z).sum()
        torch.autograd.grad(loss, z, retain_graph=True)
        results.append(torch.cat([flat_gradient(loss, *decoder.parameters()), *decoder.buffers()]))
    paper.assert_near(*results, 1e-11)
