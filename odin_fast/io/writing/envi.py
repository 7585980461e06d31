"""An ENVI cube: a file of plain numbers, and a header that describes it."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from odin_fast.io.writing.raw import write_values
from odin_fast.io.writing.table import Blocks, Table

_UNITS = {"nm": "Nanometers", "µm": "Micrometers", "cm-1": "Wavenumber", None: "Unknown"}


def write_envi(
    path: Path, beside: Path, table: Table, blocks: Blocks, dtype: np.dtype[Any]
) -> None:
    lines, samples, bands = table.shape()
    fields: dict[str, object] = {
        "description": f"{{{table.name}}}",
        "samples": samples,
        "lines": lines,
        "bands": bands,
        "header offset": 0,
        "file type": "ENVI Standard",
        "data type": {"float32": 4, "float64": 5}[dtype.name],
        "interleave": "bip",
        "byte order": int(dtype.str[0] == ">"),
    }
    listed = ",\n".join(re.sub(r"[{},\s]+", " ", str(column)) for column in table.columns)
    if isinstance(table.columns, np.ndarray):
        fields["wavelength units"] = _UNITS.get(table.unit, table.unit)
        fields["wavelength"] = f"{{{listed}}}"
    else:
        fields["band names"] = f"{{{listed}}}"
    if table.has_holes():
        fields["data ignore value"] = "nan"
    fields |= table.georeference(str)
    path.write_text("ENVI\n" + "".join(f"{k} = {v}\n" for k, v in fields.items()), "utf-8")
    with beside.open("wb") as file:
        write_values(file, table, blocks, dtype)
