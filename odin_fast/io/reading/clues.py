"""What tells an axis from a label or a spectrum."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from odin_fast.io.reading.numbers import positions_in


def any_word(words: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![a-z])({'|'.join(words.split())})(?![a-z])", re.IGNORECASE)


AXIS_NAME = any_word(
    r"wave\w* wellen\w* wl wn wvl lambda nm cm-1 cm\^-1 1/cm ev \w*shift \w*axis\w* spectroscopic "
    r"energy freq\w* m/z ppm"
)
LABEL_NAME = any_word(
    r"id ids ident\w* index no sample\w* name time\w* date class label target group temp\w* power "
    r"frame scan row conc\w* pos\w*"
)
# What instruments note beside each point. A unit may follow.
BOOKKEEPING = re.compile(
    r"#?\s*(frame|roi|region|row|col|column|pixel|index|strip|[xyz]|time|temp|temperature)"
    r"\s*([(\[/].*)?",
    re.IGNORECASE,
)
SURE_AXIS = any_word(r"wave\w* wellen\w* wl wn wvl lambda \w*shift spectroscopic emission m/z")
_FILLER = any_word(r"x id rel photon binding kinetic loss values? in")
_OTHER_QUANTITY = any_word(
    r"conc\w* thick\w* pulse laser pump dose size height depth diameter time"
)
_NUMBER_IN_NAME = re.compile(r"(\D*?)(\d+(?:[.,]\d+){0,2})(\D*|\D*-1\W*)")
_UNITS = {
    "nm": any_word(r"nm nanomet[er]+s?"),
    "µm": any_word(r"[u\xb5\u03bc]m microns? micromet[er]+s?"),
    "cm-1": any_word(r"cm\^?\W?-1 cm\u207b\xb9 1\s?/\s?cm"),
    **{unit: any_word(unit) for unit in ("eV", "keV", "THz", "GHz", "ppm", "m/z")},
}


def unit_in(texts: Iterable[str]) -> str | None:
    """The first unit of a spectral axis that these mention, in one spelling."""
    return next((u for text in texts for u, word in _UNITS.items() if word.search(text)), None)


def declared_unit(text: object) -> str | None:
    """Any unit that a file states is kept."""
    return (unit_in([text]) or text.strip() or None) if isinstance(text, str) else None


def is_axis_like(values: NDArray[Any]) -> bool:
    """Runs one way, bar the few steps back where a spectrometer's detectors overlap."""
    return one_way_share(values) >= 0.97


def may_be_axis(values: NDArray[Any]) -> bool:
    """Perhaps with a stray number at an end, which a header or a filler left there."""
    return is_axis_like(values) or (len(values) > 8 and one_way_share(values[1:-1]) == 1)


def one_way_share(values: NDArray[Any]) -> float:
    steps = np.diff(values.astype(np.float64))
    if len(steps) == 0 or not np.isfinite(steps).all():
        return 0
    return float(max((steps > 0).mean(), (steps < 0).mean()))


def restart_of(axis: NDArray[np.float64]) -> int | None:
    """Where an axis goes nearly all the way back, as no overlap of detectors does."""
    steps = np.diff(axis)
    if len(steps) < 6:
        return None
    found = np.flatnonzero(-np.sign(np.median(steps)) * steps > 0.8 * np.ptp(axis))
    # Ranges that were scanned out of order go back too, but then cover new ground.
    is_repeat = len(found) and np.abs(steps).sum() > 2.2 * np.ptp(axis)
    return int(found[0]) + 1 if is_repeat else None


def is_counter(values: NDArray[Any]) -> bool:
    return bool(values[0] in (0, 1) and (np.diff(values) == 1).all())


def is_erratic(values: NDArray[Any]) -> bool:
    """As sorted measurements are, where over half the steps are 2.5 times the next or the last."""
    steps = np.abs(np.diff(values))
    jumps = np.maximum(steps[1:], steps[:-1]) > 2.5 * np.minimum(steps[1:], steps[:-1])
    return len(jumps) > 5 and bool(jumps.mean() > 1 / 3)


def is_smooth_ramp(values: NDArray[Any]) -> bool:
    """As a calibrated axis is, and a measurement never. A short one must be all but exact."""
    if len(values) < 4 or one_way_share(values) < 1:
        return False
    steps, change = np.diff(values.astype(np.float64)), 0.05 if len(values) >= 8 else 0.005
    return bool((np.abs(np.diff(steps)) <= change * np.abs(steps[1:])).all())


def stands_out(line: NDArray[Any], others: NDArray[Any]) -> bool:
    """As an axis does from the lines of values beside it: it runs one way much further from them
    than they spread, or is a smooth ramp where none of them runs one way."""
    if len(line) < 4 or not is_axis_like(line) or not np.isfinite(near := others[:20]).any():
        return False
    low, high = np.nanmin(near), np.nanmax(near)
    is_far = bool(max(line.min() - high, low - line.max()) > 3 * (high - low))
    return is_far or (is_smooth_ramp(line) and not any(map(is_axis_like, near)))


def ends_with_an_axis(lines: NDArray[Any]) -> bool:
    is_large = len(lines) > 2 and lines.shape[1] >= 8
    return is_large and is_smooth_ramp(lines[-1]) and stands_out(lines[-1], lines[:-1])


def ramp_columns(table: NDArray[Any]) -> list[int]:
    """Of the few at either side, where an axis or times would be."""
    outer = {c: table[:, c] for c in np.unique(np.r_[-4:4] % table.shape[1]).tolist()}
    return [
        place
        for place, column in outer.items()
        if is_axis_like(column)
        if is_smooth_ramp(column)
        or stands_out(column, np.array([v for c, v in outer.items() if c != place]))
    ]


def is_a_map(columns: NDArray[np.float64]) -> bool:
    """Two columns that name most of the points of a grid, each once."""
    if columns.shape[1] != 2:
        return False
    across, down = (len(np.unique(column)) for column in columns.T)
    is_grid = min(across, down) > 1 and across * down < 1.5 * len(columns)
    return is_grid and len(np.unique(columns, axis=0)) == len(columns)


def shape_runs_down(table: NDArray[Any]) -> bool:
    """Spectra share a shape, so their mean varies more along the channels than across them."""
    known = np.ma.masked_invalid(table)
    return bool(known.mean(1).var() > known.mean(0).var())


def continues(corner: float, axis: NDArray[np.float64]) -> bool:
    """Whether a number stands about one step before the start of an axis."""
    return bool(0.2 < (axis[0] - corner) / (axis[1] - axis[0] or np.inf) < 5)


def names_the_axis(heading: str) -> bool:
    """Such as "shift (cm-1)", unlike "400 nm" or "thickness (nm)"."""
    is_position = _NUMBER_IN_NAME.fullmatch(re.sub(r"\^?-1\b|\b1/", "", heading))
    return mentions_an_axis(heading) and not is_position


def mentions_an_axis(name: str) -> bool:
    is_other = _OTHER_QUANTITY.search(name) and not SURE_AXIS.search(name)
    return bool(AXIS_NAME.search(name)) and not is_other


def surely_names_the_axis(heading: str) -> bool:
    """Many things are in nm or ppm, so a unit counts only where there is nothing else."""
    rest = _FILLER.sub("", AXIS_NAME.sub("", heading))
    is_plain = not re.search(r"[^\W_]", rest)
    return names_the_axis(heading) and (is_plain or bool(SURE_AXIS.search(heading)))


def axis_in_names(names: list[str], decimal: str = ".") -> NDArray[np.float64]:
    """The numbers in headings such as "X400" or "400.5 nm", if most are alike; else NaN."""
    matches = [_NUMBER_IN_NAME.fullmatch(name) for name in names]
    patterns = Counter((match[1], match[3]) for match in matches if match)
    pattern, count = patterns.most_common(1)[0] if patterns else (None, 0)
    if count < max(3, len(names) / 2):
        return np.full(len(names), np.nan)
    axis = positions_in([m[2] if m and (m[1], m[3]) == pattern else "" for m in matches], decimal)
    return axis if is_axis_like(axis[np.isfinite(axis)]) else np.full(len(names), np.nan)
