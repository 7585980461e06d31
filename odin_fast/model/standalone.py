"""A fitted model as a module of stock torch operations, to fine-tune or to export."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from odin_fast.model.codec import Codec, Rescale, linear_layer
from odin_fast.model.exported_steps import Completing, Conditioning, as_modules
from odin_fast.model.model import Model
from odin_fast.nn.closed_form import Innovations
from odin_fast.nn.corrected import REACH, CorrectedDecoder, CorrectedEncoder, Ensemble
from odin_fast.nn.gaussian import Gaussian
from odin_fast.nn.layers import FastLinear
from odin_fast.preprocessing.chain import Chain


class Standalone(nn.Module):
    """Maps raw rows to latents. `decode` maps any prefix of those to preprocessed rows.

    `encoder` and `decoder` are modules too, so each can be exported on its own. `given` is as for
    `transform`; or, as an exported graph needs it, a tensor with a column for each variable, in
    which a class is its place among the sorted names.
    """

    def __init__(self, encoder: nn.Module, decoder: nn.Module) -> None:
        super().__init__()
        self.encoder, self.decoder = encoder, decoder

    def forward(self, x: Tensor, given: Any = None, weights: Tensor | None = None) -> Tensor:
        latents: Tensor = self.encoder(x, given, weights)
        return latents

    def decode(self, z: Tensor, given: Any = None) -> Tensor:
        rows: Tensor = self.decoder(z, given)
        return rows


def standalone(model: Model, chain: Chain, dtype: torch.dtype) -> Standalone:
    """It shares nothing with the model. Its weights are parameters, and its units are buffers."""
    affine, codec, k = model.affine, model.codec, model.n_components
    mean, unit = affine.mean, affine.scale * affine.unit
    offset, mixing = mean.new_zeros(k), codec.signs.diag()
    if codec.units is not None:
        offset, mixing = codec.units[0], mixing @ codec.units[1:]
    # A large mean comes off in two parts, so that rounding it to `dtype` loses nothing.
    coarse = mean.to(dtype).double()
    steps = as_modules(chain, k, dtype)
    before: list[nn.Module] = [_WithoutOwnMean()] * affine.remove_mean
    before += [_Affine(-coarse, 1 / unit, (coarse - mean) / unit)]
    after: list[nn.Module] = [_Affine(torch.zeros_like(mean), unit, mean)]
    if affine.basis is not None:
        before.append(linear_layer(affine.basis.T))
        after.insert(0, linear_layer(affine.basis))
    encoder = _Encoder(*steps, *before, _plain(codec.encoder), _IntoUnits(offset, mixing)).to(dtype)
    decoder = _Decoder(from_prefix := _FromPrefix(offset, mixing, codec), *after).to(dtype)
    # These stay in float64, as a weak latent is a small difference between large bumps.
    if innovations := copy.deepcopy(codec.innovations):
        encoder.insert(-1, innovations)
        from_prefix.innovations = innovations
    if conditions := chain.conditions:
        conditioning = Conditioning(
            conditions._replace(effects=model.as_decoded(conditions.effects))
        )
        encoder.insert(len(steps), conditioning)
        decoder.append(conditioning)
    return Standalone(encoder, decoder).requires_grad_().eval()


class _Encoder(nn.Sequential):
    def forward(self, x: Tensor, given: Any = None, weights: Tensor | None = None) -> Tensor:
        given = _columns(self, given, x)
        if weights is not None and not isinstance(self[0], Completing):
            raise ValueError("the fit had no gaps or weights, so its module takes none")
        for layer in self:
            if isinstance(layer, Completing):
                x = layer(x, weights, given)
            elif isinstance(layer, Conditioning):
                given, effect = layer(given, x)
                x = x - effect
            else:
                x = layer(x, given) if isinstance(layer, Innovations) else layer(x)
        return x


class _Decoder(nn.Sequential):
    def forward(self, z: Tensor, given: Any = None) -> Tensor:
        from_prefix, *layers = self
        given = _columns(self, given, z)
        given, effect = (None, None) if given is None else layers.pop()(given, z)
        rows: Tensor = from_prefix(z, given)
        for layer in layers:
            rows = layer(rows)
        return rows if effect is None else rows + effect


def _columns(layers: nn.Sequential, given: Any, like: Tensor) -> Tensor | None:
    for layer in layers:
        if isinstance(layer, Conditioning):
            return layer.columns(given, like)
    if given is not None:
        raise ValueError("the fit had no given variables, so its module takes none")
    return None


def _plain(part: nn.Module) -> nn.Module:
    if isinstance(part, Ensemble):
        return Ensemble(map(_plain, part))
    if isinstance(part, Gaussian):
        return nn.Sequential(_plain(part.network), _FirstHalf())
    if isinstance(part, CorrectedEncoder):
        path = part.path
        return _Corrected(path.encoding(), path.input_scale, part, path.latent_gain)
    if isinstance(part, CorrectedDecoder):
        path = part.path
        return _Corrected(path.decoding(), torch.ones_like(path.spread), part, path.output_gain)
    if isinstance(part, Rescale):
        return Rescale(part.gains.clone())
    part = copy.deepcopy(part)
    for layer in part.modules():
        if type(layer) is FastLinear:
            layer.__class__ = nn.Linear  # type: ignore[assignment]
    return part


class _Fixed(nn.Module):
    def __init__(self, **buffers: Tensor) -> None:
        super().__init__()
        for name, values in buffers.items():
            self.register_buffer(name, values.clone(memory_format=torch.contiguous_format))


class _Affine(_Fixed):
    before: Tensor
    gain: Tensor
    after: Tensor

    def __init__(self, before: Tensor, gain: Tensor, after: Tensor) -> None:
        super().__init__(before=before, gain=gain, after=after)

    def forward(self, x: Tensor) -> Tensor:
        return (x + self.before) * self.gain + self.after


class _WithoutOwnMean(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        x = x - x.mean(-1, keepdim=True)
        return x - x.mean(-1, keepdim=True)  # what rounding left of a large one


class _FirstHalf(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x[:, : x.shape[1] // 2]


class _Corrected(_Fixed):
    """A member of an ensemble takes fewer inputs than its linear path has."""

    scale: Tensor
    gain: Tensor

    def __init__(
        self, weight: Tensor, scale: Tensor, part: CorrectedEncoder | CorrectedDecoder, gain: Tensor
    ) -> None:
        super().__init__(scale=scale, gain=part.path.strength * gain)
        self.linear, self.correction = linear_layer(weight), _plain(part.correction)

    def forward(self, x: Tensor) -> Tensor:
        width = x.shape[1]
        change: Tensor = self.correction((x * self.scale[:width]).clamp(-REACH, REACH))
        return x @ self.linear.weight[:, :width].T + self.gain * change


class _IntoUnits(_Fixed):
    offset: Tensor
    mixing: Tensor

    def __init__(self, offset: Tensor, mixing: Tensor) -> None:
        super().__init__(offset=offset, mixing=mixing)

    def forward(self, z: Tensor) -> Tensor:
        return self.offset + z @ self.mixing


class _FromPrefix(_Fixed):
    """The mixing is triangular, so a corner of its inverse undoes it for any prefix."""

    offset: Tensor
    unmixing: Tensor

    def __init__(self, offset: Tensor, mixing: Tensor, codec: Codec) -> None:
        super().__init__(offset=offset, unmixing=mixing.inverse())
        self.closed_forms = copy.deepcopy(codec.closed_forms)
        self.innovations: Any = None
        is_needed = "network" in codec.decoder_names()
        self.network: Any = (
            _plain(codec.decoder) if codec.decoder is not None and is_needed else None
        )

    def forward(self, z: Tensor, given: Tensor | None) -> Tensor:
        length, k = z.shape[1], len(self.offset)
        if length > k:
            raise ValueError(f"z has {length} latents, but the model has {k}")
        z = (z - self.offset[:length]) @ self.unmixing[:length, :length]
        if self.innovations is not None:
            z = self.innovations.coordinates(z, given)
        if str(length) in self.closed_forms:
            decoded: Tensor = self.closed_forms[str(length)](z, given)
        else:
            padding = 0 if isinstance(self.network, Ensemble) else k - length
            decoded = self.network(nn.functional.pad(z, (0, padding)))
        return decoded
