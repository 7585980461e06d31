"""The ops behave like torch's own."""

import subprocess
import sys
import textwrap
import threading
import time
from functools import partial

import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx

from odin_fast.functional import linear_loss, prefix_decode, prefix_errors
from odin_fast.ops import backend
from tests import paper
from tests.ops.cases import (
    OPS,
    as_tuple,
    check_against_paper,
    each_op,
    outputs_and_gradients,
)


@each_op
def test_gradcheck(op, each_backend):
    assert torch.autograd.gradcheck(op, op.inputs(4, 5, 3, device=each_backend))


@each_op
def test_gradgradcheck(op, device):
    assert torch.autograd.gradgradcheck(op, op.inputs(3, 4, 3, device=device))


@each_op
def test_second_derivatives_match_the_paper(op, device):
    def hessian_times_ones(function):
        total = sum(out.square().sum() for out in as_tuple(function(*inputs)))
        first = torch.autograd.grad(total, inputs, create_graph=True)
        return [*first, *torch.autograd.grad(sum(g.sum() for g in first), inputs)]

    inputs = op.inputs(device=device)
    for got, wanted in zip(hessian_times_ones(op), hessian_times_ones(op.masked_loop), strict=True):
        paper.assert_near(got, wanted, 1e-11)


@pytest.mark.parametrize(
    ("name", "case", "options"),
    [
        ("prefix_decode", "decode", (True, torch.float32)),
        ("prefix_errors", "errors", (True,)),
        ("linear_loss", "loss", (0.5,)),
    ],
)
def test_opcheck(name, case, options, device):
    inputs = OPS[case].inputs(dtype=torch.float32, device=device)
    report = torch.library.opcheck(getattr(torch.ops.odin_fast, name), (*inputs, *options))
    assert set(report.values()) == {"SUCCESS"}


@pytest.mark.slow
def test_compile_fullgraph_with_a_changing_batch(device, monkeypatch):
    # Inductor would spend most of the time on probing the compiler, and on its headers.
    monkeypatch.setattr("torch._inductor.config.cpp.vec_isa_ok", False)
    monkeypatch.setattr("torch._inductor.config.cpp_cache_precompile_headers", False)

    def total(ops, x, z, weight, bias):
        decodings, orth_loss, _ = ops[0](z, weight, bias, relu=True)
        fit = ops[1](x, z, weight, bias).sqrt().sum() + ops[2](x, weight, orth_weight=0.5)[0]
        return decodings.square().mean() + orth_loss + fit

    ours = prefix_decode, prefix_errors, linear_loss
    theirs = paper.prefix_decode, paper.prefix_errors, paper.linear_loss
    compiled = torch.compile(lambda *inputs: total(ours, *inputs), fullgraph=True, dynamic=True)
    op = OPS["errors"]._replace(
        function=compiled, masked_loop=lambda *inputs: total(theirs, *inputs)
    )
    for rows in (7, 12):
        x, *rest = op.inputs(rows, dtype=torch.float32, device=device)
        # The gradient in x is plain torch, which opcheck traces. It would triple the compiling.
        check_against_paper(op, [x.detach(), *rest], 2e-5)


@each_op
@pytest.mark.filterwarnings("ignore:There is a performance drop")
def test_torch_func(op, device):
    first, *rest = (value.detach() for value in op.inputs(device=device))

    def gradients(function):
        def total(*inputs):
            return sum(out.sum() for out in as_tuple(function(*inputs)))

        per_sample = torch.func.vmap(torch.func.grad(total, (0, 1)), (0, *[None] * len(rest)))
        return per_sample(torch.stack([first, 2 * first]), *rest)

    for got, wanted in zip(gradients(op), gradients(op.masked_loop), strict=True):
        paper.assert_near(got, wanted, 1e-12)


LAYOUTS = {
    "column-major": lambda v: v.t().contiguous().t(),
    "every-other": lambda v: v.repeat_interleave(2, -1)[..., ::2],
    "unaligned-slice": lambda v: torch.nn.functional.pad(v, (1, 2))[..., 1:-2],
    "broadcast": lambda v: v[:1].expand_as(v),
}


@each_op
@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_strided_inputs(op, layout, each_backend):
    inputs = [
        layout(v.detach()).requires_grad_() for v in op.inputs(30, 44, 4, device=each_backend)
    ]
    check_against_paper(op, inputs, 1e-12)


@pytest.mark.parametrize(
    "reduce",
    [
        lambda out: out[0].sum(),
        lambda out: out[0].sum(0).square().sum(),
        lambda out: out[0].sum(2).square().sum(),
        lambda out: out[0].permute(2, 1, 0).contiguous().square().sum(),
        lambda out: out[1],
        lambda out: out[2].square().sum(),
    ],
    ids=["scalar", "planes", "columns", "permuted", "orth-loss", "gram"],
)
def test_broadcast_and_missing_upstream_gradients(reduce, each_backend):
    z, weight, _ = inputs = OPS["decode"].inputs(9, 20, 4, device=each_backend)
    got, wanted = (
        torch.autograd.grad(reduce(function(*inputs)), (z, weight), materialize_grads=True)
        for function in (prefix_decode, paper.prefix_decode)
    )
    torch.testing.assert_close(got, wanted)


@each_op
def test_empty_batch(op, each_backend):
    check_against_paper(op, op.inputs(0, device=each_backend), 0)


@each_op
def test_each_input_alone_may_need_a_gradient(op, device):
    for wanted in range(len(op.arguments)):
        inputs = [v.requires_grad_(i == wanted) for i, v in enumerate(op.inputs(device=device))]
        got, expected = (
            torch.autograd.grad(as_tuple(f(*inputs))[0].square().sum(), inputs[wanted])
            for f in (op, op.masked_loop)
        )
        torch.testing.assert_close(got, expected)


@each_op
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_without_gradients(op, mode, device):
    inputs = op.inputs(device=device)
    with mode():
        outputs = op(*inputs)
    assert not any(out.requires_grad for out in outputs)
    assert all(map(torch.equal, outputs, op(*inputs)))


@each_op
def test_retain_graph_and_inputs_stay_as_they_were(op, each_backend):
    inputs = op.inputs(device=each_backend)
    outputs = op(*inputs)
    upstream = [torch.randn_like(out) for out in outputs]
    before = [value.detach().clone() for value in (*inputs, *upstream)]
    first, second = (
        torch.autograd.grad(outputs, inputs, upstream, retain_graph=True) for _ in "12"
    )
    assert all(map(torch.equal, first, second))
    assert all(map(torch.equal, before, (*inputs, *upstream)))


@each_op
def test_nan_propagates(op, each_backend):
    for poisoned in range(len(op.arguments)):
        inputs = op.inputs(dtype=torch.float32, device=each_backend)
        inputs[poisoned].data.view(-1)[0] = torch.nan
        results = outputs_and_gradients(op, inputs)
        assert torch.equal(results[0].isnan(), as_tuple(op.masked_loop(*inputs))[0].isnan())
        if op.arguments[poisoned] != "bias":
            assert any(gradient.isnan().any() for gradient in results[-len(inputs) :])


@each_op
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast(op, dtype, each_backend):
    inputs = op.inputs(dtype=torch.float32, device=each_backend)
    inputs[0] = inputs[0].detach().to(dtype).requires_grad_()
    with torch.autocast(each_backend.type, dtype):
        check_against_paper(op, inputs, 1e-2)
        for out in op(*inputs):
            assert out.dtype == (dtype if out.ndim == 3 else torch.float32)
        assert all(out.dtype == torch.float64 for out in op(*op.inputs(device=each_backend)))


@each_op
def test_meta_tensors(op):
    shapes = [[out.shape for out in op(*op.inputs(device=where))] for where in ("meta", "cpu")]
    assert shapes[0] == shapes[1]


@pytest.mark.parametrize("position", range(4))
@pytest.mark.parametrize(
    ("spoil", "error", "message"),
    [
        (lambda v: v[None], ValueError, "must have shape"),
        (lambda v: v[:-1], ValueError, "must have shape"),
        (lambda v: v.float(), TypeError, "float32"),
        (lambda v: v.long(), TypeError, "int64"),
        (lambda v: v.to("meta"), ValueError, "meta"),
        (lambda v: v.detach().cpu().numpy(), TypeError, "ndarray"),
        (lambda v: v.to_sparse(), TypeError, "sparse"),
    ],
)
def test_errors_name_the_argument(position, spoil, error, message, device):
    op = OPS["errors"]
    inputs = op.inputs(device=device)
    inputs[position] = spoil(inputs[position])
    with pytest.raises(error, match=message) as caught:
        op(*inputs)
    assert caught.match(rf"^prefix_errors:.* {op.arguments[position]}\b")


def test_other_bad_arguments():
    with pytest.raises(ValueError, match=r"z must .* k at least 1"):
        prefix_decode(torch.ones(3, 0), torch.ones(4, 0))
    with pytest.raises(TypeError, match="orth_weight must be a number"):
        linear_loss(torch.ones(3, 4), torch.ones(4, 2), orth_weight=torch.ones(()))


def test_the_raw_op_cannot_reach_past_its_tensors(device):
    x, z, weight, _ = OPS["errors"].inputs(device=device)
    with pytest.raises(ValueError, match=r"z must be \(7, 3\)"):
        torch.ops.odin_fast.prefix_errors(x, z[:2], weight, None, False)


@each_op
def test_tensors_that_are_more_than_their_memory(op):
    """These need the dispatcher, which a plain call leaves out."""

    class Tagged(torch.Tensor):
        pass

    inputs = op.inputs()
    wanted = as_tuple(op(*inputs))[0]
    assert torch.equal(as_tuple(op(*(torch._neg_view(-v) for v in inputs)))[0], wanted)
    assert type(as_tuple(op(*(v.as_subclass(Tagged) for v in inputs)))[0]) is Tagged

    upstream = torch.randn(2, *wanted.shape, dtype=wanted.dtype)
    gradient = partial(torch.autograd.grad, wanted, inputs[-1], retain_graph=True)
    batched = gradient(upstream, is_grads_batched=True)[0]
    paper.assert_near(batched, torch.stack([gradient(each)[0] for each in upstream]), 1e-12)

    traced = make_fx(lambda *values: as_tuple(op(*values))[0])(*inputs)
    others = [2 * v for v in inputs]
    assert torch.equal(traced(*others), as_tuple(op(*others))[0])


def run_alone(script):
    """In a new process, whose threads and peak memory are its own."""
    start = "import os, resource, torch; from odin_fast.functional import linear_loss as loss\n"
    command = [sys.executable, "-c", start + textwrap.dedent(script)]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_many_threads_cost_no_new_threads_and_no_more_memory():
    threads, growth = run_alone("""
        x, weight, seen, peaks = torch.ones(60, 50_000), torch.ones(50_000, 64), set(), []
        for threads in (2, 16):
            torch.set_num_threads(threads)
            loss(x, weight)
            peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
        for _ in range(5):
            for channels in (50_000, 100):
                loss(x[:, :channels], weight[:channels])
                seen |= set(os.listdir("/proc/self/task"))
        print(len(seen - set(os.listdir("/proc/self/task"))), (peaks[1] - peaks[0]) // 1024)
    """)
    assert int(threads) == 0
    assert int(growth) < 50, "MB; sums for each of 14 more threads would take 550"


def test_the_gil_is_released():
    # The kernel is asked to sum rows until this thread, which needs the GIL, has changed them.
    x, weight = torch.zeros(1, 512).expand(400_000, 512), torch.ones(512, 4)
    kernels, results = backend.kernels(x.device), []
    worker = threading.Thread(target=lambda: results.append(kernels.sweep(x, None, weight, None)))
    row = x[0].numpy()
    worker.start()
    while worker.is_alive():
        row[0] = 1 - row[0]
        time.sleep(0)
    assert 0 < results[0].zz[0, 0] < len(x), "x stood still for the whole sweep"


@pytest.mark.parametrize("name", ["decode", "errors", "loss"])
def test_transforms_inside_a_compiled_function(name):
    *rest, weight = (value.detach() for value in OPS[name].inputs()[: 2 + (name == "errors")])

    def derivatives(function):
        def total(weight):
            return as_tuple(function(*rest, weight))[0].square().sum()

        with forward_ad.dual_level():
            dual = forward_ad.unpack_dual(total(forward_ad.make_dual(weight, weight.cos())))
        return (
            torch.func.grad(total)(weight),
            torch.func.jvp(total, (weight,), (weight,))[1],
            dual[1],
        )

    compiled = torch.compile(derivatives, backend="eager", fullgraph=True)
    for got, wanted in zip(
        compiled(OPS[name].function), derivatives(OPS[name].masked_loop), strict=True
    ):
        paper.assert_near(got, wanted, 1e-12)
