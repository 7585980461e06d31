"""Two tests that tell a pattern in the spectra from noise, neither of which refits the model."""

import numpy as np
import torch
from scipy.ndimage import median_filter
from scipy.optimize import minimize_scalar
from torch import Tensor

from odin_fast.analysis.blocked import cosine
from odin_fast.analysis.one_pass import Array, Survey
from odin_fast.estimators.base import chain_of
from odin_fast.fitting.regression import principal_axes
from odin_fast.linear import krylov
from odin_fast.linear.scatter import Scatter, preprocessed, random_basis, warm_start
from odin_fast.preprocessing import EMSC, Absorbance, Baseline, Despike, Resample, SavitzkyGolay
from odin_fast.preprocessing.step import apply

# The floor is for independent noise. Real channels' is a little correlated, so up to this many
# times the floor may still be noise.
CLEAR = 2
_PASSES = 4
_DECODED_ROWS = 2048
_SHARPEST = 9  # a channel that varies this many times more than its neighbours holds a line


def over_noise_floor(seen: Survey) -> Array:
    """Each latent's gain, over the most that independent noise in the channels could give.

    This is deterministic parallel analysis (Dobriban and Owen 2019), with the earlier latents that
    passed taken out, and a margin of three Tracy-Widom scales.
    """
    count, n = len(seen.latents), len(seen.variances)
    left, passed, ratios, colour = seen.variances, 0, [], colour_of(seen, count)
    gains, weights = np.square(seen.innovations), np.ones(len(seen.innovations))
    if seen.model.codec.innovations is not None:
        left, gains, weights = _by_decoding(seen)
    rounding = 100 * torch.finfo(seen.rows.dtype).eps ** 2 * left.sum() + 1e-13 * left.sum()
    for gain, weight in zip(gains, weights, strict=True):
        spare = max(n - passed, 1) / n * max(count - 1 - passed, 1) / count
        floor = colour * _floor(left / spare, count)
        ratios.append(weight * gain.sum() / max(floor, rounding, 1e-300))
        if ratios[-1] > 1:
            left, passed = left - gain, passed + 1
    return np.array(ratios)


def _by_decoding(seen: Survey) -> tuple[Array, Array, Array]:
    """The channels' variances, and what each latent takes off them, on some of the rows; and how
    much more each varies on all. A solved latent takes its bend out too, which is no noise."""
    model, x = seen.model, seen.rows.sample(_DECODED_ROWS)
    z = model.encode(x, given := seen.rows.sample_given(_DECODED_ROWS))
    left = [model.residuals(x, z[:, :j], given).var(0, correction=0) for j in range(z.shape[1] + 1)]
    weights = seen.latents.var(0) / z.numpy().var(0).clip(min=1e-300)
    return left[0].numpy(), -torch.stack(left).diff(dim=0).numpy(), weights


def colour_of(seen: Survey, count: int) -> float:
    """By how much the preprocessing raises the floor, by spreading each channel's noise about."""
    chain = chain_of(seen.estimator)
    if not any(isinstance(step, SavitzkyGolay | Baseline | Resample) for step in chain.steps):
        return 1
    width = len(chain.given.positions)
    rows = np.random.default_rng(0).normal(size=(min(count, 1000, 2**22 // width + 64), width))
    for step, stage in chain.plan():
        rows = rows if isinstance(step, Despike | EMSC | Absorbance) else apply(stage.run, rows)
    centred = torch.from_numpy(rows - rows.mean(0))
    largest = float(principal_axes(centred, 1)[1][0])
    return max(1.2 * largest / _floor(centred.square().mean(0).numpy(), count), 1)


def floor_of(residuals: Tensor) -> float:
    """The most variance that one direction could have, if these rows were noise."""
    return _floor(residuals.square().mean(0).numpy(), len(residuals))


def count_above_floor(centred: Tensor, axes: Tensor, variances: Tensor, colour: float) -> int:
    """How many of the leading components are clearly more than noise."""
    left = centred.square().mean(0)
    for count, (axis, variance) in enumerate(zip(axes.T, variances, strict=True)):
        left = left - variance * axis.square()
        if variance <= CLEAR * colour * _floor(left.numpy(), len(centred)):
            return count
    return len(variances)


def _floor(variances: Array, count: int) -> float:
    n, usual = len(variances), median_filter(variances, 11, mode="mirror")
    wobble = (count**-0.5 + n**-0.5) ** (1 / 3) / (count**0.5 + n**0.5)
    channels = np.minimum(variances, _SHARPEST * usual).clip(min=0)
    return float(_largest_eigenvalue(channels, n / count) * (1.05 + 3 * wobble))


def recurrence(seen: Survey) -> Array:
    """The cosine between each latent's pattern as the first half of the rows has it, and as the
    second has it: its projections on the leading principal components of each half alone.

    Channels that wander independently have strong components, but other ones in each half.
    """
    patterns, rows, affine = seen.innovations, seen.rows, seen.model.affine
    n, middle, rank = rows.width, len(rows) // 2, _rank_of_halves(seen)
    units, halves = (affine.scale, affine.remove_mean), []
    places = seen.order.places
    middle = places.searchsorted(places[middle]) or middle  # between two groups
    is_early = seen.order.rows.argsort() < middle
    for seed, is_in_half in enumerate([is_early, ~is_early]):
        scatter = Scatter(rows.where(is_in_half), torch.device("cpu"))
        noise = random_basis(n, min(n, rank + 2), seed, scatter.device)
        is_unordered = seen.order.kind == "unordered"  # and a sample depends on the order
        start = (
            noise if is_unordered else warm_start(preprocessed(scatter.of_sample, *units), noise)
        )
        solution = krylov.solve(
            preprocessed(scatter, *units),
            start,
            rank,
            epsilon=scatter.epsilon,
            tol=1e-2,
            max_passes=_PASSES + 2 * is_unordered,
        )
        axes = solution.vectors[:, :rank].numpy()
        halves.append(patterns @ axes @ axes.T)
    return np.array([cosine(first, second) for first, second in zip(*halves, strict=True)])


def chance_recurrence(seen: Survey) -> float:
    """What wandering channels rarely reach. The fewer they are, the more two subspaces overlap."""
    n = seen.rows.width
    return float(np.clip(_rank_of_halves(seen) / n + 3.3 / n**0.5, 0.3, 0.85))


def _rank_of_halves(seen: Survey) -> int:
    (count, k), n = seen.latents.shape, seen.rows.width
    return int(max(min(k, count // 2), min(2 * k + 4, n // 3, count // 6)))


def _largest_eigenvalue(variances: Array, aspect: float) -> float:
    """The upper edge of the Marchenko-Pastur law for channels of these variances."""
    top = variances.max()
    if top <= 0:
        return 0.0
    relative = variances / top

    def edge(v: float) -> float:
        return float(1 / v + aspect * np.mean(relative / (1 - relative * v)))

    return float(top * minimize_scalar(edge, bounds=(1e-9, 1 - 1e-9), method="bounded").fun)
