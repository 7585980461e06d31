"""Pairs each spectrum with its row in a table: by ID, or by time or place, or else by position."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from odin_fast.io.reading import identifiers
from odin_fast.io.reading.identifiers import Link, Texts, counts, loosely
from odin_fast.io.reading.nearest import nearest_rows, shared_coordinates
from odin_fast.io.reading.numbers import as_cell, numbers_in
from odin_fast.io.reading.paths import listed
from odin_fast.rows.spectra import Spectra


class Pairing(NamedTuple):
    rows: NDArray[np.intp]  # the table's row for each spectrum, or -1
    how: str


def pair(table: Texts, spectra: Spectra) -> Pairing:
    labels = {n: list(map(as_cell, c)) for n, c in spectra.labels.items() if n != "row"}
    if "file" in labels:
        labels["file"] = identifiers.as_in(table, labels["file"])
    links = identifiers.links(labels, table)
    identifying = [link for link in links if link.identifies()]
    coordinates = shared_coordinates(labels, table)
    has_ids = any(link.own not in coordinates for link in identifying)
    if coordinates and not has_ids and (near := _by_nearest(labels, table, coordinates, spectra)):
        pairing, links = near, [link for link in links if link.own not in coordinates]
    elif identifying:
        best = max(
            identifying,
            key=lambda p: (not counts(p.wanted) and p.shared > 0, p.shared, p.is_namesake),
        )
        pairing = _by_identifier(best, map(as_cell, spectra._dropped_labels.get(best.own, ())))
    elif (by_value := _by_values(labels, table)) is not None:
        pairing = by_value
    else:
        pairing = _by_position(table, spectra)
        _refuse_other_spellings(labels, table, pairing)
    for link in links:
        # Two files may mean different things by one name, and then have no value in common.
        is_same = (
            link.shared > 0 and link.is_namesake if has_ids else link.is_namesake or link.shared > 1
        )
        if is_same and not counts(link.wanted):
            _require_agreement(link, pairing)
    return pairing


def _by_nearest(
    labels: Texts, table: Texts, coordinates: dict[str, str], spectra: Spectra
) -> Pairing | None:
    """A table with as many rows as there are spectra may keep a clock of its own."""
    given = [table[name] for name in coordinates.values()]
    if (found := nearest_rows([labels[own] for own in coordinates], given)) is None:
        return None
    (rows, tolerance), names = found, " and ".join(map(repr, coordinates.values()))
    if len(given[0]) in (len(spectra), spectra._rows_read) and (rows < 0).any():
        return None
    within = f"within {tolerance:.4g}" + " s" * bool(np.isnan(numbers_in(given[0])).all())
    if (rows < 0).all():
        raise ValueError(
            f"its {names} is nowhere {within} of a spectrum's, and they have no IDs in common"
        )
    used = f"{np.sum(rows >= 0):,} of its {len(given[0]):,} rows"
    return Pairing(rows, f"by the nearest {names}, {within}, which uses {used}")


def _by_values(labels: Texts, table: Texts) -> Pairing | None:
    """Times or positions that both files have, in another order."""
    shared = {}
    for (own, wanted), (name, given) in itertools.product(labels.items(), table.items()):
        if identifiers.are_namesakes(own, name) and len(wanted) == len(given):
            ours, theirs = numbers_in(wanted), numbers_in(given)
            if np.allclose(np.sort(ours), np.sort(theirs), rtol=1e-6, atol=0):
                shared[name] = ours, theirs
    if all(np.allclose(*columns, rtol=1e-6, atol=0) for columns in shared.values()):
        return None
    (ours, theirs), names = np.stack(list(shared.values()), 1), " and ".join(map(repr, shared))
    rows = np.lexsort(theirs)[np.lexsort(ours).argsort()]
    if np.unique(ours, axis=1).shape != ours.shape or not np.allclose(
        ours, theirs[:, rows], 1e-6, 0
    ):
        raise ValueError(
            f"its {names} has the spectra's values in another order; give each spectrum an ID of "
            "its own, and a row"
        )
    return Pairing(rows, f"by the values of {names}")


def _refuse_other_spellings(labels: Texts, table: Texts, pairing: Pairing) -> None:
    """Such as scan_002.txt and S-2, where the numbers show that the order differs."""

    def numbers(column: list[str]) -> list[tuple[str, ...]]:
        return [tuple(n.lstrip("0") for n in re.findall(r"\d+", cell)[:1]) for cell in column]

    for (own, wanted), (name, given) in itertools.product(labels.items(), table.items()):
        if identifiers.is_id_name(own) and identifiers.is_id_name(name):
            ours, theirs = numbers(wanted), numbers([given[row] for row in pairing.rows])
            if ours != theirs and len(set(ours)) == len(ours) and set(ours) == set(theirs):
                raise ValueError(
                    f"its {name!r} ({listed(given, 3)}) seems to be the spectra's {own!r} "
                    f"({listed(wanted, 3)}) in another order; spell them alike, or rename it"
                )


def _by_identifier(link: Link, dropped: Iterable[str]) -> Pairing:
    exact, loose = defaultdict(list), defaultdict(list)
    own = set(link.wanted)
    for row, text in enumerate(link.given):
        if text:
            exact[text].append(row)
            if text not in own:
                loose[loosely(text)].append(row)
    matches = {text: exact.get(text) or loose.get(loosely(text), []) for text in link.wanted}
    column = repr(link.name) if link.name else "first column"
    used = Counter(row for rows in matches.values() for row in rows)
    doubled = [t for t, rows in matches.items() if len(rows) > 1 or any(used[r] > 1 for r in rows)]
    if doubled:
        raise ValueError(
            f"its {column} has the same ID twice, or fits two, where the spectra have "
            f"{listed(doubled)}; give each spectrum an ID of its own, and one row"
        )
    lacking = [text or "(empty)" for text, rows in matches.items() if not rows]
    gone = set(map(loosely, dropped))
    spare = [
        t for row, t in enumerate(link.given) if t and row not in used and loosely(t) not in gone
    ]
    if lacking and spare:
        raise ValueError(
            f"its {column} has {listed(spare)}, where the spectra have {listed(lacking)} as their "
            f"{link.own!r}; correct the IDs, or remove the rows that belong to no spectrum"
        )
    repeated = [text for text, count in Counter(link.wanted).items() if count > 1]
    if repeated and spare and len(link.given) == len(link.wanted):
        raise ValueError(
            f"its {column} has {listed(spare)}, where the spectra have {listed(repeated)} more "
            "than once; correct the IDs, or remove the rows that belong to no spectrum"
        )
    how = f"by ID, its {column} with the spectra's {link.own!r}"
    if inexact := [text for text, rows in matches.items() if rows and text not in exact]:
        example = f"{link.given[matches[inexact[0]][0]]} for {inexact[0]}"
        how += f" ({len(inexact):,} not exactly, such as {example})"
    return Pairing(np.array([(*matches[text], -1)[0] for text in link.wanted]), how)


def _by_position(table: Texts, spectra: Spectra) -> Pairing:
    count = len(next(iter(table.values())))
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
    return Pairing(np.arange(count) if count == len(spectra) else spectra.row_numbers(), how)


def _require_agreement(link: Link, pairing: Pairing) -> None:
    for row, label in zip(pairing.rows.tolist(), link.wanted, strict=True):
        text = link.given[row]
        if row >= 0 and text and label and text != label and loosely(text) != loosely(label):
            raise ValueError(
                f"its {link.name!r} is {text!r} in row {row + 1}, where the spectra have "
                f"{label!r}; give each spectrum an ID of its own, and a row"
            )
