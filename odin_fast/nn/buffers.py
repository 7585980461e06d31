"""A module whose buffers do not follow its weights into a half type."""

from collections.abc import Callable
from typing import Self

import torch
from torch import Tensor, nn


class WithExactBuffers(nn.Module):
    """Its own float64 buffers move with it, but stay float64: running sums would be ruined."""

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        before = dict(self.named_buffers(recurse=False))
        super()._apply(fn, recurse)
        for name, old in before.items():
            new = self.get_buffer(name)
            if old.dtype == torch.float64 != new.dtype:
                setattr(self, name, old.to(new.device))
        return self
