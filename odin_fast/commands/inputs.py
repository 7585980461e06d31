"""The files that a command is given."""

import os
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import odin_fast
from odin_fast.data.files import check_writable
from odin_fast.data.reading.variables import Columns, own_variables, read_variables
from odin_fast.data.spectra import Spectra


def model_and_data(options: Namespace) -> tuple[Any, Spectra]:
    model, spectra = odin_fast.load(options.model), read_spectra(options)
    if (width := spectra.values.shape[1]) != model.n_features_in_:
        raise ValueError(f"the data has {width} channels, but the model has {model.n_features_in_}")
    return model, spectra


def known_variables(options: Namespace, spectra: Spectra) -> Columns:
    known = own_variables(spectra, options.decimal)
    if options.meta:
        how = {"decimal": options.decimal, "encoding": options.encoding}
        known |= read_variables(options.meta, spectra, **how)
    return known


def read_spectra(options: Namespace) -> Spectra:
    names = "layout", "key", "header", "skip_rows", "decimal", "encoding", "drop_bad_rows"
    labels = [int(label) if label.isdecimal() else label for label in options.label]
    spectra = odin_fast.read(options.data, labels=labels, **{n: getattr(options, n) for n in names})
    print(f"Read {spectra}.", flush=True)
    return spectra


def is_spare_rank() -> bool:
    """Under torchrun, only `fit` has work for more than the first process."""
    return int(os.environ.get("RANK", 0)) > 0


def check_output(output: Path, inputs: Sequence[Path | None]) -> None:
    if output.exists() and any(p and p.exists() and output.samefile(p) for p in inputs):
        raise ValueError(f"the output {output} is also an input, and would be lost")
    check_writable(output)
