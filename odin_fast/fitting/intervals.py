"""How far a calibration may be off: each spectrum's distance, and the errors' spread."""

import numpy as np
import torch
from scipy.optimize import nnls
from torch import Tensor

from odin_fast.fitting.blending import Components
from odin_fast.fitting.compare import by_run
from odin_fast.fitting.limits import limit
from odin_fast.fitting.regression import members_of
from odin_fast.model.blend import Neighbourhood
from odin_fast.model.calibration import Spread
from odin_fast.rows.source import evenly
from odin_fast.rows.splitter import Numbers, dealt

_RANK, _ROWS_A_COMPONENT, _KNOTS = 8, 4, 512
_FOLDS, _REFITTED = 5, 64  # each fold's components are sought among so many of the whole's
_ROUNDING = 1e-10  # of the variance
_ENDS = 0.02, 0.98
# The fit of the spread begins from so many imagined rows, whose errors are half constant and half
# in step with the distance. On nine sets, 30 to 300 did about as well, and 10 worse.
_IMAGINED = 50
_CLIPPED, _ROUNDS = 4, 6  # an error counts as at most so many times its scale


def neighbourhood_of(
    components: Components, classes: Tensor, runs: Numbers, level: float
) -> tuple[Neighbourhood, Tensor]:
    """And each row's distance from those outside its fold. For a quantity, all are of class 0."""
    leading, lengths = components.scores[:, :_REFITTED], components.centred.norm(dim=1).square()
    parts = torch.stack([torch.zeros_like(lengths), lengths - leading.square().sum(1)])
    for held in members_of(dealt(runs, _FOLDS)):
        rest = np.delete(np.arange(len(leading)), held)
        others = Components.of(leading[rest], torch.ones_like(leading[0]))
        near, off = _around(others, classes[rest]).parts(leading[held])
        parts[:, held] += torch.stack([near, off / others.gains[0].square()])
    floors = _ROUNDING * torch.stack([torch.ones(()).double(), components.variances.sum()])
    usual = parts.median(1).values.maximum(floors).clamp(min=1e-300)
    distances = (parts / usual[:, None]).mean(0).clamp(min=0).sqrt()
    near, off = usual.sqrt()
    whole = _around(components, classes)
    found = whole._replace(
        gains=whole.gains / off,
        weights=whole.weights * off / near,
        knots=whole.knots / near,
        limit=distances.new_tensor(max(limit(distances.square().numpy(), level), 1) ** 0.5),
    )
    return found, distances


def _around(components: Components, classes: Tensor) -> Neighbourhood:
    """Along the leading components, its unit is the spread within a class. By that of all the rows,
    a spectrum half way between two classes would be near both."""
    rank = max(min(_RANK, len(classes) // _ROWS_A_COMPONENT), 1)
    scores, (_, own, counts) = components.scores[:, :rank], classes.unique(True, True, True)
    within = scores - (by_run(scores, own.numpy()) / counts[:, None])[own]
    variances, turn = torch.linalg.eigh(within.T @ within / len(within))
    variances = variances.clamp(min=0) + _ROUNDING * components.variances[0]
    weights = variances.rsqrt().where(scores.any(), 0)
    knots = scores[evenly(len(scores), _KNOTS)] @ turn * weights
    axes, unit = components.axes[:, :rank] @ turn, scores.new_ones(())
    return Neighbourhood(components.centre, components.gains, axes, weights, knots, unit)


def spread_of(misses: Tensor, predicted: Tensor, distances: Tensor) -> Spread:
    """The likeliest, for errors of Laplace's distribution. A few gross ones hardly move it."""
    ends, sizes = predicted.quantile(predicted.new_tensor(_ENDS)), misses.abs()
    terms = Spread.terms(ends, predicted, distances)
    terms[:, 1:3] *= ends[1] > ends[0]
    # Some way above the median, as more than half of the rows may be fitted exactly.
    unit = sizes.quantile(0.6).clamp(min=1e-12)
    scales = imagined = (1 + distances) / (1 + distances.median())
    for _ in range(_ROUNDS):
        seen = (sizes / unit).minimum(_CLIPPED * scales)
        wanted = seen.lerp(imagined, _IMAGINED / (_IMAGINED + len(sizes)))
        slopes = torch.from_numpy(nnls(terms / scales[:, None], wanted / scales, maxiter=100)[0])
        scales = (terms @ slopes).clamp(min=1e-3)
    return Spread(ends, slopes * unit, (sizes / (unit * scales)).sort().values)
