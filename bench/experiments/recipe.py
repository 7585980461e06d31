"""The manual's recipes for a model of your own: plain, with the penalty, and tethered.

The weights were chosen on other images than the test's, which are scored. "Overlap" is the root
mean square correlation between different latents.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor, nn
from torch.nn import functional as F

from bench.experiments import images
from bench.experiments.common import Array, Experiment, least_agreement, span
from odin_fast.functional import prefix_mask
from odin_fast.linear import Tethered
from odin_fast.nn import OrthogonalityPenalty

RECIPES = "the mask alone", "with the penalty", "tethered"
HIDDEN, BATCH_SIZE, EPOCHS = 256, 128, 4


class Outcome(NamedTuple):
    error: float  # the mean on the test images, from all k latents
    latents: Array  # (k, images), centred


def run(data: images.Images, k: int, recipe: str, seed: int) -> Outcome:
    torch.manual_seed(seed)
    train, test, n = torch.tensor(data.train), torch.tensor(data.test), data.train.shape[1]
    encoder = nn.Sequential(nn.Linear(n, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, k))
    decoder = nn.Sequential(nn.Linear(k, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, n))
    tethered = Tethered(encoder, decoder, train, k) if recipe == "tethered" else None
    penalty = OrthogonalityPenalty(k)

    def masked(batch: Tensor) -> Tensor:
        z = encoder(batch)
        error = F.mse_loss(decoder(z * prefix_mask(z)), batch)
        return error + 0.1 * penalty(z) if recipe == "with the penalty" else error

    optimiser = torch.optim.Adam([*encoder.parameters(), *decoder.parameters()], fused=True)
    for _ in range(EPOCHS):
        for rows in torch.randperm(len(train)).split(BATCH_SIZE):
            optimiser.zero_grad()
            (tethered or masked)(train[rows]).backward()
            optimiser.step()
    with torch.no_grad():
        encode, decode = (tethered.encode, tethered.decode) if tethered else (encoder, decoder)
        return Outcome(
            F.mse_loss(decode(z := encode(test)), test).item(), (z - z.mean(0)).T.numpy()
        )


def overlap(latents: Array) -> float:
    return np.sqrt(np.mean(np.corrcoef(latents)[np.triu_indices(len(latents), 1)] ** 2))


def main(arguments: Sequence[str] | None = None) -> None:
    experiment = Experiment("recipe", __doc__)
    images.offer_mnist(experiment)
    experiment.offer_validation()
    options = experiment.parse(arguments)
    data = images.given_mnist(experiment)
    data = data.for_validation() if options.validation else data
    counts, seeds = ((8,), 2) if options.quick else ((8, 64), 3)

    rows, figure = [], Figure((4 * len(counts), 3), layout="constrained")
    for k, ax in zip(counts, figure.subplots(1, len(counts), squeeze=False)[0], strict=True):
        for recipe in RECIPES:
            cases = [(data, k, recipe, seed) for seed in range(seeds)]
            errors, latents = zip(*experiment.run(run, cases), strict=True)
            agreement = least_agreement(latents)
            rows.append(
                {"k": str(k), "recipe": recipe, "error": f"{np.mean(errors):.4f}"}
                | {"overlap": f"{np.mean([overlap(z) for z in latents]):.3f}"}
                | {"between seeds": span(agreement)}
            )
            ax.plot(np.arange(k) + 1, agreement, ".-", label=recipe)
        ax.set(xlabel="latent", ylabel="least correlation between seeds", ylim=(0, 1.02))
    ax.legend()
    experiment.table("The recipes", rows)
    experiment.finish(figure)


if __name__ == "__main__":
    main()
