"""Pairs each spectrum with its row in a table: by ID, and by position only where there is none."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from odin_fast.data.reading import formats
from odin_fast.data.reading.clues import is_counter
from odin_fast.data.reading.numbers import as_cell, with_either_mark
from odin_fast.data.reading.paths import listed
from odin_fast.data.spectra import Spectra

Texts = dict[str, list[str]]
_ID_NAME = re.compile(
    r"(\w+[ _-])?(id|name|file|filename)"
    r"|(sample|spectrum|scan|file)[ _-]?(id|no\.?|nr|number|name)?",
    re.IGNORECASE,
)
_SUFFIX = re.compile(
    rf"(?:.*[/\\])?(.+?)(?:{'|'.join(map(re.escape, sorted(formats.KNOWN_SUFFIXES)))})+"
)
_WHOLE = re.compile(r"\d+([.,]0+)?")


class Pairing(NamedTuple):
    rows: NDArray[np.intp]  # the table's row for each spectrum, or -1
    how: str


class _Pair(NamedTuple):
    """A label of the spectra and a column of the table that may name the same things."""

    own: str
    name: str
    wanted: list[str]
    given: list[str]
    shared: int  # how many IDs both have
    is_namesake: bool


def pair(table: Texts, spectra: Spectra) -> Pairing:
    labels = {n: list(map(as_cell, c)) for n, c in spectra.labels.items() if n != "row"}
    pairs = [
        found
        for (own, wanted), (name, given) in itertools.product(_naming(labels), _naming(table))
        if (found := _related(own, name, wanted, given))
    ]
    identifying = [found for found in pairs if _identifies(found)]
    if identifying:
        best = max(
            identifying,
            key=lambda p: (not _counts(p.wanted) and p.shared > 0, p.shared, p.is_namesake),
        )
        dropped = map(as_cell, spectra._dropped_labels.get(best.own, ()))
        pairing = _by_identifier(best, dropped)
    else:
        pairing = _by_position(table, spectra)
    for found in pairs:
        is_checked = found.is_namesake or (not identifying and found.shared > 1)
        if is_checked and not _counts(found.wanted):
            _require_agreement(found, pairing)
    return pairing


def _loosely(text: str) -> str:
    """Without letter case, a file's folder and suffix, `.0` or leading zeros."""
    text = text.strip().casefold()
    if match := _SUFFIX.fullmatch(text):
        text = match[1]
    if _WHOLE.fullmatch(text):
        text = re.sub(r"[.,].*", "", text)
    return re.sub(r"(?<![\d.,])0+(?=\d)", "", text)


def _naming(columns: Texts) -> list[tuple[str, list[str]]]:
    """Measurements that both files hold may be rounded differently, so they identify nothing."""
    return [(n, c) for n, c in columns.items() if any(c) and (_is_whole(c) or _is_text(c))]


def _is_whole(column: list[str]) -> bool:
    return all(_WHOLE.fullmatch(cell) for cell in column if cell)


def _is_text(column: list[str]) -> bool:
    return any(cell and with_either_mark(cell) is None for cell in column)


def _counts(column: list[str]) -> bool:
    return (
        all(column) and _is_whole(column) and is_counter(np.array([*map(_loosely, column)], float))
    )


def _related(own: str, name: str, wanted: list[str], given: list[str]) -> _Pair | None:
    """Text is recognised under any name. Numbers need the same name, or two names for an ID."""
    is_namesake = (name or "label").casefold() == own.casefold()
    both = set(map(_loosely, set(wanted))) & set(map(_loosely, set(given))) - {""}
    are_ids = all(_ID_NAME.fullmatch(heading) for heading in (own, name))
    if is_namesake or (both and (are_ids or not all(map(str.isdecimal, both)))):
        return _Pair(own, name, wanted, given, len(both), is_namesake)
    return None


def _identifies(found: _Pair) -> bool:
    """Rather than giving a class, or counting the rows of its own file."""
    filled = [cell for cell in found.given if cell]
    if found.wanted == found.given and len(set(filled)) < len(filled):
        return False  # the two agree row by row, on replicates
    if _counts(found.wanted) and not _ID_NAME.fullmatch(found.own):
        return found.shared == len(found.wanted) and len(set(filled)) == len(filled)
    is_stray = not (found.is_namesake or _ID_NAME.fullmatch(found.name)) and 2 * found.shared < min(
        len(set(found.wanted)), len(filled)
    )
    return not is_stray and len(set(filled)) > 0.6 * len(filled)


def _by_identifier(found: _Pair, dropped: Iterable[str]) -> Pairing:
    exact, loose = defaultdict(list), defaultdict(list)
    own = set(found.wanted)
    for row, text in enumerate(found.given):
        if text:
            exact[text].append(row)
            if text not in own:
                loose[_loosely(text)].append(row)
    matches = {text: exact.get(text) or loose.get(_loosely(text), []) for text in found.wanted}
    column = repr(found.name) if found.name else "first column"
    used = Counter(row for rows in matches.values() for row in rows)
    doubled = [t for t, rows in matches.items() if len(rows) > 1 or any(used[r] > 1 for r in rows)]
    if doubled:
        raise ValueError(
            f"its {column} has the same ID twice, or fits two, where the spectra have "
            f"{listed(doubled)}; give each spectrum an ID of its own, and one row"
        )
    lacking = [text or "(empty)" for text, rows in matches.items() if not rows]
    gone = set(map(_loosely, dropped))
    spare = [
        t for row, t in enumerate(found.given) if t and row not in used and _loosely(t) not in gone
    ]
    if lacking and spare:
        raise ValueError(
            f"its {column} has {listed(spare)}, where the spectra have {listed(lacking)} as their "
            f"{found.own!r}; correct the IDs, or remove the rows that belong to no spectrum"
        )
    repeated = [text for text, count in Counter(found.wanted).items() if count > 1]
    if repeated and spare and len(found.given) == len(found.wanted):
        raise ValueError(
            f"its {column} has {listed(spare)}, where the spectra have {listed(repeated)} more "
            "than once; correct the IDs, or remove the rows that belong to no spectrum"
        )
    how = f"by ID, its {column} with the spectra's {found.own!r}"
    if inexact := [text for text, rows in matches.items() if rows and text not in exact]:
        example = f"{found.given[matches[inexact[0]][0]]} for {inexact[0]}"
        how += f" ({len(inexact):,} not exactly, such as {example})"
    return Pairing(np.array([(*matches[text], -1)[0] for text in found.wanted]), how)


def _by_position(table: Texts, spectra: Spectra) -> Pairing:
    count, kept = len(next(iter(table.values()))), spectra.labels.get("row")
    if count not in (len(spectra), spectra._rows_read):
        raise ValueError(
            f"it has {count:,} rows, but there are {len(spectra):,} spectra, and no IDs in common"
        )
    index, in_order = table.get("", []), [str(row) for row in range(count)]
    if index != in_order and set(index) == set(in_order):
        raise ValueError("its index column shows that its rows were reordered; sort them back")
    how = "by position, as the two have no IDs in common"
    if "file" in spectra.labels:
        how += (
            f"; its rows must follow {listed([*dict.fromkeys(map(str, spectra.labels['file']))])}"
        )
    return Pairing(np.arange(count) if count == len(spectra) or kept is None else kept, how)


def _require_agreement(found: _Pair, pairing: Pairing) -> None:
    for row, label in zip(pairing.rows.tolist(), found.wanted, strict=True):
        text = found.given[row]
        if row >= 0 and text and label and text != label and _loosely(text) != _loosely(label):
            raise ValueError(
                f"its {found.name!r} is {text!r} in row {row + 1}, where the spectra have "
                f"{label!r}; give each spectrum an ID of its own, and a row"
            )
