"""The processes that fit one model together. A lone process is a group of one."""

from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch import Tensor


@dataclass(frozen=True)
class Group:
    rank: int = 0
    size: int = 1

    @staticmethod
    def current() -> "Group":
        """torch's default process group, if one has been initialised."""
        if dist.is_available() and dist.is_initialized():
            return Group(dist.get_rank(), dist.get_world_size())
        return Group()

    def sum(self, values: Tensor) -> Tensor:
        """The sum over all ranks, the same on each."""
        if self.size == 1:
            return values
        where = values.device if "cpu" in dist.get_backend_config() else "cuda"
        total = values.detach().to(where, copy=True).contiguous()
        dist.all_reduce(total)
        return total.to(values.device)

    def gather(self, *numbers: int) -> list[list[int]]:
        """Every rank's numbers, in rank order."""
        table = torch.zeros(self.size, len(numbers), dtype=torch.int64)
        table[self.rank] = torch.tensor(numbers)
        return self.sum(table).tolist()
