"""Running any decoder on every prefix, by the cheapest route that its structure allows."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from odin_fast.functional import prefix_decode
from odin_fast.nn.layers import FastLinear, fast_linear
from odin_fast.ops import tracing

_POINTWISE = (
    *(nn.ReLU, nn.LeakyReLU, nn.ELU, nn.GELU, nn.SiLU, nn.Softplus, nn.Tanh, nn.Sigmoid),
    *(nn.Dropout, nn.Identity),
)


class Factored(NamedTuple):
    """A decoder that ends in a linear layer."""

    hidden: Callable[[Tensor], Tensor]  # (N, k) latents to that layer's (P, N, h) inputs
    weight: Tensor
    bias: Tensor | None


class PrefixAware(nn.Module):
    """A decoder that knows a cheaper way to its prefixes than masking the latents."""

    def decode_prefixes(self, z: Tensor, lengths: Sequence[int]) -> Tensor:
        raise NotImplementedError

    def factor(self, lengths: Sequence[int]) -> Factored | None:
        return None


def is_plain(module: nn.Module, *types: type) -> bool:
    """Whether we know all that `module` does. A subclass or a hook could do anything."""
    hooks = (
        *(module._forward_hooks, module._forward_pre_hooks),
        *(module._backward_hooks, module._backward_pre_hooks),
    )
    return type(module) in types and not any(hooks) and "forward" not in vars(module)


def holds_all_it_uses(module: nn.Module) -> bool:
    """Whether its parameters are surely all that it can send a gradient to. Code of a user's own
    may reach others, such as an encoder's weights."""
    return all(
        type(part).__module__.startswith(("torch.nn.modules.", "odin_fast."))
        and is_plain(part, type(part))
        and not any(
            isinstance(value, Tensor) and value.requires_grad
            for value in (*vars(part).values(), *part._buffers.values())
        )
        for part in module.modules()
    )


def is_linear(module: nn.Module) -> bool:
    return is_plain(module, nn.Linear, FastLinear)


def is_pointwise(module: nn.Module) -> bool:
    """Whether it surely acts on each vector along the last dimension alone."""
    return all(is_linear(layer) or is_plain(layer, *_POINTWISE) for layer in layers_of(module))


def batch_norms(module: nn.Module) -> list[nn.modules.batchnorm._BatchNorm]:
    return [m for m in module.modules() if isinstance(m, nn.modules.batchnorm._BatchNorm)]


def mixes_rows(module: nn.Module) -> bool:
    return any(norm.training or norm.running_mean is None for norm in batch_norms(module))


def layers_of(module: nn.Module) -> list[Any]:
    if is_plain(module, nn.Sequential):
        assert isinstance(module, nn.Sequential)
        return [layer for child in module for layer in layers_of(child)]
    return [module]


def decode_prefixes(layers: list[Any], z: Tensor, lengths: Sequence[int]) -> Tensor:
    """(P, N, ...): the layers' output for each of P prefix lengths, given in rising order."""
    (rows, k), (first, *rest) = z.shape, layers
    if isinstance(first, PrefixAware):
        out = first.decode_prefixes(z, lengths)
    elif is_linear(first):
        relu, sizes = bool(rest) and is_plain(rest[0], nn.ReLU), as_sizes(lengths, k)
        out = prefix_decode(z, first.weight, first.bias, relu=relu, sizes=sizes).decodings
        rest = rest[relu:]
    else:
        out, rest = masked(z, lengths), layers

    def run(values: Tensor) -> Tensor:
        for layer in rest:
            values = layer(values)
        return one_tensor(values)

    # Each prefix has batch statistics of its own, as in the paper. And export cannot prove that a
    # batch of any size, once merged with the prefixes, parts from them again. The copy is for
    # layers that work in place.
    if any(map(mixes_rows, rest)) or tracing.is_exporting():
        return torch.stack([run(prefix.clone()) for prefix in out.unbind()])
    return run(out.flatten(0, 1)).unflatten(0, (len(lengths), rows))


def one_tensor(decoded: object) -> Tensor:
    if not isinstance(decoded, Tensor):
        raise TypeError(
            f"the decoder must return one tensor, not a {type(decoded).__name__}; for any other, "
            "call it yourself on `z * prefix_mask(z)`"
        )
    return decoded


def as_sizes(lengths: Sequence[int], k: int) -> Sequence[int] | None:
    return None if len(lengths) == k else lengths


def masked(z: Tensor, lengths: Sequence[int]) -> Tensor:
    if len(lengths) == (k := z.shape[1]):
        return z * z.new_ones(k, k).tril()[:, None]
    return torch.stack([nn.functional.pad(z[:, :length], (0, k - length)) for length in lengths])


def factor(decoder: nn.Module, lengths: Sequence[int]) -> Factored | None:
    if isinstance(decoder, PrefixAware):
        return decoder.factor(lengths)
    *body, last = layers_of(decoder)
    if not body or not is_linear(last):
        return None
    return Factored(lambda z: decode_prefixes(body, z, lengths), last.weight, last.bias)


def identity_is_cheaper(prefixes: int, weight: Tensor) -> bool:
    """Compares multiply-adds a row, forward plus backward, with those of decoding every prefix."""
    n, h = weight.shape
    return 2 * prefixes * h * h + 6 * h * n < 3 * prefixes * h * n


def last_layer_errors(
    x: Tensor, hidden: Tensor, weight: Tensor, bias: Tensor | None, weight_gram: Tensor
) -> Tensor:
    """The errors of all P prefixes from one full-width decoding.

    With R the last prefix's residual and E the gap from a prefix's hidden state to the last one,
    its error is |R|^2 + 2 <R A, E> + <E A'A, E>.
    """
    residual = x - fast_linear(hidden[-1], weight, bias)
    pull = fast_linear(residual.to(weight.dtype), weight.T).to(hidden.dtype)
    metric = weight_gram.to(hidden.dtype)
    last = residual.square().sum(dtype=torch.promote_types(residual.dtype, torch.float32))
    if tracing.is_transformed():
        gaps = hidden[-1] - hidden
        return last + ((gaps @ metric + 2 * pull) * gaps).sum((1, 2), dtype=last.dtype)
    return last + _GapErrors.apply(hidden, pull, metric)


class _GapErrors(torch.autograd.Function):
    """<2 pull + E M, E> for each prefix. Autograd would spend three large products; this, two."""

    @staticmethod
    def forward(ctx: Any, hidden: Tensor, pull: Tensor, metric: Tensor) -> Tensor:
        gaps, slopes = _gaps_and_slopes(hidden, pull, metric)
        ctx.save_for_backward(hidden, pull, metric, gaps, slopes)
        real = torch.promote_types(hidden.dtype, torch.float32)
        return (slopes + pull).mul_(gaps).sum((1, 2), dtype=real)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        hidden, pull, metric, gaps, slopes = ctx.saved_tensors
        if torch.is_grad_enabled():  # the saved ones are constants to a second derivative
            gaps, slopes = _gaps_and_slopes(hidden, pull, metric)
        upstream = upstream.to(gaps.dtype)[:, None, None]
        weighted = upstream * gaps
        grad_hidden = -2 * upstream * slopes
        grad_hidden[-1] -= grad_hidden.sum(0)
        grad_metric = fast_linear(weighted.flatten(0, 1).T, gaps.flatten(0, 1).T)
        return grad_hidden, 2 * weighted.sum(0), grad_metric


def _gaps_and_slopes(hidden: Tensor, pull: Tensor, metric: Tensor) -> tuple[Tensor, Tensor]:
    gaps = hidden[-1] - hidden
    return gaps, fast_linear(gaps, metric).add_(pull)
