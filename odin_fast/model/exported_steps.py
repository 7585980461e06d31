"""A model's chain as stock torch operations."""

from typing import Any

import torch
from torch import Tensor, nn

from odin_fast.io.weights import Says
from odin_fast.ops.completing import Expectation, completed
from odin_fast.ops.filtering import Filter, filtered
from odin_fast.preprocessing.chain import Chain, Plan
from odin_fast.preprocessing.completion import OPTIONAL, Completion, is_faint, is_lacking
from odin_fast.preprocessing.conditions import Conditions, columns, whitened
from odin_fast.preprocessing.formula import Formula
from odin_fast.preprocessing.given import later_codes
from odin_fast.preprocessing.regridding import WeightedSums
from odin_fast.preprocessing.resample import Resample


def as_modules(chain: Chain, k: int, dtype: torch.dtype) -> list[nn.Module]:
    """All but its conditions. A graph cannot skip work that a row does not need, so only a fit that
    had gaps or weights brings its completion."""
    before, after = map(_steps, chain.halves())
    if chain.completion and chain.completion.was_needed:
        return [Completing(nn.Sequential(*before), chain.completion, k, dtype), *after]
    return [*before, *after]


class Completing(nn.Module):
    def __init__(self, selection: nn.Module, how: Completion, k: int, dtype: torch.dtype) -> None:
        super().__init__()
        self.selection, self.typical, self.k = selection, how.typical, k
        tensors = how.in_precision(dtype)._asdict() | {
            name: getattr(how, name) for name in OPTIONAL
        }
        for name, values in tensors.items():
            self.register_buffer(name, None if values is None else values.clone())

    def forward(self, x: Tensor, weights: Tensor | None, given: Tensor | None) -> Tensor:
        """A graph cannot look at its weights, so it goes by their type and their shape."""
        says: Says = "gaps"
        if weights is not None:
            if weights.ndim == 1 and len(weights) != x.shape[1]:
                weights = weights[:, None]
            if weights.dtype != torch.bool:
                says = "values" if weights.ndim and weights.shape[-1] > 1 else "rows"
            weights = self.selection(weights.expand_as(x))
        expected = Expectation(*map(self.get_buffer, Expectation._fields))
        how = Completion(expected, self.typical, **{name: getattr(self, name) for name in OPTIONAL})
        given = None if given is None else given.to(x.dtype)
        posed, weights, typical = how.posed(self.selection(x), weights, given, says)
        rows, solved = completed(posed, weights, expected, typical)
        lacking = is_lacking(is_faint(solved, expected, self.k), solved.observed, expected)
        return how.restored(rows, given).masked_fill(lacking[:, None], torch.nan)


class Conditioning(nn.Module):
    """From the given variables' columns to their coordinates, and their effect on a spectrum."""

    centre: Tensor
    whitening: Tensor
    effects: Tensor

    def __init__(self, conditions: Conditions) -> None:
        super().__init__()
        self.variables = conditions.variables
        for name in ("centre", "whitening", "effects"):
            self.register_buffer(name, getattr(conditions, name).clone())

    def columns(self, given: Any, like: Tensor) -> Tensor:
        if not isinstance(given, Tensor):
            given = later_codes(self.variables, given, None, len(like)).to(like.device)
        if given.ndim != 2 or given.shape[1] != len(self.variables):
            names = [variable.name for variable in self.variables]
            raise ValueError(f"given must have a column for each of {names}, got {given.shape}")
        return columns(self.variables, given.double()).to(self.centre.dtype)

    def forward(self, given: Tensor, like: Tensor) -> tuple[Tensor, Tensor]:
        coordinates = whitened(given, self.centre, self.whitening)
        return coordinates, (coordinates @ self.effects).to(like.dtype)


def _steps(plan: Plan) -> list[nn.Module]:
    modules: list[nn.Module] = []
    for step, stage in plan:
        if isinstance(stage.run, Filter):
            modules.append(_Filtering(stage.run))
        elif isinstance(stage.run, Formula):
            modules.append(_Calculating(stage.run))
        elif isinstance(stage.run, WeightedSums):
            modules.append(_Summing(stage.run))
        elif not isinstance(step, Resample):  # with no axis of its own, which changes nothing
            raise ValueError(
                f"to_module cannot export {type(step).__name__}; fit another model to "
                "model.preprocess(X), and export that"
            )
    return modules


class _Calculating(nn.Module):
    def __init__(self, formula: Formula) -> None:
        super().__init__()
        self.function = formula.function
        for place, constant in enumerate(formula.constants):
            self.register_buffer(str(place), torch.tensor(constant))

    def forward(self, x: Tensor) -> Tensor:
        constants = (constant.double() for constant in self.buffers())
        result: Tensor = self.function(torch, x.double(), torch.finfo(x.dtype).eps, *constants)
        return result.to(x.dtype)


class _Summing(nn.Module):
    sources: Tensor
    weights: Tensor

    def __init__(self, sums: WeightedSums) -> None:
        super().__init__()
        self.register_buffer("sources", torch.tensor(sums.sources))
        self.register_buffer("weights", torch.tensor(sums.weights))

    def forward(self, x: Tensor) -> Tensor:
        values = x[:, self.sources]
        return values[..., 0] + ((values - values[..., :1]) * self.weights.to(x.dtype)).sum(2)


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
