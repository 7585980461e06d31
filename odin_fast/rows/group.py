"""The processes that fit one model together. A lone process is a group of one.

They exchange sums after each pass, samples of rows, and the weights at each validation. Once, they
gather each row's sketch and, if one rank is to take all the steps, its place in the subspace. Only
ranks that share out each batch exchange anything at every step: their gradients and moments.
"""

import contextlib
from collections.abc import Iterator, Sequence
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
        total = values.detach().to(_exchanged_on(values), copy=True).contiguous()
        dist.all_reduce(total)
        return total.to(values.device)

    def broadcast(self, values: Tensor, source: int = 0) -> None:
        """Overwrites `values` with those of one rank."""
        if self.size > 1 and values.numel():
            sent = values.detach().to(_exchanged_on(values)).contiguous()
            dist.broadcast(sent, source)
            values.detach().copy_(sent)

    def copy_first_ranks(self, tensors: Sequence[Tensor]) -> None:
        """Overwrites the tensors with rank 0's, in one exchange."""
        if self.size > 1:
            joined = torch.cat([tensor.detach().flatten().double() for tensor in tensors])
            self.broadcast(joined)
            _hand_out(joined, tensors)

    def average(self, tensors: Sequence[Tensor]) -> None:
        """Overwrites the tensors with their means over the ranks, in one exchange."""
        if self.size > 1 and tensors:
            joined = torch.cat([tensor.detach().flatten() for tensor in tensors])
            _hand_out(self.sum(joined).div_(self.size), tensors)

    def concatenate(self, rows: Tensor) -> Tensor:
        """Every rank's rows, in rank order."""
        if self.size == 1:
            return rows
        counts = [count for (count,) in self.gather(len(rows))]
        whole = rows.new_empty(sum(counts), *rows.shape[1:])
        for rank, part in enumerate(whole.split(counts)):
            self.broadcast(part.copy_(rows) if rank == self.rank else part, rank)
        return whole

    def any(self, flag: bool) -> bool:
        return any(own for (own,) in self.gather(flag))

    @contextlib.contextmanager
    def failing_together(self, what: str) -> Iterator[None]:
        """One rank's error is raised on the others too, which would otherwise wait for it."""
        try:
            yield
        except ValueError:
            self.gather(1)
            raise
        if self.any(False):
            raise ValueError(f"another rank's {what} could not be used")

    def gather(self, *numbers: int) -> list[list[int]]:
        """Every rank's numbers, in rank order."""
        if self.size == 1:
            return [[int(number) for number in numbers]]
        table = torch.zeros(self.size, len(numbers), dtype=torch.int64)
        table[self.rank] = torch.tensor(numbers)
        return self.sum(table).tolist()


def _hand_out(joined: Tensor, tensors: Sequence[Tensor]) -> None:
    for tensor, part in zip(tensors, joined.split([t.numel() for t in tensors]), strict=True):
        tensor.detach().copy_(part.view(tensor.shape))


def _exchanged_on(values: Tensor) -> torch.device | str:
    return values.device if "cpu" in dist.get_backend_config() else "cuda"
