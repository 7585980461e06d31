"""`odin-fast predict`."""

from argparse import Namespace
from collections.abc import Iterator
from typing import Any

import numpy as np

from odin_fast.commands.inputs import is_spare_rank, model_and_data
from odin_fast.commands.outputs import check_table_output, labels_of
from odin_fast.commands.printing import print_repairs, with_progress
from odin_fast.estimators import base
from odin_fast.estimators.regressor import ODINRegressor, half_widths_of, predictions
from odin_fast.io import writing
from odin_fast.model.limits import warn_if_rough


def run(options: Namespace) -> int:
    if is_spare_rank():
        return 0
    check_table_output(options)
    model, spectra, extras = model_and_data(options)
    if not isinstance(model, ODINRegressor):
        raise ValueError(f"{options.model} predicts nothing; fit one with --predict NAME")
    (fitted, rows), unusual = base.model_and_rows(model, spectra, **extras), np.zeros((), int)
    warn_if_rough(fitted.limits)
    bounds = np.outer(half_widths_of(model, options.level), [0, -1, 1])

    def blocks() -> Iterator[Any]:
        for table in predictions(model, rows):
            unusual[...] += int(table[:, -1].sum())
            yield np.c_[(table[:, :-1, None] + bounds).reshape(len(table), -1), table[:, -1]]

    names = [n for name in model.target_names_ for n in (name, f"{name}_low", f"{name}_high")]
    table = writing.Table(
        "predictions",
        len(rows),
        [*names, "is unusual" if "unusual" in names else "unusual"],
        labels_of(spectra, rows.image),
        image=rows.image,
    )
    writing.write(options.output, table, with_progress(blocks(), len(rows)))
    print_repairs(spectra, rows)
    level = f"{100 * options.level:g}%"
    print(f"Wrote {len(rows):,} predictions, with {level} intervals, to {options.output}.")
    print(
        f"{int(unusual):,} ({unusual / len(rows):.1%}) of the spectra are unlike the training "
        f"ones, and flagged. Up to {200 * (1 - model.limit_level):.2g}% is usual."
    )
    return 0
