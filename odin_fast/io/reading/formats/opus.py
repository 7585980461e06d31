"""Bruker OPUS, which keeps a result beside the measurements that it was worked out from."""

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from brukeropus import read_opus
from brukeropus.file.parse import parse_directory, parse_header

from odin_fast.io.reading.formats.scans import Scan, stacked
from odin_fast.io.reading.options import Options
from odin_fast.io.reading.room import require_room
from odin_fast.rows.spectra import Spectra

_UNITS = {"WN": "cm-1", "MI": "µm", "NM": "nm"}
# Codes in a block's type. The others are results, such as absorbance.
_REFERENCE, _SINGLE_CHANNEL = 2, 1
_NO_SPECTRA = (2, 3, 7, 8, 22)  # interferogram, phase, trace, series of interferograms, match


def read(path: Path, options: Options) -> Spectra:
    require_room("this file", path.stat().st_size)
    _check_blocks(path.read_bytes())
    file = read_opus(str(path))
    latest: dict[str, Any] = {}  # an edited result comes before what it was
    for data in file.iter_all_data():
        latest.setdefault(data.label.lower().removesuffix(" (series)"), data)
    if options.key is None and latest:
        best = max(_rank(data.block) for data in latest.values())
        lost = [*file.unmatched_data_blocks, *file.parse_error_blocks]
        if any(_rank(b) > best for b in lost if b.is_data() or b.is_data_series()):
            raise ValueError("its result does not fit its description, so it is damaged")
        latest = {name: data for name, data in latest.items() if _rank(data.block) == best}
    title = dict(file.params.items()).get("snm", "")
    return stacked([s for name in latest for s in _scans(latest[name], name, title)], options.key)


def _check_blocks(data: bytes) -> None:
    """The library would read a lesser signal in place of one that is cut off, go round for ever
    on a parameter of negative size, and make an axis of any number of points."""
    _, place, most, _ = parse_header(data)
    for kind, size, start in parse_directory(data[place : place + 12 * most]):
        if (stop := start + size) > len(data):
            raise ValueError("it is cut short")
        while kind[2] and start + 12 <= stop and data[start : start + 3] != b"END":
            name, words, number = struct.unpack_from("<3s3xhi", data, start)
            if words < 0 or (name == b"NPT" and number > len(data)):
                raise ValueError("its parameters are damaged")
            start += 8 + 2 * words


def _rank(block: Any) -> tuple[bool, bool, bool]:
    """A result comes first, then the sample's own spectrum, and then the reference's."""
    _, role, _, kind, _, _ = block.type
    return kind % 32 not in _NO_SPECTRA, kind % 32 != _SINGLE_CHANNEL, role != _REFERENCE


def _scans(data: Any, quantity: str, title: str) -> Iterator[Scan]:
    notes = dict(data.params.items())
    if notes.get("dpf", 1) != 1:
        raise ValueError("its values are stored as integers; export it as text")
    if data.y.shape[-1] != len(data.x):
        raise ValueError(f"it declares {len(data.x):,} points, but holds {data.y.shape[-1]:,}")
    times = notes["ert"].tolist() if data.y.ndim == 2 else [_time(notes)]
    for values, time in zip(data.y.reshape(len(times), -1), times, strict=True):
        labels = {"title": title, "time": time}
        yield Scan(values, data.x, _UNITS.get(notes.get("dxu", "")), quantity, labels)


def _time(notes: dict[str, Any]) -> str:
    """By the instrument's clock. The date has its day first, or its year."""
    date = notes.get("dat", "").split("/")
    clock = notes.get("tim", "").partition(" ")[0]
    return f"{'-'.join(date if len(date[0]) == 4 else date[::-1])} {clock}".strip()
