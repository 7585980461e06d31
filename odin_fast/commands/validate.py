"""`odin-fast validate`."""

from argparse import Namespace
from typing import Any

import numpy as np

import odin_fast
from odin_fast import analysis
from odin_fast.analysis.validating import validation_of
from odin_fast.commands.inputs import is_spare_rank, known_targets, predictor_and_data
from odin_fast.commands.outputs import check_table_output
from odin_fast.io import writing


def run(options: Namespace) -> int:
    if is_spare_rank():
        return 0
    if options.output:
        if options.output.suffix.lower() != ".csv":
            raise ValueError(f"the output must end in .csv, got {options.output}")
        check_table_output(options)
    given: tuple[Any, ...] = ()
    if options.data:
        model, spectra = predictor_and_data(options)
        given = known_targets(options, model, spectra, required=True)
    elif options.meta:
        raise ValueError("--meta needs the DATA that it is about")
    else:
        model = odin_fast.load(options.model)
    predicted = analysis.predictions(model, *given, level=options.level)
    figures = validation_of(predicted)
    print("\nOn these samples:" if options.data else "\nCross-validated:")
    for name, row in figures.iterrows():
        keys = [key for key in row.index[1:] if not key.startswith("pls_")]
        print(f"\n{f'{name}, {row.n:,.0f} spectra':<24}{'ODIN':>12}{'PLS':>12}")
        for key in keys:
            pls = f"{row[f'pls_{key}']:>12.4g}" if f"pls_{key}" in row else ""
            print(f"  {key:<22}{row[key]:>12.4g}{pls}")
    if options.output:
        samples = predicted.reset_index()
        cells = samples.astype(object).where(samples.notna(), "")
        labels = {name: column.to_numpy() for name, column in cells.items()}
        table = writing.Table("predictions", len(samples), [], labels)
        writing.write(options.output, table, iter([np.empty((len(samples), 0))]))
        print(f"\nWrote each sample's prediction to {options.output}.")
    return 0
