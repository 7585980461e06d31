"""The report's figures, each with its caption."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import torch
from matplotlib.axes import Axes

from odin_fast.analysis import plots, report_text
from odin_fast.analysis.dark import DarkVariables
from odin_fast.analysis.drawing import plain_text
from odin_fast.analysis.explaining import shares_explained
from odin_fast.analysis.known import Known
from odin_fast.analysis.latent_verdicts import FOLLOWS, NOISE, UNEXPLAINED
from odin_fast.analysis.monitoring import contributions_of
from odin_fast.analysis.one_pass import Array, Survey, spectra_table, standardised
from odin_fast.analysis.page import Picture, new_axes, picture
from odin_fast.analysis.reconstructing import ablation_of, modes_of, sweep_of
from odin_fast.estimators.principal import PrincipalEstimator
from odin_fast.rows.source import CPU, evenly
from odin_fast.rows.spectra import Spectra

_MOST_DRAWN = 12  # latents, and variables
_MOST_POINTS = 5000
_TOO_FAINT = 0.15  # of a spectrum's height; a smaller change hardly shows in the whole of it
_STATISTICS = (
    ("q", "Q", "how badly the model decodes each spectrum"),
    ("t2", "T²", "how extreme each spectrum's latents are"),
)


def of_scores(seen: Survey, verdicts: pd.DataFrame, known: Known) -> Iterator[Picture]:
    """The first two latents; and the next pair, unless it is noise."""
    k, count = seen.model.n_components, len(seen.latents)
    pairs = {(0, 1): [0, 1]} if k > 1 else {}  # with those of the two that are new to the page
    if later := [j for j in (2, 3) if j < k and verdicts["verdict"].iloc[j] != NOISE]:
        pairs[later[-1] - 1, later[-1]] = later
    rows = evenly(count, _MOST_POINTS)
    z, pca = standardised(seen.latents[rows]), _pca_scores(seen, np.isin(np.arange(count), rows))
    for pair, new in pairs.items():
        colour = _colour(seen.latents[:, new], known)
        shown = None if colour is None else colour.iloc[rows]
        ax = plots.scores(z, shown, pca=pca, pair=pair, ax=new_axes(3.6, is_wide=pca is not None))
        caption = f"Latent {pair[1] + 1} against latent {pair[0] + 1}"
        caption += "" if colour is None else f", coloured by {colour.name}"
        caption += ", with PCA's scores beside them" * (pca is not None)
        yield picture(ax, f"{caption}. The axes are in standard deviations.")


def _pca_scores(seen: Survey, is_chosen: Any) -> Array | None:
    """Turned the same way as the latents."""
    model = seen.model
    if model.reference is None or isinstance(seen.estimator, PrincipalEstimator):
        return None
    centre, axes = model.reference
    blocks = (model.as_decoded(b.double()) for b in seen.rows.where(is_chosen).small_blocks())
    scores = torch.cat([(x - centre) / model.affine.scale @ axes for x in blocks]).numpy()
    scores = standardised(scores)
    return np.where((scores * standardised(seen.latents[is_chosen])).sum(0) < 0, -scores, scores)


def _colour(latents: Array, known: Known) -> pd.Series | None:
    """The variable that shows most in these latents."""
    grouped = {column for columns in known.classes.values() for column in columns}
    options = {name: [name] for name in known.columns if name not in grouped}
    options |= {n: c for n, c in known.classes.items() if len(c) <= plots.MOST_COLOURS}
    if not options:
        return None
    tables = {name: [known.columns[c] for c in columns] for name, columns in options.items()}
    name = max(tables, key=lambda name: shares_explained(latents, tables[name]).sum())
    if name not in known.classes:
        return pd.Series(known.columns[name], name=name)
    members = np.column_stack(tables[name])
    codes = np.where(np.isnan(members[:, 0]), -1, members.argmax(1))
    classes = [column.removeprefix(f"{name} = ") for column in options[name]]
    in_order = sorted(classes, key=lambda text: text.zfill(20) if text.isdecimal() else text)
    values = pd.Categorical.from_codes(codes, classes).reorder_categories(in_order)
    return pd.Series(values, name=name)


def of_latents(seen: Survey, verdicts: pd.DataFrame, unit: str) -> Iterator[Picture]:
    modes = modes_of(seen).iloc[:_MOST_DRAWN]
    height = 1 + 0.6 * len(modes)
    yield picture(
        plots.modes(modes, ax=new_axes(2.2 if "image_shape" in modes.attrs else height)),
        "Modes: how the data changes as each latent rises. Each is scaled to its own peak.",
    )
    if seen.order.kind == "series":
        yield picture(
            plots.latents(seen.latents[:, :_MOST_DRAWN], times=_times(seen), ax=new_axes(height)),
            f"The latents against {seen.order.course}, each scaled to its own spread. Any band is "
            "the spread among neighbours.",
        )
    for j in np.flatnonzero(verdicts["verdict"].isin([FOLLOWS, UNEXPLAINED]))[:4].tolist():
        decodings, what = sweep_of(seen.estimator, seen.rows, seen.latents, j), "Decodings"
        values = decodings.to_numpy()
        is_faint = np.ptp(values, axis=0).max() < _TOO_FAINT * np.ptp(values)
        if is_faint and "image_shape" not in modes.attrs:
            decodings, what = decodings - decodings.mean(), "The change in the decoding"
        yield picture(
            _in(unit, plots.sweep(decodings, ax=new_axes())),
            f"{what} as latent {j + 1} crosses its range, with the others at their means.",
        )


def of_variables(seen: Survey, links: pd.DataFrame, known: Known) -> Iterator[Picture]:
    links = links.loc[[name not in seen.order.time_names for name, _ in links.index]]
    if not len(links):
        return
    best = links["r2"].groupby("variable", sort=False).max().fillna(0).nlargest(_MOST_DRAWN)
    drawn = links.loc[best.index].groupby("variable", sort=False).head(_MOST_DRAWN)
    yield picture(
        plots.correlations(drawn, ax=new_axes(max(2.8, 0.8 + 0.35 * len(best)))),
        "Correlations. Those in brackets are not clearly more than chance or shared drift gives.",
    )
    classes = [column for columns in known.classes.values() for column in columns]
    for name in best.index[(best >= report_text.BARELY) & ~best.index.isin(classes)][:3]:
        yield picture(
            plots.regression_errors(links, name, ax=new_axes()),
            f"The error in predicting {name} from the first latents, in its own units.",
        )


def of_trust(
    seen: Survey, errors: pd.DataFrame | None, stability: pd.DataFrame | None, unit: str
) -> Iterator[Picture]:
    if errors is not None:
        yield picture(
            _in(unit, plots.prefix_errors(errors, ax=new_axes(3.2)), "²"),
            "The error of decoding the first latents, beside PCA's, on rows that the fit held out.",
        )
    if seen.estimator.n_components_ <= _MOST_DRAWN:
        losses = ablation_of(seen.model, seen.rows.spread(512))
        yield picture(
            _in(unit, plots.ablation(losses, ax=new_axes(3.2)), "²"),
            "What the decoding loses without each latent, on a sample of the rows.",
        )
    if stability is not None:
        yield picture(
            plots.stability(stability, ax=new_axes()),
            "How well each mode agrees with those of further fits; 1 is the same pattern.",
        )


def of_outliers(seen: Survey, outliers: pd.DataFrame | None, unit: str) -> Iterator[Picture]:
    if outliers is None:
        return
    if seen.order.kind == "series":
        chart = plots.control_chart(outliers, times=_times(seen), ax=new_axes(3.6, is_wide=True))
        yield picture(
            _in(unit, chart, "²"),
            f"A control chart of Q and T² against {seen.order.course}. The dashed lines are the "
            "limits, and spectra over them are red.",
        )
    yield picture(
        _in(unit, plots.outliers(outliers, ax=new_axes()), "²"),
        "Above the dashed line a spectrum has something that the model cannot decode. To the "
        "right of the other, it has an extreme amount of something that it can.",
    )
    for statistic, label, _ in _STATISTICS:
        over = outliers[statistic][outliers[f"{statistic}_high"]]
        if not len(worst := np.sort(over.nlargest(report_text.WORST).index)):
            continue
        chosen = seen.rows.where(np.isin(np.arange(len(outliers)), worst))
        values = seen.model.as_decoded(chosen.gathered(CPU, torch.float64)).numpy()
        names = pd.Index([*map(seen.name_of, worst), "mean"])
        yield picture(
            _in(unit, _spectra(spectra_table(seen.estimator, np.r_[values, [seen.mean]], names))),
            f"The spectra that are furthest over the limit on {label}, beside the mean.",
        )
        if statistic == "q":
            parts = contributions_of(seen.estimator, seen.model, chosen, names[:-1], "q")
            yield picture(
                _in(unit, plots.contributions(parts, ax=new_axes()), "²"),
                "Where the model misses those spectra: their squared residuals.",
            )


def of_dark_variables(seen: Survey, dark: DarkVariables | None) -> Iterator[Picture]:
    if dark is None or not len(dark.modes):
        return
    height = 1.4 + 0.6 * len(dark.modes)
    caption = "How the data changes with each dark variable, scaled to its own peak."
    yield picture(plots.modes(dark.modes, ax=new_axes(height)), caption)
    if _is_spatial(seen):
        for name, scores in zip(dark.modes.index, dark.scores.T, strict=True):
            yield picture(
                plots.spatial(scores, seen.X, label=name, ax=new_axes(4)), f"Map of {name}."
            )
    elif seen.order.kind == "series":
        ax = plots.latents(dark.scores, times=_times(seen), ax=new_axes(height))
        ax.set_yticks(ax.get_yticks(), list(dark.modes.index))
        yield picture(ax, f"The dark variables against {seen.order.course}.")


def _spectra(table: pd.DataFrame) -> Axes:
    ax = plots.contributions(table, ax=new_axes())
    if "image_shape" not in table.attrs:
        ax.lines[-1].set(color="black", linestyle="--", linewidth=0.8)
        ax.legend(ax.lines, plain_text(table.index))
        ax.set(ylabel="")
    return ax


def _in(unit: str, ax: Axes, power: str = "") -> Axes:
    """With the unit of the spectra's values on the upright axis."""
    if unit:
        name, (unit,) = ax.get_ylabel(), plain_text([unit + power])
        ax.set(ylabel=f"{name} ({unit})" if name else unit)
    return ax


def _times(seen: Survey) -> pd.Index:
    if seen.order.clock is not None:
        return seen.order.clock
    is_read = isinstance(seen.X, Spectra)  # and may have lost some rows
    return pd.Index(seen.X.row_numbers() if is_read else range(len(seen.latents)), name="row")


def _is_spatial(seen: Survey) -> bool:
    return getattr(seen.X, "positions", None) is not None or seen.rows.image is not None


def maps(seen: Survey, outliers: pd.DataFrame | None) -> Iterator[Picture]:
    if not _is_spatial(seen):
        return
    for j, latent in enumerate(seen.latents.T[:_MOST_DRAWN], 1):
        yield picture(
            plots.spatial(latent, seen.X, label=f"z{j}", ax=new_axes(4)), f"Map of latent {j}."
        )
    for name, label, meaning in _STATISTICS if outliers is not None else ():
        assert outliers is not None
        drawn = plots.spatial(outliers[name], seen.X, label=label, ax=new_axes(4))
        yield picture(
            drawn, f"Map of {label}: {meaning}. Its limit is {outliers.attrs[f'{name}_limit']:.3g}."
        )
