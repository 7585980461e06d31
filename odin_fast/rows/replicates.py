"""Finds near-identical rows, such as replicates and copies, wherever they lie.

A few rows count as replicates if they are far nearer to one another than to any other row. That
needs no scale, and rows that merely crowd together have no such gap around them.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.spatial import cKDTree
from torch import Tensor

from odin_fast.rows.affine import AffineMap
from odin_fast.rows.source import Rows

_GAP = 3.0  # the next row, and a typical one, are this many times as far as the farthest replicate
_MOST_REPLICATES = 24  # of one row; exact copies have no limit
# Up to this many rows, each is compared with all. Beyond it, with those near it in a k-d tree.
_FEW_ROWS = 1024
_LEAF, _MARGIN = 64, 32
_PROBED = 2**14
_HARMLESS = 0.02  # the share of rows with a replicate

Pairs = NDArray[np.int64]  # (2, any) row numbers


@torch.no_grad()
def sketch(rows: Rows, device: torch.device) -> Tensor:
    """All ranks' rows in a few random coordinates, which roughly keep their distances."""
    n, size = rows.width, 64 if rows.total <= 8 * _FEW_ROWS else 24
    basis = torch.eye(n, dtype=torch.float64) if n <= size else _random_signs(n, size)
    few = rows.sample(64)
    centre = few.mean(0)
    unit = float((few - centre).abs().max()) or 1.0
    project = AffineMap(centre, torch.ones_like(centre), unit, basis).to(device)
    own = torch.cat([project(block, rows.dtype).float() for block in project.blocks(rows)])
    points = rows.group.concatenate(own).cpu()
    if not points.isfinite().all():
        raise rows.refuse_non_finite()
    return points


def pairs(points: Tensor) -> tuple[Pairs, Pairs]:
    """Enough pairs to link every row to its exact copies; and to its other replicates."""
    mixers = np.random.default_rng(0).integers(2**63, size=points.shape[1])
    hashes = points.contiguous().numpy().view(np.int32) @ mixers
    _, firsts, kinds = np.unique(hashes, return_index=True, return_inverse=True)
    copies = np.stack([np.arange(len(points)), firsts[kinds]])
    distinct = _at(points, torch.from_numpy(firsts))
    near = [_near_pairs(distinct, 0)]
    if len(distinct) > _FEW_ROWS and near[0].shape[1] > _HARMLESS * len(distinct):
        near += [_near_pairs(distinct, tree) for tree in (1, 2)]  # each parts a few pairs
    return copies[:, copies[0] != copies[1]], firsts[np.hstack(near)]


def may_abound(rows: Rows, device: torch.device) -> bool:
    """Of many rows, a random probe can show that too few have a replicate to do harm."""
    if rows.total <= 2 * _PROBED:
        return True
    share = _PROBED / rows.total
    is_probed = np.random.default_rng(0).random(-(-rows.total // 8)).repeat(8)[: rows.total] < share
    found = np.unique(np.hstack(pairs(sketch(rows.where(is_probed), device)))).size
    # A row's replicate is seen only if it too is probed.
    return rows.group.any(found > _HARMLESS * share * _PROBED)


def _random_signs(n: int, size: int) -> Tensor:
    bits = np.random.default_rng(0).integers(2, size=(n, size), dtype=np.int8)
    return torch.from_numpy(2 * bits - 1).double()


def _near_pairs(points: Tensor, tree: int) -> Pairs:
    count = len(points)
    if count < 3:
        return np.empty((2, 0), np.int64)
    few = points[:: count // 256 + 1].double()
    ceiling = float(torch.pdist(few).median() / _GAP) ** 2
    order, own, around = _windows(points, few, tree)
    points = _at(points, order)
    step = max(1, 2**17 // (own.shape[1] * around.shape[1]))
    parts = zip(own.split(step), around.split(step), strict=True)
    found = torch.cat([_before_a_gap(points, *part, ceiling) for part in parts], 1)
    first, second = order[found].numpy()
    is_mutual = np.isin(first * count + second, second * count + first)
    return np.stack([first[is_mutual], second[is_mutual]])


def _windows(points: Tensor, few: Tensor, seed: int) -> tuple[Tensor, Tensor, Tensor]:
    """An order of the rows. In it, for each of many windows: some rows, and those around them."""
    count = len(points)
    if count <= _FEW_ROWS:
        order, size, leaf = torch.arange(count), count, min(count, 2 * _LEAF)
    else:
        axes = torch.linalg.svd(few - few.mean(0), full_matrices=False).Vh[:6].float()
        turn = np.linalg.qr(np.random.default_rng(seed).normal(size=(len(axes),) * 2)).Q
        axes = torch.from_numpy(turn).float() @ axes if seed else axes
        tree = cKDTree((points @ axes.T).numpy(), _LEAF, compact_nodes=False)
        order, size, leaf = torch.from_numpy(tree.indices).long(), _LEAF + 2 * _MARGIN, _LEAF
    starts = torch.arange(0, count, leaf)[:, None]
    own = starts.clamp(max=count - leaf) + torch.arange(leaf)
    around = (starts - _MARGIN).clamp(0, count - size) + torch.arange(size)
    return order, own, around


def _before_a_gap(points: Tensor, own: Tensor, around: Tensor, ceiling: float) -> Tensor:
    """(2, any): each row, with each of its neighbours that come before the last wide gap."""
    a, b = _at(points, own).double(), _at(points, around).double()
    squares = torch.baddbmm(torch.linalg.vecdot(b, b)[:, None], a, b.mT, alpha=-2)
    squares = squares.add_(torch.linalg.vecdot(a, a)[:, :, None]).float().clamp_(min=0)
    squares.scatter_(2, (own - around[:, :1])[:, :, None], torch.inf)

    # Most rows have too many others about as near as their nearest, and need no sorting.
    most = min(_MOST_REPLICATES, around.shape[1] - 2)
    crowd = squares.clone().le_(_GAP**2 * squares.amin(2, keepdim=True)).sum(2)
    window, row = (crowd <= most).nonzero().T
    nearest, columns = squares[window, row].topk(most + 1, largest=False)
    is_gap = (nearest[:, 1:] > _GAP**2 * nearest[:, :-1]) & (nearest[:, :-1] < ceiling)
    found, rank = is_gap.flip(1).cumsum(1).flip(1).nonzero().T
    return torch.stack([own[window, row][found], around[window[found], columns[found, rank]]])


def _at(points: Tensor, numbers: Tensor) -> Tensor:
    return points.index_select(0, numbers.flatten()).unflatten(0, numbers.shape)
