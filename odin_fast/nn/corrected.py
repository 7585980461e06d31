"""Networks that add a learned correction to a linear model, and the ensemble of k decoders."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from odin_fast.functional import prefix_decode
from odin_fast.nn import prefixes
from odin_fast.nn.dense import evaluate, product
from odin_fast.ops.networks import Inputs

# A correction sees its inputs only this many standard deviations out. Past that, where it has had
# no data, it stops growing and the linear path carries on alone.
REACH = 6.0


class FixedAxes(nn.Module):
    weight: Tensor

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        self.register_buffer("weight", weight.to(torch.float32, copy=True).contiguous())


class Scales(NamedTuple):
    """What makes a correction to a linear model well conditioned."""

    spread: Tensor  # (k,) of the data along each axis; 0 for an axis that holds nothing
    inverse_spread: Tensor
    latent_gain: Tensor
    input_scale: Tensor  # (n,)
    output_gain: Tensor

    @staticmethod
    def neutral(n: int, k: int) -> "Scales":
        return Scales(*(torch.ones(size) for size in (k, k, k, n, n)))


class LinearPath(nn.Module):
    """A linear model. Its axes are orthonormal and serve both ways, unless it has `readers`."""

    spread: Tensor
    inverse_spread: Tensor
    latent_gain: Tensor
    input_scale: Tensor
    output_gain: Tensor
    strength: Tensor  # the share of each correction that is applied
    readers: Tensor | None

    def __init__(self, axes: nn.Module, scales: Scales, readers: Tensor | None = None) -> None:
        super().__init__()
        self.axes = axes
        for name, values in scales._asdict().items():
            self.register_buffer(name, values.float())
        self.register_buffer("strength", torch.ones(()))
        self.register_buffer("readers", None if readers is None else readers.float())

    @property
    def weight(self) -> Tensor:
        weight = self.axes.weight
        assert isinstance(weight, Tensor)
        return weight

    def encoding(self) -> Tensor:
        """(k, n)"""
        return (self.weight * self.inverse_spread if self.readers is None else self.readers).T

    def decoding(self) -> Tensor:
        """(n, k)"""
        return self.weight * self.spread


class CorrectedEncoder(nn.Module):
    def __init__(self, path: LinearPath, correction: nn.Module) -> None:
        super().__init__()
        self.path, self.correction = path, correction

    def forward(self, x: Tensor) -> Tensor:
        return torch.add(*self.parts(x))

    def parts(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The linear latents, and the change to them."""
        change = evaluate(self.correction, x, Inputs(gain=self.path.input_scale, reach=REACH))
        return product(x, self.path.encoding()), self.path.strength * self.path.latent_gain * change


class CorrectedDecoder(prefixes.PrefixAware):
    def __init__(self, path: LinearPath, correction: nn.Module) -> None:
        super().__init__()
        self.path, self.correction = path, correction

    def forward(self, z: Tensor) -> Tensor:
        linear = product(z, self.path.decoding()[:, : z.shape[1]])
        return self._corrected(linear, evaluate(self.correction, z, Inputs(reach=REACH)))

    def decode_prefixes(self, z: Tensor, lengths: Sequence[int]) -> Tensor:
        with torch.autocast(z.device.type, enabled=False):
            if len(lengths) == z.shape[1]:
                linear = prefix_decode(z, self.path.decoding()).decodings
            else:
                masked = prefixes.masked(z, lengths)
                linear = product(masked.flatten(0, 1), self.path.decoding())
                linear = linear.unflatten(0, masked.shape[:2])
        layers = prefixes.layers_of(self.correction)
        change = prefixes.decode_prefixes(layers, z.clamp(-REACH, REACH), lengths)
        return self._corrected(linear, change)

    def factor(self, lengths: Sequence[int]) -> prefixes.Factored | None:
        """The linear path joins the correction's last layer as k more hidden units."""
        inner, gain = prefixes.factor(self.correction, lengths), self._gain()
        if inner is None or torch.is_autocast_enabled(gain.device.type):
            return None

        def hidden(z: Tensor) -> Tensor:
            return torch.cat([inner.hidden(z.clamp(-REACH, REACH)), prefixes.masked(z, lengths)], 2)

        weight = torch.cat([gain[:, None] * inner.weight, self.path.decoding()], 1)
        return prefixes.Factored(hidden, weight, None if inner.bias is None else gain * inner.bias)

    def _gain(self) -> Tensor:
        return self.path.strength * self.path.output_gain

    def _corrected(self, linear: Tensor, change: Tensor) -> Tensor:
        return torch.addcmul(linear, self._gain(), change.to(linear.dtype))


class Ensemble(nn.ModuleList, prefixes.PrefixAware):
    """The paper's other design: decoder j takes the first j latents, and shares nothing."""

    def forward(self, z: Tensor) -> Tensor:
        decoded: Tensor = self[z.shape[1] - 1](z)
        return decoded

    def decode_prefixes(self, z: Tensor, lengths: Sequence[int]) -> Tensor:
        return torch.stack([self(z[:, :length]) for length in lengths])


def start_at_zero(encoder: nn.Module, decoder: nn.Module) -> None:
    """Makes the corrections start as none at all, by zeroing their last layers. Where the two share
    weights that would silence both for good, so their strength is trained up from 0 instead."""
    assert isinstance(encoder, CorrectedEncoder)
    path, members = encoder.path, [*decoder] if isinstance(decoder, Ensemble) else [decoder]
    if set(encoder.correction.parameters()) & set(
        members[0].get_submodule("correction").parameters()
    ):
        path.strength = nn.Parameter(torch.zeros_like(path.strength))
        return
    width, k = path.weight.shape
    sizes = [width, *range(k + 1 - len(members), k + 1)]
    for corrected, inputs in zip([encoder, *members], sizes, strict=True):
        _zero_last_layer(corrected.get_submodule("correction"), inputs)


@torch.no_grad()
def _zero_last_layer(network: nn.Module, inputs: int) -> None:
    owners = [module for module in network.modules() if list(module.parameters(recurse=False))]
    for parameter in owners[-1].parameters(recurse=False) if owners else ():
        parameter.zero_()
    if network.eval()(torch.ones(2, inputs, dtype=torch.float32)).any():
        raise ValueError(
            "a network that corrects a linear path must give zero once its last layer is "
            "zeroed; for one that ends in a sigmoid or the like, use init='random'"
        )
    network.train()
