"""Real spectra, spoiled by simulated gaps or noise: how near `ODIN` comes to the clean ones.

Each figure is an error on fresh rows, over that of a fit which saw only clean spectra.
"""

import argparse
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from bench.quality import Array, Data, geometric_mean
from odin_fast import ODIN
from odin_fast.preprocessing import FillGaps

K = 4
# In ångströms: the strongest lines of the night sky, and two bands that the air absorbs.
_SKY = (5570, 5585), (5883, 5903), (6293, 6308), (6357, 6371), (6860, 6960), (7160, 7340)
_SURVEY, _CHIP_GAP = (3600, 7380), (5000, 5060)


def with_gaps(x: Array, width: int, seed: int = 0) -> Array:
    """One in every row, anywhere."""
    starts = np.random.default_rng(seed).integers(0, x.shape[1] - width + 1, (len(x), 1))
    places = np.arange(x.shape[1]) - starts
    return np.where((places >= 0) & (places < width), np.nan, x)


def as_in_a_survey(x: Array, seed: int = 0) -> Array:
    """Each row has a redshift from -0.03 to 0.1, which moves the masks and takes one end off the
    detector. Half have a gap between chips, and 1% of the pixels are bad."""
    random = np.random.default_rng(seed)
    seen_at = np.linspace(*_SURVEY, x.shape[1]) * random.uniform(0.97, 1.1, (len(x), 1))
    is_lost = (seen_at < _SURVEY[0]) | (seen_at > _SURVEY[1]) | (random.random(x.shape) < 0.01)
    for low, high in _SKY:
        is_lost |= (seen_at > low) & (seen_at < high)
    is_lost[::2] |= ((seen_at > _CHIP_GAP[0]) & (seen_at < _CHIP_GAP[1]))[::2]
    return np.where(is_lost, np.nan, x)


def with_noise(
    x: Array, shape: tuple[int, ...], level: float, seed: int = 0
) -> tuple[Array, Array]:
    """Its standard deviation is log-normal about `level`. With the weights that go with it."""
    random = np.random.default_rng(seed)
    spread = level * np.exp(random.normal(size=shape))
    return (x + spread * random.normal(size=x.shape)).astype(x.dtype), spread**-2


class WeightedPCA:
    """The best fit of rank k, by alternating weighted least squares."""

    def __init__(self, x: Array, weights: Array, k: int, rounds: int = 15) -> None:
        w = np.broadcast_to(weights / weights.mean(), x.shape)
        self.mean = (w * x).sum(0) / w.sum(0)
        self.axes = np.linalg.svd((x - self.mean) * np.minimum(w, 1), full_matrices=False)[2][:k].T
        for _ in range(rounds):
            scores = np.c_[self._solved(self.axes, x - self.mean, w), np.ones(len(x))]
            loadings = self._solved(scores, x.T, w.T)
            self.axes, self.mean = loadings[:, :k], loadings[:, k]

    def decoded(self, x: Array, weights: Array) -> Array:
        scores = self._solved(self.axes, x - self.mean, np.broadcast_to(weights, x.shape))
        return scores @ self.axes.T + self.mean

    @staticmethod
    def _solved(basis: Array, y: Array, w: Array) -> Array:
        pairs = (basis[:, :, None] * basis[:, None]).reshape(len(basis), -1)
        systems = (w @ pairs).reshape(len(y), basis.shape[1], -1)
        return np.linalg.solve(systems, (w * y @ basis)[..., None])[..., 0]


def error(model: Any, x: Array, clean: Array, **how: Any) -> float:
    return float(np.square(model.inverse_transform(model.transform(x, **how)) - clean).mean())


def measured(data: Data, seed: int) -> dict[str, float]:
    train, (fresh, _) = data.split(0.2, seed)

    def fitted(x: Array, weights: Array | None = None, **options: Any) -> ODIN:
        return ODIN(K, random_state=seed, **options).fit(x, weights=weights, groups=train.groups)

    whole, width = fitted(train.x), round(0.15 * fresh.shape[1])
    base, filler, found = error(whole, fresh, fresh), [FillGaps(0.5)], {}
    x, new = with_gaps(train.x, width, seed), with_gaps(fresh, width, seed + 100)
    found["One gap"] = error(fitted(x), new, fresh)
    found["only in the fresh rows"] = error(whole, new, fresh)
    found["by `FillGaps`"] = error(fitted(x, preprocessing=filler), new, fresh)
    x, new = as_in_a_survey(train.x, seed), as_in_a_survey(fresh, seed + 100)
    found["Survey masks"] = error(fitted(x), new, fresh)
    found["those by `FillGaps`"] = error(fitted(x, preprocessing=filler), new, fresh)
    (x, weights), (new, new_weights) = (
        with_noise(rows, rows.shape, 3 * base**0.5, seed + j)
        for j, rows in enumerate([train.x, fresh])
    )
    found["Uneven noise"] = error(fitted(x, weights), new, fresh, weights=new_weights)
    found["unweighted"] = error(fitted(x), new, fresh)
    found["weighted PCA"] = np.square(
        WeightedPCA(x, weights, K).decoded(new, new_weights) - fresh
    ).mean()
    return {name: value / base for name, value in found.items()}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.gaps", description=__doc__)
    parser.add_argument("data", type=Path, nargs="+", help=".npz files with x, and any group")
    parser.add_argument("--draws", type=int, default=3)
    options, table = parser.parse_args(), {}
    warnings.simplefilter("ignore")
    for path in options.data:
        draws = [measured(Data.of(path), seed) for seed in range(options.draws)]
        table[f"`{path.stem}`"] = [geometric_mean([d[name] for d in draws]) for name in draws[0]]
    table["All"] = [geometric_mean(column) for column in np.transpose([*table.values()])]
    print(f"| Data | {' | '.join(draws[0])} |\n{'| --- ' * (len(draws[0]) + 1)}|")
    for name, values in table.items():
        print(f"| {name} | {' | '.join(f'{v:,.{2 if v < 10 else 0}f}' for v in values)} |")


if __name__ == "__main__":
    main()
