"""The files that a command is given."""

import os
from argparse import Namespace
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import odin_fast
from odin_fast.commands.outputs import check_output
from odin_fast.data.reading import paths
from odin_fast.data.reading.formats import workbook
from odin_fast.data.reading.variables import Columns, own_variables, read_variables
from odin_fast.data.spectra import Spectra, with_image_shape
from odin_fast.estimators.base import chain_of
from odin_fast.estimators.intake import flattened
from odin_fast.preprocessing import FillGaps
from odin_fast.preprocessing.step import Step


def model_and_data(options: Namespace) -> tuple[Any, Spectra]:
    model = odin_fast.load(options.model)
    spectra = read_spectra(options, chain_of(model).steps)
    has_axes = spectra.axis is not None and model.axis_ is not None  # which then decide
    if (width := spectra.values.shape[1]) != model.n_features_in_ and not has_axes:
        raise ValueError(f"the data has {width} channels, but the model has {model.n_features_in_}")
    return model, spectra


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


def read_spectra(options: Namespace, steps: Sequence[Step]) -> Spectra:
    names = "layout", "key", "header", "skip_rows", "decimal", "encoding", "drop_bad_rows"
    labels = [int(label) if label.isdecimal() else label for label in options.label]
    how = {name: getattr(options, name) for name in names}
    if options.image_shape and getattr(options, "unordered", False):
        raise ValueError("--unordered does not apply with --image-shape")
    how["keep_missing"] = options.keep_missing or any(isinstance(s, FillGaps) for s in steps)
    spectra = odin_fast.read(paths.as_meant(options.data), labels=labels, keep_order=True, **how)
    if options.image_shape:
        spectra = with_image_shape(spectra, options.image_shape)
    print(f"Read {spectra}.", flush=True)
    if holes := len(spectra) - len(spectra := flattened(spectra)):
        print(f"{holes:,} pixels have no data, and stay as holes.")
    if len(files := list(dict.fromkeys(map(str, spectra.labels.get("file", ()))))) > 1:
        print(f"The rows come from {paths.listed(files)}, in that order.")
    if not is_spare_rank():
        check_output(options.output, spectra.files)  # such as the numbers beside an ENVI header
    return spectra


def is_spare_rank() -> bool:
    """Under torchrun, only `fit` has work for more than the first process."""
    return int(os.environ.get("RANK", 0)) > 0
