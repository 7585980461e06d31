"""Known variables as coordinates of some spectra, and what those leave of them."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from odin_fast.analysis.one_pass import Array
from odin_fast.fitting.bend import fitted_bend
from odin_fast.fitting.compare import is_clear_gain
from odin_fast.fitting.coordinates import Coordinates, read
from odin_fast.fitting.sample import folds_of
from odin_fast.preprocessing.conditions import whitening_of
from odin_fast.rows.splitter import Numbers

_READ = 0.2  # held-out R²
_NEW = 0.01  # of a variable's variance; what is left under this is only the others' misreading
_FEWEST_LABELS = 20
_STEP = 1e-3


class Surface(NamedTuple):
    """What the solve's decoder, from the causes, leaves of the spectra's centred `scores`."""

    scores: Tensor
    runs: Numbers
    misses: Tensor  # out of fold
    across: Tensor  # the same, less what a small error in the causes would explain
    in_sample: Tensor  # the misses of the fit to all the rows

    def reading(self, left: Tensor, rows: Tensor) -> tuple[Tensor, float]:
        """Of a column, in these rows: the slopes, and the share of it that they miss."""
        left = left[rows, None]
        left, folds = (left - left.mean()) / left.std(), folds_of(self.runs)[rows]
        slopes, _, misses = read(self.scores[rows], left, self.runs[rows], folds)
        return slopes[:, 0], float(misses.square().mean())


class _Reading(NamedTuple):
    values: Tensor  # (N, 1) for every row
    missed: float  # out of fold, as a share of the variance
    rows: Numbers  # that have a label
    runs: Numbers
    labels: Tensor


def surface_of(causes: Tensor, scores: Tensor, runs: Numbers) -> Surface:
    centred = causes - causes.mean(0)
    white = centred @ whitening_of(centred.T @ centred / len(causes))
    effects = white.T @ scores / len(scores)
    straight = scores - white @ effects
    if not len(effects):
        return Surface(scores, runs, scores, scores, scores)
    along = Coordinates.known(white, effects.norm(dim=1))
    bend = fitted_bend(along, straight, runs, folds_of(runs))

    def decoded(s: Tensor) -> Tensor:
        return s @ effects + (bend.bumps(s, natively=True) @ bend.directions if bend else 0)

    misses, identity = bend.misses if bend else straight, torch.eye(len(effects)).double()
    changes = [decoded(white + step) - decoded(white - step) for step in _STEP * identity]
    slopes = torch.stack(changes, 2) / (2 * _STEP)
    products = slopes.mT @ slopes
    damping = 1e-4 * products.diagonal(0, 1, 2).mean().clamp(min=1e-290) * identity
    errors = torch.linalg.solve(products + damping, slopes.mT @ misses[..., None])
    across = misses - (slopes @ errors)[..., 0]
    return Surface(scores, runs, misses, across, scores - decoded(white))


def with_readings(
    causes: Tensor, signals: Tensor, known: list[Array], used: Numbers, runs: Numbers
) -> Tensor:
    """With each known variable as the spectra give it, the best given first, as an anchor is read.

    One that adds nothing to the others is left out, since its reading would let in whatever else
    the spectra hold. One that they do not give stays as it is if they depend on it, as on its
    square.
    """
    if not signals.shape[1]:
        return causes
    columns, labelled = [torch.from_numpy(column) for column in known], {}
    alone = [_reading(column, causes[:, :0], signals, used, runs).missed for column in columns]
    for place in np.argsort(alone, kind="stable"):
        column = columns[place]
        if alone[place] < 1 - _READ:
            if (reading := _reading(column, causes, signals, used, runs)).missed < 1 - _READ:
                labelled[causes.shape[1]] = reading
                causes = torch.cat([causes, reading.values], 1)
        elif column.isfinite().all() and _bends(column[used, None], signals[used], runs):
            causes = torch.cat([causes, (column[:, None] - column.mean()) / column.std()], 1)
    # A linear reading misses by a bend in the causes, and by chance mends that with a little of any
    # dark variable. What the bend leaves of the labels shows how much.
    mended = causes.clone()
    for place, (_, _, rows, own_runs, labels) in labelled.items():
        left = surface_of(causes[rows], labels, own_runs).misses
        slopes = read(signals[rows], left - left.mean(), own_runs, folds_of(own_runs))[0]
        mended[:, place] += signals @ slopes[:, 0]
    return mended


def _reading(
    column: Tensor, causes: Tensor, signals: Tensor, used: Numbers, runs: Numbers
) -> _Reading:
    """Of what the causes leave of a variable."""
    has = column[used].isfinite().numpy()
    rows, runs, labels = used[has], runs[has], column[used[has], None]
    unread = _Reading(causes[:, :0], 1.0, rows, runs, labels)
    if len(rows) < _FEWEST_LABELS or runs[0] == runs[-1] or not labels.std() > 0:
        return unread
    labels, others = (labels - labels.mean()) / labels.std(), causes[rows] - causes[rows].mean(0)
    labels = labels - others @ (torch.linalg.pinv(others) @ labels)
    if labels.var() < _NEW:
        return unread
    slopes, _, misses = read(signals[rows], labels := labels / labels.std(), runs, folds_of(runs))
    return _Reading(signals @ slopes, float(misses.square().mean()), rows, runs, labels)


def _bends(variable: Tensor, signals: Tensor, runs: Numbers) -> bool:
    white = signals / signals.std(0)
    misses = surface_of(variable, white, runs).misses
    return is_clear_gain(misses.square().sum(1), white.square().sum(1), runs)
