"""What steps change in an objective and its optimiser, kept so as to undo them or compare them."""

import copy
from collections import deque
from typing import Any, TypeGuard

import torch
from torch import Tensor, nn

from odin_fast.training.optimiser import Optimiser

Parts = dict[str, Tensor]

# Of the change that a step makes. Sums in another order can move a bfloat16 by 4e-3.
_TOLERANCE = 0.02
# Adam's first step is a gradient's sign, even where that is only rounding. This lets 1% flip.
_TOLERANCES = {"weights": 0.2}


class Snapshot:
    def __init__(self, module: nn.Module, optimiser: Optimiser) -> None:
        self._module, self._optimiser = module, optimiser
        held = [value for part in module.modules() for value in (vars(part), *vars(part).values())]
        self._containers: list[tuple[Any, Any]] = [
            (value, copy.copy(value)) for value in held if isinstance(value, dict | list | deque)
        ]
        tensors = [*module.parameters(), *module.buffers(), *optimiser.state().values()]
        tensors += [value for value in held if _is_plain_tensor(value)]
        self._values = [(tensor, tensor.detach().clone()) for tensor in tensors]
        self._start = self.parts()

    def restore_values(self) -> None:
        """In place, where a graph will look for them."""
        self._optimiser.forget_gradients()
        for tensor, saved in self._values:
            tensor.detach().copy_(saved)

    def restore_attributes(self) -> None:
        """Not while a graph is wanted, which may read what a module has set up since."""
        for container, saved in self._containers:
            container.clear()
            (container.update if isinstance(container, dict) else container.extend)(saved)

    def parts(self) -> Parts:
        """A copy of the present state. The weights count as one, so that a layer whose gradient is
        all rounding, such as a bias before a normalisation, is not judged on its own."""
        groups: dict[str, list[Tensor]] = {"weights": [*self._module.parameters()]}
        for key, tensor in self._optimiser.state().items():
            groups.setdefault(f"Adam's {key.rpartition('.')[2]}", []).append(tensor)
        groups |= {name: [buffer] for name, buffer in self._module.named_buffers()}
        return {
            name: torch.cat([tensor.detach().to_dense().flatten() for tensor in group])
            for name, group in groups.items()
        }

    def disagreement(self, got: Parts, wanted: Parts, device: torch.device) -> str | None:
        """Where two steps from this snapshot ended apart, if anywhere. It waits only once."""
        misses = [_miss(got[name], part, self._start.get(name)) for name, part in wanted.items()]
        on_host = torch.stack([miss.to(device) for miss in misses]).tolist()
        for name, miss in zip(wanted, on_host, strict=True):
            if not miss <= _TOLERANCES.get(name, _TOLERANCE):  # so that NaN fails
                return f"{name}, by {miss:.1e} of the change"
        return None


def _is_plain_tensor(value: object) -> TypeGuard[Tensor]:
    """Not sparse or broadcast: a step may write to it, and so may we."""
    return isinstance(value, Tensor) and value.layout == torch.strided and value.is_contiguous()


def _miss(got: Tensor, wanted: Tensor, start: Tensor | None) -> Tensor:
    """A mask of infinities, or a step that overflows both ways, is no disagreement."""
    got, wanted = got.double(), wanted.double()
    change = wanted if start is None or start.shape != wanted.shape else wanted - start.double()
    gap = (got - wanted).masked_fill((got == wanted) | (got.isnan() & wanted.isnan()), 0)
    return gap.square().sum().div(change.nan_to_num(0, 0, 0).square().sum() + 1e-300).sqrt()
