"""Bruker OPUS, which keeps a result beside the measurements that it was worked out from."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from brukeropus import read_opus

from odin_fast.io.reading.formats.scans import Scan, stacked
from odin_fast.io.reading.options import Options
from odin_fast.io.reading.room import require_room
from odin_fast.rows.spectra import Spectra

_UNITS = {"WN": "cm-1", "MI": "µm", "NM": "nm"}
# Codes in a block's type. The others are results, such as absorbance.
_REFERENCE, _SINGLE_CHANNEL = 2, 1
_NO_SPECTRA = (2, 3, 7, 8, 22)  # interferogram, phase, trace, series of interferograms, match


def read(path: Path, options: Options) -> Spectra:
    require_room("this file", size := path.stat().st_size)
    file = read_opus(str(path))
    # The library passes over what it cannot parse, which would leave a lesser signal to be read.
    if any(block["start"] + block["size"] > size for block in file.directory.toc):
        raise ValueError("it is cut short")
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
