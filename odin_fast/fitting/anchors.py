"""Anchors: latents that are known variables, as a ridge regression reads them from the spectra.

Each is a fixed coordinate of the solve, so the free latents are what the variables and their bends
leave.
"""

import warnings
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from odin_fast.fitting.bend import fitted_bend
from odin_fast.fitting.coordinates import Coordinates, drifts, less_cubic, read
from odin_fast.fitting.problem import Problem
from odin_fast.fitting.sample import Sample, gathered
from odin_fast.fitting.sequence import Sequence, one_at_a_time
from odin_fast.fitting.split import Flags
from odin_fast.fitting.targets import labelled_shares

_WEAK = 0.5  # of a variable's variance, missed


class Anchoring(NamedTuple):
    """For a variables, of which there may be none."""

    latents: list[int]
    slopes: Tensor  # (r, a) from the principal components; 0 for a variable that they do not give
    offset: Tensor  # a variable is offset + scale * (components @ slopes)
    scale: Tensor
    misses: Tensor  # mean squares out of fold, over scale squared
    labelled: Tensor  # each variable's share of the rows
    targets: Tensor  # a row for each of the source's: (variable - offset) / scale, or NaN
    drifts: bool  # whether one of them does

    def directions(self, sample: Sample, k: int, all_read: bool = False) -> dict[int, Tensor]:
        """The anchored coordinates, and any free ones that must be linear readings too.

        Such is one before an anchor, as its prefix lacks what it is to be free of; and all are,
        where a known variable drifts. Each is found with the anchors first, and then read.
        """
        fixed = dict(zip(self.latents, self.slopes.T, strict=True))
        count, is_drifting = len(fixed), self._reads_all(sample)
        last = k if all_read or is_drifting else max(fixed, default=0)
        if not (early := [j for j in range(last) if j not in fixed]):
            return fixed
        first = one_at_a_time(sample, count + len(early), dict(enumerate(self.slopes.T)))
        free = _behind_drift(first, sample, count) if is_drifting else first.seen(sample)[:, count:]
        slopes = read(sample.values, free, sample.runs, sample.folds)[0]
        slopes -= first.readers[:, :count] @ (first.patterns[:count] @ slopes)
        return fixed | dict(zip(early, slopes.T, strict=True))

    def mixing(self, patterns: Tensor, slopes: Tensor) -> Tensor:
        """(k, a): from white coordinates with these patterns to the readings `slopes` gives."""
        mixing, own = patterns @ slopes, (list(self.latents), range(len(self.latents)))
        mixing *= torch.arange(len(mixing))[:, None] <= torch.tensor(self.latents)
        # A reading that adds nothing to the earlier ones has an empty coordinate.
        mixing[own] = mixing[own].where(patterns[own[0]].any(1), 1)
        return mixing

    def as_readings(self, sequence: Sequence, sample: Sample, slopes: Tensor) -> Sequence:
        """With each anchored latent its whole reading, and not just what is new in it."""
        mixing, latents = sequence.mixing.clone(), sequence.latents.clone()
        expected = {j: bend for j, bend in sequence.expected.items() if j not in self.latents}
        if self._reads_all(sample):
            mixing, latents = torch.eye(len(mixing)).double(), sample.values @ sequence.readers
            expected = {}
        mixing[:, self.latents] = self.mixing(sequence.patterns, slopes)
        latents[:, self.latents] = sample.values @ slopes
        return sequence._replace(mixing=mixing, expected=expected, latents=latents)

    def units(self, mixing: Tensor, shift: Tensor | float = 0.0) -> Tensor | None:
        """As a `Codec` has them, where the readings are `shift` + its latents @ `mixing`."""
        if not self.latents:
            return None
        units = torch.nn.functional.pad(torch.eye(len(mixing), dtype=torch.float64), (0, 0, 1, 0))
        units[0, self.latents] = self.offset + self.scale * shift
        units[1:, self.latents] = mixing * self.scale
        return units

    def errors(self, misses: Tensor) -> NDArray[np.float64]:
        """In the variables' own units, from a finished model's mean squares."""
        for column in (misses > _WEAK).nonzero().flatten().tolist():
            message = f"the spectra hardly predict column {column} of y, so its anchor is weak"
            warnings.warn(message, stacklevel=4)
        return (misses.sqrt() * self.scale).numpy()

    def squared_misses(self, latents: Tensor, targets: Tensor) -> Tensor:
        """(a, N) of a finished model's latents, with 0 for a row that has no label."""
        readings = (latents[:, self.latents] - self.offset) / self.scale
        return (readings - targets).square().nan_to_num().T

    def _reads_all(self, sample: Sample) -> bool:
        return self.drifts or sample.drifts


@torch.no_grad()
def read_anchors(problem: Problem, variables: Tensor, is_seen: Flags) -> Anchoring:
    """`variables` has a row for each of the source's, and a column for each anchor."""
    rows, latents = problem.split.rows, [int(j) for j in problem.options.anchors or ()]
    slopes = variables.new_zeros(len(problem.subspace.variances), len(latents))
    offset, scale, misses, labelled = variables.new_zeros(4, len(latents))
    if latents:
        labelled = labelled_shares(variables, rows.where(is_seen))
    has_drift = False
    for column, values in enumerate(variables.T):
        has = rows.group.concatenate(values).isfinite().numpy()
        sample = gathered(problem, is_seen & has)
        known = sample.lined_up(sample.rows.take(values))[:, None]
        centre, scale[column] = known.mean(), known.std(correction=0)
        if scale[column] <= 1e-14 * centre.abs():
            raise ValueError(f"column {column} of y is constant, so it cannot anchor a latent")
        if not sample.values.std(0).any():
            raise ValueError(f"the spectra do not change with column {column} of y")
        standard = (known - centre) / scale[column]
        has_drift |= drifts(standard, sample.runs)
        own, level, missed = read(sample.values, standard, sample.runs, sample.folds)
        is_read = missed.square().mean() < _WEAK  # any other variable is left wholly to a network
        slopes[:, column] = own[:, 0] * is_read
        offset[column] = centre + scale[column] * level * is_read
        misses[column] = missed.square().mean() if is_read else 1
    targets = (variables - offset) / scale
    return Anchoring(latents, slopes, offset, scale, misses, labelled, targets, has_drift)


def _behind_drift(sequence: Sequence, sample: Sample, count: int) -> Tensor:
    """The free latents, with only a cubic taken out for the known coordinates. Along a drift, any
    wigglier function of those is far likelier to be another slow cause, and is put back.

    A cubic in place of the whole bend would leave in how the hidden causes bend each other.
    """
    own, free = sample.values @ sequence.readers, sequence.seen(sample)[:, count:]
    taken = (own @ sequence.mixing)[:, count:] - free
    spreads = sequence.patterns[:count].norm(dim=1)
    known = sample.given.then(Coordinates.known(own[:, :count], spreads))
    values = known.values[:, known.shares > 0]
    if bend := fitted_bend(known, less_cubic(taken, values), sample.runs, sample.folds):
        free = free + bend.bumps(known.values, natively=True) @ bend.directions
    return less_cubic(free, values)
