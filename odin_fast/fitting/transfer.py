"""Moves a calibration to another instrument, by a few standards that were measured on that one.

Each of some simple methods is a linear map of the spectra, or a linear term in the prediction. None
always wins, so they are averaged by how well each predicts a standard that it did not see. As they
are linear, the result is a calibration of the same form, which costs no more to use.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import ndtri, stdtrit
from torch import Tensor
from torch.nn.functional import normalize, pad

from odin_fast.fitting.calibration import GROSS
from odin_fast.fitting.regression import principal_axes
from odin_fast.model.blend import Blend, Neighbourhood
from odin_fast.model.calibration import Calibration, Fate, Record, fingerprints, root_mean_square
from odin_fast.rows.splitter import Numbers

# These were chosen on corn's instruments, and on simulated ones over four other sets of spectra.
_WHOLE_RIDGE, _SLOPE_RIDGE, _WINDOW_RIDGES, _REACH = 1e-2, 1e-2, (1e-2, 1e-3), 5
# How weak a direction of the training rows counts as free, as a share of them all; and a ridge.
_FOR_DIFFERENCES, _FOR_LABELS = ((1e-7, 0.1), (1e-5, 1)), ((1e-6, 3), (1e-6, 0.3))
_SAME_SHAPE = 0.99  # a correlation
_LEAST_SPREAD = 0.1  # of the range between the quartiles, where ordinary samples have about 0.7
_LEVEL = 0.9  # at which the intervals allow for how few the standards are


class Standards(NamedTuple):
    """Preprocessed, in float64."""

    new: Tensor  # (N, n)
    original: Tensor | None
    y: Tensor  # (N,) with NaN where unknown
    runs: Numbers

    def where(self, chosen: Tensor) -> "Standards":
        original = None if self.original is None else self.original[chosen]
        return Standards(self.new[chosen], original, self.y[chosen], self.runs[chosen.numpy()])

    def folds(self) -> Iterator[tuple[Tensor, "Standards"]]:
        """Each run's rows, and the others."""
        for run in np.unique(self.runs):
            yield (is_held := torch.from_numpy(self.runs == run)), self.where(~is_held)

    def gain(self, centre: Tensor) -> float:
        """What brings the new spectra into the old units. The methods are for smaller changes.

        The typical spectrum tells it best, if that has kept its shape. Otherwise only pairs do.
        """
        old = centre if self.original is None else self.original.median(0).values
        new, old = (x - x.mean() for x in (self.new.median(0).values, old))
        gain = old.norm() / new.norm()
        if not torch.cosine_similarity(new, old, 0, eps=1e-300) > _SAME_SHAPE:
            both = self.new, self.new if self.original is None else self.original
            new, old = ((x - x.median(0).values).norm(dim=1) for x in both)
            gain = (old / new).nanmedian()
        return float(gain) if 0 < gain < math.inf else 1.0

    def span(self, calibration: Calibration, gain: float) -> bool:
        """Whether they differ by more than repeated scans of one sample would."""
        x = self.new * gain if self.original is None else self.original
        low, high = calibration.record.predicted.quantile(x.new_tensor([0.25, 0.75]))
        return not calibration.blend.predict(x).std() < _LEAST_SPREAD * (high - low)

    def shift(self, centre: Tensor) -> Tensor:
        """Of the mean spectrum. With no pairs, the standards stand for the training rows."""
        return self.new.mean(0) - (centre if self.original is None else self.original.mean(0))

    def shifted_back(self, centre: Tensor) -> Tensor:
        """Each by what the other runs show."""
        moved = self.new.clone()
        for is_held, others in self.folds():
            moved[is_held] -= others.shift(centre)
        return moved


class _Cloud(NamedTuple):
    """The training rows' principal components, as far as the knots tell."""

    axes: Tensor
    shares: Tensor  # of their variance

    @staticmethod
    def of(blend: Blend) -> "_Cloud":
        rows = (blend.knots - blend.knots.mean(0)) @ torch.linalg.pinv(blend.axes)
        axes, variances = principal_axes(rows, blend.axes.shape[1])
        return _Cloud(axes, variances / variances.sum())

    def sparing(self, rows: Tensor, wanted: Tensor, floor: float, ridge: float) -> Tensor:
        """Slopes that give `wanted` from the rows, and as little as can be from the cloud's."""
        free = rows - (rows @ self.axes * (self.shares / (self.shares + floor))) @ self.axes.T
        return free.T @ _solved(free @ rows.T, wanted, ridge)


def transferred(calibration: Calibration, standards: Standards, gain: float) -> Calibration:
    """Its record is of the standards."""
    known_by = torch.arange(len(standards.y)), fingerprints(standards.new)
    standards = standards._replace(new=gain * standards.new)
    old, spread = calibration.blend, calibration.spread
    fates = torch.where(_are_gross(calibration, standards), Fate.GROSS, Fate.KEPT).to(torch.int8)
    kept = standards.where(is_kept := fates == Fate.KEPT)
    blend, predicted = _averaged(old, kept)
    around, distances = _neighbourhood(calibration.neighbourhood, kept)
    by_pls = torch.empty_like(predicted)
    for is_held, others in kept.folds():
        by_pls[is_held] = _with_bias(calibration.pls, others).predict(kept.new[is_held])[:, 0]

    scales, usual, growth = spread.scale(predicted, distances), root_mean_square(spread.sizes), 1.0
    if kept.original is not None:
        apart = (predicted - old.predict(kept.original)[:, 0]) / scales
        growth = math.hypot(1, _at_most(apart) / max(usual, 1e-300))
    if (has := kept.y.isfinite()).sum() > 1:
        growth = max(growth, _at_most(((predicted - kept.y) / scales)[has]) / max(usual, 1e-300))
    spread, pls = spread._replace(slopes=growth * spread.slopes), _with_bias(calibration.pls, kept)

    columns = [blend.predict(standards.new)[:, 0], pls.predict(standards.new)[:, 0]]
    columns.append(spread.scale(columns[0], around.distances(standards.new)))
    for column, out_of_fold in zip(columns, (predicted, by_pls, growth * scales), strict=True):
        column[is_kept] = out_of_fold
    record = Record(*known_by, fates, torch.tensor(standards.runs), standards.y, *columns)
    span = torch.stack(torch.cat([calibration.span, kept.y[has]]).aminmax())
    blend, pls = (
        b._replace(centre=b.centre / gain, slopes=b.slopes * gain, axes=b.axes * gain)
        for b in (blend, pls)
    )
    around = around._replace(centre=around.centre / gain, gains=around.gains * gain)
    return Calibration(blend, around, spread, span, record, pls)


def _at_most(sizes: Tensor) -> float:
    """Their root mean square, widened as Student's t is for so few."""
    share = (1 + _LEVEL) / 2
    return root_mean_square(sizes) * float(stdtrit(len(sizes) - 1, share) / ndtri(share))


def _are_gross(calibration: Calibration, standards: Standards) -> Tensor:
    """A mistyped label, a faulty spectrum or a wrong pair misses far more than the others do."""
    blend, new = calibration.blend, standards.new
    shifts = new - (blend.centre if standards.original is None else standards.original)
    predicted = blend.predict(new - shifts.median(0).values)[:, 0]
    misses = torch.stack([_wanted(blend, standards, flag) for flag in (True, False)]) - predicted
    sizes = (misses - misses.nanmedian(1, keepdim=True).values).abs()
    spread = calibration.spread
    least = spread.scale(spread.ends, torch.ones_like(spread.ends)).mean() * spread.factor(0.5)
    usual = sizes.nanquantile(0.5, 1, keepdim=True).clamp(min=max(float(least), 1e-300))
    return (sizes > GROSS * usual).any(0)


def _averaged(old: Blend, standards: Standards) -> tuple[Blend, Tensor]:
    """And each standard's prediction without its run."""
    # Of fewer than three labels, nothing would show one to be wrong.
    is_labelled = len(np.unique(standards.runs[standards.y.isfinite().numpy()])) > 2
    each = list(_moved(old, cloud := _Cloud.of(old), standards, is_labelled))
    predicted = old.centre.new_empty(len(each), len(standards.y))
    for is_held, others in standards.folds():
        tried = _moved(old, cloud, others, is_labelled)
        predicted[:, is_held] = torch.stack(
            [b.predict(standards.new[is_held])[:, 0] for b in tried]
        )
    misses = predicted - _wanted(old, standards, is_labelled)
    errors = (misses / misses.nan_to_num().abs().max().clamp(min=1e-300)).square().nanmean(1)
    shares = normalize(1 / errors.clamp(min=1e-100), p=1, dim=0)
    blend = Blend(*(torch.tensordot(shares, torch.stack(p), 1) for p in zip(*each, strict=True)))
    levels = torch.stack([b.predict(standards.new).mean() for b in each])
    return _raised(blend, standards.new, shares @ levels), shares @ predicted


def _wanted(old: Blend, standards: Standards, is_labelled: bool) -> Tensor:
    if is_labelled or standards.original is None:
        return standards.y
    return old.predict(standards.original)[:, 0]


def _moved(old: Blend, cloud: _Cloud, standards: Standards, is_labelled: bool) -> Iterator[Blend]:
    """By each method, and all about the standards' mean."""
    new, original, y, _ = standards
    has = y.isfinite()
    if original is None:
        readers = torch.cat([old.slopes, old.axes], 1)
        maps = [_reading(old, new.mean(0), mean, readers) for mean in (new.mean(0), old.centre)]
    else:
        level = old.predict(original).mean()
        maps = [
            _raised(_reading(old, new.mean(0), original.mean(0), readers), new, level)
            for readers in _readers(old, cloud, new - new.mean(0), original - original.mean(0))
        ]
        yield from maps
    for blend in maps if is_labelled else ():
        yield (blend := _raised(blend, new[has], y[has].mean()))
        misses, centred = y[has, None] - blend.predict(new[has]), new[has] - new[has].mean(0)
        own = y[has, None] - misses - y[has].mean()
        slope = 1 + float(_solved(own.T @ own, own.T @ misses, _SLOPE_RIDGE))
        yield _raised(blend.times(slope), new[has], y[has].mean())
        for floor, ridge in _FOR_LABELS:
            slopes = blend.slopes + cloud.sparing(centred, misses, floor, ridge)
            yield _raised(blend._replace(slopes=slopes), new[has], y[has].mean())


def _readers(old: Blend, cloud: _Cloud, new: Tensor, original: Tensor) -> Iterator[Tensor]:
    """What reads the linear term and the components from a new spectrum. The rows are centred."""
    readers, differences = torch.cat([old.slopes, old.axes], 1), original - new
    missed = differences @ readers
    yield readers  # only the mean is moved
    yield readers + new.T @ _solved(new @ new.T, missed, _WHOLE_RIDGE * len(new))
    windows = pad(new, (_REACH, _REACH)).unfold(1, 2 * _REACH + 1, 1).transpose(0, 1)
    for ridge in _WINDOW_RIDGES:  # each channel's difference, from the channels beside it
        pulls = windows.mT @ differences.T[..., None]
        taps = _solved(windows.mT @ windows, pulls, ridge * windows.shape[2])
        padded = pad(readers, (0, 0, _REACH, _REACH))
        for place, tap in enumerate(taps.unbind(1)):
            padded[place : place + len(readers)] += tap * readers
        yield padded[_REACH:-_REACH]
    for floor, ridge in _FOR_DIFFERENCES:  # blind to the ways in which the instruments differ
        yield readers - cloud.sparing(differences, missed, floor, ridge)


def _solved(products: Tensor, sides: Tensor, ridge: float) -> Tensor:
    """The ridge is a share of the mean of their diagonal."""
    charge = ridge * products.diagonal(0, -2, -1).mean(-1).clamp(min=1e-150)[..., None, None]
    identity = torch.eye(products.shape[-1], dtype=products.dtype)
    solution: Tensor = torch.linalg.solve(products + charge * identity, sides)
    return solution


def _reading(old: Blend, mean: Tensor, stands_for: Tensor, readers: Tensor) -> Blend:
    """It takes the new `mean` for a spectrum of the original instrument's."""
    knots = old.knots - (stands_for - old.centre) @ old.axes
    return old._replace(centre=mean, slopes=readers[:, :1], axes=readers[:, 1:], knots=knots)


def _raised(blend: Blend, x: Tensor, level: Tensor) -> Blend:
    """So that its mean prediction for the rows is this."""
    return blend._replace(offset=blend.offset + level - blend.predict(x).mean())


def _with_bias(pls: Blend, standards: Standards) -> Blend:
    """PLS is moved as it usually is."""
    wanted = _wanted(pls, standards, bool(standards.y.isfinite().any()))
    return _raised(pls, standards.new[wanted.isfinite()], wanted.nanmean())


def _neighbourhood(old: Neighbourhood, standards: Standards) -> tuple[Neighbourhood, Tensor]:
    """In which a usual new spectrum is again at about 1; and the standards' distances."""
    distances = old.distances(standards.shifted_back(old.centre))
    before = 1 if standards.original is None else old.distances(standards.original).median()
    growth = (distances.median() / max(before, 1)).clamp(min=1)
    moved = old._replace(
        centre=old.centre + standards.shift(old.centre),
        gains=old.gains / growth,
        knots=old.knots / growth,
    )
    return moved, distances / growth
