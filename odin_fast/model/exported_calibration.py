"""A calibration as a module of stock torch operations, to export."""

import torch
from torch import Tensor, nn

from odin_fast.model.blend import Blend
from odin_fast.model.exported_steps import as_modules
from odin_fast.preprocessing.chain import Chain


class Predicting(nn.Module):
    """Maps raw rows to predictions. The blends stay in float64, as a smooth function is a small
    difference between large terms."""

    def __init__(
        self, chain: Chain, blends: list[Blend], last: nn.Module, dtype: torch.dtype
    ) -> None:
        super().__init__()
        with torch.inference_mode(False):
            self.steps = nn.Sequential(*as_modules(chain, 0, dtype)).to(dtype)
            self.blends = nn.ModuleList(map(_Blending, blends))
        self.last, self.dtype = last, dtype
        self.eval()

    def forward(self, x: Tensor) -> Tensor:
        x = self.steps(x.to(self.dtype))
        outputs: Tensor = self.last(torch.cat([blend(x) for blend in self.blends], 1))
        return outputs.to(self.dtype)


class _Blending(nn.Module):
    def __init__(self, blend: Blend) -> None:
        super().__init__()
        for name, values in blend._asdict().items():
            self.register_buffer(name, values.clone(memory_format=torch.contiguous_format))

    def forward(self, x: Tensor) -> Tensor:
        return Blend(*map(self.get_buffer, Blend._fields)).predict(x)
