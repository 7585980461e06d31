"""The networks of a model: from rows in their own units to latents, and back."""

import contextlib
import copy
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from odin_fast.nn import MLP, Conv, prefixes
from odin_fast.nn.closed_form import ClosedForm, Innovations
from odin_fast.nn.corrected import (
    CorrectedDecoder,
    CorrectedEncoder,
    Ensemble,
    FixedAxes,
    LinearPath,
    Scales,
)
from odin_fast.nn.dense import dense_layers, evaluate, product
from odin_fast.nn.gaussian import Gaussian
from odin_fast.rows import randomness

Network = MLP | Conv | tuple[nn.Module, nn.Module]
Pair = tuple[nn.Module, nn.Module]
_WIDEST_RANGE = 500


class Codec(nn.Module):
    """The encoder's outputs are the latents, or become them through `innovations`. A prefix is
    decoded by its closed form, which is kept under its length, or else by `decoder`. A length of 0
    has one too, where given variables bend the spectra."""

    signs: Tensor
    units: Tensor | None  # offsets, then the triangular map that puts anchors in their own units

    def __init__(
        self,
        encoder: nn.Module,
        decoder: nn.Module | None,
        signs: Tensor,
        units: Tensor | None = None,
        innovations: Innovations | None = None,
        closed_forms: Iterable[ClosedForm | None] = (),
        of_given: ClosedForm | None = None,
    ) -> None:
        super().__init__()
        self.encoder, self.decoder, self.innovations = encoder, decoder, innovations
        self.register_buffer("signs", signs)
        self.register_buffer("units", units)
        self.closed_forms: Any = nn.ModuleDict(
            {str(j): form for j, form in enumerate([of_given, *closed_forms]) if form is not None}
        )

    @staticmethod
    def untrained(
        encoder: nn.Module, decoder: nn.Module, k: int, units: Tensor | None = None
    ) -> "Codec":
        return Codec(encoder.float(), decoder.float(), torch.ones(k, dtype=torch.float32), units)

    def with_decoders(self, decoders: Iterable[ClosedForm | None]) -> "Codec":
        """One that shares our networks. None leaves a prefix to the network."""
        return Codec(self.encoder, self.decoder, self.signs, self.units, self.innovations, decoders)

    def with_signs(self, signs: Tensor) -> "Codec":
        codec = Codec(self.encoder, self.decoder, signs, self.units, self.innovations)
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

    def encode(self, inputs: Tensor, given: Tensor | None = None) -> Tensor:
        """The latents, which are not finite wherever a row was not."""
        # Clamps and ReLUs could hide an infinity; the product with 0 turns it into NaN.
        return self.finish(evaluate(self.encoder, inputs) + 0 * inputs.sum(1, keepdim=True), given)

    def finish(self, outputs: Tensor, given: Tensor | None = None) -> Tensor:
        """From the encoder's outputs to the latents."""
        if self.innovations is not None:
            outputs = self.innovations(outputs.double(), given, natively=True)
        return self.in_units(outputs)

    def in_units(self, latents: Tensor) -> Tensor:
        latents = latents * self.signs
        return latents if self.units is None else self.units[0] + product(latents, self.units[1:].T)

    def decode(self, latents: Tensor, given: Tensor | None = None) -> Tensor:
        """From all the latents, or the first few."""
        length = latents.shape[1]
        if self.units is not None:
            offset, mixing = self.units[0, :length], self.units[1 : length + 1, :length]
            latents = torch.linalg.solve_triangular(
                mixing, latents - offset, upper=True, left=False
            )
        latents = latents * self.signs[:length]
        if self.innovations is not None:
            latents = self.innovations.coordinates(latents, given, natively=True)
        if str(length) in self.closed_forms:
            decoded: Tensor = self.closed_forms[str(length)](latents, given, natively=True)
            return decoded
        return self._by_network(latents)

    def round_trips(self, inputs: Tensor) -> Tensor:
        """(k, N, width): each row, decoded by the network from each prefix of its own latents."""
        z, lengths = evaluate(self.encoder, inputs), range(1, len(self.signs) + 1)
        if isinstance(self.decoder, Ensemble):
            return torch.stack([self._by_network(z[:, :length]) for length in lengths])
        masked = prefixes.masked(z, lengths)
        return self._by_network(masked.flatten(0, 1)).unflatten(0, masked.shape[:2])

    def _by_network(self, z: Tensor) -> Tensor:
        assert self.decoder is not None
        if z.shape[1] < len(self.signs) and not isinstance(self.decoder, Ensemble):
            z = nn.functional.pad(z, (0, len(self.signs) - z.shape[1]))
        return evaluate(self.decoder, z)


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


def built(
    network: Network, width: int, k: int, outputs: int | None = None, *, keeps_ties: bool
) -> Pair:
    """A new encoder, of k outputs unless told otherwise, and a new decoder. Without `keeps_ties`,
    each has its own copy of any weights that they share, so any saved values can be loaded."""
    if isinstance(network, MLP | Conv):
        return network.encoder(width, outputs or k), network.decoder(width, k)
    copies = copy.deepcopy(network) if keeps_ties else map(copy.deepcopy, network)
    encoder, decoder = (module.float().cpu() for module in copies)
    _check_shape("encoder", encoder, width, outputs or k)
    _check_shape("decoder", decoder, k, width)
    return encoder, decoder


def odin_networks(
    network: Network,
    width: int,
    k: int,
    seed: int,
    path: LinearPath | None,
    is_ensemble: bool,
    keeps_ties: bool,
) -> Pair:
    """With a `path`, they are corrections to it."""
    with seeded(network, seed):
        if is_ensemble:
            assert isinstance(network, MLP | Conv)
            encoder: nn.Module = network.encoder(width, k)
            decoder: nn.Module = Ensemble(network.decoder(width, j + 1) for j in range(k))
        else:
            encoder, decoder = built(network, width, k, keeps_ties=keeps_ties)
    encoder, decoder = encoder.float(), decoder.float()
    if path is None:
        return encoder, decoder
    if isinstance(decoder, Ensemble):
        return CorrectedEncoder(path, encoder), Ensemble(CorrectedDecoder(path, d) for d in decoder)
    return CorrectedEncoder(path, encoder), CorrectedDecoder(path, decoder)


def bare_path(width: int, k: int, is_stiefel: bool, seed: int = 0) -> LinearPath:
    """One that knows nothing of the data: to train from a random start, or to load into."""
    axes = stiefel_axes(width, k, seed) if is_stiefel else FixedAxes(torch.eye(width, k))
    return LinearPath(axes, Scales.neutral(width, k))


def stiefel_axes(width: int, k: int, seed: int = 0) -> nn.Module:
    from odin_fast.linear.stiefel import StiefelLinear

    with randomness.InitialWeights(seed):
        return StiefelLinear(width, k)


def linear_layer(weight: Tensor) -> nn.Linear:
    layer = nn.Linear(weight.shape[1], len(weight), bias=False, device="meta")  # draws nothing
    layer.weight = nn.Parameter(weight.detach().clone(memory_format=torch.contiguous_format), False)
    return layer


def tolerates_float32(encoder: nn.Module, innovations: Innovations | None = None) -> bool:
    """Whether float32's rounding of a whole row stays far below the weakest latent."""
    if isinstance(encoder, CorrectedEncoder):
        readers = encoder.path.encoding()
    elif isinstance(encoder, nn.Linear) and innovations is not None:
        readers = encoder.weight
    else:
        return True
    if innovations is not None:
        readers = (innovations.whitening @ innovations.mixing).T @ readers
    return bool(readers.norm(dim=1).max() * readers.shape[1] ** 0.5 < _WIDEST_RANGE)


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
