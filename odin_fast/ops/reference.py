"""The plain torch twin of each native kernel, with the same arguments and results.

They run where no native kernel does. Being differentiable, they also give every second
derivative. docs/theory.md derives the formulas; `csrc/kernels.h` has the shapes.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from odin_fast.ops import tracing
from odin_fast.ops.networks import Evaluated, Inputs, Layer


class Moments(NamedTuple):
    """What one read of x leaves. R is the residual, and Z1 is Z with a last column of ones."""

    rr: Tensor  # |R|^2
    zr: Tensor  # Z1' R (k + 1, n); the last row means nothing without an offset
    zz: Tensor  # Z1' Z1 (k + 1, k + 1)
    rw: Tensor | None  # R W (N, k)


Gradients = tuple[Tensor | None, Tensor, Tensor | None]  # of z, weight and bias


def real_dtype(dtype: torch.dtype) -> torch.dtype:
    """The precision that data of this type is computed in."""
    return torch.float64 if dtype == torch.float64 else torch.float32


def suffix_sums(values: Tensor) -> Tensor:
    return values.flip(0).cumsum(0).flip(0)


def decode(
    z: Tensor, weight: Tensor, bias: Tensor | None, relu: bool, dtype: torch.dtype
) -> tuple[Tensor, Tensor, Tensor]:
    decodings = (z.T[:, :, None] * weight.T[:, None, :]).cumsum(0)
    if bias is not None:
        decodings = decodings + bias
    if relu:
        decodings = decodings.relu()
    gram = z.double().T @ z.double()
    orth_loss = gram.triu(1).square().sum()
    return decodings.to(dtype), orth_loss.to(z.dtype), gram.to(z.dtype)


def decode_backward(
    z: Tensor,
    weight: Tensor,
    gram: Tensor,
    activations: Tensor | None,
    grad_decodings: Tensor,
    grad_gram: Tensor | None,
    grad_orth_loss: Tensor | None,
    with_bias: bool,
) -> Gradients:
    if activations is not None:
        grad_decodings = grad_decodings.masked_fill(activations <= 0, 0)
    running = suffix_sums(grad_decodings.to(z.dtype))
    grad_z = torch.einsum("jrc,cj->rj", running, weight)
    if grad_gram is not None:
        grad_z = grad_z + z @ (grad_gram + grad_gram.T)
    if grad_orth_loss is not None:
        grad_z = grad_z + z @ (2 * grad_orth_loss * _off_diagonal(gram))
    grad_weight = torch.einsum("jrc,rj->cj", running, z)
    grad_bias = running[0].sum(0) if with_bias else None
    return grad_z.contiguous(), grad_weight.contiguous(), grad_bias


def sweep(
    x: Tensor,
    z: Tensor | None,
    weight: Tensor,
    offset: Tensor | None,
    *,
    with_rw: bool = False,
    subtract: bool = True,
    scale: float = 1.0,
) -> Moments:
    """Works in blocks of rows, so no temporary grows with N. No z means z = (x - offset) W."""
    block_rows = max(1, (2**23 if x.is_cuda else 2**20) // x.shape[1])
    (n, k), real = weight.shape, weight.dtype
    if may_shorten_products(x):
        weight = weight.double()  # products that short would bury the residual
    rr, zr, zz = (x.new_zeros(s, dtype=torch.float64) for s in ((), (k + 1, n), (k + 1, k + 1)))
    rw = []
    firsts = () if tracing.needs_stock_ops() else range(0, len(x), block_rows)
    for rows in [slice(first, first + block_rows) for first in firsts] or [slice(None)]:
        residual = x[rows].to(weight.dtype)
        if offset is not None:
            residual = residual - offset
        if scale != 1:
            residual = residual * scale
        latents = residual @ weight if z is None else z[rows].to(weight.dtype)
        if subtract:
            residual = torch.addmm(residual, latents, weight.T, alpha=-1)
        latents = F.pad(latents, (0, 1), value=1)
        rr = rr + residual.square().sum()
        zr = zr + latents.T @ residual
        zz = zz + latents.double().T @ latents.double()
        if with_rw:
            rw.append((residual @ weight).to(real))
    return Moments(rr, zr, zz, torch.cat(rw) if with_rw else None)


def may_shorten_products(like: Tensor) -> bool:
    if torch.compiler.is_dynamo_compiling():  # which cannot read the setting
        return True
    library = torch.backends.cuda if like.is_cuda else torch.backends.mkldnn
    return getattr(library.matmul, "fp32_precision", "none") in ("tf32", "bf16")


def errors(moments: Moments, weight: Tensor, orth_weight: float) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the loss, the k prefix errors and W'W."""
    w, s = weight.double(), moments.zz[:-1, :-1]
    ww = w.T @ w
    overlap = s * ww
    cross = (moments.zr[:-1] * w.T).sum(1)
    drops = 2 * (cross + overlap.triu(1).sum(1)) + overlap.diagonal()
    prefix_errors = suffix_sums(torch.cat([drops[1:], moments.rr[None]]))
    # Rounding may leave an exact fit below zero; lifting it must not touch the gradient.
    prefix_errors = prefix_errors - prefix_errors.detach().clamp(max=0)
    loss = prefix_errors.sum() + orth_weight * s.triu(1).square().sum()
    return loss.to(weight.dtype), prefix_errors.to(weight.dtype), ww


def untied_gradient(
    z: Tensor,
    weight: Tensor,
    zr: Tensor,
    zz: Tensor,
    ww: Tensor,
    rw: Tensor | None,
    grad_errors: Tensor,
    with_bias: bool,
) -> Gradients:
    """The gradient of z is left out when `rw` is."""
    w, c = weight.double(), suffix_sums(grad_errors.double())
    grad_weight = -2 * (zr[:-1].T * c + w @ (_only(c) * zz[:-1, :-1]).T)
    grad_bias = -2 * (c[0] * zr[-1] + w @ ((c[0] - c) * zz[-1, :-1]))
    return (
        None if rw is None else _latent_gradient(z, ww, rw, c),
        grad_weight.to(weight.dtype).contiguous(),
        grad_bias.to(weight.dtype) if with_bias else None,
    )


def tied_gradient(
    weight: Tensor,
    zr: Tensor,
    zz: Tensor,
    ww: Tensor,
    grad_loss: Tensor | None,
    grad_errors: Tensor | None,
    orth_weight: float,
) -> Tensor:
    w, s = weight.double(), zz[:-1, :-1]
    c, penalty = _tied_upstream(s, grad_loss, grad_errors, orth_weight)
    both = c[:, None] - _only(c)
    both = both.triu() + both.triu(1).T  # c at the later index; not the minimum if weights are < 0
    xz = zr[:-1].T + w @ s
    gradient = xz @ (2 * both * ww - 4 * c.diag() + penalty) + 2 * w @ (both * s)
    return gradient.to(weight.dtype).contiguous()


def untied_data_gradient(
    x: Tensor, z: Tensor, weight: Tensor, bias: Tensor | None, grad_errors: Tensor
) -> Tensor:
    """The gradient of x. It is as large as x and two matrix products, so it has no kernel."""
    c = suffix_sums(grad_errors)
    residual = torch.addmm(x.to(z.dtype) if bias is None else x - bias, z, weight.T, alpha=-1)
    return torch.addmm(2 * c[0] * residual, z * (2 * (c[0] - c)), weight.T).to(x.dtype)


def tied_data_gradient(
    x: Tensor,
    weight: Tensor,
    zz: Tensor,
    ww: Tensor,
    grad_loss: Tensor | None,
    grad_errors: Tensor | None,
    orth_weight: float,
) -> Tensor:
    c, penalty = _tied_upstream(zz[:-1, :-1], grad_loss, grad_errors, orth_weight)
    real, data = weight.dtype, x.to(weight.dtype)
    z = data @ weight
    residual = torch.addmm(data, z, weight.T, alpha=-1)
    grad_z = _latent_gradient(z, ww, residual @ weight, c) + z @ penalty.to(real)
    along_weight = z * (2 * (c[0] - c)).to(real) + grad_z
    return torch.addmm(2 * c[0].to(real) * residual, along_weight, weight.T).to(x.dtype)


def _only(c: Tensor) -> Tensor:
    """Entry (i, l) is the upstream weight on the errors that hold latent i but not yet l."""
    return (c[:, None] - c).triu(1)


def _off_diagonal(matrix: Tensor) -> Tensor:
    return matrix.triu(1) + matrix.tril(-1)


def _latent_gradient(z: Tensor, ww: Tensor, rw: Tensor, c: Tensor) -> Tensor:
    return -2 * torch.addmm(rw * c.to(z.dtype), z, (_only(c) * ww).T.to(z.dtype))


def _tied_upstream(
    gram: Tensor, grad_loss: Tensor | None, grad_errors: Tensor | None, orth_weight: float
) -> tuple[Tensor, Tensor]:
    """Each latent's total upstream weight, and the K for which Z K is the penalty's gradient."""
    on_loss = gram.new_zeros(()) if grad_loss is None else grad_loss.double()
    on_errors = on_loss.expand(len(gram)) if grad_errors is None else grad_errors.double() + on_loss
    return suffix_sums(on_errors), 2 * orth_weight * on_loss * _off_diagonal(gram)


def forward(
    x: Tensor, layers: Sequence[Layer], inputs: Inputs, out: Tensor | None, with_squares: bool
) -> Evaluated:
    values = scaled(x.to(layers[0].weight.dtype), inputs)
    squares = values.square().sum(1).double() if with_squares else None
    for weight, bias, activation in layers:
        values = F.linear(values, weight, bias)
        values = values if activation == "none" else getattr(F, activation)(values)
    return Evaluated(values if out is None else out.copy_(values), squares)


def scaled(x: Tensor, inputs: Inputs) -> Tensor:
    if inputs.remove_mean:
        x = x - x.mean(1, keepdim=True)
    if inputs.offset is not None:
        x = x - inputs.offset
    if inputs.gain is not None:
        x = x * inputs.gain
    return x if inputs.reach == math.inf else x.clamp(-inputs.reach, inputs.reach)
