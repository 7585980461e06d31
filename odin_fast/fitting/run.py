"""One fit of a network: what the user asked for, and the rows split for it."""

from dataclasses import dataclass

import torch

from odin_fast.data.rows import Rows
from odin_fast.data.scaling import Scaling
from odin_fast.data.splitter import Splitter
from odin_fast.fitting.earlier import Earlier
from odin_fast.model.codec import Network
from odin_fast.training.checkpoint import Checkpoint
from odin_fast.training.loop import Callback
from odin_fast.training.optimiser import Schedule


@dataclass(frozen=True)
class Run:
    rows: Rows
    training: Rows
    held_out: Rows
    splitter: Splitter  # of all the rows
    k: int
    network: Network
    subspace: int | str | None
    scaling: Scaling
    remove_mean: bool
    epochs: int | None
    batch_size: int
    learning_rate: float
    weight_decay: float
    schedule: Schedule
    precision: str
    limit_level: float
    device: torch.device
    seed: int
    show_progress: bool
    checkpoint: Checkpoint
    callback: Callback | None
    earlier: Earlier | None
