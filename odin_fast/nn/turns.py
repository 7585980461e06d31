"""Sampled prefixes for the estimators' loop, which deals them out in turn and draws none."""

import torch
from torch import Tensor

from odin_fast.nn.dendritic import DendriticDecoder
from odin_fast.ops.networks import Prefixes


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
    masks = torch.arange(decoder.n_components, device=drawn.device) < decoder._sizes[drawn, None]
    weights = len(drawn) * decoder.weights[drawn]
    if turns is not None:
        weights = weights / (turns == turns[:, None]).sum(1)
    return Prefixes(masks.to(dtype), weights.to(dtype))


def loss_at(
    decoder: DendriticDecoder, x: Tensor, z: Tensor, choices: Tensor, turns: Tensor | None
) -> Tensor:
    """Each row's error at its own choice among the `prefix_choices`."""
    masks, weights = prefix_choices(decoder, torch.promote_types(z.dtype, torch.float32), turns)
    return (decoder._masked_errors(x, z, masks[choices].to(z.dtype)) * weights[choices]).sum()
