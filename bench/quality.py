"""`ODIN` at its defaults: error beside PCA's, correlations, and agreement between seeds."""

import argparse
import itertools
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.decomposition import PCA

from odin_fast import ODIN
from odin_fast.data import simulate_nv

Array = NDArray[Any]


def prefix_errors(model: Any, x: Array) -> Array:
    z = model.transform(x)
    masks = np.tri(z.shape[1], dtype=z.dtype)
    return np.array(
        [np.mean((model.inverse_transform(z * m) - x) ** 2, dtype=float) for m in masks]
    )


def assess(
    name: str, x: Array, k: int, options: argparse.Namespace, known: dict[str, Array]
) -> None:
    seeds, random = options.seeds, np.random.default_rng(0)
    is_test = (
        np.arange(len(x)) * 10 // len(x) % 5 == 2 if options.blocks else random.random(len(x)) < 0.2
    )
    is_training = ~is_test
    if options.most_rows:
        is_training[random.permutation(np.flatnonzero(is_training))[options.most_rows :]] = False
    train, test = x[is_training], x[is_test][:: len(x) // 25_000 + 1]
    pca = prefix_errors(PCA(k, svd_solver="covariance_eigh").fit(train.astype(float)), test)
    ratios, correlations, modes, follows = [], [], [], []
    for seed in range(seeds):
        model = ODIN(k, solver=options.solver, random_state=seed).fit(train)
        z = model.transform(train)
        ratios.append(prefix_errors(model, test) / pca)
        correlations.append(np.abs(np.corrcoef(z.T) - np.eye(k)).max())
        mode = (z - z.mean(0, dtype=float)).astype(z.dtype).T @ (train - train.mean(0))
        modes.append(mode / np.linalg.norm(mode, axis=1, keepdims=True))
        follows.append(
            [abs(np.corrcoef(z[:, j], v[is_training])[0, 1]) for j, v in enumerate(known.values())]
        )
    agreement = min((a * b).sum(1).min() for a, b in itertools.combinations(modes, 2))
    cells = [
        f"{name}, {len(train):,} rows",
        " ".join(f"{ratio:.2f}" for ratio in np.max(ratios, 0)),
        f"{np.exp(np.log(ratios).mean(1)).max():.2f}",
        f"{max(correlations):.3f}",
        f"{agreement:.4f}",
        ", ".join(
            f"latent {j + 1} with {v} {r:.3f}"
            for j, (v, r) in enumerate(zip(known, np.min(follows, 0), strict=True))
        ),
    ]
    print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.quality", description=__doc__)
    parser.add_argument(
        "data", type=Path, nargs="*", help=".npz files with an x; with none, simulated NV"
    )
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--rows", type=int, default=144_000, help="to simulate")
    parser.add_argument("--solver", default="auto")
    parser.add_argument("--blocks", action="store_true", help="test on two contiguous tenths")
    parser.add_argument("--most-rows", type=int, help="to train on")
    options = parser.parse_args()
    print("| Data | Test error over PCA's | Mean | Latent correlation | Mode agreement | Follows |")
    print("| --- | --- | --- | --- | --- | --- |")
    for path in options.data:
        with np.load(path) as file:
            x = file["x"].astype(np.float32)
        assess(path.stem, x[:, np.isfinite(x).all(0)], 6, options, {})
    if not options.data:
        data = simulate_nv(options.rows)
        known = {"intensity": data.intensity, "temperature": data.temperature}
        assess("simulated NV", data.values, 5, options, known)


if __name__ == "__main__":
    main()
