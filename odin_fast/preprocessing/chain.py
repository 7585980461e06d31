"""All that a fitted model does to rows before it encodes them, with what each part learned."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from odin_fast import preprocessing
from odin_fast.errors import Option, OptionError, StepName
from odin_fast.preprocessing.completion import Completion
from odin_fast.preprocessing.conditions import Conditions
from odin_fast.preprocessing.regridding import regridding
from odin_fast.preprocessing.resample import Resample
from odin_fast.preprocessing.step import Array, Channels, Stage, Step, Training
from odin_fast.rows.source import Rows
from odin_fast.rows.spectra import axis_difference

Plan = list[tuple[Step | None, Stage]]  # None for what brings data onto the model's axis


class Chain(NamedTuple):
    given: Channels  # of the training rows
    steps: tuple[Step, ...] = ()
    learned: tuple[Array | None, ...] = ()
    completion: Completion | None = None  # which comes before the first step that mixes channels
    conditions: Conditions | None = None  # which come last

    @staticmethod
    def fitted(steps: Sequence[Step], channels: Channels, rows: Rows) -> "Chain":
        learned, training = [], Training(rows, [], channels)
        for step in steps:
            learned.append(step._learn(training))
            stage = step._stage(training.channels, learned[-1])
            training = Training(rows, [*training.earlier, stage], stage.channels)
        return Chain(channels, tuple(steps), tuple(learned))

    def plan(self, axis: Array | None = None) -> Plan:
        """For data on this axis, which is by default the training rows'."""
        plan: Plan = []
        for step, learned in zip(self.steps, self.learned, strict=True):
            plan.append((step, step._stage(plan[-1][1].channels if plan else self.given, learned)))
        if axis is None or not (difference := self.difference_from(axis)):
            return plan
        if not self.difference_from(axis[::-1]):
            backwards = np.arange(len(axis))[::-1]
            return [(None, Stage(lambda rows: rows[:, ::-1], self.given, backwards)), *plan]
        places = [place for place, step in enumerate(self.steps) if isinstance(step, Resample)]
        if not places:
            raise OptionError(
                f"{difference}. To take spectra on another axis, fit with ",
                Option("preprocessing", [StepName("Resample")]),
                ", or pass Resample(model.axis_)(spectra)",
            )
        onto = self.given
        if places[0] == 0:  # which spares a second interpolation
            onto = plan.pop(0)[1].channels
        is_needed = channels_read(plan, len(onto.positions))
        averages = self.learned[places[0]] is not None
        return [(None, regridding(axis, onto.positions, is_needed, averages=averages)), *plan]

    def halves(self, axis: Array | None = None) -> tuple[Plan, Plan]:
        """The plan before the completion, and after it."""
        plan = self.plan(axis)
        place = len(plan) - len(self.steps) + count_local(self.steps)
        return plan[:place], plan[place:]

    def difference_from(self, axis: Array | None) -> str | None:
        if axis is None or not self.given.is_axis:
            return None
        if len(axis) != len(own := self.given.positions):
            return f"the data has {len(axis)} channels, but the model has {len(own)}"
        difference = axis_difference(own, axis)
        return difference and f"the data's axis differs from the model's: {difference}"

    def channels(self) -> Channels:
        """Those that the model works in."""
        return self.plan()[-1][1].channels if self.steps else self.given

    def selected(self, values: Array) -> Array | None:
        """Of a value for each channel of the input, those of the channels that are left."""
        for _, stage in self.plan():
            if stage.sources is not None and stage.sources.ndim > 1:
                return None
            values = values if stage.sources is None else values[stage.sources]
        return values


def count_local(steps: Sequence[Step]) -> int:
    """How many come before the first that mixes channels."""
    return next((place for place, step in enumerate(steps) if step._mixes), len(steps))


def channels_read(plan: Plan, width: int) -> Array:
    """Which channels of the input bear on the result."""
    widths = [width, *(len(stage.channels.positions) for _, stage in plan)]
    is_read = np.ones(widths.pop(), bool)
    for (_, stage), before in zip(plan[::-1], widths[::-1], strict=True):
        sources = np.arange(before) if stage.sources is None else stage.sources[is_read]
        is_read = np.isin(np.arange(before), sources)
    return is_read


def checked_steps(steps: object) -> tuple[Step, ...]:
    listed = [] if steps is None else [steps] if isinstance(steps, Step) else steps
    if not isinstance(listed, list | tuple) or not all(map(_is_ours, listed)):
        raise ValueError(
            "preprocessing must be a list of steps from odin_fast.preprocessing, such as "
            f"[Crop(950, 1550), SNV()], got {steps!r}"
        )
    return tuple(listed)


def _is_ours(step: object) -> bool:
    """A subclass could not be saved as data."""
    return any(type(step) is getattr(preprocessing, name) for name in preprocessing.__all__)
