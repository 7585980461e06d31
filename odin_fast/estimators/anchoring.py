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
from odin_fast.estimators.codec import Codec
from odin_fast.estimators.linear_start import LinearStart
from odin_fast.estimators.targets import labelled_shares
from odin_fast.linear.polynomial import monomials
from odin_fast.linear.scatter import peak_signs
from odin_fast.nn.corrected import LinearPath


class Anchoring(NamedTuple):
    latents: Sequence[int]
    offset: Tensor  # a variable is offset + scale * its latent
    scale: Tensor
    labelled: Tensor  # each variable's share of labelled rows
    misses: Tensor  # the anchored latents' cross-validated mean squared errors
    readers: Tensor  # (width, k): inputs to unit-variance latents
    patterns: Tensor  # (width, k): and back
    errors: Tensor  # (k + 1,) what each prefix should leave, once the bends are learned

    def standardised(self, variables: Tensor) -> Tensor:
        return (variables - self.offset) / self.scale

    def configure(self, codec: Codec, path: LinearPath | None) -> None:
        assert codec.units is not None
        codec.units[:, self.latents] = torch.stack([self.offset, self.scale])
        if path is None:
            return
        assert path.readers is not None
        sizes = self.patterns.norm(dim=0)
        path.readers.copy_(self.readers)
        path.weight.copy_(self.patterns)
        path.spread.fill_(1)
        gain = torch.where(sizes > 0, self.errors[1:].sqrt() / sizes, 0)
        gain[self.latents] = self.misses.sqrt()
        path.latent_gain.copy_(gain.clamp(max=1))


def fit_anchoring(
    rows: Rows, variables: Tensor, latents: list[int], start: LinearStart
) -> Anchoring:
    group, k, labelled = rows.group, start.axes.shape[1], labelled_shares(variables, rows)
    standardise = start.preprocessing.standardise
    scores = torch.cat(
        [(standardise(block) - start.centre) @ start.leading for block in rows.small_blocks()]
    )
    fits = [_ridge(scores, values, group, c) for c, values in enumerate(rows.take(variables).T)]
    slopes, offset, misses = (torch.stack(part, -1) for part in zip(*fits, strict=True))
    scale = (group.sum((scores @ slopes).square().sum(0)) / rows.total).sqrt()

    # From here on everything is a linear function of the scores and the polynomial's terms, so
    # their covariance is all that is needed.
    terms = monomials(len(latents), rows.total)
    anchored, rank = scores @ (slopes / scale), scores.shape[1]
    columns = torch.cat([scores, *(anchored[:, t].prod(1, keepdim=True) for t in terms)], 1)
    columns -= group.sum(columns.sum(0)) / rows.total
    covariance = group.sum(columns.T @ columns) / rows.total
    pick, of_scores = torch.eye(len(covariance), dtype=torch.float64), covariance[:rank, :rank]

    left_over = _unexplained(covariance, pick[:, rank:])[:rank]
    free = [j for j in range(k) if j not in latents]
    directions = torch.linalg.eigh(left_over[:, :rank]).eigenvectors.flip(1)[:, : len(free)]
    directions = directions * peak_signs(start.leading @ directions)
    readers = scores.new_zeros(rank, k)
    readers[:, latents] = slopes / scale
    readers[:, free] = _inverse(of_scores) @ left_over[:, :rank] @ directions
    for place, j in enumerate(free):  # uncorrelated with all before it, and of unit variance
        earlier = readers[:, latents + free[:place]]
        overlap = _inverse(earlier.T @ of_scores @ earlier) @ earlier.T @ of_scores
        reader = readers[:, j] - earlier @ overlap @ readers[:, j]
        variance = reader @ of_scores @ reader
        readers[:, j] = reader / variance.sqrt() if variance > 1e-12 * of_scores.trace() else 0
    patterns = of_scores @ readers @ _inverse(readers.T @ of_scores @ readers)

    errors = start.errors.clone()
    for length in range(1, k + 1):
        usable = [rank + i for i, t in enumerate(terms) if all(latents[a] < length for a in t)]
        known = torch.cat([pick[:, :rank] @ readers[:, :length], pick[:, usable]], 1)
        explained = (of_scores - _unexplained(covariance, known)[:rank, :rank]).trace()
        errors[length] = (errors[0] - explained).clamp(min=0)
    if start.preprocessing.basis is None:
        readers, patterns = start.leading @ readers, start.leading @ patterns
    misses = (misses / scale**2).clamp(min=1e-4)
    return Anchoring(latents, offset, scale, labelled, misses, readers, patterns, errors)


def _ridge(scores: Tensor, values: Tensor, group: Group, column: int) -> tuple[Tensor, ...]:
    """Slopes, offset and mean squared error, at the best generalised cross-validation score."""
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
    return best, mean[-1] - mean[:-1] @ best, errors.min()


def _unexplained(covariance: Tensor, known: Tensor) -> Tensor:
    """The covariance that is left after regressing on the combinations in `known`'s columns."""
    shared = covariance @ known
    return covariance - shared @ _inverse(known.T @ shared) @ shared.T


def _inverse(covariance: Tensor) -> Tensor:
    inverse: Tensor = torch.linalg.pinv(covariance, rtol=1e-12, hermitian=True)
    return inverse
