"""TIFF: a stack with a page for each channel, a pixel with a sample for each, or one matrix."""

import functools
import html
import logging
import math
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from odin_fast.io.reading import arrays, clues, entry
from odin_fast.io.reading.entry import Dimension, Entry, Packing
from odin_fast.io.reading.numbers import numbers_in
from odin_fast.io.reading.options import Options
from odin_fast.io.reading.room import require_room
from odin_fast.io.writing.tiff import GDAL_METADATA, SOFTWARE
from odin_fast.rows.spectra import Spectra

_GEOREFERENCE = (33550, 33922, 34264, 34735, 34736, 34737)  # GeoTIFF's tags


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
            tags = [tag for tag in file.pages.first.tags if tag.code in _GEOREFERENCE]
            georeference = {tag.code: (tag.dtype, tag.count, tag.value) for tag in tags}
            return replace(arrays.assemble(entries, options), _georeference=georeference)
    finally:
        logger.removeFilter(_refuse_damage)


def _refuse_damage(record: logging.LogRecord) -> bool:
    """Of a stack that was cut short, tifffile would log a line and read the pages that are left."""
    if record.levelno >= logging.ERROR:
        raise OSError(record.getMessage())
    return True


def _entry(path: Path, file: Any, index: int) -> Entry:
    series = file.series[index]
    shape, axes, page = series.shape, series.axes, series.keyframe
    if is_ours := page.software == SOFTWARE:  # a stack, even if it has one page
        shape = (
            series.size // (page.imagelength * page.imagewidth),
            page.imagelength,
            page.imagewidth,
        )
        axes = "CYX"

    @functools.cache
    def load() -> Any:
        if series.dataoffset is not None and series.nbytes > entry.SMALL:
            return np.memmap(
                path, file.byteorder + series.dtype.char, "r", series.dataoffset, shape
            )
        require_room("this stack", math.prod(shape) * series.dtype.itemsize)
        return series.asarray().reshape(shape)

    def dimensions() -> list[Dimension]:
        stacked = [i for i, c in enumerate(axes) if c not in "YX" and (shape[i] > 1 or is_ours)]
        if len(stacked) > 1:
            stacked = [i for i in stacked if axes[i] in "CES"]  # channel, wavelength, sample
            if len(stacked) != 1:
                raise ValueError(f"its dimensions are {axes}; save one stack of channels")
        if not stacked:
            return []
        titles = _titles(file)
        starts = (title.partition(" ")[0] for title in titles)
        axis = numbers_in(starts) if is_ours else clues.axis_in_names(titles)
        fits = len(axis) == shape[stacked[0]] and np.isfinite(axis).all()
        channels = Dimension("", axis if fits else None, clues.unit_in(titles[:1]), "", True)
        return [channels if i in stacked else Dimension() for i in range(len(axes))]

    missing = page.tags.valueof("GDAL_NODATA")
    packing = Packing(() if missing is None else (float(missing),))
    return Entry(shape, series.dtype, load, packing=packing, dimensions=dimensions)


def _titles(file: Any) -> list[str]:
    """Of the pages of ImageJ's stack, or of GDAL's bands."""
    notes = file.pages.first.tags.valueof(GDAL_METADATA, "")
    bands = map(html.unescape, re.findall(r'role="description">([^<]*)<', notes))
    return np.ravel((file.imagej_metadata or {}).get("Labels", list(bands))).tolist()
