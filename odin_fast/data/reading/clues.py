"""What tells an axis from a label or a spectrum, and the options that overrule it."""

import os
import re
from collections import Counter
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

Layout = Literal["rows", "columns"]


class Options(NamedTuple):
    layout: Layout | None
    key: str | None
    header: bool | None
    labels: list[str | int]
    skip_rows: int
    decimal: str | None
    encoding: str
    drop_bad_rows: bool


def _any_word(words: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![a-z])({'|'.join(words.split())})(?![a-z])", re.IGNORECASE)


AXIS_NAME = _any_word(
    r"wave\w* wellen\w* wl wn wvl lambda nm cm-1 cm\^-1 1/cm ev \w*shift \w*axis\w* spectroscopic "
    r"energy freq\w* m/z ppm"
)
LABEL_NAME = _any_word(
    r"id ids index no sample\w* name time\w* date class label target group temp\w* power frame "
    r"scan row conc\w* pos\w*"
)


_NUMBER_IN_NAME = re.compile(r"(\D*?)(\d+(?:[.,]\d+)?)(\D*|\D*-1\W*)")
# Numbers with thousands separators, for each decimal mark.
GROUPED = {
    decimal: re.compile(rf"[-+]?[1-9]\d{{0,2}}([{group} '\xa0\u202f]\d{{3}})+([{decimal}]\d*)?")
    for decimal, group in (".,", ",.")
}


def to_number(cell: str, decimal: str) -> float | None:
    if cell in ("NA", "N/A", "n/a", "#N/A", "null"):
        return np.nan  # a missing number, and so not a heading or a label
    cell = cell.replace("\u2212", "-")
    if GROUPED[decimal].fullmatch(cell):
        cell = re.sub(rf"[^-\d{decimal}]", "", cell)
    if "_" in cell or (decimal == "," and "." in cell):
        return None
    try:
        return float(cell.replace(decimal, "."))
    except ValueError:
        return None


def is_axis_like(values: NDArray[Any]) -> bool:
    """Runs one way, bar the few steps back where a spectrometer's detectors overlap."""
    steps = np.diff(values.astype(np.float64))
    if len(steps) == 0 or not np.isfinite(steps).all():
        return False
    return bool(max((steps > 0).mean(), (steps < 0).mean()) >= 0.97)


def is_counter(values: NDArray[Any]) -> bool:
    return bool(values[0] in (0, 1) and (np.diff(values) == 1).all())


def require_room(what: str, size: float, limit: float | None = None) -> None:
    """Refuses a declared size before any of it is allocated. The default is half the memory."""
    limit = limit or os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2
    if size > limit:
        raise ValueError(
            f"{what} would take {size / 2**30:,.1f} GiB, and the limit is "
            f"{limit / 2**30:,.1f} GiB; data of any size can be read from .npy or HDF5"
        )


def continues(corner: float, axis: NDArray[np.float64]) -> bool:
    """Whether a number stands about one step before the start of an axis."""
    return bool(0.2 < (axis[0] - corner) / (axis[1] - axis[0] or np.inf) < 5)


def is_position(name: str) -> bool:
    """Such as "400 nm", unlike "shift (cm-1)"."""
    return bool(_NUMBER_IN_NAME.fullmatch(re.sub(r"\^?-1\b|\b1/", "", name)))


def numbers_in(names: list[str]) -> NDArray[np.float64]:
    """Headings often keep a decimal point where the data has a comma, so either will do."""
    return np.array([to_number(name, "." if "." in name else ",") for name in names], np.float64)


def axis_in_names(names: list[str]) -> NDArray[np.float64]:
    """The numbers in headings such as "X400" or "400.5 nm", if most are alike; else NaN."""
    matches = [_NUMBER_IN_NAME.fullmatch(name) for name in names]
    patterns = Counter((match[1], match[3]) for match in matches if match)
    pattern, count = patterns.most_common(1)[0] if patterns else (None, 0)
    axis = numbers_in([m[2] if m and (m[1], m[3]) == pattern else "" for m in matches])
    is_axis = count >= max(3, len(names) / 2) and is_axis_like(axis[np.isfinite(axis)])
    return axis if is_axis else np.full(len(names), np.nan)
