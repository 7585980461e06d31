"""Gives a refit the signs of an earlier model."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from odin_fast.model.limits import Cloud
from odin_fast.model.model import Model
from odin_fast.rows.source import Rows

_MOST_ROWS = 1024


def signs_like(
    earlier: Model, rows: Rows, encode: Callable[[Tensor, Tensor | None], Tensor]
) -> Tensor:
    """What makes each new latent rise with the earlier one of its number, over some of `rows`."""
    some = rows.sample(_MOST_ROWS), rows.sample_given(_MOST_ROWS)
    before, latents = earlier.encode(*some), encode(*some)
    signs, shared = torch.ones_like(latents[0]), min(latents.shape[1], before.shape[1])
    agreement = ((before - before.mean(0))[:, :shared] * latents[:, :shared]).sum(0)
    signs[:shared] = torch.where(agreement < 0, -1, 1)
    return signs


def signed_like(earlier: Model, rows: Rows, model: Model, leave: Sequence[int]) -> Model:
    assert model.limits is not None
    signs, cloud = signs_like(earlier, rows, model.encode), model.limits.cloud
    signs[list(leave)] = 1
    turned = Cloud(cloud.mean * signs.numpy(), cloud.covariance * np.outer(*[signs.numpy()] * 2))
    codec = model.codec.with_signs(model.codec.signs * signs)
    return replace(model, codec=codec, limits=model.limits._replace(cloud=turned))
