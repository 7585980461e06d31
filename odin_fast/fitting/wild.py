"""Finds rows that are not spectra like the others: blank, stuck at one value, or wild.

A wild row is far from all the others, in whole or in what the first few components leave of it.
A heavy tail is not wild, as it has wide gaps all the way down. Nor is a rare kind of spectrum, as
its members are near one another.
"""

import numpy as np
import torch
from torch import Tensor

from odin_fast.linear.scatter import later_sums
from odin_fast.rows.affine import AffineMap, Reduced
from odin_fast.rows.source import Rows, named
from odin_fast.rows.splitter import Numbers

_FEWEST_CHANNELS = 16  # fewer may be equal by chance
_FLAT = 1e-5  # of the usual range, which a derivative's rounding stays under
_MOST_WILD = 1024
# Between squared distances. The gap must be this wide, and so many times as wide, in logarithms, as
# the tail of the next rows leads one to expect: by chance that is one time in 400.
_GAP, _UNEXPECTED, _TAIL = 9.0, 7.0, 20
_ROUNDING = 1e-10
_FOR_MEDIAN = 128  # rows


@torch.no_grad()
def odd_rows(rows: Rows, components: AffineMap) -> Numbers:
    """Their places among all the ranks' `rows`. `components` gives the leading scores. One pass."""
    some = rows.sample(_FOR_MEDIAN, components.mean.device)
    reduced, ranges = components.reduce(some), some.amax(1) - some.amin(1)
    # The mean has been pulled towards any wild row, and away from all the others.
    centre = reduced.values.median(0).values
    usual, ripple = _distances(reduced, centre).median(0).values.cpu(), _FLAT * ranges.median()
    count = min(_MOST_WILD, rows.largest_sample)
    flat, farthest, places = _surveyed(rows, components, centre, ripple, count + _TAIL + 1)
    others = rows.total - len(flat)
    most, tail = min(max(others // 20, 3), others // 8, count), min(_TAIL, others // 4)
    farthest = farthest[: most + tail + 1]
    # The distances were worked out about the mean, and carry the rounding of rows that far from it.
    rounding = max(_ROUNDING * (float(farthest[-1, 0]) + float(centre @ centre)), 1e-300)
    usual, farthest = usual.clamp(min=rounding), farthest.clamp(min=rounding)
    wild = [np.empty(0, np.int64)]
    for j, above in enumerate(_above_a_gap(farthest, most, tail)):
        if above:
            suspects = np.sort(places[:above, j].numpy())
            chosen = rows.where(np.isin(np.arange(rows.total), suspects))
            wild.append(suspects[~_have_company(chosen, components, j, float(usual[j]))])
    return np.unique(np.concatenate([flat, *wild]))


def described(places: Numbers) -> str:
    verb = "are" if len(places) > 1 else "is"
    return f"{named(places)} {verb} blank, stuck at one value or far from all the others"


def _surveyed(
    rows: Rows, components: AffineMap, centre: Tensor, ripple: Tensor, count: int
) -> tuple[Numbers, Tensor, Tensor]:
    """The flat rows. And of the others, for 0, 1, ... k components: the largest squared distances
    from those, in falling order, and whose they are."""
    flat, farthest, places, done = [], [], [], rows.first
    for block in components.blocks(rows):
        distances, is_flat = _distances(components.reduce(block), centre), _is_flat(block, ripple)
        distances.masked_fill_(is_flat[:, None], 0)
        top = distances.topk(min(count, len(block)), 0, sorted=False)
        flat.append(is_flat)
        farthest.append(top.values)
        places.append(top.indices + done)
        done += len(block)
        if len(farthest) > 16:
            farthest, places = ([part] for part in _largest(farthest, places, count))
    is_flat, *both = (
        rows.group.concatenate(part).cpu()
        for part in (torch.cat(flat).to(torch.uint8), torch.cat(farthest), torch.cat(places))
    )
    if not both[0].isfinite().all():
        raise rows.refuse_non_finite()
    return np.flatnonzero(is_flat.numpy()), *_largest(both[:1], both[1:], count)


def _distances(reduced: Reduced, centre: Tensor) -> Tensor:
    return later_sums(reduced.values - centre).add_(reduced.discarded[:, None])


def _largest(values: list[Tensor], places: list[Tensor], count: int) -> tuple[Tensor, Tensor]:
    joined = torch.cat(values)
    top = joined.topk(min(count, len(joined)), 0)
    return top.values, torch.cat(places).gather(0, top.indices)


def _is_flat(block: Tensor, ripple: Tensor) -> Tensor:
    """To within the rounding of any smoothing. Two channels rule out nearly every row."""

    def is_level(low: Tensor, high: Tensor) -> Tensor:
        return (high - low).abs() <= 4 * torch.finfo(block.dtype).eps * high.abs() + ripple

    if block.shape[1] < _FEWEST_CHANNELS:
        return block.new_zeros(len(block), dtype=torch.bool)
    is_flat = is_level(block[:, block.shape[1] // 3], block[:, 2 * block.shape[1] // 3])
    suspects = is_flat.nonzero()[:, 0]
    return is_flat.index_copy_(0, suspects, is_level(*block[suspects].aminmax(dim=1)))


def _above_a_gap(farthest: Tensor, most: int, tail: int) -> list[int]:
    """For each column, how many lie above its lowest gap.

    In a tail that falls as a power, the i-th gap down, in logarithms, is on average 1 / i of the
    first (Rényi 1953). So the gaps below each one say how wide it should be (Hill 1975).
    """
    if most < 1:
        return []
    gaps = -farthest.log().diff(dim=0)
    ranks = torch.arange(1, tail + 1, dtype=gaps.dtype)
    expected = gaps[1:].unfold(0, tail, 1) @ ranks / tail
    is_wide = gaps[:most] > (_UNEXPECTED * expected).clamp(min=np.log(_GAP))
    return (is_wide * torch.arange(1, most + 1)[:, None]).amax(0).tolist()


def _have_company(suspects: Rows, components: AffineMap, j: int, usual: float) -> Numbers:
    """Whether, in what j components leave, another is within a gap of how near two usual rows are.
    A mere copy is no company."""
    assert components.basis is not None
    x = suspects.group.concatenate(suspects.gathered(components.mean.device, torch.float64))
    plain, axes = components.on_all_channels()(x), components.basis[:, :j]
    left = (plain - plain @ axes @ axes.T).cpu()
    squares = torch.cdist(left, left, compute_mode="donot_use_mm_for_euclid_dist").square()
    return ((squares > _ROUNDING * usual) & (squares <= 2 * _GAP * usual)).any(1).numpy()
