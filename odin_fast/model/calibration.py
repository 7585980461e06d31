"""A fitted calibration: its prediction, how far off that may be, and the samples behind it."""

import enum
import math
from typing import NamedTuple

import torch
from scipy.special import ndtri
from torch import Tensor

from odin_fast.model.blend import Blend, Neighbourhood


class Spread(NamedTuple):
    """How the size of an error changes with the prediction, and with the spectrum's distance."""

    ends: Tensor  # (2,) a low and a high prediction
    slopes: Tensor  # (4,) of the `terms`; none is negative
    sizes: Tensor  # (N,) sorted: the errors out of fold, each over its `scale`

    @staticmethod
    def terms(ends: Tensor, predicted: Tensor, distances: Tensor) -> Tensor:
        share = (predicted - ends[0]) / (ends[1] - ends[0]).clamp(min=1e-300)
        rising, falling = share.clamp(min=0), (1 - share).clamp(min=0)
        return torch.stack([torch.ones_like(share), rising, falling, distances], 1)

    def scale(self, predicted: Tensor, distances: Tensor) -> Tensor:
        return self.terms(self.ends, predicted, distances) @ self.slopes

    def factor(self, level: float) -> float:
        """That share of fresh errors stay within so many of their scales, whatever their
        distribution. Where the samples are too few to say, a normal one reaches past them."""
        rank = math.ceil(level * (len(self.sizes) + 1) - 1e-9)
        if rank <= len(self.sizes):
            return float(self.sizes[max(rank, 1) - 1])
        return max(float(self.sizes[-1]), ndtri((1 + level) / 2) * root_mean_square(self.sizes))


class Fate(enum.IntEnum):
    """What became of a labelled row. The numbers are saved."""

    KEPT = 0
    GROSS = 1  # its label
    WILD = 2  # its spectrum
    EXCLUDED = 3


class Record(NamedTuple):
    """The labelled rows, each predicted by a fit that did not see it. A class is its number."""

    rows: Tensor  # (N,) places among the estimator's IDs
    fingerprints: Tensor
    fates: Tensor
    folds: Tensor
    measured: Tensor
    predicted: Tensor
    by_pls: Tensor
    doubt: Tensor  # the error's scale, or the chance that the class is wrong

    def kept(self) -> "Record":
        """Less any standards of a transfer that have no label."""
        is_kept = (self.fates == Fate.KEPT) & self.measured.isfinite()
        return Record(*(column[is_kept] for column in self))


class Calibration(NamedTuple):
    blend: Blend
    neighbourhood: Neighbourhood
    spread: Spread
    span: Tensor  # (2,) the lowest and the highest label
    record: Record
    pls: Blend  # on the same rows, to compare with

    def with_scales(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each row's prediction, the scale of its error, and its distance."""
        predicted, distances = self.blend.predict(x)[:, 0], self.neighbourhood.distances(x)
        return predicted, self.spread.scale(predicted, distances), distances

    def beyond_span(self, predicted: Tensor) -> Tensor:
        """From the middle of the labels: 1 and -1 are past their ends by a large error, as half of
        the predictions for a blank fall below a label of 0."""
        low, high = self.span
        margins = self.spread.scale(self.span, torch.ones_like(self.span)) * self.spread.factor(
            0.95
        )
        shift, half = predicted - (low / 2 + high / 2), high / 2 - low / 2
        return shift / (half + margins[(shift > 0).long()]).clamp(min=1e-300)


class Classification(NamedTuple):
    blend: Blend  # whose outputs are the classes' logits
    neighbourhood: Neighbourhood
    record: Record
    pls: Blend


def fingerprints(x: Tensor) -> Tensor:
    """A number for each preprocessed row, by which to know it again. Saved ones depend on this."""
    mixers = torch.arange(1, 2 * x.shape[1], 2).pow(5) * 0x2545F4914F6CDD1D  # which wrap around
    return (x.float().view(torch.int32) * mixers).sum(1)


def root_mean_square(values: Tensor) -> float:
    """In any units, as no square is formed."""
    return math.hypot(*values.tolist()) / len(values) ** 0.5 if len(values) else math.nan
