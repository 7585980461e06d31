"""Renishaw's `.wdf`."""

import contextlib
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from renishawWiRE import WDFReader

from odin_fast.io.reading.clues import declared_unit
from odin_fast.io.reading.options import Options
from odin_fast.io.reading.room import require_room
from odin_fast.rows.spectra import Spectra

_LABELS = {
    "Spatial_X": "x",
    "Spatial_Y": "y",
    "Spatial_Z": "z",
    "Time": "time",
    "Temperature": "temperature",
}


class _Reader(WDFReader):
    def _parse_img(self) -> None:
        """The photograph is not needed, and its tags often fail to parse."""

    def _parse_header(self) -> None:
        super()._parse_header()
        require_room("its spectra", 4 * self.count * self.point_per_spectrum)

    def _WDFReader__locate_single_block(self, position: int) -> Any:
        block = super()._WDFReader__locate_single_block(position)
        if block[2] <= 0:  # a tail of zeros, on which the library would go round for ever
            raise EOFError
        return block


def read(path: Path, options: Options) -> Spectra:
    with contextlib.closing(_Reader(path)) as file:
        values = file.spectra.reshape(file.count, file.point_per_spectrum)
    if not file.is_completed:
        message = f"{path} was stopped after {file.count:,} of its {file.capacity:,} spectra"
        warnings.warn(message, stacklevel=2)
    origins = getattr(file, "origin_list_header", [])
    labels = {
        _LABELS[kind.name]: column for _, kind, _, _, column in origins if kind.name in _LABELS
    }
    width, height = getattr(file, "map_shape", (0, 0))
    # A map that was scanned down its columns has its positions alone.
    is_image = width * height == len(values) and min(width, height) > 1
    is_image = is_image and np.ptp(file.ypos[:width]) <= np.ptp(file.xpos[:width])
    return Spectra(
        values,
        file.xdata.astype(np.float64),
        labels,
        axis_unit=declared_unit(str(file.xlist_unit)),
        image_shape=(height, width) if is_image else None,
    )
