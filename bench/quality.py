"""`ODIN` at its defaults beside PCA, on fresh rows of real spectra.

docs/benchmarks.md defines the terms. In the tables, "By blocks" has two unbroken tenths as its
fresh rows. "Halves" is the median correlation of latents 2 to 5 between fits to two halves of a
set. "Seeds" is any latent's least correlation between three seeds, and "Their modes" the cosine.
"""

import argparse
import itertools
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.metrics import r2_score
from sklearn.model_selection import KFold, cross_val_predict

from odin_fast import ODIN, LinearODIN

Array = NDArray[Any]
K = 6


class Data(NamedTuple):
    x: Array
    groups: Array | None

    @staticmethod
    def of(path: Path) -> "Data":
        with np.load(path) as file:
            x, groups = file["x"].astype(float), file.get("group")
        return Data(x[:, np.isfinite(x).all(0)], groups)

    def where(self, chosen: Array) -> "Data":
        return Data(self.x[chosen], None if self.groups is None else self.groups[chosen])

    def split(self, share: float, seed: int) -> tuple["Data", "Data"]:
        """The rest, and a random share of the groups."""
        labels = np.arange(len(self.x)) if self.groups is None else self.groups
        names = np.random.default_rng(seed).permutation(np.unique(labels))
        is_drawn = np.isin(labels, names[: round(share * len(names))])
        return self.where(~is_drawn), self.where(is_drawn)

    def fitted(self, kind: Any, seed: int = 0) -> Any:
        return kind(K, random_state=seed).fit(self.x, groups=self.groups)


def prefix_errors(model: Any, x: Array) -> Array:
    z = model.transform(x)
    return np.array(
        [np.square(model.inverse_transform(z[:, : j + 1]) - x).mean() for j in range(K)]
    )


def over_pca(train: Data, test: Data) -> Array:
    ours, pca = (prefix_errors(train.fitted(kind), test.x) for kind in (ODIN, LinearODIN))
    return ours / pca


def redundancy(z: Array) -> float:
    """The mean share of latents 2 to 5 that trees predict from the earlier ones."""
    z = z[np.random.default_rng(0).permutation(len(z))[:4000]]
    trees, shares = ExtraTreesRegressor(40, min_samples_leaf=3, random_state=0), []
    for j in range(1, 5):
        shares.append(r2_score(z[:, j], cross_val_predict(trees, z[:, :j], z[:, j], cv=KFold(4))))
    return float(np.mean(np.maximum(shares, 0)))


def agreement(first: Any, second: Any, x: Array) -> tuple[Array, Array]:
    """For each latent, its correlation between two models, and the cosine of its modes."""

    def cosines(a: Array, b: Array) -> Array:
        return np.abs((a * b).sum(0)) / np.linalg.norm(a, axis=0) / np.linalg.norm(b, axis=0)

    a, b = (z - z.mean(0) for z in (first.transform(x), second.transform(x)))
    return cosines(a, b), cosines(x.T @ a, x.T @ b)


def errors(data: Data, draws: int) -> dict[str, float]:
    ratios = np.array([over_pca(*data.split(0.2, 100 + seed)) for seed in range(draws)])
    is_test = np.arange(len(data.x)) * 10 // len(data.x) % 5 == 2
    blocked = over_pca(data.where(~is_test), data.where(is_test))
    return {
        "Error over PCA's": np.exp(np.log(ratios).mean()),
        "Worst prefix": ratios.max(),
        "By blocks": np.exp(np.log(blocked).mean()),
        "Its worst prefix": blocked.max(),
    }


def latents(data: Data, draws: int) -> dict[str, float]:
    (train, test), found = data.split(0.4, 100), {}
    for name, kind in ("ODIN", ODIN), ("PCA", LinearODIN):
        found[f"Redundancy, {name}"] = redundancy(train.fitted(kind).transform(test.x))
    for name, kind in ("ODIN", ODIN), ("PCA", LinearODIN):
        halves = ([half.fitted(kind) for half in data.split(0.5, 100 + s)] for s in range(draws))
        both = np.array([agreement(*pair, data.x) for pair in halves])[..., 1:5]
        found[f"Halves, {name}"] = np.median(both[:, 0])
    pairs = itertools.combinations([data.fitted(ODIN, seed) for seed in (3, 4, 5)], 2)
    least = np.min([agreement(*pair, data.x) for pair in pairs], (0, 2))
    return found | {"Seeds": least[0], "Their modes": least[1]}


def stated(data: Data, draws: int) -> dict[str, float]:
    """The share of draws in which the stated error at k is within 1.5 of the fresh one."""
    found = {}
    for rows, (name, kind) in itertools.product((100, 300), (("ODIN", ODIN), ("PCA", LinearODIN))):
        ratios = []
        for seed in range(4 * draws * (len(data.x) >= 2 * rows)):
            test, train = data.split(rows / len(data.x), 100 + seed)
            model = train.where(np.random.default_rng(seed).permutation(len(train.x))).fitted(kind)
            ratios.append(
                model.prefix_errors_[-1]
                / prefix_errors(model, test.x[:: 1 + len(test.x) // 4000])[-1]
            )
        found[f"{rows} rows, {name}"] = np.mean(np.abs(np.log(ratios)) < np.log(1.5))
    return found


def geometric_mean(values: Array) -> float:
    return float(np.exp(np.log(values).mean()))


# With what sums up each column.
TABLES: dict[str, tuple[Callable[[Data, int], dict[str, float]], list[Callable[..., Any]]]] = {
    "errors": (errors, [geometric_mean, np.max] * 2),
    "latents": (latents, [np.mean] * 2 + [np.median] * 2 + [np.min] * 2),
    "stated": (stated, [np.nanmean] * 4),
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.quality", description=__doc__)
    parser.add_argument("table", choices=TABLES)
    parser.add_argument("data", type=Path, nargs="+", help=".npz files with x, and any group")
    parser.add_argument("--draws", type=int, default=5)
    options = parser.parse_args()
    (measure, summaries), rows = TABLES[options.table], []
    warnings.simplefilter("ignore")

    def show(name: str, values: Any) -> None:
        cells = ("" if np.isnan(value) else f"{value:.3f}" for value in values)
        print(f"| {name} | {' | '.join(cells)} |", flush=True)

    for path in options.data:
        found = measure(Data.of(path), options.draws)
        if not rows:
            print(f"| Data | {' | '.join(found)} |\n{'| --- ' * (len(found) + 1)}|")
        rows.append([*found.values()])
        show(f"`{path.stem}`", rows[-1])
    show("All", [f(column) for f, column in zip(summaries, np.transpose(rows), strict=True)])


if __name__ == "__main__":
    main()
