"""EMSA/MAS: one spectrum as text, wrapped over as many columns as its header says."""

import re
from pathlib import Path

import numpy as np

from odin_fast.io.reading.clues import declared_unit
from odin_fast.io.reading.decoding import text_of
from odin_fast.io.reading.options import Options
from odin_fast.rows.spectra import Spectra


def read(path: Path, options: Options) -> Spectra:
    lines = text_of(path, options.encoding).split("\n")
    matches = (re.match(r"#(\w+)[^:]*:(.*)", line) for line in lines)
    header = {match[1].upper(): match[2].strip() for match in matches if match}
    cells = " ".join(line for line in lines if not line.startswith("#")).replace(",", " ").split()
    numbers, count = np.array(cells, np.float64), int(float(header["NPOINTS"]))
    if len(numbers) == 2 * count:
        axis, values = numbers.reshape(count, 2).T.copy()
    elif len(numbers) == count and header.get("DATATYPE") != "XY":
        axis, values = (
            float(header["OFFSET"]) + float(header["XPERCHAN"]) * np.arange(count),
            numbers,
        )
    else:
        raise ValueError(f"it declares {count} points, but holds {len(numbers)} numbers")
    return Spectra(values[None], axis, axis_unit=declared_unit(header.get("XUNITS")))
