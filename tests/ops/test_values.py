"""The numbers: every backend against the paper's masked loop in float64."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from odin_fast.functional import linear_loss, prefix_decode, prefix_errors
from odin_fast.ops import backend, reference
from tests import paper
from tests.ops.cases import OPS, check_against_paper, each_op, outputs_and_gradients

TOLERANCES = {torch.float64: 1e-12, torch.float32: 2e-5, torch.bfloat16: 8e-3, torch.float16: 1e-3}
SHAPES = [
    (1, 1, 1),
    (31, 33, 5),
    (32, 32, 8),
    (33, 31, 7),
    (130, 203, 13),
    (3, 4200, 2),
    (1100, 17, 16),
]


@each_op
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32])
def test_awkward_shapes(op, dtype, each_backend):
    for shape in SHAPES:
        check_against_paper(
            op, op.inputs(*shape, dtype=dtype, device=each_backend), TOLERANCES[dtype]
        )


@each_op
@given(st.integers(1, 70), st.integers(1, 150), st.integers(1, 20))
def test_any_shape(op, device, rows, n, k):
    check_against_paper(op, op.inputs(rows, n, k, device=device), 1e-12)


@each_op
def test_256_latents(op, each_backend):
    check_against_paper(op, op.inputs(9, 20, 256, device=each_backend), 1e-12)


@each_op
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_types(op, dtype, each_backend):
    check_against_paper(
        op, op.inputs(19, 45, 5, dtype=dtype, device=each_backend), TOLERANCES[dtype]
    )


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_conversions_are_exact_for_every_value(dtype, each_backend):
    every = torch.arange(-(2**15), 2**15, dtype=torch.int16, device=each_backend).view(dtype)
    kernels = backend.kernels(each_backend)
    one, zeros = torch.ones(1, 1, device=each_backend), torch.zeros(2**16, 1, device=each_backend)
    read = kernels.decode_backward(one, zeros, one, None, every[None, None], None, None, False)[1]
    torch.testing.assert_close(read[:, 0], every.float(), rtol=0, atol=0, equal_nan=True)

    wide = every.float()
    ties = wide + (wide.roll(-1) - wide) / 2
    values = torch.cat(
        [wide, ties, ties.nextafter(wide), ties.nextafter(wide.roll(-1)), wide * 1.001]
    )
    written = kernels.decode(one, values[:, None], None, False, dtype)[0].flatten()
    torch.testing.assert_close(written, values.to(dtype), rtol=0, atol=0, equal_nan=True)


def nearly_low_rank(rows, n, k, device, decay):
    """float32 data whose residual is 1e-4 of the signal, with the model that fits it."""
    weight = torch.linalg.qr(torch.randn(n, k, dtype=torch.float64)).Q
    z = torch.randn(rows, k, dtype=torch.float64) * decay ** torch.arange(k)
    signal = z @ weight.T
    x = signal + 1e-4 * signal.std() * torch.randn_like(signal)
    return [value.to(device, torch.float32) for value in (x, z, weight)]


@pytest.mark.parametrize(("k", "decay"), [(1, 1.0), (5, 1.0), (5, 0.1), (16, 0.5), (40, 1.0)])
def test_float32_keeps_a_tiny_residual(k, decay, each_backend):
    x, z, weight = nearly_low_rank(300, 1340, k, each_backend, decay)
    bias = torch.rand(1340, device=each_backend) * x.std()
    for ours, theirs, inputs in [
        (prefix_errors, paper.prefix_errors, (x + bias, z, weight, bias)),
        (lambda *a: linear_loss(*a)[1], lambda *a: paper.linear_loss(*a)[1], (x, weight)),
    ]:
        wanted = theirs(*(value.double() for value in inputs))
        torch.testing.assert_close(ours(*inputs).double(), wanted, rtol=1e-4, atol=0)


@pytest.mark.parametrize("layout", ["rows", "columns"])
def test_squares_do_not_drift_along_a_very_wide_row(layout, instruction_set):
    x, weight = torch.full((12, 2**18), 0.3), torch.zeros(2**18, 2)
    x = x if layout == "rows" else x.T.contiguous().T
    for subtract in (True, False):
        moments = backend.kernels(x.device).sweep(x, None, weight, None, subtract=subtract)
        assert moments.rr.item() == pytest.approx(x.numel() * x[0, 0].item() ** 2, rel=5e-5)


def test_short_matmul_precision_does_not_reach_the_residual(each_backend):
    x, _, weight = nearly_low_rank(300, 1340, 40, each_backend, 1.0)
    wanted = paper.linear_loss(x.double(), weight.double())[1]
    torch.set_float32_matmul_precision("medium")
    try:
        torch.testing.assert_close(linear_loss(x, weight)[1].double(), wanted, rtol=1e-4, atol=0)
    finally:
        torch.set_float32_matmul_precision("highest")


def test_float32_sums_do_not_drift_over_many_rows(device):
    inputs = [
        torch.full((1_000_000, 4), 1.1),
        torch.full((1_000_000, 2), 0.3),
        torch.full((4, 2), 0.7),
    ]
    check_against_paper(
        OPS["errors-no-bias"], [v.to(device).requires_grad_() for v in inputs], 5e-5
    )


def test_an_exact_prefix_is_never_negative(each_backend):
    z, weight = torch.randn(50, 4, device=each_backend), torch.randn(30, 4, device=each_backend)
    for j in (1, 2, 3):
        errors = prefix_errors(z[:, :j] @ weight[:, :j].T, z, weight)
        assert 0 <= errors[j - 1] < 1e-5 * errors[-1]


@pytest.mark.parametrize("subtract", [True, False])
@pytest.mark.parametrize("k", [3, 14])
def test_the_sweep_matches_its_twin(subtract, k, each_backend):
    x, z, weight, offset = (
        v.detach() for v in OPS["errors"].inputs(77, 45, k, device=each_backend)
    )
    options = {"with_rw": True, "subtract": subtract, "scale": 0.25}
    for latents in (z, None):
        got = backend.kernels(each_backend).sweep(x, latents, weight, offset, **options)
        for ours, twins in zip(
            got, reference.sweep(x, latents, weight, offset, **options), strict=True
        ):
            paper.assert_near(ours, twins, 1e-12)


@pytest.mark.parametrize("k", [3, 17])
@pytest.mark.parametrize("by_columns", [False, True])
def test_threads_that_share_the_channels_match_the_twin(k, by_columns):
    x, z, weight, offset = (v.detach() for v in OPS["errors"].inputs(100, 140_003 // k, k))
    x = x.T.contiguous().T if by_columns else x
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        for arguments in ((z, weight, offset), (None, weight, None), (None, weight, offset)):
            got = backend.kernels(x.device).sweep(x, *arguments, with_rw=True)
            wanted = reference.sweep(x, *arguments, with_rw=True)
            rows = k + (arguments[2] is not None)
            got, wanted = (moments._replace(zr=moments.zr[:rows]) for moments in (got, wanted))
            for ours, twins in zip(got, wanted, strict=True):
                paper.assert_near(ours, twins, 1e-12)
    finally:
        torch.set_num_threads(before)


@each_op
@pytest.mark.parametrize("threads", [1, 2, 5])
def test_every_run_gives_the_same_bits(op, threads, device):
    inputs = op.inputs(700, 150, 9, dtype=torch.float32, device=device)
    inputs[0].requires_grad_(op.arguments[0] != "x")
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        runs = [outputs_and_gradients(op, inputs) for _ in range(3)]
        check_against_paper(op, inputs, 2e-5)
    finally:
        torch.set_num_threads(before)
    assert all(torch.equal(a, b) for run in runs[1:] for a, b in zip(runs[0], run, strict=True))


def test_indices_past_two_to_the_31(device):
    # Rows 2^30 elements apart: only the pages that are touched take memory on a CPU.
    storage = torch.empty(3 * 2**30 + 40, dtype=torch.bfloat16, device=device)
    x = storage.as_strided((4, 40), (2**30, 1)).copy_(torch.randn(4, 40))
    z, weight = (torch.randn(rows, 4).to(x).requires_grad_() for rows in (1, 40))
    assert torch.equal(linear_loss(x, weight).loss, linear_loss(x.contiguous(), weight).loss)
    decodings = prefix_decode(z, weight).decodings
    far, near = (
        torch.autograd.grad(decodings, weight, upstream[:, None], retain_graph=True)[0]
        for upstream in (x, x.contiguous())
    )
    assert torch.equal(far, near)
