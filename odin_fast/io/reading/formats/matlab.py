"""MATLAB files before v7.3, which is HDF5."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy.io.matlab import loadmat, matfile_version

from odin_fast.io.reading import arrays
from odin_fast.io.reading.entry import Entry
from odin_fast.io.reading.formats.matlab_sizes import check_sizes
from odin_fast.io.reading.options import Options
from odin_fast.io.reading.room import require_room
from odin_fast.rows.spectra import Spectra


def read(path: Path, options: Options) -> Spectra:
    require_room("its arrays", path.stat().st_size)
    if is_v5 := matfile_version(path)[0] == 1:
        check_sizes(path)
    # From memory, version 4 cannot be made to read more than there is.
    variables = loadmat(path if is_v5 else io.BytesIO(path.read_bytes()), simplify_cells=True)
    own = {name: value for name, value in variables.items() if not name.startswith("__")}
    return arrays.assemble(dict(_walk("", own)), options)


def _walk(name: str, value: Any) -> Iterator[tuple[str, Entry]]:
    if isinstance(value, np.ndarray) and value.dtype == object:
        is_text = all(isinstance(item, str) for item in value.flat)
        value = value.astype(str) if is_text else list(value.flat)
    if isinstance(value, list):  # an array of structs, or a cell array
        value = dict(enumerate(value))
    elif hasattr(value, "_fieldnames"):  # a struct that SciPy left as it was
        value = {field: getattr(value, field) for field in value._fieldnames}
    if isinstance(value, dict):
        for field, inner in value.items():
            yield from _walk(f"{name}/{field}".lstrip("/"), inner)
    elif isinstance(value, np.ndarray):
        yield name, Entry(value.shape, value.dtype, lambda: value)
