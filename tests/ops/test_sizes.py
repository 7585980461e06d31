"""A few nested sizes among many latents, against the masked loop."""

from functools import partial

import pytest
import torch

from odin_fast import functional
from odin_fast.ops import nested
from tests import paper
from tests.ops.cases import OPS, Op, check_against_paper, largest_tensor, outputs_and_gradients

K = 40
SIZES = [(3, 11, K), (K,), (1, 2, 30), (1, 4)]  # the last is too few latents to go by blocks


def op_of(name, sizes):
    function, masked_loop, arguments = OPS[name]
    first = (lambda result: result[0]) if "decode" in name else (lambda result: result)
    return Op(
        lambda *inputs: first(function(*inputs, sizes=sizes)),
        lambda *inputs: first(masked_loop(*inputs))[[size - 1 for size in sizes]],
        arguments,
    )


each_name = pytest.mark.parametrize("name", [name for name in OPS if name != "loss"])


@each_name
@pytest.mark.parametrize("sizes", SIZES, ids=str)
@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float64, 1e-12), (torch.float32, 1e-5), (torch.bfloat16, 0.03)]
)
def test_values_and_gradients(name, sizes, dtype, tolerance, device):
    op = op_of(name, sizes)
    if "relu" in name and dtype == torch.bfloat16:
        tolerance = 0.3  # rounding moves some decodings across 0
    check_against_paper(op, op.inputs(23, 9, K, dtype=dtype, device=device), tolerance)


@pytest.mark.parametrize("frozen", range(4))
def test_any_input_may_be_frozen_strided_or_empty(frozen):
    op = op_of("errors", SIZES[2])
    inputs = [v.detach().t().contiguous().t().requires_grad_() for v in op.inputs(23, 9, K)]
    inputs[frozen].requires_grad_(False)
    check_against_paper(op, inputs, 1e-12)
    assert not any(t.any() for t in outputs_and_gradients(op, op.inputs(0, 9, K)))


@each_name
def test_second_derivatives(name):
    op = op_of(name, (2, 9))
    assert torch.autograd.gradgradcheck(op, op.inputs(3, 2, 10))


def test_an_input_that_is_made_from_another_counts_once():
    x, _, weight = OPS["errors-no-bias"].inputs(7, 5, K)
    op = op_of("errors-no-bias", SIZES[0])
    ours, wanted = (
        torch.autograd.grad(f(x, x @ weight, weight).sum(), weight, create_graph=True)[0]
        for f in (op.function, op.masked_loop)
    )
    paper.assert_near(ours, wanted, 1e-12)


@pytest.mark.parametrize("precision", ["highest", "medium"])
@pytest.mark.parametrize("errors", [nested.errors, nested.twin])
def test_a_tiny_residual_under_autocast_and_short_products(precision, errors, device):
    _, z, weight, bias = (v.detach() for v in OPS["errors"].inputs(300, 200, 512, device=device))
    x = torch.addmm(bias, z, weight.T)
    inputs = [v.float() for v in (x + 1e-4 * x.std() * torch.randn_like(x), z, weight, bias)]
    exact = nested.twin(*(value.double() for value in inputs), (64, 512))
    try:
        torch.set_float32_matmul_precision(precision)
        with torch.autocast(device.type, torch.bfloat16):
            found = errors(*inputs, (64, 512))
    finally:
        torch.set_float32_matmul_precision("highest")
    assert found.dtype == torch.float32
    torch.testing.assert_close(found.double(), exact, rtol=1e-4, atol=0)


def test_decodings_follow_autocast():
    z, weight, bias = OPS["decode"].inputs(5, 9, K, dtype=torch.float32)
    with torch.autocast("cpu", torch.bfloat16):
        result = functional.prefix_decode(z.bfloat16(), weight, bias, sizes=SIZES[0])
    assert (result.decodings.dtype, result.gram, result.orth_loss) == (torch.bfloat16, None, None)
    paper.assert_near(result.decodings[-1], torch.addmm(bias, z, weight.T), 0.03)


@pytest.mark.parametrize("name", ["decode", "errors"])
def test_compile_torch_func_and_export(name):
    op = op_of(name, SIZES[0])
    inputs = op.inputs(7, 5, K)
    wanted = outputs_and_gradients(op, inputs)
    compiled = torch.compile(op.function, fullgraph=True, backend="aot_eager")
    for got, exact in zip(outputs_and_gradients(compiled, inputs), wanted, strict=True):
        paper.assert_near(got, exact, 1e-12)

    def total(*values):
        return op.function(*values).square().sum()

    paper.assert_near(
        torch.func.grad(total)(*inputs), torch.autograd.grad(total(*inputs), inputs[0])[0], 1e-12
    )
    module = type("Sized", (torch.nn.Module,), {"forward": lambda _, *v: op.function(*v)})()
    program = torch.export.export(module, tuple(inputs))
    assert "odin_fast" not in str(program.graph)
    paper.assert_near(program.module()(*inputs), wanted[0], 1e-12)


def test_opcheck():
    inputs = OPS["errors"].inputs(7, 5, K, dtype=torch.float32)
    report = torch.library.opcheck(torch.ops.odin_fast.nested_errors, (*inputs, SIZES[0]))
    assert set(report.values()) == {"SUCCESS"}


@pytest.mark.parametrize("name", ["decode", "errors"])
def test_nothing_has_k_by_k_values(name):
    op = op_of(name, (16, 100, 500))
    inputs = op.inputs(8, 12, 500)
    with largest_tensor() as seen:
        outputs_and_gradients(op, inputs)
    assert seen.values <= 12 * 500


@pytest.mark.parametrize("sizes", [[], [0, 2], [2, 2], [3, 1], [K + 1], [1.5], 4, "12"], ids=str)
def test_bad_sizes_are_named(sizes):
    x, z, weight = OPS["errors-no-bias"].inputs(3, 4, K)
    for call in (partial(functional.prefix_errors, x), functional.prefix_decode):
        with pytest.raises(ValueError, match=f"rise from 1 to at most {K}"):
            call(z, weight, sizes=sizes)
