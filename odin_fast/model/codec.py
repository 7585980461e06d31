"""The networks of a model: from rows in their own units to latents, and back."""

import contextlib
import copy
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from odin_fast.data import randomness
from odin_fast.nn import MLP, Conv, prefixes
from odin_fast.nn.closed_form import ClosedForm
from odin_fast.nn.corrected import (
    CorrectedDecoder,
    CorrectedEncoder,
    Ensemble,
    LinearPath,
    start_at_zero,
)
from odin_fast.nn.dense import dense_layers, evaluate, product
from odin_fast.nn.gaussian import Gaussian

Network = MLP | Conv | tuple[nn.Module, nn.Module]
Pair = tuple[nn.Module, nn.Module]


class Codec(nn.Module):
    """A prefix is decoded by its closed form, which is kept under its length, or by `decoder`."""

    signs: Tensor
    units: Tensor | None  # offsets, then the triangular map that puts anchors in their own units

    def __init__(
        self, encoder: nn.Module, decoder: nn.Module, signs: Tensor, units: Tensor | None = None
    ) -> None:
        super().__init__()
        self.encoder, self.decoder = encoder, decoder
        self.register_buffer("signs", signs)
        self.register_buffer("units", units)
        self.closed_forms: Any = nn.ModuleDict()

    @staticmethod
    def untrained(
        encoder: nn.Module, decoder: nn.Module, k: int, units: Tensor | None = None
    ) -> "Codec":
        return Codec(encoder.float(), decoder.float(), torch.ones(k, dtype=torch.float32), units)

    def with_decoders(self, decoders: Sequence[ClosedForm | None]) -> "Codec":
        """One that shares our networks. None leaves a prefix to the network."""
        codec = Codec(self.encoder, self.decoder, self.signs, self.units)
        codec.closed_forms.update({str(j): d for j, d in enumerate(decoders, 1) if d is not None})
        return codec

    def straightened(self, is_linear: Sequence[bool]) -> "Codec":
        """Of a codec with a closed form for every prefix: these lose their bends."""
        pairs = zip(self.closed_forms.values(), is_linear, strict=True)
        return self.with_decoders([ClosedForm(d.patterns) if flag else d for d, flag in pairs])

    def with_signs(self, signs: Tensor) -> "Codec":
        codec = Codec(self.encoder, self.decoder, signs, self.units)
        codec.closed_forms = self.closed_forms
        return codec

    def decoder_names(self) -> list[str]:
        solved = {int(length): decoder.name for length, decoder in self.closed_forms.items()}
        return [solved.get(length, "network") for length in range(1, len(self.signs) + 1)]

    @property
    def path(self) -> LinearPath:
        assert isinstance(self.encoder, CorrectedEncoder)
        return self.encoder.path

    def linear_decoders(self) -> list[ClosedForm]:
        patterns = self.path.decoding().detach().T.contiguous()
        return [ClosedForm(patterns[: j + 1].clone()) for j in range(len(patterns))]

    @property
    def is_dense(self) -> bool:
        """Whether the networks are plain stacks of dense layers, which need little memory a row."""
        encoder = self.encoder
        if isinstance(encoder, Gaussian):
            return dense_layers(encoder.network) is not None
        if isinstance(encoder, CorrectedEncoder):
            return dense_layers(encoder.correction) is not None
        return isinstance(encoder, Rescale) or dense_layers(encoder) is not None

    def encode(self, inputs: Tensor) -> Tensor:
        """The latents, which are not finite wherever a row was not."""
        # Clamps and ReLUs could hide an infinity; the product with 0 turns it into NaN.
        latents = evaluate(self.encoder, inputs) * self.signs + 0 * inputs.sum(1, keepdim=True)
        return latents if self.units is None else self.units[0] + product(latents, self.units[1:].T)

    def decode(self, latents: Tensor) -> Tensor:
        """From all the latents, or the first few."""
        length = latents.shape[1]
        if self.units is not None:
            offset, mixing = self.units[0, :length], self.units[1 : length + 1, :length]
            latents = torch.linalg.solve_triangular(
                mixing, latents - offset, upper=True, left=False
            )
        latents = latents * self.signs[:length]
        if not self.closed_forms or isinstance(self.decoder, Ensemble) or latents[:, -1].all():
            return self._decode_prefix(latents)
        # As for one shared decoder, latents that are masked with zeros count as left out.
        lengths = ((latents != 0) * torch.arange(1, length + 1, device=latents.device)).amax(1)
        decoded = latents.new_empty(len(latents), len(self.path.weight))
        for own in lengths.unique().tolist():
            decoded[lengths == own] = self._decode_prefix(latents[lengths == own, : max(own, 1)])
        return decoded

    def _decode_prefix(self, z: Tensor) -> Tensor:
        if str(z.shape[1]) in self.closed_forms:
            parts = z.split(512 if z.is_cpu else 2**16)  # a row has a value for every bump
            return torch.cat([*map(self.closed_forms[str(z.shape[1])], parts)])
        if not isinstance(self.decoder, Ensemble):
            z = nn.functional.pad(z, (0, len(self.signs) - z.shape[1]))
        return evaluate(self.decoder, z)

    def round_trips(self, inputs: Tensor) -> Tensor:
        """(k, N, width): each row, decoded from each prefix of its own latents."""
        z, lengths = evaluate(self.encoder, inputs), range(1, len(self.signs) + 1)
        if self.closed_forms or isinstance(self.decoder, Ensemble):
            return torch.stack([self._decode_prefix(z[:, :length]) for length in lengths])
        masked = prefixes.masked(z, lengths)
        return evaluate(self.decoder, masked.flatten(0, 1)).unflatten(0, masked.shape[:2])


class Rescale(nn.Module):
    """All the network that PCA has."""

    gains: Tensor

    def __init__(self, gains: Tensor) -> None:
        super().__init__()
        self.register_buffer("gains", gains)

    def forward(self, values: Tensor) -> Tensor:
        return values * self.gains


def is_foreign(network: Network) -> bool:
    """Whether it may hold a user's code, as a subclass of ours may."""
    return type(network) not in (MLP, Conv)


@contextlib.contextmanager
def seeded(network: Network, seed: int) -> Iterator[None]:
    """In here, building the network depends on `seed` alone, and disturbs no other thread."""
    with randomness.for_foreign_code(is_foreign(network), (seed,)), randomness.InitialWeights(seed):
        yield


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


def correcting(path: LinearPath, encoder: nn.Module, decoder: nn.Module) -> Pair:
    """Makes the networks corrections, at first of zero, to one linear model."""
    width, k = path.weight.shape

    def corrected(decoder: nn.Module, length: int) -> nn.Module:
        return CorrectedDecoder(path, start_at_zero(decoder.float(), length))

    encoder = CorrectedEncoder(path, start_at_zero(encoder.float(), width))
    if isinstance(decoder, Ensemble):
        return encoder, Ensemble(corrected(member, j + 1) for j, member in enumerate(decoder))
    return encoder, corrected(decoder, k)


def ends_in_sigmoid(network: Network, k: int) -> bool:
    """A user's decoder is judged by what it does: however large the latents, it stays in [0, 1]."""
    if isinstance(network, MLP | Conv):
        return network.sigmoid
    latents = 100 * torch.randn(64, k, generator=torch.Generator().manual_seed(0))
    try:
        with torch.no_grad(), seeded(network, 0):
            outputs = copy.deepcopy(network[1]).float().cpu().eval()(latents.float())
    except RuntimeError:
        return False  # a wrong shape, which building the model explains
    return bool(outputs.min() >= 0 and 0.25 < outputs.max() <= 1)


def _check_shape(name: str, module: nn.Module, inputs: int, outputs: int) -> None:
    rule = f"the network's {name} must map (N, {inputs}) to (N, {outputs})"
    try:
        with torch.no_grad():
            shape = tuple(module.eval()(torch.zeros(2, inputs, dtype=torch.float32)).shape)
    except RuntimeError as error:
        raise ValueError(f"{rule}, but it failed: {error}") from error
    if shape != (2, outputs):
        raise ValueError(f"{rule}, but for N=2 it gave {shape}")
