"""What the user asked of one fit. Fields have the names of the estimators' parameters."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import torch

from odin_fast.model.codec import Network
from odin_fast.model.model import Model
from odin_fast.nn.moments import Kind
from odin_fast.rows.scaling import Scaling
from odin_fast.rows.splitter import Arrangement, Numbers
from odin_fast.training.checkpoint import Checkpoint
from odin_fast.training.loop import Callback
from odin_fast.training.optimiser import Schedule


@dataclass(frozen=True, kw_only=True)
class Options:
    n_components: int | float | Literal["auto"]
    network: Network
    subspace: int | Literal["auto"] | None
    scaling: Scaling
    remove_mean: bool
    epochs: int | None
    batch_size: int
    learning_rate: float
    weight_decay: float
    schedule: Schedule
    validation_fraction: float
    limit_level: float
    precision: str
    device: torch.device
    seed: int
    show_progress: bool
    groups: Numbers | None
    samples: Numbers | None  # rows that have one ID, which stand in for those
    arrangement: Arrangement
    checkpoint: Checkpoint
    callback: Callback | None
    earlier: Model | None  # whose signs and order to keep

    # ODIN's own. The other models train bare networks, as these values say.
    solver: Literal["auto", "ridge", "adam"] = "adam"
    init: Literal["linear", "random"] = "random"
    ensemble: bool = False
    stiefel: bool = False
    prefixes: Literal["auto", "exact", "sampled"] = "auto"
    prefix_weights: Sequence[float] | None = None
    penalty: Kind = "correlation"
    orth_weight: float = 0.0
    tether: float = 0.0
    anchors: Sequence[int] | None = None
    insists_on_training: bool = False

    # A run goes on as it began, so a checkpoint may set these, or any of the above.
    most_steps: int = 2000  # where no `epochs` are given
    seeks_replicates: bool = True
    sets_aside: bool = True
    keeps_ties: bool = True  # between the weights of a user's encoder and decoder
    starts_from_pca: bool = False  # though the solve has other directions
    subspace_passes: int | None = None  # to iterate on all of the subspace, and not just k of it

    @property
    def may_settle(self) -> bool:
        """Whether any training is only our own try at beating the solve."""
        return self.solver == "auto" and not self.insists_on_training
