"""Dark variables: causes that show in the spectra, and that nobody measured."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy.spatial import KDTree
from torch import Tensor

from odin_fast.analysis import blocked, explaining, noise
from odin_fast.analysis.associating import usable
from odin_fast.analysis.causes import Surface, surface_of, with_readings
from odin_fast.analysis.inputs import Fitted, subject
from odin_fast.analysis.one_pass import Array, Survey, spectra_table, standardised, survey
from odin_fast.analysis.order import Declared
from odin_fast.fitting.coordinates import drifts, less_cubic
from odin_fast.fitting.regression import principal_axes
from odin_fast.rows.source import CPU, evenly
from odin_fast.rows.splitter import Arrangement, Splitter

MOST = 3
FEWEST_ROWS = 50
_MOST_ROWS, _RANK = 2000, 48  # rows and principal components, which bound the search's time
_STRONG = 0.01  # a latent's share of the variance
_DETERMINED = 0.7  # held-out R²
_SAME = 0.8  # correlation with a known variable
_MARGIN = 1.5  # on the noise floor
_CROWD, _ABOVE_THE_CROWD = 6, 3
_DISAGREEMENT = 0.6  # between neighbours, where independent values would have 1
# Of its variance, what a reading may miss. In simulations that was under 0.2 for a cause and over
# 0.7 for a misfit.
_UNREAD = 0.5
_STANDS_ALONE = 4  # times the next direction, for a cause that drifts with a known one


class DarkVariables(NamedTuple):
    scores: Array
    """(N, d), each with a mean of 0 and a standard deviation of 1. d may be 0. An image's holes
    have no row."""
    modes: pd.DataFrame
    """(d, n): how the spectra change with each."""


def dark_variables(
    model: Fitted,
    X: Any,
    known: Any = None,
    *,
    given: Any = None,
    weights: Any = None,
    groups: Any = None,
    arrangement: Arrangement = None,
) -> DarkVariables:
    """Finds up to three causes that show in the spectra and are not `known`.

    Such a dark variable is what is left once the known ones are regressed out, and is neither noise
    nor a function of them. The result has their `scores`, (N, d), and their `modes`, (d, n): how
    the n channels change with each. It needs 50 spectra.

    Args:
        known: as for `association`. With None, the leading latents that each hold 1% of the
            variance count as known, less any that are a function of earlier ones.
        groups, arrangement: as for `ODIN.fit`.

    Example:
        >>> import numpy as np
        >>> from odin_fast import LinearODIN, analysis, data
        >>> run = data.simulate_nv(200)
        >>> model, known = LinearODIN(2).fit(run.values), {"kelvin": run.temperature}
        >>> dark = analysis.dark_variables(model, run.values, known)
        >>> print(np.corrcoef(dark.scores[:, 0], run.intensity)[0, 1] > 0.9)  # the laser
        True
    """
    model, X = subject(model, X)
    seen = survey(model, X, given, weights, Declared(known, groups, arrangement))
    columns = {} if known is None else usable(known, X, len(seen.latents))
    if known is not None and not columns:
        raise ValueError("known has no variable that can be used")
    return dark_variables_of(seen, columns)


def causes_among(known: dict[str, Array], seen: Survey) -> dict[str, Array]:
    """Time is none: whatever drifts is a function of it, and was still not measured."""
    return {name: column for name, column in known.items() if name not in seen.order.time_names}


def strong_latents(seen: Survey) -> list[int]:
    """Less those that are only a bend of the earlier ones."""
    latents, strong = seen.latents[seen.order.rows], [0]
    for j in range(1, int(np.argmin(np.append(seen.shares(), 0) >= _STRONG))):
        if not explaining.r2_from_latents(latents, strong, j) >= _DETERMINED:
            strong.append(j)
    return strong


@torch.no_grad()
def dark_variables_of(seen: Survey, known: dict[str, Array]) -> DarkVariables:
    (count, _), order, scale = seen.latents.shape, seen.order, seen.model.affine.scale
    known = causes_among(known, seen)
    if count < FEWEST_ROWS:
        raise ValueError(f"dark variables need at least {FEWEST_ROWS} spectra, got {count}")
    places = evenly(count, min(_MOST_ROWS, 4 * seen.rows.largest_sample))
    used, runs = (
        order.rows[places],
        Splitter(np.unique(order.places[places], return_inverse=True)[1]).runs(),
    )
    chosen = seen.rows.where(np.isin(np.arange(count), used)).gathered(CPU, torch.float64)
    x = seen.model.as_decoded(chosen[used.argsort().argsort()]) / scale
    centre = x.mean(0)
    x -= centre
    axes, variances = principal_axes(x, min(_RANK, len(x) // 4))
    scores = torch.cat(
        [
            (seen.model.as_decoded(b.double()) / scale - centre) @ axes
            for b in seen.rows.small_blocks()
        ]
    )

    colour = noise.colour_of(seen, len(x))
    causes = scores[:, :0] if (given := seen.rows.given()) is None else given
    if known:
        signals = scores[:, : noise.count_above_floor(x, axes, variances, colour)]
        causes = with_readings(causes, signals, [*known.values()], used, runs)
    else:
        strong = standardised(seen.latents[:, strong_latents(seen)])
        causes = torch.cat([causes, torch.from_numpy(strong)], 1)
    found: list[Tensor] = []
    modes: list[Tensor] = []
    for _ in range(MOST + len(known)):
        surface = surface_of(causes[used], scores[used], runs)
        may_drift = order.kind != "unordered" and drifts(causes[used], runs)
        inner = _inner_rows(surface, causes[used], runs, may_drift)
        left = x[inner] - (scores[used] - surface.across)[inner] @ axes.T
        floor = max(_MARGIN * colour * noise.floor_of(left), 1e-7 * float(variances.sum()))
        if (slopes := _strongest(surface, causes[used], inner, floor, may_drift)) is None:
            break
        own = scores @ slopes
        left_of_own = surface.in_sample @ slopes  # the bend took the rest, of both alike
        mode = (
            axes
            @ (surface.in_sample.T @ left_of_own)
            / left_of_own.square().sum().clamp(min=1e-300)
        )
        mode *= own.std() * scale
        sign = mode[mode.abs().argmax()].sign()
        own = sign * (own - own.mean()) / own.std(correction=0)
        causes = torch.cat([causes, own[:, None]], 1)
        if not any(_is_the_same(own.numpy(), column) for column in known.values()):
            found.append(own)
            modes.append(sign * mode)
        if len(found) == MOST:
            break
    index = pd.Index([f"d{j + 1}" for j in range(len(found))], name="dark variable")
    table = spectra_table(seen.estimator, np.reshape(modes, (len(found), len(scale))), index)
    return DarkVariables(np.reshape(found, (len(found), count)).T.copy(), table)


def _is_the_same(scores: Array, known: Array) -> bool:
    """A variable with too few labels to be regressed out is found again in what is left."""
    has = np.isfinite(known)
    return abs(blocked.correlation(scores[has], known[has])) >= _SAME


def _inner_rows(surface: Surface, causes: Tensor, runs: Any, may_drift: bool) -> Tensor:
    """Those for which the regression does not extrapolate, less a few spikes."""
    distances, lengths = causes.square().sum(1), surface.across.square().sum(1)
    is_inner = distances <= distances.quantile(0.85)
    if may_drift and runs.max() > 4:
        is_inner &= torch.from_numpy((runs > 0) & (runs < runs.max()))
    is_inner |= ~is_inner.any()
    return (is_inner & (lengths <= lengths[is_inner].quantile(0.98))).nonzero()[:, 0]


def _strongest(
    surface: Surface, causes: Tensor, inner: Tensor, floor: float, may_drift: bool
) -> Tensor | None:
    """The slopes that read it from the scores.

    The regression's own misfit also stands above the noise. But spectra with nearly the same known
    variables share it, or else it cannot be read from them. Much the same holds of a drift; but
    that is one direction, and a misfit many.
    """
    misses, neighbours = surface.across[inner], _neighbours(causes[inner].numpy())
    directions, strengths = principal_axes(misses - misses.mean(0), _CROWD)
    # Noise that is smooth across the channels has a crowd of directions above the floor.
    if len(strengths) == _CROWD and strengths[-1] > floor / _MARGIN:
        floor = max(floor, _ABOVE_THE_CROWD * float(strengths[-1]))
    stands_alone = strengths[0] > max(2 * floor, _STANDS_ALONE * float(strengths[1:2].sum()))
    for place, (direction, strength) in enumerate(zip(directions.T[:4], strengths, strict=False)):
        values = misses @ direction
        apart = (values - values[neighbours]).square().mean() / 2
        is_quick = apart > max(floor, _DISAGREEMENT * float(strength))
        is_slow = may_drift and stands_alone and place == 0
        if (is_quick or is_slow) and (surface.in_sample[inner] @ direction).var() > floor:
            whole = surface.in_sample @ direction
            if not is_quick:
                whole = less_cubic(surface.scores @ direction, causes / causes.std(0))
            slopes, missed = surface.reading(whole, inner)
            if missed < _UNREAD:
                return slopes
    return None


def _neighbours(points: Array) -> Any:
    if not points.shape[1]:
        return np.random.default_rng(0).permutation(len(points))
    nearest = KDTree(points).query(points, 2)[1]
    return np.where(nearest[:, 1] == np.arange(len(points)), nearest[:, 0], nearest[:, 1])
