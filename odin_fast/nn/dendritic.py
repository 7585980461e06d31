"""The dendritic loss of any decoder."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from odin_fast.functional import checked_sizes, checked_weights, prefix_errors, prefix_mask
from odin_fast.nn import prefixes
from odin_fast.nn.buffers import WithExactBuffers
from odin_fast.nn.chunks import changes_as_it_runs, chunked_loss, is_float16
from odin_fast.nn.layers import widened
from odin_fast.ops import tracing

Criterion = Callable[..., Tensor]


class _Route(NamedTuple):
    errors: Callable[..., Tensor]  # of a chunk of (x, z, *extras), and then `shared`
    shared: tuple[Tensor, ...]
    chunk_rows: int | None


class DendriticDecoder(WithExactBuffers):
    """Wraps a decoder of (N, ..., k) latents, with the loss that puts them in order of importance.

    A prefix is the first 1, 2, ... k latents, with the rest set to 0. The ODIN paper's "dendritic"
    loss decodes every prefix, and sums their errors against the target `x`.

    Any module that returns one tensor works, and every method passes further keywords on to it.
    Plain (N, k) latents are N samples, and their prefixes run as one batch. In an `nn.Sequential`,
    a first `nn.Linear` is then fused, and a last one is applied only once where that is cheaper.
    With more dimensions or with keywords, it and any criterion see the shapes that you gave.

    Layers with hooks are never fused. With batch normalisation, the exact loss calls the decoder
    once for each prefix, as in the paper. Each chunk of rows is decoded again in the backward pass
    if there are hooks, a layer class of your own, float16, keywords or a criterion.

    Args:
        sizes: the lengths of the prefixes, rising, such as `[64, 256, 4096]`; by default 1 to k.
            Time and memory follow their number.
        weights: the loss's weight on each of those; all 1 by default. `loss` does not decode a
            prefix given a weight of 0. A `Parameter` is learned, and then all are decoded.
        criterion: in place of the squared error, a function of (decoded, x, *extras) that gives
            each row's losses unreduced, such as `nn.CrossEntropyLoss(reduction="none")`. The extras
            are any further arguments of `loss` or `errors`, such as a mask, with a row for each.
        sampled: in training mode, `loss` decodes one prefix of each sample, from `prefix_mask`.
            That is an unbiased estimate, for one decoder pass. Batch normalisation then takes its
            statistics over the mixed prefixes.
        chunk_bytes: the size that a linear layer's activations or the decodings may reach before
            the rows are taken in chunks; lower it for convolutions with many filters. It is 32
            times this on a GPU. None never chunks, which a second derivative needs.

    Example:
        >>> import torch
        >>> from odin_fast.nn import DendriticDecoder
        >>> decoder = DendriticDecoder(torch.nn.Identity(), n_components=3)
        >>> x = z = torch.tensor([[3.0, 2.0, 1.0]])
        >>> decoder.errors(x, z).tolist(), decoder.loss(x, z).item()
        ([5.0, 1.0, 0.0], 6.0)
    """

    weights: Tensor
    _sizes: Tensor
    _active: Tensor  # the places of those that count in the loss

    def __init__(
        self,
        decoder: nn.Module,
        n_components: int,
        *,
        sizes: Sequence[int] | None = None,
        weights: Sequence[float] | Tensor | None = None,
        criterion: Criterion | None = None,
        sampled: bool = False,
        chunk_bytes: int | None = 4 * 2**20,
    ) -> None:
        super().__init__()
        self.sizes = checked_sizes(sizes, n_components) or tuple(range(1, n_components + 1))
        self._given_weights = _checked_weights(weights, len(self.sizes))
        if not (criterion is None or callable(criterion)):
            raise TypeError(f"criterion must be a function or None, got {criterion!r}")
        self.decoder, self.n_components, self.criterion = decoder, n_components, criterion
        self.sampled, self.chunk_bytes = sampled, chunk_bytes
        if isinstance(weights, nn.Parameter):
            self.weights = weights
        self._set_buffers(None)

    def forward(
        self,
        z: Tensor,
        *,
        size: int | None = None,
        target: Tensor | None = None,
        extras: Sequence[Tensor] = (),
        **arguments: Any,
    ) -> Tensor:
        """(prefixes, N, ...): the decoding of each prefix.

        Args:
            size: decode only the prefix of this length, as (N, ...). `z` needs no later latents.
            target, extras: give `loss(target, z, *extras)` instead. `DistributedDataParallel` and
                other wrappers see only what goes through this call.
        """
        if target is not None:
            if size is not None:
                raise TypeError("give a size to decode, or a target for the loss, but not both")
            return self.loss(target, z, *extras, **arguments)
        lengths, k = self.sizes, self.n_components
        if size is not None:
            lengths = checked_sizes([size], min(k, z.shape[-1])) or ()
            z = nn.functional.pad(z, (0, k - z.shape[-1])) if z.shape[-1] < k else z
        if self._keeps_shape(z, arguments):
            decodings = torch.stack(
                [self._decoded(z * self._mask(z, n), arguments) for n in lengths]
            )
        else:
            layers, flat = prefixes.layers_of(self.decoder), self._as_rows(z, z)[1]
            decodings = prefixes.decode_prefixes(layers, flat, lengths)
            decodings = decodings.reshape(len(lengths), *z.shape[:-1], *decodings.shape[2:])
        return decodings if size is None else decodings[0]

    def errors(self, x: Tensor, z: Tensor, *extras: Tensor, **arguments: Any) -> Tensor:
        """Each prefix's summed error, exact and unweighted."""
        if self._keeps_shape(z, arguments):
            return self._in_turn(self._sizes, x, z, *extras, **arguments)
        rows = self._as_rows(x, z, *extras)
        errors, shared, chunk_rows = self._route(rows[0], rows[1], self.sizes)
        if chunk_rows is None:
            return errors(*rows, *shared)
        chunks = zip(*(part.split(chunk_rows) for part in rows), strict=True)
        return torch.stack([errors(*chunk, *shared) for chunk in chunks]).sum(0)

    def loss(self, x: Tensor, z: Tensor, *extras: Tensor, **arguments: Any) -> Tensor:
        """The weighted sum of the errors, in memory that does not grow with k."""
        keeps_shape = self._keeps_shape(z, arguments)
        x, z, *rest = rows = [x, z, *extras] if keeps_shape else self._as_rows(x, z, *extras)
        weights = self.weights[self._active].to(torch.promote_types(z.dtype, torch.float32))
        if is_sampling(self):
            return self._sampled_loss(weights, x, z, *rest, **arguments)
        if not keeps_shape and self._is_one_read():
            return (self._route(x, z, self._lengths).errors(x, z) * weights).sum()
        holds_all = self.criterion is None and prefixes.holds_all_it_uses(self.decoder)
        if keeps_shape:  # so the chunks are of prefixes
            return chunked_loss(
                lambda sizes, own, *given: (self._in_turn(sizes, *given, **arguments) * own).sum(),
                (self._sizes[self._active], weights),
                rows,
                self,
                self._chunk_size(max(x.numel(), z.numel()), x, z),
                is_self_contained=holds_all and not arguments,
            )
        errors, shared, chunk_rows = self._route(x, z, self._lengths)
        return chunked_loss(
            lambda *inputs: (errors(*inputs[:-1]) * inputs[-1]).sum(),
            rows,
            (*shared, weights),
            self,
            chunk_rows,
            is_self_contained=holds_all,
        )

    def _set_buffers(self, device: torch.device | None) -> None:
        values, is_learned = self._given_weights, "weights" in self._parameters
        active = [place for place, weight in enumerate(values) if weight > 0 or is_learned]
        self._lengths = tuple(self.sizes[place] for place in active)
        for name, numbers in (("_sizes", self.sizes), ("_active", active)):
            self.register_buffer(name, torch.tensor(numbers, device=device), persistent=False)
        if not is_learned:
            fixed = torch.tensor(values, dtype=torch.float64, device=device)
            self.register_buffer("weights", fixed, persistent=False)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """`to_empty` leaves the buffers unset, and no saved state holds them."""
        was_meta = self._active.is_meta
        super()._apply(fn, recurse)
        if was_meta:
            self._set_buffers(self._active.device)
        return self

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        if "weights" in self._parameters:  # which earlier releases did not save
            state.setdefault(f"{prefix}weights", self.weights)
        super()._load_from_state_dict(state, prefix, *rest)

    def _is_one_read(self) -> bool:
        return self.criterion is None and prefixes.is_linear(self.decoder)

    def _keeps_shape(self, z: Tensor, arguments: dict[str, Any]) -> bool:
        """Or else the decoder and the criterion may be given any rows in any batch."""
        if arguments or z.ndim <= 2:
            return bool(arguments)
        return self.criterion is not None or not prefixes.is_pointwise(self.decoder)

    def _sampled_loss(
        self, weights: Tensor, x: Tensor, z: Tensor, /, *extras: Tensor, **arguments: Any
    ) -> Tensor:
        """A heavy prefix is drawn in proportion. A light one is drawn no less than the mean, as a
        small weight often goes with a large error."""
        self._check_width(z)
        sizes, places = weights.detach().abs() + 1e-30, self._sizes[self._active] - 1
        chances = sizes.maximum(sizes.mean())
        spread = weights.new_zeros(2, self.n_components)
        spread[:, places] = torch.stack([chances, weights * chances.sum() / chances])
        mask = prefix_mask(z, weights=spread[0])
        factors = spread[1][torch.atleast_2d(mask).flatten(1).count_nonzero(1) - 1]
        return (self._masked_errors(x, z, mask, *extras, **arguments) * factors).sum()

    def _in_turn(
        self, sizes: Tensor, x: Tensor, z: Tensor, /, *extras: Tensor, **arguments: Any
    ) -> Tensor:
        masks = (self._mask(z, size) for size in sizes.unbind())
        return torch.stack(
            [self._masked_errors(x, z, m, *extras, **arguments).sum() for m in masks]
        )

    def _mask(self, z: Tensor, size: Tensor | int) -> Tensor:
        self._check_width(z)
        return torch.arange(self.n_components, device=z.device) < size

    def _masked_errors(
        self, x: Tensor, z: Tensor, mask: Tensor, /, *extras: Tensor, **arguments: Any
    ) -> Tensor:
        """(N,), from one call of the decoder."""
        return self._by_row(self._decoded(z * mask, arguments)[None], x, *extras)[0]

    def _decoded(self, z: Tensor, arguments: dict[str, Any]) -> Tensor:
        return prefixes.one_tensor(self.decoder(z, **arguments))

    def _route(self, x: Tensor, z: Tensor, lengths: Sequence[int]) -> _Route:
        decoder, layers = self.decoder, prefixes.layers_of(self.decoder)
        if self._is_one_read():
            (linear,), sizes = layers, prefixes.as_sizes(lengths, self.n_components)
            errors_of = partial(prefix_errors, weight=linear.weight, bias=linear.bias, sizes=sizes)
            return _Route(errors_of, (), None)

        # The identity is for squared errors, and its sums of squares would overflow float16.
        may_factor = self.criterion is None and x.ndim == 2 and not is_float16(z)
        factored = prefixes.factor(decoder, lengths) if may_factor else None
        linears = [m for m in decoder.modules() if isinstance(m, nn.Linear)]
        widths = [m.in_features for m in linears[prefixes.is_linear(layers[0]) :]]
        shared: tuple[Tensor, ...] = ()
        if factored and prefixes.identity_is_cheaper(len(lengths), factored.weight):
            hidden, weight, bias = factored
            if x.shape[1] != len(weight):
                raise ValueError(
                    f"x has {x.shape[1]} channels, but the decoder gives {len(weight)}"
                )
            widths.append(-(-len(weight) // len(lengths)))  # the one full-width residual
            shared = weight.T @ weight, weight, *([] if bias is None else [bias])

            def errors(x: Tensor, z: Tensor, *rest: Tensor) -> Tensor:
                gram, weight, bias, *_ = *rest, None
                return prefixes.last_layer_errors(x, hidden(z), weight, bias, gram)
        else:
            widths += [math.prod(x.shape[1:]), *(m.out_features for m in linears)]

            def errors(x: Tensor, z: Tensor, *rest: Tensor) -> Tensor:
                return self._by_row(prefixes.decode_prefixes(layers, z, lengths), x, *rest).sum(1)

        return _Route(errors, shared, self._chunk_size(len(lengths) * max(widths), x, z))

    def _chunk_size(self, values: int, x: Tensor, z: Tensor) -> int | None:
        """How many parts of so many values each to take at once."""
        if (
            self.chunk_bytes is None
            or prefixes.mixes_rows(self.decoder)
            or changes_as_it_runs(self.decoder)
            or tracing.is_exporting()
        ):
            return None
        budget = self.chunk_bytes * (32 if x.is_cuda else 1)
        return max(1, budget // max(1, values * max(x.element_size(), z.element_size())))

    def _by_row(self, decodings: Tensor, x: Tensor, *extras: Tensor) -> Tensor:
        """(P, N) errors, in float32 or better."""
        if self.criterion is None:
            _refuse_extras(extras)
            if decodings.shape[1:] != x.shape:
                raise ValueError(
                    f"x has shape {tuple(x.shape)}, but the decoder gives "
                    f"{tuple(decodings.shape[1:])}"
                )
            real = torch.promote_types(decodings.dtype, widened(x).dtype)
            targets = x.to(real).expand_as(decodings)
            losses = nn.functional.mse_loss(decodings.to(real), targets, reduction="none")
        else:
            x = widened(x) if x.is_floating_point() else x
            losses = torch.stack([self.criterion(d, x, *extras) for d in widened(decodings)])
            if losses.shape[:2] != decodings.shape[:2]:  # a mean would differ from chunk to chunk
                raise ValueError(
                    f"the criterion must give the losses of each of the {x.shape[0]} rows, as with "
                    f"reduction='none', but it gave shape {tuple(losses.shape[1:])}"
                )
        return losses.flatten(2).sum(2) if losses.ndim > 2 else losses

    def _check_width(self, z: Tensor) -> None:
        if z.shape[-1:] != (self.n_components,):
            wanted = (*z.shape[:-1], self.n_components)
            raise ValueError(f"z must have shape {wanted}, got {tuple(z.shape)}")

    def _as_rows(self, x: Tensor, z: Tensor, *extras: Tensor) -> list[Tensor]:
        """With the dimensions that lead in `z` made into one."""
        count = z.ndim - 1
        if z.shape[-1:] != (self.n_components,) or z.shape[:-1] != x.shape[:count]:
            wanted = (*x.shape[: max(count, 0)], self.n_components)
            raise ValueError(f"z must have shape {wanted}, got {tuple(z.shape)}")
        if self.criterion is None:
            _refuse_extras(extras)
        for extra in extras:
            if extra.shape[:count] != z.shape[:-1]:
                raise ValueError(
                    f"each argument after z must have a row for each of z's {tuple(z.shape[:-1])}, "
                    f"got shape {tuple(extra.shape)}"
                )
        return [part.flatten(0, count - 1) if count else part[None] for part in (x, z, *extras)]


def is_sampling(decoder: DendriticDecoder) -> bool:
    """A lone linear layer gives all its squared errors for about the price of one, unless they
    outnumber its channels."""
    if not (decoder.sampled and decoder.training):
        return False
    layer: Any = decoder.decoder
    return not (decoder._is_one_read() and len(decoder._lengths) <= layer.out_features)


def _refuse_extras(extras: Sequence[Tensor]) -> None:
    if extras:
        raise TypeError(
            "arguments after z are for a criterion, but none is set; the decoder's go by keyword"
        )


def _checked_weights(weights: Sequence[float] | Tensor | None, count: int) -> list[float]:
    if isinstance(weights, Tensor):
        if weights.requires_grad and not isinstance(weights, nn.Parameter):
            raise ValueError(
                "weights that need a gradient must be a Parameter; for ones that you work out at "
                "each step, use `errors(x, z) @ weights`"
            )
        if isinstance(weights, nn.Parameter) and weights.ndim != 1:
            raise ValueError(f"weights must have shape ({count},), got {tuple(weights.shape)}")
        weights = weights.detach()
    return [1.0] * count if weights is None else checked_weights(weights, count)
