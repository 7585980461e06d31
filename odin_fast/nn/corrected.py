"""Networks that add a learned correction to a linear model, and the ensemble of k decoders."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from odin_fast.functional import prefix_decode
from odin_fast.nn import prefixes

# A correction sees its inputs only this many standard deviations out. Past that, where it has had
# no data, it stops growing and the linear path carries on alone.
_REACH = 6.0


class FixedAxes(nn.Module):
    weight: Tensor

    def __init__(self, n_features: int, n_components: int) -> None:
        super().__init__()
        self.register_buffer("weight", torch.eye(n_features, n_components))


class LinearPath(nn.Module):
    """A linear model, and the scales that make a correction to it well conditioned.

    Its axes are orthonormal and serve both ways, unless it is `untied` and encodes by `readers`.
    """

    spread: Tensor  # of the data along each axis; 0 for an axis that holds nothing
    inverse_spread: Tensor
    input_scale: Tensor
    latent_gain: Tensor
    output_gain: Tensor
    strength: Tensor  # the share of each correction that is applied outside training
    readers: Tensor | None

    def __init__(
        self, axes: nn.Module, n_features: int, n_components: int, *, untied: bool = False
    ) -> None:
        super().__init__()
        self.axes = axes
        for name in ("spread", "inverse_spread", "latent_gain"):
            self.register_buffer(name, torch.ones(n_components))
        for name in ("input_scale", "output_gain"):
            self.register_buffer(name, torch.ones(n_features))
        self.register_buffer("strength", torch.ones(()))
        self.register_buffer("readers", torch.zeros(n_features, n_components) if untied else None)

    def encode(self, x: Tensor) -> Tensor:
        return x @ (self.weight * self.inverse_spread if self.readers is None else self.readers)

    def applied(self, gain: Tensor) -> Tensor:
        return gain if self.training else self.strength * gain

    @property
    def weight(self) -> Tensor:
        weight = self.axes.weight
        assert isinstance(weight, Tensor)
        return weight


class CorrectedEncoder(nn.Module):
    def __init__(self, path: LinearPath, correction: nn.Module) -> None:
        super().__init__()
        self.path, self.correction = path, correction

    def forward(self, x: Tensor) -> Tensor:
        return torch.add(*self.parts(x))

    def parts(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The linear latents, and the change to them."""
        with torch.autocast(x.device.type, enabled=False):  # half precision would bury weak axes
            linear = self.path.encode(x)
        change = self.correction((x * self.path.input_scale).clamp(-_REACH, _REACH))
        return linear, self.path.applied(self.path.latent_gain) * change


class CorrectedDecoder(nn.Module):
    def __init__(self, path: LinearPath, correction: nn.Module) -> None:
        super().__init__()
        self.path, self.correction = path, correction

    def forward(self, z: Tensor) -> Tensor:
        with torch.autocast(z.device.type, enabled=False):
            linear = z @ self._linear_weight()[:, : z.shape[1]].T
        return self._corrected(linear, self.correction(z.clamp(-_REACH, _REACH)))

    def decode_prefixes(self, z: Tensor, lengths: Sequence[int]) -> Tensor:
        with torch.autocast(z.device.type, enabled=False):
            if len(lengths) == z.shape[1]:
                linear = prefix_decode(z, self._linear_weight()).decodings
            else:
                linear = prefixes.masked(z, lengths) @ self._linear_weight().T
        layers = prefixes.layers_of(self.correction)
        change = prefixes.decode_prefixes(layers, z.clamp(-_REACH, _REACH), lengths)
        return self._corrected(linear, change)

    def factor(self, lengths: Sequence[int]) -> prefixes.Factored | None:
        """The linear path joins the correction's last layer as k more hidden units."""
        inner, gain = prefixes.factor(self.correction, lengths), self._gain()
        if inner is None or torch.is_autocast_enabled(gain.device.type):
            return None

        def hidden(z: Tensor) -> Tensor:
            return torch.cat(
                [inner.hidden(z.clamp(-_REACH, _REACH)), prefixes.masked(z, lengths)], 2
            )

        weight = torch.cat([gain[:, None] * inner.weight, self._linear_weight()], 1)
        return prefixes.Factored(hidden, weight, None if inner.bias is None else gain * inner.bias)

    def _gain(self) -> Tensor:
        return self.path.applied(self.path.output_gain)

    def _linear_weight(self) -> Tensor:
        return self.path.weight * self.path.spread

    def _corrected(self, linear: Tensor, change: Tensor) -> Tensor:
        return torch.addcmul(linear, self._gain(), change.to(linear.dtype))


class Ensemble(nn.ModuleList):
    """The paper's other design: decoder j takes the first j latents, and shares nothing."""

    def forward(self, z: Tensor) -> Tensor:
        decoded: Tensor = self[z.shape[1] - 1](z)
        return decoded

    def decode_prefixes(self, z: Tensor, lengths: Sequence[int]) -> Tensor:
        return torch.stack([self(z[:, :length]) for length in lengths])


def start_at_zero(network: nn.Module, example: Tensor) -> nn.Module:
    """Zeroes the last layer, so that the correction starts as none at all."""
    owners = [module for module in network.modules() if list(module.parameters(recurse=False))]
    with torch.no_grad():
        for parameter in owners[-1].parameters(recurse=False) if owners else ():
            parameter.zero_()
        if network.eval()(example).any():
            raise ValueError(
                "a network that corrects a linear path must give zero once its last layer is "
                "zeroed; for one that ends in a sigmoid or the like, use init='random'"
            )
    return network.train()
