"""JCAMP-DX, with one spectrum or with linked blocks of them."""

import contextlib
import io
from pathlib import Path

import jcamp
import numpy as np

from odin_fast.io.reading.clues import declared_unit
from odin_fast.io.reading.options import Options
from odin_fast.io.reading.room import require_room
from odin_fast.rows.spectra import Spectra, axis_difference


def read(path: Path, options: Options) -> Spectra:
    require_room("this text", path.stat().st_size, 2**28)
    # The library takes a comment after a value for part of it, and prints what it finds wrong.
    text = path.read_text("latin-1").removeprefix("\xef\xbb\xbf")
    lines = [line.partition("$$")[0].strip() + "\n" for line in text.split("\n")]
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        whole = jcamp.read(lines)
    if "Y-Check failed" in printed.getvalue():
        raise ValueError("its compressed values fail their own check, so it is damaged")
    blocks = [block for block in whole.get("children", [whole]) if len(block["y"])]
    blocks = [block for block in blocks if "peak table" not in block]
    if not blocks:
        raise ValueError("it has no XYDATA or XYPOINTS; export a peak table or NTUPLES as CSV")
    axis = blocks[0]["x"]
    for block in blocks:
        if len(block["y"]) != (points := block.get("npoints", len(block["x"]))):
            raise ValueError(f"it declares {points} points, but {len(block['y'])} were found")
        if len(block["x"]) != len(axis) or axis_difference(axis, block["x"]):
            raise ValueError("its blocks do not share one axis; save each as a file of its own")
    titles = np.array([str(block.get("title", "")) for block in blocks], object)
    return Spectra(
        np.array([block["y"] for block in blocks]),
        axis,
        {"title": titles} if any(titles) else {},
        axis_unit=declared_unit(blocks[0].get("xunits")),
    )
