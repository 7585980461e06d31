"""The scatter matrix of the centred data, as an operator that costs one read of the data."""

import math
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from odin_fast.ops.backend import kernels, native_cpu
from odin_fast.ops.gram import gram
from odin_fast.ops.threads import lapack_on_one_thread
from odin_fast.rows.scaling import Scaling, channel_scales
from odin_fast.rows.source import Rows

Operator = Callable[[Tensor], Tensor]  # float64 (n, b) to (n, b), on the device of the solve

_FOR_CENTRE = 256  # rows


class Solution(NamedTuple):
    """At least the k leading eigenpairs, largest first. Any further ones are only approximate."""

    vectors: Tensor  # (n, >= k)
    values: Tensor
    residuals: Tensor  # (k,), each relative to its eigenvalue; converged when at most the tolerance


class Scatter:
    """Multiplies by (X - mean)' (X - mean) without forming it, or a centred copy of X.

    The sweep subtracts a provisional centre, taken from a sample, before it multiplies, so a large
    offset costs no accuracy. It also sums the columns, and the exact mean is then a rank-one
    correction in float64: it takes no pass of its own. `mean` and `trace` are set by each pass.
    """

    mean: Tensor
    trace: float
    farthest: float = 0.0  # if watched: of our rows along any vector so far, in standard deviations

    def __init__(self, rows: Rows, device: torch.device, *, is_watched: bool = False) -> None:
        self.rows, self.device, self.passes, self._is_watched = rows, device, 0, is_watched
        self.epsilon = torch.finfo(rows.dtype).eps
        few = rows.spread(_FOR_CENTRE)
        values = few.gathered(device, torch.float64)
        centre = rows.group.sum(values.sum(0)) / few.total
        self._centre = centre.to(rows.dtype)
        spread = float(rows.group.sum(values.sub_(centre).abs_().sum())) / (few.total * rows.width)
        exponent = math.frexp(spread or float(centre.abs().max()))[1]
        self._scale = 2.0 ** -max(-120, min(120, exponent))

    def __call__(self, block: Tensor) -> Tensor:
        self.passes += 1
        count = self.rows.total
        blocks = self.rows.blocks(self.device)
        product, miss, squares, peaks = self._sweep(blocks, count, block, self._is_watched)
        spreads = ((block * product).sum(0) / count).sqrt() * self._scale
        # The product with 0 brings any overflow into the numbers that are read back.
        sizes = (
            squares[0] - count * miss @ miss + (0 * product).sum(),
            (peaks / spreads).nan_to_num().max(),
        )
        trace, farthest = torch.stack(sizes).tolist()
        self.farthest = max(self.farthest, farthest)
        self._note(miss, trace)
        return product

    @cached_property
    def matrix(self) -> Tensor:
        """The (n, n) matrix itself, for few channels on a CPU: one pass, all of it in float64."""
        self.passes, self.farthest = self.passes + 1, math.inf  # for all that this pass can tell
        centre, native = self._centre.double(), native_cpu()
        sums = centre.new_zeros(len(centre) + 1, len(centre) + 1)
        for x in self.rows.blocks():
            sums += (native.gram if native else gram)(x, centre, self._scale)
        sums = self.rows.group.sum(sums)
        miss = sums[-1, :-1] / self.rows.total
        matrix = sums[:-1, :-1].addr(miss, miss, alpha=-self.rows.total)
        self._note(miss, float(matrix.trace()))
        return matrix.div_(self._scale**2)

    def measure(self) -> None:
        """A pass for the sake of `mean` and `trace` alone."""
        self(torch.ones(self.rows.width, 1, dtype=torch.float64, device=self.device))

    def of_sample(self, block: Tensor) -> Tensor:
        """The same product over a small sample of the rows, to start a solver cheaply."""
        sample, count = self._sample
        return self._sweep([sample], count, block, False)[0]

    @cached_property
    def _sample(self) -> tuple[Tensor, int]:
        sample = self.rows.spread(max(64, min(self.rows.total // 16, 4096)))
        return sample.gathered(self.device, self.rows.dtype), sample.total

    def _note(self, miss: Tensor, trace: float) -> None:
        """From the mean and the trace of the scaled rows, about the centre."""
        if not math.isfinite(trace / self._scale**2):
            raise self.rows.refuse_non_finite()
        self.mean, self.trace = self._centre + miss / self._scale, max(trace, 0) / self._scale**2

    def _sweep(
        self, blocks: Iterable[Tensor], count: int, block: Tensor, with_peaks: bool
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The product; and, scaled, the mean, the sum of squares and each vector's largest score,
        about the centre."""
        (n, b), backend = block.shape, kernels(self.device)
        weight = block.to(self.rows.dtype).contiguous()
        sums, sizes = block.new_zeros((b + 1) * n + b + 1), [(b + 1) * n, b, 1]
        products, latent_sums, squares = sums.split(sizes)
        peaks = weight.new_zeros(b)
        for x in blocks:
            moments = backend.sweep(
                x, None, weight, self._centre, with_rw=with_peaks, subtract=False, scale=self._scale
            )
            products += moments.zr.flatten()
            latent_sums += moments.zz[-1, :-1]
            squares += moments.rr
            if moments.rw is not None and len(x):
                peaks = peaks.maximum(moments.rw.abs_().amax(0))

        # This is all that the ranks exchange in a pass.
        products, latent_sums, squares = self.rows.group.sum(sums).split(sizes)
        products = products.view(b + 1, n)
        miss = products[-1] / count
        product = (products[:-1].T - miss[:, None] * latent_sums) / self._scale**2
        return product, miss, squares, peaks


class Standardised:
    """The scatter of the rows as a model sees them: less their own means if asked, and scaled."""

    def __init__(self, raw: Scatter, scaling: Scaling, remove_mean: bool = False) -> None:
        self.raw, self.rows, self.device, self.epsilon = raw, raw.rows, raw.device, raw.epsilon
        self.scale = torch.ones(raw.rows.width, dtype=torch.float64, device=raw.device)
        self.remove_mean, self._trace = remove_mean, None
        if scaling is not None or remove_mean:
            raw.measure()
            self.scale, self._trace = channel_scales(raw.rows, raw.mean, scaling, remove_mean)
            raw.passes += 1
        self.of_sample = preprocessed(raw.of_sample, self.scale, remove_mean)

    def __call__(self, block: Tensor) -> Tensor:
        return preprocessed(self.raw, self.scale, self.remove_mean)(block)

    @property
    def mean(self) -> Tensor:
        return self.standardise_(self.raw.mean.clone())

    @property
    def trace(self) -> float:
        return self.raw.trace if self._trace is None else self._trace

    def standardise_(self, x: Tensor) -> Tensor:
        """Float64 rows, in place and not centred."""
        return (x.sub_(x.mean(-1, keepdim=True)) if self.remove_mean else x).div_(self.scale)


def preprocessed(scatter: Operator, scale: Tensor, remove_mean: bool) -> Operator:
    """The operator of the rows less their own means, over `scale`. That map is linear, so it acts
    on the small block and the data stays as it is."""

    def without_mean(columns: Tensor) -> Tensor:
        return columns - columns.mean(0) if remove_mean else columns

    return lambda block: (
        without_mean(scatter(without_mean(block / scale[:, None]))) / scale[:, None]
    )


def orthonormal(block: Tensor) -> Tensor:
    """Columns that span those of `block`, and any others needed to make up their number."""
    with lapack_on_one_thread():
        basis: Tensor = torch.linalg.qr(block).Q
    return basis


def random_basis(n: int, size: int, seed: int, device: torch.device) -> Tensor:
    """Drawn on the CPU, so that a seed means the same on every device."""
    noise = torch.randn(n, size, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)
    return orthonormal(noise.to(device))


def warm_start(of_sample: Operator, noise: Tensor) -> Tensor:
    """An orthonormal block near the leading eigenvectors, from power iterations on a sample."""
    basis = noise
    for _ in range(3):
        basis = orthonormal(of_sample(basis))
    # The noise keeps a foothold in directions that the sample missed, such as one row's spike.
    return orthonormal(basis + 1e-2 * noise)


def resolvable(values: Tensor, epsilon: float, tol: float) -> Tensor:
    """What to measure each residual against: its eigenvalue, or more where rounding needs it.

    A product with a weak eigenvector carries noise of about epsilon sqrt(largest * own).
    """
    own, largest = values.clamp(min=0), values.max().clamp(min=0)
    noise = epsilon * own.sqrt() * largest.sqrt() + max(epsilon**2, 1e-15) * largest
    return (own + noise / tol).clamp(min=torch.finfo(values.dtype).tiny)


def peak_signs(vectors: Tensor) -> Tensor:
    """What makes each column's entry of largest magnitude positive, as scikit-learn's PCA does."""
    peaks = vectors.gather(0, vectors.abs().argmax(0, keepdim=True))[0]
    return torch.where(peaks < 0, -1, 1)


def with_fixed_signs(vectors: Tensor) -> Tensor:
    return vectors * peak_signs(vectors)


def null_components(variances: Tensor, mean: Tensor, epsilon: float) -> Tensor:
    """Which of these variances rounding alone, in the data or in our sums, could have made."""
    largest = variances.max()
    return variances <= (4 * epsilon) ** 2 * (largest + mean.square().max()) + 1e-14 * largest


def later_sums(scores: Tensor) -> Tensor:
    """(N, r + 1): the squared length of all the scores but the first 0, 1, ... r."""
    return scores.square() @ scores.new_ones(scores.shape[1], scores.shape[1] + 1).tril_()
