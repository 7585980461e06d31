"""The squared similarities of one batch's latents, summed over their pairs.

`U'U` and `U U'` have the same sum of squares, so the smaller one serves.
"""

from typing import Any

import torch
from torch import Tensor

from odin_fast.nn.layers import fast_linear, widened
from odin_fast.nn.moments import RELATIVE_FLOOR, Kind
from odin_fast.ops import tracing


def summed_over_pairs(z: Tensor, kind: Kind) -> Tensor:
    with torch.autocast(z.device.type, enabled=False):
        z = widened(z)
        # Raw latents may differ so much in size that one's own square would bury all the pairs.
        columns = z.double() if kind == "gram" else _unit_columns(z, kind == "correlation")
        if tracing.is_transformed() or tracing.has_tangents():
            return _total(columns, _products(columns)).to(z.dtype)
        total: Tensor = _Pairs.apply(columns)
        return total.to(z.dtype)


def _unit_columns(z: Tensor, is_centred: bool) -> Tensor:
    """A latent that never varies, or only by rounding, becomes 0."""
    if not tracing.is_exporting() and not z.shape[0]:
        return z
    fixed = z.detach()
    largest = fixed.amax(0).maximum(-fixed.amin(0))
    # Neither the shift nor the scale changes the result. They keep its rounding and range in hand.
    scaled = (z - fixed[0] if is_centred else z) / largest.where(largest > 0, 1)
    scaled = scaled - scaled.mean(0) if is_centred else scaled
    squares = scaled.square().sum(0)
    return scaled * squares.where(~(squares <= RELATIVE_FLOOR * z.shape[0]), torch.inf).rsqrt()


def _by_rows(columns: Tensor) -> bool:
    return not tracing.is_exporting() and columns.shape[0] < columns.shape[1]


def _products(columns: Tensor) -> Tensor:
    """Of the rows; or of the columns, less each one's own."""
    side = columns if _by_rows(columns) else columns.T
    products = side @ side.T if tracing.has_tangents() else fast_linear(side, side)
    return products if _by_rows(columns) else products - products.diagonal().diag()


def _total(columns: Tensor, products: Tensor) -> Tensor:
    total = products.square().sum()
    if _by_rows(columns):
        total = (total - columns.square().sum(0).square().sum()).clamp(min=0)
    return total / 2


class _Pairs(torch.autograd.Function):
    """The matrix is symmetric, so its gradient takes one product where autograd would take two."""

    @staticmethod
    def forward(ctx: Any, columns: Tensor) -> Tensor:
        products = _products(columns)
        ctx.save_for_backward(columns, products)
        return _total(columns, products)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Tensor:
        columns, products = ctx.saved_tensors
        with torch.autocast(columns.device.type, enabled=False):
            if torch.is_grad_enabled():  # the saved ones are constants to a second derivative
                products = _products(columns)
            if not _by_rows(columns):
                return fast_linear(columns, 2 * upstream * products)
            own = columns.square().sum(0)
            return torch.addmm(columns * (-2 * upstream * own), 2 * upstream * products, columns)
