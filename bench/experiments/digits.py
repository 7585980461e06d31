"""ODIN paper, section 4.2: MNIST's digits 1 and 2, with a convolutional network and 7 latents."""

import functools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from sklearn.metrics import roc_auc_score
from torch import nn

from bench.experiments import images
from bench.experiments.common import Experiment, Settings, figures, least_agreement, span
from odin_fast import ODIN, POLCA, Autoencoder, BetaVAE, LinearODIN, analysis
from odin_fast.analysis import plots
from odin_fast.nn import Conv

K, EPOCHS, TRIAL_EPOCHS, SEEDS = 7, 20, 2, 2
HIDDEN = 128
MODELS = {
    "ODIN, linear start": ODIN,
    "ODIN, linear start, loosened": ODIN,
    "ODIN, random start": functools.partial(ODIN, init="random"),
    "Autoencoder": Autoencoder,
    "BetaVAE": BetaVAE,
    "POLCA": POLCA,
}
CANDIDATES = {
    "ODIN, linear start": [{}],
    "ODIN, linear start, loosened": [
        {"tether": 0.01, "orth_weight": 0.03, "prefix_weights": [1, 2, 3, 1, 2, 0.5, 0.5]}
    ],
    "ODIN, random start": [{"orth_weight": 0.03}],
    "Autoencoder": [{"learning_rate": rate} for rate in (3e-3, 1e-3, 6e-3)],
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


def assess(model: Any, data: images.Images) -> dict[str, Any]:
    auc = roc_auc_score(data.test_classes, model.transform(data.test)[:, 0])
    return {
        "errors": analysis.prefix_errors(model, data.test)["model"].to_numpy(),
        "auc": max(auc, 1 - auc),
        "modes": analysis.modes(model, data.train),
    }


def run(data: images.Images, name: str, settings: Settings, seed: int, epochs: int) -> Any:
    network = convolutional(data.shape, 2 * K if name == "BetaVAE" else K, seed)
    training = {"epochs": epochs, "batch_size": 64, "validation_fraction": 0.03} | settings
    model = MODELS[name](K, network=network, random_state=seed, **training)
    return assess(model.fit(data.train), data)


def trial_loss(data: images.Images, name: str, settings: Settings) -> float:
    return float(1 - run(data, name, settings, 100, TRIAL_EPOCHS)["auc"])


def main(arguments: Sequence[str] | None = None) -> None:
    experiment = Experiment("digits", __doc__)
    experiment.parser.add_argument("data", type=Path, nargs="?", help=f"MNIST: {images.FORMS}")
    options = experiment.parse(arguments)
    if options.data is None and not options.quick:
        experiment.parser.error("the full size needs MNIST's path")
    data = images.load(options.data) if options.data else images.small_digits()
    data = data.of_classes(1, 2).first(200 if options.quick else None)

    chosen = experiment.tune(functools.partial(trial_loss, data), CANDIDATES)
    epochs = 1 if options.quick else EPOCHS
    cases = [(data, name, chosen[name], seed, epochs) for name in MODELS for seed in range(SEEDS)]
    runs = experiment.run(run, cases)
    results = {name: runs[i * SEEDS : (i + 1) * SEEDS] for i, name in enumerate(MODELS)}
    results["PCA"] = [assess(LinearODIN(K, random_state=s).fit(data.train), data) for s in (0, 1)]

    rows, figure = [], Figure((12, 7), layout="constrained")
    left, right = figure.subfigures(1, 2)
    curves, strips = left.subplots(), right.subplots(len(results))
    for place, (name, runs) in enumerate(results.items()):
        errors, auc, modes = ([run[key] for run in runs] for key in runs[0])
        rows.append(
            {
                "model": name,
                "mean test error, by prefix": figures(np.mean(errors, 0), ".4f"),
                "first latent's AUC": f"{np.mean(auc):.4f} ({span(auc, '.4f')})",
                "agreement of modes": figures(least_agreement(modes), ".4f"),
            }
        )
        lines = curves.plot(range(1, K + 1), np.transpose(errors), "o-", color=f"C{place}")
        lines[0].set_label(name)
        plots.modes(modes[0], image_shape=data.shape, ax=strips[place]).set(title=name)
    curves.set(xlabel="latents used", ylabel="test mean squared error")
    curves.legend()
    experiment.table(f"Digits 1 and 2, {SEEDS} runs of {epochs} epochs", rows)
    experiment.finish(figure)


if __name__ == "__main__":
    main()
