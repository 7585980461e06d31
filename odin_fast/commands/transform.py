"""`odin-fast transform`."""

from argparse import Namespace
from collections.abc import Iterator
from typing import Any

import numpy as np

from odin_fast.commands.inputs import is_spare_rank, model_and_data
from odin_fast.commands.outputs import check_table_output, labels_of
from odin_fast.commands.printing import print_repairs, with_progress
from odin_fast.estimators import base
from odin_fast.io import writing


def run(options: Namespace) -> int:
    if is_spare_rank():
        return 0
    check_table_output(options)
    model, spectra, extras = model_and_data(options)
    (fitted, rows), high = base.model_and_rows(model, spectra, **extras), np.zeros(2, int)
    names, dtype = [f"z{j + 1}" for j in range(model.n_components_)], base.score_dtype(fitted, rows)

    def with_outliers() -> Iterator[Any]:
        from odin_fast.analysis.monitoring import checked_blocks

        for latents, table in checked_blocks(fitted, rows):
            high[:] += table[["q_high", "t2_high"]].sum().to_numpy()
            yield np.hstack([latents, table.to_numpy(float)]).astype(dtype)

    blocks = with_outliers() if options.outliers else base.scores_of(fitted, rows)
    extra = ["q", "t2", "q_high", "t2_high"] * options.outliers
    # In a .npy, scores are a plain table, with a row for each spectrum.
    image = rows.image if options.output.suffix.lower() != ".npy" else None
    labels = labels_of(spectra, rows.image)
    table = writing.Table("scores", len(rows), names + extra, labels, image=image)
    writing.write(options.output, table, with_progress(blocks, len(rows)))
    print_repairs(spectra, rows)
    print(f"Wrote {len(spectra):,} x {model.n_components_} scores to {options.output}.")
    if options.outliers:
        q, t2 = (f"{over:,} ({over / len(spectra):.1%})" for over in high)
        usual = f"{100 * (1 - model.limit_level):.2g}%"
        print(f"Over the limit: {q} in Q, and {t2} in T2. About {usual} of each is usual.")
    return 0
