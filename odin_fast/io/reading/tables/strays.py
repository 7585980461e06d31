"""Refuses numbers that fit neither the axis nor the spectra that they were read as part of."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from odin_fast.errors import Option, OptionError
from odin_fast.io.reading.clues import ends_with_an_axis, ramp_columns, restart_of
from odin_fast.io.reading.tables.grid import Grid
from odin_fast.io.reading.tables.layout import ask_for_layout

_LONGEST_HEADER = 32  # numbers
_WIDEST_GAP = 10  # times any other step; a satellite's bands reach 7


def refuse_in_axis(axis: NDArray[Any], body: Grid, channels: Any, header: bool | None) -> None:
    if again := restart_of(axis):
        raise ValueError(
            f"its axis starts again at {body.place(0, channels[again])}, so it holds several "
            "blocks of spectra; save each as a file of its own"
        )
    if header or len(axis) < 8:
        return
    steps = np.diff(axis) * np.sign(np.median(np.diff(axis)))
    inner = steps[1:-1]
    for end in (0, -1):
        if steps[end] < 0 < inner.min() or abs(steps[end]) > _WIDEST_GAP * np.abs(inner).max():
            raise OptionError(
                f"its axis has {axis[end]:g} at one end, apart from the rest; use ",
                Option("labels", [int(channels[end])]),
                " if that is no channel, or ",
                Option("header", True),
                " if it is",
            )


def refuse_ramp(values: NDArray[Any], body: Grid, channels: Any) -> None:
    """An axis, or times, in one of the outer columns of a table that seemed to have neither."""
    if len(ramps := ramp_columns(values)) == 1 < len(channels):
        column = int(channels[ramps[0]])
        raise ask_for_layout(
            f"the column under {body.place(0, column)} runs one way, so it", column
        )


def refuse_last_row(values: NDArray[Any], body: Grid, channels: Any) -> None:
    if ends_with_an_axis(values):
        raise OptionError(
            f"the spectrum from {body.place(len(values) - 1, channels[0])} runs as an axis does; "
            "move it before the others, or keep it as data with ",
            Option("header", False),
        )


def refuse_header(spectrum: NDArray[Any], body: Grid, channels: Any) -> None:
    """A header of bare numbers counts the values after it, and has some far from theirs."""
    for length in range(1, min(_LONGEST_HEADER, len(spectrum) // 2)):
        head, rest = spectrum[:length], spectrum[length:]
        if len(rest) in head and np.abs(head - rest.mean()).max() > 2 * np.ptp(rest):
            raise OptionError(
                f"it seems to have a header of numbers, as {len(rest)} is among the first and that "
                f"many follow from {body.place(0, channels[length])}; pass over it with ",
                Option("skip_rows"),
                ", or keep it as data with ",
                Option("header", False),
            )
