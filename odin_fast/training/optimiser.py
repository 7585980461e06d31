"""Adam for every parameter, on its manifold where it has one, and the learning-rate schedules."""

import math
from typing import Any, Literal

import torch
from torch import Tensor, nn

Schedule = Literal["cosine", "step"]

# The moments of a dead unit decay into denormals, which processors handle a hundred times slower,
# and torch.set_flush_denormal does not reach the worker threads. In 100 steps a first moment falls
# by 3e-5, so sweeping out all below this limit that often keeps them away.
_NEGLIGIBLE = 1e-24
_SWEEP_EVERY = 100


def rate_factor(schedule: Schedule, step: int, steps: int) -> float:
    if schedule == "step":
        return 0.5 ** (5 * step // steps)
    warm_up = min(1.0, (step + 1) / (0.05 * steps))
    return warm_up * 0.5 * (1 + math.cos(math.pi * step / steps))


class Optimiser:
    def __init__(self, module: nn.Module) -> None:
        trained = [p for p in module.parameters() if p.requires_grad]
        self._parts: list[Any] = [
            torch.optim.Adam([p for p in trained if not hasattr(p, "manifold")], fused=True)
        ]
        if on_manifold := [p for p in trained if hasattr(p, "manifold")]:
            from odin_fast.linear.stiefel import geoopt

            self._parts.append(geoopt.optim.RiemannianAdam(on_manifold))

    def step(self, step: int, learning_rate: float) -> None:
        for part in self._parts:
            part.param_groups[0]["lr"] = learning_rate
            part.step()
            part.zero_grad()
        if step % _SWEEP_EVERY == 0:
            for state in self._parts[0].state.values():
                for moment in (state["exp_avg"], state["exp_avg_sq"]):
                    moment.masked_fill_(moment.abs() < _NEGLIGIBLE, 0)

    def state(self) -> dict[str, Tensor]:
        return {
            f"{number}.{index}.{name}": torch.as_tensor(value)
            for number, part in enumerate(self._parts)
            for index, state in part.state_dict()["state"].items()
            for name, value in state.items()
        }

    def restore(self, tensors: dict[str, Tensor]) -> None:
        saved = [part.state_dict() for part in self._parts]
        for key, value in tensors.items():
            number, index, name = key.split(".")
            saved[int(number)]["state"].setdefault(int(index), {})[name] = value
        for part, state in zip(self._parts, saved, strict=True):
            part.load_state_dict(state)
        for part in self._parts[1:]:
            for state in part.state.values():
                state["step"] = int(state["step"])  # as a tensor it rounds geoopt's bias correction
