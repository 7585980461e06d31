"""`odin-fast denoise`."""

from argparse import Namespace
from collections.abc import Iterator
from typing import Any

import torch

from odin_fast.commands.inputs import is_spare_rank, model_and_data, settings
from odin_fast.commands.outputs import check_table_output, labels_of, spectra_table, wrote
from odin_fast.commands.printing import print_repairs, with_progress
from odin_fast.estimators import base
from odin_fast.estimators.chaining import coded
from odin_fast.io import writing
from odin_fast.preprocessing.conditions import Conditions


def run(options: Namespace) -> int:
    if is_spare_rank():
        return 0
    check_table_output(options)
    model, spectra, extras = model_and_data(options)
    k = model.n_components_ if options.k is None else options.k
    if not 1 <= k <= model.n_components_:
        raise ValueError(f"-k must be from 1 to the model's {model.n_components_}, got {k}")
    fitted, rows = base.model_and_rows(model, spectra, **extras)
    conditions = base.chain_of(model).conditions
    given, holds = extras["given"], settings("--hold", options.hold, extras["given"] or ())
    held = coded(conditions, given and given | holds, spectra, len(rows))

    def decodings() -> Iterator[Any]:
        done = 0
        for block, latents, _ in fitted.with_latents(rows):
            own = slice(done, done := done + len(block))
            decoded, moved = (
                torch.empty(block.shape, dtype=block.dtype),
                None if held is None else held.codes[own],
            )
            base.decode_into(decoded, fitted, latents[:, :k], conditions, moved)
            if fitted.affine.remove_mean:
                decoded += _own_means(block, conditions, moved)
            yield decoded.numpy()

    table = spectra_table(model, "denoised", len(rows), labels_of(spectra, rows.image))
    table = table._replace(image=rows.image)
    writing.write(options.output, table, with_progress(decodings(), len(rows)))
    print_repairs(spectra, rows)
    print(wrote(table, options.output))
    if steps := base.chain_of(model).steps:
        print(f"They are as the preprocessing leaves them: {', '.join(map(repr, steps))}.")
    return 0


def _own_means(block: torch.Tensor, conditions: Conditions | None, codes: Any) -> torch.Tensor:
    """The model left them out, and with them the given variables' effect on them."""
    means = block.mean(1, keepdim=True)
    if conditions is None:
        return means
    return means + conditions.coordinates(codes) @ conditions.effects.mean(1, keepdim=True)
