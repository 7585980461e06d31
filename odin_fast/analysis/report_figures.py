"""The report's figures, each with its caption."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import torch
from matplotlib.axes import Axes

from odin_fast.analysis import plots, report_text
from odin_fast.analysis.dark import DarkVariables
from odin_fast.analysis.latent_verdicts import FOLLOWS, UNEXPLAINED
from odin_fast.analysis.monitoring import contributions_of
from odin_fast.analysis.one_pass import Survey, spectra_table
from odin_fast.analysis.page import Picture, new_axes, picture
from odin_fast.analysis.reconstructing import ablation_of, modes_of, sweep_of

_MOST_DRAWN = 12  # latents, and variables
_TOO_FAINT = 0.05  # a latent with less of the variance hardly moves the whole spectrum
_STATISTICS = (
    ("q", "Q", "how badly the model decodes each spectrum"),
    ("t2", "T²", "how extreme each spectrum's latents are"),
)


def of_latents(seen: Survey, verdicts: pd.DataFrame) -> Iterator[Picture]:
    modes = modes_of(seen).iloc[:_MOST_DRAWN]
    height = 1 + 0.6 * len(modes)
    yield picture(
        plots.modes(modes, ax=new_axes(2.2 if "image_shape" in modes.attrs else height)),
        "Modes: how the data changes as each latent rises. Each is scaled to its own peak.",
    )
    if seen.order.kind == "series":
        yield picture(
            plots.latents(seen.latents[:, :_MOST_DRAWN], ax=new_axes(height)),
            "The latents through the run. A band is the spread among neighbouring rows.",
        )
    for j in np.flatnonzero(verdicts["verdict"].isin([FOLLOWS, UNEXPLAINED]))[:4].tolist():
        decodings, what = sweep_of(seen.estimator, seen.rows, seen.latents, j), "Decodings"
        if "image_shape" not in modes.attrs and verdicts["share"].iloc[j] < _TOO_FAINT:
            decodings, what = decodings - decodings.mean(), "The change in the decoding"
        yield picture(
            plots.sweep(decodings, ax=new_axes()),
            f"{what} as latent {j + 1} crosses its range, with the others at their means.",
        )


def of_variables(links: pd.DataFrame, classes: list[str]) -> Iterator[Picture]:
    if not len(links):
        return
    best = links["r2"].groupby("variable", sort=False).max().fillna(0).nlargest(_MOST_DRAWN)
    drawn = links.loc[best.index].groupby("variable", sort=False).head(_MOST_DRAWN)
    yield picture(
        plots.correlations(drawn, ax=new_axes(max(2.8, 0.8 + 0.35 * len(best)))),
        "Correlations. Chance, or two unrelated drifts, could give those in brackets.",
    )
    for name in best.index[(best >= report_text.BARELY) & ~best.index.isin(classes)][:3]:
        yield picture(
            plots.regression_errors(links, name, ax=new_axes()),
            f"The error in predicting {name} from the first latents, in its own units.",
        )


def of_trust(
    seen: Survey, errors: pd.DataFrame, stability: pd.DataFrame | None
) -> Iterator[Picture]:
    yield picture(
        plots.prefix_errors(errors, ax=new_axes()),
        f"The error of decoding the first latents, beside PCA's, on {errors.attrs['rows']}.",
    )
    if seen.estimator.n_components_ <= _MOST_DRAWN:
        yield picture(
            plots.ablation(ablation_of(seen.model, seen.rows.spread(512)), ax=new_axes()),
            "What the decoding loses without each latent, on a sample of the rows.",
        )
    if stability is not None:
        yield picture(
            plots.stability(stability, ax=new_axes()),
            "How well each mode agrees with those of further fits; 1 is the same pattern.",
        )


def of_outliers(seen: Survey, outliers: pd.DataFrame, names: pd.Index) -> Iterator[Picture]:
    yield picture(
        plots.outliers(outliers, ax=new_axes()),
        "Above the dashed line a spectrum has something that the model cannot decode. To the "
        "right of the other, it has an extreme amount of something that it can.",
    )
    for statistic, label, _ in _STATISTICS:
        worst = outliers[statistic].nlargest(report_text.WORST).index
        values = torch.cat([seen.rows.read((row, row + 1)).cpu() for row in worst]).double()
        rows = [f"row {name}" for name in names[worst]]
        table = np.r_[seen.model.as_decoded(values).numpy(), [seen.mean]]
        yield picture(
            _spectra(spectra_table(seen.estimator, table, pd.Index([*rows, "mean"]))),
            f"The spectra with the highest {label}, beside the mean. Rows count from 0.",
        )
        if statistic == "q":
            chosen, in_order = (
                seen.rows.where(np.isin(np.arange(len(names)), worst)),
                np.sort(worst),
            )
            parts = contributions_of(seen.estimator, seen.model, chosen, names[in_order], "q")
            yield picture(
                plots.contributions(parts.iloc[in_order.searchsorted(worst)], ax=new_axes()),
                "Where the model misses those spectra: their squared residuals.",
            )


def of_dark_variables(seen: Survey, X: Any, dark: DarkVariables | None) -> Iterator[Picture]:
    if dark is None or not len(dark.modes):
        return
    height = 1.4 + 0.6 * len(dark.modes)
    caption = "How the data changes with each dark variable, scaled to its own peak."
    yield picture(plots.modes(dark.modes, ax=new_axes(height)), caption)
    if _is_spatial(seen, X):
        for name, scores in zip(dark.modes.index, dark.scores.T, strict=True):
            yield picture(plots.spatial(scores, X, label=name, ax=new_axes(4)), f"Map of {name}.")
    elif seen.order.kind == "series":
        ax = plots.latents(dark.scores, ax=new_axes(height))
        ax.set_yticks(ax.get_yticks(), list(dark.modes.index))
        yield picture(ax, "The dark variables through the run.")


def _spectra(table: pd.DataFrame) -> Axes:
    ax = plots.contributions(table, ax=new_axes())
    if "image_shape" in table.attrs:
        ax.set_xticks(ax.get_xticks(), plots.plain_text(table.index))
        return ax
    ax.lines[-1].set(color="black", linestyle="--", linewidth=0.8)
    ax.legend(ax.lines, plots.plain_text(table.index))
    ax.set(ylabel="")
    return ax


def _is_spatial(seen: Survey, X: Any) -> bool:
    return getattr(X, "positions", None) is not None or seen.rows.image is not None


def maps(seen: Survey, X: Any, outliers: pd.DataFrame | None) -> Iterator[Picture]:
    if not _is_spatial(seen, X):
        return
    for j, latent in enumerate(seen.latents.T[:_MOST_DRAWN], 1):
        yield picture(
            plots.spatial(latent, X, label=f"z{j}", ax=new_axes(4)), f"Map of latent {j}."
        )
    for name, label, meaning in _STATISTICS if outliers is not None else ():
        assert outliers is not None
        drawn = plots.spatial(outliers[name], X, label=label, ax=new_axes(4))
        yield picture(
            drawn, f"Map of {label}: {meaning}. Its limit is {outliers.attrs[f'{name}_limit']:.3g}."
        )
