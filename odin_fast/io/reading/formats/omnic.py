"""Thermo OMNIC: a spectrum in `.spa`, or a group of them in `.spg`."""

import struct
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np

from odin_fast.io.reading.formats.scans import Scan, stacked, text_in
from odin_fast.io.reading.options import Options
from odin_fast.io.reading.room import require_channels, require_room
from odin_fast.rows.spectra import Spectra

_START = struct.Struct("<18s12x256s8xHI4x")  # signature, title, number of sections, time
_SECTION = struct.Struct("<HII6x")  # kind, place, size
_HEADER, _VALUES, _CAPTION = 2, 3, 107  # kinds of section; only a group has captions
_UNITS = {1: "cm-1", 3: "nm", 4: "µm", 32: "cm-1"}
_QUANTITIES = {11: "reflectance", 15: "single beam", 16: "transmittance", 17: "absorbance"}
_EPOCH = datetime(1899, 12, 31, tzinfo=UTC)


def read(path: Path, options: Options) -> Spectra:
    require_room("this file", path.stat().st_size)
    data = memoryview(path.read_bytes())
    signature, title, count, seconds = _START.unpack_from(data)
    if signature != b"Spectral Data File":
        raise ValueError("it does not start as an OMNIC file does")
    sections = defaultdict(list)
    for kind, place, size in _SECTION.iter_unpack(data[_START.size :][: count * _SECTION.size]):
        sections[kind].append(data[place : place + size])
    if sum(map(len, sections[_VALUES])) > len(data):
        raise ValueError("its spectra overlap, so it is damaged")
    captions = [struct.unpack_from("<256sI", caption) for caption in sections[_CAPTION]]
    if len(sections[_HEADER]) == 1 and not captions:
        captions = [(title, seconds)]
    if not len(captions) == len(sections[_HEADER]) == len(sections[_VALUES]):
        raise ValueError("it lacks the header, the title or the values of a spectrum")
    parts = zip(sections[_HEADER], sections[_VALUES], captions, strict=True)
    return stacked([_scan(head, values, *caption) for head, values, caption in parts], options.key)


def _scan(header: memoryview, values: memoryview, title: bytes, seconds: int) -> Scan:
    count, unit, quantity, first, last = struct.unpack_from("<4xIB3xB3xff", header)
    require_channels(count)
    if len(values) != 4 * count:
        raise ValueError(f"it declares {count:,} points, but holds {len(values) // 4:,}")
    return Scan(
        np.frombuffer(values, "<f4"),
        np.linspace(first, last, count),
        _UNITS.get(unit),
        _QUANTITIES.get(quantity, ""),
        {
            "title": text_in(title),
            "time": str(_EPOCH + timedelta(seconds=seconds)) if seconds else "",
        },
    )
