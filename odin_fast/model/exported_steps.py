"""Preprocessing as stock torch operations."""

import numpy as np
import torch
from torch import Tensor, nn

from odin_fast.preprocessing import SNV, Crop, Exclude, SavitzkyGolay
from odin_fast.preprocessing.chain import Chain
from odin_fast.preprocessing.savitzky_golay import band_of


def as_modules(chain: Chain) -> list[nn.Module]:
    modules: list[nn.Module] = []
    for step, stage in chain.plan():
        if isinstance(step, Crop | Exclude):
            modules.append(_Selection(torch.tensor(stage.sources)))
        elif isinstance(step, SNV):
            modules.append(_Standardised())
        elif isinstance(step, SavitzkyGolay):
            taken, weights, gains = band_of(step, stage.channels)
            modules.append(
                _Filter(
                    *(
                        torch.tensor(np.ascontiguousarray(a.T))
                        for a in (taken, weights * gains[:, None])
                    )
                )
            )
        else:
            raise ValueError(
                f"to_module cannot export {type(step).__name__}, but only Crop, Exclude, SNV and "
                "SavitzkyGolay; fit another model to model.preprocess(X), and export that"
            )
    return modules


class _Selection(nn.Module):
    kept: Tensor

    def __init__(self, kept: Tensor) -> None:
        super().__init__()
        self.register_buffer("kept", kept)

    def forward(self, x: Tensor) -> Tensor:
        return x.index_select(-1, self.kept)


class _Standardised(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        x = x - x[..., :1]
        x = x - x.mean(-1, keepdim=True)
        variance = x.square().mean(-1, keepdim=True)
        return x / torch.where(variance == 0, 1, variance).sqrt()


class _Filter(nn.Module):
    taken: Tensor
    weights: Tensor

    def __init__(self, taken: Tensor, weights: Tensor) -> None:
        super().__init__()
        self.register_buffer("taken", taken)
        self.register_buffer("weights", weights)

    def forward(self, x: Tensor) -> Tensor:
        return (x[..., self.taken] * self.weights).sum(-2)
