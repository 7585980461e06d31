"""Calibrates one variable, or a set of classes, on labelled rows in float64."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar
from torch import Tensor

from odin_fast.fitting.blending import Candidates, Components
from odin_fast.fitting.compare import is_clear_gain
from odin_fast.fitting.intervals import neighbourhood_of, spread_of
from odin_fast.model.blend import Neighbourhood
from odin_fast.model.calibration import Calibration, Classification, Fate, Record, fingerprints
from odin_fast.rows.splitter import Numbers

# In median errors of its kind, a miss past the first is suspect, and past the second gross. The
# tails of clean real sets now and then pass the first, and hardly ever the second.
_SUSPECT, GROSS = 10, 20
_APART, _UNPREDICTED = 2, 0.05  # times the range of the others; and a share of that gap
_MANY = 1000  # among more rows, a miss must be larger to matter, and chance gives larger ones
_FAR = 3  # a distance that few fresh spectra pass
_FEWEST_TO_JUDGE, _MOST_ROUNDS = 12, 8
_ROUNDING = 1e-7  # of the largest label


class Labelled(NamedTuple):
    """Rows in the order of the line. Those that are not kept are only predicted."""

    x: Tensor
    y: Tensor
    places: Numbers
    runs: Numbers
    fates: NDArray[np.int8]
    scale: Tensor  # the channels' noise levels
    level: float  # of the limits

    def start(self, classes: Tensor) -> "_Start":
        is_kept = self.fates == Fate.KEPT
        x, runs = self.x if is_kept.all() else self.x[is_kept], self.runs[is_kept]
        components = Components.of(x, self.scale)
        found = neighbourhood_of(components, classes[is_kept], runs, self.level)
        return _Start(torch.from_numpy(is_kept), runs, components, *found)

    def record(self, fates: Tensor, candidates: Candidates, *columns: Tensor) -> Record:
        folds = torch.full((len(fates),), -1)
        folds[fates == Fate.KEPT] = torch.tensor(candidates.folds)
        return Record(torch.tensor(self.places), fingerprints(self.x), fates, folds, *columns)


class _Start(NamedTuple):
    """What the kept spectra give, whatever their labels."""

    is_kept: Tensor
    runs: Numbers
    components: Components
    neighbourhood: Neighbourhood
    distances: Tensor  # out of fold


def calibrated(labelled: Labelled) -> Calibration:
    x, y, fates = labelled.x, labelled.y, torch.tensor(labelled.fates)
    start = labelled.start(torch.zeros_like(fates))
    candidates, unit = _without_gross_labels(start, y[start.is_kept])
    is_kept = start.is_kept.masked_scatter(start.is_kept, candidates.is_chosen)
    fates[start.is_kept & ~is_kept] = Fate.GROSS
    candidates.complete()
    (blend, ours), (pls, by_pls) = candidates.blended(), candidates.pls()
    far, around = start.distances[candidates.is_chosen], start.neighbourhood
    spread = spread_of((candidates.targets - ours)[:, 0], ours[:, 0], far)
    spread = spread._replace(ends=unit * spread.ends, slopes=unit * spread.slopes)
    ours, by_pls, far = _for_all(
        x, is_kept, (ours, blend.predict), (by_pls, pls.predict), (far, around.distances)
    )
    ours, by_pls = unit * ours[:, 0], unit * by_pls[:, 0]
    record = labelled.record(fates, candidates, y, ours, by_pls, spread.scale(ours, far))
    span = torch.stack(y[is_kept].aminmax())
    return Calibration(blend.times(unit), around, spread, span, record, pls.times(unit))


def classifying(labelled: Labelled, count: int) -> Classification:
    """A regression on a 0 or 1 for each of so many classes, made into their logits."""
    is_kept, runs, components, neighbourhood, _ = labelled.start(codes := labelled.y.long())
    is_member = torch.nn.functional.one_hot(codes[is_kept], count).double()
    candidates = Candidates(components, is_member, runs, is_kept[is_kept])
    candidates.complete()
    (blend, ours), (pls, by_pls) = candidates.blended(), candidates.pls()
    sharpness = _sharpness(ours, is_member)
    ours, by_pls = _for_all(labelled.x, is_kept, (ours, blend.predict), (by_pls, pls.predict))
    chance, guess = (sharpness * ours).softmax(1).max(1)
    record = labelled.record(
        torch.tensor(labelled.fates), candidates, codes, guess, by_pls.argmax(1), 1 - chance
    )
    return Classification(blend.times(sharpness), neighbourhood, record, pls)


def _for_all(
    x: Tensor, is_kept: Tensor, *parts: tuple[Tensor, Callable[[Tensor], Tensor]]
) -> Iterator[Tensor]:
    """Each is known out of fold for the kept rows, and has a function for the others."""
    back = torch.cat([is_kept.nonzero(), (~is_kept).nonzero()])[:, 0].argsort()
    return (torch.cat([kept, function(x[~is_kept])])[back] for kept, function in parts)


def _without_gross_labels(start: _Start, y: Tensor) -> tuple[Candidates, Tensor]:
    """The regressions on the other rows, and the unit of their targets.

    A true extreme is hard to predict too, but does the others no harm. So a row that is only
    suspect, or whose spectrum lies far out, stays unless the others are clearly better predicted
    without it. The worst go first, as they spoil the predictions by which the rest are judged.
    """

    def tried(is_chosen: Tensor) -> tuple[Candidates, Tensor, Tensor]:
        unit = y[is_chosen].abs().max().clamp(min=1e-300)  # so that no square overflows
        candidates = Candidates(start.components, y[:, None] / unit, start.runs, is_chosen)
        return candidates, unit, (candidates.targets - candidates.blended()[1])[:, 0]

    best, unit, misses = tried(torch.ones_like(y, dtype=torch.bool))
    is_placeholder = _placeholders(y, misses * unit)
    if is_placeholder.any() and len(np.unique(start.runs[~is_placeholder.numpy()])) > 1:
        best, unit, misses = tried(~is_placeholder)
    for _ in range(_MOST_ROUNDS if len(y) >= _FEWEST_TO_JUDGE else 0):
        distances = start.distances[best.is_chosen]
        sizes = _sizes(misses, best.targets[:, 0], distances)
        sizes /= max(len(y) / _MANY, 1) ** 0.5
        is_plain = (sizes > GROSS) & (distances < _FAR)
        goes = is_plain if is_plain.any() else sizes > _SUSPECT
        stays = ~(goes & (sizes > sizes.where(goes, 0).max() / 2))
        if stays.all() or len(np.unique(runs := best.runs[stays.numpy()])) < 2:
            break
        rival, own_unit, own_misses = tried(best.is_chosen.masked_scatter(best.is_chosen, stays))
        # In logarithms, or any gross label that is left would decide alone.
        both = torch.stack([own_misses * (own_unit / unit), misses[stays]]).square()
        errors, before = (both + both[0].median().clamp(min=1e-300)).log()
        if not (is_plain.any() or is_clear_gain(errors, before, runs)):
            break
        best, unit, misses = rival, own_unit, own_misses
    return best, unit


def _placeholders(y: Tensor, misses: Tensor) -> Tensor:
    """Labels such as -999: one value, far beyond all the others, that the spectra do not predict.
    Many of them spoil every prediction, so that none stands out by its own miss."""
    values = y.unique()
    for value, others in (values[0], values[1:]), (values[-1], values[:-1]):
        if len(others) >= _FEWEST_TO_JUDGE:
            gap, is_own = (others - value).abs().min(), y == value
            is_apart = gap > _APART * (others[-1] - others[0]) and is_own.sum() > 1
            if is_apart and misses[is_own].abs().mean() > _UNPREDICTED * gap:
                return is_own
    return torch.zeros_like(y, dtype=torch.bool)


def _sizes(misses: Tensor, y: Tensor, distances: Tensor) -> Tensor:
    """Of the misses, in median errors of their kind."""
    predicted, is_usual = y - misses, y == y.mode().values
    misses = misses - misses.median()  # gross labels pull all the predictions their way
    spread = spread_of(misses, predicted, distances)
    # A faulty spectrum must not be excused by how far it lies, or by where it is predicted.
    scales = spread.scale(predicted.clamp(*spread.ends), distances.clamp(max=_FAR))
    # Where most labels are one value, as blanks' are, their errors say nothing of the others'.
    least = float(misses[~is_usual].abs().median()) if 0.5 < is_usual.double().mean() < 1 else 0
    return misses.abs() / (scales * spread.factor(0.5)).clamp(min=max(least, _ROUNDING))


def _sharpness(outputs: Tensor, is_member: Tensor) -> float:
    """The factor that makes the classes likeliest. One more row of each class is imagined to be
    wrong, since no number of right ones proves certainty (Platt 1999)."""
    wanted = (len(outputs) * is_member + 1) / (len(outputs) + is_member.shape[1])

    def loss(logarithm: float) -> float:
        return float(-(wanted * (np.exp(logarithm) * outputs).log_softmax(1)).sum())

    return float(np.exp(minimize_scalar(loss, bounds=(-4, 6), method="bounded").x))
