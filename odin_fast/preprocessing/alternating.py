"""Learns a completion from a sample of rows, by alternating least squares."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from odin_fast.errors import Option, OptionError
from odin_fast.ops.completing import Expectation, capped
from odin_fast.ops.threads import lapack_on_one_thread
from odin_fast.preprocessing.completion import Completion, least_prior, most_axes, priors_of, solve
from odin_fast.preprocessing.conditions import whitening_of

# In rows, for an axis as weak as the noise: what holds a rarely observed channel to its last
# estimate. To hold the strong axes as firmly left half as much error again under surveys' masks.
_INERTIA = 32.0
_INERTIA_OF_GIVEN = 0.01  # only so that a class which never has a channel leaves a system to solve
_BEST_ROWS = 0.9  # rows with more weight than this quantile cannot outvote the others


def learned(x: Tensor, weights: Tensor | None, columns: Tensor, k: int) -> Completion:
    """It works in the precision of `x`. `columns` are the given variables', and may be none."""
    is_observed = x - x == 0
    if weights is not None:
        is_observed &= (weights > 0) & (weights < torch.inf)
    if not is_observed.any():
        raise OptionError(
            "rows from all over the data have no observed value: all are NaN, or have a weight of "
            "0; if only a few rows were written, read it with ",
            Option("drop_bad_rows", True),
        )
    u, typical = is_observed.to(x.dtype), 0.0
    if weights is not None:
        u, typical = _relative(weights.where(is_observed, 0), x.dtype)
    x, is_used, has_values = x.where(is_observed, 0), u.amax(0) > 0, u.amax(1) > 0
    if not (is_used.all() and has_values.all()):
        x, u, columns = x[has_values][:, is_used], u[has_values][:, is_used], columns[has_values]
    centre = (u / u.sum(0)).mul_(x).sum(0)
    unit = float(x.sub_(centre).mul_(u.sign()).abs().max()) or 1.0
    centred = columns - columns.mean(0)
    whitening = whitening_of(centred.T @ centred / len(x))

    rounds = _Rounds(x.div_(unit), u, (centred @ whitening).to(x))
    shift, loadings, noise = rounds.run(max(min(most_axes(k, x.shape[1]), len(x) // 3), 1))
    effects = unit * whitening @ rounds.effects.double()
    mean = centre + unit * shift - columns.mean(0) @ effects
    table = _bridged(
        torch.cat([torch.stack([mean, rounds.of_channel**2]), effects, loadings.T]), is_used
    )
    (mean, usual), effects, loadings = table.split([2, len(effects), loadings.shape[1]])
    axes, sizes = _left_singular(loadings.T)
    priors = (noise / sizes.square()).nan_to_num(1, 1)
    expected = Expectation(mean, axes.T.contiguous(), priors, is_used.double())
    return Completion(
        expected, typical, usual=usual / usual.mean(), effects=effects if len(effects) else None
    )


class _Rounds:
    """Each takes a step of subspace iteration, on the rows as far as they are known. Then it solves
    for each row's scores, and each channel's loadings, by weighted least squares. The rank doubles
    from one: with all the axes from the start, some would settle on the gaps themselves."""

    def __init__(self, x: Tensor, u: Tensor, given: Tensor) -> None:
        self._x, self._u, self._given, is_observed = x, u, given, u.sign()
        self._of_row = u.sum(1) / is_observed.sum(1)
        self._of_row /= self._of_row.mean()
        self.of_channel = (u.sum(0) / (self._of_row @ is_observed)).sqrt()
        self.effects = x.new_zeros(given.shape[1], x.shape[1])  # which `x` is kept free of
        self._is_plain, self._work = bool(u.min() == 1), torch.empty_like(x)

    def run(self, most: int) -> tuple[Tensor, Tensor, float]:
        """A mean, (n, r) loadings for scores of unit variance, and the noise where u is 1."""
        x, (count, n) = self._x, self._x.shape
        # Scaled by these, all the noise is alike, and the fit counts as much as the values do.
        of_value, of_fit = self._u.sqrt(), self._of_row.sqrt()[:, None] * self.of_channel
        fit, nothing = torch.zeros_like(x), x[:, :0]
        for _ in range(2 * bool(len(self.effects))):
            self._regress(nothing, x.new_zeros(n, 1), nothing[0], fit)
        block = torch.randn(n, min(most + 1, n), generator=torch.Generator().manual_seed(0)).to(x)
        allowed, rank, at_full_rank = most if self._is_plain else 1, 0, 0
        while True:
            mean = self._of_row @ fit / count
            evened = (
                torch.sub(x, fit, out=self._work).mul_(of_value).addcmul_(fit.sub_(mean), of_fit)
            )
            block, sizes = _left_singular(evened.T @ _left_singular(evened @ block)[0])
            variances = sizes.double().square() / count
            priors = priors_of(variances, allowed)
            at_full_rank += allowed == most or len(priors) <= rank
            rank, allowed = len(priors), min(2 * allowed, most)
            axes = block[:, :rank] / self.of_channel[:, None]
            spreads = (variances[:rank] / (1 + priors)).sqrt().to(x)
            if at_full_rank == 2 + self._is_plain:
                return mean.double(), (axes * spreads).double(), float(variances[rank:][:1].sum())
            if self._is_plain:
                fit.add_(mean)
                continue
            priors = priors.clamp(min=least_prior(x.dtype)).to(x)
            expected = Expectation(mean, axes.T, priors, torch.ones_like(mean))
            scores = solve(x, self._u, expected, 1.0).scores / spreads.clamp(min=1e-30)
            self._regress(scores, torch.cat([axes * spreads, mean[:, None]], 1), priors, fit)

    def _regress(self, scores: Tensor, loadings: Tensor, priors: Tensor, fit: Tensor) -> None:
        """Each channel on the scores, a constant and the given coordinates: the rows' own problem,
        transposed. It corrects `loadings`, which end with the mean, and writes their `fit`."""
        x, (x_by_channel, u_by_channel), given = self._x, self._by_channel, self._given
        scores = torch.nn.functional.pad(scores, (0, 1), value=1)
        misses = torch.addmm(
            x_by_channel, loadings, scores.T, alpha=-1, out=self._work.view(x.shape[1], -1)
        )
        held = x.new_full((1 + given.shape[1],), _INERTIA_OF_GIVEN)
        nothing, inertia = x.new_zeros(len(x)), torch.cat([_INERTIA * priors, held])
        expected = Expectation(nothing, torch.cat([scores, given], 1).T, inertia, nothing + 1)
        solved = solve(misses, u_by_channel, expected, 0.0).scores
        corrections, effects = solved.split([scores.shape[1], given.shape[1]], 1)
        torch.mm(scores, (loadings + corrections).T, out=fit)
        if given.shape[1]:
            self.effects += effects.T
            x.addmm_(given, effects.T, alpha=-1)
            x_by_channel.addmm_(effects, given.T, alpha=-1)

    @cached_property
    def _by_channel(self) -> tuple[Tensor, Tensor]:
        return self._x.T.clone(memory_format=torch.contiguous_format), self._u.T.contiguous()


def _left_singular(columns: Tensor) -> tuple[Tensor, Tensor]:
    with lapack_on_one_thread():
        vectors, sizes, _ = torch.linalg.svd(columns, full_matrices=False)
    return vectors, sizes


def _relative(weights: Tensor, dtype: torch.dtype) -> tuple[Tensor, float]:
    """As the kernel takes them, and the typical one."""
    weights, levels = capped(weights)
    some = levels[weights.amax(1) > 0].double()
    typical = float(some.clamp(max=some.quantile(_BEST_ROWS)).mean())
    return (weights / levels.clamp(min=typical)).to(dtype), typical


def _bridged(table: Tensor, is_used: Tensor) -> Tensor:
    """With a column for each channel. One that was never observed follows its neighbours."""
    places = np.arange(len(is_used))
    rows = [np.interp(places, places[is_used.numpy()], row) for row in table.numpy()]
    return torch.from_numpy(np.array(rows))
