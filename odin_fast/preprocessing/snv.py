"""Normalising each spectrum."""

from dataclasses import dataclass

import torch

from odin_fast.ops.filtering import Filter
from odin_fast.preprocessing.step import Array, Channels, Stage, Step


@dataclass(frozen=True)
class SNV(Step):
    """The standard normal variate: gives each spectrum a mean of 0 and a standard deviation of 1.

    The deviation divides by the number of channels, as `numpy.std` does. A flat spectrum becomes 0.

    Example:
        >>> from odin_fast import LinearODIN, preprocessing
        >>> x = [[1, 1, 3, 3], [10, 50, 10, 50]]
        >>> LinearODIN(1, preprocessing=[preprocessing.SNV()]).fit(x).preprocess(x).round(3)
        array([[-1., -1.,  1.,  1.],
               [-1.,  1., -1.,  1.]])
    """

    _mixes = True

    def _stage(self, channels: Channels, learned: Array | None) -> Stage:
        return Stage(Filter(torch.arange(len(channels.positions)), standardise=True), channels)
