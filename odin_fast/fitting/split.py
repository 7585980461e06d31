"""Which rows a fit uses, and which of them a network trains on."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from odin_fast.preprocessing.conditions import refitted
from odin_fast.rows.source import Rows
from odin_fast.rows.splitter import RUNS, Splitter

Flags = NDArray[np.bool_]  # one for each of all the ranks' rows


@dataclass(frozen=True)
class Split:
    rows: Rows
    splitter: Splitter
    is_kept: Flags
    is_training: Flags
    is_held: Flags  # and measured; with no row to spare, some training rows stand in

    @staticmethod
    def of(rows: Rows, splitter: Splitter, fraction: float, keep_at_least: int) -> "Split":
        spare, every = rows.total - max(keep_at_least, 2), np.ones(rows.total, bool)
        most = min(2**15, max(2**25 // rows.width, 256))
        wanted = min(round(fraction * rows.total), most, spare)
        if wanted < 1 or not (is_held := splitter.held_out(wanted, spare)).any():
            stand_ins = splitter.sample(max(min(most, spare), 256), RUNS)
            return Split(rows, splitter, every, every, stand_ins)
        is_measured = is_held.copy()  # one group may be more than there is need to measure
        is_measured[is_held] = splitter.among(is_held).sample(most, RUNS)
        return Split(rows, splitter, every, ~is_held, is_measured)

    @cached_property
    def kept(self) -> Rows:
        return self.rows.where(self.is_kept)

    @cached_property
    def training(self) -> Rows:
        return self.rows.where(self.is_training)

    @cached_property
    def held_out(self) -> Rows:
        return self.rows.where(self.is_held)

    def keeping(self, is_kept: Flags) -> "Split":
        is_training, is_held = self.is_training & is_kept, self.is_held & is_kept
        if not is_held.any() or is_training.sum() < 2:
            is_training = is_held = is_kept
        return Split(refitted(self.rows, is_kept), self.splitter, is_kept, is_training, is_held)
