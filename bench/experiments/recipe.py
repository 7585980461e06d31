"""The manual's recipe for a model of your own, with and without its penalty."""

from collections.abc import Sequence

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import nn

from bench.experiments import images
from bench.experiments.common import Experiment
from odin_fast.nn import DendriticDecoder, OrthogonalityPenalty

WEIGHTS = {"without the penalty": 0.0, "with it": 0.1}
HIDDEN, BATCH_SIZE, EPOCHS = 256, 128, 4


def run(data: images.Images, k: int, weight: float, seed: int) -> tuple[float, float]:
    """On the test images, the mean error from all k latents, and their RMS correlation."""
    torch.manual_seed(seed)
    train, test, n = torch.tensor(data.train), torch.tensor(data.test), data.train.shape[1]
    encoder = nn.Sequential(nn.Linear(n, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, k))
    network = nn.Sequential(nn.Linear(k, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, n))
    decoder = DendriticDecoder(network, k, sampled=True)
    penalty = OrthogonalityPenalty(k, reduction="mean", momentum=0)
    optimiser = torch.optim.Adam([*encoder.parameters(), *decoder.parameters()], fused=True)
    for _ in range(EPOCHS):
        for rows in torch.randperm(len(train)).split(BATCH_SIZE):
            batch = train[rows]
            z = encoder(batch)
            loss = decoder.loss(batch, z) / (k * batch.numel()) + weight * penalty(z)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
    with torch.no_grad():
        z = encoder(test)
        correlations = torch.corrcoef(z.T)[~torch.eye(k, dtype=torch.bool)]
        error = (network(z) - test).square().mean()
    return error.item(), correlations.square().mean().sqrt().item()


def main(arguments: Sequence[str] | None = None) -> None:
    experiment = Experiment("recipe", __doc__)
    images.offer_mnist(experiment)
    experiment.offer_validation()
    options = experiment.parse(arguments)
    data = images.given_mnist(experiment)
    data = data.for_validation() if options.validation else data
    counts, seeds = ((8,), 1) if options.quick else ((8, 64, 256), 3)

    cases = [(data, k, w, s) for k in counts for w in WEIGHTS.values() for s in range(seeds)]
    results = np.reshape(experiment.run(run, cases), (len(counts), len(WEIGHTS), seeds, 2))
    errors, correlations = results.mean(2).transpose(2, 0, 1)
    rows = [
        {"k": str(k)}
        | {f"error {name}": f"{e:.4f}" for name, e in zip(WEIGHTS, error, strict=True)}
        | {f"correlation {name}": f"{r:.3f}" for name, r in zip(WEIGHTS, correlation, strict=True)}
        for k, error, correlation in zip(counts, errors, correlations, strict=True)
    ]
    experiment.table("The recipe, with and without its penalty", rows)
    figure = Figure((5, 3), layout="constrained")
    ax = figure.subplots()
    ax.semilogx(counts, correlations, ".-", label=list(WEIGHTS))
    ax.set(xlabel="latents", ylabel="root mean square correlation", ylim=0)
    ax.legend()
    experiment.finish(figure)


if __name__ == "__main__":
    main()
