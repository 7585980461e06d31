"""Galactic SPC, the format of GRAMS, which many instruments export."""

import io
import logging
from pathlib import Path
from typing import Any

import numpy as np
from spc_io.low_level.headers.spchdr import SpcHdr
from spc_io.low_level.spc_raw import SpcRaw

from odin_fast.io.reading import clues
from odin_fast.io.reading.formats.scans import Scan, stacked, text_in
from odin_fast.io.reading.options import Options
from odin_fast.io.reading.room import require_channels, require_room
from odin_fast.rows.spectra import Spectra

_HEADER_BYTES, _SUBHEADER_BYTES = 512, 32
_UNITS = {
    **{"XWAVEN": "cm-1", "XRAMANS": "cm-1", "XNMETR": "nm", "XUMETR": "µm"},
    **{"XEV": "eV", "XPPM": "ppm", "XMUNITS": "m/z"},
}
_TIMES = {"XMSEC": "ms", "XSECS": "s", "XMINUTS": "min", "XHOURS": "h"}
_QUANTITIES = {"YABSRB": "absorbance", "YTRANS": "transmittance", "YREFLEC": "reflectance"}
# It would print a line about the instrument's log, which is left unread.
logging.getLogger("spc_io").addHandler(logging.NullHandler())


def read(path: Path, options: Options) -> Spectra:
    require_room("this file", 4 * path.stat().st_size)
    data = bytearray(path.read_bytes())
    if data[1:2] != b"K":
        raise ValueError(
            "it is not in the SPC format that GRAMS has written since 1996; export it as text"
        )
    if len(data) < _HEADER_BYTES:
        raise ValueError("it is cut short")
    header = SpcHdr.from_buffer(data)
    _simplify(header, len(data))
    file, flags = SpcRaw.from_bytes_io(io.BytesIO(data)), header.ftflgs
    if not flags.TMULTI:  # the library takes the exponent that only counts in a series
        file.subs[0].header.subexp = header.fexp
    shared = np.linspace(header.ffirst, header.flast, header.fnpts)
    shared = shared if file.xarray is None else file.xarray.astype(np.float64)
    named = [text_in(header.fcatxt)] * flags.TALABS
    unit = clues.unit_in(named) or _UNITS.get(str(header.fxtype))
    quantity = _QUANTITIES.get(str(header.fytype), "")
    scans = [
        Scan(
            sub.yarray, sub.xarray.astype(float) if flags.TXYXYS else shared, unit, quantity, notes
        )
        for sub, notes in zip(file.subs, _labels(header, file.subs), strict=True)
    ]
    return stacked(scans, options.key)


def _simplify(header: Any, size: int) -> None:
    """Leaves the library only the spectra to read, and only as many as there is room for."""
    flags = header.ftflgs
    flags.TORDRD, flags.TRANDM, header.flogoff = flags.TORDRD | flags.TRANDM, 0, 0
    flags.TMULTI |= header.fnsub > 1
    header.fnsub = max(header.fnsub, 1)
    if flags.TXYXYS:  # it is then the place of an index
        header.fnpts = 0
    require_channels(header.fnpts)
    each = _SUBHEADER_BYTES + header.fnpts * (2 if flags.TSPREC else 4)
    if _HEADER_BYTES + header.fnsub * each > size:
        raise ValueError(f"it declares {header.fnsub:,} spectra, but its {size:,} bytes hold fewer")


def _labels(header: Any, subs: list[Any]) -> list[dict[str, str | float]]:
    """A series runs along z, which is often time, and may be repeated in planes along w."""
    if not header.ftflgs.TMULTI:
        date = header.fdate
        time = f"{date.year}-{date.month:02}-{date.day:02} {date.hour:02}:{date.min:02}"
        is_dated = (
            date.year > 1900 and 1 <= date.month <= 12
        )  # some count from 1900, some not at all
        return [{"title": text_in(header.fcmnt), "time": time if is_dated else ""}]
    first, unit = subs[0].header, _TIMES.get(str(header.fztype))
    step = header.fzinc or first.subnext - first.subfirst
    labels = []
    for number, sub in enumerate(subs):
        plane, place = divmod(number, max(len(subs) // max(header.fwplanes, 1), 1))
        z = sub.header.subfirst if header.ftflgs.TORDRD else first.subfirst + place * step
        w = first.subwlevel + plane * header.fwinc if header.fwinc else sub.header.subwlevel
        labels.append({f"time ({unit})" if unit else "z": z, "w": w if header.fwplanes else ""})
    return labels
