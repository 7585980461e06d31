"""`ODIN` at its defaults: error beside PCA's, correlations, and agreement between seeds."""

import argparse
import itertools
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.decomposition import PCA

from odin_fast import ODIN, read
from odin_fast.data import simulate_nv

Array = NDArray[Any]


def prefix_errors(model: Any, x: Array) -> Array:
    z = model.transform(x)
    masks = np.tri(z.shape[1], dtype=z.dtype)
    return np.array(
        [np.mean((model.inverse_transform(z * m) - x) ** 2, dtype=float) for m in masks]
    )


def assess(name: str, x: Array, k: int, seeds: int, known: dict[str, Array]) -> None:
    is_test = np.random.default_rng(0).random(len(x)) < 0.2
    train, test = x[~is_test], x[is_test][:: len(x) // 25_000 + 1]
    pca = prefix_errors(PCA(k, svd_solver="covariance_eigh").fit(train.astype(float)), test)
    ratios, correlations, modes, follows = [], [], [], []
    for seed in range(seeds):
        model = ODIN(k, random_state=seed).fit(train)
        z = model.transform(train)
        ratios.append(prefix_errors(model, test) / pca)
        correlations.append(np.abs(np.corrcoef(z.T) - np.eye(k)).max())
        mode = (z - z.mean(0, dtype=float)).astype(z.dtype).T @ (train - train.mean(0))
        modes.append(mode / np.linalg.norm(mode, axis=1, keepdims=True))
        follows.append(
            [abs(np.corrcoef(z[:, j], v[~is_test])[0, 1]) for j, v in enumerate(known.values())]
        )
    agreement = min((a * b).sum(1).min() for a, b in itertools.combinations(modes, 2))
    cells = [
        f"{name}, k={k}, {seeds} seeds",
        " ".join(f"{ratio:.2f}" for ratio in np.max(ratios, 0)),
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
        "data", type=Path, nargs="*", help="real data sets; with none, simulated NV"
    )
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--rows", type=int, default=144_000, help="to simulate")
    options = parser.parse_args()
    print("| Data | Test error over PCA's | Latent correlation | Mode agreement | Follows |")
    print("| --- | --- | --- | --- | --- |")
    for path in options.data:
        assess(path.stem, np.asarray(read(path).values, np.float32), 6, options.seeds, {})
    if not options.data:
        data = simulate_nv(options.rows)
        known = {"intensity": data.intensity, "temperature": data.temperature}
        assess("simulated NV", data.values, 5, options.seeds, known)


if __name__ == "__main__":
    main()
