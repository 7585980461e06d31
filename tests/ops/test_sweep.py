"""The CPU sweep where it leaves weak latents unsubtracted, against its twin in float64."""

from functools import partial

import pytest
import torch

from odin_fast.functional import linear_loss, prefix_errors
from odin_fast.ops import backend, reference
from tests import paper
from tests.ops.cases import OPS, outputs_and_gradients

# Each thread has several tiles. The last is wide enough to be read in bands.
SHAPES = [(700, 203, 13), (900, 300, 32), (900, 500, 64), (170, 8300, 16)]
each_shape = pytest.mark.parametrize("shape", SHAPES, ids=str)

pytestmark = pytest.mark.usefixtures("two_threads")


def spectra(rows, n, k, noise=1e-4):
    """x, z and W in float64. The latents fade down to the noise, and come in any order."""
    weight = torch.linalg.qr(torch.randn(n, k, dtype=torch.float64)).Q
    strengths = (noise ** torch.linspace(0, 1.25, k))[torch.randperm(k)]
    z = torch.randn(rows, k, dtype=torch.float64) * strengths
    signal = z @ weight.T
    return signal + noise * signal.std() * torch.randn_like(signal), z, weight


def check_moments(x, z, weight, offset=None, tolerance=1e-4):
    """Each error is held to its own size. The products, from which the gradients come, are held to
    the size of their factors, latent by latent."""
    kernels = backend.kernels(x.device)
    got = kernels.sweep(x, z, weight, offset, with_rw=True)
    exact = [value if value is None else value.double() for value in (x, z, weight, offset)]
    wanted = reference.sweep(*exact, with_rw=True)
    errors = kernels.errors(got, weight, 0.0)[1].double()
    torch.testing.assert_close(
        errors, reference.errors(wanted, exact[2], 0.0)[1], rtol=tolerance, atol=0
    )
    if z is None:
        return  # rounding the tied latents moves R by more than any sum does
    k, bound = weight.shape[1], 3 * tolerance * wanted.rr.sqrt()
    misses = (got.zr - wanted.zr).norm(dim=1) / wanted.zz.diagonal().sqrt()
    assert misses[: k + (offset is not None)].max() <= bound
    misses = (got.rw - wanted.rw).norm(dim=0) / exact[2].norm(dim=0)
    assert misses.max() <= bound


def check_tied_and_untied(x, z, weight, tolerance=1e-4):
    x, z, weight = x.float(), z.float(), weight.float()
    check_moments(x, None, weight, tolerance=tolerance)
    check_moments(x, z, weight, tolerance=tolerance)


@each_shape
def test_a_tiny_residual_with_the_latents_in_any_order(shape, instruction_set):
    x, z, weight = spectra(*shape)
    check_tied_and_untied(x, z, weight)
    offset = torch.rand(shape[1]) * x.std().float()
    check_moments((x + offset).float(), z.float(), weight.float(), offset)


@each_shape
@pytest.mark.parametrize("factor", [1e-6, 1e6])
def test_rows_that_change_scale(shape, factor, instruction_set):
    x, z, weight = spectra(*shape)
    for value in (x, z):
        value[len(x) * 5 // 6 :] *= factor
    check_tied_and_untied(x, z, weight)


@each_shape
def test_weak_latents_that_turn_strong(shape, instruction_set):
    x, z, weight = spectra(*shape)
    burst = torch.zeros_like(z)
    burst[-3:, z.std(0).argsort()[:3]] = 3 * torch.randn(3, 3, dtype=z.dtype)
    check_tied_and_untied(x + burst @ weight.T, z + burst, weight)


@each_shape
def test_one_row_with_all_the_residual(shape, instruction_set):
    x, z, weight = spectra(*shape)
    x[0] += 0.01 * torch.randn_like(x[0])
    check_tied_and_untied(x, z, weight)


@pytest.mark.parametrize("k", [9, 64])
@pytest.mark.parametrize("miss", [0.5, 0.26, 0.18, 0.1, 0.03])
def test_latents_that_line_up_and_round_the_same_way(k, miss, instruction_set):
    """Below these misses, subtracting 64 equal terms in float32 itself loses 1e-4."""
    z, weight = torch.full((4000, k), 0.3), torch.full((160, k), 0.7)
    for scale in (1.0, 1.1, 1.3, 1.7):
        x = torch.full((4000, 160), 0.21 * scale * k * (1 + miss))
        check_moments(x, scale * z, weight)


def twin_loss(x, weight):
    return reference.errors(reference.sweep(x, None, weight, None), weight, 0.0)[:2]


def twin_errors(x, z, weight):
    return reference.errors(reference.sweep(x, z, weight, None), weight, 0.0)[1]


@each_shape
def test_the_gradients_near_the_optimum(shape, instruction_set):
    x, z, weight = spectra(*shape, noise=1e-2)
    for op, twin, values in (
        (partial(linear_loss, orth_weight=0.0), twin_loss, (x, weight)),
        (prefix_errors, twin_errors, (x, z, weight)),
    ):
        inputs = [value.float().requires_grad_(value is not x) for value in values]
        exact = [value.detach().double().requires_grad_(value.requires_grad) for value in inputs]
        results = outputs_and_gradients(op, inputs), outputs_and_gradients(twin, exact)
        for ours, wanted in zip(*results, strict=True):
            paper.assert_near(ours, wanted, 1e-4)


@each_shape
@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("by_columns", [False, True])
def test_other_types_and_layouts(shape, dtype, by_columns, instruction_set):
    x, z, weight = spectra(*shape, noise=1e-2)
    x, real = (x.T.contiguous().T if by_columns else x).to(dtype), reference.real_dtype(dtype)
    for latents in (None, z.to(real)):
        check_moments(x, latents, weight.to(real), None, 1e-12 if dtype == real else 2e-5)


@pytest.mark.parametrize("rows", [0, 2100])
@pytest.mark.parametrize("subtract", [True, False])
def test_wide_rows_in_no_run_and_in_two(rows, subtract):
    x, z, weight, offset = (value.detach() for value in OPS["errors"].inputs(rows, 1100, 120))
    options = {"with_rw": True, "subtract": subtract}
    for latents in (z, None):
        got = backend.kernels(x.device).sweep(x, latents, weight, offset, **options)
        wanted = reference.sweep(x, latents, weight, offset, **options)
        for ours, twins in zip(got, wanted, strict=True):
            paper.assert_near(ours, twins, 1e-12)


@each_shape
def test_nan_in_a_weak_latent_or_a_late_row_reaches_every_error(shape, instruction_set):
    inputs = [value.float() for value in spectra(*shape)]
    weakest = inputs[1].std(0).argmin()
    for at in range(3):
        x, z, weight = spoilt = [value.clone() for value in inputs]
        spoilt[at][-1, weakest] = torch.nan
        assert prefix_errors(x, z, weight).isnan().all()
        assert at == 1 or linear_loss(x, weight).prefix_errors.isnan().all()


@each_shape
def test_no_call_depends_on_the_one_before(shape):
    kernels = backend.kernels(torch.device("cpu"))
    inputs, others = ([value.float() for value in spectra(*shape)] for _ in range(2))
    first, _, again = (kernels.sweep(*v, None, with_rw=True) for v in (inputs, others, inputs))
    assert all(torch.equal(a, b) for a, b in zip(first, again, strict=True))
