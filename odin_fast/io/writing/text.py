"""CSV."""

import csv
import re
from pathlib import Path
from typing import Any

import numpy as np

from odin_fast.io.writing.table import Blocks, Table, headings

_FORMULA = re.compile(r"\s*[-=+@]|[\t\r]")
_PLAIN_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def write_csv(path: Path, table: Table, blocks: Blocks, dtype: np.dtype[Any]) -> None:
    names, count = [*map(str, table.columns), *table.notes], len(table.labels)
    with path.open("w", newline="", encoding="utf-8") as text:
        writer = csv.writer(text)
        writer.writerow(map(_as_text, [*headings(list(table.labels), names), *names]))
        rows = (row.astype(str).tolist() for block in blocks for row in block)
        for row, *own in zip(rows, *table.labels.values(), *table.notes.values(), strict=True):
            writer.writerow([*map(_as_text, own[:count]), *row, *map(_as_text, own[count:])])


def _as_text(label: object) -> str:
    """A leading apostrophe stops a spreadsheet from running the label as a formula."""
    text = str(label)
    return f"'{text}" if _FORMULA.match(text) and not _PLAIN_NUMBER.fullmatch(text) else text
