"""`odin-fast transfer`."""

from argparse import Namespace
from functools import partial

import odin_fast
from odin_fast.commands.inputs import is_spare_rank, known_targets, read_spectra
from odin_fast.commands.outputs import check_is_no_data_file, check_output
from odin_fast.commands.printing import print_table
from odin_fast.estimators.base import chain_of
from odin_fast.estimators.regressor import ODINRegressor


def run(options: Namespace) -> int:
    if is_spare_rank():
        return 0
    check_output(options.output, [options.model, *options.data, *options.original, options.meta])
    check_is_no_data_file(options.output)
    if not isinstance(model := odin_fast.load(options.model), ODINRegressor):
        raise ValueError(f"{options.model} predicts no quantity; fit one with --predict NAME")
    steps, names = chain_of(model).steps, model.target_names_
    read = partial(read_spectra, steps=steps, takes_gaps=False, variables=names)
    new, of_original = read(options), Namespace(**vars(options) | {"data": options.original})
    original = read(of_original) if options.original else None
    new, y = known_targets(options, model, new, required=original is None or bool(options.meta))
    moved = model.transfer(new, original=original, y=y)
    moved.save(options.output)
    by = ["their original spectra"] * (original is not None) + [f"their {name}" for name in y or ()]
    print(f"\nTransferred by {len(new):,} standards, with {' and '.join(by)}.")
    print("The root mean squared error to expect, in each variable's own units:")
    errors = zip(model.target_names_, model.cv_errors_, moved.cv_errors_, strict=True)
    print_table(["variable", "before", "now"], [[n, f"{a:.3g}", f"{b:.3g}"] for n, a, b in errors])
    print(f"Saved {options.output}.")
    return 0
