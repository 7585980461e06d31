"""What the plots share."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.ticker import MaxNLocator
from scipy.ndimage import median_filter

from odin_fast.analysis.one_pass import Array
from odin_fast.rows.host import on_host

Shape = Sequence[int] | None


def axes_or_new(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot  # only here, as it chooses a backend

    return pyplot.subplots(layout="constrained")[1]


def shape_of(given: Shape, table: pd.DataFrame) -> tuple[int, ...]:
    return tuple(table.attrs.get("image_shape", ()) if given is None else given)


def plain_text(names: Iterable[object]) -> list[str]:
    """Short enough to fit, and with no dollar sign that would start a formula."""
    texts = (" ".join(str(name).split()) for name in names)
    return [(text if len(text) <= 32 else text[:31] + "…").replace("$", r"\$") for text in texts]


def by_prefix(ax: Axes) -> Axes:
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.set(xlabel="latents used")
    return ax


def along_axis(ax: Axes, table: pd.DataFrame) -> tuple[Array, Array]:
    """In the axis's order, since detectors that overlap make it step back; and broken at gaps."""
    is_axis = pd.api.types.is_numeric_dtype(table.columns)
    axis = table.columns.to_numpy(np.float64) if is_axis else np.arange(float(table.shape[1]))
    unit = f" ({plain_text([table.attrs['axis_unit']])[0]})" if "axis_unit" in table.attrs else ""
    ax.set(xlabel=f"{table.columns.name or 'channel'}{unit}")
    order = axis.argsort(kind="stable")
    steps = np.diff(axis[order])
    gaps = np.flatnonzero(steps > 4 * median_filter(steps, 9, mode="mirror")) + 1
    values = table.to_numpy(np.float64)[:, order]
    return np.insert(axis[order], gaps, np.nan), np.insert(values, gaps, np.nan, 1)


def images(
    ax: Axes,
    table: pd.DataFrame,
    shape: Sequence[int],
    names: list[str],
    limits: tuple[float, float] | None,
) -> Axes:
    """Side by side, with any colour planes one above another."""
    if np.prod(shape) != table.shape[1]:
        raise ValueError(f"image_shape {tuple(shape)} does not hold {table.shape[1]} values")
    width, (low, high) = shape[-1], limits or (None, None)
    planes = table.to_numpy().reshape(len(table), -1, width)
    strip = np.hstack(list(np.pad(planes, ((0, 0), (0, 0), (0, 1)), constant_values=np.nan)))
    colours = "RdBu_r" if limits else "gray_r"
    ax.imshow(strip[:, :-1], cmap=colours, vmin=low, vmax=high, interpolation="nearest")
    ax.set_xticks(np.arange(len(table)) * (width + 1) + (width - 1) / 2, names)
    ax.set_yticks([])
    return ax


def split(ax: Axes, rows: int, columns: int) -> list[Axes]:
    """Two panels in the place of one, which becomes the first."""
    if (place := ax.get_subplotspec()) is None:
        raise ValueError("ax must be a subplot, so that it can be split into two panels")
    grid = place.subgridspec(rows, columns)
    ax.set_subplotspec(grid[0])
    other = ax.figure.add_subplot(grid[1])
    for side, spine in ax.spines.items():
        other.spines[side].set_visible(spine.get_visible())
    return [ax, other]


def along_time(ax: Axes, times: Any, count: int) -> Any:
    """Labels the axis, and gives each row's place on it: its time, or else its number."""
    index = pd.RangeIndex(count, name="row") if times is None else pd.Index(on_host(times))
    if len(index) != count:
        raise ValueError(f"there are {count:,} spectra, but {len(index):,} times")
    ax.set(xlabel=plain_text([index.name or "time"])[0])
    if not isinstance(index, pd.DatetimeIndex):
        return index.to_numpy(np.float64)
    ax.xaxis.set_major_locator(ticks := AutoDateLocator())
    ax.xaxis.set_major_formatter(ConciseDateFormatter(ticks))
    return index.tz_localize(None).to_numpy()
