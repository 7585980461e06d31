"""Draws the tables of `odin_fast.analysis`. Each function takes `ax=` and returns the axes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.lines import Line2D

from odin_fast.analysis.drawing import (
    Shape,
    along_axis,
    along_time,
    axes_or_new,
    by_prefix,
    images,
    shape_of,
    split,
)
from odin_fast.analysis.drawing import plain_text as plain_text
from odin_fast.analysis.one_pass import latent_index
from odin_fast.estimators.intake import flattened
from odin_fast.io.known import numbers_of
from odin_fast.rows.host import on_host
from odin_fast.rows.image import image_of
from odin_fast.rows.source import evenly
from odin_fast.rows.spectra import Spectra

__all__ = [
    "ablation",
    "contributions",
    "control_chart",
    "correlations",
    "latents",
    "modes",
    "outliers",
    "prefix_errors",
    "regression_errors",
    "scores",
    "spatial",
    "stability",
    "sweep",
]

_BINS = 600
_MOST_POINTS = 20_000  # more would only cover others
MOST_COLOURS = 20  # that the eye can tell apart


def modes(table: pd.DataFrame, *, image_shape: Shape = None, ax: Axes | None = None) -> Axes:
    """Draws `analysis.modes`, one above another and each scaled to its peak.

    They are drawn as images for a `Conv` model, or if you give their `image_shape`.

    Example:
        >>> from odin_fast import LinearODIN, analysis, data
        >>> from odin_fast.analysis import plots
        >>> x = data.simulate_nv(100).values
        >>> ax = plots.modes(analysis.modes(LinearODIN(2).fit(x)))
        >>> [label.get_text() for label in ax.get_yticklabels()]
        ['z1', 'z2']
    """
    ax, peaks = axes_or_new(ax), table.abs().max(axis=1).replace(0, 1)
    scaled = table.div(peaks, axis=0)
    if shape := shape_of(image_shape, table):
        return images(ax, scaled, shape, plain_text(table.index), (-1, 1))
    axis, values = along_axis(ax, scaled)
    for place, mode in enumerate(values):
        ax.axhline(-place, color="0.85", linewidth=0.6)
        ax.plot(axis, 0.48 * mode - place, linewidth=1)
    ax.set_yticks(-np.arange(len(table)), plain_text(table.index))
    return ax


def sweep(table: pd.DataFrame, *, image_shape: Shape = None, ax: Axes | None = None) -> Axes:
    """Draws the spectra of `analysis.sweep`, coloured by the latent; or as images, like `modes`.

    Example:
        >>> from odin_fast import LinearODIN, analysis, data
        >>> from odin_fast.analysis import plots
        >>> x = data.simulate_nv(100).values
        >>> ax = plots.sweep(analysis.sweep(LinearODIN(2).fit(x), x, "z2", steps=5))
        >>> len(ax.lines)
        5
    """
    ax, name = axes_or_new(ax), str(table.index.name)
    if shape := shape_of(image_shape, table):
        ax.set_xlabel(name)
        return images(ax, table, shape, [f"{value:.3g}" for value in table.index], None)
    colours = ScalarMappable(Normalize(table.index.min(), table.index.max()), colormaps["viridis"])
    axis, values = along_axis(ax, table)
    for colour, spectrum in zip(colours.to_rgba(table.index.to_numpy()), values, strict=True):
        ax.plot(axis, spectrum, color=colour, linewidth=1)
    ax.figure.colorbar(colours, ax=ax, label=name)
    return ax


def scores(
    scores: Any,
    colour: Any = None,
    *,
    pca: Any = None,
    pair: Sequence[int] = (0, 1),
    ax: Axes | None = None,
) -> Axes:
    """Draws one latent against another, from what `transform` gave: a point for each spectrum.

    Args:
        colour: a number or a class for each spectrum. A Series' name is shown. The colours of
            numbers span all but the most extreme 2%.
        pca: PCA's scores of the same spectra, to draw in a second panel beside the first.
        pair: the columns to draw across and up.

    Example:
        >>> from odin_fast import ODIN, LinearODIN, data
        >>> from odin_fast.analysis import plots
        >>> run = data.simulate_nv(100)
        >>> z, pca = (model.fit_transform(run.values) for model in (ODIN(2), LinearODIN(2)))
        >>> [ax.get_ylabel() for ax in plots.scores(z, run.temperature, pca=pca).figure.axes[:2]]
        ['z2', 'PC2']
    """
    named = {"z": scores} | ({} if pca is None else {"PC": pca})
    tables = {prefix: np.asarray(on_host(z), np.float64) for prefix, z in named.items()}
    count, width = len(tables["z"]), min(z.shape[1] for z in tables.values())
    values = pd.Series(np.nan, range(count)) if colour is None else pd.Series(on_host(colour))
    if len(lengths := {len(values), *map(len, tables.values())}) > 1:
        raise ValueError(f"scores, colour and pca must be equally long, got {sorted(lengths)}")
    if len(pair) != 2 or not set(pair) <= set(range(width)):
        raise ValueError(f"pair must be two columns from 0 to {width - 1}, got {pair!r}")
    ax, rows = axes_or_new(ax), np.random.default_rng(0).permutation(count)[:_MOST_POINTS]
    shades, style, classes = _colours(values.iloc[rows])
    dots: dict[str, Any] = {"s": np.clip(8000 / count, 3, 16), "linewidths": 0, "rasterized": True}
    panels, has = [ax] if pca is None else split(ax, 1, 2), np.isfinite(shades)
    for panel, (prefix, z) in zip(panels, tables.items(), strict=True):
        x, y = z[rows][:, pair].T
        panel.scatter(x[~has], y[~has], color="0.8" if has.any() else "C0", **dots)
        drawn = panel.scatter(x[has], y[has], c=shades[has], **style, **dots)
        panel.set(xlabel=f"{prefix}{pair[0] + 1}", ylabel=f"{prefix}{pair[1] + 1}")
    name = plain_text(["" if values.name is None else values.name])[0]
    if classes:
        marks = [
            Line2D([], [], marker="o", ls="", color=drawn.cmap(j)) for j in range(len(classes))
        ]
        beside: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1), "frameon": False}
        panel.legend(marks, classes, title=name, ncols=1 + (len(classes) > 10), **beside)
    elif has.any():
        ax.figure.colorbar(drawn, ax=panel, label=name, extend="both")
    return ax


def _colours(values: pd.Series) -> tuple[Any, dict[str, Any], list[str]]:
    """A number for each value, or NaN; how to colour those; and the names of any classes."""
    if values.dtype.kind != "b" and (numbers := numbers_of(values, from_first=True)) is not None:
        known = numbers[np.isfinite(numbers)]
        ends = np.percentile(known, [1, 99]) if len(known) else (0, 0)
        return numbers, {"cmap": "viridis", "norm": Normalize(*ends) if np.ptp(ends) else None}, []
    codes, classes = pd.factorize(values, sort=True)
    if len(classes) > MOST_COLOURS:
        raise ValueError(f"colour has {len(classes)} classes, and at most {MOST_COLOURS} are drawn")
    palette = colormaps["tab10" if len(classes) <= 10 else "tab20"]
    style = {"cmap": palette, "norm": Normalize(-0.5, palette.N - 0.5)}
    return np.where(codes < 0, np.nan, codes), style, plain_text(classes)


def latents(
    scores: Any, *, times: Any = None, image_shape: Shape = None, ax: Axes | None = None
) -> Axes:
    """Draws what `transform` gave against `times` or the row; a long run, as a mean and a band.

    Given the `image_shape` of the pixels that the spectra came from, it draws a map of each latent.

    Example:
        >>> from odin_fast import LinearODIN, data
        >>> from odin_fast.analysis import plots
        >>> cube = data.simulate_nv(120).values.reshape(10, 12, -1)
        >>> cube[0, 0] = float("nan")  # a dead pixel
        >>> ax = plots.latents(LinearODIN(2).fit_transform(cube), image_shape=(10, 12))
        >>> print(ax.images[0].get_array().count())  # two maps of 119 pixels
        238
    """
    ax, z = axes_or_new(ax), np.asarray(on_host(scores), np.float64)
    deviation = np.nanstd(z, 0)  # an image's holes are NaN
    z = (z - np.nanmean(z, 0)) / np.where(deviation > 0, 7 * deviation, 1)
    if image_shape is not None:
        return images(ax, pd.DataFrame(z.T), image_shape, list(latent_index(len(z.T))), (-0.4, 0.4))
    places = along_time(ax, times, len(z))
    size = -(-len(z) // _BINS)  # all alike, or part of the trace would seem noisier
    bins = np.split(places.argsort(kind="stable"), range(size, len(z), size))
    middles = places[[rows[len(rows) // 2] for rows in bins]]
    mean, spread = (np.array([take(z[rows], 0) for rows in bins]) for take in (np.mean, np.std))
    for j in range(z.shape[1]):
        low, high = mean[:, j] - spread[:, j] - j, mean[:, j] + spread[:, j] - j
        ax.fill_between(middles, low, high, color=f"C{j}", alpha=0.25, linewidth=0)
        ax.plot(middles, mean[:, j] - j, color=f"C{j}", linewidth=0.8)
    ax.set_yticks(-np.arange(z.shape[1]), latent_index(z.shape[1]))
    return ax


def spatial(values: Any, X: Any, *, label: str = "", ax: Axes | None = None) -> Axes:
    """Draws a map, with a colour bar, of a value for each spectrum or pixel of `X`.

    `X` is a cube (height, width, channels), or what `read` gave if that has an `image_shape` or
    `positions`. The colours span all but the most extreme 1%.

    Example:
        >>> from odin_fast import LinearODIN, data
        >>> from odin_fast.analysis import plots
        >>> cube = data.simulate_nv(120).values.reshape(10, 12, -1)
        >>> ax = plots.spatial(LinearODIN(2).fit_transform(cube)[:, 0], cube, label="z1")
        >>> ax.images[0].get_array().shape
        (10, 12)
    """
    X = flattened(X)
    image = image_of(X) if isinstance(X, Spectra) else None
    if image is None and getattr(X, "positions", None) is None:
        raise ValueError("X must be a cube, or spectra with an image_shape or positions")
    values = np.asarray(image.by_spectrum(values) if image else on_host(values), np.float64)
    if values.shape != (len(X),):
        raise ValueError(f"there are {len(X):,} spectra, but the values have shape {values.shape}")
    ax, (low, high) = axes_or_new(ax), np.nanpercentile(values, [0.5, 99.5])
    colours: dict[str, Any] = {"cmap": "viridis", "vmin": low, "vmax": high}
    if image is None:
        x, y = X.positions.T
        drawn: Any = ax.scatter(x, y, c=values, marker="s", rasterized=True, **colours)
    elif image.corners is None:
        drawn = ax.imshow(image.filled(values), interpolation="nearest", **colours)
    else:
        (left, right, bottom, top), (height, width) = image.corners, image.shape
        dx, dy = (right - left) / (width - 1) / 2, (top - bottom) / (height - 1) / 2
        extent = left - dx, right + dx, bottom - dy, top + dy
        drawn = ax.imshow(
            image.filled(values), interpolation="nearest", origin="lower", extent=extent, **colours
        )
    is_in_pixels = image is not None and image.corners is None
    ax.set(xlabel="column" if is_in_pixels else "x", ylabel="row" if is_in_pixels else "y")
    ax.figure.colorbar(drawn, ax=ax, label=plain_text([label])[0], extend="both", shrink=0.85)
    return ax


def prefix_errors(table: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Draws `analysis.prefix_errors`: the model's error and PCA's, against the latents used.

    Example:
        >>> from odin_fast import LinearODIN, analysis, data
        >>> from odin_fast.analysis import plots
        >>> model = LinearODIN(3).fit(data.simulate_nv(100).values)
        >>> ax = plots.prefix_errors(analysis.prefix_errors(model))
        >>> {line.get_label(): len(line.get_ydata()) for line in ax.lines}
        {'model': 3, 'PCA': 3}
    """
    ax = axes_or_new(ax)
    ax.plot(table.index, table["model"], "o-", label="model")
    ax.plot(table.index, table["pca"], "s--", color="0.45", fillstyle="none", label="PCA")
    is_wide = table["pca"].max() > 10 * table["pca"].min() > 0
    ax.set(ylabel="mean squared error", yscale="log" if is_wide else "linear")
    ax.legend()
    return by_prefix(ax)


def ablation(table: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Draws `analysis.ablation`: a bar for the error that is added without each latent.

    Example:
        >>> from odin_fast import LinearODIN, analysis, data
        >>> from odin_fast.analysis import plots
        >>> x = data.simulate_nv(100).values
        >>> first, second = plots.ablation(analysis.ablation(LinearODIN(2).fit(x), x)).patches
        >>> print(first.get_height() > second.get_height())
        True
    """
    ax = axes_or_new(ax)
    ax.bar(table.index, table["increase"], log=bool((table["increase"] > 0).all()))
    ax.set(ylabel="added mean squared error", xlabel="latent held at its mean")
    return ax


def stability(table: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Draws `analysis.stability`: how well each latent's mode agrees between fits.

    Example:
        >>> from odin_fast import LinearODIN, analysis, data
        >>> from odin_fast.analysis import plots
        >>> x = data.simulate_nv(100).values[:, ::10]
        >>> ax = plots.stability(analysis.stability(LinearODIN(2).fit(x), x, seeds=1, resamples=1))
        >>> [line.get_label() for line in ax.lines]
        ['across seeds', 'across resamples']
    """
    ax = axes_or_new(ax)
    for (name, column), marker in zip(table.drop(columns="group").items(), "ox", strict=False):
        ax.plot(table.index, column, marker, label=f"across {name}")
    ax.set(ylabel="least agreement of modes", ylim=(0, 1.05))
    ax.legend()
    return ax


def correlations(table: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Draws the correlations of `analysis.association`, as a grid of variables by latents.

    Those that are not clearly more than chance or shared drift would give are bracketed.

    Example:
        >>> from odin_fast import LinearODIN, analysis, data
        >>> from odin_fast.analysis import plots
        >>> run = data.simulate_nv(100)
        >>> model, known = LinearODIN(1).fit(run.values), {"laser": run.intensity}
        >>> ax = plots.correlations(analysis.association(model, run.values, known))
        >>> [text.get_text() for text in ax.texts]
        ['0.98']
    """
    ax, (variables, names) = axes_or_new(ax), (table.index.unique(level) for level in (0, 1))
    table = table.reindex(pd.MultiIndex.from_product([variables, names]))
    values = table["correlation"].to_numpy().reshape(len(variables), len(names))
    ax.imshow(values, cmap="RdBu_r", vmin=-1, vmax=1, aspect="auto")
    for ((row, column), r), changes in zip(np.ndenumerate(values), table["changes"], strict=True):
        text = f"{round(r, 2) + 0:.2f}"
        colour = "white" if abs(r) > 0.6 else "black"
        label = f"({text})" if changes == "none" else text
        ax.text(column, row, label, ha="center", va="center", color=colour, fontsize="small")
    ax.set_xticks(range(len(names)), names)
    ax.set_yticks(range(len(variables)), plain_text(variables))
    return ax


def regression_errors(table: pd.DataFrame, variable: str, *, ax: Axes | None = None) -> Axes:
    """Draws one variable's error in `analysis.association`, against the latents that predict it.

    Example:
        >>> from odin_fast import LinearODIN, analysis, data
        >>> from odin_fast.analysis import plots
        >>> run = data.simulate_nv(100)
        >>> model, known = LinearODIN(2).fit(run.values), {"kelvin": run.temperature}
        >>> ax = plots.regression_errors(analysis.association(model, run.values, known), "kelvin")
        >>> print(ax.lines[0].get_ydata() < 10)  # it takes the second latent
        [False  True]
    """
    if variable not in table.index.unique(0):
        raise ValueError(f"there is no {variable!r} among {list(table.index.unique(0))}")
    ax, errors = axes_or_new(ax), table.loc[variable, "error"]
    top = max(1.15 * errors.fillna(0).max(), ax.get_ylim()[1] * ax.has_data()) or 1
    ax.plot(np.arange(1, len(errors) + 1), errors, "o-")
    ax.set(ylabel="held-out error (RMS)", title=plain_text([variable])[0], ylim=(0, top))
    return by_prefix(ax)


def outliers(table: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Draws `analysis.outliers`: each spectrum's Q against its T², with the model's limits.

    Example:
        >>> from odin_fast import LinearODIN, analysis, data
        >>> from odin_fast.analysis import plots
        >>> x = data.simulate_nv(400).values[:, ::10]
        >>> ax = plots.outliers(analysis.outliers(LinearODIN(2).fit(x), x))
        >>> ordinary, flagged = (len(line.get_xdata()) for line in ax.lines[:2])
        >>> ordinary + flagged, flagged < 20
        (400, True)
    """
    ax, is_high = axes_or_new(ax), (table["q_high"] | table["t2_high"]).to_numpy()
    ordinary = table[~is_high].iloc[evenly((~is_high).sum(), _MOST_POINTS)]
    for points, colour in ((ordinary, "0.6"), (table[is_high], "C3")):
        ax.plot(points["t2"], points["q"], ".", color=colour, markersize=3, rasterized=True)
    for line, name in ((ax.axhline, "q_limit"), (ax.axvline, "t2_limit")):
        if name in table.attrs:
            line(table.attrs[name], color="black", linestyle="--", linewidth=0.8)
    is_wide = table["q"].max() > 30 * table["q"].median() > 0
    ax.set(xlabel="Hotelling's T²", ylabel="Q residual", yscale="log" if is_wide else "linear")
    return ax


def control_chart(table: pd.DataFrame, *, times: Any = None, ax: Axes | None = None) -> Axes:
    """Draws `analysis.outliers` against `times`, or the row: Q above and T² below, with the limits.

    Example:
        >>> from odin_fast import LinearODIN, analysis, data
        >>> from odin_fast.analysis import plots
        >>> x = data.simulate_nv(400).values[:, ::10]
        >>> table = analysis.outliers(LinearODIN(2).fit(x), x)
        >>> [ax.get_ylabel() for ax in plots.control_chart(table).figure.axes]
        ['Q', 'T²']
    """
    if times is None and isinstance(table.index, pd.DatetimeIndex):
        times = table.index
    upper, lower = split(axes_or_new(ax), 2, 1)
    upper.sharex(lower)
    places = along_time(lower, times, len(table))
    for panel, name, label in (upper, "q", "Q"), (lower, "t2", "T²"):
        values, is_high = table[name].to_numpy(), table[f"{name}_high"].to_numpy()
        ordinary = np.flatnonzero(~is_high)[evenly((~is_high).sum(), _MOST_POINTS)]
        for rows, colour in (ordinary, "0.5"), (is_high, "C3"):
            panel.plot(places[rows], values[rows], ".", color=colour, markersize=3, rasterized=True)
        if limit := table.attrs.get(f"{name}_limit"):
            panel.axhline(limit, color="black", linestyle="--", linewidth=0.8)
        is_wide = bool(limit) and table[name].max() > 10 * limit
        panel.set(ylabel=label, yscale="log" if is_wide else "linear")
    upper.tick_params(labelbottom=False)
    return upper


def contributions(
    table: pd.DataFrame, *, image_shape: Shape = None, ax: Axes | None = None
) -> Axes:
    """Draws `analysis.contributions`, a line for each spectrum; or as images, like `modes`.

    Example:
        >>> from odin_fast import LinearODIN, analysis, data
        >>> from odin_fast.analysis import plots
        >>> x = data.simulate_nv(100).values
        >>> ax = plots.contributions(analysis.contributions(LinearODIN(2).fit(x), x[:2]))
        >>> [text.get_text() for text in ax.get_legend().get_texts()]
        ['row 0', 'row 1']
    """
    ax, names = (
        axes_or_new(ax),
        plain_text(f"row {n}" if isinstance(n, int) else n for n in table.index),
    )
    if shape := shape_of(image_shape, table):
        return images(ax, table, shape, names, None)
    axis, values = along_axis(ax, table)
    lines = ax.plot(axis, values.T, linewidth=1)
    ax.legend(lines[:10], names[:10])
    ax.set(ylabel="contribution")
    return ax
