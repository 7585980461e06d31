"""ODIN's loss, minimised one latent at a time. docs/theory.md has the mathematics.

Each step takes a coordinate along what the decoder so far leaves, makes the latent only that part
of it which the decoder did not predict, and solves the next decoder.
"""

import itertools
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor
from tqdm.auto import trange

from odin_fast.fitting.bend import fitted_bend
from odin_fast.fitting.compare import is_clear_gain
from odin_fast.fitting.coordinates import Coordinates
from odin_fast.fitting.sample import Sample
from odin_fast.linear.scatter import with_fixed_signs
from odin_fast.nn.closed_form import Bumps, ClosedForm, Innovations, after

# PCA's next direction is the more repeatable, so it stays while this share of it is not a bend.
_NEW = 0.25
# After so many prefixes in a row that no new bend improves, none is tried: each costs a regression.
_PATIENCE = 8
_ROUNDING = 1e-13  # of a variance
_LEAST_VARIANCE = 0.01  # of a latent on its own rows, which a regression may all but interpolate


class Sequence(NamedTuple):
    """In terms of the sample's p columns, and its N rows."""

    readers: Tensor  # (p, k) to the coordinates, which are white
    patterns: Tensor  # (k, p) and back, as well as a linear map can
    mixing: Tensor  # with the next, as `Innovations` has them
    expected: dict[int, Bumps]  # with one output each
    decoders: list[ClosedForm]  # from each prefix of the coordinates
    latents: Tensor  # (N, k) out of fold
    errors: Tensor  # (k, N) out of fold
    of_given: ClosedForm | None  # from the given coordinates alone, if they bend the rows
    given_errors: Tensor  # (N,) what those leave

    def seen(self, sample: Sample) -> Tensor:
        """(N, k) the latents, by bends that were fitted to these very rows."""
        coordinates = sample.values @ self.readers
        latents = coordinates @ self.mixing
        for j, bend in self.expected.items():
            latents[:, j] -= bend(after(sample.given.values, coordinates), natively=True)[:, 0]
        return latents

    def innovations(
        self, centre: Tensor, whitening: Tensor, sample: Sample
    ) -> tuple[Innovations, Tensor, Tensor]:
        """And the sample's latents by them, and out of fold.

        A latent that has had a bend taken out is made uncorrelated with the earlier ones, and of
        unit variance, on the sample. Neighbours that share their bumps share one sum.
        """
        latents, k = self.seen(sample), len(self.mixing)
        covariance, turn = latents.T.cov(correction=0).view(k, k), torch.eye(k).double()
        for j in self.expected:
            earlier = turn[:, :j]
            own = torch.linalg.pinv(earlier.T @ covariance @ earlier, hermitian=True)
            turn[:, j] -= earlier @ (own @ (earlier.T @ covariance[j]))
            turn[:, j] /= (turn[:, j] @ covariance @ turn[:, j]).clamp(min=_LEAST_VARIANCE).sqrt()
        expected = {}
        for _, sharing in itertools.groupby(self.expected, lambda j: id(self.expected[j].centres)):
            first = (places := list(sharing))[0]
            heights = torch.cat([self.expected[j].heights for j in places], 1)
            expected[first] = self.expected[first].with_heights(heights @ turn[places, first:])
        innovations = Innovations(centre, whitening, self.mixing @ turn, expected)
        return innovations, latents @ turn, self.latents @ turn


class _Decoding(NamedTuple):
    decoder: ClosedForm
    left: Tensor  # (N, p) out of fold
    support: Tensor | None = None  # as its bend has it


@torch.no_grad()
def one_at_a_time(
    sample: Sample,
    k: int,
    fixed: Mapping[int, Tensor] | None = None,
    show_progress: bool = False,
) -> Sequence:
    """`fixed` has a direction for any coordinate that is not to be sought. The sample's given
    coordinates come before them all."""
    x, covariance, fixed = sample.values, sample.covariance, fixed or {}
    readers, patterns = x.new_zeros(x.shape[1], k), x.new_zeros(k, x.shape[1])
    mixing, spreads = torch.eye(k, dtype=x.dtype), x.new_zeros(k)
    latents, errors = x.new_zeros(len(x), k), x.new_zeros(k, len(x))
    best, straight = _Decoding(ClosedForm(patterns[:0]), x), x
    expected, decoders, failures, given_errors = {}, [], 0, sample.errors(x)
    if len(sample.given.spreads):
        bent = _bent(sample, given_errors, sample.given, patterns[:0], x)
        best, given_errors = bent or (best, given_errors)
    of_given = best.decoder if best.decoder.bend else None

    for j in trange(k, unit="latent", disable=not show_progress, delay=1):
        unexplained = covariance - patterns.T @ patterns
        direction = fixed[j] if j in fixed else _direction(sample, j, unexplained, best)
        variance = direction @ unexplained @ direction
        if variance > _ROUNDING * (direction.abs() @ covariance.diagonal().sqrt()) ** 2:
            readers[:, j] = (direction - readers @ (patterns @ direction)) / variance.sqrt()
            patterns[j] = unexplained @ direction / variance.sqrt()
        reader, coordinates = readers[:, j], x @ readers[:, : j + 1]
        straight = straight.addr(coordinates[:, j], patterns[j], alpha=-1)

        # The decoder so far, with the new latent as one more linear term, is never the worse.
        new, (decoder, left, support) = best.left @ reader, best
        if decoder.bend is None or not new.any():
            size, step = x.new_ones(()), patterns[j]
        else:
            size, step = new.square().mean().sqrt(), new @ left / (new @ new)
            mixing[:j, j], mixing[j, j] = -decoder.patterns @ reader / size, 1 / size
            along = decoder.directions @ reader[:, None] / size
            expected[j] = decoder.bend.with_heights(decoder.bend.heights @ along)
        latents[:, j], spreads[j] = new / size, size * step[: sample.rank].norm()
        best = _Decoding(_extended(decoder, reader, step), left.addr(new, step, alpha=-1), support)

        errors[j] = sample.errors(best.left)
        is_open = failures < _PATIENCE and errors[j].mean() > _ROUNDING * covariance.trace()
        failures += 1
        if is_open and spreads[j] > 0:
            own = spreads[: j + 1]
            along = sample.given.then(Coordinates(coordinates, own, (own > 0).double()))
            if bent := _bent(sample, errors[j], along, patterns[: j + 1], straight):
                (best, errors[j]), failures = bent, 0
        decoders.append(best.decoder)
    return Sequence(
        readers, patterns, mixing, expected, decoders, latents, errors, of_given, given_errors
    )


def _bent(
    sample: Sample, to_beat: Tensor, along: Coordinates, patterns: Tensor, straight: Tensor
) -> tuple[_Decoding, Tensor] | None:
    """The patterns with a new bend in what they leave, which is `straight`, and the rows' errors
    then; if that gains."""
    bend = fitted_bend(along, straight, sample.runs, sample.folds)
    if not bend or not is_clear_gain(errors := sample.errors(bend.misses), to_beat, sample.runs):
        return None
    decoder = ClosedForm(patterns.clone(), bend.bumps, bend.directions)
    return _Decoding(decoder, bend.misses, bend.support), errors


def _direction(sample: Sample, j: int, unexplained: Tensor, so_far: _Decoding) -> Tensor:
    """PCA's next one, unless that is mostly a bend; then the leading one of what is left."""
    variances, axes = torch.linalg.eigh(unexplained)
    left = so_far.left
    if so_far.support is not None and (left @ axes[:, -1]).square().mean() < _NEW * variances[-1]:
        # In the outskirts what is left is mostly the regression's own miss, which is no cause.
        left = left * so_far.support[:, None]
        axes = torch.linalg.eigh(left.T @ left).eigenvectors
    axes = with_fixed_signs(axes[:, -2:])
    if j < sample.earlier.shape[1]:  # a refit keeps the order of two that are of like strength
        along = left @ axes
        likeness = (sample.earlier[:, j] @ along).abs() / along.norm(dim=0)
        is_tie = not is_clear_gain(-along[:, -1].square(), -along[:, 0].square(), sample.runs)
        if is_tie and likeness[0] > likeness[-1]:
            return axes[:, 0]
    return axes[:, -1]


def _extended(decoder: ClosedForm, reader: Tensor, step: Tensor) -> ClosedForm:
    """With `step` times what it misses of the next coordinate."""
    patterns = decoder.patterns.addr(decoder.patterns @ reader, step, alpha=-1)
    directions = decoder.directions
    if directions is not None:
        directions = directions.addr(directions @ reader, step, alpha=-1)
    return ClosedForm(torch.cat([patterns, step[None]]), decoder.bend, directions)
