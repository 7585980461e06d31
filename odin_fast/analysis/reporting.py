"""One self-contained page about a model and a data set."""

from typing import Any

import pandas as pd

from odin_fast.analysis import dark, page, report_figures, report_text
from odin_fast.analysis.associating import association_of
from odin_fast.analysis.auditing import audit
from odin_fast.analysis.inputs import Fitted, in_full, subject
from odin_fast.analysis.known import as_numbers
from odin_fast.analysis.latent_verdicts import verdicts_of
from odin_fast.analysis.monitoring import outliers_of
from odin_fast.analysis.one_pass import Survey, row_index, survey_of
from odin_fast.analysis.reconstructing import prefix_errors, prefix_errors_of
from odin_fast.analysis.refitting import require_counts, stability_of
from odin_fast.analysis.validating import Predictor
from odin_fast.io.files import PathLike, check_writable
from odin_fast.io.reading.variables import own_variables
from odin_fast.rows.spectra import Spectra
from odin_fast.rows.splitter import Arrangement

_ROUNDING = 1e-11  # an error's share of the variance
_ROWS_ARE = {
    "series": "Rows are taken to be in the order of measurement.",
    "unordered": "The order of the rows is taken to mean nothing.",
    "image": "Rows are an image's pixels, and blocks of them are tiles.",
}


def report(
    model: Fitted,
    X: Any,
    path: PathLike,
    known: Any = None,
    *,
    y: Any = None,
    given: Any = None,
    weights: Any = None,
    refits: int = 0,
    title: str | None = None,
    groups: Any = None,
    arrangement: Arrangement = None,
) -> pd.DataFrame:
    """Writes an HTML page on the model and `X`: the findings in plain words, then the figures.

    It returns the table of `verdicts`. The page on an `ODINRegressor` or an `ODINClassifier` is
    about its predictions, and returns those of `validation`. There `X` may be None, and its labels
    are `y`, or else the `known` variables that bear the targets' names.

    Args:
        known, groups, arrangement: as for `verdicts`.
        refits: fit this many more times from other seeds, and as many on resampled blocks, to
            measure `stability`. `y` is for those fits, if the model needs it.

    Example:
        >>> from odin_fast import LinearODIN, analysis, data
        >>> run = data.simulate_nv(100)
        >>> model, known = LinearODIN(1).fit(run.values), {"laser": run.intensity}
        >>> analysis.report(model, run.values, "report.html", known)["variable"].to_dict()
        {'z1': 'laser'}
    """
    model, X = subject(model, X)
    require_counts(refits=refits)
    check_writable(path)
    if isinstance(model, Predictor):
        if refits or given is not None or weights is not None:
            raise ValueError("the report on a calibration takes no refits, given or weights")
        title = title or f"The calibration of {', '.join(model.target_names_)}"
        return audit(model, X, _targets_among(known, X, model) if y is None else y, path, title)
    fitted, rows = in_full(model, X, given, weights)
    variables = as_numbers(known, X, len(rows))
    names = row_index(X, len(rows))
    seen = survey_of(model, fitted, rows, fitted.limits is not None, groups, arrangement)
    links = association_of(seen.latents, variables.columns, seen.order)
    stability = stability_of(seen, y, refits, refits) if refits else None
    verdicts = verdicts_of(seen, variables.columns, links, stability, names)
    outliers = outliers_of(fitted, seen.latents, seen.q) if fitted.limits else None
    errors = _errors(seen)
    hidden = (
        dark.dark_variables_of(seen, variables.columns) if len(rows) >= dark.FEWEST_ROWS else None
    )

    classes = [column for columns in variables.classes.values() for column in columns]
    on_dark = report_text.on_dark_variables(seen, hidden, list(variables.columns))
    others = [
        *report_text.on_gaps(rows),
        *report_text.on_preprocessing(model, rows),
        *report_text.on_given(seen),
        report_text.on_pca(model, errors),
        *report_text.on_outliers(fitted, None if outliers is None else outliers.set_axis(names)),
        *report_text.on_variables(seen, links, variables),
    ]
    verdicts.attrs["dark"] = on_dark.headline
    verdicts.attrs["warnings"] = [f.headline for f in others if f.kind == "warning"]

    sections = {
        "What each latent is": list(report_figures.of_latents(seen, verdicts)),
        "Maps": list(report_figures.maps(seen, X, outliers)),
        "Known variables": list(report_figures.of_variables(links, classes)),
        "Dark variables": list(report_figures.of_dark_variables(seen, X, hidden)),
        "How far to trust it": list(report_figures.of_trust(seen, errors, stability)),
        "Outliers": []
        if outliers is None
        else list(report_figures.of_outliers(seen, outliers, names)),
    }
    evidence = verdicts.assign(**errors.set_axis(verdicts.index)).reset_index()
    page.write(
        path,
        "latents.html",
        title=title or "Latents report",
        model=type(model).__name__,
        shape=(len(rows), rows.width),
        latent_findings=[*report_text.on_latents(verdicts), on_dark],
        other_findings=others,
        sections=sections,
        evidence=evidence.to_dict("records"),
        refits=refits,
        error_rows=errors.attrs["rows"],
        rows_are=_ROWS_ARE[seen.order.kind]
        + " Groups stay together." * bool(seen.order.has_groups),
    )
    return verdicts


def _targets_among(known: Any, X: Any, model: Predictor) -> Any:
    known = own_variables(X) if known is None and isinstance(X, Spectra) else known
    if not isinstance(known, dict | pd.DataFrame):  # which has no names to go by
        return known
    return {name: known[name] for name in model.target_names_ if name in known} or None


def _errors(seen: Survey) -> pd.DataFrame:
    # A file need not hold a PCA to compare with, and one wild row would decide the comparison.
    if seen.model.reference is None or len(seen.estimator.set_aside_):
        errors, rows = prefix_errors(seen.estimator), "the rows that the fit held out"
    else:
        some = seen.rows.spread(len(seen.rows))
        errors = prefix_errors_of(seen.model, some)
        rows = (
            "this data"
            if len(some) == len(seen.rows)
            else f"{len(some):,} rows from all over this data"
        )
    is_rounding = errors[["model", "pca"]].max(axis=1) < _ROUNDING * seen.variances.mean()
    errors.loc[is_rounding, "ratio"] = 1.0
    errors.attrs["rows"] = rows
    return errors
