"""Trains a TopK sparse autoencoder whose first 64, 256 and 1,024 latents each work on their own.

The data are simulated: each row adds up a few of 1,024 directions, some far more often than others.
Trained on all its latents at once, the model scatters the common directions among them. With nested
sizes it puts those first, so one model serves at every size.
"""

import argparse

import torch
from torch import Tensor, nn

from odin_fast.functional import prefix_errors
from odin_fast.nn import PrefixLinear

CHANNELS, SIZES, ACTIVE, BATCH = 128, [64, 256, 1024], 8, 512


class SparseAutoencoder(nn.Module):
    def __init__(self, sizes: list[int]) -> None:
        super().__init__()
        self.encoder = nn.Linear(CHANNELS, sizes[-1])
        self.decoder = PrefixLinear(sizes[-1], CHANNELS, sizes=sizes)
        with torch.no_grad():
            self.decoder.weight.copy_(self.encoder.weight.T)

    def forward(self, x: Tensor) -> Tensor:
        """The latents, of which only the largest few of each row are not 0."""
        scores = self.encoder(x)
        values, places = scores.topk(ACTIVE, sorted=False)
        return torch.zeros_like(scores).scatter(1, places, values.relu())


def simulated(directions: Tensor, rows: int) -> Tensor:
    """Direction i comes with a chance in proportion to 1 / i."""
    chances = 1 / torch.arange(1.0, len(directions) + 1)
    chosen = torch.multinomial(chances, rows * ACTIVE, replacement=True).view(rows, ACTIVE)
    return (directions[chosen] * (0.5 + torch.rand(rows, ACTIVE, 1))).sum(1)


def trained(sizes: list[int], directions: Tensor, steps: int) -> SparseAutoencoder:
    model = SparseAutoencoder(sizes)
    optimiser = torch.optim.Adam(model.parameters(), lr=3e-3, fused=True)
    for _ in range(steps):
        x = simulated(directions, BATCH)
        loss = model.decoder.errors(x, model(x)).mean() / x.numel()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    return model


def main(steps: int) -> None:
    torch.manual_seed(0)
    directions = nn.functional.normalize(torch.randn(SIZES[-1], CHANNELS))
    fresh = simulated(directions, 4096)
    print(f"The share of fresh rows' variance that the first {SIZES} latents leave:")
    for name, sizes in (("all at once", SIZES[-1:]), ("nested", SIZES)):
        model = trained(sizes, directions, steps).requires_grad_(False)
        weight, bias = model.decoder.weight, model.decoder.bias
        errors = prefix_errors(fresh, model(fresh), weight, bias, sizes=SIZES)
        shares = errors / (fresh - fresh.mean(0)).square().sum()
        print(f"{name:>12}:", *(f"{share:.2f}" for share in shares))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1500)
    main(parser.parse_args().steps)
