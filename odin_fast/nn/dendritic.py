"""The dendritic loss of any decoder."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from odin_fast.functional import prefix_errors
from odin_fast.nn import prefixes
from odin_fast.nn.chunks import chunked_loss
from odin_fast.ops.networks import Prefixes


class DendriticDecoder(nn.Module):
    """Wraps a decoder of (N, k) latents, and decodes their zero-padded prefixes.

    Any module works. In an `nn.Sequential`, a first `nn.Linear` (and a ReLU after it) is fused, and
    a last one is applied only once where that is cheaper. A lone `nn.Linear` costs one read of `x`.

    Args:
        weights: the loss's weight on each of the k prefixes; all 1 by default. `loss` does not
            decode a prefix of weight 0, so this also chooses a subset.
        sampled: in training mode, `loss` gives each row one prefix, spread evenly over the batch.
            That is an unbiased estimate, for one decoder pass.
        chunk_bytes: the size that one activation may reach before the rows are taken in chunks. It
            is 32 times this on a GPU. None never chunks, which a second derivative needs.
    """

    weights: Tensor
    _active: Tensor

    def __init__(
        self,
        decoder: nn.Module,
        n_components: int,
        *,
        weights: Sequence[float] | Tensor | None = None,
        sampled: bool = False,
        chunk_bytes: int | None = 4 * 2**20,
    ) -> None:
        super().__init__()
        values = [1.0] * n_components if weights is None else [float(w) for w in weights]
        if (
            len(values) != n_components
            or not all(0 <= w < math.inf for w in values)
            or not any(values)
        ):
            raise ValueError(
                f"weights must be {n_components} finite numbers, none negative and not all zero, "
                f"got {values}"
            )
        self.decoder, self.n_components = decoder, n_components
        self.sampled, self.chunk_bytes = sampled, chunk_bytes
        self._lengths = [j + 1 for j, weight in enumerate(values) if weight > 0]
        self.register_buffer("weights", torch.tensor(values, dtype=torch.float64), persistent=False)
        self.register_buffer("_active", torch.tensor(self._lengths) - 1, persistent=False)

    def forward(self, z: Tensor) -> Tensor:
        """(k, N, ...): the decoding of every prefix."""
        self._check(z, z)
        return prefixes.decode_prefixes(prefixes.layers_of(self.decoder), z, self._every_length())

    def errors(self, x: Tensor, z: Tensor) -> Tensor:
        """(k,): every prefix's summed squared error, exact and unweighted."""
        self._check(x, z)
        errors, shared, chunk_rows = self._route(x, self._every_length())
        chunks = zip(x.split(chunk_rows), z.split(chunk_rows), strict=True)
        return torch.stack([errors(*chunk, *shared) for chunk in chunks]).sum(0)

    def loss(self, x: Tensor, z: Tensor) -> Tensor:
        """The weighted sum of the errors, in memory that does not grow with k."""
        self._check(x, z)
        weights = self.weights.to(torch.promote_types(z.dtype, torch.float32))
        if prefixes.is_linear(self.decoder):
            return (self.errors(x, z) * weights).sum()
        if is_sampling(self):
            count, device = len(self._lengths), z.device
            # The random shift gives every row the same chance of each prefix, in any size of batch.
            turns = torch.randperm(len(z), device=device) + torch.randint(count, (), device=device)
            return sampled_loss(self, x, z, turns % count)
        weights = weights[self._active]
        errors, shared, chunk_rows = self._route(x, self._lengths)
        parameters = list(self.decoder.parameters())
        return chunked_loss(
            lambda *inputs: (errors(*inputs) * weights).sum(),
            (x, z),
            shared,
            parameters,
            chunk_rows,
        )

    def _route(
        self, x: Tensor, lengths: Sequence[int]
    ) -> tuple[Callable[..., Tensor], tuple[Tensor, ...], int]:
        """A function of (x, z, *shared) to the errors, what its chunks share, and their rows."""
        layers, everything = prefixes.layers_of(self.decoder), max(len(x), 1)
        if prefixes.is_linear(self.decoder):
            return prefix_errors, tuple(self.decoder.parameters()), everything

        factored = prefixes.factor(self.decoder, lengths) if x.ndim == 2 else None
        widths = [m.in_features for m in self.decoder.modules() if isinstance(m, nn.Linear)]
        shared: tuple[Tensor, ...] = ()
        if factored and prefixes.identity_is_cheaper(len(lengths), factored.weight):
            hidden, weight, bias = factored
            if x.shape[1] != len(weight):
                raise ValueError(
                    f"x has {x.shape[1]} channels, but the decoder gives {len(weight)}"
                )
            widths.append(-(-len(weight) // len(lengths)))  # the one full-width residual
            shared = weight.T @ weight, weight, *([] if bias is None else [bias])

            def errors(x: Tensor, z: Tensor, *shared: Tensor) -> Tensor:
                gram, weight, bias, *_ = *shared, None
                return prefixes.last_layer_errors(x, hidden(z), weight, bias, gram)
        else:
            widths.append(math.prod(x.shape[1:]))

            def errors(x: Tensor, z: Tensor, *shared: Tensor) -> Tensor:
                return _misses(x, prefixes.decode_prefixes(layers, z, lengths)).square().sum((1, 2))

        if self.chunk_bytes is None or prefixes.mixes_rows(self.decoder):
            return errors, shared, everything
        budget = self.chunk_bytes * (32 if x.is_cuda else 1)
        return errors, shared, max(1, budget // (len(lengths) * max(widths) * x.element_size()))

    def _every_length(self) -> range:
        return range(1, self.n_components + 1)

    def _check(self, x: Tensor, z: Tensor) -> None:
        if z.shape != (len(x), self.n_components):
            raise ValueError(
                f"z must have shape ({len(x)}, {self.n_components}), got {tuple(z.shape)}"
            )


def is_sampling(decoder: DendriticDecoder) -> bool:
    """A lone linear layer gives all its errors for the price of one, so it never samples."""
    return decoder.sampled and decoder.training and not prefixes.is_linear(decoder.decoder)


def prefix_choices(decoder: DendriticDecoder, dtype: torch.dtype) -> Prefixes:
    """The prefixes that a row may be given, weighted so that an even draw is unbiased."""
    active = decoder._active
    masks = torch.arange(decoder.n_components, device=active.device) <= active[:, None]
    return Prefixes(masks.to(dtype), (len(active) * decoder.weights[active]).to(dtype))


def sampled_loss(decoder: DendriticDecoder, x: Tensor, z: Tensor, choices: Tensor) -> Tensor:
    """Each row's error at its own choice among the `prefix_choices`."""
    masks, weights = prefix_choices(decoder, torch.promote_types(z.dtype, torch.float32))
    misses = _misses(x, decoder.decoder(z * masks[choices].to(z.dtype))[None])[0]
    return (misses.square().sum(1) * weights[choices]).sum()


def _misses(x: Tensor, decodings: Tensor) -> Tensor:
    """(P, N, n) differences, in float32 or better."""
    if decodings.shape[1:] != x.shape:
        raise ValueError(
            f"x has shape {tuple(x.shape)}, but the decoder gives {tuple(decodings.shape[1:])}"
        )
    misses = decodings - x.to(torch.promote_types(x.dtype, torch.float32))
    return misses.reshape(*decodings.shape[:2], math.prod(x.shape[1:]))
