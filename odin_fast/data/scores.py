"""Writes latents to .npy or .csv, a block at a time."""

import csv
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from odin_fast.data.files import replacing

SUFFIXES = (".csv", ".npy")
_FORMULA = re.compile(r"\s*[-=+@]|[\t\r]")
_PLAIN_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def write_scores(
    path: Path,
    blocks: Iterator[NDArray[Any]],
    count: int,
    names: list[str],
    labels: dict[str, NDArray[Any]],
) -> None:
    first = next(blocks)
    blocks, shape = itertools.chain([first], blocks), (count, len(names))
    with replacing(path) as temporary:
        if path.suffix.lower() == ".npy":
            header = {"descr": first.dtype.str, "fortran_order": False, "shape": shape}
            with temporary.open("wb") as binary:
                np.lib.format.write_array_header_1_0(binary, header)
                binary.writelines(block.tobytes() for block in blocks)
            return
        with temporary.open("w", newline="", encoding="utf-8") as text:
            writer = csv.writer(text)
            writer.writerow([*map(_as_text, _headings(labels, names)), *names])
            rows = (row for block in blocks for row in block.astype(str).tolist())
            for row, *own in zip(rows, *labels.values(), strict=True):
                writer.writerow([*map(_as_text, own), *row])


def _headings(labels: dict[str, NDArray[Any]], names: list[str]) -> Iterator[str]:
    """A label gives way to a score of the same name."""
    taken = {*labels, *names}
    for label in labels:
        if label in names:
            while label in taken:
                label += " (label)"
            taken.add(label)
        yield label


def _as_text(label: object) -> str:
    """A leading apostrophe stops a spreadsheet from running the label as a formula."""
    text = str(label)
    return f"'{text}" if _FORMULA.match(text) and not _PLAIN_NUMBER.fullmatch(text) else text
