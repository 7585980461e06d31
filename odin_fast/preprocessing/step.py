"""What every step of preprocessing has."""

import dataclasses
import numbers
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from odin_fast.ops import backend
from odin_fast.ops.filtering import Filter, filtered
from odin_fast.rows.source import as_tensor

Array = NDArray[Any]


class Channels(NamedTuple):
    positions: NDArray[np.float64]  # on the axis
    is_axis: bool  # or else they only count


class Stage(NamedTuple):
    """A step, set up for certain channels."""

    run: Filter | Callable[[Array], Array]  # on rows, which it must not change; each on its own
    channels: Channels  # of what it gives
    # For each of those, the channels that it is taken from. None if a whole row bears on each.
    sources: NDArray[np.intp] | None = None


@dataclasses.dataclass(frozen=True)
class Step:
    """A step is only its settings, so it can be compared, shared between models and saved."""

    _learns: ClassVar[bool] = False
    _mixes: ClassVar[bool] = False  # far channels, and so would spread a gap
    _repairs: ClassVar[bool] = False  # and so has its changes counted

    def _learn(self, sample: Array) -> Array:
        """A number for each channel, from some of the training rows."""
        raise NotImplementedError

    def _stage(self, channels: Channels, learned: Array | None) -> Stage:
        raise NotImplementedError

    def _settle(self, name: str, kind: type, low: float = -np.inf, high: float = np.inf) -> None:
        """Checks a setting, and makes it a plain number."""
        value, wanted = getattr(self, name), numbers.Integral if kind is int else numbers.Real
        if not (isinstance(value, wanted) and low <= float(value) <= high):
            what = "a whole number" if kind is int else "a number"
            limits = f" from {low:g}" * (low > -np.inf) + f" to {high:g}" * (high < np.inf)
            raise ValueError(
                f"{type(self).__name__}'s {name} must be {what}{limits}, got {value!r}"
            )
        object.__setattr__(self, name, kind(value))


def apply(
    run: Filter | Callable[[Array], Array], rows: Array, out: Array | None = None, threads: int = 1
) -> Array:
    native = backend.native_cpu()
    if isinstance(run, Filter) and native:
        out = np.empty((len(rows), len(run.kept)), rows.dtype) if out is None else out
        native.filter(as_tensor(rows), run, torch.from_numpy(out), threads)
        return out
    result = filtered(as_tensor(rows), run).numpy() if isinstance(run, Filter) else run(rows)
    if out is not None:
        out[:] = result
    return result


def in_place(channels: Channels) -> NDArray[np.intp]:
    """The `sources` of a step that leaves each channel where it was."""
    return np.arange(len(channels.positions))
