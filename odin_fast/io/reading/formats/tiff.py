"""TIFF: a stack with a page for each channel, a pixel with a sample for each, or one matrix."""

import functools
import logging
import math
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from odin_fast.io.reading import arrays, clues, entry
from odin_fast.io.reading.entry import Dimension, Entry, Packing
from odin_fast.io.reading.options import Options
from odin_fast.io.reading.room import require_room
from odin_fast.rows.spectra import Spectra


def read(path: Path, options: Options) -> Spectra:
    logger = logging.getLogger("tifffile")
    logger.addFilter(_refuse_damage)
    try:
        with tifffile.TiffFile(path) as file:
            shapes = [series.shape for series in file.series]
        # Pages that were appended one by one each claim to be a series.
        is_stack = len(shapes) > 1 and len(set(shapes)) == 1 and len(shapes[0]) == 2
        with tifffile.TiffFile(path, is_shaped=False if is_stack else None) as file:
            entries = {str(i): _entry(path, file, i) for i in range(len(file.series))}
            return arrays.assemble(entries, options)
    finally:
        logger.removeFilter(_refuse_damage)


def _refuse_damage(record: logging.LogRecord) -> bool:
    """Of a stack that was cut short, tifffile would log a line and read the pages that are left."""
    if record.levelno >= logging.ERROR:
        raise OSError(record.getMessage())
    return True


def _entry(path: Path, file: Any, index: int) -> Entry:
    series = file.series[index]

    @functools.cache
    def load() -> Any:
        if series.dataoffset is not None and series.nbytes > entry.SMALL:
            return np.memmap(
                path, file.byteorder + series.dtype.char, "r", series.dataoffset, series.shape
            )
        require_room("this stack", math.prod(series.shape) * series.dtype.itemsize)
        return series.asarray()

    def dimensions() -> list[Dimension]:
        found = [Dimension() for _ in series.axes]
        stacked = [
            i for i, letter in enumerate(series.axes) if letter not in "YX" and series.shape[i] > 1
        ]
        if len(stacked) > 1:
            stacked = [i for i in stacked if series.axes[i] in "CES"]  # channel, wavelength, sample
            if len(stacked) != 1:
                raise ValueError(f"its dimensions are {series.axes}; save one stack of channels")
        for place in stacked:
            titles = list((file.imagej_metadata or {}).get("Labels", []))
            axis = clues.axis_in_names(titles)
            fits = len(axis) == series.shape[place] and np.isfinite(axis).all()
            found[place] = Dimension(
                "", axis if fits else None, clues.unit_in(titles[:1]), "", True
            )
        return found if stacked else []

    missing = series.keyframe.tags.valueof("GDAL_NODATA")
    packing = Packing(() if missing is None else (float(missing),))
    return Entry(series.shape, series.dtype, load, packing=packing, dimensions=dimensions)
