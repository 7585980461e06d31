"""How the rows, the steps and the precision of a run are chosen."""

import math

import torch
from torch import nn

from odin_fast.data.rows import Rows

_DEFAULT_EPOCHS = 500
_DEFAULT_STEPS = 2000
_VALIDATION_BLOCKS = 20
_ROUNDS = 25


def split(rows: Rows, fraction: float, keep_at_least: int) -> tuple[Rows, Rows]:
    """Training and validation rows; with none to spare, the same rows serve as both.

    Neighbours in time or space are near copies, so a shuffled split would validate on what was
    learned. Contiguous blocks do not, and spreading them out still covers the whole range.
    """
    most = min(2**15, max(2**25 // rows.width, 256), rows.total - max(keep_at_least, 2))
    held_out = min(round(fraction * rows.total), most)
    if held_out < 1:
        return rows, rows.split(min(rows.total, max(most, 256)), _VALIDATION_BLOCKS)[1]
    return rows.split(held_out, _VALIDATION_BLOCKS)


def batch_rows(rows: Rows, batch_size: int) -> tuple[int, int]:
    """This rank's share of each batch, in proportion to its rows, and the whole batch."""
    share = min(batch_size, rows.total) / rows.total
    shares = [max(round(share * count), min(count, 1)) for (count,) in rows.group.gather(len(rows))]
    return shares[rows.group.rank], sum(shares)


def steps(per_epoch: float, epochs: int | None) -> tuple[int, int]:
    """The steps in all, and between validations."""
    total = math.ceil(
        epochs * per_epoch if epochs else min(_DEFAULT_EPOCHS * per_epoch, _DEFAULT_STEPS)
    )
    return total, min(math.ceil(total / _ROUNDS), 1000)


def has_native_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return bool(torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported())


def use_bfloat16(precision: str, network: nn.Module, device: torch.device) -> bool:
    """A small network is not bound by its matrix products, so casting would only slow it down."""
    if precision != "auto":
        return precision == "bfloat16"
    return sum(p.numel() for p in network.parameters()) >= 500_000 and has_native_bfloat16(device)
