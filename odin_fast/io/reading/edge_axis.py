"""Finds an axis that was saved as a matrix's first row or column."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from odin_fast.errors import Option, OptionError
from odin_fast.io.reading import clues
from odin_fast.io.reading.entry import Entry
from odin_fast.io.reading.room import MOST_CHANNELS
from odin_fast.rows.source import Rows
from odin_fast.rows.spectra import mapped, rows_from


class Edge(NamedTuple):
    channels: int  # the dimension
    axis: NDArray[np.float64]
    values: Any
    labels: dict[str, NDArray[Any]]


def axis_on_edge(entry: Entry, dimensions: list[int], header: bool | None) -> Edge | None:
    """With one of those dimensions as the channels, what would be the first spectrum."""
    found = {d: lines for d in dimensions if (lines := _lines(entry, d, header)).size}
    if not found:
        _refuse_a_last_edge(entry, dimensions)
        return None
    channels = next(iter(found))
    first, others = found[channels][0], found[channels][1:]
    # A corner that belongs to neither edge heads a column of times, or other labels.
    has_corner = len(first) > 8 and clues.is_smooth_ramp(first[1:])
    has_corner = has_corner and not clues.continues(first[0], first[1:])
    if len(found) > 1 or not (
        header or (not has_corner and _stands_apart(first, others, channels))
    ):
        names = " and its first ".join(["column", "row"][d] for d in found)
        layouts = [Option("layout", ["columns", "rows"][d]) for d in found]
        raise OptionError(
            f"its first {names} {'run' if len(found) > 1 else 'runs'} one way, as an axis does; "
            "to take the axis from there, use ",
            Option("header", True),
            " with ",
            *[layouts[0], " or ", layouts[-1]][: 2 * len(found) - 1],
            ", and to keep it as data, ",
            Option("header", False),
        )
    values = rows_from(entry.as_rows(channels), 1)
    if not has_corner:
        return Edge(channels, first, values, {})
    label = np.concatenate([block[:, 0].numpy().copy() for block in Rows.of(values).blocks()])
    return Edge(channels, first[1:], mapped(values, lambda rows: rows[:, 1:]), {"label": label})


def _refuse_a_last_edge(entry: Entry, dimensions: list[int]) -> None:
    if entry.shape[dimensions[0]] > MOST_CHANNELS:  # which is refused unread
        return
    corner = entry.corner(-64).astype(np.float64)
    for channels in dimensions:
        if clues.ends_with_an_axis(corner if channels else corner.T):
            raise OptionError(
                f"its last {['column', 'row'][channels]} runs as an axis or times do; save that as "
                "a vector of its own, or keep it as data with ",
                Option("header", False),
            )


def _lines(entry: Entry, channels: int, header: bool | None) -> NDArray[np.float64]:
    """The first few spectra, if the first alone runs one way after its corner. Else none."""
    none, width = np.empty(0), entry.shape[channels]
    if min(entry.shape) < 2 or not (2 if header else 8) <= width <= MOST_CHANNELS:
        return none
    start = int(width > 8)  # fewer than eight values may run one way by chance
    corner = entry.corner(64) if channels == 1 else entry.corner(64).T  # a column is slow to read
    if clues.one_way_share(corner[0, start:]) <= 0.9:
        return none
    lines = np.asarray(entry.as_rows(channels)[:20], np.float64)
    runs = [clues.is_axis_like(line[start:]) for line in lines]
    return lines if runs[0] and (header or not any(runs[1:])) else none


def _stands_apart(first: NDArray[np.float64], others: NDArray[np.float64], channels: int) -> bool:
    """A first column may hold times, and a first row a blank's baseline that the others follow."""
    if not clues.is_smooth_ramp(first):
        return False
    if channels == 0:
        return clues.shape_runs_down(others.T)
    gaps = np.abs(np.median(others, 0) - first)
    return bool(np.quantile(gaps, 0.25) > np.ptp(first) / 10 > 0.1)
