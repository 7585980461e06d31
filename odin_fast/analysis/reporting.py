"""One self-contained page about a model and a data set."""

import base64
import io
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import numpy as np
import pandas as pd
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from odin_fast import __version__
from odin_fast.analysis import findings, plots
from odin_fast.analysis.associating import association_of
from odin_fast.analysis.judging import FOLLOWS, UNEXPLAINED, verdicts_of
from odin_fast.analysis.known import as_numbers
from odin_fast.analysis.monitoring import contributions_of, outliers_of
from odin_fast.analysis.reconstructing import ablation_of, modes_of, prefix_errors, sweep_of
from odin_fast.analysis.refitting import require_counts, stability_of
from odin_fast.analysis.subject import Fitted, subject
from odin_fast.analysis.survey import Survey, row_index, survey_of
from odin_fast.data.files import PathLike, check_writable, replacing
from odin_fast.data.rows import Rows
from odin_fast.estimators.base import model_and_rows

_MOST_DRAWN = 12  # latents, and variables
_WORST = 3
_TOO_FAINT = 0.05  # a latent with less of the variance hardly moves the whole spectrum
_STATISTICS = (
    ("q", "Q", "how badly the model decodes each spectrum"),
    ("t2", "T²", "how extreme each spectrum's latents are"),
)


class Picture(NamedTuple):
    caption: str
    source: str


def report(
    model: Fitted,
    X: Any,
    path: PathLike,
    known: Any = None,
    *,
    y: Any = None,
    refits: int = 0,
    title: str = "Latents report",
) -> pd.DataFrame:
    """Writes an HTML page: the findings in plain words, then the figures. Returns the verdicts.

    Args:
        known: as for `verdicts`.
        refits: fit this many more times from other seeds, and as many on resampled blocks, to
            measure `stability`. `y` is for those fits, if the model needs it.
    """
    model, X = subject(model, X)
    require_counts(refits=refits)
    check_writable(path)
    fitted, rows = model_and_rows(model, X)
    variables, has_limits = as_numbers(known, X, len(rows)), fitted.limits is not None
    names = row_index(X, len(rows))
    seen = survey_of(model, fitted, rows, with_q=has_limits)
    links = association_of(seen.latents, variables.columns)
    stability = stability_of(seen, y, refits, refits) if refits else None
    verdicts = verdicts_of(seen, variables.columns, links, stability)
    outliers = outliers_of(fitted, seen.latents, seen.q) if has_limits else None
    is_held_out = hasattr(model, "prefix_errors_")
    errors = prefix_errors(model, None if is_held_out else X)
    errors.attrs["rows"] = "the rows that the fit held out" if is_held_out else "this data"

    others = [
        *findings.on_preprocessing(model, rows),
        findings.on_pca(model, errors),
        findings.on_outliers(None if outliers is None else outliers.set_axis(names)),
        *findings.on_variables(links, variables),
    ]
    verdicts.attrs["warnings"] = [f.headline for f in others if f.kind == "warning"]

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the browser draws the text, in its own fonts
        sections = {
            "What each latent is": list(_latent_pictures(seen, verdicts)),
            "Maps": list(_maps(seen, X, outliers)),
            "Known variables": list(_variable_pictures(links)),
            "How far to trust it": list(_trust_pictures(seen, errors, stability)),
            "Outliers": [] if outliers is None else list(_outlier_pictures(seen, outliers, names)),
        }
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    page = environment.get_template("report.html").render(
        title=title,
        model=type(model).__name__,
        shape=(len(rows), rows.width),
        version=__version__,
        latent_findings=findings.on_latents(verdicts),
        other_findings=others,
        sections=sections,
        evidence=verdicts.assign(**errors.set_axis(verdicts.index))
        .reset_index()
        .to_dict("records"),
        refits=refits,
        error_rows=errors.attrs["rows"],
    )
    with replacing(path) as temporary:
        temporary.write_text(page, "utf-8")
    return verdicts


def _latent_pictures(seen: Survey, verdicts: pd.DataFrame) -> Iterator[Picture]:
    modes = modes_of(seen).iloc[:_MOST_DRAWN]
    height = 1 + 0.6 * len(modes)
    yield _picture(
        plots.modes(modes, ax=_axes(2.2 if "image_shape" in modes.attrs else height)),
        "Modes: how the data changes as each latent rises. Each is scaled to its own peak.",
    )
    if seen.rows.image is None:
        yield _picture(
            plots.latents(seen.latents[:, :_MOST_DRAWN], ax=_axes(height)),
            "The latents through the run. A band is the spread among neighbouring rows.",
        )
    for j in np.flatnonzero(verdicts["verdict"].isin([FOLLOWS, UNEXPLAINED]))[:4].tolist():
        decodings, what = sweep_of(seen.estimator, seen.latents, j), "Decodings"
        if "image_shape" not in modes.attrs and verdicts["share"].iloc[j] < _TOO_FAINT:
            decodings, what = decodings - decodings.mean(), "The change in the decoding"
        yield _picture(
            plots.sweep(decodings, ax=_axes()),
            f"{what} as latent {j + 1} crosses its range, with the others at their means.",
        )


def _variable_pictures(links: pd.DataFrame) -> Iterator[Picture]:
    if not len(links):
        return
    best = links["r2"].groupby("variable", sort=False).max().fillna(0).nlargest(_MOST_DRAWN)
    drawn = links.loc[best.index].groupby("variable", sort=False).head(_MOST_DRAWN)
    yield _picture(
        plots.correlations(drawn, ax=_axes(max(2.8, 0.8 + 0.35 * len(best)))),
        "Correlations. Chance, or two unrelated drifts, could give those in brackets.",
    )
    for name in best.index[best >= findings.BARELY][:3]:
        yield _picture(
            plots.regression_errors(links, name, ax=_axes()),
            f"The error in predicting {name} from the first latents, in its own units.",
        )


def _trust_pictures(
    seen: Survey, errors: pd.DataFrame, stability: pd.DataFrame | None
) -> Iterator[Picture]:
    yield _picture(
        plots.prefix_errors(errors, ax=_axes()),
        f"The error of decoding the first latents, beside PCA's, on {errors.attrs['rows']}.",
    )
    if seen.estimator.n_components_ <= _MOST_DRAWN:
        yield _picture(
            plots.ablation(ablation_of(seen.model, Rows.of(seen.rows.sample(512))), ax=_axes()),
            "What the decoding loses without each latent, on a sample of the rows.",
        )
    if stability is not None:
        yield _picture(
            plots.stability(stability, ax=_axes()),
            "How well each mode agrees with those of further fits; 1 is the same pattern.",
        )


def _outlier_pictures(seen: Survey, outliers: pd.DataFrame, names: pd.Index) -> Iterator[Picture]:
    yield _picture(
        plots.outliers(outliers, ax=_axes()),
        "Above the dashed line a spectrum has something that the model cannot decode. To the "
        "right of the other, it has an extreme amount of something that it can.",
    )
    worst = outliers["q"].nlargest(_WORST).index
    values = np.concatenate([seen.rows.read((row, row + 1)).cpu() for row in worst])
    parts = contributions_of(seen.estimator, seen.model, Rows.of(values), names[worst], "q")
    yield _picture(
        plots.contributions(parts, ax=_axes()),
        "Where the worst-fitting spectra miss: their squared residuals. Rows count from 0.",
    )


def _maps(seen: Survey, X: Any, outliers: pd.DataFrame | None) -> Iterator[Picture]:
    if getattr(X, "positions", None) is None and seen.rows.image is None:
        return
    for j, latent in enumerate(seen.latents.T[:_MOST_DRAWN], 1):
        yield _picture(plots.spatial(latent, X, label=f"z{j}", ax=_axes(4)), f"Map of latent {j}.")
    for name, label, meaning in _STATISTICS if outliers is not None else ():
        assert outliers is not None
        drawn = plots.spatial(outliers[name], X, label=label, ax=_axes(4))
        yield _picture(
            drawn, f"Map of {label}: {meaning}. Its limit is {outliers.attrs[f'{name}_limit']:.3g}."
        )


def _axes(height: float = 2.8) -> Axes:
    ax = Figure((5.4, height), layout="constrained").subplots()
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def _picture(ax: Axes, caption: str) -> Picture:
    figure, drawing = ax.figure, io.BytesIO()
    assert isinstance(figure, Figure)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "odin_fast"}):
        figure.savefig(drawing, format="svg", dpi=150, metadata={"Date": None})
    encoded = base64.b64encode(drawing.getvalue()).decode()
    return Picture(caption, f"data:image/svg+xml;base64,{encoded}")
