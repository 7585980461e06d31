"""The linear optimum in the network's units: where ODIN starts, and what it is measured against."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from odin_fast.data import archive
from odin_fast.data.affine import AffineMap
from odin_fast.data.rows import Rows
from odin_fast.data.scaling import shot_noise_in_version_1
from odin_fast.fitting.run import Run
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

_LARGEST_SUBSPACE = 256
_MOST_PASSES = 20
# Past the first k, axes need only hold the structure that is left, and not be principal ones.
_WIDE_PASSES = 2


class Start(NamedTuple):
    affine: AffineMap
    mean: Tensor  # of the rows; the affine map leaves it in for a decoder with a sigmoid
    leading: Tensor  # (n, r >= k) axes in the standardised data: the subspace's, if there is one
    variances: Tensor  # along them
    errors: Tensor  # (k + 1,) a row's mean squared distance from its first 0, 1, ... k components
    is_null: Tensor  # (k,)
    trace: float  # of the rows as they were given, to know them by

    @property
    def width(self) -> int:
        return self.affine.width

    @property
    def reference(self) -> Reference:
        return Reference(self.mean, self.leading[:, : len(self.is_null)].clone())

    def scorer(self, device: torch.device) -> Callable[[Tensor], tuple[Tensor, Tensor]]:
        """From rows in the network's units to their leading scores and their squared lengths."""
        if self.affine.basis is not None:
            return lambda values: (values, values.square().sum(1))
        centre, leading = (t.to(device) for t in (self.mean - self.affine.mean, self.leading))
        return lambda values: ((centred := values - centre) @ leading, centred.square().sum(1))

    def path(self) -> tuple[Tensor, Scales]:
        """PCA with unit-variance latents, and the scales that size a correction to it."""
        k, width = len(self.is_null), self.width
        spread = self.variances[:k].sqrt().masked_fill(self.is_null, 0)
        inverse = torch.where(self.is_null, 0, 1 / spread)
        # A change to latent j may only be as large as the error that is left to gain after it.
        of_latents = spread, inverse, (self.errors[1:].sqrt() * inverse).clamp(max=1)
        if self.affine.basis is None:
            gain = (self.errors[1] / width).sqrt().repeat(width)
            return self.leading[:, :k], Scales(*of_latents, torch.ones(width), gain)
        # Leading inputs get unit variance. Later ones stay smaller: they are mostly noise.
        sizes = self.variances.clamp(min=self.variances[k - 1].clamp(min=1e-12)).sqrt()
        gain = self.variances.clamp(max=self.errors[1]).sqrt()
        return torch.eye(width, k), Scales(*of_latents, 1 / sizes, gain)


def start_of(run: Run, *, is_corrected: bool, is_regressed: bool) -> Start:
    """The start of the training rows; or, on resuming, the one that the weights were trained on.

    A regression needs as many axes as a subspace would have, even where there is none.
    """
    subspace, checkpoint = run.subspace, run.checkpoint
    if subspace == "auto" and not (is_corrected and isinstance(run.network, MLP)):
        subspace = None
    rank = max(32, 2 * run.k) if subspace or is_regressed else run.k
    rank = subspace if isinstance(subspace, int) else rank
    if saved := checkpoint.saved("start."):
        start, scatter = _from_tensors(saved, run.remove_mean), Scatter(run.training, run.device)
        scatter.measure()
        if not math.isclose(scatter.trace, start.trace, rel_tol=1e-5):
            raise checkpoint.refusal("data")
    elif checkpoint.is_version_1:
        # Version 1 did not keep its start, so that is found again just as it was found then.
        if subspace == "auto":
            rank = len(checkpoint.saved("current.").get("encoder.path.input_scale", range(rank)))
        if isinstance(run.scaling, str) and run.scaling == "poisson":
            run = replace(run, scaling=shot_noise_in_version_1)
        start = _solved(run, run.training, rank, bool(subspace), as_in_version_1=True)
    else:
        # An earlier model's networks need a subspace of the size that they had.
        basis = run.earlier.model.affine.basis if run.earlier else None
        is_fixed = subspace == "auto" and basis is not None and basis.shape[1] >= rank
        rank = basis.shape[1] if is_fixed and basis is not None else rank
        may_grow = subspace == "auto" and not is_fixed
        start = _solved(run, run.training, rank, bool(subspace), may_grow=may_grow)
        start = _turned(start, run.earlier.rotation(start.leading, run.k)) if run.earlier else start
    checkpoint.keep_start(_as_tensors(start))
    return start


def on_all_rows(run: Run, start: Start) -> Start:
    """The same start, with the held-out rows in it."""
    in_subspace, rank = start.affine.basis is not None, start.leading.shape[1]
    return _solved(run, run.rows, rank, in_subspace, near=start.leading)


def of_all_rows(run: Run) -> Start:
    """The start of all the rows, for a solve that has no network to suit."""
    return _solved(run, run.rows, max(32, 2 * run.k), in_subspace=True)


def _turned(start: Start, rotation: Tensor) -> Start:
    leading, affine = start.leading @ rotation, start.affine
    if affine.basis is not None:
        affine = replace(affine, basis=leading)
    variances = start.variances @ rotation.square()
    return start._replace(affine=affine, leading=leading, variances=variances)


def _solved(
    run: Run,
    rows: Rows,
    rank: int,
    in_subspace: bool,
    *,
    may_grow: bool = False,
    near: Tensor | None = None,
    as_in_version_1: bool = False,
) -> Start:
    n, k, remove_mean = rows.width, run.k, run.remove_mean
    if is_raw := ends_in_sigmoid(run.network, k):
        rows.require_unit_interval()
    raw, is_direct = Scatter(rows, run.device), gram.is_cheaper(rows) and not as_in_version_1
    scatter = Standardised(raw, run.scaling, remove_mean)
    passes = _MOST_PASSES if as_in_version_1 else _WIDE_PASSES
    solve = gram.solve if is_direct else partial(_iterated, run=run, near=near, wide_passes=passes)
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
    is_null = null_components(values[:k] / rows.total, whole_mean / scale, scatter.epsilon)
    return Start(affine, mean, vectors, values / per_row, errors, is_null, raw.trace)


def _iterated(
    scatter: Standardised, rank: int, *, run: Run, near: Tensor | None, wide_passes: int
) -> tuple[Tensor, Tensor]:
    n, needed = scatter.rows.width, krylov.block_size(run.k, scatter.rows.width)
    if near is not None and rank >= needed:
        block, wide_passes = near.to(run.device), 1
    else:
        noise = random_basis(n, max(rank, needed), run.seed, run.device)
        block = warm_start(scatter.of_sample, noise)
    vectors, values, _ = krylov.solve(
        scatter,
        block,
        run.k,
        epsilon=scatter.epsilon,
        tol=1e-3,
        max_passes=_MOST_PASSES,
        wide_passes=wide_passes if rank > needed else 1,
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


def _as_tensors(start: Start) -> dict[str, Tensor]:
    tensors = archive.with_prefix("preprocessing.", file.affine_tensors(start.affine))
    if start.affine.basis is None:
        tensors["leading"] = start.leading
    return tensors | {
        "mean": start.mean,
        "variances": start.variances,
        "errors": start.errors,
        "is_null": start.is_null,
        "trace": torch.tensor(start.trace, dtype=torch.float64),
    }


def _from_tensors(saved: dict[str, Tensor], remove_mean: bool) -> Start:
    return Start(
        file.affine_from(archive.under_prefix("preprocessing.", saved), remove_mean),
        saved["mean"],
        saved["leading" if "leading" in saved else "preprocessing.basis"],
        saved["variances"],
        saved["errors"],
        saved["is_null"],
        float(saved["trace"]),
    )
