"""Plain descriptions of dense networks and of ODIN's objective, for the kernels that run them.

`csrc/networks.h` gives each field's meaning and shape.
"""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

from torch import Tensor

Activation = Literal["none", "silu", "relu", "tanh", "sigmoid"]


class Layer(NamedTuple):
    weight: Tensor
    bias: Tensor | None = None
    activation: Activation = "none"


class Inputs(NamedTuple):
    """clamp((x, less its own mean if asked, - offset) * gain), which the first layer is given."""

    offset: Tensor | None = None
    gain: Tensor | None = None
    remove_mean: bool = False
    reach: float = math.inf


AS_GIVEN = Inputs()


class Evaluated(NamedTuple):
    outputs: Tensor
    squares: Tensor | None  # (N,) float64: the squared length of what the first layer was given


class Path(NamedTuple):
    readers: Tensor
    patterns: Tensor
    input_scale: Tensor
    latent_gain: Tensor
    output_gain: Tensor
    reach: float


class Prefixes(NamedTuple):
    masks: Tensor
    weights: Tensor


class Anchors(NamedTuple):
    mixing: Tensor
    weights: Tensor


class Penalty(NamedTuple):
    weight: float
    centred: bool
    normalised: bool
    momentum: float
    relative_floor: float
    absolute_floor: float
    movable: Tensor
    moments: Tensor


class Program(NamedTuple):
    """An objective. Its layers and the penalty's moments are the model's own, not copies."""

    encoder: Sequence[Layer]
    decoder: Sequence[Layer]
    path: Path
    prefixes: Prefixes
    tether: float
    anchors: Anchors
    penalty: Penalty


class Adam(NamedTuple):
    beta1: float
    beta2: float
    epsilon: float
    weight_decay: float
    moments: dict[Tensor, tuple[Tensor, Tensor]]  # of each parameter's gradient, and of its square


class Steps(NamedTuple):
    first: int
    table: Tensor  # (any, channels + targets)
    indices: Tensor  # (steps, batch) rows of the table
    choices: Tensor  # (steps, batch) prefixes
    rates: Sequence[float]
