"""`odin-fast modes`."""

from argparse import Namespace

import numpy as np

from odin_fast import analysis
from odin_fast.commands.inputs import is_spare_rank, model_and_data, with_latents_only
from odin_fast.commands.outputs import check_table_output, spectra_table, wrote
from odin_fast.io import writing


def run(options: Namespace) -> int:
    if is_spare_rank():
        return 0
    check_table_output(options)
    model, spectra, extras = model_and_data(options)
    spectra, extras = with_latents_only(model, spectra, extras)
    modes = analysis.modes(model, spectra, **extras)
    table = spectra_table(model, "modes", len(modes), {"latent": np.array(modes.index, object)})
    writing.write(options.output, table, iter([np.ascontiguousarray(modes)]))
    print(wrote(table, options.output))
    return 0
