"""Principal axes of a few wide rows, from the rows' products with one another."""

from collections.abc import Iterator

import torch
from torch import Tensor

from odin_fast.linear.scatter import Standardised, orthonormal
from odin_fast.rows.source import Rows

_MOST_ROWS, _MOST_VALUES = 512, 2**25


def is_cheaper(rows: Rows) -> bool:
    """Than iterating, whose small algebra is no longer small when its vectors are this long."""
    return rows.total <= min(_MOST_ROWS, rows.width // 8, _MOST_VALUES // rows.width)


def solve(scatter: Standardised, rank: int) -> tuple[Tensor, Tensor]:
    """The leading eigenvectors and eigenvalues, with no iteration."""
    if not scatter.raw.passes:
        scatter.raw.measure()
    rows, mean = scatter.rows, scatter.raw.mean
    x = rows.group.concatenate(rows.gathered(scatter.device, rows.dtype))
    own_means = mean.new_zeros(())
    if scatter.remove_mean:
        own_means = torch.stack([(row - mean).mean() for row in x])[:, None]

    def bands() -> Iterator[Tensor]:
        """The standardised rows, so few channels at a time that they stay in a CPU's cache."""
        size = 1024 if x.is_cpu else rows.width
        for band, centre, scale in zip(
            *(t.split(size, -1) for t in (x, mean, scatter.scale)), strict=True
        ):
            yield band.to(torch.float64, copy=True).sub_(centre).sub_(own_means).div_(scale)

    products = mean.new_zeros(len(x), len(x))
    for band in bands():
        products.addmm_(band, band.T)
    values, mixtures = torch.linalg.eigh(products)
    values, mixtures = (
        torch.nn.functional.pad(part.flip(-1), (0, rank - len(x))) for part in (values, mixtures)
    )
    # QR also supplies directions for the axes along which the rows do not vary.
    return orthonormal(torch.cat([band.T @ mixtures for band in bands()])), values.clamp(min=0)
