"""Preprocessing as stock torch operations."""

from torch import Tensor, nn

from odin_fast.ops.filtering import Filter, filtered
from odin_fast.preprocessing.chain import Chain


def as_modules(chain: Chain) -> list[nn.Module]:
    modules: list[nn.Module] = []
    for step, stage in chain.plan():
        if not isinstance(stage.run, Filter):
            raise ValueError(
                f"to_module cannot export {type(step).__name__}, but only Crop, Exclude, SNV and "
                "SavitzkyGolay; fit another model to model.preprocess(X), and export that"
            )
        modules.append(_Filtering(stage.run))
    return modules


class _Filtering(nn.Module):
    kept: Tensor
    firsts: Tensor | None
    weights: Tensor | None

    def __init__(self, how: Filter) -> None:
        super().__init__()
        self.standardise = how.standardise
        for name in ("kept", "firsts", "weights"):
            self.register_buffer(name, getattr(how, name))

    def forward(self, x: Tensor) -> Tensor:
        return filtered(x, Filter(self.kept, self.standardise, self.firsts, self.weights))
