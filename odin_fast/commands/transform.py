"""`odin-fast transform`."""

from argparse import Namespace
from collections.abc import Iterator
from typing import Any

import numpy as np

from odin_fast.commands.inputs import is_spare_rank, model_and_data
from odin_fast.commands.outputs import check_output
from odin_fast.data import scores
from odin_fast.estimators import base


def run(options: Namespace) -> int:
    if options.output.suffix.lower() not in scores.SUFFIXES:
        raise ValueError(f"the output must end in .csv or .npy, got {options.output}")
    if is_spare_rank():
        return 0
    check_output(options.output, [options.model, *options.data])
    model, spectra = model_and_data(options)
    names, high = [f"z{j + 1}" for j in range(model.n_components_)], np.zeros(2, int)

    def with_outliers() -> Iterator[Any]:
        from odin_fast.analysis.monitoring import checked_blocks

        fitted, rows = base.model_and_rows(model, spectra)
        for latents, table in checked_blocks(fitted, rows):
            high[:] += table[["q_high", "t2_high"]].sum().to_numpy()
            yield np.hstack([latents, table.to_numpy(float)]).astype(base.score_dtype(fitted, rows))

    blocks = with_outliers() if options.outliers else base.score_blocks(model, spectra)
    extra = ["q", "t2", "q_high", "t2_high"] * options.outliers
    scores.write_scores(options.output, blocks, len(spectra), names + extra, spectra.labels)
    print(f"Wrote {len(spectra):,} x {model.n_components_} scores to {options.output}.")
    if options.outliers:
        q, t2 = (f"{over:,} ({over / len(spectra):.1%})" for over in high)
        usual = f"{100 * (1 - model.limit_level):.2g}%"
        print(f"Over the limit: {q} in Q, and {t2} in T2. About {usual} of each is usual.")
    return 0
