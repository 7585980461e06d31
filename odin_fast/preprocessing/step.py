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
from odin_fast.rows.source import Rows, as_tensor

Array = NDArray[Any]
_SAMPLE = 1024


class Channels(NamedTuple):
    positions: NDArray[np.float64]  # on the axis
    is_axis: bool  # or else they only count


class Stage(NamedTuple):
    """A step, set up for certain channels."""

    run: Filter | Callable[[Array], Array]  # on rows, which it must not change; each on its own
    channels: Channels  # of what it gives
    # For each of those, the channels that it is taken from. None if a whole row bears on each.
    sources: NDArray[np.intp] | None = None


class Training(NamedTuple):
    """The training rows as they reach a step. Every rank gets the same from them."""

    rows: Rows
    earlier: list[Stage]
    channels: Channels  # that those leave

    def sample(self) -> Array:
        return self._through(self.rows.sample(_SAMPLE).numpy())

    def mean(self) -> Array:
        """Of each channel's finite values, in one pass. The fit reports the others later."""
        sums = np.zeros((2, len(self.channels.positions)))
        for block in filter(len, self.rows.small_blocks()):
            is_finite = np.isfinite(x := self._through(block.double().numpy()))
            sums += x.sum(0, where=is_finite), is_finite.sum(0)
        totals, counts = self.rows.group.sum(torch.from_numpy(sums))
        return (totals / counts).numpy()

    def _through(self, x: Array) -> Array:
        with np.errstate(all="ignore"):
            for stage in self.earlier:
                x = apply(stage.run, x)
        return x


@dataclasses.dataclass(frozen=True)
class Step:
    """A step is only its settings, so it can be compared, shared between models and saved."""

    _mixes: ClassVar[bool] = False  # far channels, and so would spread a gap
    _repairs: ClassVar[bool] = False  # and so has its changes counted

    def _learn(self, training: Training) -> Array | None:
        """What a model saves beside the settings."""
        return None

    def _stage(self, channels: Channels, learned: Array | None) -> Stage:
        raise NotImplementedError

    def _is_repaired(self, before: Array, after: Array) -> Array:
        return np.asarray((after != before) & np.isfinite(after))

    def _require(self, channels: Channels, least: int) -> None:
        if (count := len(np.unique(channels.positions))) < least:
            raise ValueError(f"{self!r} needs at least {least} channels, got {count}")

    def _choose(self, name: str, *choices: str) -> None:
        if not (isinstance(value := getattr(self, name), str) and value in choices):
            listed = " or ".join(map(repr, choices))
            raise ValueError(f"{type(self).__name__}'s {name} must be {listed}, got {value!r}")

    def _settle_list(self, name: str) -> None:
        """Checks a setting that may be None, and makes it a tuple of plain numbers."""
        if (value := getattr(self, name)) is None:
            return
        values = np.asarray(value)
        is_list = values.ndim == 1 and values.dtype.kind in "fiu" and len(values)
        if not (is_list and np.isfinite(values).all()):
            raise ValueError(
                f"{type(self).__name__}'s {name} must be a list of numbers, got {value!r}"
            )
        object.__setattr__(self, name, tuple(values.astype(float).tolist()))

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
