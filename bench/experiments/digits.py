"""ODIN paper, section 4.2: MNIST's digits 1 and 2, with a convolutional network and 7 latents."""

import functools
import math
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from matplotlib.figure import Figure
from sklearn.metrics import roc_auc_score
from torch import nn

from bench.experiments import images
from bench.experiments.common import Array, Experiment, Settings, figures, least_agreement, span
from odin_fast import ODIN, POLCA, Autoencoder, BetaVAE, LinearODIN, analysis
from odin_fast.nn import Conv

K, HIDDEN = 7, 128
Result = dict[str, Any]


class Budget(NamedTuple):
    runs: int
    epochs: int
    batch_size: int = 128


FULL, SHORT, TRIAL, QUICK = Budget(5, 100), Budget(2, 15), Budget(1, 3), Budget(2, 1)
PAPERS = Budget(10, 2500, 480)

# Chosen with --validation, as the best of about twenty settings.
SETTING = {
    "tether": 0.05,
    "orth_weight": 0.01,
    "prefix_weights": [1, 1, 1.5, 1.5, 1.5, 0.75, 0.75],
    "learning_rate": 0.01,
    "weight_decay": 0.2,
}
MODELS = {
    "ODIN": functools.partial(ODIN, **SETTING),
    "ODIN, tether 0.3": functools.partial(ODIN, **SETTING | {"tether": 0.3}),
    "ODIN, tether 0.005": functools.partial(ODIN, **SETTING | {"tether": 0.005}),
    "ODIN, random start": functools.partial(ODIN, init="random", orth_weight=0.01),
    "Autoencoder": Autoencoder,
    "BetaVAE": BetaVAE,
    "POLCA": POLCA,
}
_RATES = [{"learning_rate": rate, "weight_decay": 0.2} for rate in (0.003, 0.01)]
CANDIDATES = {name: [{}] for name in MODELS} | {
    "ODIN, random start": _RATES,
    "Autoencoder": _RATES,
    "BetaVAE": [{"beta": beta} for beta in (1.0, 4.0, 16.0)],
    "POLCA": [{"orth_weight": w, "mass_weight": w} for w in (0.01, 0.1, 1.0)],
}


def convolutional(shape: tuple[int, ...], outputs: int, seed: int) -> tuple[nn.Module, ...]:
    """Convolutions of 16 and 32 filters, then two dense layers; mirrored in the decoder.

    In the same time on a CPU, this gets further than the paper's 32 and 64 with no dense layers.
    """
    torch.manual_seed(seed)
    n, convolutions = math.prod(shape), Conv(shape, (16, 32), "silu")

    def dense() -> list[nn.Module]:
        return [nn.SiLU(), nn.Linear(HIDDEN, HIDDEN), nn.SiLU()]

    encoder = nn.Sequential(*convolutions.encoder(n, HIDDEN), *dense(), nn.Linear(HIDDEN, outputs))
    decoder = nn.Sequential(nn.Linear(K, HIDDEN), *dense(), *convolutions.decoder(n, HIDDEN))
    return tuple(part.to(memory_format=torch.channels_last) for part in (encoder, decoder))


def averages_by_sign(x: Array, z: Array) -> Array:
    """(2, k, n): the mean image where each latent is above zero, and where it is below."""
    sides = np.stack([z > 0, z < 0]).transpose(0, 2, 1).astype(x.dtype)
    return sides @ x / sides.sum(2, keepdims=True).clip(min=1)


def assess(model: Any, data: images.Images) -> Result:
    started = time.perf_counter()
    model.fit(data.train)
    minutes, z = (time.perf_counter() - started) / 60, model.transform(data.test)
    auc = roc_auc_score(data.test_classes, z[:, 0])
    return {
        "errors": analysis.prefix_errors(model, data.test)["model"].to_numpy(),
        "auc": max(auc, 1 - auc),
        "modes": analysis.cross_encode(model, data.train).modes.to_numpy(),
        "latents": z,
        "minutes": minutes,
    }


def run(
    data: images.Images, device: str, name: str, settings: Settings, budget: Budget, seed: int
) -> Result:
    network = convolutional(data.shape, 2 * K if name == "BetaVAE" else K, seed)
    training = {"epochs": budget.epochs, "batch_size": budget.batch_size, "device": device}
    training |= {"validation_fraction": 0.03} | settings
    return assess(MODELS[name](K, network=network, random_state=seed, **training), data)


def trial_loss(data: images.Images, device: str, name: str, settings: Settings) -> float:
    """Each model is tuned for what it is compared by."""
    result = run(data, device, name, settings, TRIAL, 100)
    by_error = {"Autoencoder": result["errors"][-1], "ODIN, random start": result["errors"].mean()}
    return float(by_error.get(name, 1 - result["auc"]))


def summary(name: str, runs: list[Result]) -> dict[str, str]:
    errors, auc, modes, latents, minutes = ([run[key] for run in runs] for key in runs[0])
    row = {
        "model": name,
        "runs": str(len(runs)),
        "mean error, by prefix": figures(np.mean(errors, 0), ".4f"),
        "first latent's AUC": f"{np.mean(auc):.4f} ({span(auc, '.4f')})",
        "minutes a run": f"{max(minutes):.1f}",
    }
    if len(runs) > 1:
        row["least agreement of modes"] = figures(least_agreement(modes), ".4f")
        row["and of latents"] = figures(least_agreement([(z - z.mean(0)).T for z in latents]))
    return row


def picture(data: images.Images, results: dict[str, list[Result]]) -> Figure:
    figure = Figure((11, 3.6), layout="constrained")
    left, right = figure.subfigures(1, 2, width_ratios=(2, 3))
    curves, first = left.subplots(), results["ODIN"][0]
    for place, (name, runs) in enumerate(results.items()):
        errors = np.transpose([run["errors"] for run in runs])
        curves.plot(range(1, K + 1), errors, ".-", color=f"C{place}")[0].set_label(name)
    curves.set(xlabel="latents used", ylabel="mean squared error", ylim=0)
    curves.legend()
    above, below = averages_by_sign(data.test, first["latents"])
    strips = {"mode": first["modes"], "mean, z > 0": above, "mean, z < 0": below}
    grid = right.subplots(len(strips), K, subplot_kw={"xticks": [], "yticks": []})
    for axes, (label, pictures) in zip(grid, strips.items(), strict=True):
        for ax, pixels in zip(axes, pictures, strict=True):
            peak = np.abs(pixels).max()
            scale = ("RdBu_r", -peak, peak) if label == "mode" else ("gray_r", 0, 1)
            ax.imshow(pixels.reshape(data.shape), scale[0], vmin=scale[1], vmax=scale[2])
        axes[0].set_ylabel(label)
    for number, ax in enumerate(grid[0], 1):
        ax.set_title(f"z{number}")
    return figure


def main(arguments: Sequence[str] | None = None) -> None:
    experiment = Experiment("digits", __doc__)
    images.offer_mnist(experiment)
    experiment.offer_device()
    experiment.offer_validation()
    experiment.offer_papers_budget("10 runs of 2,500 epochs in batches of 480, for every model")
    options = experiment.parse(arguments)
    data = images.given_mnist(experiment)
    data = data.of_classes(1, 2).first(200 if options.quick else None)
    validation = data.for_validation()
    data = validation if options.validation else data

    chosen = experiment.tune(functools.partial(trial_loss, validation, options.device), CANDIDATES)
    if options.quick or options.papers_budget:
        stages = {QUICK if options.quick else PAPERS: dict.fromkeys(MODELS)}
    else:
        stages = {FULL: {"ODIN": None, "Autoencoder": 1}, SHORT: dict.fromkeys(MODELS)}
    pca = [assess(LinearODIN(K, random_state=seed), data) for seed in (0, 1)]
    shown = {}
    for budget, counts in stages.items():
        cases = [(name, s) for name, count in counts.items() for s in range(count or budget.runs)]
        work = functools.partial(run, data, options.device)
        runs = experiment.run(work, [(name, chosen[name], budget, s) for name, s in cases])
        results: dict[str, list[Result]] = {name: [] for name in counts} | {"PCA": pca}
        for (name, _), result in zip(cases, runs, strict=True):
            results[name].append(result)
        rows = [summary(*entry) for entry in results.items()]
        experiment.table(f"Digits 1 and 2, {budget.epochs} epochs", rows)
        shown = shown or results
    experiment.finish(picture(data, {name: shown[name] for name in ("ODIN", "Autoencoder", "PCA")}))


if __name__ == "__main__":
    main()
