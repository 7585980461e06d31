"""The files that a command is given."""

import os
import warnings
from argparse import Namespace
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import odin_fast
from odin_fast.commands.outputs import check_output
from odin_fast.errors import Option, OptionError
from odin_fast.estimators.base import chain_of, model_and_rows
from odin_fast.estimators.classifier import ODINClassifier
from odin_fast.estimators.gaps import too_little_left
from odin_fast.estimators.intake import flattened
from odin_fast.estimators.labelled import LabelledEstimator
from odin_fast.estimators.samples import own_ids
from odin_fast.io.reading import paths, read_with
from odin_fast.io.reading.formats import workbook
from odin_fast.io.reading.identifiers import is_sample_name
from odin_fast.io.reading.options import Options
from odin_fast.io.reading.variables import Columns, own_variables, read_variables
from odin_fast.io.weights import by_spectrum
from odin_fast.preprocessing import FillGaps
from odin_fast.preprocessing.given import labels_of
from odin_fast.preprocessing.step import Step
from odin_fast.rows.spectra import Spectra, only_rows, with_image_shape


def model_and_data(options: Namespace) -> tuple[Any, Spectra, dict[str, Any]]:
    """With the `given` and the `weights` that go with the spectra."""
    model = odin_fast.load(options.model)
    chain = chain_of(model)
    variables = chain.conditions.variables if chain.conditions else ()
    is_number = {name: classes is None for name, classes, _ in variables}
    names = [*is_number, *getattr(model, "target_names_", ())]
    takes_gaps = chain.completion is not None
    spectra = read_spectra(options, chain.steps, takes_gaps=takes_gaps, variables=names)
    has_axes = spectra.axis is not None and model.axis_ is not None  # which then decide
    if (width := spectra.values.shape[1]) != model.n_features_in_ and not has_axes:
        raise ValueError(f"the data has {width} channels, but the model has {model.n_features_in_}")
    # A name alone is as it was given to the fit, and needs no value.
    values = [text for text in getattr(options, "given", ()) if text not in is_number]
    given, known = None, settings("--given", values, is_number)
    if is_number:
        found = known_variables(options, spectra, lambda name: is_number.get(name, False))
        found |= {name: np.full(len(spectra), value, object) for name, value in known.items()}
        given = chosen_variables(list(is_number), found, spectra, options.meta)
    elif getattr(options, "meta", None) and options.command != "report":
        raise ValueError("the model was fitted with no --given, so it has no use for --meta")
    return model, spectra, {"given": given, "weights": read_weights(options, spectra)}


def predictor_and_data(options: Namespace) -> tuple[Any, Spectra]:
    model = odin_fast.load(options.model)
    if not isinstance(model, LabelledEstimator):
        raise ValueError(f"{options.model} predicts nothing; fit one with --predict NAME")
    if options.weights:
        raise ValueError("a calibration takes no --weights")
    steps, names = chain_of(model).steps, model.target_names_
    return model, read_spectra(options, steps, takes_gaps=False, variables=names)


def known_targets(
    options: Namespace, model: Any, spectra: Spectra, *, required: bool
) -> tuple[Spectra, Columns | None]:
    """The spectra with their IDs, and any of the model's targets that are known of them."""
    names, is_classes = model.target_names_, isinstance(model, ODINClassifier)
    known = known_variables(options, spectra, lambda name: name in names and not is_classes)
    y = {name: known[name] for name in names if name in known}
    if required and not y:
        require_variables(names, known, options.meta)
    return replace(spectra, labels=ids_among(spectra, known)), y or None


def ids_among(spectra: Spectra, known: Columns) -> Columns:
    """The spectra's own IDs, or else those of a table that was paired with them."""
    ids = own_ids(spectra)
    if ids is None or not is_sample_name(str(ids.name)):
        found = own_ids(replace(spectra, labels=known))
        ids = found if found is not None and (ids is None or is_sample_name(found.name)) else ids
    return {} if ids is None else {ids.name: ids.to_numpy()}


def settings(flag: str, texts: list[str], names: Collection[str]) -> dict[str, str]:
    for name, is_split, _ in (text.partition("=") for text in texts):
        if name not in names or not is_split:
            raise ValueError(
                f"{flag} must be NAME=VALUE for a variable that the fit was given, and those are "
                f"{', '.join(map(repr, names)) or 'none'}; got {name!r}"
            )
    return dict(text.split("=", 1) for text in texts)


def with_latents_only(
    model: Any, spectra: Spectra, extras: dict[str, Any]
) -> tuple[Spectra, dict[str, Any]]:
    """Less any rows of which too little is left, for a command that sums them all up."""
    rows = model_and_rows(model, spectra, **extras)[1]
    if not (remark := too_little_left(spectra, rows)):
        return spectra, extras
    warnings.warn(f"{remark}, so they are left out", stacklevel=2)
    is_kept, given, weights = ~rows.completed.all_lacking(), extras["given"], extras["weights"]
    return only_rows(spectra, is_kept), {
        "given": given and {name: np.asarray(column)[is_kept] for name, column in given.items()},
        "weights": None if weights is None else only_rows(Spectra(weights), is_kept).values,
    }


def read_weights(options: Namespace, spectra: Spectra) -> Any:
    """One for each of the spectra's values."""
    if options.weights is None:
        if options.weights_key:
            raise ValueError("--weights-key needs --weights")
        return None
    if not is_spare_rank():
        check_output(options.output, [options.weights])
    how = {name: getattr(options, name) for name in ("layout", "decimal", "encoding")}
    try:
        weights = odin_fast.read(options.weights, key=options.weights_key, keep_missing=True, **how)
    except OptionError as error:
        pieces = (Option("weights_key") if p == Option("key") else p for p in error.args)
        raise OptionError(*pieces) from error
    return by_spectrum(weights, spectra, spectra.values.shape)


def chosen_variables(
    names: list[str], known: Columns, spectra: Spectra, meta: Path | None
) -> Columns:
    known = labels_of(spectra, names) | known
    require_variables(names, known, meta)
    return {name: known[name] for name in names}


def known_variables(
    options: Namespace, spectra: Spectra, is_quantity: Callable[[str], bool]
) -> Columns:
    known = own_variables(spectra, options.decimal)
    if options.meta:
        how = {"decimal": options.decimal, "encoding": options.encoding}
        known |= read_variables(options.meta, spectra, tell=print, is_quantity=is_quantity, **how)
    return known


def require_variables(names: list[str], known: Columns, meta: Path | None) -> None:
    if missing := [name for name in names if name not in known]:
        found = paths.listed([*map(repr, known)], 20) or "none"
        is_workbook = meta is not None and meta.suffix.lower() in workbook.SUFFIXES
        table = "the first sheet of --meta" if is_workbook else "--meta"
        raise ValueError(f"there is no variable {missing[0]!r}; DATA and {table} have {found}")


def read_spectra(
    options: Namespace, steps: Sequence[Step], *, takes_gaps: bool, variables: Iterable[str] = ()
) -> Spectra:
    """A column under the name of one of the `variables` is neither a channel nor the axis."""
    names = "layout", "key", "header", "skip_rows", "decimal", "encoding", "drop_bad_rows"
    how = {name: getattr(options, name) for name in names}
    how["labels"] = [int(label) if label.isdecimal() else label for label in options.label]
    if options.image_shape and getattr(options, "unordered", False):
        raise ValueError("--unordered does not apply with --image-shape")
    keeps_gaps = takes_gaps and not options.drop_bad_rows
    has_filler = any(isinstance(step, FillGaps) for step in steps)
    how["keep_missing"] = options.keep_missing or keeps_gaps or has_filler
    for flag in ("predict", "anchor", "given", "classes", "groups"):
        named = getattr(options, flag, None) or []
        variables = [*variables, *([named] if isinstance(named, str) else named)]
    spectra = read_with(paths.as_meant(options.data), Options(**how, variables=tuple(variables)))
    if options.image_shape:
        spectra = with_image_shape(spectra, options.image_shape)
    print(f"Read {spectra}.", flush=True)
    if holes := len(spectra) - len(spectra := flattened(spectra)):
        print(f"{holes:,} pixels have no data, and stay as holes.")
    if len(files := list(dict.fromkeys(map(str, spectra.labels.get("file", ()))))) > 1:
        print(f"The rows come from {paths.listed(files)}, in that order.")
    if options.output and not is_spare_rank():
        check_output(options.output, spectra.files)  # such as the numbers beside an ENVI header
    return spectra


def is_spare_rank() -> bool:
    """Under torchrun, only `fit` has work for more than the first process."""
    return int(os.environ.get("RANK", 0)) > 0
