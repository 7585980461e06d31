"""The linear start of a model with anchors.

Each anchored latent is a ridge regression of its variable on the leading principal components. The
free latents are the principal components of what a polynomial in the anchored ones leaves over: a
variable bends the spectrum as well as shifting it, and the decoder will learn that bend.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from odin_fast.data.group import Group
from odin_fast.data.rows import Rows
from odin_fast.data.splitter import Splitter
from odin_fast.fitting.sample import Sample
from odin_fast.fitting.start import Start
from odin_fast.fitting.targets import labelled_shares
from odin_fast.linear.polynomial import monomials
from odin_fast.linear.scatter import peak_signs
from odin_fast.model.codec import Codec
from odin_fast.nn.corrected import FixedAxes, LinearPath, Scales

_MOST_ROWS = 2**16
_STRETCHES = 10


class Anchoring(NamedTuple):
    latents: Sequence[int]
    offset: Tensor  # the variables are offset + scale * (latents @ mixing)
    scale: Tensor
    mixing: Tensor  # (k, variables); each variable needs only its own latent and earlier ones
    labelled: Tensor  # each variable's share of labelled rows
    misses: Tensor  # the regressions' cross-validated mean squared errors, over scale squared
    blocked: Tensor  # the same when a tenth of the line is left out at a time; NaN if unknown
    readers: Tensor  # (width, k): inputs to latents
    patterns: Tensor  # (width, k): and back
    errors: Tensor  # (k + 1,) what each prefix leaves
    pca_errors: Tensor  # and what PCA's leaves

    def standardised(self, variables: Tensor) -> Tensor:
        return (variables - self.offset) / self.scale

    def units(self) -> Tensor:
        units = plain_units(len(self.mixing))
        units[:, self.latents] = torch.cat([self.offset[None], self.mixing * self.scale])
        return units

    def path(self, of_pca: Scales) -> LinearPath:
        sizes = self.patterns.norm(dim=0)
        gain = torch.where(sizes > 0, self.pca_errors[1:].sqrt() / sizes, 0)
        gain[self.latents] = self.misses.sqrt() / self.mixing[self.latents].diagonal()
        scales = of_pca._replace(spread=torch.ones_like(sizes), latent_gain=gain.clamp(max=1))
        return LinearPath(FixedAxes(self.patterns), scales, self.readers)

    @torch.no_grad()
    def held_out_misses(self, held_out: Sample, codec: Codec) -> Tensor:
        """As `misses`, for the trained model. The held-out rows are few, and in short runs, so they
        only say how it compares with the regression, which all the rows have judged."""
        inputs = held_out.inputs.double()

        def mean_square(latents: Tensor) -> Tensor:
            squares = (latents @ self.mixing.to(latents.device) - held_out.targets).square().T
            return held_out.mean(squares.nan_to_num()) / held_out.mean(squares.isfinite().double())

        trained = mean_square(held_out.network_latents(codec).double())
        gain = (trained / mean_square(inputs @ self.readers.to(inputs.device))).nan_to_num(1, 1)
        return torch.where(
            self.blocked.isnan(),
            trained.where(trained.isfinite(), self.misses),
            gain * self.blocked,
        )


def plain_units(k: int) -> Tensor:
    return torch.nn.functional.pad(torch.eye(k, dtype=torch.float64), (0, 0, 1, 0))


def fit_anchoring(
    rows: Rows,
    splitter: Splitter,
    variables: Tensor,
    latents: list[int],
    start: Start,
    device: torch.device,
) -> Anchoring:
    group, k, labelled = rows.group, len(start.is_null), labelled_shares(variables, rows)
    scores, values, is_regular, kept = _thinned(rows, rows.take(variables), labelled, start, device)
    runs = torch.from_numpy(splitter.runs(_STRETCHES)[rows.first :][: len(rows)])[kept]
    fits = [_ridge(scores, column, runs, group, c) for c, column in enumerate(values.T)]
    slopes, offset, misses, blocked = (torch.stack(part, -1) for part in zip(*fits, strict=True))
    scores = scores[is_regular]
    of_scores, rank = _covariance(scores, group), scores.shape[1]
    scale = ((slopes.T @ of_scores @ slopes).diagonal() + misses).sqrt()
    misses = (misses / scale**2).clamp(min=1e-4)
    is_read = misses < 0.5  # any other variable is left wholly to the network
    slopes, misses = slopes / scale * is_read, misses.where(is_read, 1)
    blocked = (blocked / scale**2).where(is_read, torch.nan)

    # Inside the network each anchored latent is only what its variable adds to the earlier ones.
    # Masking it then leaves the variable at its expected value, however they are correlated.
    order, rising = torch.tensor(latents).argsort(), sorted(latents)
    joint = slopes.T @ of_scores @ slopes + (~is_read + 1e-8).diag()
    joint = joint[order][:, order]
    factor = torch.linalg.cholesky(joint, upper=True)
    readers, mixing = scores.new_zeros(rank, k), scores.new_zeros(k, len(latents))
    readers[:, rising], mixing[rising] = (
        slopes[:, order] @ factor.inverse(),
        factor[:, order.argsort()],
    )

    anchored = scores @ slopes
    terms = [anchored[:, t].prod(1, keepdim=True) for t in monomials(len(latents), rows.total)]
    whole = _covariance(torch.cat([scores, *terms], 1), group)
    left_over = (
        of_scores - whole[:rank, rank:] @ _inverse(whole[rank:, rank:]) @ whole[rank:, :rank]
    )
    free = [j for j in range(k) if j not in latents]
    directions = torch.linalg.eigh(left_over).eigenvectors.flip(1)[:, : len(free)]
    directions = directions * peak_signs(start.leading @ directions)
    readers[:, free] = _inverse(of_scores) @ left_over @ directions
    for place, j in enumerate(free):  # uncorrelated with all before it, and of unit variance
        earlier = readers[:, latents + free[:place]]
        overlap = _inverse(earlier.T @ of_scores @ earlier) @ earlier.T @ of_scores
        reader = readers[:, j] - earlier @ overlap @ readers[:, j]
        variance = reader @ of_scores @ reader
        readers[:, j] = reader / variance.sqrt() if variance > 1e-12 * of_scores.trace() else 0

    patterns = of_scores @ readers
    gains = torch.nn.functional.pad(patterns.square().sum(0).cumsum(0), (1, 0))
    errors = (start.errors[0] - gains).maximum(start.errors)
    if start.affine.basis is None:
        readers, patterns = start.leading @ readers, start.leading @ patterns
    return Anchoring(
        latents,
        offset,
        scale,
        mixing,
        labelled,
        misses,
        blocked,
        readers,
        patterns,
        errors,
        start.errors,
    )


@torch.no_grad()
def _thinned(
    rows: Rows, values: Tensor, labelled: Tensor, start: Start, device: torch.device
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The scores and values of evenly spaced rows and of labelled ones; which of them are the
    first; and which of all the rows they are."""
    is_known, strides = values.isfinite(), (labelled * rows.total / _MOST_ROWS).ceil()
    is_regular = torch.arange(len(rows)) % -(-rows.total // _MOST_ROWS) == 0
    kept = is_regular | (is_known & (is_known.cumsum(0) % strides == 0)).any(1)
    affine, score, scores, done = start.affine.to(device), start.scorer(device), [], 0
    for block in affine.blocks(rows):
        chosen, done = block[kept[done : done + len(block)].nonzero()[:, 0]], done + len(block)
        scores.append(score(affine(chosen))[0])
    return torch.cat(scores).cpu(), values[kept], is_regular[kept], kept


def _covariance(columns: Tensor, group: Group) -> Tensor:
    count = group.sum(torch.tensor(len(columns)))
    centred = columns - group.sum(columns.sum(0)) / count
    return group.sum(centred.T @ centred) / count


def _ridge(
    scores: Tensor, values: Tensor, runs: Tensor, group: Group, column: int
) -> tuple[Tensor, ...]:
    """Slopes, offset and mean squared error, at the best generalised cross-validation score; and
    the error at that ridge when each run is left out."""
    table = torch.cat([scores, values[:, None]], 1)[values.isfinite()]
    count = int(group.sum(torch.tensor(len(table))))
    mean = group.sum(table.sum(0)) / count
    products = group.sum((table - mean).T @ (table - mean))
    if products[-1, -1] <= 1e-28 * count * mean[-1] ** 2:
        raise ValueError(f"column {column} of y is constant, so it cannot anchor a latent")
    spectrum, rotation = torch.linalg.eigh(products[:-1, :-1])
    spectrum, pull = spectrum.clamp(min=0), rotation.T @ products[:-1, -1]
    if not pull.any():
        raise ValueError(f"the spectra do not change with column {column} of y")
    ridges = spectrum[-1] * torch.logspace(-10, 1, 45, dtype=torch.float64)[:, None]
    slopes = pull / (spectrum + ridges)
    squares = products[-1, -1] - (slopes * (2 * pull - spectrum * slopes)).sum(1)
    # Counting each degree of freedom 1.4 times stops a few labels from being interpolated.
    spare = count - 1 - 1.4 * (spectrum / (spectrum + ridges)).sum(1)
    errors = torch.where(spare > 0, count * squares.clamp(min=0) / spare**2, torch.inf)
    best = rotation @ slopes[errors.argmin()]
    blocked = _blocked_error(table - mean, runs[values.isfinite()], ridges[errors.argmin()], group)
    return best, mean[-1] - mean[:-1] @ best, errors.min(), blocked


def _blocked_error(table: Tensor, runs: Tensor, ridge: Tensor, group: Group) -> Tensor:
    """Of predicting the last column from the others."""
    table = torch.nn.functional.pad(table, (1, 0), value=1)
    parts = group.sum(
        torch.stack([table[runs == r].T @ table[runs == r] for r in range(_STRETCHES)])
    )
    others, count = parts.sum(0) - parts, parts[:, 0, 0].sum()
    if parts[:, 0, 0].max() > count / 2:  # the labels lie together
        return torch.tensor(torch.nan, dtype=torch.float64)
    penalty = torch.nn.functional.pad(ridge.expand(table.shape[1] - 2), (1, 0)).diag()
    slopes = torch.linalg.solve(others[:, :-1, :-1] + penalty, others[:, :-1, -1:])
    misfit = torch.nn.functional.pad(slopes, (0, 0, 0, 1), value=-1)
    error: Tensor = (misfit.mT @ parts @ misfit).sum().clamp(min=0) / count
    return error


def _inverse(covariance: Tensor) -> Tensor:
    inverse: Tensor = torch.linalg.pinv(covariance, rtol=1e-12, hermitian=True)
    return inverse
