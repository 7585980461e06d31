"""The module inside a fitted `ODIN`: preprocessing, encoder and decoder."""

import copy

import torch
from torch import Tensor, nn

from odin_fast.data.preprocessing import Preprocessing
from odin_fast.nn import MLP, Conv
from odin_fast.nn.corrected import (
    CorrectedDecoder,
    CorrectedEncoder,
    Ensemble,
    FixedAxes,
    LinearPath,
    start_at_zero,
)

Network = MLP | Conv | tuple[nn.Module, nn.Module]


class Autoencoder(nn.Module):
    """Maps spectra to latents and any prefix of them back, in the user's units."""

    signs: Tensor

    def __init__(
        self,
        preprocessing: Preprocessing,
        network: Network,
        k: int,
        *,
        linear_path: bool,
        stiefel: bool,
        ensemble: bool,
    ) -> None:
        super().__init__()
        width = preprocessing.width
        lengths = range(1, k + 1) if ensemble else [k]
        if isinstance(network, MLP | Conv):
            encoder: nn.Module = network.encoder(width, k)
            decoders: list[nn.Module] = [network.decoder(width, length) for length in lengths]
        else:
            encoder, *decoders = (copy.deepcopy(module).float().cpu() for module in network)
            _check_shape("encoder", encoder, width, k)
            _check_shape("decoder", decoders[0], k, width)

        if linear_path or stiefel:
            path = LinearPath(_axes(width, k, stiefel), width, k)
            encoder = CorrectedEncoder(path, start_at_zero(encoder, torch.ones(2, width)))
            decoders = [
                CorrectedDecoder(path, start_at_zero(decoder, torch.ones(2, length)))
                for decoder, length in zip(decoders, lengths, strict=True)
            ]
        self.preprocessing, self.encoder = preprocessing, encoder.float()
        self.decoder = (Ensemble(decoders) if ensemble else decoders[0]).float()
        self.register_buffer("signs", torch.ones(k))

    def forward(self, x: Tensor) -> Tensor:
        inputs = self.preprocessing(x)
        # Clamps and ReLUs could hide an infinity; the product with 0 turns it into NaN.
        latents: Tensor = self.encoder(inputs) * self.signs + 0 * inputs.sum(1, keepdim=True)
        return latents

    def decode(self, latents: Tensor) -> Tensor:
        length = latents.shape[1]
        latents = latents * self.signs[:length]
        if not isinstance(self.decoder, Ensemble):
            latents = nn.functional.pad(latents, (0, len(self.signs) - length))
        return self.preprocessing.inverse(self.decoder(latents))


def ends_in_sigmoid(network: Network, k: int) -> bool:
    """A user's decoder is judged by what it does: however large the latents, it stays in [0, 1]."""
    if isinstance(network, MLP | Conv):
        return network.sigmoid
    latents = 100 * torch.randn(64, k, generator=torch.Generator().manual_seed(0))
    try:
        with torch.no_grad():
            outputs = copy.deepcopy(network[1]).float().cpu().eval()(latents.float())
    except RuntimeError:
        return False  # a wrong shape, which building the model explains
    return bool(outputs.min() >= 0 and 0.25 < outputs.max() <= 1)


def _axes(width: int, k: int, stiefel: bool) -> nn.Module:
    if not stiefel:
        return FixedAxes(width, k)
    from odin_fast.linear.stiefel import StiefelLinear

    return StiefelLinear(width, k)


def _check_shape(name: str, module: nn.Module, inputs: int, outputs: int) -> None:
    rule = f"the network's {name} must map (N, {inputs}) to (N, {outputs})"
    try:
        with torch.no_grad():
            shape = tuple(module.eval()(torch.zeros(2, inputs)).shape)
    except RuntimeError as error:
        raise ValueError(f"{rule}, but it failed: {error}") from error
    if shape != (2, outputs):
        raise ValueError(f"{rule}, but for N=2 it gave {shape}")
