"""What every fit of a non-linear model begins with, and what it ends with."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from odin_fast.fitting.options import Options
from odin_fast.fitting.split import Split
from odin_fast.fitting.subspace import Subspace
from odin_fast.model.model import Model
from odin_fast.training.loop import Outcome


class Problem(NamedTuple):
    options: Options
    split: Split
    subspace: Subspace
    reason: str | None = None  # for k, if that was "auto"

    @property
    def k(self) -> int:
        return self.subspace.k

    @property
    def to_data_units(self) -> float:
        """From a row's summed squared error in the network's units, to the data's mean one."""
        return self.subspace.affine.unit**2 / self.split.rows.width

    def in_data_units(self, errors: Tensor) -> NDArray[np.float64]:
        return errors.numpy() * self.to_data_units


class Fitted(NamedTuple):
    model: Model
    errors: Tensor  # (k + 1,) of a fresh row, from 0 latents up, in the network's units
    pca_errors: Tensor
    outcome: Outcome
    is_trained: bool = True  # whether the model has the outcome's best state in it
    anchor_errors: NDArray[np.float64] = np.empty(0)
