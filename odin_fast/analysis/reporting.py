"""One self-contained page about a model and a data set."""

from typing import Any

import numpy as np
import pandas as pd

from odin_fast.analysis import dark, page, report_figures, report_text
from odin_fast.analysis.associating import association_of
from odin_fast.analysis.auditing import audit
from odin_fast.analysis.inputs import Fitted, subject
from odin_fast.analysis.known import as_numbers
from odin_fast.analysis.latent_verdicts import verdicts_of
from odin_fast.analysis.monitoring import outliers_of
from odin_fast.analysis.one_pass import Survey, survey
from odin_fast.analysis.order import Declared
from odin_fast.analysis.reconstructing import prefix_errors
from odin_fast.analysis.refitting import require_counts, stability_of
from odin_fast.analysis.validating import Predictor
from odin_fast.estimators.base import model_of
from odin_fast.io.files import PathLike, check_writable
from odin_fast.io.reading.variables import own_variables
from odin_fast.rows.spectra import Spectra
from odin_fast.rows.splitter import Arrangement

_ROUNDING = 1e-11  # an error's share of the variance
_MOST_LISTED = 20  # outliers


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
    unit: str = "",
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
        unit: that of the values which the model sees, such as `"counts"`, for the figures.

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
    has_limits = model_of(model).limits is not None
    seen = survey(model, X, given, weights, Declared(known, groups, arrangement), with_q=has_limits)
    stability = stability_of(seen, y, refits, refits) if refits else None
    return _on_latents(seen, stability, path, title or "Latents report", unit)


def _on_latents(
    seen: Survey, stability: pd.DataFrame | None, path: PathLike, title: str, unit: str
) -> pd.DataFrame:
    model, rows = seen.estimator, seen.rows
    known = as_numbers(seen.declared.known, seen.X, len(rows))
    links = association_of(seen.latents, known.columns, seen.order)
    verdicts = verdicts_of(seen, known.columns, links, stability)
    outliers = outliers_of(seen.model, seen.latents, seen.q) if seen.model.limits else None
    errors = _held_out_errors(seen)
    hidden = dark.dark_variables_of(seen, known.columns) if len(rows) >= dark.FEWEST_ROWS else None

    on_outliers = report_text.on_outliers(seen, outliers)
    is_alarm = on_outliers.kind == "alarm"
    leading = [
        *[on_outliers] * is_alarm,
        *report_text.on_latents(verdicts),
        report_text.on_dark_variables(seen, hidden, known.columns),
    ]
    others = [
        report_text.on_pca(model, errors),
        *[on_outliers] * (not is_alarm),
        *report_text.on_variables(seen, links, known),
    ]
    notes = [
        *report_text.on_limits(seen),
        *report_text.on_gaps(rows),
        *report_text.on_preprocessing(model, rows),
        *report_text.on_given(seen),
    ]
    verdicts.attrs["headlines"] = [finding.headline for finding in leading] + [
        f"Note: {finding.headline}" for finding in others + notes if finding.kind == "warning"
    ]

    sections = {
        "Scores": report_figures.of_scores(seen, verdicts, known),
        "What each latent is": report_figures.of_latents(seen, verdicts, unit),
        "Maps": report_figures.maps(seen, outliers),
        "Known variables": report_figures.of_variables(seen, links, known),
        "Dark variables": report_figures.of_dark_variables(seen, hidden),
        "How far to trust it": report_figures.of_trust(seen, errors, stability, unit),
        "Outliers": report_figures.of_outliers(seen, outliers, unit),
    }
    excess = pd.DataFrame() if outliers is None else report_text.excess_of(outliers)
    compared = {n: np.nan if errors is None else errors[n].to_numpy() for n in ("model", "pca")}
    page.write(
        path,
        "latents.html",
        title=title,
        model=type(model).__name__,
        shape=(len(rows), rows.width),
        findings=leading + others,
        notes=notes,
        sections={heading: list(pictures) for heading, pictures in sections.items()},
        flagged=[(seen.name_of(row), q, t2) for row, q, t2 in excess[:_MOST_LISTED].itertuples()],
        flagged_are=f"The worst {_MOST_LISTED} of {len(excess):,} outliers"
        if len(excess) > _MOST_LISTED
        else "Every outlier",
        evidence=verdicts.assign(**compared).reset_index().to_dict("records"),
        squared_unit=f" ({unit}²)" if unit else "",
        refits=stability is not None,
        rows_are=report_text.on_rows(seen.order),
    )
    return verdicts


def _targets_among(known: Any, X: Any, model: Predictor) -> Any:
    known = own_variables(X) if known is None and isinstance(X, Spectra) else known
    if not isinstance(known, dict | pd.DataFrame):  # which has no names to go by
        return known
    return {name: known[name] for name in model.target_names_ if name in known} or None


def _held_out_errors(seen: Survey) -> pd.DataFrame | None:
    """Never those on the data in hand, which the model may have been fitted to."""
    model = seen.estimator
    is_unchecked = getattr(model, "validation_fraction", 1) == 0 and getattr(model, "best_step_", 0)
    if is_unchecked or not hasattr(model, "prefix_errors_"):
        return None
    errors = prefix_errors(model)
    is_rounding = errors[["model", "pca"]].max(axis=1) < _ROUNDING * seen.variances.mean()
    errors.loc[is_rounding, "ratio"] = 1.0
    return errors
