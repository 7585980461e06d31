"""What the commands print."""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from odin_fast.estimators import gaps
from odin_fast.preprocessing.running import repairs


def print_errors(model: Any) -> None:
    pairs = enumerate(zip(model.prefix_errors_, model.pca_prefix_errors_, strict=True), 1)
    print("\nHeld-out mean squared error:")
    rows = [
        [j, f"{ours:.5g}", f"{pca:.5g}", f"{ours / pca:.2f}" if pca else ""]
        for j, (ours, pca) in pairs
    ]
    header, decoders = (
        ["latents", type(model).__name__, "PCA", "ratio"],
        getattr(model, "decoders_", []),
    )
    for row, name in zip(rows, decoders, strict=False):
        row.append(name)
    print_table(header + ["decoder"] * bool(decoders), rows)
    if set(decoders) == {"linear"} and model.best_step_ == 0:
        outcome = "is linear" if model.anchors else "is PCA"
        print(f"No bend was a clear gain on rows left out, so the model {outcome}.")


def print_calibration(model: Any) -> None:
    if hasattr(model, "classes_"):
        print(f"\nThe share in the right one of {len(model.classes_)} classes, out of fold:")
        row = [*model.target_names_, f"{model.cv_accuracy_:.1%}", f"{model.pls_accuracy_:.1%}"]
        print_table(["variable", "ODIN", "PLS-DA"], [row])
        return
    print("\nRoot mean squared error out of fold, in each variable's own units:")
    errors = zip(model.target_names_, model.cv_errors_, model.pls_errors_, strict=True)
    print_table(
        ["variable", "ODIN", "PLS"], [[n, f"{ours:.3g}", f"{pls:.3g}"] for n, ours, pls in errors]
    )


def print_verdicts(verdicts: Any, output: Path) -> None:
    print("", *verdicts.attrs["headlines"], sep="\n")
    print(f"\nWrote {output}; open it in a browser.")


def print_repairs(spectra: Any, rows: Any) -> None:
    """After a pass over the rows."""
    if sentence := gaps.filled_in(rows):
        print(sentence)
    gaps.warn_of_lacking(spectra, rows, stacklevel=1)
    if rows.preprocessed is not None and (counts := rows.preprocessed.counts()):
        print(repairs(counts))


def with_progress(blocks: Iterator[Any], count: int) -> Iterator[Any]:
    """In a terminal at once, and in a log only now and then."""
    pause = 0.1 if sys.stderr.isatty() else 5
    with tqdm(total=count, unit=" spectra", delay=pause, mininterval=pause) as bar:
        for block in blocks:
            yield block
            bar.update(len(block))


def print_table(header: list[str], rows: Sequence[Sequence[object]]) -> None:
    for row in (header, *rows):
        print("".join(f"{cell:>13}" for cell in row))
