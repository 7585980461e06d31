"""Princeton Instruments' `.spe`: version 2 from WinSpec, and version 3 from LightField."""

from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import imageio.v3
import numpy as np
from imageio.plugins.spe import SpePlugin
from numpy.typing import NDArray

from odin_fast.io.reading import entry
from odin_fast.io.reading.entry import Entry
from odin_fast.io.reading.options import Options
from odin_fast.rows.spectra import Spectra

_DATA_START = 4100
# imageio leaves out version 2's calibration, which is a polynomial in the pixel's number.
_CALIBRATION = np.dtype(
    {"names": ["order", "terms"], "formats": ["u1", ("<f8", 6)], "offsets": [3101, 3263]}
)


def read(path: Path, options: Options) -> Spectra:
    with imageio.v3.imopen(path, "r", plugin=SpePlugin, check_filesize=False) as file:
        assert isinstance(file, SpePlugin)
        properties, notes = file.properties(), file.metadata(sdt_control=False)
    (frames, rows, width), dtype = properties.shape, np.dtype(properties.dtype)
    stride = rows * width * dtype.itemsize
    if "__xml" in notes:
        footer = ElementTree.fromstring(notes["__xml"])
        frame, *regions = footer.iterfind("{*}DataFormat//{*}DataBlock")
        widths = {int(region.attrib["width"]) for region in regions}
        if len(widths) != 1:
            raise ValueError("its regions differ in width; export one of them from LightField")
        # imageio would read each frame's time stamps as data.
        frames, stride, width = (
            int(frame.attrib["count"]),
            int(frame.attrib["stride"]),
            widths.pop(),
        )
        rows = sum(int(region.attrib["height"]) for region in regions)
        axis = _listed_axis(footer, width)
    else:
        axis = _polynomial_axis(path, notes["ROIs"][0], width)
    if (size := path.stat().st_size) < _DATA_START + frames * stride:
        raise ValueError(f"it declares {frames:,} frames, but its {size:,} bytes hold fewer")

    stored = np.memmap(path, dtype, "r", _DATA_START, (frames, stride // dtype.itemsize))
    cube = stored[:, : rows * width].reshape(frames, rows, width)
    values = Entry(
        cube.shape, dtype, lambda: np.array(cube) if size <= entry.SMALL else cube
    ).as_rows(2)
    places = dict(
        zip(("frame", "strip"), np.indices((frames, rows)).reshape(2, -1) + 1, strict=True)
    )
    labels = places if frames > 1 and rows > 1 else {}
    return Spectra(
        values, axis, labels, axis_unit="nm" if axis is not None and "__xml" in notes else None
    )


def _listed_axis(footer: Any, width: int) -> NDArray[np.float64] | None:
    """The footer lists the whole sensor's wavelengths, of which a region may bin a part."""
    mapping = "{*}Calibrations/{*}WavelengthMapping/{*}"
    listed = footer.findtext(f"{mapping}Wavelength", "").replace(",", " ").split()
    pairs = footer.findtext(f"{mapping}WavelengthError", "").split()
    sensor = np.array(listed or [pair.split(",")[0] for pair in pairs], np.float64)
    if not len(sensor):
        return None
    spans = {
        (int(part.attrib["x"]), int(part.attrib["xBinning"]))
        for part in footer.iterfind("{*}Calibrations/{*}SensorMapping")
    }
    if len(spans) > 1:
        raise ValueError("its regions differ in wavelength; export one of them from LightField")
    if len(sensor) == width:
        return sensor
    start, binning = spans.pop()
    return sensor[start : start + width * binning].reshape(width, binning).mean(1)


def _polynomial_axis(path: Path, region: Any, width: int) -> NDArray[np.float64] | None:
    order, terms = np.fromfile(path, _CALIBRATION, 1)[0]
    terms = terms[: order + 1]
    if not terms[1:].any() or np.trim_zeros(terms, "b").tolist() == [0, 1]:  # not calibrated
        return None
    start, binning = max(region["top_left"][0], 1), max(region["bin"][0], 1)
    pixels = start + binning * np.arange(width) + (binning - 1) / 2
    return np.asarray(np.polynomial.polynomial.polyval(pixels, terms))
