"""`odin-fast denoise`."""

from argparse import Namespace
from collections.abc import Iterator
from typing import Any

import torch

from odin_fast.commands.inputs import is_spare_rank, model_and_data
from odin_fast.commands.outputs import check_table_output, labels_of, spectra_table, wrote
from odin_fast.commands.printing import print_repairs, with_progress
from odin_fast.data import writing
from odin_fast.estimators import base


def run(options: Namespace) -> int:
    if is_spare_rank():
        return 0
    check_table_output(options)
    model, spectra = model_and_data(options)
    k = model.n_components_ if options.k is None else options.k
    if not 1 <= k <= model.n_components_:
        raise ValueError(f"-k must be from 1 to the model's {model.n_components_}, got {k}")
    fitted, rows = base.model_and_rows(model, spectra)

    def decodings() -> Iterator[Any]:
        for block, latents in fitted.with_latents(rows):
            decoded = torch.empty(block.shape, dtype=block.dtype)
            fitted.decode(latents[:, :k], decoded)
            if fitted.affine.remove_mean:
                decoded += block.mean(1, keepdim=True)
            yield decoded.numpy()

    table = spectra_table(model, "denoised", len(rows), labels_of(spectra, rows.image))
    table = table._replace(image=rows.image)
    writing.write(options.output, table, with_progress(decodings(), len(rows)))
    print_repairs(rows)
    print(wrote(table, options.output))
    if steps := base.chain_of(model).steps:
        print(f"They are as the preprocessing leaves them: {', '.join(map(repr, steps))}.")
    return 0
