"""The modules among other people's losses, shapes, hooks, precisions and exporters."""

from functools import partial

import pytest
import torch
from torch import nn
from torch.nn.utils import prune

from odin_fast import functional
from odin_fast.linear import StiefelLinear
from odin_fast.nn import MLP, DendriticDecoder, OrthogonalityPenalty, PrefixLinear
from odin_fast.ops import backend
from tests import paper
from tests.nn.test_dendritic import DECODERS, K, N, data, flat_gradient, masked_errors, masked_loop

KINDS = "linear", "narrow", "wide"
CRITERIA = {
    "classes": (nn.CrossEntropyLoss(reduction="none"), lambda: [torch.randint(N, (24,))]),
    "counts": (nn.PoissonNLLLoss(reduction="none"), lambda: [torch.rand(24, N).double()]),
    "masked": (
        lambda decoded, x, seen: (decoded - x).where(seen, 0).abs(),
        lambda: [x := (torch.rand(24, N).double() - 0.5).sqrt(), x.isfinite()],
    ),
}


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize("chunk_bytes", [None, 1500])
@pytest.mark.parametrize(("criterion", "targets"), CRITERIA.values(), ids=CRITERIA)
def test_a_criterion_gives_the_masked_loops_loss(name, chunk_bytes, criterion, targets):
    decoder, z, (x, *extras) = DECODERS[name]().double(), data("cpu")[1], targets()
    weights = [0, 2, 0, 0.5, 1, 0]
    dendritic = DendriticDecoder(
        decoder, K, weights=weights, criterion=criterion, chunk_bytes=chunk_bytes
    )
    errors = torch.stack([criterion(d, x, *extras).sum() for d in masked_loop(decoder, z)])
    paper.assert_near(dendritic.errors(x, z, *extras), errors, 1e-12)
    losses = dendritic.loss(x, z, *extras), errors @ z.new_tensor(weights)
    paper.assert_near(*losses, 1e-12)
    paper.assert_near(*(flat_gradient(loss, z, *decoder.parameters()) for loss in losses), 1e-11)

    only_one = DendriticDecoder(
        decoder, K, weights=[0, 2, 0, 0, 0, 0], criterion=criterion, sampled=True
    )
    paper.assert_near(only_one.loss(x, z, *extras), 2 * errors[1], 1e-12)


def test_a_criterion_may_learn_and_sees_no_prefix_of_weight_zero():
    gain, seen, (x, z) = torch.ones((), requires_grad=True), [], data("cpu")

    def criterion(decoded, x):
        seen.append(len(decoded))
        return gain * (decoded - x).square()

    options = {"weights": [0, 1, 0, 0, 1, 0], "criterion": criterion, "chunk_bytes": 1500}
    loss = DendriticDecoder(nn.Linear(K, N).double(), K, **options).loss(x, z)
    assert sum(seen) == 2 * len(x)
    assert torch.autograd.grad(loss, gain)[0] == pytest.approx(loss.item())


def test_mistakes_with_a_criterion_are_named():
    (x, z), decoder = data("cpu"), nn.Linear(K, N).double()
    with pytest.raises(ValueError, match="reduction='none'"):
        DendriticDecoder(decoder, K, criterion=nn.MSELoss()).loss(x, z)
    with pytest.raises(ValueError, match="a row for each"):
        DendriticDecoder(decoder, K, criterion=CRITERIA["masked"][0]).loss(x, z, x[0])
    with pytest.raises(TypeError, match="none is set"):
        DendriticDecoder(decoder, K).loss(x, z, x)
    with pytest.raises(TypeError, match="criterion must be"):
        DendriticDecoder(decoder, K, criterion="mse")


@pytest.mark.parametrize("leading", [(4, 6), (2, 3, 4), ()], ids=str)
def test_leading_dimensions_are_more_rows(leading):
    x, z = data("cpu", torch.Size(leading).numel())
    many_x, many_z = x.view(*leading, N), z.view(*leading, K)
    for module in (
        *(DendriticDecoder(DECODERS[n](), K) for n in KINDS),
        PrefixLinear(K, N),
        PrefixLinear(K, N, relu=True),
    ):
        module.double()
        assert torch.equal(module(many_z), module(z).view(K, *leading, N))
        assert torch.equal(module.errors(many_x, many_z), module.errors(x, z))
    penalty, layer = OrthogonalityPenalty(K).eval(), StiefelLinear(N, K).double()
    assert torch.equal(penalty(many_z), penalty(z))
    assert torch.equal(layer.loss(many_x).loss, layer.loss(x).loss)


@pytest.mark.parametrize("module", [PrefixLinear(K, N), DendriticDecoder(nn.Linear(K, N), K)])
def test_leading_dimensions_that_differ_are_refused(module):
    with pytest.raises(ValueError, match="must have shape"):
        module.errors(torch.ones(4, 6, N), torch.ones(6, 4, K))


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize("chunk_bytes", [None, 1500])
def test_weights_given_as_a_parameter_are_learned(name, chunk_bytes):
    weights, (x, z) = nn.Parameter(torch.tensor([1.0, 0, 2, 1, 1, 1])), data("cpu")
    dendritic = DendriticDecoder(DECODERS[name](), K, weights=weights, chunk_bytes=chunk_bytes)
    dendritic.double().loss(x, z).backward()
    assert any(parameter is weights for parameter in dendritic.parameters())
    paper.assert_near(weights.grad, masked_errors(dendritic.decoder, x, z), 1e-12)
    with pytest.raises(ValueError, match="must be a Parameter"):
        DendriticDecoder(dendritic.decoder, K, weights=weights.exp())


def test_the_penalty_as_a_mean_over_pairs():
    z = torch.randn(50, 5)
    total = OrthogonalityPenalty(5, reduction="sum")(z)
    assert OrthogonalityPenalty(5)(z) == pytest.approx(total / 10)
    assert OrthogonalityPenalty(1, reduction="mean")(z[:, :1]) == 0
    with pytest.raises(ValueError, match="reduction must be"):
        OrthogonalityPenalty(5, reduction="none")


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_half_model_keeps_its_sums_and_weights_exact(dtype):
    weights = [1e-9, 1 / 3, 1, 1, 1, 1e6]
    half = nn.Sequential(
        OrthogonalityPenalty(K, momentum=0.9), DendriticDecoder(nn.Linear(K, N), K, weights=weights)
    )
    whole = OrthogonalityPenalty(K, momentum=0.9)
    for z in (10 + torch.randn(3, 2000, K)).to(dtype):
        assert half.to(dtype)[0](z) == whole(z)
    assert (half[1].weights.tolist(), half[1].decoder.weight.dtype) == (weights, dtype)


@pytest.mark.parametrize("name", ["narrow", "wide"])
def test_a_loss_scale_reaches_every_chunk_under_float16(name):
    decoder, x, z = DECODERS[name](), 60 + torch.randn(4096, N), torch.randn(4096, K)
    dendritic, gradients = DendriticDecoder(decoder, K, chunk_bytes=2**20), []
    for enabled in (True, False):
        with torch.autocast("cpu", torch.float16, enabled=enabled):
            loss = dendritic.loss(x, z) / x.numel()
        gradients.append(flat_gradient(64 * loss, *decoder.parameters()))
    paper.assert_near(*gradients, 0.01)


@pytest.mark.parametrize("name", ["narrow", "wide"])
def test_hooks_see_the_true_gradient_once(name):
    decoder, (x, z), seen = DECODERS[name]().double(), data("cpu"), []
    weight = decoder[0].weight
    weight.register_hook(seen.append)
    (3 * DendriticDecoder(decoder, K, chunk_bytes=1500).loss(x, z)).backward()
    assert len(seen) == 1
    assert torch.equal(seen[0], weight.grad)


@pytest.mark.parametrize("chunk_bytes", [None, 1500])
def test_a_backward_pre_hook_acts(chunk_bytes):
    decoder, (x, z) = DECODERS["narrow"]().double(), data("cpu")
    decoder[0].register_full_backward_pre_hook(lambda _, upstream: (upstream[0].clamp(-1, 1),))
    losses = (
        DendriticDecoder(decoder, K, chunk_bytes=chunk_bytes).loss(x, z),
        masked_errors(decoder, x, z).sum(),
    )
    paper.assert_near(*(flat_gradient(5 * loss, z) for loss in losses), 1e-11)


def test_batch_statistics_in_evaluation_stay_apart_and_pruning_is_no_matter():
    normalised = nn.Sequential(
        nn.Linear(K, 5), nn.BatchNorm1d(5, track_running_stats=False), nn.Linear(5, N)
    )
    pruned = prune.remove(prune.l1_unstructured(nn.Linear(K, N), "weight", 0.5), "weight")
    x, z = data("cpu")
    for decoder in (normalised, pruned):
        dendritic = DendriticDecoder(decoder, K, chunk_bytes=1500).double().eval()
        paper.assert_near(dendritic.loss(x, z), masked_errors(decoder, x, z).sum(), 1e-12)


class Loss(nn.Module):
    def __init__(self, decoder, chunk_bytes=1500, **options):
        super().__init__()
        self.dendritic = DendriticDecoder(decoder, K, chunk_bytes=chunk_bytes, **options)

    def forward(self, x, z):
        return self.dendritic.loss(x, z)


@pytest.mark.parametrize("name", KINDS)
def test_torch_func_gives_the_gradient_and_each_rows(name):
    module, (x, z) = Loss(DECODERS[name]()).double(), data("cpu")
    gradient = torch.func.grad(lambda p, *rows: torch.func.functional_call(module, p, rows))
    parameters, wanted = (
        dict(module.named_parameters()),
        flat_gradient(module(x, z), *module.parameters()),
    )
    paper.assert_near(
        torch.cat([g.flatten() for g in gradient(parameters, x, z).values()]), wanted, 1e-11
    )
    each = torch.func.vmap(gradient, (None, 0, 0))(parameters, x, z)
    paper.assert_near(torch.cat([g.sum(0).flatten() for g in each.values()]), wanted, 1e-11)


class Everything(nn.Module):
    def __init__(self):
        super().__init__()
        self.losses = nn.ModuleList(Loss(DECODERS[name]()) for name in KINDS)
        self.layer, self.penalty = PrefixLinear(K, N, relu=True), OrthogonalityPenalty(K)
        self.deep = DendriticDecoder(MLP((5,)).decoder(N, K), K)

    def forward(self, x, z):
        tied = functional.linear_loss(x, self.layer.weight).loss
        return (
            *(loss(x, z) for loss in self.losses),
            tied,
            self.penalty(z),
            self.layer(z),
            self.deep(z),
        )


def test_an_exported_model_holds_only_stock_ops_and_takes_any_batch():
    from onnx.reference import ReferenceEvaluator

    module, few, many = (
        Everything().eval(),
        *([t.detach().float() for t in data("cpu", rows)] for rows in (5, 70)),
    )
    any_batch, wanted = ({0: torch.export.Dim("rows")},) * 2, module(*many)
    program = torch.export.export(module, tuple(few), dynamic_shapes=any_batch)
    assert "odin_fast" not in str(program.graph)
    torch.testing.assert_close(program.module()(*many), wanted, rtol=1e-4, atol=1e-5)
    graph = ReferenceEvaluator(torch.onnx.export(program).model_proto)
    results = graph.run(
        None, {name: t.numpy() for name, t in zip(graph.input_names, many, strict=True)}
    )
    torch.testing.assert_close([*map(torch.tensor, results)], [*wanted], rtol=1e-4, atol=1e-5)


def test_a_device_without_float64_is_named():
    with pytest.raises(RuntimeError, match="float64, which mps lacks"):
        backend.kernels(torch.device("mps"))


def test_a_chunk_runs_again_with_the_tensors_and_the_mode_that_it_had():
    decoder = nn.Sequential(nn.Linear(K, 9), nn.Tanh(), nn.Linear(9, N)).double()
    gradients, rows = [], data("cpu")
    for chunk_bytes in (None, 1500):
        model = Loss(decoder, criterion=nn.L1Loss(reduction="none"), chunk_bytes=chunk_bytes)
        others = {name: (2 * p.detach()).requires_grad_() for name, p in model.named_parameters()}
        loss = torch.func.functional_call(model, others, tuple(rows))
        gradients.append(flat_gradient(loss, *others.values()))
    paper.assert_near(*gradients, 1e-12)

    decoder.append(nn.Dropout())
    loss = model(*rows)
    before = torch.autograd.grad(loss, rows[1], retain_graph=True)[0]
    model.eval()
    assert torch.equal(torch.autograd.grad(loss, rows[1])[0], before)
    assert not decoder.training


def test_a_frozen_decoder_in_chunks():
    decoder, (x, z) = DECODERS["narrow"]().double().requires_grad_(False), data("cpu")
    x, z = x.detach(), z.detach()
    loss = Loss(decoder, chunk_bytes=1500)(x, z)
    paper.assert_near(loss, masked_errors(decoder, x, z).sum(), 1e-12)


def test_a_gradient_of_zeros_that_has_no_memory():
    z = torch.randn(5, K, requires_grad=True)
    functional.prefix_decode(z, torch.randn(N, K)).decodings.sgn().sum().backward()
    assert not z.grad.any()


def test_a_layer_that_works_in_place_before_batch_statistics():
    layers = nn.Linear(K, 9), nn.LeakyReLU(inplace=True), nn.BatchNorm1d(9), nn.Linear(9, N)
    decoder, (x, z) = nn.Sequential(*layers).double(), data("cpu")
    paper.assert_near(Loss(decoder)(x, z), masked_errors(decoder, x, z).sum(), 1e-12)


def test_export_under_autocast_keeps_a_small_residual():
    class Errors(PrefixLinear):
        def forward(self, x, z):
            with torch.autocast("cpu", torch.bfloat16):
                return self.errors(x, z)

    model, z = Errors(K, N), torch.randn(64, K)
    x = nn.functional.linear(z, model.weight, model.bias).detach() + 1e-4 * torch.randn(64, N)
    exported = torch.export.export(model, (x, z)).module()
    assert exported(x, z)[-1].item() == pytest.approx(model(x, z)[-1].item(), rel=1e-3)


def test_half_types_reach_neither_a_criterion_nor_a_square():
    x, z = torch.full((3, N), 300).half(), torch.zeros(3, K).half()
    layer = PrefixLinear(K, N, bias=False, relu=True).half()
    assert layer.errors(x, z).tolist() == layer.errors(x[0], z).tolist() == [9e4 * 3 * N] * K
    huber = Loss(nn.Linear(K, N, bias=False).half(), criterion=nn.HuberLoss(reduction="none"))
    loss = huber(x, z)
    loss.backward()
    assert loss.item() == 299.5 * 3 * N * K


def test_learned_weights_have_one_dimension_and_may_be_missing_from_a_saved_state():
    with pytest.raises(ValueError, match=rf"shape \({K},\)"):
        Loss(nn.Linear(K, N), weights=nn.Parameter(torch.ones(K, 1)))
    model = Loss(nn.Linear(K, N), weights=nn.Parameter(torch.full((K,), 2.0)))
    model.load_state_dict(Loss(nn.Linear(K, N)).state_dict())
    assert model.dendritic.weights.tolist() == [2] * K


class Tied(nn.Module):
    factor = 2  # a common name, which must mean nothing to the wrapper

    def __init__(self, decode):
        super().__init__()
        self.decode = decode

    def forward(self, z):
        return self.decode(z)


def test_chunks_keep_the_gradient_of_weights_that_the_decoder_only_borrows():
    x, encoder = torch.randn(24, N).double(), nn.Linear(N, K).double()
    decoder = Tied(lambda z: (z @ encoder.weight).tanh())
    whole, chunked = (
        torch.autograd.grad(
            DendriticDecoder(decoder, K, chunk_bytes=size).loss(x, encoder(x)), encoder.weight
        )
        for size in (None, 1)
    )
    torch.testing.assert_close(chunked, whole)


def test_many_chunks_add_up_in_bfloat16():
    x, z = torch.rand(512, N) + 2, torch.randn(512, K)
    network = nn.Sequential(nn.Linear(K, N), nn.Tanh())

    def gradient(dtype, chunk_bytes):
        decoder = DendriticDecoder(network.to(dtype), K, chunk_bytes=chunk_bytes)
        return torch.autograd.grad(decoder.loss(x.to(dtype), z.to(dtype)), network[0].bias)[0]

    wanted = gradient(torch.float32, None)
    torch.testing.assert_close(gradient(torch.bfloat16, 1).float(), wanted, rtol=0.01, atol=0)


def test_a_forward_that_was_replaced_is_not_fused_away():
    network, z = nn.Sequential(nn.Linear(K, 8), nn.ReLU(), nn.Linear(8, N)), torch.randn(24, K)
    network[0].forward = lambda z: 2 * nn.Linear.forward(network[0], z)
    torch.testing.assert_close(DendriticDecoder(network, K)(z)[-1], network(z))


def test_strict_export():
    class Both(PrefixLinear):
        def forward(self, x, z):
            return self.errors(x, z) + functional.linear_loss(x, self.weight).loss

    model, rows = Both(K, N), tuple(value.detach().float() for value in data("cpu"))
    exported = torch.export.export(model, rows, strict=True).module()
    torch.testing.assert_close(exported(*rows), model(*rows))


def test_sampling_takes_one_pass_through_batch_statistics_too():
    decoder = DECODERS["batch-norm"]().double()
    Loss(decoder, sampled=True)(*data("cpu")).backward()
    assert decoder[1].num_batches_tracked == 1


@pytest.mark.filterwarnings("ignore:`torch.jit")
@pytest.mark.parametrize("wrap", [torch.jit.script, partial(torch.compile, backend="eager")])
def test_a_scripted_or_compiled_decoder_in_chunks(wrap):
    decoder = nn.Sequential(nn.Linear(K, 9), nn.Tanh(), nn.Linear(9, N)).double()
    (x, z), model = data("cpu"), Loss(wrap(decoder))
    losses = model(x, z), masked_errors(decoder, x, z).sum()
    model.eval()
    paper.assert_near(*(flat_gradient(loss, z, *decoder.parameters()) for loss in losses), 1e-11)
    assert not any(part.training for part in model.modules())


def test_a_weight_that_is_worked_out_from_another_counts_once():
    decoder = nn.Sequential(nn.Linear(K, N), nn.Tanh(), nn.Linear(N, K), nn.Linear(K, N)).double()
    weight, rows = decoder[0].weight, tuple(data("cpu"))
    tied = {"dendritic.decoder.0.weight": weight, "dendritic.decoder.2.weight": weight.T}
    losses = (torch.func.functional_call(Loss(decoder, size), tied, rows) for size in (None, 1500))
    paper.assert_near(*(flat_gradient(loss, weight) for loss in losses), 1e-11)


def test_a_hook_that_is_removed_before_the_backward_pass_still_counts():
    decoder, (x, z) = DECODERS["sigmoid"]().double(), data("cpu")
    with decoder[0].register_forward_hook(lambda module, inputs, output: 2 * output):
        losses = Loss(decoder)(x, z), masked_errors(decoder, x, z).sum()
    paper.assert_near(*(flat_gradient(loss, z) for loss in losses), 1e-11)
    assert not decoder[0]._forward_hooks


def test_a_lazy_layer_in_chunks():
    decoder = nn.Sequential(nn.LazyLinear(9), nn.ReLU(), nn.Linear(9, N), nn.Sigmoid()).double()
    x, z = data("cpu")
    losses = Loss(decoder)(x, z), masked_errors(decoder, x, z).sum()
    paper.assert_near(*(flat_gradient(loss, z) for loss in losses), 1e-11)


@pytest.mark.parametrize("name", ["narrow", "wide"])
@pytest.mark.parametrize(
    ("inner", "outer"), [(torch.bfloat16, torch.float32), (torch.float32, torch.float64)]
)
def test_targets_may_be_more_precise_than_the_decoder(name, inner, outer):
    decoder, x, z = (
        DECODERS[name]().to(inner),
        torch.randn(24, N).to(outer),
        torch.randn(24, K).to(inner),
    )
    loss = Loss(decoder)(x, z)
    loss.backward()
    assert loss.item() == pytest.approx(masked_errors(decoder, x, z).sum().item(), rel=0.01)


def test_a_model_that_was_built_on_the_meta_device():
    def make():
        return Loss(DECODERS["narrow"](), weights=[0, 2, 0, 0.5, 1, 0]).double()

    with torch.device("meta"):
        empty = make()
    model, rows = make(), data("cpu")
    empty.to_empty(device="cpu").load_state_dict(model.state_dict())
    assert empty(*rows) == model(*rows)
