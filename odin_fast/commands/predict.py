"""`odin-fast predict`."""

from argparse import Namespace
from typing import Any

import numpy as np

from odin_fast.commands.inputs import is_spare_rank, predictor_and_data
from odin_fast.commands.outputs import check_table_output, labels_of
from odin_fast.commands.printing import print_repairs
from odin_fast.estimators import base, labelled
from odin_fast.estimators.classifier import ODINClassifier, classified
from odin_fast.estimators.regressor import bounds, factors_of
from odin_fast.io import writing
from odin_fast.model.limits import warn_if_rough


def run(options: Namespace) -> int:
    if is_spare_rank():
        return 0
    check_table_output(options)
    model, spectra = predictor_and_data(options)
    fitted, rows = base.model_and_rows(model, spectra)
    warn_if_rough(fitted.limits)
    checked = labelled.checked(model, spectra, rows)
    notes: dict[str, Any] = {}
    if isinstance(model, ODINClassifier):
        numbers, what = checked.outputs, "with each class's probability"
        names = [f"p_{name}" for name in model.classes_]
        notes[model.target_names_[0]] = classified(model, checked).classes
    else:
        numbers = np.stack(bounds(checked, factors_of(model, options.level)), 2).reshape(
            len(rows), -1
        )
        names = [n for name in model.target_names_ for n in (name, f"{name}_low", f"{name}_high")]
        what = f"with {100 * options.level:g}% intervals"
    names += [name if name not in names else f"is {name}" for name in ("unusual", "times_limit")]
    is_unusual = (times_limit := checked.times_limit()) > 1
    notes["reason" if "reason" not in notes else "flag's reason"] = checked.reasons()
    labels = labels_of(spectra, rows.image)
    table = writing.Table("predictions", len(rows), names, labels, image=rows.image, notes=notes)
    writing.write(options.output, table, iter([np.c_[numbers, is_unusual, times_limit]]))
    print_repairs(spectra, rows)
    print(f"Wrote {len(rows):,} predictions, {what}, to {options.output}.")
    print(
        f"{is_unusual.sum():,} ({is_unusual.mean():.1%}) of the spectra are unlike the training "
        f"ones, and flagged. About {300 * (1 - model.limit_level):.2g}% or less is usual."
    )
    return 0
