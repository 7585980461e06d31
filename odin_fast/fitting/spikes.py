"""Notices when a component is made of cosmic rays."""

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from odin_fast.errors import Option, OptionWarning, StepName
from odin_fast.rows.affine import AffineMap
from odin_fast.rows.source import Rows

_FEWEST_CHANNELS, _PEAKS = 16, 10
_KURTOSIS = 12  # as of something that one spectrum in 12 has, or fewer


@torch.no_grad()
def spike_warning(rows: Rows, axes: Tensor, centre: Tensor, scale: Tensor) -> Warning | None:
    """Such a component lies in a few lone channels, and in a few spectra. A real narrow line is
    in many. The rows are read only if the first holds."""
    if rows.width < _FEWEST_CHANNELS:
        return None
    patterns = axes.T[:32].numpy()
    sharp = patterns - ndimage.median_filter(patterns, (1, 5), mode="mirror")
    peaks = np.sort(np.square(sharp), 1)[:, -min(_PEAKS, rows.width // 8) :].sum(1)
    suspects = np.flatnonzero(peaks > 0.6 * np.square(patterns).sum(1))
    if not rows.group.any(len(suspects) > 0):
        return None
    along = AffineMap(centre, scale, basis=axes[:, suspects])
    sums = centre.new_zeros(2, len(suspects))
    for block in along.blocks(rows):
        squares = along(block, rows.dtype).T.double().square()
        sums += torch.stack([squares.sum(1), squares.square().sum(1)])
    second, fourth = rows.group.sum(sums).numpy() / rows.total
    spiky = suspects[fourth > _KURTOSIS * second**2].tolist()
    if not spiky:
        return None
    return OptionWarning(
        f"component {spiky[0] + 1} is mostly single-channel spikes in a few spectra, such as in "
        f"channel {np.abs(sharp[spiky[0]]).argmax()} (counting from 0, after any preprocessing); "
        "remove them with ",
        Option("preprocessing", [StepName("Despike")]),
    )
