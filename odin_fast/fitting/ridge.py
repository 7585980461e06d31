"""Given the latents, each prefix's best decoder is a regression. This solves them.

What the linear decoder leaves is regressed on smooth bumps about some of the rows (Nyström's form
of kernel ridge regression). Each principal direction of it has a ridge of its own, chosen by
cross-validation, and an infinite one leaves that direction exactly linear.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from odin_fast.data.group import Group
from odin_fast.data.rows import Rows
from odin_fast.data.splitter import Splitter
from odin_fast.fitting.regression import Block, cross_validated
from odin_fast.fitting.start import Start
from odin_fast.model.codec import Codec
from odin_fast.nn.closed_form import Bend, ClosedForm, distances, fading, matern
from odin_fast.nn.dense import evaluate

_MOST_ROWS = 8192
FEWEST_PLACES = 5
_MOST_DIRECTIONS = 48
_FEWEST_CENTRES, _MOST_CENTRES, _ROWS_A_CENTRE = 96, 256, 12
_CENTRES_ON_A_LINE = 32
# The ridge decides how smooth the fit is, so the bumps need only be wider than the cloud of rows.
_WIDTH = 2.0
# A latent's weight in a distance is its spread to this power, and at least this share of the most.
_STRONG_LATENTS_COUNT, _LEAST_WEIGHT = 0.6, 0.35
_LEAST_GAIN = 0.01  # of the error, or a bend is not worth the time that it takes to decode
_JITTER = 1e-9
# The bumps count as this uncertain, or tall ones would cancel, and fail in `to_module`'s float32.
_ROUNDING = 2e-6
# A bend ends at this many times a typical row's distance from a centre, or at so many widths.
_REACH, _FARTHEST = 4.0, 2.0
_BLOCK_VALUES = 2**16


class Solved(NamedTuple):
    decoders: list[ClosedForm]  # one for each prefix
    gains: Tensor  # (k,) what each takes off a row's squared error, out of fold
    q: Tensor | None = None  # where the last one bends, each row's squared error out of fold


class _Sample(NamedTuple):
    splitter: Splitter
    group: Group
    latents: Tensor  # of all ranks' rows, on the CPU
    folds: Tensor  # of the same
    own_latents: Tensor  # from here on, of this rank's rows and on its device
    own_runs: Tensor  # as `Block` has them
    members: list[Tensor]  # the rows of each fold

    @staticmethod
    def of(rows: Rows, splitter: Splitter, z: Tensor) -> "_Sample":
        # Each fold costs an eigendecomposition, and only few rows can ill spare the rows of one.
        count = 10 if rows.total <= 96 else 4 if rows.total <= 1536 else 2
        folds, runs = torch.from_numpy(splitter.folds(count)), torch.from_numpy(splitter.runs())
        own = slice(rows.first, rows.first + len(rows))
        own_runs = runs[own, None].to(z.device) == torch.arange(
            int(runs.max()) + 1, device=z.device
        )
        members = [(folds[own] == fold).nonzero()[:, 0].to(z.device) for fold in range(count)]
        latents = rows.group.concatenate(z).cpu()
        return _Sample(splitter, rows.group, latents, folds, z, own_runs.float(), members)


@torch.no_grad()
def solve(rows: Rows, splitter: Splitter, start: Start, codec: Codec) -> Solved:
    """For a float64 codec, on its device. `splitter` covers `rows`, and no others."""
    decoders, device = codec.linear_decoders(), codec.signs.device
    gains = torch.zeros(len(decoders), dtype=torch.float64)
    chosen = splitter.sample(_MOST_ROWS, _MOST_ROWS)
    rows, splitter = rows.where(chosen), splitter.among(chosen)
    if splitter.n_places < FEWEST_PLACES:
        return Solved(decoders, gains)

    affine, score = start.affine.to(device), start.scorer(device)
    patterns, parts = decoders[-1].patterns, []
    for x, discarded in map(affine.reduce, affine.blocks(rows)):
        z = evaluate(codec.encoder, x)
        along, squares = score(x)
        parts.append((z, along, discarded + (squares - along.square().sum(1)).clamp(min=0)))
    z, left, outside = (torch.cat(part) for part in zip(*parts, strict=True))
    sample = _Sample.of(rows, splitter, z)

    axes = start.leading.to(device) if affine.basis is None else None
    spreads, floor = patterns.norm(dim=1).cpu(), 1e-12 * float(start.errors[0])
    for j, pattern in enumerate(patterns if axes is None else patterns @ axes):
        left = left - z[:, j, None] * pattern
        variances, directions = torch.linalg.eigh(rows.group.sum(left.T @ left) / rows.total)
        directions = directions[:, variances > floor][:, -_MOST_DIRECTIONS:]
        in_full = directions if axes is None else axes @ directions
        bend, by_row = _bend(sample, spreads[: j + 1], left @ directions, in_full)
        linear = outside + left.square().sum(1)
        gain, error = rows.group.sum(torch.stack([by_row.sum(), linear.sum()])).tolist()
        if gain > _LEAST_GAIN * error:
            decoders[j].bend, gains[j] = bend, gain / rows.total
    q = rows.group.concatenate(linear - by_row).clamp(min=0).cpu()
    return Solved(decoders, gains, q if decoders[-1].bend else None)


def _bend(
    sample: _Sample, spreads: Tensor, targets: Tensor, directions: Tensor
) -> tuple[Bend | None, Tensor]:
    """The regression on the first latents, if it gains beyond doubt; and each row's gain."""
    z, device = sample.latents[:, : len(spreads)], targets.device
    scales, gains = _scales(z, spreads), targets.new_zeros(len(targets))
    if not (directions.numel() and scales.any()):
        return None, gains
    chosen = _centres(z * scales, sample.splitter)
    points, centres = (
        sample.own_latents[:, : len(scales)] * scales.to(device),
        (z[chosen] * scales).to(device),
    )

    # With these features, a bend's roughness is the length of its weights.
    identity = torch.eye(len(centres), dtype=torch.float64, device=device)
    root = torch.linalg.cholesky(matern(distances(centres, centres)) + _JITTER * identity)
    whitening = torch.linalg.solve_triangular(root.T, identity, upper=True)

    def block(rows: Tensor, fold: int) -> tuple[Tensor, Tensor, Tensor]:
        """The rows, their features, and their distances from the other folds' centres."""
        apart = distances(points[rows], centres)
        return rows, matern(apart) @ whitening, (apart + hidden[fold]).amin(1)

    is_own = sample.folds[chosen] == torch.arange(len(sample.members))[:, None]
    hidden = (1e6 * is_own).to(device)
    size = _BLOCK_VALUES // len(centres) if points.is_cpu else _MOST_ROWS
    blocks = [
        [block(rows, fold) for rows in members.split(size)]
        for fold, members in enumerate(sample.members)
    ]
    nearest = sample.group.concatenate(torch.cat([far for fold in blocks for *_, far in fold]))
    reach = (_REACH * nearest.median()).clamp(1e-3, _FARTHEST)
    folds = [
        [
            Block(features, targets[rows], sample.own_runs[rows], fading(far, reach))
            for rows, features, far in fold
        ]
        for fold in blocks
    ]
    penalty = len(z) * _ROUNDING**2 * whitening.T @ whitening
    if not (fit := cross_validated(folds, penalty, sample.group)):
        return None, gains
    gains[torch.cat(sample.members)] = fit.gains
    is_bent = fit.weights.any(0)
    heights = whitening @ fit.weights[:, is_bent]
    parts = scales.to(device), centres, reach, heights, directions.T[is_bent]
    return Bend(*(part.contiguous() for part in parts)), gains


def _scales(z: Tensor, spreads: Tensor) -> Tensor:
    sizes = z.std(0)
    weights = (spreads * sizes) ** _STRONG_LATENTS_COUNT
    weights = weights.clamp(min=_LEAST_WEIGHT * float(weights.max())) * (weights > 0)
    return torch.where(weights > 0, weights / (weights.norm() * sizes * _WIDTH), 0)


def _centres(points: Tensor, splitter: Splitter) -> Tensor:
    """The numbers of some rows: most spaced evenly, and the rest each as far as can be from those
    before it, for the outskirts. Those hold few rows, and much of PCA's error."""
    wanted = int(np.clip(len(points) // _ROWS_A_CENTRE, _FEWEST_CENTRES, _MOST_CENTRES))
    wanted = min(wanted, _CENTRES_ON_A_LINE * points.shape[1] ** 2)
    if wanted >= len(points):
        return torch.arange(len(points))
    even = wanted * 3 // 4
    chosen = np.flatnonzero(splitter.sample(even, even)).tolist()
    squares = distances(points, points[chosen]).amin(1).square().numpy()
    columns = np.ascontiguousarray(points.numpy().T)
    for _ in range(wanted - even):
        chosen.append(row := int(squares.argmax()))
        np.minimum(squares, np.square(columns - columns[:, row, None]).sum(0), out=squares)
    return torch.tensor(chosen).unique()
