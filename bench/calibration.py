"""`ODINRegressor` at its defaults beside cross-validated PLS, on fresh rows."""

import argparse
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.cross_decomposition import PLSRegression
from sklearn.model_selection import GridSearchCV, KFold

from odin_fast import ODINRegressor
from odin_fast.data import simulate_nv

Array = NDArray[Any]
Split = tuple[Array, Array, Array, Array]


def measured(x: Array, y: Array, fresh: Array, true: Array) -> list[float]:
    model, folds = ODINRegressor().fit(x, y), KFold(5, shuffle=True, random_state=0)
    grid = {"n_components": [1, 2, 3, 4, 5, 6, 8, 10, 12, 15, 20]}
    pls = GridSearchCV(PLSRegression(scale=False), grid, cv=folds, scoring="neg_mean_squared_error")
    values, low, high, _ = model.predict_interval(fresh)
    ours, theirs = (
        np.sqrt(np.mean((p.ravel() - true) ** 2)) for p in (values, pls.fit(x, y).predict(fresh))
    )
    return [ours, ours / theirs, model.cv_errors_[0] / ours, np.mean((low < true) & (true < high))]


def assess(name: str, splits: list[Split]) -> None:
    cells = [
        f"{np.median(column):.2f}"
        + f" ({column.min():.2f} to {column.max():.2f})" * (len(splits) > 1)
        for column in np.transpose([measured(*split) for split in splits])
    ]
    print(f"| {name}, {len(splits[0][0]):,} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.calibration", description=__doc__)
    parser.add_argument("data", type=Path, nargs="?", help="an .npz with x, train and the targets")
    parser.add_argument("targets", nargs="*")
    options, random = parser.parse_args(), np.random.default_rng(1)
    warnings.filterwarnings("ignore", "the limits rest on only")  # they are not measured here
    print("| Target, and labelled rows | Error | Over PLS's | `cv_errors_` over it | Coverage |")
    print("| --- | --- | --- | --- | --- |")
    for name in options.targets:
        with np.load(options.data) as file:
            has = np.isfinite(file[name])
            x, y, is_training = file["x"][has], file[name][has], file["train"][has].astype(bool)
        few = [random.permutation(len(x)) < 70 for _ in range(10)]
        for masks in [is_training], few:
            assess(name, [(x[mask], y[mask], x[~mask], y[~mask]) for mask in masks])
    fresh = simulate_nv(2000, seed=1)
    for data in simulate_nv(70), simulate_nv(2000):
        assess("simulated NV", [(data.values, data.temperature, fresh.values, fresh.temperature)])


if __name__ == "__main__":
    main()
