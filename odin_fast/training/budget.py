"""How the batches, the steps and the precision of a run are chosen."""

import math
from dataclasses import dataclass

import torch
from torch import nn

from odin_fast.rows.group import Group
from odin_fast.rows.source import Rows
from odin_fast.training.optimiser import Schedule

_DEFAULT_EPOCHS = 500
_FEWEST_ROUNDS, _MOST_ROUNDS = 10, 25
_VALIDATION_SHARE = 0.1
SETTLING_PARTS = 5  # a run has settled when its score stands still for one of so many parts of it


@dataclass(frozen=True)
class Plan:
    steps: int
    steps_per_round: int
    own_rows: int  # of each batch
    batch_rows: int
    learning_rate: float
    weight_decay: float
    schedule: Schedule
    bfloat16: bool
    seed: int
    device: torch.device
    ranks: Group  # all that take part
    sharing: Group  # those that share out each batch: all of them, or the first on its own
    is_foreign: bool  # whether the networks are a user's own
    show_progress: bool
    may_settle: bool = False  # and then stop: nobody asked for these steps


def batch_rows(rows: Rows, batch_size: int, sharing: Group) -> tuple[int, int]:
    """This rank's share of each batch, in proportion to its rows, and the whole batch."""
    share = min(batch_size, rows.total) / rows.total
    counts = sharing.gather(len(rows) if sharing.size > 1 else rows.total)
    shares = [max(round(share * count), min(count, 1)) for (count,) in counts]
    return shares[sharing.rank], sum(shares)


def count_weights(network: nn.Module) -> int:
    return sum(p.numel() for p in network.parameters())


def steps(per_epoch: float, epochs: int | None, most: int) -> int:
    return math.ceil(epochs * per_epoch if epochs else min(_DEFAULT_EPOCHS * per_epoch, most))


def steps_per_round(
    steps: int, batch: int, held_out: int, k: int, schedule: Schedule, may_settle: bool = False
) -> int:
    """Fewer validations where they would cost much beside the steps, unless a plateau is sought.

    A row of a step runs both networks, at thrice the cost of a forward pass. A held-out row runs
    the encoder once and the decoder k times.
    """
    affordable = _VALIDATION_SHARE * steps * batch * 6 / (held_out * (1 + k))
    fewest = SETTLING_PARTS if may_settle else _FEWEST_ROUNDS
    rounds = _MOST_ROUNDS if schedule == "step" else max(affordable, fewest)
    return min(math.ceil(steps / min(rounds, _MOST_ROUNDS)), 1000)


def has_native_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return bool(torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported())


def use_bfloat16(precision: str, network: nn.Module, device: torch.device) -> bool:
    """A small network is not bound by its matrix products, so casting would only slow it down."""
    if precision != "auto":
        return precision == "bfloat16"
    return count_weights(network) >= 500_000 and has_native_bfloat16(device)
