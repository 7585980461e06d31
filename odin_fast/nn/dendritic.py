"""The dendritic loss of any decoder."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from odin_fast.functional import prefix_errors
from odin_fast.nn import prefixes
from odin_fast.nn.buffers import WithExactBuffers
from odin_fast.nn.chunks import changes_as_it_runs, chunked_loss, is_float16
from odin_fast.nn.layers import widened
from odin_fast.ops import tracing
from odin_fast.ops.networks import Prefixes

Criterion = Callable[..., Tensor]


class _Route(NamedTuple):
    errors: Callable[..., Tensor]  # of a chunk of (x, z, *extras), and then `shared`
    shared: tuple[Tensor, ...]
    chunk_rows: int | None


class DendriticDecoder(WithExactBuffers):
    """Wraps a decoder of (N, k) latents, with the loss that puts them in order of importance.

    A prefix is the first 1, 2, ... k latents, with the rest set to 0. The ODIN paper's "dendritic"
    loss decodes every prefix, and sums their errors against the target `x`.

    Any module works. In an `nn.Sequential`, a first `nn.Linear` (and a ReLU after it) is fused, and
    a last one is applied only once where that is cheaper. A lone `nn.Linear` costs one read of `x`.
    `z` may have any leading dimensions, which `x` shares; the decoder sees them flattened.

    Args:
        weights: the loss's weight on each of the k prefixes; all 1 by default. `loss` does not
            decode a prefix of weight 0, so this also chooses a subset, once and for all. A
            `Parameter` is learned, and then every prefix is decoded.
        criterion: in place of the squared error, a function of (decoded, x, *extras) that gives
            each row's losses unreduced, such as `nn.CrossEntropyLoss(reduction="none")`. The extras
            are any further arguments of `loss` or `errors`, such as a mask, with a row for each.
        sampled: in training mode, `loss` gives each row one prefix, spread evenly over the batch.
            That is an unbiased estimate, for one decoder pass. It is noisy if one prefix makes
            up most of the loss. A decoder with batch normalisation is never sampled.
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
    _active: Tensor

    def __init__(
        self,
        decoder: nn.Module,
        n_components: int,
        *,
        weights: Sequence[float] | Tensor | None = None,
        criterion: Criterion | None = None,
        sampled: bool = False,
        chunk_bytes: int | None = 4 * 2**20,
    ) -> None:
        super().__init__()
        values = _checked_weights(weights, n_components)
        if not (criterion is None or callable(criterion)):
            raise TypeError(f"criterion must be a function or None, got {criterion!r}")
        self.decoder, self.n_components, self.criterion = decoder, n_components, criterion
        self.sampled, self.chunk_bytes = sampled, chunk_bytes
        if isinstance(weights, nn.Parameter):
            self.weights, self._lengths = weights, list(self._every_length())
        else:
            self._lengths = [j + 1 for j, weight in enumerate(values) if weight > 0]
            fixed = torch.tensor(values, dtype=torch.float64)
            self.register_buffer("weights", fixed, persistent=False)
        self.register_buffer("_active", torch.tensor(self._lengths) - 1, persistent=False)
        self._given_weights = values

    def forward(self, z: Tensor) -> Tensor:
        """(k, N, ...): the decoding of every prefix."""
        layers, flat = prefixes.layers_of(self.decoder), self._as_rows(z, z)[1]
        decodings = prefixes.decode_prefixes(layers, flat, self._every_length())
        return decodings.reshape(self.n_components, *z.shape[:-1], *decodings.shape[2:])

    def errors(self, x: Tensor, z: Tensor, *extras: Tensor) -> Tensor:
        """(k,): every prefix's summed error, exact and unweighted."""
        rows = self._as_rows(x, z, *extras)
        errors, shared, chunk_rows = self._route(rows[0], rows[1], self._every_length())
        if chunk_rows is None:
            return errors(*rows, *shared)
        chunks = zip(*(part.split(chunk_rows) for part in rows), strict=True)
        return torch.stack([errors(*chunk, *shared) for chunk in chunks]).sum(0)

    def loss(self, x: Tensor, z: Tensor, *extras: Tensor) -> Tensor:
        """The weighted sum of the errors, in memory that does not grow with k."""
        x, z, *rest = rows = self._as_rows(x, z, *extras)
        weights = self.weights.to(torch.promote_types(z.dtype, torch.float32))
        if self._is_one_read():
            return (self.errors(x, z) * weights).sum()
        if is_sampling(self):
            count = len(self._lengths)
            # The random shift gives every row the same chance of each prefix, in any size of batch.
            turns = torch.randperm(z.shape[0], device=z.device)
            shift = torch.randint(count, (), device=z.device)
            return sampled_loss(self, x, z, (turns + shift) % count, *rest)
        errors, shared, chunk_rows = self._route(x, z, self._lengths)
        return chunked_loss(
            lambda *inputs: (errors(*inputs[:-1]) * inputs[-1]).sum(),
            rows,
            (*shared, weights[self._active]),
            self,
            chunk_rows,
            is_self_contained=self.criterion is None and prefixes.holds_all_it_uses(self.decoder),
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Users may have pickled the whole module with an earlier release."""
        has_criterion = "criterion" in state["_modules"]
        super().__setstate__(state if has_criterion else {"criterion": None, **state})

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """`to_empty` leaves the buffers unset, and no saved state holds them."""
        was_meta = self._active.is_meta
        super()._apply(fn, recurse)
        if was_meta:
            self._active = self._active.new_tensor(self._lengths) - 1
            if "weights" in self._buffers:
                self.weights = self.weights.new_tensor(self._given_weights)
        return self

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        if "weights" in self._parameters:  # which earlier releases did not save
            state.setdefault(f"{prefix}weights", self.weights)
        super()._load_from_state_dict(state, prefix, *rest)

    def _is_one_read(self) -> bool:
        return self.criterion is None and prefixes.is_linear(self.decoder)

    def _route(self, x: Tensor, z: Tensor, lengths: Sequence[int]) -> _Route:
        decoder, layers = self.decoder, prefixes.layers_of(self.decoder)
        if self._is_one_read():
            (linear,) = layers
            return _Route(lambda x, z: prefix_errors(x, z, linear.weight, linear.bias), (), None)

        # The identity is for squared errors, and its sums of squares would overflow float16.
        may_factor = self.criterion is None and x.ndim == 2 and not is_float16(z)
        factored = prefixes.factor(decoder, lengths) if may_factor else None
        linears = [m for m in decoder.modules() if isinstance(m, nn.Linear)]
        widths = [m.in_features for m in linears]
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

        if (
            self.chunk_bytes is None
            or prefixes.mixes_rows(decoder)
            or changes_as_it_runs(decoder)
            or tracing.is_exporting()
        ):
            return _Route(errors, shared, None)
        budget = self.chunk_bytes * (32 if x.is_cuda else 1)
        row_bytes = len(lengths) * max(widths) * max(x.element_size(), z.element_size())
        return _Route(errors, shared, max(1, budget // row_bytes))

    def _by_row(self, decodings: Tensor, x: Tensor, *extras: Tensor) -> Tensor:
        """(P, N) errors, in float32 or better."""
        if self.criterion is None:
            if decodings.shape[1:] != x.shape:
                raise ValueError(
                    f"x has shape {tuple(x.shape)}, but the decoder gives "
                    f"{tuple(decodings.shape[1:])}"
                )
            losses = (decodings - widened(x)).square()
        else:
            x = widened(x) if x.is_floating_point() else x
            losses = torch.stack([self.criterion(d, x, *extras) for d in widened(decodings)])
            if losses.shape[:2] != decodings.shape[:2]:  # a mean would differ from chunk to chunk
                raise ValueError(
                    f"the criterion must give the losses of each of the {x.shape[0]} rows, as with "
                    f"reduction='none', but it gave shape {tuple(losses.shape[1:])}"
                )
        return losses.flatten(2).sum(2) if losses.ndim > 2 else losses

    def _every_length(self) -> range:
        return range(1, self.n_components + 1)

    def _as_rows(self, x: Tensor, z: Tensor, *extras: Tensor) -> list[Tensor]:
        """With the dimensions that lead in `z` made into one."""
        count = z.ndim - 1
        if z.shape[-1:] != (self.n_components,) or z.shape[:-1] != x.shape[:count]:
            wanted = (*x.shape[: max(count, 0)], self.n_components)
            raise ValueError(f"z must have shape {wanted}, got {tuple(z.shape)}")
        if extras and self.criterion is None:
            raise TypeError("arguments after z are for a criterion, and there is none")
        for extra in extras:
            if extra.shape[:count] != z.shape[:-1]:
                raise ValueError(
                    f"each argument after z must have a row for each of z's {tuple(z.shape[:-1])}, "
                    f"got shape {tuple(extra.shape)}"
                )
        return [part.flatten(0, count - 1) if count else part[None] for part in (x, z, *extras)]


def is_sampling(decoder: DendriticDecoder) -> bool:
    """Never with a lone linear layer, which gives all its squared errors for the price of one. Nor
    with batch statistics, which would mix the prefixes, unless there is only one."""
    if not (decoder.sampled and decoder.training) or decoder._is_one_read():
        return False
    return len(decoder._lengths) == 1 or not prefixes.mixes_rows(decoder.decoder)


def turns_by_weight(weights: Tensor) -> Tensor:
    """Under 2k prefixes to draw from, in which one of m times the mean weight comes m times.

    Drawn as seldom as the others, it would rest most of the gradient on a few rows.
    """
    is_active = weights > 0
    return torch.repeat_interleave((weights / weights[is_active].mean()).long().maximum(is_active))


def prefix_choices(
    decoder: DendriticDecoder, dtype: torch.dtype, turns: Tensor | None = None
) -> Prefixes:
    """The prefixes that a row may be given, weighted so that an even draw is unbiased.

    `turns` lists them, and by default has each one once.
    """
    drawn = decoder._active if turns is None else turns
    masks = torch.arange(decoder.n_components, device=drawn.device) <= drawn[:, None]
    weights = len(drawn) * decoder.weights[drawn]
    if turns is not None:
        weights = weights / (turns == turns[:, None]).sum(1)
    return Prefixes(masks.to(dtype), weights.to(dtype))


def sampled_loss(
    decoder: DendriticDecoder,
    x: Tensor,
    z: Tensor,
    choices: Tensor,
    *extras: Tensor,
    turns: Tensor | None = None,
) -> Tensor:
    """Each row's error at its own choice among the `prefix_choices`."""
    masks, weights = prefix_choices(decoder, torch.promote_types(z.dtype, torch.float32), turns)
    decoded = decoder.decoder(z * masks[choices].to(z.dtype))
    return (decoder._by_row(decoded[None], x, *extras)[0] * weights[choices]).sum()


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
    values = [1.0] * count if weights is None else [float(w) for w in weights]
    if len(values) != count or not all(0 <= w < math.inf for w in values) or not any(values):
        raise ValueError(
            f"weights must be {count} finite numbers, none negative and not all zero, got {values}"
        )
    return values
