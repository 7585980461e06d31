"""The encoder of a variational autoencoder."""

from torch import Tensor, nn

from odin_fast.nn.dense import evaluate


class Gaussian(nn.Module):
    """Reads a network's 2k outputs as k means and k log variances. Called, it gives the means."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, x: Tensor) -> Tensor:
        return self.distribution(x)[0]

    def distribution(self, x: Tensor) -> tuple[Tensor, Tensor]:
        mean, log_variance = evaluate(self.network, x).to(x.dtype).chunk(2, 1)
        return mean, log_variance.clamp(-30, 20)
