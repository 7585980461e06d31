"""ODIN paper, section 4.1: do the modes of a simulated 3-D point cloud come out as its axes?"""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy.stats import spearmanr, special_ortho_group

from bench.experiments.common import (
    Array,
    Experiment,
    Settings,
    figures,
    least_agreement,
    span,
    unit_rows,
)
from odin_fast import ODIN, POLCA, Autoencoder, BetaVAE, analysis
from odin_fast.nn import MLP

MODELS = {
    "ODIN": functools.partial(ODIN, init="random", prefixes="exact"),
    "Autoencoder": Autoencoder,
    "BetaVAE": BetaVAE,
    "POLCA": POLCA,
}
CANDIDATES = {
    "ODIN": [{"orth_weight": weight} for weight in (0.01, 0.003, 0.03)],
    "Autoencoder": [{"learning_rate": rate} for rate in (0.1, 0.03, 0.01)],
    "BetaVAE": [{"beta": beta} for beta in (0.05, 0.01, 1.0)],
    "POLCA": [{"orth_weight": w, "mass_weight": w} for w in (0.01, 0.1, 1.0)],
}


def cloud(count: int, bend: float, draw: int = 0) -> tuple[Array, Array]:
    """The points, and the three factors behind them. `bend` curls the longest axis."""
    factors = np.random.default_rng(draw).standard_normal((count, 3))
    points = factors * (3.0, 1.5, 0.5)
    points[:, 2] += bend * factors[:, 0] ** 2
    return points @ special_ortho_group.rvs(3, random_state=0), factors


def alignment_error(modes: Array, x: Array) -> float:
    """Equation 10, with each mode of unit length and turned to face its principal axis."""
    cosines = unit_rows(modes) @ np.linalg.svd(x - x.mean(0), full_matrices=False).Vh.T
    return float(np.linalg.norm(cosines * np.sign(cosines.diagonal())[:, None] - np.eye(3)))


def run(
    name: str, settings: Settings, curved: bool, seed: int, quick: bool, draw: int = 0
) -> dict[str, Any]:
    x, factors = cloud(500 if quick else 10_000, 1.5 * curved, draw)
    training = (
        {"network": MLP((32, 32)), "batch_size": 250, "epochs": 30, "learning_rate": 0.01}
        if curved
        else {"network": MLP(()), "batch_size": len(x), "epochs": 2000, "learning_rate": 0.1}
    )
    training |= settings | ({"epochs": 2} if quick else {})
    model = MODELS[name](3, validation_fraction=0, random_state=seed, **training).fit(x)
    modes, z = analysis.cross_encode(model, x).modes.to_numpy(), model.transform(x)
    return {
        "modes": modes,
        "error": alignment_error(modes, x),
        "follows": np.abs(spearmanr(z, factors).statistic[:3, 3:].diagonal()),
        "ratios": model.prefix_errors_ / x.var(0).mean(),
    }


def trial_loss(curved: bool, common: Settings, name: str, settings: Settings) -> float:
    result = run(name, settings | common, curved, 100, False, draw=1)
    return float(1 - result["follows"].mean()) if curved else result["error"]


def main(arguments: Sequence[str] | None = None) -> None:
    experiment = Experiment("cloud", __doc__)
    experiment.offer_device()
    options = experiment.parse(arguments)
    quick, common = options.quick, {"device": options.device}
    seeds, figure = range(2 if quick else 7), Figure((11, 4), layout="constrained")
    for curved, ax in enumerate(figure.subplots(1, 2)):
        chosen = experiment.tune(functools.partial(trial_loss, bool(curved), common), CANDIDATES)
        rows = []
        for place, name in enumerate(MODELS):
            settings = chosen[name] | common
            runs = experiment.run(run, [(name, settings, curved, s, quick) for s in seeds])
            modes, errors, follows, ratios = ([r[key] for r in runs] for key in runs[0])
            row = {"model": name, "least agreement of modes": figures(least_agreement(modes))}
            if curved:
                row["least rank correlation with its factor"] = figures(np.min(follows, 0), ".2f")
                row["most variance left, by prefix"] = figures(np.max(ratios, 0))
            else:
                row["equation 10"] = span(errors, ".1e")
                row["runs under 1e-3"] = f"{np.less(errors, 1e-3).sum()} of {len(errors)}"
            rows.append(row)
            ax.plot([place] * len(runs), np.mean(follows, 1) if curved else errors, "o", alpha=0.6)
        title = "Curved cloud" if curved else "Gaussian cloud"
        experiment.table(f"{title} (simulated), from random starts", rows)
        ax.set_xticks(range(len(MODELS)), MODELS)
        label = "mean rank correlation with the factors" if curved else "error (equation 10)"
        ax.set(title=title, ylabel=label, yscale="linear" if curved else "log")
    experiment.finish(figure)


if __name__ == "__main__":
    main()
