"""Draws the README's pictures into docs/. For `speed`, run `make bench` first."""

import argparse
import json
from pathlib import Path
from statistics import median

import numpy as np
from matplotlib.figure import Figure
from tensorly.datasets import load_indian_pines

from bench.causes import AXIS, simulated
from bench.report import ratio
from odin_fast import ODIN, LinearODIN

HERE = Path(__file__).parent
LARGE = "144,000 x 1,340"
# For each bar: its suite, and how the work and its baselines begin. The fastest baseline is drawn.
BARS = {
    f"ODIN(5).fit, {LARGE}, over scikit-learn's fastest PCA": ("pca", "`ODIN(5).fit`", "`cov"),
    'The same with solver="ridge"': ("pca", "`ODIN(5, solver", "`cov"),
    "LinearODIN(5).fit, the same, over the fastest PCA": (
        "linear",
        "`krylov`, simulated NV, 144",
        ("scikit", "`torch"),
    ),
    "A training step, over the paper's loop": ("training", "NV network, batch 480", "masked"),
    "The linear loss at k=5, over the fastest torch form": ("ops", "`linear_loss` 4,096", "text"),
    "The same, over the paper's loop": ("ops", "`linear_loss` 4,096", "masked"),
}


def speed_up(suite: str, work: str, baselines: str | tuple[str, ...]) -> float:
    measured = json.loads((HERE / "out" / f"{suite}-cpu.json").read_text())["benchmarks"]
    result = next(b["extra_info"] for b in measured if b["extra_info"]["work"].startswith(work))
    return min(median(b["ratios"]) for b in result["baselines"] if b["name"].startswith(baselines))


def speed() -> Figure:
    figure = Figure((10, 2.4), layout="constrained")
    ax, values = figure.subplots(), np.array([speed_up(*where) for where in BARS.values()])
    ax.bar_label(ax.barh(list(BARS), values - 1, left=1), [f" {ratio(v)}x" for v in values])
    ax.set(xscale="log", xlim=(min(1, values.min()), 2 * values.max()))
    ax.set_xticks([1, 10, 100], ["1", "10", "100"])
    ax.set_xlabel("times faster, on two cores")
    ax.spines[["top", "right"]].set_visible(False)
    ax.invert_yaxis()
    return figure


def indian_pines() -> Figure:
    cube = np.asarray(load_indian_pines().tensor, np.float32)
    model = ODIN(6, random_state=0).fit(cube)
    figure = Figure((10, 2.5), layout="constrained")
    errors, *maps = figure.subplots(1, 4, width_ratios=(1.5, 1, 1, 1))
    errors.plot(range(1, 7), model.pca_prefix_errors_, "o-", color="0.5", label="PCA")
    errors.plot(range(1, 7), model.prefix_errors_, "o-", label="ODIN")
    errors.set(xlabel="latents used", ylabel="held-out squared error", yscale="log")
    errors.legend()
    for number, (ax, z) in enumerate(zip(maps, model.transform(cube).T, strict=False), 1):
        low, high = np.percentile(z, (1, 99))
        ax.imshow(z.reshape(cube.shape[:2]), vmin=low, vmax=high)
        ax.set(title=f"latent {number}", xticks=[], yticks=[])
    return figure


def latents() -> Figure:
    (x, _), (fresh, causes) = (simulated("moving_line", 1000, seed) for seed in (0, 1))
    figure = Figure((10, 3.9), layout="constrained")
    left, right = figure.subfigures(1, 2, width_ratios=(1, 2.4))
    spectra, band = left.subplots(2)
    spectra.plot(AXIS, x[:12].T, linewidth=0.8)
    spectra.set(title="a line that moves and widens", xticks=[], yticks=[])
    is_near = abs(AXIS - 0.8) < 0.15
    band.plot(AXIS[is_near], x[:12, is_near].T, linewidth=0.8)
    band.set(title="its weak band, enlarged", xticks=[], yticks=[])
    models = {"PCA's score": (LinearODIN, "0.45"), "ODIN's latent": (ODIN, "C0")}
    names = "the line's place", "its width", "the weak band"
    for axes, (label, (kind, colour)) in zip(right.subplots(2, 3), models.items(), strict=True):
        for j, (ax, z) in enumerate(zip(axes, kind(3).fit(x).transform(fresh).T, strict=True)):
            ax.scatter(causes[:, j], z, s=2, color=colour)
            ax.set(xlabel=names[j], ylabel=f"{label} {j + 1}", xticks=[], yticks=[])
    return figure


if __name__ == "__main__":
    pictures = {"latents": latents, "indian-pines": indian_pines, "speed": speed}
    parser = argparse.ArgumentParser(prog="python -m bench.picture", description=__doc__)
    parser.add_argument("names", nargs="+", choices=pictures)
    for name in parser.parse_args().names:
        pictures[name]().savefig(HERE.parent / "docs" / f"{name}.png", dpi=100)
