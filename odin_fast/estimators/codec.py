"""The module inside a fitted model: preprocessing, encoder and decoder."""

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
Pair = tuple[nn.Module, nn.Module]


class Codec(nn.Module):
    """Maps spectra to latents and any prefix of them back, in the user's units."""

    signs: Tensor
    units: Tensor | None  # offsets, then the triangular map that puts anchors in their own units

    def __init__(
        self,
        preprocessing: Preprocessing,
        encoder: nn.Module,
        decoder: nn.Module,
        k: int,
        *,
        in_units: bool = False,
    ) -> None:
        super().__init__()
        self.preprocessing = preprocessing
        self.encoder, self.decoder = encoder.float(), decoder.float()
        self.register_buffer("signs", torch.ones(k))
        identity = nn.functional.pad(torch.eye(k, dtype=torch.float64), (0, 0, 1, 0))
        self.register_buffer("units", identity if in_units else None)

    @property
    def is_ensemble(self) -> bool:
        return isinstance(self.decoder, Ensemble)

    def forward(self, x: Tensor) -> Tensor:
        inputs = self.preprocessing(x)
        # Clamps and ReLUs could hide an infinity; the product with 0 turns it into NaN.
        latents: Tensor = self.encoder(inputs) * self.signs + 0 * inputs.sum(1, keepdim=True)
        return latents if self.units is None else self.units[0] + latents @ self.units[1:]

    def decode(self, latents: Tensor) -> Tensor:
        length = latents.shape[1]
        if self.units is not None:
            offset, mixing = self.units[0, :length], self.units[1 : length + 1, :length]
            latents = torch.linalg.solve_triangular(
                mixing, latents - offset, upper=True, left=False
            )
        latents = latents * self.signs[:length]
        if not self.is_ensemble:
            latents = nn.functional.pad(latents, (0, len(self.signs) - length))
        return self.preprocessing.inverse(self.decoder(latents))


def built(network: Network, width: int, k: int, outputs: int | None = None) -> Pair:
    """A new encoder, of k outputs unless told otherwise, and a new decoder."""
    if isinstance(network, MLP | Conv):
        return network.encoder(width, outputs or k), network.decoder(width, k)
    encoder, decoder = (copy.deepcopy(module).float().cpu() for module in network)
    _check_shape("encoder", encoder, width, outputs or k)
    _check_shape("decoder", decoder, k, width)
    return encoder, decoder


def ensemble_of(network: Network, width: int, k: int) -> Pair:
    assert isinstance(network, MLP | Conv)
    encoder = network.encoder(width, k)
    return encoder, Ensemble(network.decoder(width, length) for length in range(1, k + 1))


def with_linear_path(
    encoder: nn.Module, decoder: nn.Module, width: int, k: int, *, stiefel: bool, untied: bool
) -> Pair:
    """Makes the networks corrections, at first of zero, to one linear model."""
    axes: nn.Module = FixedAxes(width, k)
    if stiefel:
        from odin_fast.linear.stiefel import StiefelLinear

        axes = StiefelLinear(width, k)
    path = LinearPath(axes, width, k, untied=untied)

    def corrected(decoder: nn.Module, length: int) -> nn.Module:
        return CorrectedDecoder(path, start_at_zero(decoder, torch.ones(2, length)))

    encoder = CorrectedEncoder(path, start_at_zero(encoder, torch.ones(2, width)))
    if isinstance(decoder, Ensemble):
        return encoder, Ensemble(corrected(member, j + 1) for j, member in enumerate(decoder))
    return encoder, corrected(decoder, k)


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


def _check_shape(name: str, module: nn.Module, inputs: int, outputs: int) -> None:
    rule = f"the network's {name} must map (N, {inputs}) to (N, {outputs})"
    try:
        with torch.no_grad():
            shape = tuple(module.eval()(torch.zeros(2, inputs)).shape)
    except RuntimeError as error:
        raise ValueError(f"{rule}, but it failed: {error}") from error
    if shape != (2, outputs):
        raise ValueError(f"{rule}, but for N=2 it gave {shape}")
