"""Finds the spectra, the axis and the labels among a file's named arrays.

The surest sign of the axis comes first: what the file declares, then a vector beside the spectra,
then a matrix's own edge. Channels are the last dimension unless one of these says otherwise.
"""

import math
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from odin_fast.errors import Option, OptionError
from odin_fast.io.reading import clues
from odin_fast.io.reading.clues import AXIS_NAME, is_axis_like, is_counter
from odin_fast.io.reading.edge_axis import axis_on_edge
from odin_fast.io.reading.entry import Dimension, Entry
from odin_fast.io.reading.options import Layout, Options
from odin_fast.io.reading.room import require_channels
from odin_fast.rows.spectra import Spectra

Entries = dict[str, Entry]
_BANDS = clues.any_word(r"bands? channels spectral")
_SPECTRAL = re.compile(r"(scale_?)?c|channel|spectrum_?(point|bin)s?|e|mz|mass", re.IGNORECASE)
_SPATIAL = clues.any_word(r"x y z width height lat\w* lon\w* time\w* pos\w*")


def assemble(entries: Entries, options: Options) -> Spectra:
    key = _choose(entries, options.key)
    entry, nearby = entries[key], _companions(key, entries)
    declared = entry.dimensions()
    dimension = _channel_dimension(entry, declared, nearby, options.layout)
    axis = declared[dimension] if declared else Dimension()
    if axis.values is None or is_counter(axis.values):
        scales = {other.entry for other in declared}
        width = entry.shape[dimension]
        free = {name: other for name, other in nearby.items() if name not in scales}
        named = _axis_among(free, entry.size() // width, width)
        axis = named if named and (axis.values is None or not is_counter(named.values)) else axis
    edge = None
    if axis.values is None and len(entry.shape) == 2 and options.header is not False:
        edges = [dimension] if options.layout or declared else [1, 0]
        edge = axis_on_edge(entry, edges, options.header)
    if edge:
        dimension, axis = edge.channels, Dimension(values=edge.axis)
    elif not options.layout and dimension == len(entry.shape) - 1:
        _require_no_rival(entry, declared, nearby, axis)
    require_channels(entry.shape[dimension])
    values = edge.values if edge else entry.as_rows(dimension)
    pixels = tuple(size for i, size in enumerate(entry.shape) if i != dimension)
    image = tuple(size for size in pixels if size > 1)
    if len(image) != 2 and "image_shape" in nearby:
        image = tuple(map(int, nearby.pop("image_shape").whole().ravel()))
    nearby.pop(axis.entry, None)
    return Spectra(
        values,
        axis.values,
        (edge.labels if edge else {}) | _labels(nearby, len(values), pixels),
        axis_unit=None if axis.values is None else axis.unit,
        image_shape=(image[0], image[1])
        if len(image) == 2 and math.prod(image) == len(values)
        else None,
        files=entry.files(),
    )


def _choose(entries: Entries, key: str | None) -> str:
    numeric = {
        n: e for n, e in entries.items() if e.dtype.kind in "fiub" and e.shape and all(e.shape)
    }
    if key is not None and key.strip("/") in numeric:
        return key.strip("/")
    numeric = {name: entry for name, entry in numeric.items() if entry.link_to is None}
    tables = {name: entry for name, entry in numeric.items() if not entry.is_vector()}
    longest = max((entry.size() for entry in numeric.values()), default=0)
    tables = {
        n: e for n, e in tables.items() if e.size() > 9 or 2 * e.size() > longest
    }  # calibration
    signals = [name for name, entry in (tables or numeric).items() if entry.is_signal]
    # Beside wider data, a table of two or three columns holds positions, and a map holds classes.
    found = (
        signals
        or [
            name
            for name, entry in tables.items()
            if not any(
                entry.shape == other.shape[:-1]
                or (entry.shape[:-1] == other.shape[:-1] and entry.shape[-1] <= 3 < other.shape[-1])
                for other in tables.values()
            )
        ]
        or [name for name in numeric if not AXIS_NAME.search(name)]
    )
    if key is None and len(found) == 1:
        return found[0]
    listing = ", ".join(
        f"{name} {entries[name].shape} {entries[name].dtype}".strip()
        for name in list(found or entries)[:30]
    )
    if not found:
        raise ValueError(
            f"it holds no real numbers, and pickled objects are never loaded: {listing}"
        )
    problem = (
        "it holds several arrays" if key is None else f"it has no array of numbers named {key!r}"
    )
    raise OptionError(f"{problem}; choose one with ", Option("key"), f": {listing}")


def _place(name: str) -> tuple[str, str]:
    """An entry's group, with its slash, and its own name. A list's items count as the list."""
    group, slash, own = re.sub(r"/\d+$", "", name).rpartition("/")
    return group + slash, own


def _companions(key: str, entries: Entries) -> Entries:
    """What lies beside or above an array, or a link to it: the nearest first, and then the most
    alike in name. What has several names is listed once."""

    def words(name: str) -> set[str]:
        return set(re.findall(r"[a-z]+|\d+", _place(name)[1].lower()))

    target = entries[key].link_to or key
    homes = [name for name, entry in entries.items() if (entry.link_to or name) == target]
    around = [
        n for n in entries if n not in homes and any(h.startswith(_place(n)[0]) for h in homes)
    ]
    around.sort(
        key=lambda n: (
            not key.startswith(_place(n)[0]),
            -len(_place(n)[0]),
            -len(words(n) & words(key)),
        )
    )
    axes = [
        n for n in entries if clues.surely_names_the_axis(_place(n)[1]) and entries[n].is_vector()
    ]
    around += axes[: len(axes) == 1]  # the file's only one, wherever it is
    once: dict[str, str] = {}
    for name in around:
        once.setdefault(entries[name].link_to or name, name)
    return {name: entries[name] for name in once.values()}


def _channel_dimension(
    entry: Entry, declared: list[Dimension], nearby: Entries, layout: Layout | None
) -> int:
    shape, last = entry.shape, len(entry.shape) - 1
    if entry.is_vector() and not (layout and last == 1):
        return last if shape[last] == max(shape) else shape.index(max(shape))
    if layout:
        return last if layout == "rows" else 0
    spectral = [i for i, dimension in enumerate(declared) if _is_spectral(dimension)]
    if spectral:
        return spectral[-1]
    sizes = {nearby[name].size() for name in _named_axes(nearby)}
    # What a file declares for the last dimension comes before another vector's name.
    is_settled = bool(declared) and declared[last].is_spectral
    return (
        last if is_settled else next((i for i in (last, *range(last)) if shape[i] in sizes), last)
    )


def _require_no_rival(
    entry: Entry, declared: list[Dimension], nearby: Entries, axis: Dimension
) -> None:
    """The last dimension is taken for want of a sign. Another's unexplained axis is a sign."""
    has_own = axis.values is not None and not _SPATIAL.search(_place(axis.name)[1])
    if has_own or entry.is_vector() or (declared and _is_spectral(declared[-1])):
        return
    *others, width = entry.shape
    rivals = {other.name: other.values for other in declared[:-1] if other.values is not None} | {
        name: vector.whole().ravel()
        for name, vector in nearby.items()
        if vector.is_vector() and vector.dtype.kind in "fiu" and vector.size() in others
        if 8 <= vector.size() != width  # fewer values often run one way by chance
    }
    for name, values in rivals.items():
        own = _place(name)[1]
        is_label = clues.LABEL_NAME.search(own) or _SPATIAL.search(own) or own in ("t", "T")
        is_plotted_against = own == "x" and len(others) == 1 and not _is_coordinate(name, nearby)
        runs = np.isfinite(values).all() and is_axis_like(values) and not is_counter(values)
        if runs and (is_plotted_against or not is_label):
            raise OptionError(
                f"{name} runs one way along a dimension of {entry.shape} that is not the last; "
                "if it is the axis, choose ",
                Option("layout", "columns"),
                ", and if it labels the spectra, ",
                Option("layout", "rows"),
            )


def _is_spectral(dimension: Dimension) -> bool:
    name = dimension.name.rpartition("/")[2]
    if dimension.is_spectral or _SPECTRAL.fullmatch(name):
        return True
    is_named = AXIS_NAME.search(name) or _BANDS.search(name) or dimension.unit in ("cm-1", "eV")
    return bool(is_named) and not _SPATIAL.search(name)


def _named_axes(nearby: Entries) -> list[str]:
    return [
        name
        for name, entry in nearby.items()
        if entry.is_vector()
        if (clues.mentions_an_axis(own := _place(name)[1]) and not _is_coordinate(name, nearby))
        or (
            _BANDS.search(re.sub("(?=[A-Z][a-z])", " ", own))
            and entry.dtype.kind in "fiu"
            and is_axis_like(entry.whole().ravel())
        )
    ]


def _is_coordinate(name: str, nearby: Entries) -> bool:
    """Such as x_nm beside y_nm."""
    group, own = _place(name)
    other = group + own[:1].translate(str.maketrans("xyXY", "yxYX")) + own[1:]
    return other != name and other in nearby and nearby[other].is_vector()


def _axis_among(nearby: Entries, count: int, width: int) -> Dimension | None:
    named = _named_axes(nearby)
    unnamed = [name for name in nearby if name not in named and count != width]
    axis = None
    for name in (*named, *unnamed):
        entry = nearby[name]
        if entry.is_vector() and entry.size() == width and entry.dtype.kind in "fiu":
            found = entry.whole().ravel().astype(np.float64)
            if (name in named or is_axis_like(found)) and (not axis or is_counter(axis.values)):
                axis = Dimension(name, found, entry.unit or clues.unit_in([_place(name)[1]]), name)
    return axis


def _labels(nearby: Entries, count: int, pixels: tuple[int, ...]) -> dict[str, NDArray[Any]]:
    labels = {}
    for name, entry in nearby.items():
        columns = entry.size() // count
        is_column = entry.is_vector() and entry.size() == count
        fits = is_column or entry.shape[:1] == (count,) or entry.shape == pixels
        if fits and 1 <= columns <= 3 and entry.dtype.kind in "fiubU":
            for index, column in enumerate(entry.whole().reshape(count, columns).T):
                labels[f"{name} {index}" if columns > 1 else name] = column
    return labels
