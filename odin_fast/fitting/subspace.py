"""The leading principal components: where a model works, starts, and is measured against."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from odin_fast.fitting.options import Options
from odin_fast.io import archive
from odin_fast.linear import gram, krylov
from odin_fast.linear.scatter import (
    Scatter,
    Standardised,
    null_components,
    random_basis,
    warm_start,
    with_fixed_signs,
)
from odin_fast.model import file
from odin_fast.model.codec import ends_in_sigmoid
from odin_fast.model.model import Reference
from odin_fast.nn import MLP
from odin_fast.nn.corrected import Scales
from odin_fast.rows.affine import AffineMap
from odin_fast.rows.source import Rows

_LARGEST_SUBSPACE = 256
_MOST_PASSES = 20
# Past the first k, axes need only hold the structure that is left, and not be principal ones.
_WIDE_PASSES = 2


class Scored(NamedTuple):
    block: Tensor  # as the user gave it
    inputs: Tensor  # in the network's units
    discarded: Tensor  # what those leave of each row, squared
    scores: Tensor  # along the leading axes
    outside: Tensor  # and what those leave


class Subspace(NamedTuple):
    affine: AffineMap
    mean: Tensor  # of the rows; the affine map leaves it in for a decoder with a sigmoid
    leading: Tensor  # (n, r >= k) axes in the standardised data: the subspace's, if there is one
    variances: Tensor  # along them
    errors: Tensor  # (k + 1,) a row's mean squared distance from its first 0, 1, ... k components
    is_null: Tensor  # (r,) which of the variances are only rounding
    trace: float  # of the rows as they were given, to know them by

    @property
    def width(self) -> int:
        return self.affine.width

    @property
    def k(self) -> int:
        return len(self.errors) - 1

    @property
    def reference(self) -> Reference:
        return Reference(self.mean, self.leading[:, : self.k].clone())

    @property
    def in_inputs(self) -> Tensor:
        """(width, r): the axes, in what the affine map gives."""
        return self.leading if self.affine.basis is None else torch.eye(self.width).double()

    def components(self) -> AffineMap:
        """From the user's rows to their first k scores."""
        return replace(self.affine, mean=self.mean, basis=self.reference.axes)

    def scored(self, rows: Rows, device: torch.device) -> Iterator[Scored]:
        """These rows, a block at a time on the device."""
        affine = self.affine.to(device)
        if affine.basis is None:
            centre, leading = (t.to(device) for t in (self.mean - self.affine.mean, self.leading))
        for block in affine.blocks(rows):
            values, discarded = affine.reduce(block)
            scores, outside = values, discarded
            if affine.basis is None:
                scores = (centred := values - centre) @ leading
                outside = (centred.square().sum(1) - scores.square().sum(1)).clamp(min=0)
            yield Scored(block, values, discarded, scores, outside)

    def path(self) -> tuple[Tensor, Scales]:
        """PCA with unit-variance latents, and the scales that size a correction to it."""
        k, width = self.k, self.width
        spread = self.variances[:k].sqrt().masked_fill(self.is_null[:k], 0)
        inverse = torch.where(self.is_null[:k], 0, 1 / spread)
        # A change to latent j may only be as large as the error that is left to gain after it.
        of_latents = spread, inverse, (self.errors[1:].sqrt() * inverse).clamp(max=1)
        if self.affine.basis is None:
            gain = (self.errors[1] / width).sqrt().repeat(width)
            return self.leading[:, :k], Scales(*of_latents, torch.ones(width), gain)
        # Leading inputs get unit variance. Later ones stay smaller: they are mostly noise.
        sizes = self.variances.clamp(min=self.variances[k - 1].clamp(min=1e-12)).sqrt()
        gain = self.variances.clamp(max=self.errors[1]).sqrt()
        return torch.eye(width, k), Scales(*of_latents, 1 / sizes, gain)


def principal(rows: Rows, options: Options, k: int) -> Subspace:
    """A regression needs as many axes as a subspace would have, even where there is none."""
    n, size, remove_mean = rows.width, options.subspace, bool(options.remove_mean)
    if size == "auto" and not (options.init == "linear" and isinstance(options.network, MLP)):
        size = None
    in_subspace, may_grow = size is not None, size == "auto"
    rank = max(32, 2 * k) if in_subspace or options.solver != "adam" or options.anchors else k
    rank = int(size) if size not in ("auto", None) else rank
    if is_raw := ends_in_sigmoid(options.network, k):
        rows.require_unit_interval()
    raw = Scatter(rows, options.device)
    scatter = Standardised(raw, options.scaling, remove_mean)
    is_direct = gram.is_cheaper(rows) and options.subspace_passes is None
    solve = gram.solve if is_direct else partial(_iterated, options=options, k=k)
    vectors, values = solve(scatter, min(n, rank))
    trace = scatter.trace
    while may_grow and _leaves_out_structure(values.cpu(), trace, k, min(n, rows.total - 1)):
        vectors, values = solve(scatter, min(n, 2 * len(values)))
    vectors, values = with_fixed_signs(vectors).cpu().contiguous(), values.cpu()

    scale, whole_mean = scatter.scale.cpu(), raw.mean.cpu()
    mean = whole_mean - whole_mean.mean() * remove_mean
    affine = AffineMap(torch.zeros_like(mean), scale)
    if not is_raw:
        unit = (trace / (rows.total * (len(values) if in_subspace else n))) ** 0.5 or 1.0
        affine = AffineMap(mean, scale, unit, vectors if in_subspace else None, remove_mean)
    per_row = rows.total * affine.unit**2
    errors = (trace - torch.nn.functional.pad(values[:k].cumsum(0), (1, 0))).clamp(min=0) / per_row
    is_null = null_components(values / rows.total, whole_mean / scale, scatter.epsilon)
    return Subspace(affine, mean, vectors, values / per_row, errors, is_null, raw.trace)


def _iterated(
    scatter: Standardised, rank: int, *, options: Options, k: int
) -> tuple[Tensor, Tensor]:
    n, needed = scatter.rows.width, krylov.block_size(k, scatter.rows.width)
    # The solve has no seed. A network's subspace follows its own.
    seed = options.seed if options.solver == "adam" else 0
    block = warm_start(scatter.of_sample, random_basis(n, max(rank, needed), seed, options.device))
    vectors, values, _ = krylov.solve(
        scatter,
        block,
        k,
        epsilon=scatter.epsilon,
        tol=1e-3,
        max_passes=_MOST_PASSES,
        wide_passes=(options.subspace_passes or _WIDE_PASSES) if rank > needed else 1,
    )
    return vectors[:, :rank], values[:rank]


def _leaves_out_structure(values: Tensor, trace: float, k: int, directions: int) -> bool:
    """Whether much of PCA's error lies outside the subspace, and is not just a flat noise floor.

    Noise spreads over only as many `directions` as the rows span.
    """
    rank, outside = len(values), trace - float(values.sum())
    if rank >= min(directions, _LARGEST_SUBSPACE):
        return False
    is_much = outside > 0.25 * (trace - float(values[:k].sum())) and outside > 1e-6 * trace
    is_plateau = values[rank // 2 - 1] < 1.5 * values[-1]  # as of noise that has been smoothed
    return is_much and not is_plateau and float(values[-1]) > 5 * outside / (directions - rank)


def as_tensors(subspace: Subspace) -> dict[str, Tensor]:
    tensors = archive.with_prefix("preprocessing.", file.affine_tensors(subspace.affine))
    if subspace.affine.basis is None:
        tensors["leading"] = subspace.leading
    return tensors | {
        "mean": subspace.mean,
        "variances": subspace.variances,
        "errors": subspace.errors,
        "is_null": subspace.is_null,
        "trace": torch.tensor(subspace.trace, dtype=torch.float64),
    }


def from_tensors(saved: dict[str, Tensor], options: Options) -> Subspace:
    return Subspace(
        file.affine_from(archive.under_prefix("preprocessing.", saved), bool(options.remove_mean)),
        saved["mean"],
        saved["leading" if "leading" in saved else "preprocessing.basis"],
        saved["variances"],
        saved["errors"],
        saved["is_null"],
        float(saved["trace"]),
    )
