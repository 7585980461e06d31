"""A model's chain as stock torch operations."""

from typing import Any

import torch
from torch import Tensor, nn

from odin_fast.ops.completing import Expectation, completed
from odin_fast.ops.filtering import Filter, filtered
from odin_fast.preprocessing.chain import Chain, Plan
from odin_fast.preprocessing.completion import Completion, is_faint, is_lacking
from odin_fast.preprocessing.conditions import Conditions, columns
from odin_fast.preprocessing.given import later_codes


def as_modules(chain: Chain, k: int, dtype: torch.dtype) -> list[nn.Module]:
    """All but its conditions. A graph cannot skip work that a row does not need, so only a fit that
    had gaps or weights brings its completion."""
    before, after = map(_filters, chain.halves())
    if chain.completion and chain.completion.was_needed:
        return [Completing(nn.Sequential(*before), chain.completion, k, dtype), *after]
    return [*before, *after]


class Completing(nn.Module):
    def __init__(self, selection: nn.Module, how: Completion, k: int, dtype: torch.dtype) -> None:
        super().__init__()
        self.selection, self.typical, self.k = selection, how.typical, k
        for name, values in how.in_precision(dtype)._asdict().items():
            self.register_buffer(name, values.clone())

    def forward(self, x: Tensor, weights: Tensor | None) -> Tensor:
        typical = 0.0 if weights is None or weights.dtype == torch.bool else self.typical
        if weights is not None:
            weights = self.selection((weights / (typical or 1.0)).expand_as(x)).to(x.dtype)
        expected = Expectation(*map(self.get_buffer, Expectation._fields))
        rows, solved = completed(self.selection(x), weights, expected, float(typical > 0))
        lacking = is_lacking(is_faint(solved, expected, self.k), solved.observed, expected)
        return rows.masked_fill(lacking[:, None], torch.nan)


class Conditioning(nn.Module):
    """Gives the given variables' coordinates, and their linear effect on a spectrum."""

    centre: Tensor
    whitening: Tensor
    effects: Tensor

    def __init__(self, conditions: Conditions) -> None:
        super().__init__()
        self.variables = conditions.variables
        for name in ("centre", "whitening", "effects"):
            self.register_buffer(name, getattr(conditions, name).clone())

    def forward(self, given: Any, like: Tensor) -> tuple[Tensor, Tensor]:
        if not isinstance(given, Tensor):
            given = later_codes(self.variables, given, None, len(like)).to(like.device)
        if given.ndim != 2 or given.shape[1] != len(self.variables):
            names = [variable.name for variable in self.variables]
            raise ValueError(f"given must have a column for each of {names}, got {given.shape}")
        centred = columns(self.variables, given).to(self.centre.dtype) - self.centre
        coordinates = centred @ self.whitening
        return coordinates, (coordinates @ self.effects).to(like.dtype)


def _filters(plan: Plan) -> list[nn.Module]:
    modules: list[nn.Module] = []
    for step, stage in plan:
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
