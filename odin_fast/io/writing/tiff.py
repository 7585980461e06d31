"""TIFF: a stack of named pages as ImageJ writes it, or for a GeoTIFF, named bands as GDAL does."""

from html import escape
from pathlib import Path
from typing import Any

import numpy as np

from odin_fast.io.writing.raw import with_pixels, write_blank
from odin_fast.io.writing.table import Blocks, Table

SOFTWARE = "odin_fast"
GDAL_METADATA, _GDAL_NODATA = 42112, 42113  # tags
_FLOAT = np.dtype(np.float32)  # ImageJ has no wider one


def write_tiff(path: Path, table: Table, blocks: Blocks, dtype: np.dtype[Any]) -> None:
    import tifffile

    assert table.image is not None
    height, width, count = table.shape()
    if isinstance(table.columns, np.ndarray):
        titles = [f"{position} {table.unit or ''}".strip() for position in table.columns]
    else:  # a title that starts with a number is read as a position
        titles = [f"channel {name}" if name[:1].isdigit() else name for name in table.columns]
    tags: list[Any] = [(code, *tag, True) for code, tag in table.georeference(int).items()]
    layout: dict[str, Any] = {"imagej": True, "metadata": {"axes": "ZYX", "Labels": titles}}
    if tags:
        layout = {"planarconfig": "separate" if count > 1 else None, "metadata": None}
        tags.append((GDAL_METADATA, "s", 0, _band_names(titles), True))
    if table.has_holes():
        tags.append((_GDAL_NODATA, "s", 0, "nan", True))
    place = tifffile.imwrite(
        path,
        shape=(count, height, width),
        dtype=_FLOAT,
        photometric="minisblack",
        software=SOFTWARE,
        extratags=tags,
        returnoffset=True,
        **layout,
    )
    assert place is not None
    with path.open("rb+") as file:  # so that a full disk is an error here, and no crash below
        file.seek(place[0])
        write_blank(file, table, _FLOAT)
    planes = np.memmap(path, _FLOAT, "r+", place[0], (count, height * width))
    for pixels, block in with_pixels(table.image.pixels, blocks):
        planes[:, pixels] = block.T
    planes.flush()


def _band_names(titles: list[str]) -> bytes:
    items = (
        f'<Item name="DESCRIPTION" sample="{i}" role="description">{escape(title)}</Item>'
        for i, title in enumerate(titles)
    )
    return f"<GDALMetadata>{''.join(items)}</GDALMetadata>".encode("ascii", "xmlcharrefreplace")
