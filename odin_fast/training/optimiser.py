"""Adam for every parameter, on its manifold where it has one, and the learning-rate schedules."""

import math
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from odin_fast.ops.networks import Adam

Schedule = Literal["cosine", "step"]
_BETAS, _EPSILON = (0.9, 0.999), 1e-8
_STATE = "exp_avg", "exp_avg_sq", "step"

# The moments of a dead unit decay into denormals, which processors handle a hundred times slower,
# and torch.set_flush_denormal does not reach the worker threads. In 100 steps a first moment falls
# by 3e-5, so clearing all below this limit that often keeps them away. With weight decay, its
# weights go the same way.
_NEGLIGIBLE = 1e-24
CLEAR_EVERY = 100


def rate_factor(schedule: Schedule, step: int, steps: int) -> float:
    if schedule == "step":
        return 0.5 ** (5 * step // steps)
    warm_up = min(1.0, (step + 1) / (0.05 * steps))
    return warm_up * 0.5 * (1 + math.cos(math.pi * step / steps))


class Optimiser:
    """Holds Adam's state from the start and at fixed addresses, for all the steppers to share.

    torch's class is not used, as its first use imports the compiler, which takes longer than a fit.
    """

    def __init__(self, module: nn.Module, weight_decay: float = 0.0) -> None:
        self._weight_decay = weight_decay
        trained = [p for p in module.parameters() if p.requires_grad]
        self._flat: dict[Tensor, tuple[Tensor, Tensor, Tensor]] = {
            p: (torch.zeros_like(p), torch.zeros_like(p), p.new_zeros((), dtype=torch.float32))
            for p in trained
            if not hasattr(p, "manifold")
        }
        self._curved: Any = None
        if on_manifold := [p for p in trained if hasattr(p, "manifold")]:
            from odin_fast.linear.stiefel import geoopt

            self._curved = geoopt.optim.RiemannianAdam(on_manifold)

    @property
    def has_manifold(self) -> bool:
        return self._curved is not None

    def step(self, learning_rate: float | Tensor) -> None:
        """Uses up the gradients. In a graph the rate must be a tensor on the GPU."""
        moved = [p for p in self._flat if p.grad is not None]
        means, squares, counts = ([self._flat[p][part] for p in moved] for part in range(3))
        with torch.no_grad():
            adam(
                *(moved, [p.grad for p in moved], means, squares, [], counts),  # type: ignore[arg-type]
                fused=True,
                capturable=isinstance(learning_rate, Tensor),
                amsgrad=False,
                beta1=_BETAS[0],
                beta2=_BETAS[1],
                lr=learning_rate,
                weight_decay=self._weight_decay,
                decoupled_weight_decay=True,
                eps=_EPSILON,
                maximize=False,
            )
        self.forget_gradients()
        if self._curved:
            self._curved.param_groups[0]["lr"] = learning_rate
            self._curved.step()
            self._curved.zero_grad()

    def forget_gradients(self) -> None:
        for parameter in self._flat:
            parameter.grad = None

    def clear_negligible(self) -> None:
        for parameter, (*moments, _) in self._flat.items():
            for values in [*moments, parameter.detach()] if self._weight_decay else moments:
                values.masked_fill_(values.abs() < _NEGLIGIBLE, 0)

    def for_kernel(self) -> Adam:
        moments = {p: state[:2] for p, state in self._flat.items()}
        return Adam(*_BETAS, _EPSILON, self._weight_decay, moments)

    def count_steps(self, count: int) -> None:
        """Notes the steps that a kernel has taken."""
        for *_, steps in self._flat.values():
            steps += count

    def state(self) -> dict[str, Tensor]:
        """Keyed by 0, or 1 on a manifold; the parameter's position there; and torch's name."""
        flat = {i: dict(zip(_STATE, own, strict=True)) for i, own in enumerate(self._flat.values())}
        curved = self._curved.state_dict()["state"] if self._curved else {}
        return {
            f"{number}.{index}.{name}": torch.as_tensor(value)
            for number, part in enumerate((flat, curved))
            for index, own in part.items()
            for name, value in own.items()
        }

    def restore(self, tensors: dict[str, Tensor]) -> None:
        own, curved = self.state(), dict[int, dict[str, Any]]()
        for key, value in tensors.items():
            number, index, name = key.split(".")
            if number == "0":
                own[key].copy_(value)
            else:
                curved.setdefault(int(index), {})[name] = value
        if self._curved:
            self._curved.load_state_dict(self._curved.state_dict() | {"state": curved})
            for state in self._curved.state.values():
                state["step"] = int(state["step"])  # as a tensor it rounds geoopt's bias correction
