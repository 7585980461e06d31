"""Principal axes of a few wide rows, from the rows' products with one another."""

import torch
from torch import Tensor

from odin_fast.data.rows import Rows
from odin_fast.linear.scatter import Standardised

_MOST_ROWS, _MOST_VALUES = 512, 2**25


def is_cheaper(rows: Rows) -> bool:
    """Than iterating, whose small algebra is no longer small when its vectors are this long."""
    return rows.total <= min(_MOST_ROWS, rows.width // 8, _MOST_VALUES // rows.width)


def solve(scatter: Standardised, rank: int) -> tuple[Tensor, Tensor]:
    """The leading eigenvectors and eigenvalues, with no iteration."""
    if not scatter.raw.passes:
        scatter.raw.measure()
    rows = scatter.rows.group.concatenate(scatter.rows.gathered(scatter.device, torch.float64))
    centred = scatter.standardise_(rows.sub_(scatter.raw.mean))
    values, mixtures = torch.linalg.eigh(centred @ centred.T)
    values, mixtures = (
        torch.nn.functional.pad(part.flip(-1), (0, rank - len(centred)))
        for part in (values, mixtures)
    )
    # QR also supplies directions for the axes along which the rows do not vary.
    return torch.linalg.qr((mixtures.T @ centred).T).Q, values.clamp(min=0)
